"""Reading a Hugging Face id or folder: its config, its encoder, its tokenizer, and a PEFT adapter such as LoRA."""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..._core.errors import import_extra, warn
from .checkpoints import read_checkpoint
from .registry import Options

_TRUST = "if you trust that code, pass --trust-remote-code (in Python, trust_remote_code=True)"
# The classes under which a model with code of its own may offer itself, the one without a head first.
_AUTO_CLASSES = ("AutoModel", "AutoModelForMaskedLM", "AutoModelForCausalLM")
ADAPTER_CONFIG = "adapter_config.json"
_ROOT = "base_model.model."  # what PEFT puts before the model's own names


class Pretrained(NamedTuple):
    """A model that is not yet loaded. ``settings`` is its ``config.json``, and ``adapter`` a PEFT folder."""

    source: str
    settings: dict[str, Any]
    adapter: Path | None = None

    @property
    def own_class(self) -> str | None:
        return next((name for name in _AUTO_CLASSES if name in self.settings.get("auto_map", ())), None)


def _transformers() -> Any:
    return import_extra("transformers", "proteins")


def _model_type(settings: dict[str, Any]) -> str | None:
    """Old configs, such as ProtBert's, leave it out. Were this guess wrong, the weights would not load."""
    if "model_type" in settings:
        return str(settings["model_type"])
    for architecture in settings.get("architectures") or ():
        if config_class := getattr(getattr(_transformers(), architecture, None), "config_class", None):
            return str(config_class.model_type)
    return "bert" if "type_vocab_size" in settings else None


def locate(source: str) -> Pretrained:
    """Reads settings only, and runs none of the model's code."""
    if (Path(source) / ADAPTER_CONFIG).is_file():
        base = base_of(Path(source))
        try:
            return _locate_whole(base)._replace(adapter=Path(source))
        except ValueError as error:
            raise ValueError(
                f"{source} is an adapter for {base!r}; if that model has moved, put its folder or id as "
                f"base_model_name_or_path in {ADAPTER_CONFIG}. {error}"
            ) from error
    return _locate_whole(source)


def _locate_whole(source: str) -> Pretrained:
    try:
        settings = _transformers().PretrainedConfig.get_config_dict(source)[0]
    except (OSError, TypeError, ValueError) as error:
        absent = "" if Path(source).exists() else f"there is no folder {source!r} here, and we "
        raise ValueError(f"{absent}cannot load {source!r} from Hugging Face: {error}") from error
    if not settings:
        raise ValueError(f"cannot load {source!r} from Hugging Face: it has no config.json")
    return Pretrained(source, settings | {"model_type": _model_type(settings)})


def read_config(found: Pretrained, trust_remote_code: bool) -> Any:
    transformers, model_type = _transformers(), found.settings["model_type"]
    is_built_in = model_type in transformers.CONFIG_MAPPING
    if found.own_class and not is_built_in and not trust_remote_code:
        raise ValueError(f"{found.source} can only run with Python code that comes with it; {_TRUST}")
    if not found.own_class and not is_built_in:
        kind = f"a model of type {model_type!r}" if model_type else "a model whose config.json has no model_type"
        raise ValueError(
            f"{found.source} is {kind}, which transformers {transformers.__version__} does not know; upgrade it"
        )
    family = transformers.AutoConfig if found.own_class else transformers.CONFIG_MAPPING[model_type]
    options = {"trust_remote_code": trust_remote_code} if found.own_class else {}
    try:
        return family.from_pretrained(found.source, name_or_path=found.source, **options)
    except ImportError:
        raise
    except Exception as error:  # a config checks its values, with errors of its own
        raise ValueError(f"cannot load the config of {found.source!r}: {error}") from error


def read_encoder(found: Pretrained, options: Options) -> Any:
    transformers, config = _transformers(), read_config(found, options.trust_remote_code)
    arguments: dict[str, Any] = {"config": config, "dtype": options.dtype or torch.float32}
    if found.own_class and options.trust_remote_code:
        family, arguments["trust_remote_code"] = getattr(transformers, found.own_class), True
    else:
        if found.own_class:
            warn(f"{found.source} has code of its own, and transformers' {config.model_type} runs instead; {_TRUST}")
        encoders, kind = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING, type(config)
        family = encoders[kind] if kind in encoders else transformers.MODEL_MAPPING[kind]
        if "add_pooling_layer" in inspect.signature(family).parameters:
            arguments["add_pooling_layer"] = False
    try:
        model, loading = family.from_pretrained(found.source, weights_only=True, output_loading_info=True, **arguments)
    except Exception as error:  # each format of weights has its own errors
        raise ValueError(f"cannot load the weights of {found.source!r}: {error}") from error
    if missing := [key for key in loading["missing_keys"] if not key.startswith(("contact_head", "pooler"))]:
        raise ValueError(f"{found.source!r} lacks {len(missing)} of the model's weights, such as {min(missing)}")
    if found.adapter:
        add_adapter(model, found.adapter)
    return model


def read_tokenizer(source: str, config: Any, trust_remote_code: bool) -> Any:
    transformers, options = _transformers(), {"config": config, "trust_remote_code": trust_remote_code}
    if config.model_type == "t5":
        import_extra("sentencepiece", "t5")
        import_extra("google.protobuf", "t5")
    try:
        try:
            return transformers.AutoTokenizer.from_pretrained(source, **options)
        except Exception:  # transformers 4 cannot convert the SentencePiece files of Rostlab's models
            if config.model_type != "t5":
                raise
            return transformers.AutoTokenizer.from_pretrained(source, use_fast=False, **options)
    except Exception as error:  # each kind of tokenizer has its own errors
        if "trust_remote_code" in str(error):
            raise ValueError(f"the tokenizer of {source} needs Python code that comes with it; {_TRUST}") from error
        raise ValueError(
            f"cannot load the tokenizer of {source!r}; save it with the model, or give load_model one: {error}"
        ) from error


def _adapter_settings(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder / ADAPTER_CONFIG} is damaged: {error}") from error


def base_of(folder: Path) -> str:
    import_extra("peft", "lora")
    base = _adapter_settings(folder).get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise ValueError(
            f"{folder / ADAPTER_CONFIG} names no base model; put its folder or id there as base_model_name_or_path"
        )
    return str(Path(base).expanduser()) if base.startswith("~") else base


def _adapter_weights(folder: Path) -> dict[str, Tensor]:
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


def _load_adapter(encoder: nn.Module, folder: Path) -> None:
    peft = import_extra("peft", "lora")
    settings = _adapter_settings(folder)
    if (kind := settings.get("peft_type")) not in peft.PEFT_TYPE_TO_CONFIG_MAPPING:
        raise ValueError(f"its peft_type is {kind!r}, which PEFT {peft.__version__} does not know")
    config = peft.PeftConfig.from_peft_type(**settings)
    if config.is_prompt_learning:
        raise ValueError("it adds tokens to the input, and only adapters of layers, such as LoRA, are supported")
    config.task_type, config.inference_mode, config.base_model_name_or_path = None, False, None
    weights, tuned = _adapter_weights(folder), encoder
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
        _load_adapter(encoder, folder)
    except Exception as error:  # PEFT and each format of weights have their own errors
        raise ValueError(f"cannot load the adapter in {folder}: {error}") from error
