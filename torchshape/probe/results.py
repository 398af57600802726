"""A probe's values by name, and as the rows of a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._core.errors import warn
from ..metrics.cells import Cell


class Result(NamedTuple):
    """``name`` is ``metric[/field]``. ``levels`` are a vector's ``k``, () for a scalar, None for what fits no table."""

    layer: int | str
    slot: str
    name: str
    cell: Cell
    levels: tuple[int, ...] | None

    @property
    def key(self) -> str:
        return "/".join(str(part) for part in (self.slot, self.cell.group, self.cell.field) if part is not None)


def announce(results: Sequence[Result]) -> None:
    """Warn once of each note, even if it holds for several fields."""
    notes: dict[tuple[str, Any, str], None] = {}
    for result in results:
        for note in filter(None, (result.cell.reason, result.cell.caveat)):
            notes[result.slot, result.cell.group, note] = None
    for slot, group, note in notes:
        warn(f"{slot}{'' if group is None else f'/{group}'}: {note}")


class LazyValues(Mapping[str, Any]):
    """Values that are computed when they are first read, one slot (a layer's metric) at a time."""

    def __init__(self, slots: Mapping[str, Callable[[], dict[str, Any]]]) -> None:
        self._slots = slots
        self._done: dict[str, dict[str, Any]] = {}

    def _values(self, slot: str) -> dict[str, Any]:
        if slot not in self._done:
            self._done[slot] = self._slots[slot]()
        return self._done[slot]

    def __getitem__(self, key: str) -> Any:
        if not self._slots:
            raise KeyError(f"{key}: the probe has seen no forward pass")
        for slot in self._slots:
            if key == slot or key.startswith(f"{slot}/"):
                if key in (values := self._values(slot)):
                    value = values[key]  # a copy, so that a change to it is not there at the next read
                    return value.clone() if isinstance(value, Tensor) else [part.clone() for part in value]
                raise KeyError(f"{key}: this metric gives {', '.join(values)}")
        raise KeyError(f"{key}: the probe has {', '.join(self._slots)}")

    def __iter__(self) -> Iterator[str]:
        return (key for slot in self._slots for key in self._values(slot))

    def __len__(self) -> int:
        return sum(len(self._values(slot)) for slot in self._slots)

    def __repr__(self) -> str:
        return f"<values of {', '.join(self._slots) or 'no forward pass'}>"
