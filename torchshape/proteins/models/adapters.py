"""A folder that PEFT saved, such as a LoRA checkpoint, put on its base model's encoder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from ..._core.errors import import_extra
from .checkpoints import read_checkpoint

ADAPTER_CONFIG = "adapter_config.json"
_ROOT = "base_model.model."  # what PEFT puts before the model's own names


def _settings(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder / ADAPTER_CONFIG} is damaged: {error}") from error


def base_of(folder: Path) -> str:
    import_extra("peft", "lora")
    base = _settings(folder).get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise ValueError(
            f"{folder / ADAPTER_CONFIG} names no base model; put its folder or id there as base_model_name_or_path"
        )
    return str(Path(base).expanduser()) if base.startswith("~") else base


def _weights(folder: Path) -> dict[str, Tensor]:
    if (path := folder / "adapter_model.safetensors").is_file():
        return load_file(path)
    if (path := folder / "adapter_model.bin").is_file():
        return dict(read_checkpoint(path))
    raise ValueError("it has no adapter_model.safetensors")


def _place(encoder: nn.Module, keys: Iterable[str]) -> list[str]:
    """Where the encoder stood in the model that was tuned: ``["esm"]`` under a head, and ``[]`` alone."""
    inner = {name for name, module in encoder.named_modules() if "." in name and list(module.parameters(False))}
    places = set()
    for key in keys:
        parts = key.removeprefix(_ROOT).split(".")
        spans = ((start, end) for start in range(len(parts)) for end in range(start + 2, len(parts)))
        start = next((start for start, end in spans if ".".join(parts[start:end]) in inner), None)
        if start is not None:
            places.add(tuple(parts[:start]))
    if len(places) != 1:
        raise ValueError(f"its weights belong to {'several copies' if places else 'no module'} of the base model")
    return list(places.pop())


def _load(encoder: nn.Module, folder: Path) -> None:
    peft = import_extra("peft", "lora")
    settings = _settings(folder)
    if (kind := settings.get("peft_type")) not in peft.PEFT_TYPE_TO_CONFIG_MAPPING:
        raise ValueError(f"its peft_type is {kind!r}, which PEFT {peft.__version__} does not know")
    config = peft.PeftConfig.from_peft_type(**settings)
    if config.is_prompt_learning:
        raise ValueError("it adds tokens to the input, and only adapters of layers, such as LoRA, are supported")
    config.task_type, config.inference_mode, config.base_model_name_or_path = None, False, None
    weights, tuned = _weights(folder), encoder
    place = _place(encoder, weights)
    for name in reversed(place):  # the tuned model's names without its head, so that PEFT's patterns match
        tuned = nn.ModuleDict({name: tuned})
    parts = tuple(f"{_ROOT}{'.'.join([*place, name])}." for name, _ in encoder.named_children())
    weights = {key: weight for key, weight in weights.items() if key.startswith(parts)}
    adapted = peft.get_peft_model(tuned, config)
    if missing := peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys() - weights.keys():
        raise ValueError(f"it lacks {len(missing)} of the weights that its config calls for, such as {min(missing)}")
    if unused := peft.set_peft_model_state_dict(adapted, weights).unexpected_keys:
        raise ValueError(f"{len(unused)} of its weights have no place in the base model, such as {min(unused)}")


def add_adapter(encoder: nn.Module, folder: Path) -> None:
    """In place. A head's weights are left out, and every other weight must find its module."""
    try:
        _load(encoder, folder)
    except Exception as error:  # PEFT and each format of weights have their own errors
        raise ValueError(f"cannot load the adapter in {folder}: {error}") from error
