"""Find each query's likely homologues in a database, by the elastic distance between their embeddings."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .._core.errors import check_count
from .input_options import add_input_arguments, input_settings, read_input
from .model_options import add_model_arguments, runner_of
from .output_options import add_output_arguments, prepare_output, report

if TYPE_CHECKING:
    from ..proteins.files import Skipped
    from ..proteins.protein import Protein
    from ..search.database import Database
    from ..search.ranking import Settings

# The options for labels are about the database, so the queries and the background are read without them.
_NO_LABELS = {"labels": None, "label_column": None, "group_column": None, "scop_level": "class"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(
        parser, "one, at two thirds of the model's depth", "a prepared database's own, or else esm2_t12_35M_UR50D"
    )
    parser.set_defaults(default_layers=None)
    add_output_arguments(parser)
    add = parser.add_argument_group("the database", "PATH gives the queries. --labels is the database's.").add_argument
    about = "the proteins to search, in any form that PATH takes, or a prepared database"
    add("--against", type=Path, nargs="+", action="extend", required=True, metavar="PATH", help=about)
    add("--database", type=Path, metavar="DIR", help="where to keep it once prepared (default: the cache in --out)")
    add("--background", type=Path, metavar="PATH", help="diverse proteins, for the E-values (default: the database's)")
    group = parser.add_argument_group("the search")
    add, reach = group.add_argument, group.add_mutually_exclusive_group().add_argument
    reach("--shortlist", type=int, default=300, metavar="N", help="targets to align with each query (default: 300)")
    reach("--exhaustive", action="store_true", help="align each query with every target")
    add("--free-ends", action="store_true", help="look for the shorter protein within the longer, as for domains")
    add("--max-hits", type=int, default=300, metavar="N", help="the most hits of a query (default: %(default)s)")
    add("--max-evalue", type=float, default=10.0, metavar="E", help="the worst hit to keep (default: %(default)s)")
    add("--skip-self", action="store_true", help="leave out hits that have the query's own id")
    add("--alignments", action="store_true", help="also write the alignments as text")


def _settings(arguments: argparse.Namespace) -> "Settings":
    from ..search.ranking import Settings

    check_count("--shortlist", arguments.shortlist)
    check_count("--max-hits", arguments.max_hits)
    if not arguments.max_evalue > 0:
        raise ValueError(f"--max-evalue must be above 0, got {arguments.max_evalue}")
    if len(arguments.model or ()) > 1:
        raise ValueError(f"a search uses one model, and --model was given {len(arguments.model)} times")
    if not arguments.paths and len(arguments.against) > 1:
        raise ValueError("--against took all the paths that follow it; give the queries first")
    shortlist = None if arguments.exhaustive else arguments.shortlist
    return Settings(shortlist, arguments.max_hits, arguments.max_evalue, arguments.free_ends, arguments.skip_self)


def _read(arguments: argparse.Namespace, **changes: Any) -> "tuple[list[Protein], list[Skipped], dict[str, object]]":
    side = argparse.Namespace(**vars(arguments) | changes)
    return *read_input(side), input_settings(side)


def _prepared(arguments: argparse.Namespace) -> "Database | None":
    """The database that ``--against`` names, if it is one."""
    from ..proteins.labels import Labelling, with_labels
    from ..proteins.protein import Protein
    from ..search.database import Database, is_database

    for path in arguments.against:
        if (path / "hits.tsv").is_file() and (path / "report.html").is_file():
            raise ValueError(
                f"{path} holds a search's results, and is no database; to search the same proteins again without "
                "embedding them anew, keep them with --database DIR and then give --against DIR"
            )
    if not any(map(is_database, arguments.against)):
        return None
    if len(arguments.against) > 1:
        raise ValueError("a prepared database is searched alone: give --against no other path")
    for flag in ("database", "background"):
        if getattr(arguments, flag):
            raise ValueError(f"--{flag} is for preparing a database, and {arguments.against[0]} is prepared already")
    database = Database(arguments.against[0])
    labelling = Labelling(arguments.labels, arguments.label_column, arguments.group_column, arguments.scop_level)
    if labelling != Labelling():
        proteins = [Protein(name, sequence) for name, sequence in zip(database.ids, database.sequences, strict=True)]
        labelled = with_labels(proteins, [[name] for name in database.ids], labelling)
        database.labels = [protein.label for protein in labelled]
    return database


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.search import describe_search, search_settings, write_search_report
    from ..search.hits import default_model, run_search

    settings, database = _settings(arguments), _prepared(arguments)
    queries, skipped, recorded = _read(arguments, **_NO_LABELS)
    targets: list[Protein] = []
    background = None
    if database is None:
        targets, unread, _ = _read(arguments, paths=arguments.against, sample=None)
        skipped += unread
    if arguments.background:
        background, unread, _ = _read(arguments, paths=[arguments.background], sample=None, **_NO_LABELS)
        skipped += unread
    prepare_output(arguments)
    against = targets if database is None else database
    arguments.model = arguments.model or [default_model(against)]
    runner = runner_of(arguments, device)
    found = run_search(runner, queries, against, settings, background, arguments.database)
    recorded |= {"against": ", ".join(map(str, arguments.against)), **search_settings(found, settings)}
    write = partial(write_search_report, found=found, alignments=arguments.alignments)
    report(write, arguments, runner, describe_search(found), skipped, recorded)
