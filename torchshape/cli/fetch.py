"""Download wwPDB entries by id, or a random sample of each SCOPe class, into a folder. Run it again to resume."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from .._core.errors import check_count
from .output_options import prepare_output

if TYPE_CHECKING:
    from ..proteins.download import Server
    from ..proteins.fetch import Wanted

_PER_CLASS, _CLASSES = 200, "abcdefgk"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="PDB ids, or files that list them (default: sample SCOPe)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to download into")
    parser.add_argument(
        "--per-class", type=int, metavar="N", help=f"how many domains to sample from each class (default: {_PER_CLASS})"
    )
    parser.add_argument(
        "--classes",
        metavar="LETTERS",
        help=f"the SCOPe classes to sample, such as ab for all-alpha and all-beta (default: {_CLASSES})",
    )
    parser.add_argument(
        "--scope",
        type=Path,
        metavar="FILE",
        help="SCOPe's classification, a dir.cla file (default: download SCOPe 2.08's)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the sample (default: %(default)s)")
    parser.add_argument(
        "--mirror", metavar="URL", help="download every file from this address instead, as in URL/1tim.cif.gz"
    )


def _wanted(arguments: argparse.Namespace, server: "Server") -> "list[Wanted]":
    from ..proteins.fetch import classification, listed_ids, sampled_domains, whole_entries

    if arguments.ids:
        if any(option is not None for option in (arguments.per_class, arguments.classes, arguments.scope)):
            raise ValueError("give PDB ids, or --per-class, --classes and --scope for a sample of SCOPe, but not both")
        return whole_entries([name for argument in arguments.ids for name in listed_ids(argument)], arguments.out)
    per_class = _PER_CLASS if arguments.per_class is None else arguments.per_class
    check_count("--per-class", per_class)
    classes = (arguments.classes or _CLASSES).replace(",", "").lower()
    if not re.fullmatch("[a-l]+", classes):
        raise ValueError(f"--classes takes letters from a to l, such as abcd, got {arguments.classes!r}")
    found = classification(arguments.scope, arguments.out, server)
    return sampled_domains(found, classes, per_class, arguments.seed, arguments.out)


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    from tqdm import tqdm

    from ..proteins.download import Server
    from ..proteins.fetch import fetch

    prepare_output(arguments)
    server, counts = Server(arguments.mirror), Counter[str]()
    with server.session:
        if not (wanted := _wanted(arguments, server)):
            raise ValueError("there is nothing to fetch: no id is listed, or no domain is of these classes")
        for name, status, reason in fetch(wanted, server):
            counts[status] += 1
            if reason:
                tqdm.write(f"{status} {name}: {reason}", file=sys.stderr)
    print(f"{len(wanted):,} wanted in {arguments.out}: " + ", ".join(f"{n:,} {status}" for status, n in counts.items()))
    if not arguments.ids and (others := set(arguments.out.glob("?/*.cif.gz")) - {item.path for item in wanted}):
        print(f"the folder also holds {len(others):,} domains that are not of this sample")
    if counts["failed"]:
        raise ValueError(f"{counts['failed']:,} could not be downloaded; run the same command again to retry them")
    if not counts["downloaded"] + counts["already there"]:
        raise ValueError("nothing could be fetched")
