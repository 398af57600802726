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
        help="what to measure, with commas between. 'default' stands for these six: label_score (how well a layer "
        "predicts the labels), shapes (how the curves that proteins trace differ), nulls (the same for random "
        "curves), filtration (whether residues have the neighbours that they have in 3D), dimension (intrinsic "
        "dimension) and idcor (what a layer shares with the one before). 'all' adds classes (shapes by label), "
        "flattened (plain PCA of the curves) and splines (shapes with other ways to draw the curve). You can also "
        "name any metric, such as effective_rank, or your own as FILE.py:CLASS",
    )
    add_level(
        parser,
        "whether a metric that you name in --measure, such as effective_rank, takes the embeddings of single residues "
        "or each protein's mean embedding",
    )
    add_count(parser, "--permutations", 100, "how many random shuffles give each IdCor its null and p-value")
    parser.add_argument(
        "--convention",
        choices=("riemannian", "geomstats"),
        help="how the mean shape and the spread around it are computed: riemannian follows the text of Beshkov and "
        "Malthe-Sørenssen (2026), and geomstats their code (default: riemannian)",
    )
    parser.add_argument(
        "--as-published",
        action="store_true",
        help="follow the code of Beshkov and Malthe-Sørenssen (2026), to compare with their figures: --convention "
        "geomstats, and curves that include the start token and lack the last residue",
    )
    parser.add_argument(
        "--min-separation",
        type=int,
        default=6,
        metavar="S",
        help="the filtration is measured a second time, as 'separated', without pairs of residues that are fewer "
        "than S apart in the sequence (default: %(default)s)",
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
