"""Write sample.json: the built-in sample through ESM-2 8M, in float64, by the slow definitions in ``plain.py``.

    PYTHONPATH=tests python tests/peers/make_sample_values.py

Only the reader of structures is torchshape's.
"""

import json
from pathlib import Path

import numpy as np
import plain
import torch
from scipy.spatial import cKDTree
from transformers import AutoModel, AutoTokenizer

from torchshape.proteins import read_proteins

NAME, LEVELS = "facebook/esm2_t6_8M_UR50D", (2, 8, 19)


def shape_space(curves):
    srvs = [plain.srv(curve) for curve in curves]
    mean = srvs[0]
    for _ in range(500):
        logs, chords = plain.log_maps(srvs, mean + 1e-9 * (mean is srvs[0]) * srvs[1])
        step = logs.mean(0)
        mean = step.norm().cos() * mean + step.norm().sin() * step / step.norm()
        mean = mean / mean.norm()
        if step.norm() < 1e-3:
            break
    variances = torch.linalg.svdvals((logs - logs.mean(0)).flatten(1)).square()
    return {"frechet_radius": chords.mean(), "effective_dimension": variances.sum() ** 2 / variances.square().sum()}


def graph(points, k):
    adjacent = np.zeros((len(points), len(points)), dtype=bool)
    np.put_along_axis(adjacent, plain.neighbors(points, k)[1].numpy(), True, axis=1)
    return adjacent


def moment(curves, chains, k):
    differing = sum((graph(x, k) != graph(ca, k)).sum() for x, ca in zip(curves, chains, strict=True))
    return differing / sum(2 * len(x) * k * (1 - k / (len(x) - 1)) for x in curves)


def twonn(points):
    first, second = cKDTree(points.numpy()).query(points.numpy(), 3)[0][:, 1:].T
    x = np.sort(np.log(second / first))[: int(0.9 * len(first))]
    return x @ -np.log(1 - np.arange(1, len(x) + 1) / len(first)) / (x @ x)


def idcor(x, y):
    x, y = x / x.std(0), y / y.std(0)
    id_x, id_y, joint = twonn(x), twonn(y), twonn(torch.cat([x, y], dim=1))
    return (id_x + id_y - joint) / max(id_x, id_y)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    model, tokenizer = AutoModel.from_pretrained(NAME).double(), AutoTokenizer.from_pretrained(NAME)
    proteins = read_proteins()
    states = [model(**tokenizer(p.sequence, return_tensors="pt"), output_hidden_states=True) for p in proteins]
    curves, before = ([state.hidden_states[layer][0, 1:-1] for state in states] for layer in (3, 2))
    values = shape_space(curves) | {
        "twonn_residue": twonn(torch.cat(curves)),
        "twonn_protein": twonn(torch.stack([x.mean(0) for x in curves])),
        "idcor_previous_layer": idcor(torch.cat(curves), torch.cat(before)),
    }
    rows = [[name, None, float(value)] for name, value in values.items()]
    rows += [["filtration_moment", k, float(moment(curves, [p.ca for p in proteins], k))] for k in LEVELS]
    Path(__file__).with_name("sample.json").write_text(json.dumps({"layer": 3, "rows": rows}, indent=1) + "\n")
