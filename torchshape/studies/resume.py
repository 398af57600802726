"""The finished units of a study on disk, so that a run takes up where an earlier one stopped.

A unit is one safetensors file, with its table as JSON in the header. Its name is the hash of all that decides it,
so a changed model, protein or setting finds no file.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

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

_FORMAT_VERSION = 1


class Unit(NamedTuple):
    table: pd.DataFrame
    tensors: Mapping[str, Tensor] = {}


@dataclass(frozen=True)
class Saved:
    """The units under ``out/.saved``; with ``out=None``, nothing is kept. All ``ranks`` make the same calls.

    ``Saved(out).of(model, proteins, study="context", seed=0).table(compute, layer=6)``
    """

    out: Path | str | None
    ranks: Ranks = field(default_factory=Ranks.of)
    key: str = f"{_FORMAT_VERSION} {__version__}"

    def of(self, model: ProteinModel | None = None, proteins: Iterable[Protein] = (), **settings: Any) -> "Saved":
        """The units that also depend on this model, these proteins in this order, and these plain values."""
        if self.out is None and self.ranks.size == 1:
            return self
        content = checksum(value for protein in proteins for value in vars(protein).values())
        self.ranks.check_same(options=settings, models=model and model.name, proteins=content)
        behaviour = None if model is None or self.out is None else [model.name, model.fingerprint()]
        return replace(self, key=checksum([self.key, behaviour, settings, content]))

    def load(self, **unit: Any) -> Unit | None:
        """The first rank's answer, on every rank. A damaged file counts as unfinished."""
        if self.out is None:
            return None
        return self.ranks.gather(self.ranks.together(lambda: None if self.ranks.rank else _read(self._path(unit))))[0]

    def save(self, result: Unit, **unit: Any) -> None:
        if self.out is not None:
            self.ranks.together(lambda: None if self.ranks.rank else _write(self._path(unit), result))

    def unit(self, compute: Callable[[], Unit], **unit: Any) -> Unit:
        """What was saved, or else what ``compute`` gives, which is then saved."""
        if (result := self.load(**unit)) is None:
            self.save(result := compute(), **unit)
        return result

    def table(self, compute: Callable[[], pd.DataFrame], **unit: Any) -> pd.DataFrame:
        """:meth:`unit`, for a table alone."""
        return self.unit(lambda: Unit(compute()), **unit).table

    def _path(self, unit: Mapping[str, Any]) -> Path:
        assert self.out is not None
        return Path(self.out) / ".saved" / f"{checksum([self.key, unit])}.safetensors"


def _write(path: Path, unit: Unit) -> None:
    columns = [
        [name, str(column.dtype), column.astype(object).where(column.notna(), None).tolist()]
        for name, column in unit.table.items()
    ]
    header = {"format_version": str(_FORMAT_VERSION), "table": json.dumps(columns, default=lambda x: x.item())}
    tensors = {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in unit.tensors.items()}
    write_whole(path, save(tensors, header))


def _read(path: Path) -> Unit | None:
    try:
        with safe_open(path, "pt") as file:
            columns, names = json.loads(file.metadata()["table"]), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, SafetensorError, json.JSONDecodeError):
        return None
    return Unit(pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in columns}), tensors)
