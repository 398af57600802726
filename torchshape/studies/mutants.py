"""The embeddings of one protein's mutants, and a small regressor of their scores (Yang et al., 2024: Fig. 4)."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from .. import LabelScore, UndefinedValueError
from ..proteins.models.base import Layer
from ..proteins.mutants import Mutant
from ..proteins.sampling import residue_keys
from .choice import Scored, compared
from .estimates import Estimate, Findings, Options, Task, correlation, dimension, entries, stacked, table_of
from .projection import MOST_POINTS, project
from .regressor import regress
from .residues import Finished, Residues, embed, layer_by_layer
from .resume import Unit
from .runner import Job, Layers, Models, Runner, either

EMBEDDINGS, STAGES = ("protein", "residue"), ("before", "after")
_LABELS = ("metric", "embedding", "stage", "by", "group")
_SCORE_BINS = 5


@dataclass(frozen=True, kw_only=True)
class MutantsOptions(Options):
    max_mutants: int
    pairs: int
    # The layers that get the analysis of Yang et al. The others get the label score alone.
    detailed: tuple[Layer, ...] = ()


def groups_of(mutants: Sequence[Mutant]) -> dict[tuple[str, str], Tensor]:
    """A multiple mutant is in the group of each of its sites and new amino acids. Scores are cut into fifths."""
    sites: dict[tuple[int, int], dict[int, None]] = defaultdict(dict)
    letters: dict[str, dict[int, None]] = defaultdict(dict)
    for i, mutant in enumerate(mutants):
        for change in mutant.substitutions:
            sites[change.site, change.position][i] = letters[change.new][i] = None
    groups = {("all", "all"): torch.arange(len(mutants))}
    groups |= {("amino_acid", letter): torch.tensor(list(letters[letter])) for letter in sorted(letters)}
    with_number = Counter(site for site, _ in sites)  # over 1 with insertion codes, as for 52 and 52A
    for site, position in sorted(sites):
        name = str(site) if with_number[site] == 1 else f"{site} (residue {position + 1})"
        groups["site", name] = torch.tensor(list(sites[site, position]))
    scores = pd.Series([mutant.score for mutant in mutants], dtype=float).dropna()
    if scores.nunique() > 1:
        fifths = (scores.rank(method="min") - 1) * _SCORE_BINS // len(scores)
        for fifth, part in scores.groupby(fifths):
            groups["score", f"{int(fifth) + 1}: {part.min():.3g} to {part.max():.3g}"] = torch.tensor(
                part.index.tolist()
            )
    return groups


def splits_of(mutants: Sequence[Mutant], seed: int) -> dict[str, tuple[Tensor, Tensor]]:
    """The scored mutants to learn from, and those held out: a fifth of them, or all that touch a fifth of the sites."""
    scored = torch.tensor([i for i, mutant in enumerate(mutants) if mutant.score is not None], dtype=torch.long)
    sites = [{change.site for change in mutants[i].substitutions} for i in scored.tolist()]
    every = torch.tensor(sorted(set().union(*sites)), dtype=torch.long)
    unseen = set(every[residue_keys([""], torch.zeros_like(every), every, seed).argsort()[: len(every) // 5]].tolist())
    held = {
        "mutants": torch.arange(len(scored)) < len(scored) // 5,
        "sites": torch.tensor([not unseen.isdisjoint(some) for some in sites], dtype=torch.bool),
    }
    return {by: (scored[~out], scored[out]) for by, out in held.items()}


def _accuracy(predictions: Tensor, scores: Tensor) -> dict[str, Estimate]:
    both = pd.DataFrame({"predicted": predictions.numpy(), "true": scores.numpy()})
    if both.nunique().min() < 2:
        raise UndefinedValueError("the held-out mutants are too few, or their scores or predictions are all equal")
    r2 = 1 - (both.true - both.predicted).pow(2).mean() / both.true.var(ddof=0)
    return {"spearman": Estimate(len(both), both.corr("spearman").iloc[0, 1]), "r2": Estimate(len(both), r2)}


def _train(x: Tensor, mutants: Sequence[Mutant], seed: int) -> tuple[Tensor | str, dict[tuple[str, str], Estimate]]:
    """The hidden layer of the regressor that holds out random mutants, or why there is none; and the accuracies."""
    scores = torch.tensor([torch.nan if m.score is None else m.score for m in mutants], dtype=torch.float64)
    hidden: dict[str, Tensor | str] = {}
    accuracies: dict[tuple[str, str], Estimate] = {}
    for by, (known, held) in splits_of(mutants, seed).items():
        try:
            hidden[by], predictions = regress(x, scores, known, seed)
            found = _accuracy(predictions[held], scores[held])
        except UndefinedValueError as error:
            hidden.setdefault(by, str(error))
            found = dict.fromkeys(("spearman", "r2"), Estimate(len(held), note=str(error)))
        accuracies |= {(metric, by): estimate for metric, estimate in found.items()}
    return hidden["mutants"], accuracies


def _unit(before: dict[str, Tensor], mutants: Sequence[Mutant], options: MutantsOptions, device: torch.device) -> Unit:
    trained = {name: _train(x, mutants, options.seed) for name, x in before.items()}
    spaces: dict[tuple[str, str], Tensor | str] = {(name, "before"): x for name, x in before.items()}
    spaces |= {(name, "after"): hidden for name, (hidden, _) in trained.items()}

    def of_group(x: Tensor | str, index: Tensor) -> Estimate:
        return Estimate(note=x) if isinstance(x, str) else dimension(x[index], device)

    def of_both(x: Tensor | str, y: Tensor | str) -> Estimate:
        if isinstance(x, str) or isinstance(y, str):
            return Estimate(shuffled="proteins", note=x if isinstance(x, str) else str(y))
        return correlation(x[: options.pairs], y[: options.pairs], options, device)

    def task(compute: "partial[Estimate]", *labels: str) -> Task:
        return dict(zip(_LABELS, labels, strict=True)), compute

    tasks = [
        task(partial(of_both, spaces["residue", s], spaces["protein", s]), "idcor", "both", s, "all", "all")
        for s in STAGES
    ]
    for name, (_, accuracies) in trained.items():
        for (metric, by), estimate in accuracies.items():
            tasks.append(task(partial(Estimate, *estimate), metric, name, "after", "held_out", by))
    for (space, x), (group, index) in product(spaces.items(), groups_of(mutants).items()):
        tasks.append(task(partial(of_group, x, index), "twonn", *space, *group))
    mapped = {" ".join(space): x[:MOST_POINTS] for space, x in spaces.items() if isinstance(x, Tensor)}
    return Unit(table_of(tasks, "mutants"), mapped)


def _label_scores(before: dict[str, Tensor], mutants: Sequence[Mutant], seed: int, device: torch.device) -> Unit:
    """On held-out mutants, and on held-out sites. A multiple mutant has no one site, and is in the first alone."""
    scored = [i for i, mutant in enumerate(mutants) if mutant.score is not None]
    splits = {
        "mutants": {i: mutants[i].id for i in scored},
        "sites": {i: str(mutants[i].substitutions[0].position) for i in scored if len(mutants[i].substitutions) == 1},
    }
    rows, replicates = [], {}
    for (name, x), (by, groups) in product(before.items(), splits.items()):
        metric = LabelScore(replicates=True, max_samples=None, seed=seed, sync_on_compute=False)
        scores = [float(mutants[i].score or 0) for i in groups]
        found = entries(metric, [x[list(groups)].to(device)], targets=scores, groups=list(groups.values()))
        values = [found[field][0] for field in ("score", "low", "high", "chance")]
        estimate = Estimate(len(groups), *values)._replace(note=found["low"][1])
        rows.append(
            dict(zip(_LABELS, ("label_score", name, "before", "held_out", by), strict=True)) | estimate._asdict()
        )
        replicates[f"replicates {name} {by}"] = torch.as_tensor(found["replicates"][0]).expand(1000)
    return Unit(pd.DataFrame(rows), replicates)


def _comparisons(layers: Sequence[Finished]) -> Iterator[pd.DataFrame]:
    """Each of one model's layers against its best, for each embedding and each split."""
    table = stacked(done.table for done in layers)
    for (name, by), rows in table[table.metric == "label_score"].groupby(["embedding", "group"], sort=False):
        replicates = [done.unit.tensors[f"replicates {name} {by}"] for done in layers]
        scored = list(map(Scored, rows.value, rows.value_low, rows.null_mean, replicates))
        found = compared(scored, rows.n.max()).set_index(rows.index)
        rows = rows.assign(null_mean=float("nan"), note="")
        yield rows.assign(metric="label_score_loss", value=found.loss, value_low=found.low, value_high=found.high)
        ends = dict.fromkeys(("value_low", "value_high"), float("nan"))
        yield rows.assign(metric="label_score_among_best", value=found.among_best, note=found.note, **ends)


def _units(job: Job, options: MutantsOptions) -> Iterator[tuple[Layer, Unit]]:
    every = Residues(job.proteins)
    changed = [[change.position for change in mutant.substitutions] for mutant in job.proteins]
    owners = torch.tensor([i for i, positions in enumerate(changed) for _ in positions])
    index = every.starts[owners] + torch.tensor([position for positions in changed for position in positions])
    for layer, kept in embed(job, every, [index], "lower --max-mutants"):
        residues = torch.zeros_like(kept.means).index_add(0, owners, kept.at(index)) / owners.bincount()[:, None]
        before, device = {"protein": kept.means, "residue": residues}, job.device
        units = [_unit(before, job.proteins, options, device)] if layer in options.detailed else []
        units.append(_label_scores(before, job.proteins, options.seed, device))
        yield layer, Unit(stacked(unit.table for unit in units), dict(ChainMap(*(dict(u.tensors) for u in units))))


def _map_labels(mutants: Sequence[Mutant]) -> pd.DataFrame:
    """A multiple mutant has no one site and no one amino acid."""
    singles = [mutant.substitutions[0] if len(mutant.substitutions) == 1 else None for mutant in mutants]
    columns = {
        "mutant": [mutant.id for mutant in mutants],
        "site": pd.array([single and single.site for single in singles], dtype="Int64"),
        "amino_acid": [single.new if single else "" for single in singles],
        "score": pd.array([mutant.score for mutant in mutants], dtype=float),
    }
    return pd.DataFrame(columns)


def mutants_findings(
    runner: Runner, mutants: Iterable[Mutant], options: MutantsOptions, umap: bool, all_layers: bool = False
) -> Findings:
    """With ``all_layers``, every layer gets the label score, and not only the runner's."""

    def measure(job: Job) -> list[Finished]:
        kept = [m for m in job.proteins if all(change.position < len(m.sequence) for change in m.substitutions)]
        if not kept:
            raise ValueError(
                f"--long cut shortened the sequence for {job.name}, and every mutant has a site past the cut; try "
                "--long whole"
            )
        if len(kept) < len(job.proteins):
            runner.note(
                f"{job.name} leaves out {len(job.proteins) - len(kept):,} mutants with a site past the cut that "
                "--long cut made"
            )
        own = replace(options, detailed=tuple(job.layers))
        job = replace(job, proteins=kept, layers=list(job.model.widths) if all_layers else job.layers)
        return layer_by_layer(job, "mutants", own, _units, options.max_mutants)

    by_model = runner.each(mutants, measure)
    finished, maps = [done for layers in by_model for done in layers], []
    tables = [*(done.table for done in finished), *(table for layers in by_model for table in _comparisons(layers))]
    for done, embedding, stage in product(finished, EMBEDDINGS, STAGES) if umap else ():
        rows = done.unit.tensors.get(f"{embedding} {stage}")
        name = f"{' '.join(done.labels.values())}, {embedding}s {stage} the regressor"
        if rows is not None and len(points := project(rows, name, options.seed, done.saved, runner.notes)):
            labels = pd.DataFrame(done.labels | {"embedding": embedding, "stage": stage}, points.index)
            maps.append(labels.join([_map_labels(done.proteins[:MOST_POINTS]), points]))
    return Findings(stacked(tables), stacked(maps))


def mutants_study(
    mutants: Iterable[Mutant],
    model: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    max_mutants: int = 25_170,
    pairs: int = 10_000,
    permutations: int = 100,
    seed: int = 0,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
    out: Path | str | None = None,
) -> pd.DataFrame:
    """The rows of ``mutants.csv``: dimensions and IdCor, and the accuracy of a small regressor of the scores.

    The ``stage`` "before" is the model's embedding, and "after" the regressor's hidden layer. The model is not trained.

    Unless ``layers`` names some, every layer also gets its label score on held-out mutants and on held-out sites.

    ``mutants`` come from :func:`read_mutants`; of more than ``max_mutants``, a seeded sample is
    taken. The other arguments are those of :func:`compare_study`.
    """
    options = MutantsOptions(max_mutants=max_mutants, pairs=pairs, permutations=permutations, seed=seed)
    mutants = list(mutants)
    if not all(isinstance(mutant, Mutant) for mutant in mutants):
        raise TypeError("the study needs mutants, such as read_mutants gives, and got plain proteins")
    runner = Runner(model, either(layers, layer, "last"), device=device, batch_tokens=batch_tokens, out=out)
    return mutants_findings(runner, mutants, options, umap=False, all_layers=either(layers, layer) is None).table
