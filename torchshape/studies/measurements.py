"""The table of what ``torchshape layers`` can measure: each name's metrics, their rows, headings and figure.

The usual measurements are spelled out. Any other metric, built in or a user's, is a measurement as it stands.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import torch
from torchmetrics import Metric

import torchshape as ts

from .._core.errors import check_choice, check_count, keywords_of
from ..proteins.models.user_imports import find_in_file
from .filtration_rows import filtration_rows
from .label_rows import ROWS, label_inputs
from .passes import Gathered, takes_two_layers
from .resume import Unit
from .runner import Job
from .shape_nulls import null_inputs, null_rows

STRUCTURE, LINE = "structure", "straight_line"
DEFAULT = ("label_score", "shapes", "nulls", "filtration", "dimension", "idcor")
MOST_CURVES, MOST_POINTS, MOST_PAIRS = 2_000, 20_000, 10_000
# The paper's alternatives to quadratic splines at 1,000 points, as (order, resolution).
SPLINES = ((3, 1000), (2, 500), (2, 1500))


@dataclass
class LayerOptions:
    convention: str | None = None
    as_published: bool = False
    min_separation: int = 6
    level: str = "residue"
    permutations: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        self.convention = self.convention or ("geomstats" if self.as_published else "riemannian")
        check_choice("convention", self.convention, ("riemannian", "geomstats"))
        if self.as_published and self.convention != "geomstats":
            raise ValueError(
                f"--as-published uses the geomstats convention; leave out --convention {self.convention} (in Python, "
                "as_published= and convention=)"
            )
        check_count("--min-separation (in Python, min_separation=)", self.min_separation, least=2)
        check_count("permutations", self.permutations, most=10**6)
        check_count("the seed", self.seed, least=0)


class Panels(NamedTuple):
    """A figure of values by layer. ``panels`` has the label of each vertical axis, by the name of its rows."""

    name: str
    title: str
    caption: str
    panels: Mapping[str, str]


@dataclass(frozen=True)
class Measurement:
    """What one name after ``--measure`` stands for.

    Args:
        metrics: by a name that begins the names of their rows.
        settings: all that the values depend on besides the model and the proteins. With None they are never saved.
        rename: the rows to keep, in order, with their names in the table. By default all, as ``name_field``.
        rows: makes the rows itself, in place of ``rename``.
        vectors: rows that are no part of the table, and are kept beside it as tensors.
        inputs: gives more keywords for a metric's :class:`Request`, or None if the job cannot feed that metric.
        of_curves: whether ``--as-published`` shifts the metrics' input.
        baseline: what is measured beside the layers.
        headings: the rows that the printed table has, each with its heading and number format. By default all.
        figure: by default, a panel for each row.
        notes: what a reader of the report should know.
    """

    metrics: Mapping[str, Metric]
    settings: Any = None
    rename: Mapping[str, str] | None = None
    rows: Callable[[Mapping[str, Gathered], Job], Unit] | None = None
    vectors: tuple[str, ...] = ()
    inputs: Callable[[Job, Metric], dict[str, Any] | None] = lambda job, metric: {}
    of_curves: bool = False
    baseline: str | None = None
    headings: Mapping[str, tuple[str, str]] | None = None
    figure: Panels | None = None
    notes: list[str] = field(default_factory=list)

    def unit(self, gathered: Mapping[str, Gathered], job: Job) -> Unit:
        if self.rows is not None:
            return self.rows(gathered, job)
        tables = []
        for name, found in gathered.items():
            if not len(table := found.table()):
                raise ValueError(f"{name} gives no number for a table: its result must be scalars or vectors")
            tables.append(table.assign(metric=[name if f in ("", "value") else f"{name}_{f}" for f in table.field]))
        table = pd.concat(tables, ignore_index=True)
        tensors = {name: torch.tensor(table[table.metric == name].value.tolist()) for name in self.vectors}
        tensors = {name: vector for name, vector in tensors.items() if len(vector)}
        if "shape_component_1" in tensors:
            numbers = {protein.id: number for number, protein in enumerate(job.proteins)}
            tensors["protein"] = torch.tensor([numbers[name] for name in gathered["shape"].metric.sequence_ids()])
        if self.rename is None:
            return Unit(table[~table.metric.isin(self.vectors)], tensors)
        kept = table[table.metric.isin(list(self.rename))]
        place = kept.metric.map({name: i for i, name in enumerate(self.rename)})
        ordered = kept.assign(place=place, metric=kept.metric.map(self.rename))
        return Unit(ordered.sort_values(["group", "place"], kind="stable"), tensors)


def _with_ends(names: Mapping[str, str]) -> dict[str, str]:
    return {old + end: new + end for old, new in names.items() for end in ("", "_low", "_high")}


def _shape_space(options: LayerOptions, **keywords: Any) -> ts.ShapeSpace:
    return ts.ShapeSpace(convention=options.convention, **_sampled(options, MOST_CURVES), **keywords)


def _sampled(options: LayerOptions, most: int) -> dict[str, Any]:
    return {"max_samples": most, "seed": options.seed, "state_device": "cpu"}


_SHAPE_ROWS = _with_ends(
    {
        "shape_frechet_radius": "frechet_radius",
        "shape_effective_dimension": "effective_dimension",
        "shape_corrected_dimension": "effective_dimension_corrected",
    }
)
SHAPE_PANELS = {"frechet_radius": "Fréchet radius", "effective_dimension": "effective dimension"}


def _of_shapes(options: LayerOptions, metrics: Mapping[str, Metric], rename: Any, **keywords: Any) -> Measurement:
    settings = [options.convention, options.seed]
    keywords = {"headings": {}} | keywords
    return Measurement(metrics, settings, rename, of_curves=True, baseline=STRUCTURE, **keywords)


def _shapes(options: LayerOptions) -> Measurement:
    caption = (
        "A protein's residues trace a curve in each layer. A small radius means that the curves' shapes are alike, "
        "and a small dimension that they differ in few ways. The effective dimension cannot exceed the number of "
        "proteins; the corrected one can."
    )
    panels = SHAPE_PANELS | {"effective_dimension_corrected": "corrected dimension"}
    return _of_shapes(
        options,
        {"shape": _shape_space(options, interval=True, corrected=True, components=2)},
        _SHAPE_ROWS | {"shape_length_share": "length_share"},
        vectors=("shape_component_1", "shape_component_2"),
        headings={
            "frechet_radius": ("radius", "{:.3f}"),
            "effective_dimension": ("eff. dim.", "{:.1f}"),
            "effective_dimension_corrected": ("corrected", "{:.1f}"),
        },
        figure=Panels("shape_space", "Shape space", caption, panels),
        notes=[
            "'radius' (the Fréchet radius) is how far the proteins' shapes lie from their mean shape, and 'eff. dim.' "
            "(the effective dimension) is in how many ways they differ. That cannot exceed the number of proteins; "
            "'corrected' removes this cap"
        ],
    )


def _nulls(options: LayerOptions) -> Measurement:
    return Measurement(
        {"curves": ts.Grouped(ts.Collect(max_samples=None, state_device="cpu"), by="ids")},
        [options.convention, options.seed],
        rows=partial(null_rows, convention=str(options.convention), seed=options.seed),
        inputs=partial(null_inputs, seed=options.seed),
        of_curves=True,
        headings={},
    )


def _label_score(options: LayerOptions) -> Measurement:
    metrics = {
        name: ts.LabelScore(level=lv, replicates=True, **_sampled(options, MOST_POINTS)) for lv, name in ROWS.items()
    }
    ends = {"_score": "", "_low": "_low", "_high": "_high", "_chance": "_chance"}
    caption = (
        "How well a linear model predicts the labels from each layer's embeddings, for proteins that it was not "
        "fitted on. Higher is better."
    )
    panels = dict(zip(ROWS.values(), ("label score of proteins", "label score of residues"), strict=True))
    return Measurement(
        metrics,
        [options.seed],
        {name + old: name + new for name in metrics for old, new in ends.items()},
        vectors=tuple(f"{name}_replicates" for name in metrics),
        inputs=label_inputs,
        headings={"label_score": ("label score", "{:.2f}"), "label_score_residue": ("residue label score", "{:.2f}")},
        figure=Panels("label_score", "What each layer knows of the labels", caption, panels),
    )


def _classes(options: LayerOptions) -> Measurement:
    metric = ts.Grouped(_shape_space(options, interval=True, corrected=True), by="classes")
    return _of_shapes(options, {"shape": metric}, _SHAPE_ROWS)


def _splines(options: LayerOptions) -> Measurement:
    metrics = {f"p{order}_n{count}": _shape_space(options, order=order, resolution=count) for order, count in SPLINES}
    rename = {f"{spline}_{name}": f"{name}_{spline}" for spline in metrics for name in SHAPE_PANELS}
    return _of_shapes(options, metrics, rename)


def _flattened(options: LayerOptions) -> Measurement:
    caption = (
        "In how many directions the proteins' curves differ, when differences of position, size and rotation count too."
    )
    panels = {"flattened_dimension": "effective dimension of plain PCA"}
    return _of_shapes(
        options,
        {"flattened_dimension": ts.FlattenedDimension(**_sampled(options, MOST_CURVES))},
        None,
        headings={"flattened_dimension": ("flat PCA", "{:.1f}")},
        figure=Panels("flattened", "PCA of the flattened curves", caption, panels),
    )


def _filtration(options: LayerOptions) -> Measurement:
    metrics: dict[str, Metric] = {}
    for ending, apart in {"": 1, "_separated": options.min_separation}.items():
        metrics[f"all{ending}"] = ts.GraphFiltration(min_separation=apart, interval=True)
        metrics[f"classes{ending}"] = ts.Grouped(ts.GraphFiltration(min_separation=apart, interval=True), by="classes")
        metrics[f"proteins{ending}"] = ts.GraphFiltration(min_separation=apart, reduction="none", state_device="cpu")
    return Measurement(
        metrics | {"excess": ts.GraphFiltration(excess=True, interval=True)},
        [options.min_separation],
        rows=filtration_rows,
        of_curves=True,
        baseline=LINE,
        headings={
            "filtration_excess": ("excess (k)", "{:z.3f}"),
            "filtration_minimum": ("moment (k)", "{:.3f}"),
            "filtration_minimum_separated": ("separated (k)", "{:.3f}"),
        },
        notes=[
            "'excess' is how well each residue's k nearest neighbours in a layer match those in the 3D structure: 0 "
            "is no better than sequence order alone, and 1 is a perfect match. k is in brackets",
            "'moment (k)' is the filtration moment, the mismatch between those neighbours, at the k where it is "
            "least. Lower is better: 0 is a perfect match and 1 is chance. But sequence order alone comes near 0, as "
            "the row 'straight line' (residues evenly spaced on a line) shows. 'separated' is the same without "
            "residues that are close in the sequence",
        ],
    )


def _dimension(options: LayerOptions) -> Measurement:
    units = ("residue", "protein")
    caption = (
        "In how many independent ways nearby embeddings differ: those of single residues, and those of whole proteins "
        "(the mean of their residues)."
    )
    panels = {f"twonn_{unit}": f"TwoNN dimension of {unit}s" for unit in units}
    return Measurement(
        {f"twonn_{unit}": ts.TwoNN(level=unit, interval=True, **_sampled(options, MOST_POINTS)) for unit in units},
        [options.seed],
        headings={"twonn_residue": ("TwoNN res.", "{:.1f}"), "twonn_protein": ("TwoNN prot.", "{:.1f}")},
        figure=Panels("intrinsic_dimension", "Intrinsic dimension", caption, panels),
        notes=[
            "'TwoNN res.' and 'TwoNN prot.' are the intrinsic dimension of residues' embeddings and of proteins' mean "
            "embeddings: in how many independent ways nearby ones differ"
        ],
    )


def _idcor(options: LayerOptions) -> Measurement:
    name = "idcor_previous_layer"
    metric = ts.IdCor(permutations=options.permutations, interval=True, corrected=True, **_sampled(options, MOST_PAIRS))
    rename = _with_ends({"idcor_correlation": name, "idcor_corrected_correlation": f"{name}_corrected"})
    caption = (
        "IdCor measures what a layer shares with the one before. Only the gap above the null counts: the null is the "
        "IdCor of the same residues paired at random."
    )
    panels = {name: "IdCor with the previous layer", f"{name}_corrected": "IdCor rescaled so that the null is 0"}
    headings = {"": "IdCor", "_null_mean": "null", "_p_value": "p", "_corrected": "rescaled"}
    return Measurement(
        {"idcor": metric},
        [options.seed, options.permutations],
        rename | {f"idcor_{test}": f"{name}_{test}" for test in ("null_mean", "p_value")},
        headings={name + ending: (heading, "{:z.2f}") for ending, heading in headings.items()},
        figure=Panels("idcor_layers", "IdCor between neighbouring layers", caption, panels),
        notes=[
            "'IdCor' (intrinsic dimension correlation) is how much a layer shares with the layer before. 'null' is "
            "what the same residues score when paired at random, 'p' is the p-value against that, and 'rescaled' is "
            "(IdCor - null) / (1 - null)"
        ],
    )


USUAL: dict[str, Callable[[LayerOptions], Measurement]] = {
    "label_score": _label_score,
    "shapes": _shapes,
    "nulls": _nulls,
    "classes": _classes,
    "splines": _splines,
    "flattened": _flattened,
    "filtration": _filtration,
    "dimension": _dimension,
    "idcor": _idcor,
}


def snake_case(name: str) -> str:
    words = name.replace("TwoNN", "Twonn").replace("IdCor", "Idcor")
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words).lower()


def built_in_metrics() -> dict[str, type[Metric]]:
    """Every exported metric that can be made without arguments, by its name in snake case."""

    def stands_alone(kind: Any) -> bool:
        if not inspect.isclass(kind) or not issubclass(kind, Metric) or inspect.isabstract(kind):
            return False
        return all(
            p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in inspect.signature(kind).parameters.values()
        )

    return {snake_case(name): getattr(ts, name) for name in sorted(ts.__all__) if stands_alone(getattr(ts, name))}


def find_metric(name: str, others: Iterable[str], **offered: Any) -> tuple[str, Metric]:
    """A built-in metric, made with those of the ``offered`` keywords that it takes, or ``FILE.py:CLASS``."""
    if ".py:" in name:
        _, kind, _ = find_in_file(name)
        try:
            inspect.signature(kind).bind()
        except TypeError as error:
            raise ValueError(f"{name} must need no arguments: {error}") from None
        metric = kind()
        if not isinstance(metric, Metric):
            raise ValueError(f"{name} must be a torchmetrics.Metric, and is {type(metric).__name__}")
        return name.rpartition(":")[2], metric
    known = built_in_metrics()
    for own, kind in known.items():
        if own.replace("_", "") == re.sub("[-_]", "", name.lower()):
            if kind in (ts.Collect, ts.KarcherMean):
                raise ValueError(
                    f"{own} gives embeddings and not a number, so it has no place in a table; use it in Python, in a "
                    "Probe"
                )
            return own, kind(**{keyword: value for keyword, value in offered.items() if keyword in keywords_of(kind)})
    choices = ", ".join(map(repr, dict.fromkeys([*others, *known])))
    raise ValueError(f"a measure must be one of {choices}, or FILE.py:CLASS; got {name!r}")


def _any_metric(entry: str | Metric, options: LayerOptions) -> tuple[str, Measurement]:
    """Only a built-in metric that is given by name is saved: nothing tells when other code has changed."""
    offered = {name: getattr(options, name) for name in ("convention", "level", "permutations", "seed")}
    if isinstance(entry, Metric):
        kind = type(entry)
        name, metric = snake_case(kind.__name__) if kind in built_in_metrics().values() else kind.__name__, entry
    else:
        name, metric = find_metric(entry, ["default", "all", *USUAL], interval=True, state_device="cpu", **offered)
    settings = offered if isinstance(entry, str) and ".py:" not in entry else None
    notes = [f"{name} compares each layer with the one before it"] if takes_two_layers(metric) else []
    inputs: Any = {"inputs": label_inputs} if isinstance(metric, ts.LabelScore) else {}
    return name, Measurement({name: metric}, settings, notes=notes, **inputs)


def measurements_of(measure: str | Metric | Iterable[str | Metric], options: LayerOptions) -> dict[str, Measurement]:
    """The usual measurements that ``measure`` names, in their order, and then the other metrics."""
    entries = [measure] if isinstance(measure, str | Metric) else list(measure) or [""]
    names = {entry for entry in entries if isinstance(entry, str)}
    names |= set(USUAL if "all" in names else DEFAULT if "default" in names else ())
    names |= {"shapes"} if names & {"classes", "splines"} else set()
    found = {name: make(options) for name, make in USUAL.items() if name in names}
    for entry in dict.fromkeys(entries):
        if not isinstance(entry, str | Metric):
            raise TypeError(f"a measure is a name or a torchmetrics.Metric, such as Gride(), got {entry!r}")
        if isinstance(entry, Metric) or entry not in ("default", "all", *USUAL):
            name, measurement = _any_metric(entry, options)
            if name in found:
                raise ValueError(f"two of the measures are named {name}; give each a class of its own")
            found[name] = measurement
    return found
