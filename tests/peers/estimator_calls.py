"""Each estimator beside its peer, for the tests and the benchmark. A call takes ``x, y, labels``, and gives numbers."""

import json
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import torchshape as ts
import torchshape.functional as F
from torchshape._core.ranks import ALONE
from torchshape._points import scales


def residues(model, tokenizer, sequences, layers):
    """Two layers' rows, and each residue's letter as a number."""
    with ts.Probe(model, {"rows": ts.Collect(max_samples=None)}, layers) as probe, torch.no_grad():
        for sequence in sequences:
            model(**tokenizer([sequence], return_tensors="pt").to(model.device))
    return *probe.compute().values(), torch.tensor(list("".join(sequences).encode()))


def short_sequences():
    from torchshape.proteins import read_proteins

    return sorted(protein.sequence for protein in read_proteins() if len(protein.sequence) < 120)


def _mle(x):
    result = F.mle_dimension(x)
    return torch.cat([result.dimension[None], result.pointwise[::50]])


# By name: who the peer is, and torchshape's call.
OURS = {
    "mle_dimension": ("scikit-dimension", lambda x, y, labels: _mle(x)),
    "gride": ("DADApy", lambda x, y, labels: torch.cat(F.gride(x))),
    "twonn_decimation": ("DADApy", lambda x, y, labels: torch.cat(F.twonn_decimation(x))),
    "neighborhood_overlap": ("DADApy", lambda x, y, labels: F.neighborhood_overlap(x, y)),
    "neighborhood_overlap, labels": ("DADApy", lambda x, y, labels: F.neighborhood_overlap(x, labels)),
    "information_imbalance": ("DADApy", lambda x, y, labels: torch.stack(F.information_imbalance(x, y))),
    "cka": ("ckatorch", lambda x, y, labels: F.cka(x, y)),
    "cka, RBF": ("ckatorch", lambda x, y, labels: F.cka(x, y, kernel="rbf")),
    "distance_correlation": ("dcor", lambda x, y, labels: F.distance_correlation(x, y)),
    "svcca": ("NumPy", lambda x, y, labels: F.svcca(x, y)),
    "effective_rank": ("NumPy", lambda x, y, labels: F.effective_rank(x)),
    "participation_ratio": ("NumPy", lambda x, y, labels: F.participation_ratio(x)),
}


def svcca(x, y, variance=0.99):
    def basis(points):
        u, s, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        return u[:, : np.searchsorted(np.cumsum(s**2) / (s @ s), variance) + 1]

    return np.linalg.svd(basis(x).T @ basis(y), compute_uv=False).mean()


def _shares(x):
    eigenvalues = np.linalg.eigvalsh(np.cov(x.T))
    return eigenvalues[eigenvalues > 0] / eigenvalues.sum()


def _cka(kernel):
    def call(x, y):
        from ckatorch.core import cka_base

        return cka_base(torch.from_numpy(x), torch.from_numpy(y), kernel, unbiased=True)

    return call


def by_dcor(x, y, name="distance_correlation"):
    import dcor

    # dcor 0.7 fails to see that these are NumPy's, and would leave its SciPy path for an N x N x D array.
    with mock.patch("dcor.distances._can_be_numpy_double", return_value=True):
        return getattr(dcor, name)(x, y)


# The peers that run beside torchshape, on float64 arrays.
THEIRS = {
    "cka": _cka("linear"),
    "cka, RBF": _cka("rbf"),
    "distance_correlation": by_dcor,
    "svcca": svcca,
    "effective_rank": lambda x, y: np.exp(-(p := _shares(x)) @ np.log(p)),
    "participation_ratio": lambda x, y: 1 / (_shares(x) ** 2).sum(),
}


def subset_order(x):
    return scales.shuffled_by_content(x, 0, ALONE).cpu().numpy()


def neighbor_peers(python, x, y, labels, repeats):
    """``[seconds, values]`` by name, from the ``python`` that has DADApy and scikit-dimension."""
    arrays = {"x": x.double(), "y": y.double(), "labels": labels}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/rows.npz", order=subset_order(x), **{name: a.cpu().numpy() for name, a in arrays.items()})
        command = [python, Path(__file__).with_name("neighbor_peers.py"), f"{folder}/rows.npz", str(repeats)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
