"""Reading a Hugging Face id or folder: its config, its encoder and its tokenizer."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..._core.errors import import_extra, warn
from .adapters import ADAPTER_CONFIG, add_adapter, base_of
from .options import Options

_TRUST = "if you trust that code, pass --trust-remote-code (in Python, trust_remote_code=True)"
# The classes under which a model with code of its own may offer itself, the one without a head first.
_AUTO_CLASSES = ("AutoModel", "AutoModelForMaskedLM", "AutoModelForCausalLM")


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
        raise ValueError(f"cannot load {source!r} from Hugging Face: {error}") from error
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
