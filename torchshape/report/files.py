"""A study's folder: its tables, its figures and its page."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import pandas as pd

from ..proteins.protein import Protein
from ..studies.targets import has_classes
from .figures import STYLE, Picture
from .page import page
from .tables import csv_bytes

_MOST_PRINTED_NOTES = 3
_MOST_NAMED_CLASSES = 12


class Record(NamedTuple):
    """What every report says of its run. ``lead`` describes the input, and ``skipped`` holds sources with reasons."""

    out: Path
    lead: str = ""
    notes: Sequence[str] = ()
    skipped: Sequence[tuple[object, str]] = ()
    settings: Mapping[str, object] = {}


def describe(proteins: Sequence[Protein], skipped: Sequence[object]) -> str:
    residues = sum(len(protein.sequence) for protein in proteins)
    classes = Counter(protein.label for protein in proteins if protein.label is not None)
    sizes = ", ".join(f"{label} ({count})" for label, count in sorted(classes.items())[:_MOST_NAMED_CLASSES])
    sizes += f" and {len(classes) - _MOST_NAMED_CLASSES:,} more" * (len(classes) > _MOST_NAMED_CLASSES)
    return f"{len(proteins):,} protein{'s' * (len(proteins) != 1)}, {residues:,} residues, {len(skipped)} skipped." + (
        f" Classes: {sizes}." if has_classes(proteins) else ""
    )


def _text(page: Path) -> str:
    return page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""


def _figures_of(page: Path) -> list[str]:
    """Only those that the page lists as its own: the folder may hold the user's files too."""
    return [f"{name}.png" for name in re.findall(r'<figure id="([\w.-]+)">', _text(page))]


def _other_study(page: Path, study: str) -> str | None:
    """The study that wrote this page, if it was another."""
    found = re.search(r'<body id="(\w+)">', _text(page))
    return found[1] if found and found[1] != study else None


def write_report(
    record: Record,
    title: str,
    *,
    csv: Mapping[str, pd.DataFrame],
    summaries: Mapping[str, pd.DataFrame],
    pictures: Iterable[Picture],
    others: Mapping[str, bytes | None] = {},
    findings: Sequence[str] = (),
    notes: Sequence[str] = (),
    settings: Mapping[str, object] = {},
) -> str:
    """Write all of the files or none, and return the text to print.

    Args:
        csv: tidy tables by file name, without the ending. The first has the study's name. Another that is
            empty is not written, and its file from an earlier run is removed.
        summaries: tables of text for a reader, by heading, which may be empty.
        pictures: a generator is run here, in the figures' style.
        others: further files, by their whole names. One that is None is removed, if an earlier run wrote it.
        findings: the answer, in sentences that the page and the printed text open with.
        notes, settings: the study's own, beside those of the record.
    """
    out, lead, skipped = record.out, record.lead, record.skipped
    notes, settings = [*dict.fromkeys([*record.notes, *notes])], {**record.settings, **settings}
    study, report = next(iter(csv)), out / "report.html"
    with mpl.rc_context(STYLE):
        pictures = [picture._replace(name=re.sub(r"[^\w.-]+", "_", picture.name)) for picture in pictures]
    left_out = [f"{source}: {reason}" for source, reason in skipped]
    lists = {"Notes": notes, f"Skipped ({len(left_out)})": left_out}
    html = page(study, title, lead, findings, summaries, pictures, lists, settings)
    tables = {f"{name}.csv": csv_bytes(table) for name, table in csv.items() if name == study or len(table)}
    tables |= {name: content for name, content in others.items() if content is not None}
    files = tables | {f"{picture.name}.png": picture.png for picture in pictures}
    files[report.name] = html.encode("utf-8", errors="replace")

    earlier = out / f"report_{study}.html"
    outdated = [earlier.name, *_figures_of(earlier), *(f"{name}.csv" for name in csv), *others]
    lines = [f"note: {note}" for note in notes if len(notes) <= _MOST_PRINTED_NOTES]
    if len(notes) > _MOST_PRINTED_NOTES:
        lines.append(
            f"report.html has {len(notes)} notes, on what the columns mean and on values that are missing or in doubt"
        )
    if other := _other_study(report, study):
        files[f"report_{other}.html"] = report.read_bytes()
        lines.append(f"kept the report of {other} as {out / f'report_{other}.html'}")
    else:
        outdated += _figures_of(report)
    replace_files(out, files, outdated)

    lines.append(f"wrote {report}, {', '.join(tables)} and {len(pictures)} figure" + "s" * (len(pictures) != 1))
    printed = [f"{heading}\n{summary.to_string(index=False)}".lstrip("\n") for heading, summary in summaries.items()]
    return "\n\n".join(filter(None, ["\n".join(findings), lead, *printed, "\n".join(lines)]))


def replace_files(folder: Path, files: Mapping[str, bytes], outdated: Iterable[str]) -> None:
    """Write ``files`` and remove the ``outdated`` ones. If any step fails, the folder is left as it was.

    All is first written to a hidden folder, so that a full disk shows before anything old is touched.
    """
    moves: list[tuple[Path, Path]] = []
    name = "the report"
    try:
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    except OSError as error:
        raise OSError(f"cannot write to the folder {folder}: {error.strerror}") from error

    def move(source: Path, target: Path) -> None:
        source.replace(target)
        moves.append((source, target))

    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        for name in dict.fromkeys([*files, *outdated]):
            if (folder / name).is_file():
                move(folder / name, draft / f"{name}.old")
            if name in files:
                move(draft / name, folder / name)
    except BaseException as error:
        for source, target in reversed(moves):
            target.replace(source)
        shutil.rmtree(draft)
        if isinstance(error, OSError):
            reason = error.strerror or error
            raise OSError(f"cannot write {folder / name}: {reason}. The earlier report is as it was") from error
        raise
    shutil.rmtree(draft)
