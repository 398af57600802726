"""The SCOP40 benchmark of van Kempen et al. (2024), through `torchshape search`, beside the cosine of mean embeddings.

torchshape embed scop40.fasta --model esm2_t12_35M_UR50D --layers 8 --long cut --out STORE
python benchmarks/scop40.py scop40.fasta scop40_labels.tsv STORE --out DIR

The labels are lines such as `d1dlwa_<tab>a.1.1.1`. Further options, such as `--layer 9`, go to the command.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import torch
from torch.nn.functional import normalize

from torchshape.proteins import load_model, read_proteins
from torchshape.proteins.models.base import batches
from torchshape.proteins.models.runnable import runnable
from torchshape.search import Database

LEVELS = ["family", "superfamily", "fold"]


class Scop:
    """Each domain's ``groups``: its family, superfamily and fold, such as a.1.1.2, a.1.1 and a.1."""

    def __init__(self, labels):
        lines = (line.split() for line in Path(labels).read_text().splitlines())
        self.groups = {name: [label.rsplit(".", cut)[0] for cut in range(3)] for name, label in lines}
        self.sizes = Counter(group for groups in self.groups.values() for group in groups)

    def fold(self, name):
        return self.groups[name][2]

    def is_odd(self, name):
        """Settings are chosen on the folds of odd number, such as a.1, and the even ones are held out."""
        return int(self.fold(name).split(".")[1]) % 2 == 1

    def is_query(self, name):
        family, superfamily, fold = (self.sizes[group] for group in self.groups[name])
        return 1 < family < superfamily < fold

    def sensitivity(self, query, ranked):
        """At each level, the share of the relatives that come before the first domain of another fold."""
        found, own = [0, 0, 0], self.groups[query]
        for target in ranked:
            if self.fold(target) != own[2]:
                break
            if target != query:
                found[next(level for level in range(3) if self.groups[target][level] == own[level])] += 1
        family, superfamily, fold = (self.sizes[group] for group in own)
        # The published script counts the query itself in the two wider denominators.
        return [found[0] / (family - 1), found[1] / (superfamily - family + 1), found[2] / (fold - superfamily + 1)]


def write_fasta(path, proteins):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f">{protein.id}\n{protein.sequence}\n" for protein in proteins))


def mean_embeddings(proteins, store, layer):
    model, means = load_model(store), {}
    for batch in batches(runnable(model, proteins, "cut")[0], 4096):
        means |= {p.id: rows.float().mean(0) for p, rows in zip(batch, model(batch, [layer])[layer], strict=True)}
    return list(means), torch.stack(list(means.values()))


def by_cosine(ids, means, queries):
    means, places = normalize(means), {name: place for place, name in enumerate(ids)}
    nearest = (means[[places[query] for query in queries]] @ means.T).topk(min(1000, len(ids))).indices
    return {query: [ids[i] for i in row.tolist()] for query, row in zip(queries, nearest, strict=True)}


def print_sensitivities(scop, queries, methods):
    print("| queries | method | family | superfamily | fold | superfamily, less the first method's |")
    print("|---|---|--:|--:|--:|--:|")
    tables = {
        method: pd.DataFrame([scop.sensitivity(query, ranked.get(query, [])) for query in queries], queries, LEVELS)
        for method, ranked in methods.items()
    }
    odd, first = tables[next(iter(tables))].index.map(scop.is_odd).to_numpy(bool), next(iter(tables.values()))
    for part, chosen in {"all": odd | ~odd, "odd folds": odd, "even folds": ~odd}.items():
        for method, table in tables.items():
            # Queries of one superfamily are not independent, so the error takes each superfamily as a unit.
            lead = (table - first)[chosen].superfamily
            by_superfamily = (lead - lead.mean()).groupby(lambda name: scop.groups[name][1]).sum()
            error = (by_superfamily**2).sum() ** 0.5 / len(lead)
            means = " | ".join(f"{value:.3f}" for value in table[chosen].mean())
            print(f"| {part}, {len(lead):,} | {method} | {means} | {lead.mean():+.3f} ± {2 * error:.3f} |")


def print_errors(scop, hits, count):
    """The E-values promise so many hits from other folds. The shortlist can only lower that count."""
    print(
        "\n| E-value below | hits from other folds, a query | queries with such a best hit | of the right superfamily |"
    )
    print("|---|--:|--:|--:|")
    foreign, best = hits["query"].map(scop.fold) != hits.target.map(scop.fold), hits.drop_duplicates("query")
    right = pd.Series(
        [scop.groups[hit.query][1] == scop.groups[hit.target][1] for hit in best.itertuples()], best.index
    )
    for level in (0.001, 0.01, 0.1, 1, 10):
        errors, called = (foreign & (hits.evalue < level)).sum() / count, best.evalue < level
        print(f"| {level} | {errors:.4f} | {called.sum() / count:.1%} | {right[called].mean():.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("sequences", "labels", "store"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--score-only", action="store_true", help="score the hits that --out holds already")
    options, others = parser.parse_known_args()
    scop, proteins, out = Scop(options.labels), read_proteins(options.sequences), options.out
    queries = [protein for protein in proteins if scop.is_query(protein.id)]
    if not options.score_only:
        write_fasta(out / "queries.fasta", queries)
        command = ["search", out / "queries.fasta", "--against", options.sequences, "--model", options.store]
        command += ["--long", "cut", "--skip-self", "--max-evalue", "100", "--database", out / "database"]
        command += ["--out", out, *others]
        subprocess.run([sys.executable, "-m", "torchshape", *command], check=True, stdout=sys.stderr)

    hits, names = pd.read_csv(out / "hits.tsv", sep="\t"), [query.id for query in queries]
    ids, means = mean_embeddings(proteins, options.store, Database(out / "database").layer)
    methods = {
        "cosine of means": by_cosine(ids, means, names),
        "the same, features standardized": by_cosine(ids, (means - means.mean(0)) / means.std(0), names),
        "torchshape search": hits.groupby("query").target.agg(list),
        "the same, to the default E-value of 10": hits[hits.evalue <= 10].groupby("query").target.agg(list),
    }
    print_sensitivities(scop, names, methods)
    print_errors(scop, hits, len(names))


if __name__ == "__main__":
    main()
