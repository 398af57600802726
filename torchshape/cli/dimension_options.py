"""The arguments and the record that the studies of intrinsic dimension share."""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .model_options import Job, add_model_arguments, jobs
from .output_options import add_output_arguments, run_settings

if TYPE_CHECKING:
    from ..proteins.files import Skipped
    from ..proteins.models.base import ProteinModel
    from ..proteins.protein import Protein


def _layer(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def add_count(parser: argparse.ArgumentParser, flag: str, default: int, about: str) -> None:
    parser.add_argument(flag, type=int, default=default, metavar="N", help=f"{about} (default: %(default)s)")


def add_dimension_arguments(parser: argparse.ArgumentParser, *, umap: bool) -> None:
    add_model_arguments(parser)
    add_output_arguments(parser)
    parser.add_argument(
        "--layer",
        type=_layer,
        action="append",
        help="a number, -2 for the last but one, or a name; repeatable (default: each model's outputs)",
    )
    add_count(parser, "--pairs", 10_000, "the most pairs in an IdCor, whose time grows with their square")
    add_count(parser, "--permutations", 100, "shuffles in each IdCor's test")
    if umap:
        parser.add_argument("--no-umap", dest="umap", action="store_false", help="leave out the UMAPs")


def options_of(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("pairs", "permutations", "seed", *names)}


class Record:
    """What the report says about the input and about the models, gathered as they are run."""

    def __init__(self, arguments: argparse.Namespace, device: torch.device, skipped: "Iterable[Skipped]") -> None:
        self.arguments, self.device, self.skipped = arguments, device, list(skipped)
        self.notes: list[str] = []
        self.models: list[str] = []

    def runs(self, proteins: "Sequence[Protein]") -> "Iterator[tuple[ProteinModel, list[Any]]]":
        return map(self._noted, jobs(self.arguments, proteins, self.device))

    def _noted(self, job: Job) -> "tuple[ProteinModel, list[Any]]":
        self.skipped += job.skipped
        self.notes += job.notes
        self.models.append(f"{job.model.name} (revision {job.model.revision!s:.12})")
        return job.model, job.proteins

    def settings(self, own: dict[str, object]) -> dict[str, object]:
        given = self.arguments
        shared = {
            "models": ", ".join(self.models),
            "layer": "each model's outputs" if given.layer is None else ", ".join(map(str, given.layer)),
            "IdCor": f"standardized features; at most {given.pairs:,} pairs; {given.permutations:,} shuffles",
        }
        return own | shared | run_settings(given, self.device)
