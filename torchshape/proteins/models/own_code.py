"""A user's own model, named as ``file.py:function``."""

from functools import partial
from pathlib import Path
from typing import Any

from .base import ProteinModel
from .checkpoints import file_digest
from .identity import checksum
from .options import Options
from .registry import Loader, register
from .user_imports import find_in_file, importing


def _call(name: str, path: Path, function: Any, sources: dict[str, str], options: Options) -> ProteinModel:
    from . import load_model

    with importing(path.parent) as more_sources:
        made = function()
    if made is None:
        raise ValueError(f"{name} returned nothing; it must return a ProteinModel, or what load_model takes")
    model = load_model(made, **options._asdict())
    model._recipe += file_digest(path)
    model._source_checksum = checksum([model._source_checksum, *sorted((sources | more_sources).items())])
    return model


@register
def _find(name: str, source: Any) -> Loader | None:
    if isinstance(source, Path) and source.suffix == ".py":
        raise ValueError(f"name the function or class that makes the model, as in {name}:my_model")
    if not isinstance(source, str) or not source.rpartition(":")[0].endswith(".py"):
        return None
    return partial(_call, name, *find_in_file(source), options=Options())
