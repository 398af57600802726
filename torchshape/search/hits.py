"""Queries and a database in, a table of hits out."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import exp, log
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._core.ranks import Ranks
from .._core.tiles import within_memory
from ..proteins.models import find_model
from ..proteins.models.base import Layer
from ..proteins.models.identity import checksum
from ..proteins.models.registry import Options
from ..proteins.progress import progress
from ..proteins.protein import Protein
from ..studies.runner import Model, Runner
from .alignment import alignment_columns
from .database import Database, is_database, read_frame
from .encoding import DEFAULT_MODEL, Embedder
from .prepare import Proteins, as_proteins, prepare
from .ranking import Hit, Ranking, Settings, doubt_of_background, groups_of

COLUMNS = [
    *("query", "target", "fident", "alnlen", "mismatch", "gapopen", "qstart", "qend", "tstart", "tend"),
    *("evalue", "bits", "pvalue", "distance", "qlen", "tlen", "label", "qaln", "taln"),
]


class Found(NamedTuple):
    """The ``hits`` of a search, and what it ran on. ``queries`` are those that the model could run, by id."""

    hits: pd.DataFrame
    queries: dict[str, Protein]
    database: Database
    embedder: Embedder

    def step_cosines(self, query: str, target: str) -> Tensor:
        """The cosine between each step of one protein and each of the other, on the CPU."""
        (first,) = self.embedder.encode(read_frame(self.database.path), [self.queries[query]]).steps
        (second,) = self.database._steps([self.database.ids.index(target)])
        return normalize(first.cpu().float()) @ normalize(second.float()).T


def default_model(against: Database | list[Protein]) -> str:
    """A database may be someone else's, so it never gets to name a file of code."""
    if not isinstance(against, Database):
        return DEFAULT_MODEL
    with suppress(OSError, ValueError):
        if ".py:" not in against.model:
            find_model(against.model, Options())
            return against.model
    raise ValueError(
        f"{against.path} was prepared with {against.model}, which cannot be loaded by that name; "
        "give the model or a store of it (--model)"
    )


def _row(query: Protein, hit: Hit, database: Database) -> dict[str, Any]:
    target = database.sequences[hit.target]
    return {
        "query": query.id,
        "target": database.ids[hit.target],
        "label": database.labels[hit.target],
        "evalue": len(database) * exp(hit.log_p),
        "bits": -hit.log_p / log(2),
        "pvalue": exp(hit.log_p),
        "distance": hit.distance,
        "qlen": len(query.sequence),
        "tlen": len(target),
        **alignment_columns(query.sequence, target, hit.matches),
    }


def _rows(
    queries: Sequence[Protein], database: Database, embedder: Embedder, settings: Settings
) -> Iterator[dict[str, Any]]:
    frame, each = read_frame(database.path), min(settings.shortlist or len(database), len(database))
    numbers = {name: number for number, name in enumerate(database.ids)} if settings.skip_self else {}

    def first_group(waiting: Sequence[Protein]) -> tuple[int, list[dict[str, Any]]]:
        """How many of the queries that are ``waiting`` fit in one group, and their rows."""
        bar.update((len(queries) - len(waiting)) * each - bar.n)  # without the pairs of an attempt that failed
        group = waiting[next(groups_of([len(query.sequence) for query in waiting], embedder.device))]
        skipped = [numbers.get(query.id, -1) for query in group]
        sequences = [query.sequence for query in group]
        ranking = Ranking(embedder.encode(frame, group), sequences, skipped, database, settings, bar.update)
        return len(group), [_row(group[hit.query], hit, database) for hit in ranking.hits()]

    done = 0
    with progress(total=len(queries) * each, desc="searching", unit=" pairs") as bar:
        while done < len(queries):
            count, rows = within_memory(partial(first_group, queries[done:]))
            done += count
            yield from rows


def _hits(queries: Sequence[Protein], database: Database, embedder: Embedder, settings: Settings) -> pd.DataFrame:
    ranks, asked = Ranks.of(), checksum((query.id, query.sequence) for query in queries)
    ranks.check_same(queries=asked, databases=database._manifest["contents"], options=settings)
    # Queries of like length leave little padding, and dealing them out in turn gives each rank as much work.
    mine = sorted(queries, key=lambda query: -len(query.sequence))[ranks.rank :: ranks.size]
    rows = ranks.together(lambda: list(_rows(mine, database, embedder, settings)))
    table = pd.DataFrame([row for share in ranks.gather(rows) for row in share], columns=COLUMNS)
    table["place"] = table["query"].map({query.id: place for place, query in enumerate(queries)})
    table = table.sort_values(["place", "bits", "distance", "target"], ascending=[True, False, True, True])
    return table[COLUMNS].reset_index(drop=True)


def run_search(
    runner: Runner,
    queries: Sequence[Protein],
    against: Database | list[Protein],
    settings: Settings,
    background: list[Protein] | None = None,
    folder: Path | None = None,
) -> Found:
    """The runner has one model. Proteins to search ``against`` are first prepared, in ``folder`` or in its cache."""
    (job,) = runner.each(queries, lambda job: job)
    if isinstance(against, Database):
        database, embedder = against, Embedder.of(runner, job, against.layer)
        Ranks.of().together(lambda: database._check_model(embedder.model, embedder.layer))
    else:
        embedder = Embedder.of(runner, job)
        database = prepare(runner, embedder, runner.runnable(job.model, against), background, folder)
    if doubt := within_memory(partial(doubt_of_background, database)):
        runner.note(doubt)
    hits = _hits(job.proteins, database, embedder, settings)
    return Found(hits, {query.id: query for query in job.proteins}, database, embedder)


def search(
    queries: Proteins,
    against: Database | Proteins,
    model: Model | None = None,
    *,
    layer: Layer | None = None,
    shortlist: int | None = 300,
    max_hits: int = 300,
    max_evalue: float = 10.0,
    free_ends: bool = False,
    skip_self: bool = False,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
) -> pd.DataFrame:
    """Each query's likely homologues, the most significant first.

    Under ``torch.distributed`` every rank makes the same call, takes a share of the queries, and gets the whole table.

    Args:
        queries: a list of proteins, or a path for ``read_proteins``.
        against: a :class:`Database` or its path; or proteins, which are then prepared in a temporary folder.
        model: whatever ``load_model`` takes. By default it is the database's, or else ESM-2 35M.
        layer: as for :func:`prepare_database`.
        shortlist: how many targets, the nearest by their mean embeddings, each query is aligned with. None takes all.
        max_hits, max_evalue: which hits of a query are kept.
        free_ends: compare the shorter protein with the best part of the longer one, as for a domain and a chain.
        skip_self: leave out a target that has the query's own id, as when a set is searched against itself.

    Returns:
        A row for each hit, with the twelve columns of BLAST's table (``query``, ``target``, ``fident``, ``alnlen``,
        ``mismatch``, ``gapopen``, ``qstart``, ``qend``, ``tstart``, ``tend``, ``evalue``, ``bits``), and ``pvalue``,
        ``distance``, ``qlen``, ``tlen``, the target's ``label``, and the gapped sequences ``qaln`` and ``taln``.
    """
    settings = Settings(shortlist, max_hits, max_evalue, free_ends, skip_self)
    asked = as_proteins(queries, "queries")
    if isinstance(against, str | os.PathLike) and is_database(Path(against).expanduser()):
        against = Database(against)
    targets = against if isinstance(against, Database) else as_proteins(against, "against")
    if model is None:
        model = default_model(targets)
    with tempfile.TemporaryDirectory(prefix="torchshape-") as folder:
        runner = Runner([model], layer, device=device, batch_tokens=batch_tokens, out=Ranks.of().gather(folder)[0])
        return run_search(runner, asked, targets, settings).hits
