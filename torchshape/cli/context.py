"""Measure how much a residue's embedding shares with its neighbours', along the sequence and in space."""

import argparse
from functools import partial

import torch

from .input_options import add_input_arguments, input_settings, read_input
from .model_options import runner_of
from .output_options import add_dimension_arguments, idcor_settings, options_of, prepare_output, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_dimension_arguments(parser, umap=False)


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.context import write_context_report
    from ..report.files import describe
    from ..studies.context import PER_PROTEIN, ContextOptions, context_table

    options = ContextOptions(**options_of(arguments))
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    write = partial(write_context_report, table=context_table(runner, proteins, options))
    settings = input_settings(arguments) | {"residues": f"{PER_PROTEIN} a protein"} | idcor_settings(arguments)
    report(write, arguments, runner, describe(proteins, skipped), skipped, settings)
