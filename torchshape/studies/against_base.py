"""What the studies of a base model and its tuned versions share: the same residues from each, one model at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from .. import GeometryWarning, UndefinedValueError
from .._core.memory import require
from ..proteins.models.base import Layer
from ..proteins.protein import Protein
from .residues import Residues, embed
from .runner import Job

T = TypeVar("T")
NOT_FINITE = "the model gave NaN or infinity"
_REMEDY = "use fewer layers (--layers) or proteins (--sample)"


class Chosen(NamedTuple):
    """Residues of ``proteins``: each one's protein, by its place in that list, and its position there."""

    proteins: list[Protein]
    owners: Tensor
    positions: Tensor

    @staticmethod
    def of(proteins: Sequence[Protein], most: int | None = None, seed: int = 0) -> "Chosen":
        """All residues, or a seeded sample of ``most``."""
        residues = Residues(proteins)
        index = torch.arange(int(residues.lengths.sum()))
        if most is not None:
            index = residues.keys(index, seed).argsort(stable=True)[:most].sort().values
        return Chosen(list(proteins), residues.owners(index), residues.positions(index))

    def check_room(self, job: Job) -> None:
        """The base model's layers stay in memory while the others run."""
        size = 4 * (len(self.owners) + len(self.proteins)) * sum(job.model.widths[layer] for layer in job.layers)
        require(size, torch.device("cpu"), f"holding the embeddings of {job.name} for the comparison", _REMEDY)

    def layers(self, job: Job, layers: list[Layer]) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        """Each layer with the rows of these residues, and each protein's mean. They are NaN if any row was."""
        residues = Residues(self.proteins)
        index = residues.starts[self.owners] + self.positions
        for layer, found in embed(replace(job, layers=layers), residues, [index], _REMEDY):
            yield layer, found.at(index), found.means

    def shared_with(self, job: Job, base: str, base_layers: list[Layer]) -> tuple["Chosen", Tensor]:
        """The part that this job's model runs too, at the same length, and which of the proteins are in it."""
        if set(job.layers) != set(base_layers):
            raise ValueError(
                f"each layer is compared with the same layer of {base}, but {job.name} has other layers; "
                "name common ones with --layers, or use torchshape similarity for models of different depths"
            )
        sequences = {protein.id: protein.sequence for protein in job.proteins}
        kept = torch.tensor([sequences.get(protein.id) == protein.sequence for protein in self.proteins])
        if not (rows := kept[self.owners]).any():
            raise ValueError(f"there are no proteins that both {base} and {job.name} can run")
        proteins = [protein for protein, is_kept in zip(self.proteins, kept.tolist(), strict=True) if is_kept]
        return Chosen(proteins, (kept.cumsum(0) - 1)[self.owners[rows]], self.positions[rows]), kept


def noted(work: Callable[..., T], *points: Tensor) -> tuple[T | None, str]:
    """``work(*points)`` with its warnings as text, or None with the reason why it has no value."""
    if not all(side.isfinite().all() for side in points):
        return None, NOT_FINITE
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GeometryWarning)
        try:
            value = work(*points)
        except UndefinedValueError as error:
            return None, str(error)
    return value, "; ".join(dict.fromkeys(str(warning.message) for warning in caught))
