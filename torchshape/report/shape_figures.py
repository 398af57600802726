"""A shape space against its nulls, and its proteins on its first two components."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..studies.measurements import SHAPE_PANELS
from ..studies.shape_nulls import SAMPLE
from ..studies.targets import as_numbers
from .figures import GREY, Picture, look, png
from .layer_panels import by_layer, legend, row_for_each_model

_MOST_LAYERS, _MOST_CLASSES = 4, 14
_SPACES = {"sample": "the proteins", "shuffled": "residues in random order", "gaussian": "Gaussian noise"}


def nulls_picture(table: pd.DataFrame) -> Picture:
    def draw(ax: Any, rows: pd.DataFrame, metric: str) -> None:
        for series, (name, label) in enumerate(_SPACES.items()):
            by_layer(ax, rows, metric.replace("sample", name), label, series=series)

    caption = (
        f"Up to {SAMPLE} proteins, beside two controls (nulls) of the same lengths: each protein's embeddings in "
        "random order, and random noise. Only the gap to the controls says something about the model: curves of noise "
        "have a small radius too."
    )
    panels = {f"{metric}_sample": label for metric, label in SHAPE_PANELS.items()}
    return Picture("shape_nulls", "Shape space against its nulls", caption, row_for_each_model(table, panels, draw))


def _by_label(ax: Any, points: pd.DataFrame, size: float) -> Any:
    numbers = as_numbers(points.label.dropna())
    ax.scatter(points.component_1, points.component_2, s=size, color=GREY, alpha=0.25, linewidths=0)
    if numbers is not None:
        return ax.scatter(points.component_1, points.component_2, s=size, c=points.label.map(numbers), linewidths=0)
    for series, label in enumerate(sorted(points.label.value_counts().index[:_MOST_CLASSES])):
        some = points[points.label == label]
        ax.scatter(some.component_1, some.component_2, s=size, linewidths=0, label=f" {label[:20]}", **look(series))
    return None


def components_picture(components: pd.DataFrame, table: pd.DataFrame, ending: str) -> Picture:
    """For one model, at a few layers from first to last."""
    layers = list(dict.fromkeys(components.layer))
    shown = [layers[i] for i in np.unique(np.linspace(0, len(layers) - 1, _MOST_LAYERS).round().astype(int))]
    shares = table[(table.metric == "length_share") & (table.group == "all")].set_index("layer").value
    has_labels = bool(components.label.notna().any())
    figure = Figure(figsize=(max(6, 1 + 2.6 * len(shown)), 0.8 + 2.5 * (1 + has_labels)))
    axes = figure.subplots(1 + has_labels, len(shown), squeeze=False)
    for column, layer in zip(axes.T, shown, strict=True):
        points = components[components.layer == layer]
        size, share = 22 if len(points) < 200 else 6, shares[layer]
        lengths = column[0].scatter(points.component_1, points.component_2, s=size, c=points.length, norm=LogNorm())
        column[0].set_title(f"layer {layer}" + f": length explains {share:z.0%}" * bool(share == share), size="medium")
        scores = _by_label(column[1], points, size) if has_labels else None
        column[-1].set_xlabel("component 1")
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], ylabel="component 2" if ax.get_subplotspec().is_first_col() else "")
    bar = figure.colorbar(lengths, ax=axes[0], label="length (residues)", format="{x:.0f}")
    bar.set_ticks(np.geomspace(components.length.min(), components.length.max(), 4).round().tolist())
    bar.ax.minorticks_off()
    if scores is not None:
        figure.colorbar(scores, ax=axes[1], label="label")
    legend(figure)
    caption = (
        "A point is a protein's shape, on the first two components of a PCA of the shapes (tangent PCA). Where the "
        "colours of length form a gradient, the shapes differ mostly because the proteins' lengths do. The percentage "
        "is the variance that length explains, over all components."
    )
    return Picture(f"shape_components{ending}", f"The shape space of {components.model.iloc[0]}", caption, png(figure))
