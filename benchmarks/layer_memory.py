"""The memory of `torchshape layers` with all 34 layers of a model as wide as ESM-2 650M: its estimate, and its peak.

It runs a part of the proteins. The rows are seeded, and the lengths real.
"""

import argparse
import warnings
from functools import partial

import torch
from measure import ROOT
from peak import time_and_peak

from torchshape.proteins import ProteinModel, read_proteins
from torchshape.studies import layers_study
from torchshape.studies.measurements import LayerOptions, measurements_of

LAYERS, WIDTH = 34, 1280


class Wide(ProteinModel):
    def rows(self, proteins, layers):
        rows = [torch.randn(len(p.sequence), 100) @ torch.randn(100, WIDTH) for p in proteins]
        return {layer: [(x * (layer + 1) / 99).sin_() for x in rows] for layer in layers}


def estimate(proteins, convention):
    lengths, ids, kept, working = [len(p.sequence) for p in proteins], [p.id for p in proteins], {}, 0
    for measurement in measurements_of(["shapes", "dimension", "idcor"], LayerOptions(convention)).values():
        for needs in (metric.expect(lengths, WIDTH, ids=ids) for metric in measurement.metrics.values()):
            kept |= {kind: max(size, kept.get(kind, 0)) for kind, size in needs.kept.items()}
            working = max(working, needs.working)
    return (LAYERS * sum(kept.values()) + working) / 2**30


def run(proteins, convention):
    layers_study(proteins, Wide("wide", dict.fromkeys(range(LAYERS), WIDTH)), convention=convention)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=ROOT.parent / "shared/data/scop", help="a folder of structures")
    parser.add_argument("--every", type=int, default=10, help="the part: every n-th protein by length")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    proteins = sorted(read_proteins(options.data), key=lambda protein: len(protein.sequence))
    part = proteins[options.every // 2 :: options.every]
    print(f"| convention | estimate, {len(part)} proteins | peak | estimate, {len(proteins):,} at once |")
    print("|---|---|---|---|")
    for convention in ("riemannian", "geomstats"):
        some, every = estimate(part, convention), estimate(proteins, convention)
        peak = time_and_peak(partial(run, part, convention))[1] / 2**30
        print(f"| {convention} | {some:.1f} GB | {peak:.1f} GB | {every:.1f} GB |", flush=True)
