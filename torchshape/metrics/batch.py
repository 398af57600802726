"""One update's checked input."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.devices import upload
from .._core.ragged import Ragged, by_residue, plain
from .._core.sampling import Label


@dataclass(frozen=True)
class Labels:
    """A label for each sequence, or for each row of the first input."""

    values: list[Label]
    by_row: bool

    @staticmethod
    def read(value: Any, name: str, rows: Ragged, mask: Any) -> "Labels":
        nested = by_residue(value, name, rows.lengths, mask)
        values = plain(value) if nested is None else [label for labels in nested for label in plain(labels)]
        for label in values:
            if not isinstance(label, int | str):
                raise TypeError(f"{name} must hold integers or strings, got {label!r}")
        return Labels(values, nested is not None)


@dataclass(frozen=True)
class Batch:
    """``positions`` are those that the first input's rows had in their sequences, before any selection.

    ``numbered`` says that the caller gave no ``ids``, so that they count the sequences in their order of arrival.
    ``device`` is the one that the caller's rows were on. If that has no float64, the ``inputs`` are on the CPU.
    """

    inputs: tuple[Ragged, ...]
    ids: list[Label]
    positions: Tensor
    device: torch.device
    groups: Labels | None = None
    labels: Labels | None = None
    numbered: bool = False

    def detached(self) -> "Batch":
        inputs = (replace(x, rows=x.rows.detach()) if x.rows.requires_grad else x for x in self.inputs)
        return replace(self, inputs=tuple(inputs))

    def select(self, chosen: Tensor, by_row: bool) -> "Batch":
        """The rows or sequences that ``chosen`` marks. Sequences that are left without rows go."""
        first = self.inputs[0]
        rows = chosen if by_row else chosen[first.owners()]
        counts = first.owners()[rows].bincount(minlength=len(self.ids))
        sequences = counts > 0 if by_row else chosen

        def part(x: Ragged) -> Ragged:
            if by_row and x.lengths == first.lengths:
                return Ragged(_rows_at(x, rows), counts[sequences].tolist(), x.flat)
            if by_row and not x.flat:
                raise ValueError("labels by residue need both inputs to have the same lengths")
            if x.flat:
                return Ragged(_rows_at(x, sequences), _kept(x.lengths, sequences), flat=True)
            return Ragged.of(_kept(x.sequences, sequences))

        groups = self.groups
        if groups is not None:
            groups = replace(groups, values=_kept(groups.values, rows if groups.by_row else sequences))
        inputs = tuple(map(part, self.inputs))
        return Batch(inputs, _kept(self.ids, sequences), self.positions[rows], self.device, groups)

    def by_label(self) -> dict[Label, "Batch"]:
        assert self.labels is not None
        codes = {label: code for code, label in enumerate(dict.fromkeys(self.labels.values))}
        coded = torch.tensor([codes[label] for label in self.labels.values], device="cpu")
        return {label: self.select(coded == code, self.labels.by_row) for label, code in codes.items()}


def _rows_at(x: Ragged, chosen: Tensor) -> Tensor:
    """By index, since an accelerator would be waited for to count a mask."""
    return x.rows[upload(chosen.nonzero()[:, 0], x.rows.device)]


def _kept(values: list[Any], chosen: Tensor) -> list[Any]:
    return [value for value, keep in zip(values, chosen.tolist(), strict=True) if keep]
