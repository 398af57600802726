"""Say what training changed, and whether it did damage. The first --model is the base, and the others are tuned."""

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
    add_level(parser, "whether CKA, the overlap and the effective rank are of residues or of proteins' means")
    add_count(parser, "--points", 2000, "how many of them to sample")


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
