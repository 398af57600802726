"""Save a model's embeddings in a folder (a store), which other commands take as --model without running it again."""

import argparse
from pathlib import Path

import torch

from .._core.ranks import global_rank
from .input_options import add_input_arguments, read_input
from .model_options import add_model_arguments, runner_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder to save the embeddings in (a store); if it exists, only what it lacks is computed",
    )


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..proteins.embed import write_store

    if len(arguments.model or ()) > 1:
        raise ValueError("a store holds one model: run embed once for each, with its own --out")
    if any(Path(name).resolve() == arguments.out.resolve() for name in arguments.model or ()):
        raise ValueError(f"--model and --out are both {arguments.out}; give the store a name of its own")
    proteins, _ = read_input(arguments)
    (job,) = runner_of(arguments, device).each(proteins, lambda job: job)
    added = write_store(arguments.out, job.model, job.proteins, job.layers, batch_tokens=job.batch_tokens)
    if global_rank() == 0:
        print(f"{arguments.out} holds {len(job.proteins):,} proteins embedded by {job.name}; {added:,} were computed")
