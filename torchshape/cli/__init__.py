"""The ``torchshape`` command. Each module here holds one sub-command's arguments, or those that several share."""

import argparse
import sys
from collections.abc import Sequence

import torch

from .._core.errors import MemoryBudgetError, import_extra
from .._core.memory import memory_budget
from .._core.ranks import launched
from .._version import __version__
from . import compare, context, drift, embed, fetch, layers, mutants, residues, search, similarity
from .parsing import SingleValue, parse

_COMMANDS = (layers, drift, residues, compare, context, mutants, similarity, search, embed, fetch)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torchshape", description="The geometry of hidden representations.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=about, description=about)
        command.set_defaults(run=module.run)
        command.register("action", None, SingleValue)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(_parser(), sys.argv[1:] if argv is None else argv)
        for name in ("biotite", "matplotlib", "pandas", "tqdm"):
            import_extra(name, "proteins")
        with launched(getattr(arguments, "device", "cpu")) as device, memory_budget(getattr(arguments, "memory", None)):
            arguments.run(arguments, device)
    except (ImportError, MemoryBudgetError, OSError, ValueError) as error:
        print(f"torchshape: error: {error}", file=sys.stderr)
        return 1
    except torch.OutOfMemoryError:
        print(
            "torchshape: error: the GPU ran out of memory; lower --batch-tokens, or use --device cpu", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
