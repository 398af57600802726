"""ProteinMPNN's node and edge embeddings, and the two inputs of its decoder."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..._core.errors import import_extra
from ..protein import Protein
from .base import Layer, ProteinModel, Rows
from .checkpoints import download, read_checkpoint
from .registry import Loader, register

URL = (
    "https://github.com/dauparas/ProteinMPNN/raw/8907e6671bfbfc92303b5f79c4b5e6ce47cdef57"
    "/vanilla_model_weights/v_48_030.pt"
)
SHA256 = "c34b7bfb38418ea30989fda3314f4781ac4e3920f9825731cf555f1fed44ac66"
_ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
_WIDTH = 128


def _makers_code() -> Any:
    return import_extra("protein_mpnn.protein_mpnn_utils", "mpnn")


def with_oxygens(backbone: Tensor) -> Tensor:
    """A missing O goes in the peptide's plane, 1.23 Å from C and at 120° to CA. The last has its own N for a guide."""
    n, ca, c, o = backbone.unbind(1)
    along, away = normalize(c - ca, dim=1), c - torch.cat([n[1:], n[-1:]])
    across = normalize(away - (away * along).sum(1, keepdim=True) * along, dim=1)
    return torch.stack([n, ca, c, torch.where(o.isnan(), c + 1.23 * (along + 3**0.5 * across) / 2, o)], 1)


class ProteinMpnn(ProteinModel):
    """E, ESV and EXV have a vector for each of a residue's neighbours, and a row is their mean."""

    needs_backbone = True
    _reads_coordinates = True

    def __init__(self, name: str, checkpoint: dict[str, Any]) -> None:
        super().__init__(name, {"V": _WIDTH, "E": _WIDTH, "ESV": 3 * _WIDTH, "EXV": 3 * _WIDTH})
        neighbours = int(checkpoint["num_edges"])
        self.model = _makers_code().ProteinMPNN(21, _WIDTH, _WIDTH, _WIDTH, k_neighbors=neighbours, augment_eps=0)
        self._recipe = str(neighbours)
        try:
            self.model.load_state_dict(checkpoint["model_state_dict"])
        except RuntimeError as error:
            raise ValueError(f"{name} does not hold the weights of a full-backbone ProteinMPNN") from error

    def obstacle(self, protein: Protein) -> str | None:
        if (reason := super().obstacle(protein)) or protein.backbone is None:
            return reason
        if lacking := protein.backbone[:, :3].isnan().flatten(1).any(1).nonzero()[:, 0].tolist():
            return (
                f"residue {lacking[0] + 1} lacks N or C, two of its backbone atoms, and the model would give it an "
                "embedding of zeros"
            )
        return None

    def rows(self, proteins: Sequence[Protein], layers: Sequence[Layer]) -> Rows:
        each = [self._embed(protein) for protein in proteins]  # padding would be among a short chain's neighbours
        return {layer: [rows[layer] for rows in each] for layer in layers}

    def _embed(self, protein: Protein) -> dict[Layer, Tensor]:
        assert protein.backbone is not None
        model = self.model
        atoms = with_oxygens(protein.backbone.to(model.W_e.weight))[None]
        ones, places = atoms.new_ones(atoms.shape[:2]), torch.arange(atoms.shape[1], device=atoms.device)[None]
        features, neighbours = model.features(atoms, ones, places, ones)
        nodes, edges = atoms.new_zeros(*ones.shape, _WIDTH), model.W_e(features)
        for layer in model.encoder_layers:
            nodes, edges = layer(nodes, edges, neighbours)
        letters = model.W_s(places.new_tensor([_ALPHABET.find(letter) % 21 for letter in protein.sequence]))  # X is 20
        e, s, v = edges[0].mean(1), letters[neighbours[0]].mean(1), nodes[0][neighbours[0]].mean(1)
        return {"V": nodes[0], "E": e, "ESV": torch.cat([e, s, v], 1), "EXV": torch.cat([e, torch.zeros_like(s), v], 1)}


@register
def _find(name: str, source: Any) -> Loader | None:
    if isinstance(source, str) and source.lower() == "proteinmpnn":
        _makers_code()
        return partial(ProteinMpnn, name, read_checkpoint(download(URL, SHA256)))
    if isinstance(source, dict) and {"model_state_dict", "num_edges"} <= source.keys():
        _makers_code()
        return partial(ProteinMpnn, name, source)
    return None
