"""ESM-IF's encoder, through fair-esm."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import biotite.structure
import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ..._core.errors import import_extra
from ...probe.architectures import Backbone
from ...probe.hooks import hidden_states
from ..protein import Protein
from .base import Layer, ProteinModel, Rows
from .checkpoints import download, read_checkpoint
from .fair_esm import architecture, from_checkpoint, import_esm
from .registry import Loader, register

URL = "https://dl.fbaipublicfiles.com/fair-esm/models/esm_if1_gvp4_t16_142M_UR50.pt"


def import_inverse_folding() -> Any:
    """It imports two names that the encoder never uses, and that are hard to have. They are lent for the import."""
    import_esm()
    import_extra("torch_geometric", "esm")  # first, or it would take the stand-in for torch_scatter
    with ExitStack() as stack:
        if find_spec("torch_scatter") is None:
            stand_in = sys.modules["torch_scatter"] = ModuleType("torch_scatter")
            vars(stand_in).update(scatter=None, scatter_add=None)
            stack.callback(sys.modules.pop, "torch_scatter")
        if not hasattr(biotite.structure, "filter_backbone"):
            biotite.structure.filter_backbone = biotite.structure.filter_peptide_backbone
            stack.callback(delattr, biotite.structure, "filter_backbone")
        return import_extra("esm.inverse_folding", "esm")


class EsmIf(ProteinModel):
    needs_backbone = True
    _reads_coordinates = True

    def __init__(self, name: str, source: Any) -> None:
        model = from_checkpoint(name, source) if isinstance(source, dict) else source
        encoder = getattr(model, "encoder", model)
        widths: dict[Layer, int] = dict.fromkeys(range(len(encoder.layers) + 1), encoder.embed_tokens.embedding_dim)
        super().__init__(name, widths, trained_length=500)
        self.model, self._backbone = encoder, Backbone(encoder, list(encoder.layers), [encoder], encoder.layer_norm)

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        # Infinity marks an unknown place: each end's extra token, and a missing atom. NaN marks padding.
        chains = [p.backbone[:, :3] for p in proteins if p.backbone is not None]
        chains = [pad(x.masked_fill(x.isnan(), torch.inf), (0, 0, 0, 0, 1, 1), value=torch.inf) for x in chains]
        coordinates = pad_sequence(chains, batch_first=True, padding_value=torch.nan).to(self.model.layer_norm.weight)
        padding = coordinates[:, :, 0, 0].isnan()
        confidence = coordinates.isfinite().flatten(2).all(2).to(coordinates) - padding.to(coordinates)
        states = hidden_states(self._backbone, layers, coordinates, padding, confidence)
        return {i: [x[1 : len(p.sequence) + 1] for x, p in zip(states[i], proteins, strict=True)] for i in layers}


@register
def _find(name: str, source: Any) -> Loader | None:
    if isinstance(source, str) and source.lower() in ("esm-if", "esm_if1_gvp4_t16_142m_ur50"):
        import_inverse_folding()
        return partial(EsmIf, name, read_checkpoint(download(URL)))
    if "invariant_gvp" in architecture(source) or hasattr(getattr(source, "encoder", source), "gvp_encoder"):
        import_inverse_folding()
        return partial(EsmIf, name, source)
    return None
