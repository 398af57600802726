"""One metric for each label."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .._core.errors import UndefinedValueError, warn
from .._core.ragged import plain
from .._core.ranks import Ranks
from .._core.sampling import Label
from .base import Commit, GeometryMetric, Needs, empty_copy
from .batch import Batch, Labels
from .cells import Cell


class Grouped(GeometryMetric):
    """A dict by label of what ``metric`` gives for that label alone, each with a sample cap of its own.

    ``update`` takes the metric's arguments, and the labels as the keyword ``by``: integers or strings, one for each
    sequence or for each residue. A label whose value is undefined gets NaN and a warning, and the others keep theirs.

    >>> from torchshape import Collect
    >>> rows = Grouped(Collect(), by="residue")(torch.rand(1, 4, 8), residue=["MAAK"])
    >>> {label: len(value) for label, value in rows.items()}
    {'A': 2, 'K': 1, 'M': 1}
    """

    def __init__(self, metric: GeometryMetric, by: str) -> None:
        if not isinstance(metric, GeometryMetric) or isinstance(metric, Grouped):
            raise TypeError(
                f"Grouped takes a torchshape metric, got {type(metric).__name__}; a Bind goes around Grouped"
            )
        super().__init__(sync_on_compute=metric.sync_on_compute, process_group=metric.process_group)
        self.by, self._arity, self._reach = by, metric._arity, metric._reach
        self._set_differentiable(metric.is_differentiable)
        # Not child modules: which labels exist is state, and is saved as such.
        self.__dict__["_template"] = empty_copy(metric)
        self._members: dict[Label, GeometryMetric] = {}
        self._show_signature()

    _template: GeometryMetric

    def update(self, *args: Any, **kwargs: Any) -> None:
        self._update(*args, **kwargs)

    def _show_signature(self) -> None:
        """That of the metric's ``update``, with the labels as a keyword that is required."""
        parameters = dict(self._template._update_signature.parameters)
        parameters[self.by] = inspect.Parameter(self.by, inspect.Parameter.KEYWORD_ONLY)
        self._update_signature = inspect.Signature(sorted(parameters.values(), key=lambda parameter: parameter.kind))
        update: Any = partial(self._update)
        update.__signature__ = self._update_signature
        vars(self)["update"] = update

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._show_signature()

    def _needs(self, lengths: list[int], width: int, ids: list[Label], **labels: Any) -> Needs:
        given = ids if self.by == "ids" else labels.get(self.by)
        if given is None or len(given) != len(ids):
            raise TypeError(f"Grouped expects a label for each sequence, as the keyword {self.by}=")
        members: dict[Label, list[int]] = {}
        for i, label in enumerate(plain(given)):
            members.setdefault(label, []).append(i)
        self._expected, used, kept, working = {}, [], Counter[str](), 0
        for label, some in members.items():
            member = empty_copy(self._template)
            needs = member._needs([lengths[i] for i in some], width, [ids[i] for i in some])
            self._expected[label], working = member._expected, max(working, needs.working)
            used += needs.ids
            kept.update(needs.kept)
        return Needs(used, dict(kept), working)

    def _clear(self) -> None:
        self._members = {}

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        val = self.compute() if val is None else val
        levels = self._levels()
        flat: dict[str, Any] = {}
        for label, value in val.items():
            if levels != ():
                figure, ax = self._template.plot(value, ax)
                ax.lines[-1].set_label(str(label))
                ax.legend()
            elif isinstance(value, dict):
                flat |= {f"{label}/{field}": scalar for field, scalar in value.items()}
            else:
                flat[str(label)] = value
        return (figure, ax) if levels != () else self._plot(flat, ax)

    def _batch(self, *args: Any, **kwargs: Any) -> Batch:
        if self.by not in kwargs:
            raise TypeError(f"Grouped needs its labels as the keyword {self.by}=")
        labels = kwargs[self.by] if self.by in self._template._side_inputs() else kwargs.pop(self.by)
        batch = self._template._batch(*args, **kwargs)
        given = inspect.signature(self._template._batch).bind(*args, **kwargs).arguments
        if given.get("ids") is None:
            batch = replace(batch, ids=self._next_ids(len(batch.ids)))
        mask = given.get("mask", given.get("mask_a"))
        return replace(batch, labels=Labels.read(labels, self.by, batch.inputs[0], mask))

    def _member(self, label: Label) -> GeometryMetric:
        member = self._members[label] if label in self._members else empty_copy(self._template)
        member._to_sync, member._expected = self._to_sync, (self._expected or {}).get(label)
        return member

    def _digest(self, batch: Batch, tolerant: bool) -> Commit:
        parts = batch.by_label()
        members = {label: self._member(label) for label in parts}
        commits = [members[label]._stage(part, tolerant) for label, part in parts.items()]

        def commit() -> None:
            self._members |= members
            for keep in commits:
                keep()

        return commit

    def _cells(self, batch: Batch | None = None) -> list[Cell]:
        parts: dict[Label, Any] = batch.by_label() if batch is not None else {}
        if batch is None:
            parts = dict.fromkeys(label for labels in self._ranks().gather(list(self._members)) for label in labels)
        return [
            cell._replace(group=label)
            for label in sorted(parts, key=lambda label: (isinstance(label, str), label))
            for cell in self._member(label)._cells(parts[label])
        ]

    def _by_label(self, batch: Batch | None) -> dict[Label, Any]:
        result: dict[Any, Any] = {}
        for cell in self._cells(batch):
            for note in filter(None, (cell.reason, cell.caveat)):
                warn(f"{self.by} {cell.group!r}: {note}")
            if cell.field is None:
                result[cell.group] = cell.value
            else:
                result.setdefault(cell.group, {})[cell.field] = cell.value
        return result

    def _of_batch(self, batch: Batch) -> dict[Label, Any]:
        return self._by_label(batch)

    def _of_state(self, ranks: Ranks) -> dict[Label, Any]:
        if not (values := self._by_label(None)):
            raise UndefinedValueError("too few points: Grouped has gathered nothing")
        return values

    def _settle(self, device: torch.device) -> None:
        self._device = device
        for metric in (self._template, *self._members.values()):
            metric._settle(device)

    def _levels(self) -> tuple[int, ...] | None:
        return self._template._levels()

    def _settings(self) -> dict[str, Any]:
        return {"kind": "grouped", "by": self.by, "metric": self._template._settings()}

    def _adopt(self, settings: dict[str, Any]) -> None:
        self._template._adopt(settings.get("metric", {}))

    def _ids_in(self, exported: list[dict[str, Any]]) -> list[Label]:
        return [i for entry in exported for i in self._template._ids_in(entry["state"]["kept"])]

    def _renamed(self, exported: list[dict[str, Any]], rename: Callable[[Label], Label]) -> list[dict[str, Any]]:
        return [
            entry | {"state": entry["state"] | {"kept": self._template._renamed(entry["state"]["kept"], rename)}}
            for entry in exported
        ]

    def _export(self) -> list[dict[str, Any]]:
        return [{"label": label, "state": member._state()} for label, member in self._members.items()]

    def _absorb(self, exported: list[dict[str, Any]]) -> None:
        for entry in exported:
            self._members[entry["label"]] = self._member(entry["label"])
            self._members[entry["label"]]._merge(entry["state"])
