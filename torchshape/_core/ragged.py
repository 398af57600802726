"""Sequences of unequal length as one tensor of rows, and the values that go with them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from .blocks import widen, widest
from .devices import CPU, has_float64, upload
from .errors import UndefinedValueError
from .inputs import as_float, as_mask, as_points, as_sequences, unpad
from .sampling import hash_labels
from .sharing import shared
from .waits import on_host, sent


def owners_of(lengths: list[int]) -> Tensor:
    """Each row's sequence, on the CPU."""
    return torch.repeat_interleave(torch.tensor(lengths, dtype=torch.long, device="cpu"))


def positions_of(owners: Tensor) -> Tensor:
    """Each row's place in its sequence, on the CPU."""
    return torch.arange(len(owners), device="cpu") - torch.searchsorted(owners, owners)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Finite ``rows`` ``(ΣL, D)`` and the ``lengths`` that cut them. A ``flat`` point set has one row a sequence."""

    rows: Tensor
    lengths: list[int]
    flat: bool = False

    @staticmethod
    def of(sequences: list[Tensor]) -> "Ragged":
        """Its ``sequences`` are the very tensors that are given, so that work on one of them can be shared."""
        joined = Ragged(torch.cat(sequences) if sequences else torch.zeros(0, 1, device="cpu"), [*map(len, sequences)])
        vars(joined)["sequences"] = sequences
        return joined

    @cached_property
    def sequences(self) -> list[Tensor]:
        return list(self.rows.split(self.lengths)) if self.lengths else []

    def owners(self) -> Tensor:
        return owners_of(self.lengths)

    def positions(self) -> Tensor:
        return positions_of(self.owners())

    def means(self) -> Tensor:
        if self.flat or not self.lengths:
            return self.rows
        if 0 in self.lengths:
            raise UndefinedValueError(f"sequence {self.lengths.index(0)} of the batch has no tokens, so it has no mean")
        lengths = upload(torch.tensor(self.lengths, device="cpu"), self.rows.device)
        return torch.segment_reduce(self.rows, "mean", lengths=lengths, unsafe=True)  # its checks would wait

    def with_float64(self) -> "Ragged":
        """These rows, on the CPU if their own device has no float64."""
        if has_float64(self.rows.device):
            return self
        sources = [self.rows] if self.flat or not self.lengths else self.sequences
        return shared(("on the CPU", self.flat), lambda: replace(self, rows=sent(self.rows, CPU)), *sources)


def as_ragged(x: Any, mask: Any, name: str, *, curves: bool = False) -> Ragged:
    """A padded batch or a list, or ``(N, D)`` points unless ``curves`` are wanted."""
    if not isinstance(x, Ragged):
        is_list, read = isinstance(x, list | tuple), partial(_read, x, mask, name, curves)
        sources = [*(x if is_list else [x]), *([] if mask is None else [mask])]
        can_share = all(isinstance(source, Tensor) for source in sources)
        x = shared(("rows", is_list, curves), read, *sources) if can_share else read()
    if curves and x.flat:
        raise ValueError(
            f"{name} must have shape (B, L, D) or be a list of (L, D), got {tuple(x.rows.shape)}; "
            "put a single sequence in a list"
        )
    return x


def _read(x: Any, mask: Any, name: str, curves: bool) -> Ragged:
    if not isinstance(x, list | tuple) and (x := as_float(x, name)).ndim == 2:
        if mask is not None and not curves:
            raise ValueError(f"{name} is a set of points, (N, D), which takes no mask: select its rows yourself")
        return Ragged(as_points(x, name), [1] * len(x), flat=True)
    sequences = as_sequences(x, mask, name)
    width = widest(sequences)
    if not curves and any(sequence.shape[1] != width for sequence in sequences):
        raise ValueError(f"the sequences in {name} have different widths")
    return Ragged.of([widen(rows, width) for rows in sequences])


def by_residue(value: Any, name: str, lengths: list[int], mask: Any = None) -> list[Any] | None:
    """A side input's entries for the rows of each sequence, or None if it has one entry for each sequence.

    ``mask`` ``(B, T)`` marks those rows among the tokens. By residue are: a list of tensors or lists; a padded
    tensor, unless it is a float matrix (which holds features); and strings that all have a letter for each row.
    """
    if hasattr(value, "__array__") and not isinstance(value, Tensor):
        array = value.__array__()
        value = torch.tensor(array, device="cpu") if array.dtype.kind in "biuf" else array.tolist()
    if not isinstance(value, Tensor | list | tuple) or (isinstance(value, Tensor) and value.ndim == 0):
        raise TypeError(f"{name} must be a tensor or a list with an entry for each sequence, got {value!r}")
    if len(value) != len(lengths):
        raise ValueError(f"{name} has {len(value)} entries but the batch has {len(lengths)} sequences")
    if isinstance(value, Tensor):
        if value.ndim == 1 or (value.ndim == 2 and value.is_floating_point()):
            return None
        value = _unpadded(value, name, lengths, mask)
    elif all(isinstance(entry, str) for entry in value):
        fits = [len(entry) for entry in value] == lengths and max(lengths, default=0) > 1
        # Amino-acid sequences are known by sight too, so that one of the wrong length is an error and not a label.
        if not (fits or any(len(entry) >= 20 and entry.isalpha() and entry.isupper() for entry in value)):
            return None
        value = [list(entry) for entry in value]
    elif not all(isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) for entry in value):
        return None
    for i, (entry, length) in enumerate(zip(value, lengths, strict=True)):
        if len(entry) != length:
            raise ValueError(f"sequence {i} of the batch has {length} residues but {len(entry)} rows in {name}")
    return list(value)


def _unpadded(value: Tensor, name: str, lengths: list[int], mask: Any) -> list[Tensor]:
    if mask is not None:
        mask = as_mask(mask, (len(lengths), len(mask[0])))
        if mask.shape[1] == value.shape[1]:
            return unpad(value, mask)
    if value.shape[1] != max(lengths):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but the longest sequence has {max(lengths)} residues; "
            "pass a list with a row for each residue"
        )
    if mask is not None and len(mask.int().argmax(1).unique()) > 1:
        raise ValueError(
            f"the tokens are padded on the left, so it is unclear which rows of {name} are padding; pass a list with "
            "a tensor for each sequence, without padding"
        )
    return [rows[:length] for rows, length in zip(value, lengths, strict=True)]


def row_labels(labels: Any, count: int, name: str) -> Tensor:
    """A number for each of ``count`` rows, from their labels."""
    labels = plain(labels)
    if len(labels) != count or not all(isinstance(label, int | str) for label in labels):
        raise ValueError(f"{name} must hold an integer or a string for each of the {count} rows")
    return hash_labels(labels)


def plain(values: Any) -> list[Any]:
    """Labels or ids as Python values, out of tensors, arrays and lists of their scalars."""
    values = on_host(values)
    if hasattr(values, "tolist"):
        return values.tolist()
    return [value.item() if hasattr(value, "item") else value for value in values]
