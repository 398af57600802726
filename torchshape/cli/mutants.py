"""Find which layer best predicts the scores of one protein's mutants, and measure how their embeddings vary."""

import argparse
import sys
from functools import partial
from pathlib import Path

import torch

from .._core.ranks import global_rank
from .model_options import runner_of
from .output_options import add_dimension_arguments, idcor_settings, options_of, prepare_output, report
from .parsing import add_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        type=Path,
        metavar="TABLE",
        help="a CSV or TSV file with a column of mutants, such as A12G or A12G:K30R, and one of their scores",
    )
    parser.add_argument(
        "--wild-type",
        metavar="PATH",
        help="a FASTA or structure file, or the sequence itself (default: from the table's sequences)",
    )
    parser.add_argument(
        "--score", metavar="HEADING", help="the column that holds the scores (default: DMS_score, score or fitness)"
    )
    parser.add_argument(
        "--offset",
        type=int,
        metavar="N",
        help="if the table does not number sites from 1: give 100 if it calls the wild type's first residue 101 "
        "(default: 0, unless the mutants' names fit exactly one other numbering)",
    )
    add_dimension_arguments(parser, umap=True)
    add_count(parser, "--max-mutants", 25_170, "if the table has more mutants, use a random sample of N")


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..proteins.mutants import scan_mutants
    from ..report.mutants import describe_mutants, write_mutants_report
    from ..studies.mutants import MutantsOptions, mutants_findings
    from ..studies.regressor import HIDDEN

    options = MutantsOptions(**options_of(arguments, "max_mutants"))
    mutants, skipped, remarks = scan_mutants(arguments.table, arguments.wild_type, arguments.score, arguments.offset)
    if global_rank() == 0:
        for line in [*(f"skipped {source}: {reason}" for source, reason in skipped), *(f"note: {r}" for r in remarks)]:
            print(line, file=sys.stderr)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    runner.notes += remarks
    table, points = mutants_findings(runner, mutants, options, arguments.umap, all_layers=not arguments.layers)
    own = {
        "input": arguments.table,
        "wild type": arguments.wild_type or "from the table's sequences",
        "scores": arguments.score or "the column DMS_score, score or fitness",
        "mutants": f"at most {options.max_mutants:,}",
        "regressor": f"two layers, ReLU, {HIDDEN} hidden units; it learns the scores from the embeddings, and the "
        "model is not trained; a fifth of the mutants or sites is held out to test it",
    }
    write = partial(write_mutants_report, table=table, points=points)
    report(write, arguments, runner, describe_mutants(mutants, skipped), skipped, own | idcor_settings(arguments))
