"""Say what fine-tuning changed, and whether it did damage. Give --model for the base, then for each tuned model."""

import argparse
from functools import partial

import torch

from .input_options import add_input_arguments, input_settings, read_input
from .model_options import add_model_arguments, runner_of
from .output_options import add_output_arguments, prepare_output, report
from .parsing import add_count, add_level


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(parser)
    add_output_arguments(parser)
    add_level(
        parser,
        "compare the embeddings of single residues, or each protein's mean embedding; the label score always uses the "
        "means",
    )
    add_count(parser, "--points", 2000, "how many residues or proteins to sample for the comparison")


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.drift import write_drift_report
    from ..report.files import describe
    from ..studies.drift import DriftOptions, check_models, drift_findings

    options = DriftOptions(arguments.level, arguments.points, arguments.seed)
    runner = runner_of(arguments, device)
    check_models(runner)
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    write = partial(write_drift_report, findings=drift_findings(runner, proteins, options), proteins=proteins)
    settings = {"points": f"at most {options.points:,} {options.level}s"} | input_settings(arguments)
    report(write, arguments, runner, describe(proteins, skipped), skipped, settings)
