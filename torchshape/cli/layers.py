"""Measure every layer of one or more models on a set of proteins, and write layers.csv, figures and report.html."""

import argparse
from dataclasses import fields
from functools import partial

import torch

from .input_options import add_input_arguments, input_settings, read_input
from .model_options import add_model_arguments, runner_of
from .output_options import add_output_arguments, prepare_output, report
from .parsing import add_count, add_level, add_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(parser)
    add_output_arguments(parser)
    add_list(
        parser,
        "--measure",
        help="with commas between: any of label_score, shapes, nulls, filtration, dimension and idcor (together: "
        "default), of classes, flattened and splines (with those: all), any metric's name such as effective_rank, or "
        "FILE.py:CLASS",
    )
    add_level(parser, "whether a metric that is given by name takes residues or proteins' means")
    add_count(parser, "--permutations", 100, "shuffles in each IdCor's test")
    parser.add_argument(
        "--convention",
        choices=("riemannian", "geomstats"),
        help="of the radius and the effective dimension (default: riemannian)",
    )
    parser.add_argument(
        "--as-published",
        action="store_true",
        help="follow the paper's code: the geomstats convention, and token positions 0 to L - 1 as each curve",
    )
    parser.add_argument(
        "--min-separation",
        type=int,
        default=6,
        metavar="S",
        help="a second filtration leaves out pairs fewer than S apart in the sequence (default: %(default)s)",
    )


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.files import describe
    from ..report.layers import write_layers_report
    from ..studies.layers import layer_tables
    from ..studies.measurements import LayerOptions, measurements_of

    options = LayerOptions(**{field.name: getattr(arguments, field.name) for field in fields(LayerOptions)})
    measurements = measurements_of(arguments.measure or "default", options)
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    tables = layer_tables(runner, proteins, measurements, options)
    write = partial(write_layers_report, tables=tables, measurements=measurements, options=options, proteins=proteins)
    report(write, arguments, runner, describe(proteins, skipped), skipped, input_settings(arguments))
