"""A user's own model, named as ``file.py:function``."""

from functools import partial
from pathlib import Path
from typing import Any

from .base import ProteinModel
from .checkpoints import file_digest
from .identity import checksum
from .options import Options
from .registry import Loader, register
from .user_imports import importing, run_file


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
    file, _, function = source.rpartition(":") if isinstance(source, str) else ("", "", "")
    if not file.endswith(".py"):
        return None
    path = Path(file).expanduser().resolve(strict=True)
    with importing(path.parent) as sources:
        module = run_file(path)
    if not callable(getattr(module, function, None)):
        raise ValueError(f"{file} defines no function or class {function!r}")
    return partial(_call, name, path, getattr(module, function), sources, options=Options())
