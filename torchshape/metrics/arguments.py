"""The error for a keyword that a metric does not take."""

import inspect
from collections.abc import Collection

_ADVICE = {
    "interval": "TwoNN, IdCor, GraphFiltration, ShapeSpace, FrechetRadius and EffectiveDimension have intervals",
    "max_samples": "it keeps sums over all rows in constant memory, and no sample",
    "seed": "it keeps sums over all rows, and draws nothing at random",
    "compute_on_cpu": 'state_device="cpu" keeps the state off the GPU',
}


def refuse_unknown(metric: type, unknown: Collection[str]) -> None:
    """Python's own error would name the base class at which the keyword ended up."""
    if not unknown:
        return
    own_classes = [base for base in metric.__mro__ if not base.__module__.startswith(("torch.", "torchmetrics."))]
    parameters = [
        parameter
        for base in own_classes
        if "__init__" in vars(base)
        for parameter in list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
    ]
    taken = dict.fromkeys(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    name = next(iter(unknown))
    advice = f": {_ADVICE[name]}" if name in _ADVICE else ""
    raise TypeError(f"{metric.__name__} has no argument {name!r}{advice}. It takes {', '.join(taken)}")
