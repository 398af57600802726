"""Write similarities.json: RSA by rsatoolbox, and netrep's Procrustes angle, for layers 3 and 6 of ESM-2 8M.

netrep is on no package index, so its definition is followed with SciPy's rotation. It needs rsatoolbox here.

python tests/peers/make_similarities.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from estimator_calls import residues, short_sequences
from rsatoolbox.data import Dataset
from rsatoolbox.rdm import calc_rdm, compare
from scipy.linalg import orthogonal_procrustes
from transformers import AutoModel, AutoTokenizer

METHODS = {"pearson": "corr", "spearman": "spearman", "cosine": "cosine"}  # ours, and rsatoolbox's


def angle(x, y):
    """As in LinearMetric(alpha=1): centre, pad with zeros to one width, rotate, and take the angle."""
    width = max(x.shape[1], y.shape[1])
    x, y = (np.pad(side - side.mean(0), ((0, 0), (0, width - side.shape[1]))) for side in (x, y))
    turned = x @ orthogonal_procrustes(x, y)[0]
    return np.arccos((turned * y).sum() / np.linalg.norm(turned) / np.linalg.norm(y))


if __name__ == "__main__":
    name = "facebook/esm2_t6_8M_UR50D"
    model, tokenizer = AutoModel.from_pretrained(name).double().eval(), AutoTokenizer.from_pretrained(name)
    x, y = (rows.numpy() for rows in residues(model, tokenizer, short_sequences(), [3, 6])[:2])
    expected = {"procrustes": angle(x, y), "procrustes, 100 rows and unequal widths": angle(x[:100], y[:100, :200])}
    for dissimilarity in ("correlation", "euclidean"):
        matrices = [calc_rdm(Dataset(side), dissimilarity) for side in (x, y)]
        expected |= {f"{dissimilarity} {ours}": compare(*matrices, theirs).item() for ours, theirs in METHODS.items()}
    expected["versions"] = {name: version(name) for name in ("rsatoolbox", "scipy", "numpy")}
    Path(__file__).with_name("similarities.json").write_text(json.dumps(expected, indent=1) + "\n")
