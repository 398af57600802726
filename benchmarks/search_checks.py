"""Checks of a search besides its sensitivity. They take the arguments of scop40.py, after that has run.

calibration: how many pairs from different folds get a p-value below 1e-2 and 1e-3.
edits: whether a protein finds its parent after ten residues were cut or put in.
rigid: how far one lost residue moves the rigid and the elastic distance. It needs no store.
chains: domains against chains of three or more domains, and such chains against all domains.
subset: write a small benchmark to --out, on which a larger model is cheap to try.
"""

import argparse
import random
import re
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

from scop40 import Scop, write_fasta

import torchshape.functional as F
from torchshape.proteins import Protein, load_model, read_proteins, write_store
from torchshape.search import Database, prepare_database, search
from torchshape.search.alignment import matched_positions

AMINO_ACIDS, EDIT, SIGNIFICANT = "ACDEFGHIKLMNPQRSTVWY", 10, 0.01


def drawn(items, count):
    return random.Random(0).sample(list(items), count)


def calibration(scop, proteins, options, scratch):
    store, targets = load_model(options.store), drawn(proteins, options.targets)
    database = prepare_database(scratch / "targets", targets, store, background=proteins)
    print("| residues of the query | pairs | p < 1e-2 | p < 1e-3 |\n|---|--:|--:|--:|")
    for low, high, count in ((30, 80, 100), (120, 200, 50), (300, 600, 40)):
        # The tail was fitted to queries of odd folds, so these are from the others.
        queries = drawn((p for p in proteins if low <= len(p.sequence) <= high and not scop.is_odd(p.id)), count)
        kept = {"max_hits": len(targets), "max_evalue": 0.01 * len(targets)}
        hits = search(queries, database, store, shortlist=None, free_ends=options.free_ends, **kept)
        foreign = hits[hits["query"].map(scop.fold) != hits.target.map(scop.fold)]
        pairs = sum(scop.fold(query.id) != scop.fold(target.id) for query, target in product(queries, targets))
        shares = " | ".join(f"{(foreign.pvalue < level).sum() / pairs:.1e}" for level in (1e-2, 1e-3))
        print(f"| {low} to {high} | {pairs:,} | {shares} |", flush=True)


def edited(parent, kind, chance):
    """The new sequence, and each kept residue's place in it and in the parent, from 1."""
    sequence, places = parent.sequence, list(range(1, len(parent.sequence) + 1))
    if kind == "cut":
        part = chance.choice([slice(EDIT, None), slice(-EDIT)])
        sequence, places = sequence[part], places[part]
    else:
        middle = len(sequence) // 2
        sequence = sequence[:middle] + "".join(chance.choices(AMINO_ACIDS, k=EDIT)) + sequence[middle:]
        places[middle:middle] = [None] * EDIT
    return Protein(parent.id, sequence), {(new, old) for new, old in enumerate(places, 1) if old}


def edits(scop, proteins, options, scratch):
    database, chance = Database(options.out / "database"), random.Random(0)
    model, parents = load_model(database.model), drawn((p for p in proteins if len(p.sequence) <= 1000), 100)
    print("| ten residues | parent first | kept residues matched to themselves | in the worst protein |")
    print("|---|--:|--:|--:|")
    for kind in ("cut", "inserted"):
        children, kept = zip(*(edited(parent, kind, chance) for parent in parents), strict=True)
        hits = search(children, database, model, max_hits=1, max_evalue=len(database))
        best = {hit.query: hit for hit in hits.itertuples()}
        found = {name: set(matched_positions(hit)) for name, hit in best.items() if hit.target == name}
        right = [len(found.get(child.id, set()) & places) for child, places in zip(children, kept, strict=True)]
        worst = min(count / len(places) for count, places in zip(right, kept, strict=True))
        print(f"| {kind} | {len(found)} | {sum(right) / sum(map(len, kept)):.1%} | {worst:.1%} |", flush=True)


def rigid(scop, proteins, options, scratch):
    """The unrelated protein is the next in length, since length alone would otherwise tell the two apart."""
    model = load_model("esm2_t12_35M_UR50D")
    one_of_each_fold = {scop.fold(p.id): p for p in proteins if 100 <= len(p.sequence) <= 150}
    parents = sorted(drawn(one_of_each_fold.values(), 31), key=lambda protein: len(protein.sequence))
    children = [Protein(parent.id, parent.sequence[1:]) for parent in parents[:-1]]
    whole, cut = (model(some, [8])[8] for some in (parents, children))
    print("| median | without its first residue | an unrelated protein |\n|---|--:|--:|")
    for distance in (F.shape_distance, F.elastic_distance):
        medians = " | ".join(f"{distance(whole[:-1], others).median():.2f}" for others in (cut, whole[1:]))
        print(f"| {distance.__name__} | {medians} |")


def joined_chains(proteins, count):
    """Chains of which SCOP40 has three or more domains, and those domains. They are joined in their numbers' order."""
    by_chain = defaultdict(list)
    for protein in sorted(proteins, key=lambda protein: protein.id):
        if re.fullmatch(r"d\w{5}\d", protein.id):
            by_chain[protein.id[:6]].append(protein)
    sequences = {name: "".join(part.sequence for part in parts) for name, parts in by_chain.items() if len(parts) > 2}
    names = drawn((name for name, sequence in sequences.items() if len(sequence) <= 1000), count)
    return [Protein(name, sequences[name]) for name in names], {name: by_chain[name] for name in names}


def chains(scop, proteins, options, scratch):
    def superfamily(name):
        return scop.groups[name][1]

    database, (whole, parts) = Database(options.out / "database"), joined_chains(proteins, 60)
    domains, members = [part for some in parts.values() for part in some], defaultdict(list)
    for protein in proteins:
        if protein.id[:6] not in parts:
            members[superfamily(protein.id)].append(protein)
    relatives = [drawn(members[name], 1)[0] for name in sorted({superfamily(p.id) for p in domains}) if members[name]]
    write_store(scratch / "store", load_model(database.model), [*whole, *domains, *relatives], [database.layer])
    store = load_model(scratch / "store")
    holds = {p.id: {superfamily(p.id)} for p in proteins} | {n: {superfamily(p.id) for p in parts[n]} for n in parts}

    print(f"| {len(relatives)} relatives against | the best hit has their superfamily | and p < 1e-4 |\n|---|--:|--:|")
    for name, targets, free in (
        ("the domains", domains, False),
        ("chains", whole, False),
        ("chains, free ends", whole, True),
    ):
        best = search(relatives, targets, store, max_hits=1, max_evalue=len(targets), free_ends=free)
        right = best[[superfamily(hit.query) in holds[hit.target] for hit in best.itertuples()]]
        print(f"| {name} | {len(right) / len(relatives):.0%} | {(right.pvalue < 1e-4).sum() / len(relatives):.0%} |")

    whole = whole[:30]
    domains = [part for chain in whole for part in parts[chain.id]]
    print(f"\n| against SCOP40, of {len(domains)} domains | found itself | found a relative |\n|---|--:|--:|")
    for name, queries, free in (
        ("each alone", domains, False),
        ("chains", whole, False),
        ("chains, free ends", whole, True),
    ):
        hits = search(queries, database, store, max_evalue=SIGNIFICANT, free_ends=free)
        itself = {hit.target for hit in hits.itertuples() if hit.target.startswith(hit.query)}
        others = {
            (hit.query[:6], superfamily(hit.target)) for hit in hits.itertuples() if hit.target[:6] != hit.query[:6]
        }
        related = sum((domain.id[:6], superfamily(domain.id)) in others for domain in domains)
        print(f"| {name} | {len(itself) / len(domains):.0%} | {related / len(domains):.0%} |", flush=True)


def subset(scop, proteins, options, scratch):
    """From each of some superfamilies, two short domains of up to three families, and one of another superfamily."""
    short, families = [p for p in proteins if len(p.sequence) <= 160], defaultdict(lambda: defaultdict(list))
    for protein in short:
        family, superfamily, _ = scop.groups[protein.id]
        families[superfamily][family].append(protein)
    chosen = {}
    for name in drawn(families, len(families)):
        own = [protein for family in list(families[name].values())[:3] for protein in family[:2]]
        others = [p for p in short if scop.fold(p.id) == scop.fold(own[0].id) and scop.groups[p.id][1] != name]
        if others and len(own) > min(len(families[name]), 3) > 1 and len(chosen) < options.targets:
            chosen |= {protein.id: protein for protein in (*own, others[0])}
    write_fasta(options.out / "subset.fasta", chosen.values())
    (options.out / "subset.tsv").write_text("".join(f"{name}\t{scop.groups[name][0]}\n" for name in chosen))
    print(f"{len(chosen)} domains, {sum(len(p.sequence) for p in chosen.values()):,} residues")


def main():
    checks = {check.__name__: check for check in (calibration, edits, rigid, chains, subset)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    for name in ("sequences", "labels", "store"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--targets", type=int, default=1000, help="for calibration and subset (default: %(default)s)")
    parser.add_argument("--free-ends", action="store_true", help="for calibration")
    options = parser.parse_args()
    proteins = [Protein(p.id, p.sequence[:1022]) for p in read_proteins(options.sequences)]  # as with --long cut
    with tempfile.TemporaryDirectory() as scratch:
        checks[options.check](Scop(options.labels), proteins, options, Path(scratch))


if __name__ == "__main__":
    main()
