"""Reading the command line, so that no word of it is dropped or misread in silence."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_LISTS = ("--measure", "--layers", "--layer", "--chain")


def list_items(text: str) -> list[str]:
    """The items between commas or spaces. A ``FILE.py:CLASS`` may have spaces in its path."""
    items = []
    for part in text.split(","):
        items += [part.strip()] if ".py:" in part else re.sub(r"\s*[-\N{EN DASH}]\s*", "-", part).split()
    return items


def add_list(parser: argparse.ArgumentParser, *flags: str, help: str) -> None:
    parser.add_argument(*flags, type=list_items, action="extend", metavar="LIST", help=help)


def add_count(parser: argparse.ArgumentParser, flag: str, default: int, about: str) -> None:
    parser.add_argument(flag, type=int, default=default, metavar="N", help=f"{about} (default: %(default)s)")


def add_level(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument(
        "--level",
        type=lambda name: {"token": "residue", "sequence": "protein"}.get(name, name),
        choices=("residue", "protein"),
        default="residue",
        help=f"{about} (default: %(default)s)",
    )


class SingleValue(argparse.Action):
    """As in argparse, the last value of a repeated option holds. Here the user is told."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("given_options", {})
        if self.dest in given and given[self.dest] != value:
            print(f"warning: {flag} takes one value, so {value} replaces {given[self.dest]}", file=sys.stderr)
        given[self.dest] = value
        setattr(namespace, self.dest, value)


def _right_form(words: Sequence[str], stray: str) -> str | None:
    """How to write the option that the ``stray`` word follows, if that option takes several values."""
    end = words.index(stray) + 1
    start = max((i for i in range(end - 1) if words[i].startswith("--")), default=None)
    if start is None:
        return None
    flag, *values = [*words[start].split("=", 1), *words[start + 1 : end]]
    if flag == "--model":
        return " ".join(f"--model {value}" for value in values)
    return f"{flag} {','.join(value.strip(',') for value in values)}" if flag in _LISTS else None


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """In ``--measure a b``, argparse takes ``b`` for a path, or for nothing. The error then shows the right form."""
    arguments, unknown = parser.parse_known_args(words)
    missing = [path for path in getattr(arguments, "paths", ()) if not path.exists()]
    for word in words:
        is_stray = not word.startswith("--") and (word in unknown or Path(word) in missing)
        if is_stray and (form := _right_form(words, word)):
            what = "belongs to no option" if word in unknown else "does not exist as a file or folder"
            raise ValueError(f"{word} {what}. To give several values, write {form}")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return arguments
