"""A job's passes: the one loop that runs a model over proteins and feeds its layers to metrics.

Layers are grouped into as few passes as fit in memory. Under ``torch.distributed`` each process runs its share of the
proteins, and the metrics join what they gathered.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from .. import Bind, GeometryMetric, GeometryWarning, Needs, Probe, shared_work
from .._core.devices import upload
from .._core.errors import NonFiniteError
from .._core.eval_mode import evaluating
from .._core.memory import available, require, return_freed_memory
from .._core.ranks import Ranks
from .._core.waits import holds, sent, with_one_wait
from ..proteins.models.base import Layer, Rows, in_batches
from ..proteins.progress import progress
from ..proteins.protein import Protein
from .runner import Job

T = TypeVar("T")
_CPU = torch.device("cpu")
# A pass returns freed memory to the system after so many residues. After every batch, that would slow the next.
_TIDY_AFTER = 20_000


def class_of(protein: Protein) -> str:
    """``all`` stands for every protein in a table, so a label of that name is written ``all/``."""
    return "unlabelled" if protein.label is None else "all/" if protein.label == "all" else protein.label


# What a metric's ``update`` may ask for by name. A protein that has None is left out for that metric.
SIDE_INPUTS: dict[str, Callable[[Protein], Any]] = {
    "ids": lambda protein: protein.id,
    "structures": lambda protein: protein.ca,
    "labels": lambda protein: protein.label,
    "classes": class_of,
}


def side_inputs_of(metric: Metric) -> list[str]:
    return [name for name in inspect.signature(metric.update).parameters if name in SIDE_INPUTS]


def takes_two_layers(metric: Metric) -> bool:
    parameters = inspect.signature(metric.update).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    return sum(p.name not in SIDE_INPUTS for p in needed) == 2


def proteins_for(metric: Metric, proteins: Iterable[Protein]) -> list[Protein]:
    """Those that have all that the metric asks for."""
    asked = [SIDE_INPUTS[name] for name in side_inputs_of(metric)]
    return [protein for protein in proteins if all(read(protein) is not None for read in asked)]


@dataclass(frozen=True, eq=False)
class Request:
    """A metric at some layers. One that takes two layers gets each with the one before it.

    Args:
        residues: feed it only these proteins, by id, and only these positions of them.
        shifted: feed it the token positions 0 to L - 1, which begin with the start token.
        transform: is applied to each protein's rows.
        side_inputs: more keywords for its ``update``, each with an entry for each protein, by id.
    """

    metric: Metric
    layers: Sequence[Layer]
    residues: Mapping[str, Tensor] | None = None
    shifted: bool = False
    transform: Callable[[Tensor], Tensor] | None = None
    side_inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def second_layers(self) -> dict[Layer, Layer]:
        return {layer: int(layer) - 1 for layer in self.layers} if takes_two_layers(self.metric) else {}

    def rows(self, protein: Protein, rows: Tensor) -> Tensor:
        if self.residues is not None:
            rows = rows[upload(self.residues[protein.id], rows.device)]
        return rows if self.transform is None else self.transform(rows)


class Gathered(NamedTuple):
    """What a request gathered at one layer. ``is_finite`` is false if the model gave NaN or infinity there."""

    probe: Probe
    layer: Layer
    is_finite: bool

    @property
    def metric(self) -> Any:
        return self.probe.metric(self.layer, "metric")

    def table(self) -> pd.DataFrame:
        """The columns group, field, k, value and note."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GeometryWarning)  # they are in the column of notes
            table = self.probe.table(layers=[self.layer])
        return table.assign(field=[name.partition("/")[2] for name in table.metric])


def _needs(job: Job, request: Request, width: int) -> Needs:
    """Also tells the metric what is to come, so that it copies only what stays in its sample."""
    chosen = request.residues
    proteins = [p for p in proteins_for(request.metric, job.proteins) if chosen is None or p.id in chosen]
    ids = [protein.id for protein in proteins]
    if not isinstance(request.metric, GeometryMetric):
        return Needs([*ids], {}, 0)
    lengths = [len(p.sequence if chosen is None else chosen[p.id]) for p in proteins]
    classes = {"classes": list(map(class_of, proteins))} if "classes" in side_inputs_of(request.metric) else {}
    return request.metric.expect(lengths, width, ids=ids, **classes)


def _layer_groups(job: Job, needs: Mapping[Layer, list[Needs]], remedy: str) -> list[list[Layer]]:
    """As few groups as fit in memory. A layer that cannot fit alone is refused."""
    model, ranks, lengths = job.model, Ranks.of(), [len(protein.sequence) for protein in job.proteins]
    tokens = min(max(job.batch_tokens, *lengths), sum(lengths))
    forward = 0 if model.lazy else 2 * 4 * tokens * sum(model.widths.values())

    def kept(layer: Layer) -> int:
        """Metrics that keep the same kind of thing share it."""
        kinds = {kind for need in needs[layer] for kind in need.kept}
        return sum(max(need.kept.get(kind, 0) for need in needs[layer]) for kind in kinds)

    def working(layers: Sequence[Layer]) -> int:
        return max(forward, *(need.working for layer in layers for need in needs[layer]))

    def main_memory(layers: Sequence[Layer]) -> int:
        return sum(map(kept, layers)) + (ranks.size * working(layers) if job.device == _CPU else 0)

    def check(layer: Layer) -> None:
        require(main_memory([layer]), _CPU, f"layer {layer} of {job.name}", remedy)
        require(working([layer]), job.device, f"layer {layer} of {job.name}", remedy)

    ranks.together(lambda: list(map(check, needs)))
    room = 0.9 * min(ranks.gather(available(_CPU)))  # a tenth is left for the allocator's gaps
    groups: list[list[Layer]] = []
    for layer in needs:
        if groups and not model.lazy and main_memory([*groups[-1], layer]) <= room:
            groups[-1].append(layer)
        else:
            groups.append([layer])
    return groups


class _Feed(NamedTuple):
    """A request's probe in one pass, the layers that it reads, and the ids of the proteins that it needs."""

    request: Request
    probe: Probe
    layers: list[Layer]
    ids: set[Any]

    def update(self, batch: Sequence[Protein], rows: Mapping[Layer, list[Tensor]]) -> None:
        taken = {i: protein for i, protein in enumerate(batch) if protein.id in self.ids}
        if taken:
            given = {layer: [self.request.rows(p, rows[layer][i]) for i, p in taken.items()] for layer in self.layers}
            sides = {name: list(map(SIDE_INPUTS[name], taken.values())) for name in side_inputs_of(self.request.metric)}
            sides |= {name: [by_id[p.id] for p in taken.values()] for name, by_id in self.request.side_inputs.items()}
            self.probe.update(given, **sides)


def _feed_of(job: Job, request: Request, layers: list[Layer], ids: Iterable[Any]) -> _Feed:
    seconds = {layer: second for layer, second in request.second_layers().items() if layer in layers}
    probe = Probe(job.model, {"metric": Bind(request.metric, to=seconds) if seconds else request.metric}, layers)
    return _Feed(request, probe.to(job.device), [*dict.fromkeys([*layers, *seconds.values()])], set(ids))


def _placed(found: Rows, device: torch.device) -> tuple[dict[Layer, list[Tensor]], list[Layer]]:
    """The rows on ``device``, and the layers that are not finite.

    Half precision stays, since it tells the estimators which rows are repeats.
    """
    typed = {layer: [x if x.element_size() == 2 else x.float() for x in rows] for layer, rows in found.items()}
    bad = [layer for layer, rows in typed.items() if not holds(torch.cat(rows).isfinite())]
    return {layer: [sent(x, device) for x in rows] for layer, rows in typed.items()}, bad


@torch.no_grad()
def _run_pass(job: Job, feeds: Sequence[_Feed], title: str, tolerant: bool) -> set[Layer]:
    """Run the model once over this process's proteins. Returns the layers that were not finite."""
    ranks, needed = Ranks.of(), set().union(*(feed.ids for feed in feeds))
    mine = sorted((p for p in job.proteins if p.id in needed), key=lambda p: (len(p.sequence), p.id))
    mine = mine[ranks.rank :: ranks.size]
    layers = list(dict.fromkeys(layer for feed in feeds for layer in feed.layers))
    start, failed = any(feed.request.shifted for feed in feeds), set()

    def usable(batch: Sequence[Protein]) -> dict[Layer, list[Tensor]]:
        """The rows, where they are measured. An accelerator is waited for once, and not for each layer."""
        found = job.model(batch, layers, start=start)
        placed, bad = with_one_wait(partial(_placed, found, job.device))
        if bad and not tolerant:
            pairs = zip(batch, placed[bad[0]], strict=True)
            name = next(protein.id for protein, x in pairs if not x.isfinite().all())
            raise NonFiniteError(f"layer {bad[0]} of {job.name} gave NaN or infinity for protein {name}")
        failed.update(bad)
        return placed | {layer: [torch.zeros_like(x) for x in placed[layer]] for layer in bad}

    def update(batch: Sequence[Protein], found: Mapping[Layer, list[Tensor]]) -> None:
        residues = {layer: [x[start:] for x in rows] for layer, rows in found.items()}
        shifted = {layer: [x[:-1] for x in rows] for layer, rows in found.items()}
        with shared_work():
            for feed in feeds:
                feed.update(batch, shifted if feed.request.shifted else residues)

    total, untidied = sum(len(protein.sequence) for protein in mine), 0
    with evaluating(job.model), progress(total=total, desc=title, unit=" residues", leave=False) as bar:
        for batch, found in in_batches(usable, mine, job.batch_tokens):
            update(batch, found)
            del found  # or it would be held while the next batch runs
            count = sum(len(protein.sequence) for protein in batch)
            bar.update(count)
            untidied += count
            if untidied > _TIDY_AFTER:
                return_freed_memory()
                untidied = 0
    return failed


def gather(
    job: Job, requests: Mapping[T, Request], remedy: str, *, tolerant: bool = False
) -> Iterator[tuple[Layer, dict[T, Gathered]]]:
    """Each layer in turn, with what its requests gathered. That is dropped when the next layer is asked for.

    Args:
        remedy: what the user can do if a layer does not fit in memory.
        tolerant: go on when the model gives NaN or infinity, where the default is an error.
    """
    ranks, widths = Ranks.of(), job.model.widths
    needs_of = cache(partial(_needs, job))
    needs: dict[Layer, list[Needs]] = {}
    for request in requests.values():
        for layer in request.layers:
            needs.setdefault(layer, []).append(needs_of(request, widths[layer]))
    groups = _layer_groups(job, {layer: needs[layer] for layer in widths if layer in needs}, remedy)
    for number, group in enumerate(groups, 1):
        feeds = {}
        for name, request in requests.items():
            if layers := [layer for layer in group if layer in request.layers]:
                feeds[name] = _feed_of(job, request, layers, needs_of(request, widths[layers[0]]).ids)
        title = f"{job.name}, pass {number} of {len(groups)}"
        failed = ranks.together(partial(_run_pass, job, list(feeds.values()), title, tolerant))
        failed = set().union(*ranks.gather(failed))
        for layer in group:
            here = [name for name in feeds if layer in requests[name].layers]
            gathered = {name: Gathered(feeds[name].probe, layer, layer not in failed) for name in here}
            return_freed_memory()
            yield layer, gathered
            for done in gathered.values():
                done.metric.reset()


def share_out(tasks: Sequence[Callable[[], T]], title: str) -> list[T]:
    """The result of each task. Under ``torch.distributed`` each process does some, and all get all."""
    ranks = Ranks.of()
    mine = progress(range(ranks.rank, len(tasks), ranks.size), desc=title, unit=" values")
    parts = ranks.gather(ranks.together(lambda: {i: tasks[i]() for i in mine}))
    return [parts[i % ranks.size][i] for i in range(len(tasks))]
