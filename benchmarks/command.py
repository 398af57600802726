"""The time and peak memory of a whole ``torchshape layers`` process, beside the model's bare forward passes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from inputs import MODELS
from measure import ROOT, default_device, machine, seconds

from torchshape.proteins import load_model, read_proteins
from torchshape.proteins.models.base import batches
from torchshape.proteins.sampling import draw

_MAIN = "import sys; from torchshape.cli import main; sys.exit(main(sys.argv[1:]))"


def whole_process(checkout, arguments):
    """Seconds, and the peak in GB on Linux, with the torchshape in ``checkout``."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _MAIN, "layers", *map(str, arguments), "--out", folder]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the command failed")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def bare_passes(proteins, name, device):
    model = load_model(name, device)

    @torch.inference_mode()
    def forward(proteins):
        for batch in batches(proteins, 4096):
            model(batch, model.outputs)

    forward(proteins[:3])
    return seconds(lambda: forward(proteins), device)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of structures (default: the built-in sample)")
    parser.add_argument("--sample", type=int, help="use a seeded sample of so many")
    parser.add_argument("--model", default=MODELS[320])
    parser.add_argument("--measure", help="as for the command")
    parser.add_argument("--against", type=Path, help="another checkout of torchshape, to time as well")
    parser.add_argument("--device", type=torch.device, default=default_device())
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments = [options.data.resolve()] if options.data else []
    for name in ("sample", "model", "measure", "device"):
        arguments += [f"--{name}", value] if (value := getattr(options, name)) else []
    print(machine(options.device))
    for checkout in filter(None, [options.against, ROOT]):
        spent, peak = whole_process(checkout, arguments)
        print(f"{checkout.resolve().name}: {spent:.1f} s, {peak:.2f} GB", flush=True)
    if options.data:
        proteins = read_proteins(options.data)
        if options.sample:
            proteins = draw(proteins, options.sample, 0, lambda p: f"{p.id} {p.sequence}")
        bare = bare_passes(proteins, options.model, options.device)
        print(f"{len(proteins):,} proteins' bare passes: {bare:.1f} s; the command takes {spent / bare:.2f} times that")


if __name__ == "__main__":
    main()
