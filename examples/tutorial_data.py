"""Write the tutorial's proteins.fasta and labels.csv: 45 short domains from each of the four main classes of SCOPe.

python examples/tutorial_data.py astral-40.fa
"""

import argparse
import random
from pathlib import Path

from torchshape.proteins import read_proteins

CLASSES = {"a": "all-alpha", "b": "all-beta", "c": "alpha/beta", "d": "alpha+beta"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fasta", help="ASTRAL's sequences, with headers such as >d1dlwa_ a.1.1.1")
parser.add_argument("--labels", help="a table of ids and classifications, if the headers have none")
options = parser.parse_args()

short = [p for p in read_proteins(options.fasta, labels=options.labels) if p.sccs and 50 <= len(p.sequence) <= 150]
records, rows = [], ["id,label,group\n"]
for letter, name in CLASSES.items():
    members = [protein for protein in short if protein.sccs.startswith(letter)]
    for protein in random.Random(0).sample(members, min(45, len(members))):
        superfamily = protein.sccs.rpartition(".")[0]
        records.append(f">{protein.id}\n{protein.sequence}\n")
        rows.append(f"{protein.id},{name},{superfamily}\n")
Path("proteins.fasta").write_text("".join(records))
Path("labels.csv").write_text("".join(rows))
print(f"wrote {len(records)} proteins to proteins.fasta and labels.csv")
