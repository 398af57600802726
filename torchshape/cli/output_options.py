"""The arguments and the record that studies share."""

import argparse
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.errors import check_count
from .._core.ranks import global_rank
from .._version import __version__
from .model_options import add_model_arguments
from .parsing import add_count

if TYPE_CHECKING:
    from ..report.files import Record
    from ..studies.runner import Runner


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("torchshape-report"),
        metavar="DIR",
        help="the folder for report.html, the tables and the figures (default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the random seed of samples and shuffles (default: %(default)s)"
    )


def prepare_output(arguments: argparse.Namespace) -> None:
    """Fail now, and not after the work, if the report cannot be written."""
    check_count("--seed", arguments.seed, least=0, most=2**32 - 1)
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=arguments.out).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {arguments.out}: {error.strerror}") from None


def report(
    write: "Callable[[Record], str]",
    arguments: argparse.Namespace,
    runner: "Runner",
    lead: str,
    skipped: Sequence[Any],
    settings: Mapping[str, object],
) -> None:
    """Have the first process ``write`` the report, with all that is known of the run, and print what that returns."""
    from ..report.files import Record

    models = [name + (f" (revision {revision:.12})" if revision else "") for name, revision in runner.revisions.items()]
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    settings = {
        "models": ", ".join(models),
        "layers": ", ".join(map(str, runner.layers or ["all"])),
        **settings,
        "seed": arguments.seed,
        "device": runner.device,
        "precision": arguments.dtype or "each model's own",
        "versions": f"torchshape {__version__}, {versions}",
    }
    if global_rank() == 0:
        print(write(Record(arguments.out, lead, runner.notes, [*skipped, *runner.skipped], settings)))


def add_dimension_arguments(parser: argparse.ArgumentParser, *, umap: bool) -> None:
    add_model_arguments(parser, default_layers="last")
    add_output_arguments(parser)
    add_count(
        parser,
        "--pairs",
        10_000,
        "estimate each IdCor (what two sets of embeddings share) from at most N pairs; twice as many take four times "
        "as long",
    )
    add_count(parser, "--permutations", 100, "how many random shuffles give each IdCor its null and p-value")
    if umap:
        parser.add_argument(
            "--no-umap", dest="umap", action="store_false", help="leave out the UMAPs, the 2D maps of the embeddings"
        )


def options_of(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("pairs", "permutations", "seed", *names)}


def idcor_settings(given: argparse.Namespace) -> dict[str, object]:
    return {"IdCor": f"standardized features; at most {given.pairs:,} pairs; {given.permutations:,} shuffles"}
