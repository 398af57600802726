"""The elastic distance beside fdasrsf's, on the same smooth curves of 100 points: CPU time of one thread for a pair.

python benchmarks/elastic.py .venv-fdasrsf/bin/python

tests/peers/make_elastic.py says how to make that environment. fdasrsf takes one pair a call, and torchshape a batch.
"""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "peers"))
from elastic_inputs import related

PEER_PAIRS, BATCH = {3: 20, 1280: 1}, 200
CASES = list(product(PEER_PAIRS, (False, True)))


def pairs_of(width, rotate, count):
    """fdasrsf rotates only once, so with rotation the two agree only where the warp is slight."""
    return [related(width, seed, rotate, 0.1 if rotate else 0.6) for seed in range(count)]


def timed(work, *arguments, **options):
    start = time.process_time()
    result = work(*arguments, **options)
    return time.process_time() - start, result


def peer():
    from make_elastic import chord

    chord(*related(3, 0, True), True)  # to warm up
    runs = [[timed(chord, *pair, turn) for pair in pairs_of(width, turn, PEER_PAIRS[width])] for width, turn in CASES]
    print(json.dumps(runs))


def main(python):
    import numpy as np
    import torch

    from torchshape.functional import elastic_distance

    torch.set_num_threads(1)
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = json.loads(subprocess.check_output([python, __file__, "--peer"], env=one_thread))
    print("| D | rotate | fdasrsf | torchshape | ratio | greatest difference |\n|--:|---|--:|--:|--:|--:|")
    for (width, rotate), run in zip(CASES, runs, strict=True):
        seconds, chords = np.array(run).T
        a, b = torch.tensor(np.array(pairs_of(width, rotate, BATCH))).float().unbind(1)
        ours = [timed(elastic_distance, a, b, rotate=rotate) for _ in range(3)]
        theirs, each = np.median(seconds), np.median([spent for spent, _ in ours]) / BATCH
        difference = np.abs(ours[0][1][: len(chords)].numpy() - chords).max()
        times = f"{1e3 * theirs:,.0f} ms | {1e3 * each:.2f} ms"
        print(f"| {width:,} | {rotate} | {times} | {theirs / each:,.0f} | {difference:.3f} |", flush=True)


if __name__ == "__main__":
    peer() if sys.argv[1] == "--peer" else main(sys.argv[1])
