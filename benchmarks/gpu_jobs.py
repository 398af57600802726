"""What gpu.py measures. The input is seeded on the CPU, so that every card gets the same."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from inputs import Seeded
from measure import machine, run_on
from peak import medians

import torchshape.functional as F
from torchshape._core.devices import CPU, backend, default_device, has_float64, make_current, moved_to
from torchshape._core.ranks import local_device

WIDTH, SMALL_WIDTH = 1280, 48
DATA = Seeded(CPU)


class Refused(Exception):
    """Its text says all there is to say."""


class Job(NamedTuple):
    """``make(count, width)`` gives the arguments of ``call``. On ``few`` items, its answer is held to the CPU's."""

    title: str
    count: int
    few: int
    make: Callable
    call: Callable
    tolerance: float = 1e-4
    goal: str = ""

    def sizes(self, small):
        return (self.few, SMALL_WIDTH) if small else (self.count, WIDTH)


def curves(count, width):
    return [DATA.curves(count, width)]


def two_layers(count, width):
    return [DATA.curves(count, width, seed) for seed in (0, 1)]


def with_structures(count, width):
    return [DATA.curves(count, width), DATA.curves(count, 3)]


def points(count, width):
    return [DATA.points(count, width)]


def pairs(count, width):
    return [DATA.points(count, width, seed) for seed in (0, 1)]


def shape_space(curves):
    return torch.stack(F.shape_space(curves)[:2])


def idcor(x, y):
    return torch.stack(F.idcor(x, y)[:3])


def distance_gradient(a, b):
    a = [curve.detach().requires_grad_() for curve in a]
    return torch.cat(torch.autograd.grad(F.shape_distance(a, b).sum(), a)).norm()


# The tolerances are those of the manual. The last job may take all the time that is left.
JOBS = [
    Job("a shape space of {:,} proteins", 1032, 6, curves, shape_space, 1e-2, "3 s"),
    Job("IdCor of {:,} pairs, 100 shuffles", 25_170, 400, pairs, idcor, 1e-2, "2 s"),
    Job("TwoNN of {:,} points", 25_170, 1000, points, F.twonn, 5e-3),
    Job("all shape distances of {:,} proteins", 100, 4, curves, F.pairwise_shape_distance),
    Job("the gradient of {:,} shape distances", 32, 2, two_layers, distance_gradient, 1e-2),
    Job("all elastic distances of {:,} proteins", 100, 3, curves, F.pairwise_elastic_distance),
    Job("the filtration of {:,} proteins", 1032, 4, with_structures, F.filtration_moment, 1e-3),
    Job("CKA of {:,} pairs", 25_170, 3000, pairs, F.cka),
    Job("SVCCA of {:,} pairs", 25_170, 3000, pairs, F.svcca),
    Job("distance correlation of {:,} pairs", 10_000, 500, pairs, F.distance_correlation),
    Job("TwoNN of {:,} points", 250_000, 2000, points, F.twonn, 5e-3),
    Job("TwoNN of {:,} points", 1_000_000, 3000, points, F.twonn, 5e-3, "30 s"),
]


def describe(device):
    if device.type == "cpu":
        return f"No GPU: {machine(device)}"
    module = backend(device)
    card = module.get_device_name(device) if hasattr(module, "get_device_name") else f"The {device.type} device"
    lacking = "" if has_float64(device) else ". It has no float64, so the CPU does the measuring"
    return f"{card}, beside {machine(CPU)}{lacking}"


def plan(name, small):
    """The device, a line that names it, and the title of each job."""
    if name is None and default_device() == CPU and not small:
        raise Refused("torch finds no GPU here. Try --small, which runs on the CPU")
    try:
        device = local_device(name or default_device())
    except ValueError as error:
        raise Refused(error) from None
    titles = [job.title.format(job.sizes(small)[0]) for job in JOBS]
    return str(device), f"{describe(device)}. D = {SMALL_WIDTH if small else WIDTH:,} throughout.", titles


def answer(job, arguments):
    """Reading it waits for the device to finish."""
    found = job.call(*arguments).cpu()
    if not found.isfinite().all():
        raise Refused("its answer is not finite")
    return found


def difference_from_cpu(job, arguments, device):
    """Answers above 1 are compared relatively."""
    expected, found = answer(job, arguments), answer(job, moved_to(arguments, device))
    difference = float(((found - expected).abs() / expected.abs().clamp(min=1)).max())
    if difference > job.tolerance:
        raise Refused(f"its answer differs from the CPU's by {difference:.0e}")
    return difference


def measure(number, name, small):
    """The cells of a job's row. The comparison with the CPU is also the warm-up."""
    job, device = JOBS[number], torch.device(name)
    make_current(device)
    count, width = job.sizes(small)
    difference = difference_from_cpu(job, job.make(job.few, width), device)
    work = partial(answer, job, moved_to(job.make(count, width), device))
    seconds, peak, _ = medians(work, partial(run_on, device), repeats=1 if small else 3, enough=5)
    time = f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
    memory = f"{peak / 2**20:,.0f} MB" if device.type in ("cpu", "cuda") else ""
    return [time, memory, "" if small else job.goal, f"{difference:.0e}" if difference else "0"]
