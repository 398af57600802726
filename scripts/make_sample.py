"""Rebuild the built-in sample from the wwPDB entries that three Debian packages ship.

apt-get download python-biopython-doc theseus-examples python3-prody-tests
for package in *.deb; do dpkg -x "$package" unpacked; done
python scripts/make_sample.py unpacked
"""

import gzip
import io
import sys
from pathlib import Path

import numpy as np
from biotite.structure import filter_amino_acids
from biotite.structure.io import pdb, pdbx

SAMPLE = Path(__file__).parents[1] / "torchshape" / "proteins" / "sample"

# label: (entry, chain, file in the packages, what it is)
CHAINS = {
    "alpha": [
        ("1A8O", "A", "1A8O.cif.gz", "HIV capsid, C-terminal domain"),
        ("1CIH", "A", "d1cih__.pdb.gz", "cytochrome c"),
        ("1LCD", "A", "1LCD.cif.gz", "lac repressor headpiece"),
        ("2XHE", "B", "2XHE.cif.gz", "syntaxin 1"),
        ("4CUP", "A", "4CUP.cif.gz", "BAZ2B bromodomain"),
        ("7CFN", "G", "7CFN.cif.gz", "G protein gamma subunit"),
        ("7CFN", "R", "7CFN.cif.gz", "bile acid receptor GPBAR"),
        ("7DDO", "A", "7DDO.pdb.gz", "ACE2"),
    ],
    "beta": [
        ("1A0J", "A", "1A0J_A.pdb.gz", "trypsin"),
        ("1S40", "A", "1s40.pdb.gz", "Cdc13 DNA-binding domain"),
        ("6ZU5", "LA0", "mmcif_6zu5.cif", "ribosomal protein uL2"),
        ("6ZU5", "LFF", "mmcif_6zu5.cif", "ribosomal protein eL33"),
        ("7CFN", "B", "7CFN.cif.gz", "G protein beta subunit"),
        ("7CFN", "N", "7CFN.cif.gz", "nanobody 35"),
        ("7DDO", "C", "7DDO.pdb.gz", "coronavirus spike, receptor-binding domain"),
    ],
    "alpha-beta": [
        ("1A7G", "E", "1A7G.cif.gz", "papillomavirus E2 DNA-binding domain"),
        ("1UBI", "A", "pdb1ubi.pdb", "ubiquitin"),
        ("2OFG", "X", "2OFG.cif.gz", "zinc-transporting ATPase, N-terminal domain"),
        ("3HSY", "B", "pdb3hsy.pdb", "glutamate receptor 2, N-terminal domain"),
        ("3MHT", "A", "pdb3mht.pdb", "HhaI methyltransferase"),
        ("6LDH", "A", "6ldh_A.pdb.gz", "lactate dehydrogenase"),
        ("6ZU5", "LH0", "mmcif_6zu5.cif", "ribosomal protein uL6"),
    ],
    "small": [
        ("1ADZ", "A", "1adz.pdb.gz", "Kunitz domain of tissue factor pathway inhibitor"),
        ("1AS5", "A", "1AS5.cif.gz", "conotoxin"),
        ("1EJG", "A", "pdb1ejg.pdb", "crambin"),
        ("2SDF", "A", "2sdf.pdb.gz", "stromal cell-derived factor 1"),
        ("6ZU5", "LJJ", "mmcif_6zu5.cif", "ribosomal protein eL37"),
    ],
}

CREDIT = """# The built-in sample

Backbone atoms (N, CA, C, O) of the first model of these wwPDB entries. The coordinates are the work of each
entry's depositors and are in the public domain (CC0); `https://doi.org/10.2210/pdbXXXX/pdb` names the authors
of entry XXXX. They were taken from Debian's python-biopython-doc, theseus-examples and python3-prody-tests by
`scripts/make_sample.py`. The four classes are model-labelled by overall fold, and are not SCOP's.

| entry | chain | class | protein |
|---|---|---|---|
"""


def backbone(path: Path, chain: str) -> str:
    text = io.StringIO((gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode())
    if ".cif" in path.suffixes:
        atoms = pdbx.get_structure(pdbx.CIFFile.read(text), model=1, use_author_fields=True)
    else:
        atoms = pdb.PDBFile.read(text).get_structure(model=1)
    atoms = atoms[np.isin(atoms.chain_id, [chain, ""]) & filter_amino_acids(atoms)]
    atoms = atoms[np.isin(atoms.atom_name, ["N", "CA", "C", "O"])]
    atoms.chain_id[:], atoms.box = chain if len(chain) == 1 else "A", None
    file = pdb.PDBFile()
    file.set_structure(atoms)
    return "\n".join(line.rstrip() for line in file.lines) + "\nEND\n"


def main(unpacked: Path) -> None:
    credit = CREDIT
    for label, chains in CHAINS.items():
        folder = SAMPLE / "chains" / label
        folder.mkdir(parents=True, exist_ok=True)
        for entry, chain, name, what in chains:
            text = backbone(min(unpacked.rglob(name)), chain)
            (folder / f"{entry}_{chain}.pdb.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            credit += f"| {entry} | {chain} | {label} | {what} |\n"
    (SAMPLE / "SOURCES.md").write_text(credit)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
