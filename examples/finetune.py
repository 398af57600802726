"""Watch for damage while fine-tuning ESM-2 8M on a table of sequences and scores (ProteinGym's columns by default).

python examples/finetune.py TABLE.csv --out runs
"""

import argparse

import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import torchshape as ts
from torchshape.integrations.transformers import ProbeCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table")
parser.add_argument("--sequence", default="mutated_sequence", help="the column of sequences")
parser.add_argument("--score", default="DMS_score", help="the column to predict")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--rate", type=float, default=5e-5, help="the learning rate; 1e-3 ruins the model")
parser.add_argument("--out", default="runs")
options = parser.parse_args()

name = "facebook/esm2_t6_8M_UR50D"
tokenizer = AutoTokenizer.from_pretrained(name)
table = pd.read_csv(options.table)[[options.sequence, options.score]].dropna().sample(frac=1, random_state=0)
rows = [{**tokenizer(sequence.upper()), "labels": float(score)} for sequence, score in table.to_numpy()]
held_out = len(rows) // 10

trainer = Trainer(
    AutoModelForSequenceClassification.from_pretrained(name, num_labels=1),
    TrainingArguments(options.out, max_steps=options.steps, learning_rate=options.rate, save_strategy="no"),
    train_dataset=rows[held_out:],
    eval_dataset=rows[:held_out],
    processing_class=tokenizer,
)
# Each measured step runs these held-out sequences, and compares their rows with those before training. A rank_ratio
# that falls far below 1 is a layer that collapses. TwoNN and the Fréchet radius can both rise while that happens.
fixed = tokenizer.pad([{"input_ids": row["input_ids"]} for row in rows[: min(held_out, 16)]], return_tensors="pt")
metrics, every = {"rank": ts.EffectiveRank()}, max(1, options.steps // 5)
trainer.add_callback(ProbeCallback(trainer, metrics, layers=[3, 6], every_n_steps=every, drift_batch=fixed))
trainer.train()
print(trainer.evaluate())
