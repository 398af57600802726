"""The arguments that say which models to run, and where."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._core.errors import check_count
from .._core.ranks import global_rank

if TYPE_CHECKING:
    from ..proteins.files import Skipped
    from ..proteins.models.base import ProteinModel
    from ..proteins.protein import Protein

_DEFAULT = "esm2_t6_8M_UR50D"


class Job(NamedTuple):
    """A model, the proteins that it can run, those that it cannot, and what a reader of the report should know."""

    model: "ProteinModel"
    proteins: "list[Protein]"
    skipped: "list[Skipped]"
    notes: list[str]


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        help="an ESM-2 name, esmc_300m, esmc_600m, ankh-base, ankh-large, prott5, prostt5, prostt5:3di, esm-if, "
        "proteinmpnn, a Hugging Face id or folder, a LoRA checkpoint's folder, a checkpoint, a store, your own "
        f"embeddings, or FILE.py:FUNCTION; repeatable (default: {_DEFAULT})",
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        help="the precision that every model runs in; the last two halve its memory (default: float32)",
    )
    parser.add_argument(
        "--trust-remote-code",
        action="store_true",
        help="let a Hugging Face model run the Python code that comes with it, which can do whatever you can",
    )
    parser.add_argument(
        "--long",
        choices=("whole", "cut", "skip"),
        default="whole",
        help="what to do with a protein longer than the model was trained on (default: run it whole, with a warning)",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    parser.add_argument(
        "--batch-tokens", type=int, default=4096, metavar="N", help="tokens in a forward pass (default: %(default)s)"
    )
    parser.add_argument("--memory", metavar="SIZE", help="a budget, such as 8GB (default: what is free)")


def _cut(protein: "Protein", length: int) -> "Protein":
    rows: dict[str, Any] = {name: x[:length] for name, x in vars(protein).items() if isinstance(x, torch.Tensor)}
    return replace(protein, sequence=protein.sequence[:length], **rows)


def _job(model: "ProteinModel", proteins: "Sequence[Protein]", long: str, cut: Callable[..., "Protein"]) -> Job:
    from ..proteins.files import Skipped

    most, reach = model._length_limit(proteins)
    model.trained_length = most  # a store of these rows must be read with the same cut
    job, limit, over = Job(model, [], [], []), most or sys.maxsize, []
    for protein in proteins:
        length = len(protein.sequence)
        if length > limit and long == "cut":
            protein = cut(protein, limit)
        if length > limit and long == "skip":
            reason: str | None = f"it has {length:,} residues, and the model {reach} at most {limit:,}"
        else:
            reason = model.obstacle(protein)
            if reason and len(protein.sequence) > limit and not model.obstacle(cut(protein, limit)):
                reason += f"; --long cut would use its first {limit:,} residues"
        if reason:
            job.skipped.append(Skipped(f"{protein.id}, for {model.name}", reason))
            continue
        job.proteins.append(protein)
        if length > limit:
            over.append(protein.id)
    if not job.proteins:
        first = "".join(f"; {source}: {reason}" for source, reason in job.skipped[:1])
        raise ValueError(f"{model.name} can run none of the {len(proteins):,} proteins{first}")
    if over:
        model._warned = True
        done = f"cut to the first {limit:,}" if long == "cut" else "run whole; see --long cut and --long skip"
        job.notes.append(
            f"{model.name} {reach} at most {limit:,} residues. Longer proteins ({len(over):,}, such as "
            f"{', '.join(over[:3])}) were {done}."
        )
    if job.skipped:
        job.notes.append(f"{model.name} leaves out {len(job.skipped):,} of {len(proteins):,} proteins.")
    return job


def _announced(job: Job, names: Counter[str]) -> Job:
    if global_rank() == 0:
        for source, reason in job.skipped:
            print(f"skipped {source}: {reason}", file=sys.stderr)
        for note in job.notes:
            print(f"warning: {note}", file=sys.stderr)
    names[job.model.name] += 1
    if names[job.model.name] > 1:  # as a store beside the model that wrote it; tables must tell them apart
        job.model.name += f" ({names[job.model.name]})"
    return job


def jobs(arguments: argparse.Namespace, proteins: "Sequence[Protein]", device: torch.device) -> Iterator[Job]:
    """One for each ``--model``, loaded when it is reached. What is quick to check is checked for all at the start."""
    from ..proteins.models import build, check_trust, family_of, find_model
    from ..proteins.models.base import missing_backbone
    from ..proteins.models.options import Options, as_dtype

    check_count("--batch-tokens", arguments.batch_tokens)
    cut = cache(_cut)  # models of one limit share their cut proteins
    options = Options(None, as_dtype(arguments.dtype), arguments.trust_remote_code)

    def prepare(loader: Any) -> Job:
        return _job(build(loader, device, options.dtype), proteins, arguments.long, cut)

    sources = arguments.model or [_DEFAULT]
    loaders = [find_model(name, options) for name in sources]
    check_trust(loaders, options)
    waiting: list[Any] = []
    for name, loader in zip(sources, loaders, strict=True):
        if getattr(family_of(loader), "needs_backbone", False) and all(map(missing_backbone, proteins)):
            raise ValueError(f"{name} needs structures with N, CA and C atoms, and none of the proteins has them")
        if not getattr(loader.func, "lazy", False):
            waiting.append(loader)
        elif getattr(arguments, "paths", None) == [] and any(map(loader().obstacle, proteins)):
            raise ValueError(f"{name} holds embeddings only: give the PATH of the proteins that they were made from")
        else:
            waiting.append(prepare(loader))
    del loader, loaders
    if transformers := sys.modules.get("transformers"):  # a store has no need of that slow import
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
    names: Counter[str] = Counter()
    while waiting:  # no name is bound to a model here, so that the caller can free it
        yield _announced(waiting.pop(0) if isinstance(waiting[0], Job) else prepare(waiting.pop(0)), names)
