"""Time and memory on large seeded input. gpu.py has the sizes for a GPU."""

import argparse
from functools import partial

import torch
from inputs import Seeded
from measure import default_device, machine, run_on

import torchshape.functional as F


def show(work, call, device):
    seconds, peak, result = run_on(device, call)
    print(f"| {work} | {seconds:.3g} s | {peak / 2**20:,.0f} MB |", flush=True)
    return seconds, result


def twonn(data, count, width):
    show(f"TwoNN, {count:,} points, D = {width:,}", partial(F.twonn, data.points(count, width)), data.device)


def idcor(data, count, width):
    x, y = (data.points(count, width, seed) for seed in (0, 1))
    show(f"IdCor, 100 shuffles, {count:,} pairs, D = {width:,} each", partial(F.idcor, x, y), data.device)


def karcher(data, width):
    """Each set has the same lengths, so that only the count grows."""
    for count in (100, 300, 1000):
        curves = [curve for seed in range(count // 100) for curve in data.curves(100, width, seed)]
        show(f"Karcher mean, {count:,} curves, D = {width:,}", partial(F.karcher_mean, curves), data.device)


JOBS = {
    "twonn": partial(twonn, count=250_000, width=320),
    "idcor": partial(idcor, count=50_000, width=1280),
    "karcher": partial(karcher, width=320),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS)
    parser.add_argument("--device", type=torch.device, default=default_device())
    options = parser.parse_args()
    data = Seeded(options.device)
    F.shape_space(data.curves(5, 320)), F.idcor(*(data.points(1000, 320, seed) for seed in (0, 1)))  # the warm-up
    print(f"{machine(options.device)}\n\n| work | time | peak memory beyond the input |\n|---|---|---|")
    for name in options.only or JOBS:
        JOBS[name](data)
