"""Fine-tune ESM-2 8M on the tutorial's classes, with ``-weight * log(effective rank)`` of its last layer in the loss.

python benchmarks/regularizer.py proteins.fasta labels.csv
"""

import argparse
import random

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import torchshape as ts
from torchshape.proteins import read_proteins

BASE = "facebook/esm2_t6_8M_UR50D"
STEPS, BATCH, RATE, RESIDUES, HELD_OUT = 30, 8, 3e-4, 60, 60


def run(proteins, weight, seed):
    """The seed sets the split, the batches and the head's first weights. Both values are of held-out proteins."""
    torch.manual_seed(seed)
    draws, classes = random.Random(seed), sorted({protein.label for protein in proteins})
    proteins = draws.sample(proteins, len(proteins))
    model = AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=len(classes))
    tokenizer = AutoTokenizer.from_pretrained(BASE)

    def batch(some):
        tokens = tokenizer([protein.sequence[:RESIDUES] for protein in some], return_tensors="pt", padding=True)
        return {**tokens, "labels": torch.tensor([classes.index(protein.label) for protein in some])}

    def held_out():
        with ts.Probe(model.eval(), {"rank": ts.EffectiveRank()}, layers=[6]) as probe, torch.no_grad():
            loss = model(**batch(proteins[:HELD_OUT])).loss
        return probe.compute()["layer_6/rank"].item(), loss.item()

    first_rank, first_loss = held_out()
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE)
    with ts.Probe(model, {"rank": ts.EffectiveRank()}, layers=[6], grad=True, accumulate=False) as probe:
        for _ in range(STEPS):
            task = model(**batch(draws.sample(proteins[HELD_OUT:], BATCH))).loss
            (task - weight * probe.last["layer_6/rank"].log()).backward()
            optimizer.step()
            optimizer.zero_grad()
    rank, loss = held_out()
    return {"first_rank": first_rank, "rank": rank, "first_loss": first_loss, "loss": loss}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta")
    parser.add_argument("labels")
    parser.add_argument("--weights", type=float, nargs="+", default=[0, 0.01, 0.1, 1])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    proteins = read_proteins(options.fasta, labels=options.labels)
    rows = [{"weight": w, "seed": s, **run(proteins, w, s)} for w in options.weights for s in options.seeds]
    print(pd.DataFrame(rows).round(2).to_string(index=False))
