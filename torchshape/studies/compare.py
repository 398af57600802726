"""The intrinsic dimension of models' embeddings, and what they share (Yang et al., 2024: Table 1, Figs. 1, 2, 5, 6)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._core.errors import check_choice
from ..proteins.models.base import Layer
from ..proteins.protein import Protein
from ..proteins.sampling import protein_keys
from ..proteins.three_di import three_di
from .estimates import Estimate, Findings, Options, Task, correlation, dimension, stacked, table_of
from .projection import MOST_POINTS, project
from .residues import Embedded, Pairs, Residues, embed, layer_by_layer
from .resume import Unit
from .runner import Job, Layers, Models, Runner, either

AMINO_ACIDS = tuple("ACDEFGHIKLMNPQRSTVWY")
_LABELS = ["model", "layer", "metric", "group", "other_model", "other_layer"]
_LEAST_EQUAL_COUNT = 30


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    residues: int
    pairs: int
    amino_acid: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("amino_acid", self.amino_acid, AMINO_ACIDS)


class Plan(NamedTuple):
    """Residues of ``every``, each set in the order of its keys. ``one_each`` has one for each of the first proteins."""

    every: Residues
    residues: Tensor
    by_type: dict[str, Tensor]
    one_each: Tensor
    same_protein: Pairs
    across_proteins: Pairs


def plan_of(proteins: Sequence[Protein], options: CompareOptions) -> Plan:
    every = Residues(proteins)
    index = torch.arange(int(every.lengths.sum()))
    keys, owners, positions = every.keys(index, options.seed), every.owners(index), every.positions(index)
    order = keys.argsort(stable=True)
    letters = torch.frombuffer(bytearray("".join(p.sequence for p in proteins), "ascii"), dtype=torch.uint8)[order]
    by_type = {letter: order[letters == ord(letter)][: options.residues].clone() for letter in AMINO_ACIDS}
    # With each protein's residues in the order of their keys, first goes with second, third with fourth, and so on.
    dealt = order[owners[order].argsort(stable=True)]
    first = index[(positions % 2 == 0) & (positions + 1 < every.lengths[owners])]
    first = first[keys[dealt[first]].argsort(stable=True)[: options.pairs]]
    x, y = dealt[first], dealt[first + 1]
    stranger = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(options.seed))]
    apart = owners[x] != owners[stranger]
    one_each = dealt[every.starts[: options.pairs]]
    return Plan(every, order[: options.residues].clone(), by_type, one_each, (x, y), (x[apart], stranger[apart]))


def _tasks(plan: Plan, kept: Embedded, options: CompareOptions, device: torch.device) -> Iterator[Task]:
    def of_residues(index: Tensor) -> Estimate:
        return dimension(kept.at(index), device, plan.every.owners(index))

    def of_pairs(x: Tensor, y: Tensor) -> Estimate:
        # Whole-protein shuffles would keep the very thing that is tested, that pairs share a protein.
        return correlation(kept.at(x), kept.at(y), options, device, plan.every.owners(x), "rows")

    def with_protein() -> Estimate:
        return correlation(kept.at(plan.one_each), kept.means[: options.pairs], options, device)

    overall: dict[str, Callable[[], Estimate]] = {
        "width": lambda: Estimate(len(kept.means), float(kept.means.shape[1])),
        "twonn_residue": partial(of_residues, plan.residues),
        "twonn_protein": lambda: dimension(kept.means[: options.residues], device),
        "idcor_residue_protein": with_protein,
        "idcor_same_protein": partial(of_pairs, *plan.same_protein),
        "idcor_across_proteins": partial(of_pairs, *plan.across_proteins),
    }
    yield from (({"metric": metric, "group": "all"}, task) for metric, task in overall.items())
    # TwoNN depends on the number of points, and types differ severalfold in theirs.
    equal = min((len(index) for index in plan.by_type.values() if len(index) >= _LEAST_EQUAL_COUNT), default=0)
    for letter, index in plan.by_type.items():
        yield {"metric": "twonn_amino_acid", "group": letter}, partial(of_residues, index)
        if 0 < equal <= len(index):
            yield {"metric": "twonn_amino_acid_equal_n", "group": letter}, partial(of_residues, index[:equal])


def _units(job: Job, options: CompareOptions) -> Iterator[tuple[Layer, Unit]]:
    """With its table, a layer keeps the few rows that other models are held against, and those of its UMAP."""
    plan = plan_of(job.proteins, options)
    wanted = [plan.residues, *plan.by_type.values(), plan.one_each, *plan.same_protein]
    typed, mapped = plan.by_type[options.amino_acid], plan.residues[:MOST_POINTS]
    keys = protein_keys(job.proteins, options.seed)
    for layer, kept in embed(job, plan.every, wanted, "lower --residues"):
        tensors = {
            "protein_keys": keys,
            "protein_rows": kept.means,
            "residue_keys": plan.every.keys(typed, options.seed),
            "residue_rows": kept.at(typed),
            "residue_proteins": keys[plan.every.owners(typed)],
            "map_index": mapped,
            "map_rows": kept.at(mapped),
        }
        yield layer, Unit(table_of(_tasks(plan, kept, options, job.device), f"layer {layer}"), tensors)


def _between(
    a: Mapping[str, Tensor], b: Mapping[str, Tensor], options: CompareOptions, device: torch.device
) -> pd.DataFrame:
    def shared(level: str) -> Estimate:
        _, *places = np.intersect1d(a[f"{level}_keys"].numpy(), b[f"{level}_keys"].numpy(), return_indices=True)
        i, j = (torch.from_numpy(place[: options.pairs]) for place in places)
        proteins = a["residue_proteins"][i] if level == "residue" else None
        return correlation(a[f"{level}_rows"][i], b[f"{level}_rows"][j], options, device, proteins)

    groups = {"protein": "all", "residue": options.amino_acid}
    tasks = [({"metric": f"idcor_models_{k}", "group": group}, partial(shared, k)) for k, group in groups.items()]
    return table_of(tasks, "a pair of models")


def _map_labels(proteins: Sequence[Protein], index: Tensor) -> pd.DataFrame:
    every = Residues(proteins)
    owners, positions = every.owners(index).tolist(), every.positions(index).tolist()
    states = {}
    for i in set(owners):
        with suppress(ValueError):  # a protein without a backbone has no 3Di
            states[i] = three_di(proteins[i])
    rows = [
        (proteins[i].id, j + 1, proteins[i].sequence[j], states[i][j] if i in states else "")
        for i, j in zip(owners, positions, strict=True)
    ]
    return pd.DataFrame(rows, columns=["protein", "position", "amino_acid", "three_di"])


def compare_findings(runner: Runner, proteins: Iterable[Protein], options: CompareOptions, umap: bool) -> Findings:
    most = max(options.residues, options.pairs)
    by_model = runner.each(proteins, lambda job: layer_by_layer(job, "compare", options, _units, most))
    finished = [done for layers in by_model for done in layers]
    tables, maps = [done.table.assign(other_model="", other_layer="") for done in finished], []
    for a, b in combinations(finished, 2):
        table = a.saved.table(b.saved.key, partial(_between, a.unit.tensors, b.unit.tensors, options, a.device))
        tables.append(table.assign(**a.labels, other_model=b.labels["model"], other_layer=b.labels["layer"]))
    for done in finished if umap else ():
        rows, index = done.unit.tensors["map_rows"], done.unit.tensors["map_index"]
        if len(points := project(rows, " ".join(done.labels.values()), options.seed, done.saved, runner.notes)):
            maps.append(pd.DataFrame(done.labels, points.index).join([_map_labels(done.proteins, index), points]))
    return Findings(stacked(tables)[[*_LABELS, *Estimate._fields]], stacked(maps))


def compare_study(
    proteins: Iterable[Protein],
    model: Models,
    *,
    layers: Layers = None,
    layer: Layers = None,
    residues: int = 25_170,
    pairs: int = 10_000,
    amino_acid: str = "H",
    permutations: int = 100,
    seed: int = 0,
    batch_tokens: int = 4096,
    device: torch.device | str | None = None,
    out: Path | str | None = None,
) -> pd.DataFrame:
    """The rows of ``compare.csv``: dimensions of residues and proteins, and IdCors within and between models.

    Args:
        model: a model, its name, or several of either. Each runs the proteins that it can.
        layers: as for :func:`layers_study`. By default each model's outputs: a language model's last layer.
        residues: the most points in a dimension.
        pairs: the most pairs in an IdCor, whose cost grows with their square.
        amino_acid: the residue type on which models are compared.
        device: where the models run, as for :func:`layers_study`.
        out: a folder in which finished layers are saved, and found again.
    """
    options = CompareOptions(
        residues=residues, pairs=pairs, amino_acid=amino_acid, permutations=permutations, seed=seed
    )
    runner = Runner(model, either(layers, layer, "last"), device=device, batch_tokens=batch_tokens, out=out)
    return compare_findings(runner, proteins, options, umap=False).table
