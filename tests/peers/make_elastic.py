"""Write elastic.json from fdasrsf, which needs NumPy 2 and so cannot share an environment with geomstats.

python -m venv .venv-fdasrsf && .venv-fdasrsf/bin/pip install fdasrsf==2.7.5
.venv-fdasrsf/bin/python tests/peers/make_elastic.py

For open curves fdasrsf rotates once, before it warps. That finds the best rotation only where the warp is slight, so
for the other curves it is called again on its own result, and the least distance is kept.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from elastic_inputs import CASES, PAIRS, WIDTHS, related
from fdasrsf.curve_functions import calculatecentroid, elastic_distance_curve, find_rotation_and_seed_coord


def chord(a, b, rotate):
    """fdasrsf gives the arc between shapes of unit length, and changes its arguments."""
    arc, _ = elastic_distance_curve(a.T.copy(), b.T.copy(), closed=0, rotation=rotate, scale=False)
    return float(2 * np.sin(arc / 2))


def repeated(a, b, rounds=15):
    chords = []
    for _ in range(rounds):
        chords.append(chord(a, b, True))
        a, b = (curve - calculatecentroid(curve.T) for curve in (a, b))
        b = find_rotation_and_seed_coord(a.T.copy(), b.T.copy())[0].T
    return min(chords)


if __name__ == "__main__":
    expected = {"versions": {name: version(name) for name in ("fdasrsf", "numpy")}}
    for name, (rotate, unevenness) in CASES.items():
        pairs = {width: [related(width, seed, rotate, unevenness) for seed in range(PAIRS)] for width in WIDTHS}
        expected[name] = {width: [chord(a, b, rotate) for a, b in some] for width, some in pairs.items()}
        if name == "rotated":
            expected["rotated, repeated"] = {width: [repeated(*pair) for pair in some] for width, some in pairs.items()}
    Path(__file__).with_name("elastic.json").write_text(json.dumps(expected, indent=1) + "\n")
