"""From a model's rows to what a search compares: whitened square-root steps, and a standardized mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._core.devices import working_device
from .._core.errors import NonFiniteError, UndefinedValueError
from .._core.precision import divide_or_zero, full_precision
from .._core.waits import holds, sent, with_one_wait
from .._shapes.step_pairs import square_root_steps
from ..proteins.models.base import Layer, ProteinModel, batches, in_batches
from ..proteins.models.identity import evaluating
from ..proteins.models.store import Store, read_manifest
from ..proteins.protein import Protein
from ..studies.runner import Job, Runner

DEFAULT_MODEL = "esm2_t12_35M_UR50D"
COMPONENTS = 128
_DEPTH = 2 / 3
_NOISE = 1e-8  # a component with less than this share of the greatest variance is rounding


def runs(lengths: Sequence[int], most_residues: int, most_count: int | None = None) -> Iterator[slice]:
    """Cut proteins of these ``lengths`` into consecutive runs. One that is longer than a run is a run of its own."""
    start = total = 0
    for end, length in enumerate(lengths):
        if end > start and (total + length > most_residues or end - start == most_count):
            yield slice(start, end)
            start, total = end, 0
        total += length
    if lengths:
        yield slice(start, len(lengths))


class Encoded(NamedTuple):
    """Some proteins' ``steps``, each ``(L - 1, K)``, and their ``means`` ``(N, D)`` at norm 1, all in float16."""

    steps: list[Tensor]
    means: Tensor


class Frame(NamedTuple):
    """``whitening`` ``(D, K)`` takes steps to their main components at equal variance. The others are ``(D,)``."""

    whitening: Tensor
    centre: Tensor
    spread: Tensor

    @staticmethod
    def fit(rows: Mapping[Protein, Tensor]) -> "Frame":
        steps = (x.cpu().double().diff(dim=0) for x in rows.values())
        moment = sum(x.T @ x for x in steps) / sum(len(x) - 1 for x in rows.values())
        variances, directions = (part[..., -COMPONENTS:] for part in torch.linalg.eigh(moment))
        real = variances > _NOISE * variances[-1]
        spread, centre = torch.std_mean(torch.stack([x.mean(0).cpu() for x in rows.values()]), 0, correction=0)
        return Frame((directions[:, real] * variances[real].rsqrt()).float().contiguous(), centre, spread)

    @full_precision()
    def encode(self, proteins: Sequence[Protein], rows: Mapping[Protein, Tensor]) -> Encoded:
        """On the device of the rows."""
        whitening, centre, spread = (part.to(rows[proteins[0]].device) for part in self)
        steps = [square_root_steps(rows[protein].diff(dim=0) @ whitening).half() for protein in proteins]
        for protein, found in zip(proteins, steps, strict=True):
            if not found.any():
                raise UndefinedValueError(f"{protein.id} does not move in any direction that the background spans")
        means = torch.stack([rows[protein].mean(0) for protein in proteins])
        return Encoded(steps, normalize(divide_or_zero(means - centre, spread)).half())


def _default_layer(model: ProteinModel) -> Layer:
    """The one nearest to two thirds of the whole model's depth, though a store may hold only some."""
    numbered = [layer for layer in model.widths if isinstance(layer, int)]
    if not numbered:
        return model.outputs[0]
    every = dict(read_manifest(model.folder)["widths"]) if isinstance(model, Store) else model.widths
    depth = max(layer for layer in every if isinstance(layer, int))
    return min(numbered, key=lambda layer: abs(layer - _DEPTH * depth))


class Embedder(NamedTuple):
    """One layer of a model."""

    model: ProteinModel
    layer: Layer
    batch_tokens: int

    @staticmethod
    def of(runner: Runner, job: Job, default: Layer | None = None) -> "Embedder":
        """The layer that was asked for, or else the ``default``, or else the model's own."""
        if runner.layers is None:
            return Embedder(job.model, _default_layer(job.model) if default is None else default, job.batch_tokens)
        if len(job.layers) > 1:
            raise ValueError(f"a search uses one layer, and {', '.join(map(str, job.layers))} were asked for")
        return Embedder(job.model, job.layers[0], job.batch_tokens)

    @property
    def device(self) -> torch.device:
        return working_device(self.model.device)

    @torch.no_grad()
    def rows(self, proteins: Sequence[Protein]) -> dict[Protein, Tensor]:
        """In float32, and on a device that has float64."""
        found: dict[Protein, Tensor] = {}
        with evaluating(self.model):
            for batch, rows in in_batches(self._checked_rows, proteins, self.batch_tokens):
                found.update(zip(batch, rows, strict=True))
        return found

    def _checked_rows(self, batch: list[Protein]) -> list[Tensor]:
        found, where = self.model(batch, [self.layer])[self.layer], f"layer {self.layer} of {self.model.name}"

        def checked() -> list[Tensor]:
            for protein, rows in zip(batch, found, strict=True):
                if not holds(rows.float().isfinite()):
                    raise NonFiniteError(f"{where} gave NaN or infinity for protein {protein.id}")
                if not holds((rows[1:] != rows[:-1]).any()):
                    raise UndefinedValueError(f"{where} gives all residues of {protein.id} one row; leave it out")
            return [sent(rows.float(), self.device) for rows in found]

        return with_one_wait(checked)

    def encode(self, frame: Frame, proteins: Sequence[Protein], tick: Callable[[int], object] = int) -> Encoded:
        """The ``proteins`` come longest first. ``tick`` is told how many were just done."""
        parts = []
        for batch in batches(proteins, self.batch_tokens):
            parts.append(frame.encode(batch, self.rows(batch)))
            tick(len(batch))
        return Encoded([steps for part in parts for steps in part.steps], torch.cat([part.means for part in parts]))
