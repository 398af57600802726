"""What all metrics share: updates that are all or nothing, devices, ranks and saving.

The state lives outside torchmetrics' ``add_state``. That one is copied on every ``forward``, wiped by an
exception there, cast along with the model, merged by ``MetricCollection``, and unsafe to sync when ranks differ.
"""

import inspect
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from .._core.devices import CPU, results_on, working_device
from .._core.errors import UndefinedValueError, check_count, import_extra, keywords_of, warn
from .._core.precision import coarsest, computed_in, full_precision, rounded_to, stated_precision
from .._core.ragged import Ragged, owners_of, plain, positions_of
from .._core.ranks import ALONE, Ranks, global_rank
from .._core.sampling import Label, Sample, Table, Totals, moved, sampling_keys
from .._core.tiles import within_memory
from .._core.waits import sent
from .batch import Batch, Labels
from .cells import Cell, cells_of
from .saved_state import as_bytes, from_bytes, pack, unpack

Commit = Callable[[], None]

# A sequence without an id is numbered by its order of arrival, with the rank in the bits above these.
_COUNT_BITS = 40
_ADVICE = {
    "interval": "TwoNN, IdCor, GraphFiltration, ShapeSpace, FrechetRadius and EffectiveDimension have intervals",
    "max_samples": "it keeps sums over all rows in constant memory, and no sample",
    "seed": "it keeps sums over all rows, and draws nothing at random",
}


class Needs(NamedTuple):
    """What a metric will need: the ``ids`` of the sequences that it will use, and about how many bytes.

    ``kept`` has those of its state, by what they hold. Inside :func:`shared_work`, metrics that keep the same thing
    keep it once. ``working`` are those that ``compute`` takes on top.
    """

    ids: list[Label]
    kept: dict[str, int]
    working: int


class GeometryMetric(Metric):
    """The base class of every metric here. To write your own, see :class:`PointMetric`.

    ``update`` gathers a batch, and one that is rejected changes nothing. Several threads may update one metric; they
    take turns.

    A metric with ``max_samples`` keeps the items of smallest hash of ``seed``, sequence id and position. Ids default to
    the process and the order of arrival; with ``ids=`` the sample depends on neither. Between compactions, memory holds
    up to a quarter more than the cap.

    torchmetrics' wrappers work: ``Running(TwoNN(), window=5)`` covers the last five batches. In a ``MetricCollection``,
    an interval named ``id`` gives ``id_value``, ``id_low`` and ``id_high``. If it is the only one, the bare ``value``,
    ``low`` and ``high`` are there too.

    Args:
        state_device: where to keep what is gathered, such as ``"cpu"``. By default it stays with the input.
            ``compute`` runs on the input's device either way. ``compute_on_cpu=True`` also means ``"cpu"``. For a
            device without float64, both happen on the CPU.
        sync_on_compute: under ``torch.distributed``, cover all ranks in ``compute``, which all must then call.
        process_group: those ranks; all by default.
        dist_sync_on_step: have a call of the metric cover the batches of all ranks too, without gradients.
        dist_sync_fn, distributed_available_fn: as in torchmetrics.
        compute_with_cache: changes no value. ``compute`` always computes.
    """

    is_differentiable = True
    higher_is_better: bool | None = None
    full_state_update = False

    # The keys of a result that is a dict, and how many inputs come before the side inputs.
    _fields: tuple[str, ...] = ()
    _arity = 1

    # Whether no batch came with ids, and the half precision of the rows if what is kept of them does not show it.
    _numbered = True
    _precision: torch.dtype | None = None
    # What ``expect`` has learnt, and how many neighbours of a point the metric asks for.
    _expected: Any = None
    _reach = 0

    def __init__(
        self,
        *,
        state_device: torch.device | str | None = None,
        sync_on_compute: bool = True,
        process_group: Any = None,
        compute_on_cpu: bool = False,
        dist_sync_on_step: bool = False,
        dist_sync_fn: Callable[..., list[Tensor]] | None = None,
        distributed_available_fn: Callable[[], bool] | None = None,
        compute_with_cache: bool = True,
        **unknown: Any,
    ) -> None:
        for name in unknown:  # Python's own error would name the base class at which the keyword ended up
            advice, taken = f": {_ADVICE[name]}" if name in _ADVICE else "", ", ".join(keywords_of(type(self)))
            raise TypeError(f"{type(self).__name__} has no argument {name!r}{advice}. It takes {taken}")
        super().__init__(
            sync_on_compute=sync_on_compute,
            process_group=process_group,
            dist_sync_on_step=dist_sync_on_step,
            dist_sync_fn=dist_sync_fn,
            distributed_available_fn=distributed_available_fn,
            compute_with_cache=False,
        )
        state_device = state_device or ("cpu" if compute_on_cpu else None)
        self.state_device = None if state_device is None else torch.device(state_device)
        self.add_state("gathered", [])
        self._lock = threading.RLock()
        self._saved = True
        self._seen = 0
        self._undefined: str | None = None

    @abstractmethod
    def _batch(self, *args: Any, **kwargs: Any) -> Batch:
        """Check the arguments of ``update``."""

    @abstractmethod
    def _of_batch(self, batch: Batch) -> Any: ...

    @abstractmethod
    def _of_state(self, ranks: Ranks) -> Any: ...

    @abstractmethod
    def _digest(self, batch: Batch, tolerant: bool) -> Commit:
        """Do all of an update that can fail, and return the rest."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What a saved state must share with this metric."""

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _ids_in(self, exported: Any) -> list[Label]: ...

    @abstractmethod
    def _renamed(self, exported: Any, rename: Callable[[Label], Label]) -> Any: ...

    @abstractmethod
    def _export(self) -> Any: ...

    @abstractmethod
    def _absorb(self, exported: Any) -> None: ...

    @abstractmethod
    def _needs(self, lengths: list[int], width: int, ids: list[Label], **labels: Any) -> Needs: ...

    def _update(self, *args: Any, **kwargs: Any) -> None:
        """Gather a batch, without its graph. A batch that is rejected leaves the state as it was."""
        with self._lock, torch.no_grad():
            self._stage(self._batch(*args, **kwargs))()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Gather a batch, and return its own value on this rank, with gradients."""
        with self._lock:
            batch = self._batch(*args, **kwargs)
            if self.dist_sync_on_step:
                alone = empty_copy(self)
                alone._to_sync = True
                alone._stage(batch)()
                value = alone.compute()
            else:
                value = self._batch_value(batch)
            self._stage(batch)()
        self._forward_cache = value.detach() if isinstance(value, Tensor) else None  # type: ignore[assignment]
        return _with_own_name(self, value)

    @torch.no_grad()
    @full_precision()
    def compute(self) -> Any:
        """The value of all that was gathered, on all ranks."""
        if self.dist_sync_fn is not None and self._to_sync and self.distributed_available_fn():
            whole = empty_copy(self)
            whole._to_sync = False
            for state in self.dist_sync_fn(as_bytes(self._state()).to(self.device), group=self.process_group):
                whole._reduce_states({"gathered": [state]})
            return _with_own_name(self, whole.compute())
        ranks = self._ranks()
        with self._lock:
            reasons, precisions = zip(*ranks.gather((self._undefined, self._precision)), strict=True)
            for reason in reasons:
                if reason is not None:
                    raise UndefinedValueError(reason)
            measure = partial(within_memory, partial(self._of_state, ranks), ranks, self._working_device)
            with computed_in(coarsest([stated_precision(), *precisions])):
                return _with_own_name(self, results_on(self.device, measure))

    def table(self) -> Any:
        """``compute`` as a DataFrame of group, field, k, value and note. An undefined value is NaN, with its reason."""
        rows = [
            ("all" if cell.group is None else cell.group, cell.field or "", *entry)
            for cell in self._cells()
            for entry in cell.entries(self._levels())
        ]
        table = import_extra("pandas", "proteins").DataFrame(rows, columns=["group", "field", "k", "value", "note"])
        return table.astype({"k": "Int64"})

    def expect(self, lengths: Sequence[int], width: int, *, ids: Any = None, **labels: Any) -> Needs:
        """Announce all sequences that are to come, by their numbers of rows, and learn what the metric will need.

        Until ``reset`` it then copies only the rows that end up in its sample, and sequences that are not among the
        result's ``ids`` may be left out. No value changes. :class:`Grouped` also takes each sequence's label.
        """
        return self._needs(plain(lengths), width, self._next_ids(len(lengths)) if ids is None else plain(ids), **labels)

    def reset(self) -> None:
        """Forget all that was gathered."""
        with self._lock:
            self._seen, self._undefined, self._numbered, self._precision = 0, None, True, None
            self._expected = None
            super().reset()
            self._clear()

    @property
    def gathered(self) -> list[Tensor]:
        """The state as torchmetrics' wrappers read it. The NaN keeps a collection from taking two metrics for one."""
        return [*([as_bytes(self._state())] if self._seen else []), torch.full((), torch.nan, device="cpu")]

    @gathered.setter
    def gathered(self, _: list[Tensor]) -> None:
        """torchmetrics only ever assigns an empty or a synced state, and this class resets and syncs by itself."""

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw ``val``, a result or a list of them, or else ``compute()``. Returns the figure and its axes."""
        return self._plot(val, ax)

    def persistent(self, mode: bool = False) -> None:
        """Whether ``state_dict`` holds what was gathered. Unlike in torchmetrics, it does by default."""
        self._saved = mode

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add what another metric of the same settings gathered, given as itself or as its ``state_dict``.

        Sequences that it got without ``ids`` are numbered on from this metric's own. Parts below the cap then merge
        into the very sample that one metric would keep. Parts that reached it have each kept the same places, if their
        lengths agree, so their merged sample covers fewer positions. With ``ids`` it is exact.
        """
        if isinstance(incoming_state, GeometryMetric):
            state = incoming_state._state()
        elif isinstance(incoming_state, Metric):
            raise TypeError(f"cannot merge the state of {type(incoming_state).__name__}")
        else:
            state = unpack(incoming_state)
        with self._lock:
            self._merge(self._numbered_on(self._checked(state)))

    def _came_without_ids(self, state: dict[str, Any]) -> bool:
        if "numbered" in state:
            return state["numbered"]
        # The first release did not record it.
        return all(isinstance(i, int) and i % 2**_COUNT_BITS < state["seen"] for i in self._ids_in(state["kept"]))

    def _numbered_on(self, state: dict[str, Any]) -> dict[str, Any]:
        """Each metric counts its sequences from 0. Under one id, they would be sampled alike and taken for one."""
        if not self._came_without_ids(state) or not (self._numbered or "numbered" in state):
            return state
        ranks = {i >> _COUNT_BITS for i in self._ids_in(self._export()) if isinstance(i, int)}

        def rename(i: Any) -> Label:
            return i + self._seen if i >> _COUNT_BITS in ranks else i

        return state | {"kept": self._renamed(state["kept"], rename), "numbered": True}

    def _next_ids(self, count: int) -> list[Label]:
        first = (global_rank() << _COUNT_BITS) + self._seen
        return list(range(first, first + count))

    @property
    def _working_device(self) -> torch.device:
        return working_device(self.device)

    def _signs_of_precision(self, batch: Batch) -> list[Tensor]:
        """Values of each input that show a half precision, if what is kept of ``batch`` will not."""
        return []

    @full_precision()
    def _batch_value(self, batch: Batch) -> Any:
        with computed_in(coarsest([stated_precision(), _shown_precision(self._signs_of_precision(batch))])):
            return results_on(batch.device, partial(within_memory, partial(self._of_batch, batch)))

    def _ranks(self) -> Ranks:
        return Ranks.of(self.process_group) if self._to_sync and self.distributed_available_fn() else ALONE

    def _make_batch(self, inputs: Sequence[Ragged], ids: Any, groups: Labels | None = None) -> Batch:
        count = len(inputs[0].lengths)
        names = self._next_ids(count) if ids is None else plain(ids)
        if len(names) != count:
            raise ValueError(f"ids has {len(names)} entries but the batch has {count} sequences")
        if ids is not None and not all(isinstance(name, int | str) for name in names):
            raise TypeError("ids must hold one integer or string for each sequence")
        rows, device = tuple(x.with_float64() for x in inputs), inputs[0].rows.device
        return Batch(rows, names, inputs[0].positions(), device, groups, numbered=ids is None)

    @torch.no_grad()
    @full_precision()
    def _stage(self, batch: Batch, tolerant: bool = False) -> Commit:
        """With ``tolerant``, a batch that makes the value undefined is remembered as the reason, and not rejected."""
        if not batch.ids:
            return lambda: None
        try:
            keep = within_memory(partial(self._digest, batch.detached(), tolerant))
        except UndefinedValueError as error:
            if not tolerant:
                raise
            keep = partial(setattr, self, "_undefined", self._undefined or str(error))
        signs = [sent(values, CPU) for values in self._signs_of_precision(batch)]

        def commit() -> None:
            with self._lock:
                self._settle(batch.device)
                keep()
                self._seen += len(batch.ids)
                self._update_count += 1
                self._numbered = self._numbered and batch.numbered
                self._precision = coarsest([self._precision, _shown_precision(signs)])

        return commit

    def _settle(self, device: torch.device) -> None:
        self._device = device

    def _missing(self, batch: Batch | None) -> Any:
        device = self.device if batch is None else batch.device
        nan = torch.full((len(levels),) if (levels := self._levels()) else (), torch.nan, device=device)
        return dict.fromkeys(self._keys(batch), nan) if self._fields else nan

    def _keys(self, batch: Batch | None) -> list[str]:
        """The fields of the state's result, or of a batch's, which has no intervals."""
        return [field for field in self._fields if batch is None or field.rpartition("_")[2] not in ("low", "high")]

    def _named(self, value: Tensor | None) -> Any:
        """A batch's value, under the key that it has in ``compute``'s result if that has an interval."""
        return {"value": value} if self._fields and value is not None else value

    def _cells(self, batch: Batch | None = None) -> list[Cell]:
        """The value of ``batch``, or else of the state."""
        with full_precision():
            evaluate = self.compute if batch is None else partial(self._batch_value, batch)
            return cells_of(evaluate, partial(self._missing, batch))

    def _levels(self) -> tuple[int, ...] | None:
        """The ``k`` of each entry of a value, for a table: () for a scalar, None for a value that fits no table."""
        return ()

    def _side_inputs(self) -> dict[str, bool]:
        """The names that ``update`` takes beside its inputs and masks, and whether each is required."""
        parameters = list(self._update_signature.parameters.values())[self._arity :]
        return {p.name: p.default is p.empty for p in parameters if not p.name.startswith("mask")}

    def _state(self) -> dict[str, Any]:
        with self._lock:
            return {
                "settings": self._settings(),
                "seen": self._seen,
                "undefined": self._undefined,
                "kept": self._export(),
                "numbered": self._numbered,
                "precision": self._precision and str(self._precision).removeprefix("torch."),
            }

    def _adopt(self, settings: dict[str, Any]) -> None:
        """A metric may change so as to go on from a state with these ``settings``. It is called on empty ones."""

    def _checked(self, state: dict[str, Any]) -> dict[str, Any]:
        if not self._seen:
            self._adopt(state["settings"])
        if state["settings"] != self._settings():
            raise ValueError(f"the state was gathered with {state['settings']}, but this metric has {self._settings()}")
        return state

    def _merge(self, state: dict[str, Any]) -> None:
        self._absorb(state["kept"])
        self._seen += state["seen"]
        self._numbered = self._numbered and self._came_without_ids(state)
        self._precision = coarsest([self._precision, getattr(torch, state.get("precision") or "", None)])
        self._undefined = self._undefined or state["undefined"]
        self._update_count += bool(state["seen"])

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._saved:
            rank = global_rank() if self._ranks().size > 1 else None
            destination.update({prefix + name: tensor for name, tensor in pack(self._state() | {"rank": rank}).items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        entries = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        if "format_version" in entries:
            state = self._checked(unpack(entries))
            self.reset()
            # One rank's checkpoint is usually loaded by all, which would count what it gathered once for each.
            if self._ranks().size > 1 and state["rank"] not in (None, global_rank()):
                if state["seen"]:
                    warn(f"the saved state is rank {state['rank']}'s, so rank {global_rank()} starts empty")
            else:
                self._merge(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "GeometryMetric":
        memo.setdefault(id(self.process_group), self.process_group)  # a handle, which cannot be copied
        copy = memo[id(self)] = object.__new__(type(self))
        with self._lock:
            copy.__setstate__(deepcopy(self.__getstate__(), memo))
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        """``Running`` hands back what it has read from ``gathered``."""
        for state in incoming_state["gathered"]:
            if state.dtype == torch.uint8:
                self._merge(self._numbered_on(self._checked(from_bytes(state))))

    def _sync_dist(self, *args: Any, **kwargs: Any) -> None:
        """``compute`` joins the ranks by itself."""

    def __hash__(self) -> int:
        return id(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "GeometryMetric":
        self._settle(fn(torch.zeros(0, dtype=torch.uint8, device=self.device)).device)
        return self

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        return update

    def _wrap_compute(self, compute: Callable[[], Any]) -> Callable[[], Any]:
        return compute

    def _set_differentiable(self, value: bool | None) -> None:
        vars(self)["is_differentiable"] = value  # torchmetrics takes it for a constant of the class


class StoredMetric(GeometryMetric):
    """A metric whose state is one sample, or one set of totals."""

    _store: Any

    @abstractmethod
    def _new_store(self) -> Sample | Totals: ...

    @abstractmethod
    def _chunk(self, batch: Batch) -> Table:
        """What the store keeps of a batch."""

    @abstractmethod
    def _bytes(self, lengths: list[int], width: int) -> tuple[dict[str, int], int]:
        """``kept`` and ``working`` of :class:`Needs`, given how many rows of each sequence are used."""

    def sequence_ids(self) -> list[Label]:
        """For a result with an entry for each row or sequence: the id of the sequence that each came from."""
        if not isinstance(self._store, Sample):
            raise TypeError(f"this {type(self).__name__} keeps sums, and no entry for each sequence")
        return sorted(self._ids_by_rank(self._ranks()), key=_id_order)

    def _ids_by_rank(self, ranks: Ranks) -> list[Label]:
        mine = sorted(self._store.my_part(ranks).get("id", []), key=_id_order)
        return [name for names in ranks.gather(mine) for name in names]

    def _samples_rows(self) -> bool:
        """Whether the items of the sample are rows, and not whole sequences."""
        return False

    def _items(self, lengths: list[int]) -> Tensor:
        """The sequence of each item."""
        return owners_of(lengths if self._samples_rows() else [1] * len(lengths))

    def _admit(self, batch: Batch) -> tuple[Tensor, Table]:
        owners = self._items(batch.inputs[0].lengths)
        positions = batch.positions if self._samples_rows() else torch.zeros_like(owners)
        return self._store.admit(batch.ids, owners, positions, self._expected)

    def _needs(self, lengths: list[int], width: int, ids: list[Label], **labels: Any) -> Needs:
        if labels:
            raise TypeError(f"only Grouped expects labels, and {type(self).__name__} got {min(labels)}=")
        owners, most, self._expected = self._items(lengths), getattr(self._store, "capacity", None), None
        if most is not None and len(owners) > most:
            keys = sampling_keys(ids, owners, positions_of(owners), self._store.seed)
            self._expected = int(keys.kthvalue(most).values)
            used, counts = (x.tolist() for x in owners[keys <= self._expected].unique(return_counts=True))
            ids, lengths = [ids[i] for i in used], counts if self._samples_rows() else [lengths[i] for i in used]
        return Needs(ids, *self._bytes(lengths, width))

    def _clear(self) -> None:
        self._store = self._new_store()

    def _ids_in(self, exported: Table) -> list[Label]:
        return exported.get("id", [])

    def _renamed(self, exported: Table, rename: Callable[[Label], Label]) -> Table:
        ids = [rename(i) for i in self._ids_in(exported)]
        return exported if ids == self._ids_in(exported) else self._store.renamed(exported, ids)

    def _home(self, device: torch.device) -> torch.device:
        """Where the state is kept, for input on ``device``."""
        return working_device(self.state_device or device)

    def _digest(self, batch: Batch, tolerant: bool) -> Commit:
        chunk = moved(self._chunk(batch), self._home(batch.device))
        return lambda: self._store.add(chunk)

    def _whole(self, ranks: Ranks) -> Table:
        table = self._store.whole(ranks, self._working_device)
        if not table:
            raise UndefinedValueError(f"too few points: {type(self).__name__} has gathered nothing")
        return table

    def _settle(self, device: torch.device) -> None:
        if device != self.device and self.state_device is None:
            self._store.to(self._home(device))
        self._device = device

    def _export(self) -> Table:
        return self._store.table()

    def _absorb(self, exported: Table) -> None:
        self._store.add(moved(exported, self._home(self.device)))


def _with_own_name(metric: Metric, result: Any) -> Any:
    """In a ``MetricCollection``, add each field of an interval as ``<name>_value``, ``<name>_low`` and so on.

    A collection puts a member's name before its fields only if two members have a field in common. It does not tell
    a member its name, so that is read from the collection that is calling.
    """
    frame = inspect.currentframe() if isinstance(result, dict) and "value" in result else None
    while frame is not None and frame.f_globals.get("__name__") != MetricCollection.__module__:
        frame = frame.f_back
    if frame is None or not isinstance(collection := frame.f_locals.get("self"), MetricCollection):
        return result
    members = dict(collection.items(keep_base=True, copy_state=False))
    fields = [field for member in members.values() for field in getattr(member, "_fields", ())]
    names = [name for name, member in members.items() if member is metric and len(set(fields)) == len(fields)]
    return result | {f"{name}_{field}": value for name in names for field, value in result.items()}


def _shown_precision(signs: list[Tensor]) -> torch.dtype | None:
    """The one that all inputs were rounded to, if any."""
    found = set(map(rounded_to, signs))
    return found.pop() if len(found) == 1 else None


def _id_order(name: Label) -> tuple[bool, Label]:
    return isinstance(name, str), name


def empty_copy(metric: Any) -> Any:
    """It has gathered nothing, and still knows what to expect."""
    copy = deepcopy(metric)
    copy.reset()
    if isinstance(metric, GeometryMetric):
        copy._expected = metric._expected
    return copy


def warn_of_uncapped_state(metric: GeometryMetric) -> None:
    name = type(metric).__name__
    warn(f"the saved state of {name} holds sums over all rows, not a sample, so this one goes on without max_samples")


def check_sample(max_samples: int | None, seed: int) -> None:
    check_count("seed", seed, least=0)
    if max_samples is not None:
        check_count("max_samples", max_samples)
