"""What a label score predicts for these proteins, and which of them it keeps in one fold."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..proteins.protein import Protein

# Whole numbers are taken for the names of classes, unless there are more different ones than this.
_MOST_NUMBERED_CLASSES = 20
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class Targets(NamedTuple):
    """The labelled ``proteins``, each with its target and its group, and a sentence that describes the split."""

    proteins: list[Protein]
    targets: list[Any]
    groups: list[str]
    split: str


def _number(text: str, comma: str) -> float:
    try:
        return float(text.replace(",", comma))
    except ValueError:
        return math.nan


def as_numbers(labels: Iterable[str]) -> dict[str, float] | None:
    """The number that each label stands for, or None if they are classes.

    ``NA`` and the like have no entry. Nor have a few such as ``>100`` among numbers.
    """
    texts = {text for text in labels if text.lower() not in _NO_VALUE}
    comma = "" if all(_THOUSANDS.fullmatch(text) for text in texts if "," in text) else "."
    parsed = {text: _number(text, comma) for text in texts}
    numbers = {text: number for text, number in parsed.items() if math.isfinite(number)}
    are_names = all(number.is_integer() for number in numbers.values()) and len(numbers) <= _MOST_NUMBERED_CLASSES
    return None if are_names or len(numbers) < 0.8 * len(texts) else numbers


def has_classes(proteins: Iterable[Protein]) -> bool:
    labels = [protein.label for protein in proteins if protein.label is not None]
    return bool(labels) and as_numbers(labels) is None


def _with_groups(proteins: list[Protein], targets: list[Any], what: str) -> Targets:
    groups = [f"protein {p.id}" if p.group is None else f"group {p.group}" for p in proteins]
    # Copies of one sequence are relatives whatever the table says.
    first = {protein.sequence: group for protein, group in zip(proteins[::-1], groups[::-1], strict=True)}
    groups = [group if p.group else first[p.sequence] for p, group in zip(proteins, groups, strict=True)]
    split = f"The score is for {what}, in 5-fold cross-validation. "
    grouped = [protein for protein in proteins if protein.group is not None]
    if not grouped:
        split += (
            "No groups were given, so a protein can be tested after its relatives were learned from, which inflates "
            "the score; add a column headed 'group' to the labels, such as each protein's sequence cluster, or name "
            "yours with --group-column."
        )
        return Targets(proteins, targets, groups, split)
    depth = str(grouped[0].group).count(".")
    is_scop = all(p.sccs and f"{p.sccs}.".startswith(f"{p.group}.") for p in grouped) and 0 < depth < 4
    kind = ("SCOP folds", "SCOP superfamilies", "SCOP families")[depth - 1] if is_scop else "groups"
    split += (
        f"Each of {len({p.group for p in grouped}):,} {kind} is held out whole, so relatives in one of them are never "
        "split between learning and testing"
    )
    alone = len(proteins) - len(grouped)
    return Targets(proteins, targets, groups, split + f"; {alone:,} proteins have no group" * bool(alone) + ".")


def _described(values: Sequence[Any], unit: str, unread: Sequence[str]) -> str:
    if isinstance(values[0], float):
        left_out = f", without {len(unread):,} whose label is no number, such as {unread[0]!r}" if unread else ""
        return f"the numbers of {len(values):,} {unit} (Spearman's rho){left_out}"
    return f"{len(set(values)):,} classes of {len(values):,} {unit} (balanced accuracy)"


def protein_targets(proteins: Iterable[Protein]) -> Targets | None:
    """None if no protein has a label."""
    labelled = {protein: protein.label for protein in proteins if protein.label is not None}
    numbers = as_numbers(labelled.values())
    values = labelled if numbers is None else {p: numbers[text] for p, text in labelled.items() if text in numbers}
    targets = list[Any](values.values())
    if not values:
        return None
    unread = [text for protein, text in labelled.items() if protein not in values]
    return _with_groups(list(values), targets, _described(targets, "proteins", unread))


def residue_targets(proteins: Iterable[Protein]) -> Targets | None:
    """A protein's target is a dict from the positions of its labelled residues to their classes or numbers."""
    labelled = {p: {i: x for i, x in enumerate((p.residue_labels or ())[: len(p.sequence)]) if x} for p in proteins}
    numbers = as_numbers(label for labels in labelled.values() for label in labels.values())
    values: dict[Protein, dict[int, Any]] = labelled
    if numbers is not None:
        values = {p: {i: numbers[x] for i, x in labels.items() if x in numbers} for p, labels in labelled.items()}
    values = {protein: some for protein, some in values.items() if some}
    every = [value for some in values.values() for value in some.values()]
    if not every:
        return None
    unread = [x for labels in labelled.values() for x in labels.values() if numbers is not None and x not in numbers]
    return _with_groups(list(values), list(values.values()), _described(every, "residues", unread))
