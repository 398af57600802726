"""The one interface between proteins and their rows."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..._core.errors import warn
from ..protein import Protein
from .identity import active_adapters, as_bytes, checksum, precision, sample_rows, sketch

T = TypeVar("T")
Layer = int | str
Rows = dict[Layer, list[Tensor]]


def as_layers(layers: Layer | Iterable[Layer] | None) -> list[Layer] | None:
    return None if layers is None else [layers] if isinstance(layers, int | str) else list(layers)


class ProteinModel(nn.Module, ABC):
    """Turns proteins into one row for each residue, at any of its layers. A subclass implements :meth:`rows`.

    Args:
        name: how tables and reports call the model.
        widths: each layer's number of features, by the layer's number or name, from first to last.
        revision: text that changes whenever the rows would. The default is a checksum of the weights.
        trained_length: the most residues that the model saw in training.
    """

    # Whether rows come from ``Protein.backbone``, and whether ``rows`` puts the start token's row first.
    needs_backbone = False
    has_start = False
    # Whether a pass for one layer costs that layer's share only, as a store's does.
    lazy = False
    # Whether rows come from the backbone where a protein has one, though a bare sequence will do.
    _uses_backbone = False
    # Whether they also come from the C-betas, as 3Di letters do.
    _reads_cb = False
    # Whether coordinates go into the network as numbers of its own type.
    _reads_coordinates = False

    def __init__(
        self, name: str, widths: Mapping[Layer, int], *, revision: str | None = None, trained_length: int | None = None
    ) -> None:
        super().__init__()
        self.name, self.widths, self._revision, self.trained_length = name, dict(widths), revision, trained_length
        self._warned = False
        self._recipe = ""  # what else decides the rows, such as the tokens or a user's code
        self._source_checksum = ""  # a checksum of the user's source files, for a model from FILE.py:FUNCTION
        self._asked_dtype: torch.dtype | None = None  # the one that load_model was asked for
        self._place: Tensor = nn.Buffer(torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def revision(self) -> str | None:
        """Taken anew each time, since training changes the weights."""
        if self._revision is not None or not (self._recipe or self.state_dict()):
            return self._revision
        digest = hashlib.sha256(self._recipe.encode())
        for tensor in self.state_dict().values():
            if isinstance(tensor, Tensor):
                digest.update(as_bytes(tensor))
        return digest.hexdigest()[:16]

    @property
    def _revision_is_checksum(self) -> bool:
        return self._revision is None and type(self).revision is ProteinModel.revision

    def fingerprint(self) -> str:
        """Text that changes with the model's weights, revision, precision, and rows for one made-up protein.

        It is taken anew at each call, and is the same in each run on one machine, with any number of threads.
        A model that has no weights and no revision gets a new one each time, since nothing tells its versions apart.
        """
        if (revision := self.revision) is None:
            return uuid.uuid4().hex
        state = {} if self._revision_is_checksum else self.state_dict()
        weights = [tensor for tensor in state.values() if isinstance(tensor, Tensor)]
        is_training = any(part.training for part in self.children())
        settings = [self._source_checksum, self.widths, self.has_start, precision(self), active_adapters(self)]
        return checksum([revision, is_training, *settings, *weights, *(sample_rows(self) or {}).values()])

    def _behaviour(self) -> dict[str, Any]:
        """What a store records of the model, beside its revision. Unlike a fingerprint, it holds across machines."""
        rows = sample_rows(self)
        return {
            "precision": precision(self),
            "adapters": active_adapters(self),
            "sample": rows and sketch(rows),
            # The revision also covers buffers and the order of weights, which change between releases of transformers.
            "parameters": checksum([self._recipe, *sorted(checksum([weight]) for weight in self.parameters())]),
        }

    @property
    def _structural(self) -> bool:
        return self.needs_backbone or self._uses_backbone

    @property
    def outputs(self) -> list[Layer]:
        """What stands for the model where one layer is wanted: its last numbered layer, and each named one."""
        numbered = [layer for layer in self.widths if isinstance(layer, int)]
        return [*numbered[-1:], *(layer for layer in self.widths if isinstance(layer, str))]

    def _cast(self, dtype: torch.dtype) -> None:
        if next(self.parameters(), None) is None:
            raise ValueError(f"{self.name} has no weights, so --dtype (in Python, dtype=) cannot apply; leave it out")
        _cast_but_for_rotary(self, dtype)
        self._asked_dtype = dtype

    def _length_limit(self, proteins: Sequence[Protein]) -> tuple[int | None, str]:
        """The length past which ``--long`` applies, and the words that come before it in a message."""
        return self.trained_length, "was trained on"

    def obstacle(self, protein: Protein) -> str | None:
        """Why the model cannot give this protein's rows, or None if it can."""
        return missing_backbone(protein) if self.needs_backbone else None

    def check(self, protein: Protein) -> None:
        if not isinstance(protein, Protein):
            raise TypeError("a protein model takes a list of Proteins, such as [Protein('name', 'MKV')]")
        if reason := self.obstacle(protein):
            raise ValueError(f"{self.name} cannot embed protein {protein.id}: {reason}")
        if self.trained_length and len(protein.sequence) > self.trained_length and not self._warned:
            self._warned = True
            warn(
                f"protein {protein.id} has {len(protein.sequence):,} residues, and {self.name} was trained on at most "
                f"{self.trained_length:,}; long proteins are run whole"
            )

    @abstractmethod
    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Mapping[Layer, Sequence[Tensor]]:
        """For each of ``layers`` at least, an ``(L, D)`` tensor for each protein."""

    def forward(
        self, proteins: Sequence[Protein], layers: Iterable[Layer] | None = None, *, start: bool = False
    ) -> Rows:
        """The checked rows of ``layers``, by default of all. With ``start``, the start token's row comes first."""
        layers = list(self.widths if (given := as_layers(layers)) is None else given)
        if unknown := [layer for layer in layers if layer not in self.widths]:
            raise ValueError(f"{self.name} has no layer {unknown[0]!r}; it has {', '.join(map(str, self.widths))}")
        if start and not self.has_start:
            raise ValueError(f"{self.name} has no start token")
        for protein in proteins:
            self.check(protein)
        if not proteins or not layers:
            return {layer: [] for layer in layers}
        found = self.rows(proteins, layers)
        for layer in layers:
            if (count := len(found.get(layer, ()))) != len(proteins):
                raise ValueError(f"layer {layer} of {self.name} gave rows for {count} of {len(proteins)} proteins")
            for protein, rows in zip(proteins, found[layer], strict=True):
                if not isinstance(rows, Tensor):
                    raise ValueError(f"layer {layer} of {self.name} gave rows as {type(rows).__name__}, not as tensors")
                if rows.shape != (shape := (len(protein.sequence) + self.has_start, self.widths[layer])):
                    raise ValueError(
                        f"protein {protein.id} has {len(protein.sequence)} residues, but layer {layer} of "
                        f"{self.name} gave rows of shape {tuple(rows.shape)}, and should give {shape}"
                    )
        first = self.has_start and not start
        return {layer: [narrowed(rows[first:], self._asked_dtype) for rows in found[layer]] for layer in layers}


def narrowed(rows: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Rows in the type that they were computed in, which tells estimators how many of their digits to trust.

    Mixed precision adds a block's half-precision output to a float32 sum. T5's sums pass float16's range, and stay.
    """
    if dtype is None or rows.dtype == dtype or not rows.is_floating_point():
        return rows
    return rows if rows.abs().max() > torch.finfo(dtype).max else rows.to(dtype)


def missing_backbone(protein: Protein) -> str | None:
    if protein.backbone is None or 2 * protein.backbone[:, :3].isnan().flatten(1).any(1).sum() >= len(protein.sequence):
        found = "only a sequence" if protein.ca is None else "only the C-alpha atom of half or more of its residues"
        return f"the model needs a structure with N, CA and C atoms, and it has {found}"
    return None


def batches(proteins: Iterable[Protein], most_tokens: int) -> Iterator[list[Protein]]:
    """Batches of like length, the longest first, so that a lack of memory shows at once."""
    batch: list[Protein] = []
    for protein in sorted(proteins, key=lambda protein: -len(protein.sequence)):
        longest = len(batch[0].sequence) if batch else 0
        if batch and ((len(batch) + 1) * (longest + 2) > most_tokens or len(protein.sequence) < 0.8 * longest):
            yield batch
            batch = []
        batch.append(protein)
    if batch:
        yield batch


def in_batches(
    run: Callable[[list[Protein]], T], proteins: Iterable[Protein], most_tokens: int
) -> Iterator[tuple[list[Protein], T]]:
    """Each of :func:`batches` with ``run`` of it. Once one runs out of memory, the rest are half its size at most."""
    waiting = list(batches(proteins, most_tokens))
    while waiting:
        batch = waiting.pop(0)
        try:
            results = [run(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            half = len(batch) // 2 * (len(batch[0].sequence) + 2)
            waiting = list(batches(chain(batch, *waiting), half))
        else:
            yield batch, results.pop()  # and so holds it no longer than the caller does


def _cast_but_for_rotary(model: nn.Module, dtype: torch.dtype) -> None:
    """Rotary frequencies stay in float32. Positions are counted in their type, and bfloat16 counts to 256 only."""
    rotary: list[Any] = [m for m in model.modules() if "inv_freq" in dict(m.named_buffers(recurse=False))]
    frequencies = [module.inv_freq.float() for module in rotary]
    model.to(dtype)
    for module, kept in zip(rotary, frequencies, strict=True):
        module.inv_freq = kept


def forget_rotations(model: nn.Module) -> None:
    """ESM's code keeps the last pass's tables by their length alone.

    Those from under ``inference_mode`` would break a pass with gradients, and those from another precision round it.
    """
    for module in model.modules():
        if vars(module).get("_seq_len_cached") and "_cos_cached" in vars(module):
            vars(module).update(_seq_len_cached=0, _cos_cached=None)
