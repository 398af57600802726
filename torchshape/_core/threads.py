"""Blocks of CPU work side by side.

LAPACK gains nothing from a second thread on a matrix of a few hundred rows, and torch factorizes a batch one
matrix at a time. One single-threaded worker for each of torch's threads scales with the cores.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """``process`` is in the key because a fork inherits the pool without its threads."""
    ready = threading.Barrier(size)

    def start(_: int) -> None:
        torch.get_num_threads()  # runs torch's lazy set-up of this thread, which would undo the next line
        torch.set_num_threads(1)
        ready.wait()

    pool = ThreadPoolExecutor(size, thread_name_prefix="torchshape")
    list(pool.map(start, range(size)))
    torch.set_num_threads(size)  # the workers also changed the default for threads to come
    return pool


def _workers(count: int, inputs: Sequence[Tensor]) -> int:
    graph = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if count < 2 or graph or not inputs[0].is_cpu or not torch.backends.openmp.is_available():
        return 1
    return torch.get_num_threads()


def in_parallel(work: Callable[[T], R], items: Iterable[T], inputs: Sequence[Tensor]) -> list[R]:
    """``work`` for each item, on several cores if the ``inputs`` of the work are on the CPU and need no graph.

    The caller waits for all: any torch call of its own would leave its OpenMP threads spinning on the same cores.
    """
    items = list(items)
    size, inference = _workers(len(items), inputs), torch.is_inference_mode_enabled()
    if size < 2:
        return list(map(work, items))

    def run(item: T) -> R:
        with torch.inference_mode(inference), torch.no_grad():
            return work(item)

    futures = [_pool(size, os.getpid()).submit(copy_context().run, run, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:  # after an error, no work may go on behind the caller's back
        wait([future for future in futures if not future.cancel()])


def sum_in_parallel(term: Callable[[T], Tensor], items: Sequence[T], zero: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Each worker keeps one running sum, over a fixed share so that the rounding is the same every time."""
    size = min(_workers(len(items), inputs), max(len(items), 1))
    # Items come sorted by cost. Dealing them back and forth evens out the shares.
    turn = [*range(size), *reversed(range(size))]
    shares = [[item for i, item in enumerate(reversed(items)) if turn[i % len(turn)] == j] for j in range(size)]
    return sum(in_parallel(lambda share: sum(map(term, share), zero), shares, inputs), zero)
