"""A probe's values by layer, drawn: a panel for each value, and a line for each probe, label and k."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

from .._core.errors import import_extra
from .results import Result

_COLUMNS = 3
_MOST_TICKS = 13
_MOST_LEVELS = 4
_STYLES = ("-", "--", ":", "-.")
_NAN = float("nan")


class _Line(NamedTuple):
    probe: str
    group: int | str
    k: int | None


# A line's values by layer.
_Panel = dict[_Line, dict[int | str, float]]


def _panels(results: Mapping[str, Iterable[Result]]) -> dict[str, _Panel]:
    """By the name in ``probe.table()``. ``id/value`` is named ``id``, and its ends ``id_low`` and ``id_high``."""
    panels: dict[str, _Panel] = {}
    for probe, some in results.items():
        for result in some:
            metric, _, field = result.name.partition("/")
            name = {"value": metric, "low": f"{metric}_low", "high": f"{metric}_high"}.get(field, result.name)
            group = "all" if result.cell.group is None else result.cell.group
            for k, value, _ in result.cell.entries(result.levels):
                panels.setdefault(name, {}).setdefault(_Line(probe, group, k), {})[result.layer] = value
    return panels


def _shown(panel: _Panel) -> list[_Line]:
    """Of many ``k``, a few that are evenly spread."""
    levels = sorted({line.k for line in panel if line.k is not None})
    kept = {levels[round(i * (len(levels) - 1) / (_MOST_LEVELS - 1))] for i in range(_MOST_LEVELS) if levels}
    return [line for line in panel if line.k is None or line.k in kept]


def _draw(ax: Any, name: str, panels: Mapping[str, _Panel], layers: list[int | str], probes: list[str]) -> None:
    """Several probes differ in colour, and their labels and ``k`` in dashes. Those of one probe differ in colour."""
    lines, is_numbered = _shown(panels[name]), all(isinstance(layer, int) for layer in layers)
    kinds = list(dict.fromkeys(line[1:] for line in lines))
    dashes, drawn, labels = dict(zip(kinds, cycle(_STYLES))), [], []
    for line in lines:
        values = panels[name][line]
        places = [layer if is_numbered else layers.index(layer) for layer in values]
        look = {"color": f"C{probes.index(line.probe)}", "linestyle": dashes[line[1:]]}
        look = look if len(probes) > 1 else {"color": f"C{kinds.index(line[1:])}"}
        drawn += ax.plot(places, list(values.values()), marker=".", **look)
        low, high = (panels.get(name + end, {}).get(line) for end in ("_low", "_high"))
        if low and high:
            ends = ([end.get(layer, _NAN) for layer in values] for end in (low, high))
            band = ax.fill_between if len(values) > 1 else ax.vlines
            band(places, *ends, color=look["color"], alpha=0.2, linewidth=0 if len(values) > 1 else 6)
        parts = line.probe, "" if line.group == "all" else str(line.group), "" if line.k is None else f"k = {line.k}"
        labels.append(", ".join(filter(None, parts)))
    ticks = layers[:: -(-len(layers) // _MOST_TICKS)]
    if is_numbered:
        ax.set_xticks(ticks)
    else:
        ax.set_xticks([*map(layers.index, ticks)], [*map(str, ticks)], rotation=30, ha="right")
    ax.set(title=name, xlabel="layer")
    if any(labels):
        ax.legend(drawn, labels, fontsize="small")


def plot_results(results: Mapping[str, Iterable[Result]]) -> tuple[Any, dict[str, Any]]:
    panels = _panels(results)
    ends = {name + end for name in panels for end in ("_low", "_high")}
    if not (names := [name for name in panels if name not in ends]):
        raise ValueError("there is nothing to draw by layer: no metric of the probe gives numbers")
    layers = list(dict.fromkeys(layer for panel in panels.values() for values in panel.values() for layer in values))
    layers = sorted(layers) if all(isinstance(layer, int) for layer in layers) else layers
    pyplot, columns = import_extra("matplotlib.pyplot", "proteins"), min(len(names), _COLUMNS)
    rows = -(-len(names) // columns)
    with pyplot.rc_context({"text.parse_math": False}):
        figure = pyplot.figure(figsize=(4 * columns, 3 * rows), layout="constrained")
        axes = {name: figure.add_subplot(rows, columns, place) for place, name in enumerate(names, 1)}
        for name, ax in axes.items():
            _draw(ax, name, panels, layers, list(results))
    return figure, axes
