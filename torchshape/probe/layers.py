"""From ``layers=`` to the places where hooks go."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

from torch import nn

from .architectures import Backbone, unwrap


@dataclass(frozen=True)
class Site:
    """A layer by its number or its module's name. It is the output of whichever of ``modules`` runs, or the input.

    One that is ``offered`` is its entry in what a protein model returns.
    """

    layer: int | str
    modules: tuple[nn.Module, ...]
    is_input: bool = False
    offered: bool = False

    @property
    def name(self) -> str:
        return f"layer_{self.layer}" if isinstance(self.layer, int) else self.layer


def numbered_site(backbone: Backbone | None, number: int) -> Site:
    if backbone is None:
        raise ValueError(
            "the layers of this model are not known by number; name its modules, as in layers=['blocks.*']"
        )
    if backbone.offered:
        numbers = [layer for layer in backbone.offered if isinstance(layer, int)]
        found = number if number >= 0 else number + max(numbers, default=-1) + 1
        if found not in numbers:
            raise ValueError(f"there is no layer {number}: this model has {', '.join(map(str, backbone.offered))}")
        return Site(found, (backbone.module,), offered=True)
    last = backbone.depth
    if not -last - 1 <= number <= last:
        raise ValueError(f"there is no layer {number}: this model has layers 0 to {last}")
    number %= last + 1
    if number == last or backbone.reported:
        return Site(number, tuple(backbone.entries) if backbone.norm is None else (backbone.norm,))
    return Site(number, (backbone.blocks[max(number - 1, 0)],), is_input=number == 0)


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _callable_modules(root: nn.Module) -> dict[str, nn.Module]:
    return {
        name.replace("._orig_mod", ""): module
        for name, module in root.named_modules()
        if name and not isinstance(module, nn.ModuleList | nn.ModuleDict)
    }


def named_sites(model: nn.Module, backbone: Backbone | None, pattern: str) -> list[Site]:
    """``*`` stays within one part of a dotted name, and ``**`` spans any number. Wrappers' prefixes are optional."""
    if backbone is not None and backbone.offered:
        names = [layer for layer in backbone.offered if isinstance(layer, str) and fnmatchcase(layer, pattern)]
        if names or backbone.module is unwrap(model):
            return [Site(name, (backbone.module,), offered=True) for name in names]
    root = unwrap(model)
    for candidate in (root.get_base_model() if hasattr(root, "get_base_model") else root, root, model):  # type: ignore[operator]
        modules = _callable_modules(candidate).items()
        sites = [Site(name, (module,)) for name, module in modules if _matches(name.split("."), pattern.split("."))]
        if sites:
            return sites
    return []


def find_sites(model: nn.Module, backbone: Backbone | None, layers: Any) -> list[Site]:
    if layers is None:
        layers = backbone.layers if backbone else [0]
    sites = []
    for layer in layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]:
        if isinstance(layer, Integral):
            sites.append(numbered_site(backbone, int(layer)))
        elif not isinstance(layer, str):
            raise TypeError(f"a layer is a number or a module's name, got {layer!r}")
        elif found := named_sites(model, backbone, layer):
            sites += found
        elif backbone is not None and backbone.offered:
            raise ValueError(f"there is no layer {layer!r}: this model has {', '.join(map(str, backbone.offered))}")
        else:
            examples = ", ".join(name for name in _callable_modules(unwrap(model)) if name.count(".") < 4)[:300]
            numbers = "" if backbone is None else "give a layer's number, such as 1, or a module's name; "
            raise ValueError(f"the layer name {layer!r} matches no module; {numbers}names begin: {examples}")
    if not sites:
        raise ValueError("layers is empty")
    if all(isinstance(site.layer, int) for site in sites):
        sites.sort(key=lambda site: site.layer)
    return list({site.name: site for site in sites}.values())
