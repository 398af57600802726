"""The arguments that the studies of intrinsic dimension share."""

import argparse
from typing import Any

from .model_options import add_model_arguments
from .output_options import add_output_arguments
from .parsing import add_count


def add_dimension_arguments(parser: argparse.ArgumentParser, *, umap: bool) -> None:
    add_model_arguments(parser, default_layers="last")
    add_output_arguments(parser)
    add_count(parser, "--pairs", 10_000, "the most pairs in an IdCor, whose time grows with their square")
    add_count(parser, "--permutations", 100, "shuffles in each IdCor's test")
    if umap:
        parser.add_argument("--no-umap", dest="umap", action="store_false", help="leave out the UMAPs")


def options_of(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("pairs", "permutations", "seed", *names)}


def idcor_settings(given: argparse.Namespace) -> dict[str, object]:
    return {"IdCor": f"standardized features; at most {given.pairs:,} pairs; {given.permutations:,} shuffles"}
