"""The definitions, written slowly at full width with SciPy's splines. The fast paths are held against these."""

import numpy as np
import torch
from scipy.interpolate import make_interp_spline


def samples(curve, resolution=1000, order=2):
    length = len(curve)
    spline = make_interp_spline(np.linspace(0, 1, length), np.eye(length), k=min(order, length - 1))
    return torch.from_numpy(spline(np.linspace(0, 1, resolution))).to(curve.device) @ curve.double()


def srv(curve, resolution=1000, order=2):
    velocity = samples(curve, resolution, order).diff(dim=0)
    q = velocity / velocity.norm(dim=1, keepdim=True).sqrt()
    return q / q.norm()


def align(source, target):
    """The rotation is held fixed, which gives the true gradient of the distance."""
    u, _, vh = torch.linalg.svd((source.mT @ target).detach())
    u[:, -1] *= torch.linalg.det(u @ vh).sign()
    return source @ u @ vh


def distance(a, b, **spline):
    qa, qb = srv(a, **spline), srv(b, **spline)
    return (align(qa, qb) - qb).norm()


def log_maps(srvs, mean):
    aligned = torch.stack([align(q, mean) for q in srvs])
    cosine = (aligned * mean).sum((1, 2), keepdim=True)
    return cosine.acos() / cosine.acos().sin() * (aligned - cosine * mean), (aligned - mean).norm(dim=(1, 2))


def adjacency(points, k, min_separation=1):
    squared = (points.double()[:, None] - points.double()).square().sum(2).tolist()
    graph = np.zeros((len(points), len(points)), dtype=bool)
    for i, row in enumerate(squared):
        graph[i, sorted((j for j in range(len(row)) if abs(i - j) >= min_separation), key=row.__getitem__)[:k]] = True
    return graph


def neighbors(points, k):
    distances = torch.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist")
    distances, indices = distances.fill_diagonal_(torch.inf).sort(stable=True)
    return distances[:, :k], indices[:, :k]


def twonn(points):
    first, second = neighbors(points.unique(dim=0), 2)[0].T
    x = (second / first).log().sort().values[: int(0.9 * len(first))]
    y = -torch.log(1 - torch.arange(1, len(x) + 1, device=x.device).double() / len(first))
    return x @ y / (x @ x)
