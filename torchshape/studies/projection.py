"""Two-dimensional maps by UMAP (McInnes et al., 2018)."""

import warnings
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from .._core.errors import import_extra
from ..functional import knn
from .resume import Saved

MOST_POINTS = 5000
# More than the 19 mutants of a site, which would otherwise fall apart into islands at arbitrary places.
_NEIGHBOURS = 30


def _umap(points: Tensor, seed: int) -> pd.DataFrame:
    umap = import_extra("umap", "umap")
    # Exact neighbours, each point first among its own, spare UMAP the compiling of its approximate search.
    distances, indices = knn(points, _NEIGHBOURS - 1)
    indices = torch.cat([torch.arange(len(points))[:, None], indices], dim=1).int()
    neighbours = indices.numpy(), torch.nn.functional.pad(distances, (1, 0)).numpy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="umap")  # that it cannot map new points later, and the like
        mapper = umap.UMAP(_NEIGHBOURS, precomputed_knn=neighbours, random_state=seed, n_jobs=1)
        return pd.DataFrame(mapper.fit_transform(points.numpy()), columns=["umap_1", "umap_2"], dtype=float)


def project(points: Tensor, name: str, seed: int, saved: Saved, notes: list[str]) -> pd.DataFrame:
    """The columns ``umap_1`` and ``umap_2``. Where there is no map they have no rows, and ``notes`` is told why."""
    if not points.isfinite().all() or len(points.unique(dim=0)) <= _NEIGHBOURS:
        notes.append(f"no UMAP of {name}: it needs over {_NEIGHBOURS} distinct, finite points")
    else:
        try:
            return saved.table(f"UMAP of {name}", partial(_umap, points, seed))
        except ImportError as error:
            notes.append(f"no UMAP: {error}")
    return pd.DataFrame(columns=["umap_1", "umap_2"], dtype=float)
