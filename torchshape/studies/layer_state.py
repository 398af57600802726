"""What is kept of a model's layers during one pass over the proteins."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.errors import NonFiniteError, UndefinedValueError
from .._core.inputs import as_sequences
from .._core.precision import full_precision
from .._core.threads import in_parallel
from .._shapes.curves import curve_steps
from .._shapes.shape_set import Curves
from ..functional.filtration import hamming_counts
from ..functional.tangent_pca import ShapeOptions
from ..proteins.models.base import Layer, ProteinModel, batches
from ..proteins.progress import progress
from .layer_plan import LEVELS, Plan, Work


class LayerState:
    """This rank's share of one layer, on the CPU. With ``shifted``, rows begin with the start token's."""

    def __init__(self, plan: Plan, parts: Collection[str], width: int, device: torch.device, shifted: bool) -> None:
        self.plan, self.parts, self.width, self.device, self.shifted = plan, parts, width, device, shifted
        self._shaped = plan.shaped(parts)
        self._flattened = set(plan.curves["all"] if "flattened" in parts else ())
        self.rows: dict[int, Tensor] = {}
        self._steps: dict[int, Tensor] = {}
        self._shapeless: dict[int, str] = {}
        # Pieces of tensors that span all ranks, each with the places of its rows.
        self._pieces: dict[str, list[tuple[Tensor, Tensor]]] = {"residues": [], "means": [], "counts": []}

    def add(self, members: Sequence[int], rows: Sequence[Tensor], memo: dict[Any, Any]) -> None:
        """``memo`` carries the structures' graphs from layer to layer."""
        curves = {i: x[:-1] if self.shifted else x for i, x in zip(members, rows, strict=True)}
        residues = {i: x[self.shifted :] for i, x in zip(members, rows, strict=True)}
        self._add_shapes({i: x for i, x in curves.items() if i in self._shaped})
        self.rows |= {i: x.to("cpu", copy=True) for i, x in curves.items() if i in self._flattened}
        if "filtration" in self.parts:
            self._add_counts({i: x for i, x in curves.items() if self.plan.proteins[i].ca is not None}, memo)
        if "dimension" in self.parts or "idcor" in self.parts:
            self._add_residues(residues)
        if "dimension" in self.parts and (pooled := [i for i in members if i in self.plan.means]):
            self._keep(
                "means", [self.plan.means[i] for i in pooled], torch.stack([residues[i].mean(0) for i in pooled])
            )

    def _keep(self, name: str, places: Sequence[int] | Tensor, rows: Tensor) -> None:
        self._pieces[name].append((torch.as_tensor(places, device="cpu"), rows.cpu()))

    def _add_shapes(self, curves: dict[int, Tensor]) -> None:
        try:
            steps = curve_steps(list(curves.values()), [self.plan.ids[i] for i in curves])
        except UndefinedValueError as error:
            if len(curves) == 1:
                self._shapeless |= dict.fromkeys(curves, str(error))
            else:
                for i, curve in curves.items():
                    self._add_shapes({i: curve})
        else:
            compact = ShapeOptions(self.plan.options.convention).compact(steps) if steps else []
            self._steps |= {i: step.cpu() for i, step in zip(curves, compact, strict=True)}

    def _add_counts(self, curves: dict[int, Tensor], memo: dict[Any, Any]) -> None:
        if curves:
            chains = [ca.to(self.device) for i in curves if (ca := self.plan.proteins[i].ca) is not None]
            every, separated = self.plan.options.filtrations.values()
            counts = hamming_counts(list(curves.values()), chains, every, memo, [separated.min_separation])
            self._keep("counts", list(curves), counts)

    def _add_residues(self, residues: dict[int, Tensor]) -> None:
        members = torch.tensor(list(residues), device="cpu")
        lengths = torch.tensor([len(x) for x in residues.values()], device="cpu")
        places, owners = (self.plan.owners[:, None] == members).nonzero().unbind(1)
        index = (lengths.cumsum(0) - lengths)[owners] + self.plan.positions[places]
        self._keep("residues", places, torch.cat(list(residues.values()))[index.to(self.device)])

    def _whole(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        whole = torch.zeros(shape, dtype=dtype, device="cpu")
        for places, rows in self._pieces[name]:
            whole[places] = rows
        return self.plan.ranks.sum(whole)

    def residues(self) -> Tensor:
        return self._whole("residues", len(self.plan.owners), self.width).to(self.device)

    def means(self) -> Tensor:
        return self._whole("means", len(self.plan.means), self.width).to(self.device)

    def counts(self) -> Tensor:
        """``(proteins, filtrations, K)`` on the CPU: the Hamming distances to the structures' graphs."""
        return self._whole("counts", len(self.plan.proteins), 2, len(LEVELS), dtype=torch.float64)

    def curves(self, group: str) -> Curves:
        members, ranks = self.plan.curves[group], self.plan.ranks
        reasons = {i: reason for some in ranks.gather(self._shapeless) for i, reason in some.items()}
        for i in members:
            if i in reasons:
                raise UndefinedValueError(reasons[i])
        steps = [self._steps[i].to(self.device) for i in members if i in self._steps]
        return Curves(steps, self.width, torch.float32, self.device, ranks)

    def free_curves(self) -> None:
        self._steps, self.rows = {}, {}


def gather(plan: Plan, model: ProteinModel, work: Work, shifted: bool, name: str) -> dict[Layer, LayerState]:
    """Run the model once over this rank's proteins."""
    states = {layer: LayerState(plan, work[layer], model.widths[layer], model.device, shifted) for layer in work}
    needed = plan.needed(set().union(*work.values()))
    index = {plan.proteins[i]: i for i in plan.mine if i in needed}

    def add(members: list[int], found: dict[Layer, list[Tensor]], memo: dict[Any, Any], layer: Layer) -> None:
        try:
            rows = as_sequences([x.to(model.device, torch.float32) for x in found[layer]])
        except NonFiniteError:
            bad = next(plan.ids[i] for i, x in zip(members, found[layer], strict=True) if not x.isfinite().all())
            raise NonFiniteError(f"layer {layer} of {model.name} gave NaN or infinity for protein {bad}") from None
        states[layer].add(members, rows, memo)

    residues = sum(plan.lengths[i] for i in index.values())
    with progress(total=residues, desc=name, unit=" residues", leave=False) as bar:
        for batch in batches(index, plan.options.batch_tokens):
            members, found = [index[protein] for protein in batch], model(batch, list(work), start=shifted)
            with full_precision():
                in_parallel(partial(add, members, found, {}), work, [torch.empty(0, device=model.device)])
            bar.update(sum(plan.lengths[i] for i in members))
            del found
    return states
