"""The probe: metrics at a model's layers, gathered over forward passes."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from functools import cache, partial
from itertools import chain, groupby
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from .._core.errors import NonFiniteError, check_choice, import_extra, warn
from .._core.inputs import Sequences
from .._core.precision import full_precision
from .._core.ranks import Ranks
from .._core.sharing import shared_work
from .._core.threads import in_parallel
from .._core.tiles import within_memory
from .._core.waits import with_one_wait
from ..metrics.base import Commit, GeometryMetric, empty_copy
from .architectures import find_backbones, rival_stack, unwrap
from .bind import Bind
from .interpreter import Interpreter, Pass
from .layers import Site, find_sites, named_sites
from .plots import plot_results
from .reading import GivenRows, Reading
from .recorder import Recorder
from .results import LazyValues, Result, announce
from .slots import Slot, Source, Update, core_of

T = TypeVar("T")

# Passes of several threads run side by side, and are gathered one at a time.
_lock = threading.RLock()


class Probe(nn.Module):
    """Feed a model's layers to metrics, for the forward passes inside ``with probe:``.

    Outside that block the model has no hooks, after an exception too. A pass is gathered for all layers or for none. It
    is an error if a name matches no module, a hook never fires, or a probed module runs twice in one pass.

    Threads may call one probed model at once, each with its own :meth:`set_batch`, unless ``grad`` is on. A thread that
    has a probe of its own is seen by no other thread's.

    Layer numbers in some families of models:

    - Mamba, RWKV and SegFormer have no embedding in their ``hidden_states``, so layer 0 is the first block or stage.
    - CLIP's vision tower applies its final norm to the class token only.
    - ALBERT, XLNet and ConvNeXt are asked for their ``hidden_states``, which holds them all in memory during the pass.
    - A model whose blocks do not each take what the one before gave, such as Funnel, is refused: name its modules.

    Where the probe looks for tokens:

    - Padding: an ``attention_mask`` of 2 to 4 axes, of ones and zeros or additive; torch's key padding masks;
      ``sequence_id``; or else the padding id.
    - Special tokens: ``input_ids``, with the ids in the config and in a tokenizer that is saved with it.
    - Packed sequences: ``cu_seq_lens_q``, ``seq_idx``, ``sequence_id``, ``position_ids`` that start again, or a
      block-diagonal mask.
    - Patches: the size of the patch convolution's output. Frames of sound: the model's own count of frames.

    Args:
        model: any module. It is left as it was, and is not a child of the probe.
        metrics: by name. Each is copied for each layer. Any ``torchmetrics.Metric`` will do: its ``update`` gets the
            list of each sequence's real rows, and the side inputs that it names.
        layers: numbers as in ``hidden_states`` (0 is the embedding, the last follows the final norm), or module
            names and globs. The default is every layer of a Hugging Face, ESM or protein model.
        grad: keep the graph in ``last``, so that its values can be part of a loss.
        accumulate: gather the passes for ``compute``.
        special_tokens: ``"drop"`` measures residues only; ``"keep"`` drops nothing but padding.
        tokenizer: tells which tokens are special, where the model's config does not.
        transform: turns a layer's output into ``(batch, tokens, features)``, where the probe cannot tell.
        nonfinite: ``"skip"`` leaves out a pass with NaN or infinity, with a warning, where ``"raise"`` raises.

    Attributes:
        last: the values of the last forward pass alone, computed when they are read.

    >>> import torch
    >>> from torchshape import EffectiveRank
    >>> model = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.ReLU())
    >>> with Probe(model, {"rank": EffectiveRank()}, layers=["0"]) as probe:
    ...     output = model(torch.randn(4, 30, 1))
    >>> round(probe.compute()["0/rank"].item(), 2)  # a linear map of one feature
    1.0
    """

    def __init__(
        self,
        model: nn.Module,
        metrics: Mapping[str, nn.Module | Bind],
        layers: int | str | Iterable[int | str] | None = None,
        *,
        grad: bool = False,
        accumulate: bool = True,
        special_tokens: str = "drop",
        tokenizer: Any = None,
        transform: Callable[[Tensor], Tensor] | None = None,
        nonfinite: str = "raise",
    ) -> None:
        super().__init__()
        check_choice("special_tokens", special_tokens, ("drop", "keep"))
        check_choice("nonfinite", nonfinite, ("raise", "skip"))
        if not hasattr(metrics, "items"):
            raise TypeError('metrics must be a dict by name, such as {"id": TwoNN()}')
        self.grad, self.accumulate, self._transform, self._skip = grad, accumulate, transform, nonfinite == "skip"
        self.__dict__["_model"] = model
        backbones = find_backbones(unwrap(model))
        self._backbone = backbone = next(iter(backbones), None)
        self._interpreter = Interpreter(model, backbone, tokenizer, special_tokens == "drop", transform is None)
        self._expects_train_mode = False
        self._hooks: ExitStack | None = None
        sites = find_sites(model, backbone, layers)
        if any(isinstance(site.layer, int) for site in sites) and (rival := rival_stack(unwrap(model), backbones)):
            warn(
                f"this model has several stacks of layers, and layer numbers refer to the first, not to {rival!r}; to "
                f"choose, give the probe one stack, as in Probe(model.{rival}, ...), or name modules in layers="
            )
        self._sites = {site.name: site for site in sites}
        self._slots = [slot for name, metric in metrics.items() for slot in self._make_slots(name, metric, sites)]
        self._slots.sort(key=lambda slot: list(self._sites).index(slot.site))
        self.metrics = nn.ModuleDict({slot.key.replace(".", ":"): slot.module for slot in self._slots})
        self._forget()

    _model: nn.Module

    def set_batch(self, **side_inputs: Any) -> None:
        """Give the next forward pass its side inputs, each with an entry for each residue or for each sequence.

        Metrics take them by name: ``structures``, ``ids``, ``groups``, or a name given to ``Bind`` or ``Grouped``.
        ``mask`` is by token, and narrows the residues that are measured.

        A side input is read by its form:

        - A list of tensors, lists, or strings as long as their sequences: an entry for each residue, before ``mask``.
        - ``(B, T, ...)``, or ``(B, T)`` of integers: an entry for each token. If ``T`` is the longest sequence's number
          of residues, an entry for each residue, padded on the right.
        - A list of labels, ``(B,)``, or ``(B, F)`` of floats: an entry for each sequence.
        """
        self._waiting.setdefault(threading.get_ident(), {}).update(self._checked(side_inputs))

    def update(self, rows: Mapping[int | str, Sequences], **side_inputs: Any) -> None:
        """Gather a batch that was computed elsewhere, or earlier: ``rows`` holds each probed layer's, by layer.

        They are lists of each sequence's real rows, or padded, with a ``mask``. Side inputs are as for ``set_batch``.
        """
        if lacking := [site.layer for site in self._sites.values() if site.layer not in rows]:
            raise ValueError(f"the probe also needs the rows of layer {lacking[0]!r}")
        reading = GivenRows({name: rows[site.layer] for name, site in self._sites.items()}, self._checked(side_inputs))
        with _lock:
            self._gather(reading, {slot.key: self._partner(slot) for slot in self._slots})
            self._readings[threading.get_ident()] = reading

    def metric(self, layer: int | str, name: str) -> Any:
        """The copy of the metric ``name`` that gathers ``layer``."""
        for slot in self._slots_at([layer]):
            if slot.name == name:
                return slot.module
        raise KeyError(f"the probe has no metric {name!r} at layer {layer!r}")

    def compute(self) -> dict[str, Tensor]:
        """The values of all passes since ``reset``, by ``layer/metric[/label][/field]``. Undefined ones are NaN."""
        return {result.key: result.cell.value for result in self._results()}

    def table(self, layers: Iterable[int | str] | None = None) -> Any:
        """``compute`` as a DataFrame of layer, group, metric, k, value and note: a row for each scalar and each k.

        With ``layers``, only those are computed.
        """
        pandas = import_extra("pandas", "proteins")
        rows = [
            (result.layer, "all" if result.cell.group is None else result.cell.group, result.name, *entry)
            for result in self._results(layers)
            for entry in result.cell.entries(result.levels)
        ]
        return pandas.DataFrame(rows, columns=["layer", "group", "metric", "k", "value", "note"]).astype({"k": "Int64"})

    def plot(self) -> tuple[Any, dict[str, Any]]:
        """Draw each value of ``compute`` by layer, over its band. Returns the figure, and its axes by name."""
        return plot_results({"": self._results()})

    def reset(self) -> None:
        for slot in self._gathering():
            slot.module.reset()
        self._forget()

    def __enter__(self) -> "Probe":
        if self._hooks is not None:
            raise RuntimeError(
                "the probe is already attached: do not put one `with probe:` inside another, and with threads, open a "
                "single one around them all"
            )
        sites = list(self._sites.values())
        recorder = Recorder(unwrap(self._model), self._backbone, sites, self.grad, self._begin, self._end)
        hooks = ExitStack()
        hooks.enter_context(recorder.attached())
        self._hooks, self._attacher = hooks, threading.get_ident()
        return self

    def __exit__(self, *exception: object) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            hooks.close()

    def __getstate__(self) -> dict[str, Any]:
        passing: dict[str, Any] = {name: {} for name in ("_waiting", "_current", "_paired", "_readings")}
        return super().__getstate__() | passing | {"_hooks": None, "last": LazyValues({})}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Probe":
        """A copy watches the same model, unless that has just been copied along with it."""
        shared = (*self._model.modules(), *(slot.second.probe for slot in self._slots if slot.second))
        copy = memo[id(self)] = object.__new__(type(self))
        copy.__setstate__(deepcopy(self.__getstate__(), {id(item): item for item in shared} | memo))
        return copy

    def _forget(self) -> None:
        # All but ``last`` are by thread: the side inputs of the next pass and of the open one, and the last pass.
        self._waiting: dict[int, dict[str, Any]] = {}
        self._current: dict[int, dict[str, Any]] = {}
        self._readings: dict[int, Reading | None] = {}
        self._paired: dict[tuple[int, Probe], Reading] = {}
        self._interpreter.steps.clear()
        self._has_updated = False
        self.last: Mapping[str, Any] = LazyValues({})

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._forget()
        super()._load_from_state_dict(*args, **kwargs)

    def _gathering(self) -> list[Slot]:
        return [slot for slot in self._slots if isinstance(slot.module, Metric)]

    def _slots_at(self, layers: Iterable[int | str]) -> list[Slot]:
        known = {site.layer: name for name, site in self._sites.items()} | {name: name for name in self._sites}
        if unknown := [layer for layer in layers if layer not in known]:
            raise KeyError(f"the probe has no layer {unknown[0]!r}; it has {', '.join(self._sites)}")
        return [slot for slot in self._slots if slot.site in map(known.get, layers)]

    def _checked(self, side_inputs: dict[str, Any]) -> dict[str, Any]:
        known = {"mask", "ids"} | {slot.second.name for slot in self._slots if slot.second and not slot.second.is_layer}
        known.update(name for slot in self._gathering() for name in slot.side_inputs)
        if unknown := side_inputs.keys() - known:
            raise ValueError(
                f"no metric of the probe takes the side input {min(unknown)!r}; the keywords that you can pass are "
                f"{', '.join(sorted(known))}"
            )
        return {name: value for name, value in side_inputs.items() if value is not None}

    def _make_slots(self, name: str, entry: nn.Module | Bind, sites: list[Site]) -> list[Slot]:
        module, to = (entry.metric, entry.to) if isinstance(entry, Bind) else (entry, None)
        if not isinstance(name, str) or "/" in name:
            raise ValueError(f"a metric's name must be a string without '/', got {name!r}")
        if not isinstance(module, nn.Module):
            raise TypeError(f"{name!r} must be a metric, such as TwoNN(), or a plain module, got {module!r}")
        arity = getattr(core_of(module) if isinstance(module, Metric) else module, "_arity", None)
        if arity == 2 and to is None:
            raise ValueError(f"{name!r} takes two inputs: name the second, as in Bind(metric, to='previous')")
        if arity == 1 and to is not None:
            raise ValueError(
                f"{name!r} takes one input, so it needs no Bind; give side inputs, such as labels or structures, to "
                "probe.set_batch(...)"
            )
        seconds: list[Source | None]
        if to == "previous":
            if len(sites) < 2:
                raise ValueError(f"{name!r} is bound to the previous probed layer, but only one layer is probed")
            sites, seconds = sites[1:], [Source(site.name, True) for site in sites[:-1]]
        elif isinstance(to, Mapping):
            sites = [site for site in sites if site.layer in to]
            seconds = [self._source(to[site.layer], site) for site in sites]
        else:
            seconds = [None if to is None else self._source(to, site) for site in sites]
        copy: Any = empty_copy if isinstance(module, Metric) else deepcopy
        return [Slot(s.layer, s.name, name, copy(module), second) for s, second in zip(sites, seconds, strict=True)]

    def _source(self, to: Any, site: Site) -> Source:
        to = (to, site.layer) if isinstance(to, Probe) else to
        if isinstance(to, nn.Module):
            raise TypeError("Bind takes another model's probe, and not the model: write to=Probe(model, {}, layers)")
        if isinstance(to, tuple):
            if len(to) != 2 or not isinstance(to[0], Probe):
                raise TypeError(f"a layer of another model is named as (its probe, layer), got {to!r}")
            return Source(to[0]._watch(to[1]), True, to[0])
        if isinstance(to, str) and to not in self._sites and not named_sites(self._model, self._backbone, to):
            return Source(to, False)
        return Source(self._watch(to), True)

    def _watch(self, layer: int | str) -> str:
        """Make sure that ``layer`` is hooked, and return its name."""
        if isinstance(layer, str) and layer in self._sites:
            return layer
        site, *others = find_sites(self._model, self._backbone, [layer])
        if others:
            raise ValueError(f"the second input of a Bind must be one layer, but {layer!r} matches {len(others) + 1}")
        if site.name not in self._sites:
            self._sites[site.name] = site
            if self._hooks is not None:
                self.__exit__()
                self.__enter__()
        return site.name

    def _begin(self) -> None:
        thread = threading.get_ident()
        with _lock:
            # A thread that never calls the model may give the side inputs for the one that does.
            givers = [thread] if thread in self._waiting else [t for t in self._waiting if t not in self._readings]
            alive = {other.ident for other in threading.enumerate()}
            self._readings = {other: kept for other, kept in self._readings.items() if other in alive}
            self._current[thread] = self._waiting.pop(givers[0]) if givers in ([thread], [self._attacher]) else {}
            self._readings[thread], self.last = None, LazyValues({})

    def _partner(self, slot: Slot) -> Reading | None:
        other, thread = slot.second.probe if slot.second else None, threading.get_ident()
        if other is None:
            return None
        reading = other._readings.get(thread)
        if reading is None or reading is self._paired.get((thread, other)):
            raise RuntimeError(
                f"{slot.key} is bound to another probe: run that probe's model first, on each batch and in this thread"
            )
        return reading

    def _end(self, recorded: Pass) -> None:
        with _lock:
            self._take(recorded)

    def _take(self, recorded: Pass) -> None:
        thread = threading.get_ident()
        if self.grad and any(reading is not None for other, reading in self._readings.items() if other != thread):
            raise RuntimeError("with grad=True, threads cannot share probe.last; give each of the threads a probe")
        effect = next(filter(None, (output.effect for output in recorded.outputs.values())), "")
        if effect and not self._expects_train_mode:
            warn(f"the model is in train mode, where {effect}; call model.eval() before you measure it")
        side_inputs = self._current.pop(thread, {})
        with shared_work():
            layers = self._interpreter.layers(recorded, "mask" in side_inputs)
        reading = Reading(layers, side_inputs, self._transform, torch.is_grad_enabled())
        partners = {slot.key: self._partner(slot) for slot in self._slots}
        for slot in self._slots:
            if slot.second and (found := partners[slot.key]):
                self._paired[thread, slot.second.probe] = found
        if self.accumulate:
            self._gather(reading, partners)
        self._readings[thread] = reading
        self.last = LazyValues(
            {
                slot.key: partial(slot.evaluate, reading, partners[slot.key], self.grad, self._skip)
                for slot in self._slots
            }
        )

    @torch.no_grad()
    @shared_work()
    def _gather(self, reading: Reading, partners: dict[str, Reading | None]) -> None:
        """Update every metric, or none."""
        try:
            with full_precision():
                commits = within_memory(partial(self._staged, reading, partners))
        except NonFiniteError as error:
            if not self._skip:
                raise
            warn(f"a forward pass was skipped: {error}")
            return
        for commit in chain.from_iterable(commits):
            commit()
        self._has_updated = True

    def _staged(self, reading: Reading, partners: dict[str, Reading | None]) -> list[list[Commit]]:
        """An accelerator is waited for twice: to check all layers' rows, and for what is made from them."""
        # Other libraries' updates go first: if one fails, all of ours are still as they were.
        slots = sorted(self._gathering(), key=lambda slot: isinstance(slot.module, GeometryMetric))

        def for_each_slot(work: Callable[[Slot], T]) -> list[T]:
            def noted(slot: Slot) -> T:
                try:
                    return work(slot)
                except ValueError as error:
                    error.add_note(f"This was at {slot.key}. Nothing of this forward pass was added to any metric.")
                    raise

            return in_parallel(noted, slots, [torch.empty(0, device=reading.device)])

        def read() -> dict[str, Update]:
            rows = cache(reading.rows)
            found = for_each_slot(lambda slot: slot.read(reading, slot.inputs(reading, partners[slot.key], rows)))
            return {slot.key: update for slot, update in zip(slots, found, strict=True)}

        updates = with_one_wait(read)
        for slot in slots:
            if slot.module.device != updates[slot.key].device:
                slot.module.to(updates[slot.key].device)
        return with_one_wait(partial(for_each_slot, lambda slot: updates[slot.key].stage()))

    def _has_gathered(self) -> bool:
        metric = self._gathering()[0].module
        ranks = Ranks.of(metric.process_group) if metric._to_sync else Ranks()
        return any(ranks.gather(self._has_updated or metric.update_called))

    def _results(self, layers: Iterable[int | str] | None = None) -> list[Result]:
        if not self.accumulate:
            raise RuntimeError("the probe gathers nothing with accumulate=False; read probe.last")
        slots = self._slots if layers is None else self._slots_at(list(layers))
        slots = [slot for slot in slots if isinstance(slot.module, Metric)]
        if slots and not self._has_gathered():
            raise RuntimeError(
                "the hooks never fired, or every forward pass was skipped: call the model inside `with probe:`, as "
                "model(...) and not as model.forward(...)"
            )
        # A layer's search for the most neighbours goes first, and serves its other metrics too.
        sites, found = list(self._sites), dict[str, list[Result]]()
        order = sorted(slots, key=lambda slot: (sites.index(slot.site), -getattr(slot.module, "_reach", 0)))
        for _, of_one_layer in groupby(order, lambda slot: slot.site):
            with _lock, shared_work():
                found |= {slot.key: slot.compute() for slot in of_one_layer}
        results = [result for slot in slots for result in found[slot.key]]
        announce(results)
        return results
