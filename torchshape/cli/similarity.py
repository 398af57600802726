"""Compare every layer of a model with every other, or with those of a second model, and draw heat maps."""

import argparse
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
        help="with commas between: any of cka, rbf_cka, distance_correlation, svcca, overlap, imbalance, idcor and "
        "shape_distance (together: all, the default), procrustes_distance, rsa, elastic_distance, or "
        "FILE.py:CLASS",
    )
    add_level(parser, "compare the embeddings of single residues, or each protein's mean embedding")
    add_count(parser, "--points", 2000, "how many residues or proteins to sample for the comparison")


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from ..report.files import describe
    from ..report.similarity import write_similarity_report
    from ..studies.similarity import CURVES, SimilarityOptions, similarity_table

    level, points = arguments.level, arguments.points
    options = SimilarityOptions(arguments.measure or "all", level, points, arguments.seed)
    if len(arguments.model or ()) > 2:
        raise ValueError(f"--model is given once or twice here, and was given {len(arguments.model)} times")
    proteins, skipped = read_input(arguments)
    prepare_output(arguments)
    runner = runner_of(arguments, device)
    table, shared = similarity_table(runner, proteins, options)
    count = sum(len(protein.sequence) if level == "residue" else 1 for protein in shared)
    sample = f"{min(points, count):,} of {count:,} {level}s; for shapes, {min(CURVES, len(shared))} proteins"
    settings = {"points": sample} | input_settings(arguments)
    report(
        partial(write_similarity_report, table=table), arguments, runner, describe(shared, skipped), skipped, settings
    )
