"""The rows of the graph filtration: its curves, their lowest points against a protein's length, and its excess."""

import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
import torch

from .passes import Gathered
from .resume import Unit
from .runner import Job


def spearman(lengths: Sequence[int], minima: Sequence[float]) -> tuple[float, str]:
    ranked = pd.DataFrame({"length": lengths, "minimum": minima}).dropna().rank()
    if len(ranked) < 3 or ranked.nunique().min() < 2:
        return (
            math.nan,
            "Spearman's rho needs at least 3 structures that differ in length and in their least filtration moment",
        )
    return ranked.length.corr(ranked.minimum), ""


def _curves_and_minima(table: pd.DataFrame, ending: str) -> Iterator[pd.DataFrame]:
    """A minimum has the interval of its ``k``."""
    for _, rows in table.groupby("group", sort=False):
        values = rows[rows.field == "value"].value.reset_index(drop=True)
        lowest = int(values.fillna(math.inf).idxmin())
        for field, end in {"value": "", "low": "_low", "high": "_high"}.items():
            curve = rows[rows.field == field]
            yield curve.assign(metric=f"filtration_moment{ending}{end}")
            minimum = curve.iloc[[lowest]].assign(metric=f"filtration_minimum{ending}{end}")
            yield minimum if values.notna().any() else minimum.assign(k=minimum.k.mask([True]))


def filtration_rows(gathered: Mapping[str, Gathered], job: Job) -> Unit:
    """With the table comes each protein's own lowest moment, in the order of the ids."""
    lengths = {protein.id: len(protein.sequence) for protein in job.proteins}
    tables, minima = list[pd.DataFrame](), {}
    for ending in ("", "_separated"):
        for name in (f"all{ending}", f"classes{ending}"):
            if name in gathered:
                tables += _curves_and_minima(gathered[name].table(), ending)
        by_protein = gathered[f"proteins{ending}"]
        least = by_protein.metric.compute().nan_to_num(torch.inf).amin(1)
        minima[f"filtration_minimum{ending}"] = least = least.masked_fill(least.isinf(), torch.nan)
        rho, note = spearman([lengths[name] for name in by_protein.metric.sequence_ids()], least.tolist())
        row = {"group": "all", "metric": f"filtration_length_spearman{ending}", "value": rho, "note": note}
        tables.append(pd.DataFrame([row]))
    excess = gathered["excess"].table()
    ends = excess.field.map({"value": "", "low": "_low", "high": "_high"})
    tables.append(excess.assign(metric="filtration_excess" + ends))
    return Unit(pd.concat(tables, ignore_index=True), minima)
