"""Sequences from FASTA."""

import io
import re
from collections.abc import Iterator
from itertools import count, islice, product
from string import ascii_uppercase
from typing import NamedTuple

from biotite.sequence.io.fasta import FastaFile

MAX_RECORDS = 5_000_000

_THREE_LETTERS = re.compile("(?:ALA|ARG|ASN|ASP|CYS|GLN|GLU|GLY|HIS|ILE|LEU|LYS|MET|PHE|PRO|SER|THR|TRP|TYR|VAL){3,}")


class Record(NamedTuple):
    """``word`` follows the id in the header. ``chains`` has the residues by chain id; a lone chain's id is None."""

    identifier: str
    word: str
    chains: dict[str | None, str]


def _residues(text: str) -> str:
    return text.upper().replace("-", "").replace(".", "").removesuffix("*")


def _letters(number: int) -> list[str]:
    """A to Z, then AA."""
    names = ("".join(name) for size in count(1) for name in product(ascii_uppercase, repeat=size))
    return list(islice(names, number))


def _cut_alignment(row: str, lengths: list[int]) -> list[str]:
    """In A3M, a capital or a dash fills a column, and a small letter is an insertion."""
    columns = re.findall(r"[a-z.]*[^a-z.][a-z.]*", row)
    if len(columns) != sum(lengths):
        raise ValueError(f"its first line gives a complex of {sum(lengths)} residues, but a record has {len(columns)}")
    remaining = iter(columns)
    return ["".join(islice(remaining, length)) for length in lengths]


def fasta_records(text: str) -> Iterator[Record]:
    """Residues come in upper case, without gaps or a closing ``*``. A ``/`` or ``:`` parts the chains of a complex."""
    if text.count("\n>") + text.count("\r>") >= MAX_RECORDS:
        raise ValueError(f"it is over the limit of {MAX_RECORDS:,} records")
    stated = re.match(r"#(\d+(?:,\d+)+)\t", text)  # ColabFold's alignment of a complex gives its chains' lengths
    lengths = [int(length) for length in stated[1].split(",")] if stated else None
    text = re.sub(r"\A#[^\r\n]*", "", text)  # an A3M file's own first line
    first = next((line for line in map(str.strip, io.StringIO(text, newline=None)) if line and line[0] != ";"), "")
    if not first.startswith(">"):
        raise ValueError("it does not begin with a FASTA header, a line that starts with '>'")
    if first.startswith((">P1;", ">F1;")):
        raise ValueError("it is in PIR format, whose description lines FASTA would take for residues")
    designed: list[str] = []
    for number, (header, lines) in enumerate(FastaFile.read_iter(io.StringIO(text, newline=None)), 1):
        identifier, *words = header.split(maxsplit=2) or [f"record_{number}"]
        if listed := re.search(r"designed_chains=\[(.*?)\]", header):  # ProteinMPNN's, also for the records below
            designed = re.findall(r"\w+", listed[1])
        row = "".join(lines.split())
        parts = _cut_alignment(row, lengths) if lengths else re.split("[/:]+", row.strip("/:"))
        ids = [None] if len(parts) == 1 else designed if len(designed) == len(parts) else _letters(len(parts))
        chains: dict[str | None, str] = dict(zip(ids, map(_residues, parts), strict=True))
        present = {name: residues for name, residues in chains.items() if residues}
        yield Record(identifier, words[0] if words else "", present or {None: ""})


def uniprot_names(identifier: str) -> tuple[str, ...]:
    """The accession and the entry name in an id such as ``sp|P69905|HBA_HUMAN``."""
    match = re.fullmatch(r"(?:sp|tr)\|([^|]+)\|([^|]+)", identifier)
    return match.groups() if match else ()


def check_protein(identifier: str, sequence: str) -> None:
    if identifier in ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp"):
        raise ValueError("it is HH-suite's annotation of an alignment, not a protein")
    if _THREE_LETTERS.fullmatch(sequence):
        raise ValueError("it is written in three-letter codes; write one letter for each residue")
    letters = set(sequence.replace("U", "T")) - {"N"}
    if len(sequence) >= 30 and letters == set("ACGT"):
        raise ValueError("it has only the letters of DNA or RNA; translate it first")
