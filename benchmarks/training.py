"""What a probe costs a training loop.

overhead: a step of ESM-2 35M on the built-in sample: bare, gathering on all layers, and with the probe off.
flat:     memory and the time of a step over 2,000 steps of a small model, with capped metrics.
"""

import argparse
import resource
import statistics
import sys
import warnings
from contextlib import nullcontext
from functools import partial

import torch
from measure import default_device, machine, seconds
from transformers import AutoModelForMaskedLM, AutoTokenizer, EsmConfig, EsmForMaskedLM

import torchshape as ts
from torchshape.integrations._watch import Watch
from torchshape.proteins import read_proteins


def step(model, optimizer, batch, context):
    with context:
        loss = model(**batch, labels=batch["input_ids"]).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def overhead(device, rounds=5):
    name = "facebook/esm2_t12_35M_UR50D"
    model, tokenizer = (
        AutoModelForMaskedLM.from_pretrained(name).to(device).train(),
        AutoTokenizer.from_pretrained(name),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    metrics = {"id": ts.TwoNN(), "shape": ts.ShapeSpace(), "graph": ts.GraphFiltration()}
    probe = ts.Probe(model, metrics)
    # Batches of like length leave little padding, which only the bare step would pay for.
    proteins = sorted(read_proteins(), key=lambda protein: len(protein.sequence))[1:25]
    totals = {"bare": 0.0, "gathering": 0.0}
    for start in range(0, len(proteins), 4):
        some = proteins[start : start + 4]
        batch = tokenizer([protein.sequence for protein in some], return_tensors="pt", padding=True).to(device)
        times = {"bare": [], "gathering": []}
        for _ in range(1 + rounds):
            probe.set_batch(structures=[protein.ca for protein in some])
            for kind, context in (("bare", nullcontext()), ("gathering", probe)):
                times[kind].append(seconds(partial(step, model, optimizer, batch, context), device)[0])
        for kind, (_, *warm) in times.items():
            totals[kind] += statistics.median(warm) / (len(proteins) / 4)
    # Off, the model has no hooks, and a callback only asks whether the step is due. That is far below a step's noise.
    watch = Watch(metrics, layers=None, every_n_steps=100, side_inputs=None, drift_batch=None, options={})
    asking = seconds(lambda: [watch.is_due(1) for _ in range(100_000)], device)[0] / 100_000
    hooks = sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())
    print(f"bare step: {totals['bare'] * 1e3:.0f} ms")
    print(
        f"gathering on 13 layers: {totals['gathering'] * 1e3:.0f} ms, {totals['gathering'] / totals['bare'] - 1:+.1%}"
    )
    print(f"off: {hooks} hooks left, and {asking * 1e6:.2f} µs to ask whether the step is due")


def peak_megabytes(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def flat(device, steps=2000, window=200):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
    model = EsmForMaskedLM(EsmConfig(vocab_size=33, pad_token_id=1, position_embedding_type="rotary", **sizes)).to(
        device
    )
    optimizer = torch.optim.AdamW(model.parameters())
    metrics = {"id": ts.TwoNN(), "shape": ts.ShapeSpace(), "graph": ts.GraphFiltration()}
    probe, times = ts.Probe(model, metrics | {"cor": ts.Bind(ts.IdCor(), "previous")}, [1, 2]), []
    print("| steps | mean step, ms | peak memory, MB |\n|---|---|---|")
    for number in range(1, steps + 1):
        probe.set_batch(structures=torch.randn(8, 64, 3).cumsum(1))
        batch = {"input_ids": torch.randint(4, 24, (8, 64), device=device)}
        times.append(seconds(partial(step, model, optimizer, batch, probe), device)[0])
        if number % window == 0:
            print(f"| {number} | {statistics.mean(times[-window:]) * 1e3:.1f} | {peak_megabytes(device):.0f} |")
    print(f"state: {sum(tensor.nbytes for tensor in probe.state_dict().values()) / 2**20:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", choices=["overhead", "flat"])
    parser.add_argument("--device", type=torch.device, default=default_device())
    options = parser.parse_args()
    warnings.simplefilter("ignore", ts.GeometryWarning)
    print(machine(options.device))
    {"overhead": overhead, "flat": flat}[options.which](options.device)
