"""What ``torchshape search`` prints and writes."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..search.alignment import matched_positions
from ..search.hits import Found
from ..search.ranking import Settings
from .figures import COLOURS, Picture, png
from .files import Record, write_report
from .tables import csv_bytes

SIGNIFICANT = 0.01
_PANELS, _PANELS_IN_A_ROW, _SHOWN_QUERIES, _LINE = 6, 3, 20, 60
_BLACK = 0.6  # the steps of remote homologues seldom have a greater cosine
_BEST_COLUMNS = ["query", "target", "label", "evalue", "significant", "distance", "fident"]
_BEST_COLUMNS += ["qstart", "qend", "tstart", "tend"]


def _evalue(value: float) -> str:
    return "none" if pd.isna(value) else f"{value:.1e}" if value < 0.01 else f"{value:,.2f}"


def _alignment_text(hit: Any) -> Iterator[str]:
    yield f">{hit.query} {hit.target} evalue={_evalue(hit.evalue)} distance={hit.distance:.3f} fident={hit.fident:.3f}"
    starts = {"query": hit.qstart, "target": hit.tstart}
    for column in range(0, hit.alnlen, _LINE):
        parts, lines = {"query": hit.qaln[column : column + _LINE], "target": hit.taln[column : column + _LINE]}, []
        for side, part in parts.items():
            after = starts[side] + len(part) - part.count("-")
            lines.append(f"{side:<6} {starts[side]:>5} {part} {after - 1}")
            starts[side] = after
        marks = "".join("|" if upper == lower else " " for upper, lower in zip(*parts.values(), strict=True))
        yield from (lines[0], f"{'':13}{marks}".rstrip(), lines[1], "")


def _drawn(hits: pd.DataFrame) -> pd.DataFrame:
    """The queries' best hits, then their second best, and so on. Each pair comes once, a self-hit last."""
    itself = hits["query"] == hits["target"]
    ranked = hits.assign(itself=itself, place=hits.groupby(["query", itself]).cumcount())
    ranked = ranked.sort_values(["itself", "place", "evalue", "distance"]).head(2 * _PANELS)
    pairs = ranked[["query", "target"]].apply(frozenset, axis=1)
    return ranked[~pairs.duplicated()].head(_PANELS)


def _pictures(found: Found) -> Iterator[Picture]:
    if found.hits.empty:
        return
    drawn = _drawn(found.hits)
    columns, rows = min(len(drawn), _PANELS_IN_A_ROW), -(-len(drawn) // _PANELS_IN_A_ROW)
    figure = Figure(figsize=(1 + 3.4 * columns, 3.5 * rows))
    for number, hit in enumerate(drawn.itertuples(), 1):
        ax = figure.add_subplot(rows, columns, number)
        extent = (1, hit.tlen, hit.qlen, 1)  # a step lies between two residues
        cosines = found.step_cosines(hit.query, hit.target).numpy()
        image = ax.imshow(cosines, cmap="Greys", vmin=0, vmax=_BLACK, extent=extent, aspect="auto")
        i, j = zip(*matched_positions(hit), strict=True)
        ax.plot(j, i, color=COLOURS[1], linewidth=4, alpha=0.35, solid_joinstyle="round")
        ax.set(xlabel=f"residue of {hit.target[:24]}", ylabel=f"residue of {hit.query[:24]}")
        ax.set(xlim=extent[:2], ylim=extent[2:])
        ax.set_title(f"E-value {_evalue(hit.evalue)}, {hit.fident:.0%} identical", fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label="cosine between steps", shrink=0.7, extend="both")
    caption = "Dark diagonals are stretches that run alike. The orange path is the alignment; it bends at insertions."
    yield Picture("paths", "The best hits' alignments", caption, png(figure))


def _summary(best: pd.DataFrame) -> pd.DataFrame:
    shown = best.dropna(subset="target").head(_SHOWN_QUERIES)
    columns = {
        "query": shown["query"],
        "best hit": shown["target"],
        **({"label": shown["label"].fillna("")} if "label" in shown else {}),
        "E-value": shown["evalue"].map(_evalue),
        "significant": shown["significant"].map({True: "yes", False: "no"}),
        "distance": shown["distance"].map("{:.3f}".format),
        "identical": shown["fident"].map("{:.0%}".format),
        "query range": [f"{hit.qstart:.0f}-{hit.qend:.0f}" for hit in shown.itertuples()],
        "target range": [f"{hit.tstart:.0f}-{hit.tend:.0f}" for hit in shown.itertuples()],
    }
    return pd.DataFrame(columns)


def describe_search(found: Found) -> str:
    queries, targets = len(found.queries), len(found.database)
    return (
        f"{queries:,} {'query' if queries == 1 else 'queries'} against {targets:,} protein{'s' * (targets != 1)}, "
        f"in layer {found.database.layer} of {found.embedder.model.name}."
    )


def search_settings(found: Found, settings: Settings) -> dict[str, object]:
    whole = settings.shortlist is None or settings.shortlist >= len(found.database)
    kept = f"at most {settings.max_hits:,} hits a query, up to an E-value of {settings.max_evalue:g}"
    return {
        "layers": found.database.layer,
        "prepared database": found.database.path,
        "background": found.database.background,
        "aligned with each query": "all targets" if whole else f"the nearest {settings.shortlist:,} by mean embedding",
        "ends": "free" if settings.free_ends else "whole proteins",
        "kept": kept + ", and none of the query's own id" * settings.skip_self,
    }


def _best_hits(found: Found) -> pd.DataFrame:
    """A row for each query, also for one without a hit."""
    best = found.hits.drop_duplicates("query").set_index("query").reindex(list(found.queries)).reset_index()
    return best.assign(significant=best["evalue"] < SIGNIFICANT)[_BEST_COLUMNS]


def write_search_report(record: Record, found: Found, alignments: bool) -> str:
    hits, unused = found.hits, [] if any(found.database.labels) else ["label"]
    best = _best_hits(found).drop(columns=unused)
    table = hits.drop(columns=[*unused, "qaln", "taln"])
    lines = (f"{line}\n" for hit in hits.itertuples() for line in _alignment_text(hit))
    text = "".join(lines).encode(errors="replace") if alignments else None
    finding = f"{len(hits):,} hit{'s' * (len(hits) != 1)}."
    if hits["evalue"].notna().all():
        count = f"{best['significant'].sum():,} of {len(best):,}"
        finding += f" Queries with a significant hit, at an E-value below {SIGNIFICANT}: {count}."
    heading = "Each query's best hit" + f" (the first {_SHOWN_QUERIES})" * (hits["query"].nunique() > _SHOWN_QUERIES)
    return write_report(
        record,
        "Homology search",
        csv={"search": best},
        others={"hits.tsv": csv_bytes(table, "\t"), "alignments.txt": text},
        summaries={} if hits.empty else {heading: _summary(best)},
        pictures=_pictures(found),
        findings=[finding],
    )
