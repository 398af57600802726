"""What ``torchshape residues`` prints and writes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..proteins.b_factors import with_b_factors
from ..proteins.contents import write_whole
from ..proteins.protein import Protein
from ..studies.residue_values import VALUES
from .estimates import short
from .figures import GREY, Picture, line, png
from .files import Record, write_report

_MOST_DRAWN = 3
_AXES = {
    "local_dimension": "local dimension",
    "shared_with_structure": "neighbours shared\nwith the structure",
    "shared_with_base": "neighbours shared\nwith the base",
    "drift": "drift",
}


def _summary(table: pd.DataFrame) -> pd.DataFrame:
    medians = table.groupby(["model", "layer"], sort=False)[list(VALUES)].median().dropna(axis=1, how="all")
    text = medians.map(lambda value: "n/a" if pd.isna(value) else f"{value:.2f}")
    return text.rename(columns=lambda name: name.replace("_", " ")).reset_index()


def _pictures(table: pd.DataFrame) -> Iterator[Picture]:
    for number, name in enumerate(table.protein.unique()[:_MOST_DRAWN], 1):
        rows = table[table.protein == name]
        if not (values := [value for value in _AXES if rows[value].count()]):
            continue
        figure, legend = Figure(figsize=(9.5, 1.7 * len(values) + 0.9)), {}
        axes = figure.subplots(len(values), sharex=True, squeeze=False)[:, 0]
        for ax, value in zip(axes, values, strict=True):
            for series, ((model, layer), some) in enumerate(rows.groupby(["model", "layer"], sort=False)):
                line(ax, some.position, some[value], series=series, marker="none", linewidth=1)
                legend[f"{short(model)}, layer {layer}"] = ax.lines[-1]
            if value == "shared_with_structure":
                (legend["by sequence order alone"],) = ax.plot(
                    some.position, some.shared_by_order, ":", color=GREY, linewidth=1
                )
            ax.set(ylabel=_AXES[value], ylim=(0, None))
        axes[-1].set_xlabel("position in the sequence")
        figure.axes[0].set_title(name[:60], loc="left", fontsize="medium")
        figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=2)
        caption = (
            "Local dimension is in how many ways the embeddings near a residue's own differ. Shared neighbours are "
            "the fraction of its nearest residues that it also has in the 3D structure, or in the base (the first "
            "model). Drift is how far it moved from the base. A single residue's value is noisy: look for stretches."
        )
        yield Picture(f"residues_{number}", f"Along {name}", caption, png(figure))


def _write_structures(folder: Path, table: pd.DataFrame, proteins: Sequence[Protein]) -> list[Path]:
    by_id, used, paths = {protein.id: protein for protein in proteins}, Counter[str](), []
    for (model, layer, name), rows in table.groupby(["model", "layer", "protein"], sort=False):
        protein = by_id[name]
        if protein.ca is None:
            continue
        stem = ".".join(re.sub(r"[^\w-]+", "_", part, flags=re.ASCII)[-60:] for part in (name, model, f"layer_{layer}"))
        used[stem.lower()] += 1  # some file systems take 1abc_A and 1abc_a for one name
        stem += f".{used[stem.lower()]}" * (used[stem.lower()] > 1)
        for value in _AXES:
            values = np.full(len(protein.sequence), np.nan)
            values[rows.position - 1] = rows[value]
            if np.isfinite(values).any():
                paths.append(folder / f"{stem}.{value}.cif")
                write_whole(paths[-1], with_b_factors(protein, values.tolist()))
    return paths


def write_residues_report(record: Record, table: pd.DataFrame, proteins: Sequence[Protein]) -> str:
    noted = table[table.note != ""].drop_duplicates(["model", "layer"])
    notes = [f"layer {row.layer} of {row.model}: {row.note}" for row in noted.itertuples()]
    if paths := _write_structures(record.out / "structures", table, proteins):
        notes.append(
            f"{len(paths):,} files in {paths[0].parent} hold one value each as B-factors. Open one, and type "
            "'spectrum b' in PyMOL or 'color bfactor' in ChimeraX"
        )
    return write_report(
        record,
        "Values by residue",
        csv={"residues": table},
        summaries={"Medians over all residues": _summary(table)},
        pictures=_pictures(table),
        notes=notes,
    )
