"""What a program can have relied on: public names, their parameters, and the commands' flags.

Run with a release on the path, this writes that release's files in ``saved/``. Never regenerate those.
"""

import importlib
import inspect
import json
import sys
from pathlib import Path

import torch
from data import walks

MODULES = ["", ".functional", ".proteins", ".studies", ".integrations.lightning", ".integrations.transformers"]


def parameters(item):
    try:
        found = inspect.signature(item).parameters.values()
    except (TypeError, ValueError):
        return []
    variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return [[p.name, p.kind.name, repr(p.default)] for p in found if p.kind not in variable]


def surface():
    from torchshape.cli import _parser

    calls = {}
    for module in (importlib.import_module(f"torchshape{name}") for name in MODULES):
        for name in module.__all__:
            item = getattr(module, name)
            calls[f"{module.__name__}.{name}"] = parameters(item)
            for key, method in inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else ():
                if not key.startswith("_") and method.__module__.startswith("torchshape"):
                    calls[f"{module.__name__}.{name}.{key}"] = parameters(method)
    commands = _parser()._subparsers._group_actions[0].choices
    return {"calls": calls, "flags": {name: sorted(p._option_string_actions) for name, p in commands.items()}}


def filled_metrics():
    import torchshape as ts

    x, y, z = (walks([12, 9, 14, 11], width, seed) for seed, width in enumerate([5, 4, 3]))
    feeds = {
        "twonn": (ts.TwoNN(max_samples=30), [x], {}),
        "idcor": (ts.IdCor(permutations=3), [x, y], {}),
        "cka": (ts.CKA(), [x, y], {}),
        "overlap": (ts.NeighborhoodOverlap(3), [x, y], {}),
        "shapes": (ts.ShapeSpace(resolution=30), [x], {}),
        "distance": (ts.ShapeDistance(resolution=30), [x, y], {}),
        "filtration": (ts.GraphFiltration(k=[2, 3]), [x, z], {}),
        "grouped": (ts.Grouped(ts.EffectiveRank(), "label"), [x], {"label": list("abab")}),
    }
    for metric, inputs, keywords in feeds.values():
        metric.update(*inputs, **keywords)
    return feeds


if __name__ == "__main__":
    saved = Path(__file__).parent / "saved"
    (saved / f"surface_{sys.argv[1]}.json").write_text(json.dumps(surface(), separators=(",", ":")) + "\n")
    torch.save({name: metric for name, (metric, _, _) in filled_metrics().items()}, saved / f"whole_{sys.argv[1]}.pt")
