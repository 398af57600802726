"""Protein models, one file a family."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import esm2, esm_if, esmc, fair_esm, protbert, protein_mpnn, saprot, t5, user_imports  # noqa: F401
from .base import ProteinModel
from .checkpoints import read_checkpoint
from .huggingface import check_config, find_pretrained
from .own_embeddings import SUFFIXES, OwnEmbeddings, find_embeddings
from .pretrained import Pretrained, read_config
from .registry import FINDERS, Loader, Options, as_dtype
from .store import Store

_NAMES = "esm2_t6_8M_UR50D, esmc_300m, ankh-base, prott5, prostt5, prostt5:3di, esm-if or proteinmpnn"


def _find(source: str | os.PathLike[str] | nn.Module) -> tuple[str, Loader]:
    found: Any = source
    if isinstance(source, nn.Module):
        name = getattr(getattr(source, "config", None), "name_or_path", "") or type(source).__name__
        why = "it is not a fair-esm, ESM-C or transformers model; wrap it in a subclass of ProteinModel"
    elif (path := Path(name := os.fspath(source)).expanduser()).exists() and name:
        found = read_checkpoint(path) if path.is_file() and path.suffix.lower() in (".pt", ".pth") else path
        why = "it holds no config.json, known checkpoint, store or embeddings"
    else:
        found, why = name, f"it is not a file or folder, a Hugging Face id, or a known name such as {_NAMES}"
    for finder in FINDERS:
        if loader := finder(name, found):
            return name, loader
    absent = isinstance(found, str) and (
        name.startswith((".", "/", "~")) or name.count("/") > 1 or path.suffix in SUFFIXES
    )
    if not absent and (loader := find_pretrained(name, found) or find_embeddings(name, found)):
        return name, loader
    raise ValueError(f"cannot load {name!r} as an ESM-2 model or any other: {why}")


def family_of(loader: Loader) -> Any:
    """The class of the model, where it is known before loading."""
    return loader.keywords.get("family") or loader.func


def _check_dtype(name: str, family: Any, dtype: torch.dtype | None) -> None:
    if dtype is not None and issubclass(family, Store | OwnEmbeddings):
        why = "holds embeddings that are already computed"
    elif dtype not in (None, torch.float32) and family._reads_coordinates:
        why = "reads coordinates, which half precision would round by up to tenths of an ångström"
    else:
        return
    raise ValueError(f"{name} {why}, so --dtype (in Python, dtype=) cannot apply; leave it out")


def find_model(source: str | os.PathLike[str] | nn.Module, options: Options) -> Loader:
    """What will load ``source``. A wrong name or option, or a missing extra, shows before any weights are read."""
    name, loader = _find(source)
    if isinstance(family := family_of(loader), type):
        _check_dtype(name, family, options.dtype)
    if isinstance(found := loader.args[-1], Pretrained):
        check_config(name, read_config(found, options.trust_remote_code))
    return partial(loader, options=options) if "options" in loader.keywords else loader


def check_trust(loaders: Sequence[Loader], options: Options) -> None:
    if options.trust_remote_code and not any("options" in loader.keywords for loader in loaders):
        raise ValueError(
            "--trust-remote-code (in Python, trust_remote_code=) applies only to models from Hugging Face or in its "
            "folders, and none was given; leave it out"
        )


def build(loader: Loader, device: torch.device | str | None, dtype: torch.dtype | None) -> ProteinModel:
    with torch.random.fork_rng(devices=[]):  # layers draw their first weights
        model = loader()
    return _placed(model, device, dtype)


def _placed(model: ProteinModel, device: torch.device | str | None, dtype: torch.dtype | None) -> ProteinModel:
    _check_dtype(model.name, type(model), dtype)
    if dtype is not None and dtype != model._asked_dtype:
        model._cast(dtype)
    if device is None:
        model._place = model._place.to(next(chain(model.parameters(), model.buffers())).device)
    return (model if device is None else model.to(device)).eval()


def load_model(
    source: Any,
    device: torch.device | str | None = None,
    *,
    tokenizer: Any = None,
    dtype: torch.dtype | str | None = None,
    trust_remote_code: bool = False,
) -> ProteinModel:
    """A model that turns proteins into one row for each residue, in eval mode.

    Args:
        source: a name such as ``"esm2_t6_8M_UR50D"`` or ``"proteinmpnn"``, a Hugging Face id or folder, a LoRA
            checkpoint's folder, a checkpoint, a store, a file or folder of embeddings, ``"file.py:function"``, or a
            loaded fair-esm, ESM-C or transformers model. A ``ProteinModel`` is returned itself.
        device: by default, a loaded model stays where it is, and any other is on the CPU.
        tokenizer: for a transformers model whose own is not saved beside it.
        dtype: float32, bfloat16 or float16, for the weights and the rows. A loaded model is cast in place. By default
            it stays as it is, and any other is float32.
        trust_remote_code: let a Hugging Face model run the Python code that comes with it.
    """
    options = Options(tokenizer, as_dtype(dtype), bool(trust_remote_code))
    if isinstance(source, tuple):  # fair-esm's loaders return the alphabet too
        source = source[0]
    if isinstance(source, ProteinModel):
        return _placed(source, device, options.dtype)
    loader = find_model(source, options)
    check_trust([loader], options)
    return build(loader, device, options.dtype)
