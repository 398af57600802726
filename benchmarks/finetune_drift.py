"""Fine-tune ESM-2 8M in three ways on a mutational scan, and save the checkpoints for ``torchshape drift``.

python benchmarks/finetune_drift.py TABLE.csv --out runs
"""

import argparse
from pathlib import Path

import pandas as pd
import peft
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BASE = "facebook/esm2_t6_8M_UR50D"
STEPS, BATCH = 30, 8
# By name: the learning rate, and whether only LoRA's weights and the head are trained.
RUNS = {"full": (1e-3, False), "lora": (1e-3, True), "gentle": (1e-5, False)}


def finetuned(table, tokenizer, rate, lora):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=1)
    if lora:
        config = peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=8, target_modules=["query", "value"])
        model = peft.get_peft_model(model, config)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], rate)
    model.train()
    for step in range(STEPS):
        rows = table.sample(BATCH, random_state=step)
        batch = tokenizer(list(rows.mutated_sequence), return_tensors="pt", padding=True)
        model(**batch, labels=torch.tensor(rows.DMS_score.to_numpy(), dtype=torch.float32)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="with ProteinGym's columns mutated_sequence and DMS_score")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options = parser.parse_args()
    table, tokenizer = pd.read_csv(options.table), AutoTokenizer.from_pretrained(BASE)
    for name, (rate, lora) in RUNS.items():
        finetuned(table, tokenizer, rate, lora).save_pretrained(options.out / name)
        tokenizer.save_pretrained(options.out / name)
        print(f"saved {options.out / name}")
