"""Metric state as a flat dict of tensors, which ``weights_only=True`` and safetensors both accept.

``format_version`` is a scalar. ``header`` is UTF-8 JSON: the state's tree, in which ``{"$tensor": name}`` stands
for the entry of that name, and ``{"$matrices": name, "shapes": [...]}`` for matrices flattened into one entry.
"""

import io
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 1


def pack(tree: dict[str, Any]) -> dict[str, Tensor]:
    entries = {"format_version": torch.tensor(FORMAT_VERSION, device="cpu")}

    def store(tensor: Tensor) -> str:
        entries[name := f"data_{len(entries)}"] = tensor
        return name

    def skeleton(node: Any) -> Any:
        if isinstance(node, Tensor):
            return {"$tensor": store(node.clone())}
        if isinstance(node, dict):
            return {key: skeleton(value) for key, value in node.items()}
        if isinstance(node, list) and node and isinstance(node[0], Tensor):
            return {"$matrices": store(torch.cat([x.flatten() for x in node])), "shapes": [x.shape for x in node]}
        return [skeleton(item) for item in node] if isinstance(node, list) else node

    with torch.inference_mode(False):
        header = bytearray(json.dumps(skeleton(tree)).encode())
        entries["header"] = torch.frombuffer(header, dtype=torch.uint8).clone()
    return entries


def unpack(entries: Mapping[str, Tensor]) -> dict[str, Any]:
    version = int(entries["format_version"])
    if version != FORMAT_VERSION:
        raise ValueError(f"the saved state has format version {version}, and this release reads {FORMAT_VERSION}")

    def restore(node: dict[str, Any]) -> Any:
        if "$tensor" in node:
            return entries[node["$tensor"]].clone()
        if "$matrices" in node:
            parts = entries[node["$matrices"]].split([rows * columns for rows, columns in node["shapes"]])
            return [part.view(shape).clone() for part, shape in zip(parts, node["shapes"], strict=True)]
        return node

    try:
        return json.loads(bytes(entries["header"].tolist()), object_hook=restore)
    except KeyError as error:
        raise ValueError(f"the saved state is incomplete: it lacks {error}") from None


def as_bytes(state: dict[str, Any]) -> Tensor:
    """The whole state as one tensor, which no cast of a parent module can round."""
    buffer = io.BytesIO()
    torch.save(pack(state), buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def from_bytes(state: Tensor) -> dict[str, Any]:
    return unpack(torch.load(io.BytesIO(state.cpu().numpy().tobytes()), map_location="cpu", weights_only=True))
