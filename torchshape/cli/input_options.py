"""The arguments that say which proteins to read."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import check_count
from .._core.ranks import global_rank

if TYPE_CHECKING:
    from ..proteins.files import Skipped
    from ..proteins.protein import Protein

_WRITTEN = {".csv", ".html", ".json", ".png", ".safetensors"}
_WRITTEN_NAMES = {"hits.tsv", "alignments.txt"}


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="PDB, mmCIF, BinaryCIF or FASTA files, gzipped or not, or folders of them; the name of a sub-folder is "
        "the label of the proteins in it (default: a built-in sample)",
    )
    parser.add_argument(
        "--chain",
        action="append",
        metavar="ID",
        help="a chain's id, several as in A,B, or all (default: the first protein chain of each structure or complex)",
    )
    parser.add_argument(
        "--exclude-breaks",
        action="store_true",
        help="leave out chains that have breaks, which are gaps in the backbone where residues are missing",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="a CSV or TSV file with a column of protein ids and a column of labels (classes or numbers), or SCOPe's "
        "dir.cla file",
    )
    parser.add_argument(
        "--label-column", metavar="HEADING", help="the column of --labels that holds the labels, if several could"
    )
    parser.add_argument(
        "--group-column",
        metavar="HEADING",
        help="the column of --labels that says which proteins are relatives, so that the label score never learns "
        "from one and tests on another (default: a column headed group, cluster or family)",
    )
    parser.add_argument(
        "--scop-level",
        choices=("class", "fold", "superfamily", "family"),
        default="class",
        help="how much of a SCOP classification such as a.1.1.1 is the label (default: %(default)s)",
    )
    parser.add_argument("--sample", type=int, metavar="N", help="use only N of the proteins, chosen at random")


def input_settings(arguments: argparse.Namespace) -> dict[str, object]:
    """What was asked for and, after ``read_input``, what was found."""
    return {
        "input": ", ".join(map(str, arguments.paths)) or "the built-in sample of wwPDB chains",
        **({} if arguments.chain is None else {"chain": ",".join(arguments.chain)}),
        **getattr(arguments, "input_found", {}),
    }


def _is_output(file: Path, out: Path | None) -> bool:
    """By ending too, so that ``--out`` hides no protein, wherever it points."""
    is_ours = file.suffix in _WRITTEN or file.name in _WRITTEN_NAMES
    return out is not None and is_ours and Path(os.path.realpath(file)).is_relative_to(out.resolve())


def _select(proteins: "list[Protein]", arguments: argparse.Namespace) -> "tuple[list[Protein], dict[str, str]]":
    from ..proteins.sampling import draw

    found, ids = {}, {protein.id for protein in proteins}
    if repeats := [protein.id for protein in proteins if protein.id.rpartition("#")[0] in ids]:
        found["repeated ids"] = f"{len(repeats):,} numbered to tell them apart, such as {repeats[0]}"
    if arguments.exclude_breaks:
        total, proteins = len(proteins), [protein for protein in proteins if not protein.breaks]
        found["chains with breaks"] = f"{total - len(proteins):,} of {total:,}, excluded"
        if not proteins:
            raise ValueError("every chain has breaks, so --exclude-breaks leaves none")
    if arguments.sample is not None:
        total, seed = len(proteins), getattr(arguments, "seed", 0)
        # Which of two repeats is numbered depends on their order.
        proteins = draw(proteins, arguments.sample, seed, lambda p: f"{p.id.partition('#')[0]} {p.sequence}")
        found["sample"] = f"{len(proteins):,} of {total:,} proteins, seed {seed}"
    if not arguments.exclude_breaks and (chains := [protein for protein in proteins if protein.ca is not None]):
        found["chains with breaks"] = f"{sum(protein.breaks > 0 for protein in chains):,} of {len(chains):,}, kept"
    labels = {label for p in proteins for label in p.residue_labels or [p.label]} - {None}
    if labels or arguments.labels:
        source = arguments.labels or "sub-folders or ASTRAL headers"
        unlabelled = sum(not (p.label or p.residue_labels) for p in proteins)
        found["labels"] = (
            f"{len(labels):,} different, from {source}; {unlabelled:,} of {len(proteins):,} proteins have none"
        )
    return proteins, found


def _say(lines: list[str]) -> None:
    if global_rank() == 0:
        sys.stderr.writelines(f"{line}\n" for line in lines)


def read_input(arguments: argparse.Namespace) -> "tuple[list[Protein], list[Skipped]]":
    from ..proteins.files import SAMPLE, scan
    from ..proteins.labels import Labelling
    from ..proteins.progress import progress

    if arguments.sample is not None:
        check_count("--sample", arguments.sample)
    for path in arguments.paths if arguments.chain else ():
        if len(str(path)) <= 2 and not path.exists():
            raise ValueError(
                f"{path} does not exist; if it is a chain, write --chain {arguments.chain[-1].rstrip(',')},{path}"
            )
    proteins, skipped = scan(
        arguments.paths or [SAMPLE],
        lambda files: progress(files, desc="reading", unit=" files"),
        chain=arguments.chain,
        labelling=Labelling(arguments.labels, arguments.label_column, arguments.group_column, arguments.scop_level),
        ignore=lambda file: _is_output(file, getattr(arguments, "out", None)),
    )
    _say([f"skipped {source}: {reason}" for source, reason in skipped])
    if not proteins:
        raise ValueError(f"no protein could be read ({len(skipped)} skipped)")
    proteins, arguments.input_found = _select(proteins, arguments)
    _say([f"{name}: {value}" for name, value in arguments.input_found.items()])
    return proteins, skipped
