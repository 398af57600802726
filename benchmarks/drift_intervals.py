"""How often the 95% intervals of Drift hold the mean over all samples of that size, on real checkpoints.

python benchmarks/drift_intervals.py SEQUENCES.fasta esm2_t6_8M_UR50D runs/full runs/gentle
"""

import argparse
import random

import torch

import torchshape as ts
from torchshape.proteins import load_model, read_proteins

POOL, LONGEST, RESIDUES, LAYER = 500, 80, 10, 6
SIZES, TRIALS = (10, 40), 200
FIELDS = ("cka", "overlap", "rank", "rank_ratio")


@torch.no_grad()
def residues(source, proteins):
    """``(proteins, RESIDUES, features)``, evenly spread along each chain."""
    model = load_model(source)
    rows = [x for start in range(0, len(proteins), 25) for x in model(proteins[start : start + 25], [LAYER])[LAYER]]
    return torch.stack([x[torch.linspace(0, len(x) - 1, RESIDUES).long()] for x in rows])


def coverage(tuned, base, size):
    trials = []
    for seed in range(TRIALS):
        chosen, metric = random.Random(seed).sample(range(len(base)), size), ts.Drift(interval=True)
        metric.update(tuned[chosen], base[chosen])
        trials.append(dict(metric.table()[["field", "value"]].to_numpy()))
    for name in FIELDS:
        mean = sum(trial[name] for trial in trials) / TRIALS
        yield sum(trial[f"{name}_low"] <= mean <= trial[f"{name}_high"] for trial in trials) / TRIALS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences")
    parser.add_argument("base")
    parser.add_argument("tuned", nargs="+")
    options = parser.parse_args()
    short = [protein for protein in read_proteins(options.sequences) if RESIDUES <= len(protein.sequence) <= LONGEST]
    pool = sorted(random.Random(0).sample(short, POOL), key=lambda protein: len(protein.sequence))
    base = residues(options.base, pool)
    print(f"| model | proteins | {' | '.join(FIELDS)} |", "|---" * (2 + len(FIELDS)) + "|", sep="\n")
    for source in options.tuned:
        tuned = residues(source, pool)
        for size in SIZES:
            print(f"| {source} | {size} |", *(f"{share:.0%} |" for share in coverage(tuned, base, size)), flush=True)
