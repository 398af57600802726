"""The arguments that say which models to run, and where."""

import argparse
import sys
from typing import TYPE_CHECKING

import torch

from .._core.ranks import global_rank
from .parsing import add_count, add_list

if TYPE_CHECKING:
    from ..studies.runner import Runner

_DEFAULT = "esm2_t6_8M_UR50D"


def add_model_arguments(
    parser: argparse.ArgumentParser, default_layers: str | None = None, default_model: str = _DEFAULT
) -> None:
    parser.set_defaults(default_layers=default_layers)
    parser.add_argument(
        "--model",
        action="append",
        help="an ESM-2 name, esmc_300m, esmc_600m, ankh-base, ankh-large, prott5, prostt5, prostt5:3di, esm-if, "
        "proteinmpnn, a Hugging Face id or folder, a LoRA checkpoint's folder, a checkpoint file, a folder written by "
        "torchshape embed, a file or folder of your own embeddings, or FILE.py:FUNCTION that returns a model; repeat "
        f"--model for several (default: {default_model})",
    )
    about = (
        "which layers: numbers, ranges and names, such as 0-5,8,last, or V,E for ProteinMPNN; 0 is the input "
        "embedding, and -2 is the last layer but one"
    )
    add_list(parser, "--layers", "--layer", help=f"{about} (default: {default_layers or 'all'})")
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        help="the precision that every model runs in; the last two halve its memory (default: float32)",
    )
    parser.add_argument(
        "--trust-remote-code",
        action="store_true",
        help="let a Hugging Face model run the Python code that comes with it, which can do whatever you can",
    )
    parser.add_argument(
        "--long",
        choices=("whole", "cut", "skip"),
        default="whole",
        help="what to do with a protein longer than the model was trained on (default: run it whole, with a warning)",
    )
    parser.add_argument(
        "--device", help="such as cpu, cuda, cuda:1, xpu or mps (default: the GPU, unless it is Apple's)"
    )
    add_count(
        parser, "--batch-tokens", 4096, "about how many residues the model runs at once; lower it if memory runs out"
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help="the most memory to plan for, such as 8GB (default: what is free)"
    )


def runner_of(arguments: argparse.Namespace, device: torch.device) -> "Runner":
    from ..proteins.models.registry import Options, as_dtype
    from ..studies.runner import Runner

    told = 0

    def tell(note: str) -> None:
        nonlocal told
        lines = [f"skipped {source}: {reason}" for source, reason in runner.skipped[told:]]
        told = len(runner.skipped)
        if global_rank() == 0:
            print(*lines, f"warning: {note}", sep="\n", file=sys.stderr)

    runner = Runner(
        arguments.model or _DEFAULT,
        arguments.layers or arguments.default_layers,
        device=device,
        batch_tokens=arguments.batch_tokens,
        out=arguments.out,
        long=arguments.long,
        loading=Options(None, as_dtype(arguments.dtype), arguments.trust_remote_code),
        on_sample=getattr(arguments, "paths", None) == [],
        tell=tell,
        quiet=True,
    )
    return runner
