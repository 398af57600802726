"""A user's own model, named as ``file.py:function``, from their code as it is on the disk now.

Python would hand back old code from two caches: the modules that it has imported, and the bytecode beside a file,
which it trusts as long as the file has the same size and was saved in the same second.
"""

import hashlib
import importlib
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .base import ProteinModel
from .checkpoints import file_digest
from .identity import checksum
from .registry import Loader, Options, register

_PREFIX = "torchshape_user_"
# The user's modules that were imported here, by name: each one's file, and the checksum of the source that ran.
_imported: dict[str, tuple[Path, str]] = {}
# The folders of users' files, as they were put on ``sys.path``.
_folders: list[str] = []


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = Path(self.path).read_bytes()
        _imported[fullname] = Path(self.path), hashlib.sha256(source).hexdigest()
        return compile(source, self.path, "exec", dont_inherit=True)


def _is_installed(file: Path) -> bool:
    roots = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or any(map(file.is_relative_to, roots))


class _SourceFinder(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader or _is_installed(Path(spec.loader.path)):
            return None
        spec.loader = _SourceLoader(fullname, spec.loader.path)
        return spec


def _forget_stale(folder: Path) -> None:
    """One edit drops all, since the others may hold on to its names. Another folder's may have this one's names."""
    edited = any(not file.is_file() or file_digest(file) != digest for file, digest in _imported.values())
    others = [Path(other) for other in _folders if Path(other) != folder]
    for name, (file, _) in list(_imported.items()):
        top = name.partition(".")[0].removeprefix(_PREFIX)
        if edited or any(file.is_relative_to(other / top) or file == other / f"{top}.py" for other in others):
            sys.modules.pop(name, None)
            del _imported[name]


def _put_on_path(folder: str) -> None:
    """The file may import its neighbours, as a script does: after installed packages, before other such folders."""
    if folder in sys.path and folder not in _folders:
        return
    _folders[:] = [folder, *(other for other in _folders if other != folder)]
    sys.path[:] = [entry for entry in sys.path if entry not in _folders] + _folders


def _used_by(names: set[str]) -> set[str]:
    """These modules and, in turn, the user's packages that their text names, which may have been imported earlier."""
    used, waiting = set(names), list(names)
    while waiting:
        name = waiting.pop()
        words = {name.partition(".")[0], *re.findall(r"\w+", _imported[name][0].read_text(errors="replace"))}
        named = {other for other in _imported if other.partition(".")[0] in words} - used
        used |= named
        waiting += named
    return used


@contextmanager
def importing(path: Path) -> Iterator[dict[str, str]]:
    """Within it, the user's modules come from their source.

    Afterwards the dict has, by name, the checksums of those that the file ``path`` uses, whatever else was loaded.
    """
    _forget_stale(path.parent)
    _put_on_path(str(path.parent))
    earlier = {name for name, (file, _) in _imported.items() if file != path}
    importlib.invalidate_caches()
    finder, sources = _SourceFinder(), dict[str, str]()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield sources
    finally:
        sys.meta_path.remove(finder)
    sources.update((name, _imported[name][1]) for name in _used_by(_imported.keys() - earlier))


def run_file(path: Path) -> ModuleType:
    name = _PREFIX + path.stem
    spec = spec_from_file_location(name, path, loader=_SourceLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_in_file(name: str) -> tuple[Path, Any, dict[str, str]]:
    """For ``FILE.py:NAME``: the file, the function or class of that name, and the checksums of the code that ran."""
    file, _, function = name.rpartition(":")
    path = Path(file).expanduser().resolve(strict=True)
    with importing(path) as sources:
        module = run_file(path)
    if not callable(getattr(module, function, None)):
        raise ValueError(f"{file} defines no function or class {function!r}")
    return path, getattr(module, function), sources


def _call(name: str, path: Path, function: Any, sources: dict[str, str], options: Options) -> ProteinModel:
    from . import load_model

    with importing(path) as more_sources:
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
