"""Measure each residue's embedding, and write the values to a CSV and into structures, to colour them in a viewer."""

import argparse
from functools import partial

import torch

from .input_options import add_input_arguments, input_settings, read_input
from .model_options import add_model_arguments, runner_of
from .output_options import add_output_arguments, prepare_output, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(parser, default_layers="last")
    add_output_arguments(parser)


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.files import describe
    from ..report.residues import write_residues_report
    from ..studies.residue_values import residue_table

    for path in arguments.paths:
        if (arguments.out / "structures").resolve().is_relative_to(path.resolve()):
            raise ValueError(
                f"structures would be written inside {path}, where the next run would read them as proteins; "
                "name another folder with --out"
            )
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    write = partial(write_residues_report, table=residue_table(runner, proteins), proteins=proteins)
    report(write, arguments, runner, describe(proteins, skipped), skipped, input_settings(arguments))
