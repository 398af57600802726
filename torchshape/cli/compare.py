"""Measure the intrinsic dimension of residues, amino acids and proteins, and how much models have in common."""

import argparse
from functools import partial

import torch

from .input_options import add_input_arguments, input_settings, read_input
from .model_options import runner_of
from .output_options import add_dimension_arguments, idcor_settings, options_of, prepare_output, report
from .parsing import add_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_dimension_arguments(parser, umap=True)
    add_count(parser, "--residues", 25_170, "estimate each dimension from at most N residues or proteins")
    parser.add_argument(
        "--amino-acid",
        type=str.upper,
        default="H",
        metavar="LETTER",
        help="models are compared with each other on the residues of this one amino acid, and on whole proteins "
        "(default: %(default)s)",
    )


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.compare import write_compare_report
    from ..report.files import describe
    from ..studies.compare import CompareOptions, compare_findings

    options = CompareOptions(**options_of(arguments, "residues", "amino_acid"))
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    table, points = compare_findings(runner, proteins, options, arguments.umap)
    write = partial(write_compare_report, table=table, points=points, amino_acid=options.amino_acid)
    settings = input_settings(arguments) | {"TwoNN": f"at most {options.residues:,} points"} | idcor_settings(arguments)
    report(write, arguments, runner, describe(proteins, skipped), skipped, settings)
