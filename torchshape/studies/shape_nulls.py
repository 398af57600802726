"""A small sample's shape space beside two nulls, which keep the proteins' lengths and lose what else they share."""

import math
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .. import GeometryWarning, ShapeSpace
from ..proteins.sampling import seeded_order
from .passes import Gathered
from .resume import Unit
from .runner import Job

SAMPLE, FEWEST, LONGEST = 24, 12, 200


def null_inputs(job: Job, _: Any, seed: int) -> dict[str, Any] | None:
    """A seeded sample, of short proteins as far as there are enough: the work grows with the cube of a length."""
    by_cost = sorted(seeded_order(job.proteins, seed), key=lambda protein: max(len(protein.sequence), LONGEST))
    count = min(SAMPLE, max(FEWEST, sum(len(protein.sequence) <= LONGEST for protein in by_cost)))
    chosen = {protein.id: torch.arange(len(protein.sequence)) for protein in by_cost[:count]}
    return {"residues": chosen} if len(chosen) > 1 else None


def _space(curves: list[Tensor], convention: str) -> pd.DataFrame:
    resolution = 100 * math.ceil(2 * max(map(len, curves)) / 100)
    metric = ShapeSpace(convention=convention, resolution=resolution, interval=True, sync_on_compute=False)
    try:
        metric.update(curves)
    except ValueError as error:
        return metric.table().assign(note=str(error))
    return metric.table()


@lru_cache(maxsize=8)
def _gaussian_space(shapes: tuple[torch.Size, ...], convention: str, seed: int, device: torch.device) -> pd.DataFrame:
    """It is the same for every layer of one width."""
    generator = torch.Generator().manual_seed(seed)
    return _space([torch.randn(shape, generator=generator).to(device) for shape in shapes], convention)


def null_rows(gathered: Mapping[str, Gathered], job: Job, convention: str, seed: int) -> Unit:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GeometryWarning)
        curves = list(gathered["curves"].metric.compute().values())
    generator = torch.Generator().manual_seed(seed)
    spaces = {
        "sample": _space(curves, convention),
        "shuffled": _space([x[torch.randperm(len(x), generator=generator).to(x.device)] for x in curves], convention),
        "gaussian": _gaussian_space(tuple(x.shape for x in curves), convention, seed, curves[0].device),
    }
    tables = [
        table.assign(metric=table.field.str.replace(r"(_low|_high)?$", rf"_{name}\1", n=1, regex=True))
        for name, table in spaces.items()
    ]
    return Unit(pd.concat(tables, ignore_index=True))
