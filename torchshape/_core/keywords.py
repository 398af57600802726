"""The keywords that a class takes, when it hands some on to its base classes."""

import inspect


def keywords_of(kind: type) -> list[str]:
    names: list[str] = []
    for base in kind.__mro__:
        if "__init__" in vars(base) and not base.__module__.startswith(("torch.", "torchmetrics.metric", "builtins")):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return list(dict.fromkeys(names))
