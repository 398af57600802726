"""A bounded, uniform sample of a stream: the items of smallest hash(seed, sequence id, position).

It does not depend on batch sizes or on order, every layer keeps the same items, and samples merge exactly.
The hash decides what a saved sample goes on to accept, so it is part of the state format.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from .devices import CPU, upload
from .ranks import Ranks
from .waits import sent

Label = int | str
# Columns of one length: those named below on the CPU, "id" as a list, and the data.
Table = dict[str, Any]

_CPU_COLUMNS = ("key", "position", "group", "width")


def hash_labels(labels: Iterable[Label]) -> Tensor:
    """Integers as they are, and strings as 64 bits that are the same in every process."""

    def number(label: Label) -> int:
        if isinstance(label, str):
            return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest(), "little", signed=True)
        return (label + 2**63) % 2**64 - 2**63

    return torch.tensor([number(label) for label in labels], dtype=torch.long, device="cpu")


def _splitmix(x: Tensor) -> Tensor:
    def shifted(x: Tensor, bits: int) -> Tensor:
        return x ^ ((x >> bits) & ((1 << 64 - bits) - 1))

    x = x + (0x9E3779B97F4A7C15 - 2**64)
    x = shifted(x, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    x = shifted(x, 27) * (0x94D049BB133111EB - 2**64)
    return shifted(x, 31)


def sampling_keys(ids: Sequence[Label], owners: Tensor | slice, positions: Tensor, seed: int) -> Tensor:
    """The hash of each of these ``positions`` in the sequences ``ids[owners]``."""
    return _splitmix(_splitmix(_splitmix(hash_labels([seed])) ^ hash_labels(ids))[owners] ^ positions)


def take(table: Table, index: Tensor) -> Table:
    def part(column: Any) -> Any:
        if isinstance(column, Tensor):
            return column[upload(index, column.device)]
        return [column[i] for i in index.tolist()]

    return {name: part(column) for name, column in table.items()}


def concatenate(tables: Sequence[Table]) -> Table:
    tables = [table for table in tables if table]
    if len(tables) < 2:
        return tables[0] if tables else {}
    return {
        name: torch.cat([table[name] for table in tables])
        if isinstance(column, Tensor)
        else [item for table in tables for item in table[name]]
        for name, column in tables[0].items()
    }


def moved(table: Table, device: torch.device | str) -> Table:
    def move(name: str, column: Any) -> Any:
        if isinstance(column, Tensor):
            return sent(column, CPU if name in _CPU_COLUMNS else torch.device(device))
        return column if name == "id" else [sent(item, torch.device(device)) for item in column]

    return {name: move(name, column) for name, column in table.items()}


def in_id_order(table: Table) -> Table:
    order = [(isinstance(i, str), i, p) for i, p in zip(table["id"], table["position"].tolist(), strict=True)]
    return take(table, torch.tensor(sorted(range(len(order)), key=order.__getitem__), dtype=torch.long, device="cpu"))


class Sample:
    def __init__(self, capacity: int | None, seed: int) -> None:
        self.capacity, self.seed = capacity, seed
        self.chunks: list[Table] = []
        self._count = 0
        self._bar: int | None = None

    def admit(
        self, ids: Sequence[Label], owners: Tensor, positions: Tensor, highest: int | None = None
    ) -> tuple[Tensor, Table]:
        """Which items might stay, lowest key first, and the start of their table. Only those need to be copied.

        ``highest`` is the highest key that the sample will hold in the end, if that is known. Nothing changes here.
        """
        keys = sampling_keys(ids, owners, positions, self.seed)
        index = keys.argsort(stable=True)[: self.capacity]
        if self._bar is not None:
            index = index[keys[index] < self._bar]
        if highest is not None:
            index = index[keys[index] <= highest]
        return index, {"key": keys[index], "position": positions[index], "id": [ids[i] for i in owners[index].tolist()]}

    def renamed(self, table: Table, ids: list[Label]) -> Table:
        """Another sample's ``table`` under new ``ids``, with the keys that follow from them."""
        keys = sampling_keys(ids, slice(None), table["position"].cpu(), self.seed)
        if len(keys) == self.capacity:
            # These are the lowest keys of more items. They must stay as low, to go on standing for all of those.
            share = (int(table["key"].max()) + 2**63) / 2**64
            keys = hash_labels(int((key + 2**63) * share) - 2**63 for key in keys.tolist())
        return table | {"id": ids, "key": keys}

    def add(self, chunk: Table) -> None:
        if chunk and len(chunk["key"]):
            self.chunks.append(chunk)
            self._count += len(chunk["key"])
            # A quarter over capacity makes the copying a constant cost for each item.
            if self.capacity is not None and self._count > 1.25 * self.capacity:
                with suppress(torch.OutOfMemoryError):  # adding must not fail, and this can be done later
                    self.table()

    def table(self) -> Table:
        table = concatenate(self.chunks)
        if self.capacity is not None and self._count > self.capacity:
            table = take(table, table["key"].argsort(stable=True)[: self.capacity].sort().values)
            self._count, self._bar = self.capacity, int(table["key"].max())
        self.chunks = [table] if table else []
        return table

    def my_part(self, ranks: Ranks) -> Table:
        """This rank's items in the sample of all that the ranks have seen. Only keys travel."""
        table = self.table()
        if ranks.size == 1 or self.capacity is None:
            return table
        keys = ranks.gather(table["key"] if table else hash_labels([]))
        start = sum(map(len, keys[: ranks.rank]))
        index = torch.cat(keys).argsort(stable=True)[: self.capacity].sort().values - start
        index = index[(index >= 0) & (index < len(keys[ranks.rank]))]
        return take(table, index) if len(index) else {}

    def whole(self, ranks: Ranks, device: torch.device) -> Table:
        """The sample of all that the ranks have seen, by id and position."""
        part = self.my_part(ranks)
        if ranks.size > 1:
            part = concatenate(ranks.gather(moved(part, "cpu")))
        return in_id_order(moved(part, device)) if part else {}

    def to(self, device: torch.device) -> None:
        self.chunks = [moved(chunk, device) for chunk in self.chunks]


class Totals:
    """Running float64 sums, with the interface of :class:`Sample`. ``like`` keeps the inputs' dtype."""

    _unsummed: tuple[Table, ...] = ()

    def __init__(self) -> None:
        self._table: Table = {}

    def add(self, chunk: Table) -> None:
        try:
            self._table, self._unsummed = self._sum([self._table, *self._unsummed, chunk]), ()
        except torch.OutOfMemoryError:  # adding must not fail, and this can be done later
            self._unsummed += (chunk,)

    def table(self) -> Table:
        if self._unsummed:
            self._table, self._unsummed = self._sum([self._table, *self._unsummed]), ()
        return self._table

    def whole(self, ranks: Ranks, device: torch.device) -> Table:
        tables = [self.table()] if ranks.size == 1 else ranks.gather(moved(self.table(), "cpu"))
        return moved(self._sum(tables), device)

    def to(self, device: torch.device) -> None:
        self._table = moved(self.table(), device)

    @staticmethod
    def _sum(tables: Sequence[Table]) -> Table:
        tables = [table for table in tables if table]
        return {name: sum(table[name] for table in tables) for name in tables[0]} if tables else {}
