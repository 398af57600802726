"""The finished units of a study on disk, so that a run takes up where an earlier one stopped.

A unit is one safetensors file, with its table as JSON in the header. Its name is the hash of all that decides it,
so a changed model, protein or setting finds no file.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .._core.ranks import Ranks
from .._version import __version__
from ..proteins.contents import write_whole
from ..proteins.models.base import ProteinModel
from ..proteins.models.identity import checksum
from ..proteins.protein import Protein

K = TypeVar("K")
_FORMAT_VERSION = 1


class Unit(NamedTuple):
    table: pd.DataFrame
    tensors: Mapping[str, Tensor] = {}


@dataclass(frozen=True)
class Saved:
    """The units under ``out/.saved``; with ``out=None``, nothing is kept. All ``ranks`` make the same calls."""

    out: Path | str | None
    ranks: Ranks = field(default_factory=Ranks.of)
    key: str = f"{_FORMAT_VERSION} {__version__}"

    def of(self, model: ProteinModel | None = None, proteins: Iterable[Protein] = (), **settings: Any) -> "Saved":
        """The units that also depend on this model, these proteins in this order, and these plain values."""
        if self.out is None and self.ranks.size == 1:
            return self
        content = checksum(value for protein in proteins for value in vars(protein).values())
        self.ranks.check_same(models=model and model.name, options=settings, proteins=content)
        behaviour = None if model is None or self.out is None else [model.name, model.fingerprint()]
        return replace(self, key=checksum([self.key, behaviour, settings, content]))

    def units(self, wanted: Mapping[K, Any], compute: Callable[[list[K]], Iterable[tuple[K, Unit]]]) -> dict[K, Unit]:
        """The ``wanted`` units. ``compute`` gets the names of those that were not saved, and yields each when done.

        A name's value in ``wanted`` is whatever else decides its unit, or None for a unit that must not be kept.
        """
        self.ranks.check_same(**{"layers or measurements": wanted})
        paths = {name: self._path(name, settings) for name, settings in wanted.items()}
        units = {name: self._on_first_rank(partial(_read, path)) for name, path in paths.items() if path}
        units = {name: unit for name, unit in units.items() if unit is not None}
        if missing := [name for name in wanted if name not in units]:
            for name, unit in compute(missing):
                units[name] = unit
                if path := paths[name]:
                    self._on_first_rank(partial(_write, path, unit))
        return {name: units[name] for name in wanted}

    def table(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """One unit that is a table alone."""
        return self.units({name: ()}, lambda _: [(name, Unit(compute()))])[name].table

    def _on_first_rank(self, work: Callable[[], Any]) -> Any:
        return self.ranks.gather(self.ranks.together(lambda: None if self.ranks.rank else work()))[0]

    def _path(self, name: Any, settings: Any) -> Path | None:
        if self.out is None or settings is None:
            return None
        return Path(self.out, ".saved", f"{checksum([self.key, name, settings])}.safetensors")


def _write(path: Path, unit: Unit) -> None:
    columns = [
        [name, str(column.dtype), column.astype(object).where(column.notna(), None).tolist()]
        for name, column in unit.table.items()
    ]
    header = {"format_version": str(_FORMAT_VERSION), "table": json.dumps(columns, default=lambda x: x.item())}
    tensors = {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in unit.tensors.items()}
    write_whole(path, save(tensors, header))


def _read(path: Path) -> Unit | None:
    """A damaged file counts as unfinished."""
    try:
        with safe_open(path, "pt") as file:
            columns, names = json.loads(file.metadata()["table"]), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, SafetensorError, json.JSONDecodeError):
        return None
    return Unit(pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in columns}), tensors)
