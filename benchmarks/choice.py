"""The figures of docs/layers.md, in Markdown.

    python benchmarks/choice.py PART [--data FOLDER]

trials    how often equally good layers get a sole winner, and how often the label score's interval covers
speed     13 layers against scikit-learn on the same folds, by the CPU time of one thread
homology  ESM-2 35M on SCOP40 superfamilies, against the curves of Valeriani et al. (2023)
excess    the excess over sequence order in ESM-2 8M to 650M
lengths   the as-published effective dimension against the spread of the proteins' lengths
"""

import argparse
import random
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import torchshape as ts
import torchshape.functional as F
from torchshape._points.predictors import PENALTIES
from torchshape.proteins import read_proteins
from torchshape.proteins.sampling import seeded_order
from torchshape.report.answers import by_labels, by_least_dimension
from torchshape.studies import layers_study
from torchshape.studies.choice import Scored, compared

ESM2 = ["esm2_t6_8M_UR50D", "esm2_t12_35M_UR50D", "esm2_t30_150M_UR50D", "esm2_t33_650M_UR50D"]
# Read off the authors' figure for ESM-2 35M, layers 0 to 12.
DIMENSION = [13.5, 16.0, 17.6, 19.4, 18.4, 11.2, 7.4, 6.2, 5.9, 5.9, 6.2, 7.4, 11.0]
OVERLAP = [0.05, 0.08, 0.10, 0.20, 0.37, 0.62, 0.72, 0.75, 0.75, 0.76, 0.76, 0.74, 0.58]


def equal_layers(count, classes, size, signal, layers):
    """Layers that hold the targets equally well, and share half of their noise. A group has ``size`` proteins."""
    groups = torch.arange(count) // size
    if classes:
        targets = groups % classes
        centres = torch.randn(classes, 32, generator=torch.Generator().manual_seed(0))[targets]
    else:
        targets = torch.randn(count)[groups]
        centres = targets[:, None].expand(-1, 32)

    def noise():
        return (torch.randn(count, 32)[groups] + torch.randn(count, 32)) / 2

    common = signal * centres + noise()
    return [common + noise() for _ in range(layers)], targets, groups


def trials(_):
    cases = {
        "4 classes, 120 proteins": (120, 4, 1, 0.3, 6),
        "the same, 2 layers": (120, 4, 1, 0.3, 2),
        "the same, noise": (120, 4, 1, 0.0, 6),
        "2 classes, 40 proteins": (40, 2, 1, 0.3, 3),
        "30 classes, 60 groups of 3": (180, 30, 3, 1.0, 3),
        "30 classes, 120 proteins": (120, 30, 1, 0.7, 3),
        "3 classes, 30 groups of 4": (120, 3, 4, 0.3, 3),
        "numbers, 120 proteins": (120, 0, 1, 0.2, 6),
        "numbers, 30 groups of 4": (120, 0, 4, 0.2, 3),
        "numbers, noise": (120, 0, 1, 0.0, 3),
    }
    print("| sample | layers | mean score | a sole winner | covered | difference covered |\n|---|--:|--:|--:|--:|--:|")
    for name, case in cases.items():
        winners, firsts, losses = 0, [], 0
        for seed in range(200):
            torch.manual_seed(seed + 1)
            layers, targets, groups = equal_layers(*case)
            found = [F.label_score(x, targets, groups=groups) for x in layers]
            scored = [Scored(float(x.score), float(x.low), float(x.chance), x.replicates) for x in found]
            winners += compared(scored, len(targets)).among_best.sum() == 1
            firsts.append(found[0][:3])
            losses += bool((found[0].score - found[1].score).abs() <= 1.96 * (found[0][4] - found[1][4]).std())
        score, low, high = torch.tensor(firsts).mT
        covered = ((low <= score.mean()) & (score.mean() <= high)).double().mean()
        print(
            f"| {name} | {case[-1]} | {score.mean():.2f} | {winners / 200:.1%} | {covered:.1%} | {losses / 200:.1%} |"
        )


def speed(_):
    from sklearn import linear_model, metrics, model_selection, pipeline, preprocessing
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    print("| 13 layers of 480 features | ours | scikit-learn | largest difference |\n|---|--:|--:|--:|")
    for count, classes in (330, 90), (2000, 7):
        labels = torch.arange(count) % classes
        layers = [0.2 * torch.randn(classes, 480)[labels] + torch.randn(count, 480) for _ in range(13)]
        model = linear_model.RidgeClassifierCV(PENALTIES, class_weight="balanced")
        model = pipeline.make_pipeline(preprocessing.StandardScaler(), model)
        start = time.process_time()
        ours = [F.label_score(x, labels) for x in layers]
        middle, split = time.process_time(), model_selection.PredefinedSplit(ours[0].folds)
        with threadpool_limits(1):
            guesses = [
                model_selection.cross_val_predict(model, x.double().numpy(), labels.numpy(), cv=split) for x in layers
            ]
        end = time.process_time()
        gap = max(abs(metrics.balanced_accuracy_score(labels, y) - x.score) for x, y in zip(ours, guesses, strict=True))
        print(f"| {count:,} proteins, {classes} classes | {middle - start:.1f} s | {end - middle:.1f} s | {gap:.0e} |")


def superfamilies(data):
    """One domain from each of three or four families, in 90 superfamilies. All have at most 300 residues."""
    folder, draw, members = data / "sequences", random.Random(0), defaultdict(lambda: defaultdict(list))
    for p in read_proteins(folder / "scop40.fasta.gz", labels=folder / "scop40_labels.tsv", scop_level="superfamily"):
        if len(p.sequence) <= 300:
            members[p.label][p.group].append(p)
    chosen = draw.sample(sorted(name for name, families in members.items() if len(families) >= 3), 90)
    families = (members[name] for name in chosen)
    return [draw.choice(some[name]) for some in families for name in draw.sample(sorted(some), min(4, len(some)))]


def homology(data):
    proteins, overlap = superfamilies(data), ts.LabelOverlap(2, level="protein")
    table = layers_study(proteins, ESM2[1], measure=["label_score", overlap, ts.TwoNN(level="protein", interval=True)])
    table["metric"] = table.metric.str.replace("twonn", "twonn_protein")
    print(*by_labels(table, {ESM2[1]: 12}), by_least_dimension(table, len(proteins)), len(proteins), sep="\n")
    for metric, published in {"twonn_protein": DIMENSION, "label_overlap": OVERLAP, "label_score": OVERLAP}.items():
        ours = table[table.metric == metric].value
        print(f"| {metric}, r = {np.corrcoef(ours, published)[0, 1]:.3f} | {' | '.join(f'{x:.2f}' for x in ours)} |")


def excess(data):
    proteins = seeded_order((p for p in read_proteins(data / "scop") if len(p.sequence) <= 200), 0)[:50]
    print(f"{len(proteins)} domains, {sum(len(p.sequence) for p in proteins):,} residues")
    for model in ESM2:
        table = layers_study(proteins, model, measure=ts.GraphFiltration(k=8, excess=True, interval=True))
        value, low, high = table.value.to_numpy().reshape(-1, 3).T
        best = value.argmax()
        peak = f"{best} of {len(value) - 1} | {value[best]:.3f} [{low[best]:.3f}, {high[best]:.3f}]"
        print(f"| {model} | {peak} | {value[0]:.3f} | {value[-1]:.3f} |", flush=True)


def lengths(data):
    proteins = seeded_order((p for p in read_proteins(data / "scop") if len(p.sequence) <= 400), 0)

    def spread_evenly(shortest, longest):
        wanted, left = np.geomspace(shortest, longest, 60), list(proteins)
        return [left.pop(int(np.argmin([abs(len(p.sequence) - length) for p in left]))) for length in wanted]

    samples = [spread_evenly(110, 150), spread_evenly(70, 230), proteins[:60], spread_evenly(30, 400)]
    for sample in samples:
        table = layers_study(sample, ESM2[1], layers=[1, 5], measure="shapes", as_published=True)
        rows = table[table.layer != "structure"].set_index(["layer", "metric"]).value
        cells = [f"{rows[n, 'effective_dimension']:.1f} | {rows[n, 'length_share']:.0%}" for n in (1, 5)]
        sizes = [len(protein.sequence) for protein in sample]
        print(f"| {min(sizes)} to {max(sizes)} | {np.log(sizes).std():.2f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (trials, speed, homology, excess, lengths)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds scop/ and sequences/")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options.data)
