"""Write docs/api.md from the docstrings of every name in a public module's ``__all__``. It needs all the extras.

python scripts/make_api.py
"""

import importlib
import inspect
import re
import textwrap
import typing
from itertools import takewhile
from pathlib import Path

import torchshape
from torchshape import GeometryMetric

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = (
    "# API reference\n\nGenerated from the docstrings by `python scripts/make_api.py`. Edit those, and not this page."
)
SHARED = "torchshape.GeometryMetric"


def public_modules():
    package = Path(torchshape.__file__).parent
    paths = [path for path in package.rglob("*.py") if re.search(r"^__all__\b", path.read_text("utf-8"), re.M)]
    names = [".".join(path.relative_to(package.parent).with_suffix("").parts) for path in paths]
    names = sorted(name.removesuffix(".__init__") for name in names)
    return [importlib.import_module(name) for name in names if "._" not in name]


def public_objects(module):
    found = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: item for name, item in found.items() if not inspect.ismodule(item)}


def anchor(title):
    return "#" + title.lower().replace(".", "").replace(" ", "-")


def inline(text, names):
    """Sphinx's roles as links, where they mean just one of ``names``, and its literals as Markdown's."""

    def link(role):
        short = role[1].rpartition(".")[2]
        meant = [name for name in names if f".{name}".endswith(f".{role[1]}")]
        return f"[`{short}`]({anchor(meant[0])})" if len(meant) == 1 else f"`{short}`"

    return re.sub(r":\w+:`~?([\w.]+)`", link, text).replace("``", "`")


def paragraph(text, names):
    if text.lstrip().startswith(">>>"):
        return f"```pycon\n{textwrap.dedent(text)}\n```"
    if not (section := re.fullmatch(r"(\w+):\n( .*)", text, re.S)):
        return inline(text, names)
    title, body = section[1], textwrap.dedent(section[2])
    if title in ("Args", "Attributes", "Raises"):
        body = re.sub(r"^(\S[^:\n]*):", lambda entry: f"- `{entry[1].replace(', ', '`, `')}`:", body, flags=re.M)
    return f"**{title}**\n\n{inline(body, names)}"


def described(item, names):
    return [paragraph(text, names) for text in inspect.cleandoc(item.__doc__ or "").split("\n\n") if text]


def own_classes(cls):
    """``cls`` and its bases in this package, short of the one that all metrics share."""
    bases = takewhile(lambda base: base is not GeometryMetric, cls.__mro__[1:])
    return [cls, *(base for base in bases if base.__module__.startswith("torchshape."))]


def parameters(item):
    """Without annotations. A constructor's ``**kwargs`` are spelled out as the keywords that its bases take."""
    if not inspect.isclass(item):
        found = [p for p in inspect.signature(item).parameters.values() if p.name not in ("self", "cls")]
    elif issubclass(item, tuple):
        found = list(inspect.signature(item).parameters.values())
    else:
        constructors = [base.__init__ for base in own_classes(item) if "__init__" in vars(base)]
        found = parameters(constructors[0]) if constructors else []
        for constructor in constructors[1:]:
            if found and found[-1].kind is inspect.Parameter.VAR_KEYWORD:
                known = {p.name for p in found}
                found[-1:-1] = [p for p in parameters(constructor) if p.kind is p.KEYWORD_ONLY and p.name not in known]
    return [p.replace(annotation=p.empty) for p in found]


def signature(name, item):
    call = f"{name}{inspect.Signature(parameters(item))}"
    return textwrap.fill(call, 110, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def result_fields(function):
    returned = function.__annotations__.get("return")
    for kind in (returned, *typing.get_args(returned)):
        if hasattr(kind, "_fields"):
            yield "Fields of the result: " + ", ".join(f"`{field}`" for field in kind._fields) + "."


def members(name, cls, names):
    found = {key: member for base in reversed(own_classes(cls)) for key, member in vars(base).items()}
    for key, member in found.items():
        if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
            call = "" if isinstance(member, property) else inspect.Signature(parameters(member))
            yield f"#### `{name}.{key}{call}`"
            yield from described(member, names)


def entry(title, name, item, names):
    yield f"### {title}"
    if not callable(item):
        yield f"A `{type(item).__name__}`."
        return
    if not item.__doc__:
        raise ValueError(f"{title} is public, so it needs a docstring")
    if not (inspect.isclass(item) and issubclass(item, Exception)):
        yield f"```py\n{signature(name, item)}\n```"
    yield from described(item, names)
    if inspect.isclass(item) and item is not GeometryMetric and issubclass(item, GeometryMetric):
        yield f"It also has the methods of [every metric]({anchor(SHARED)})."
    yield from members(name, item, names) if inspect.isclass(item) else result_fields(item)


def page():
    modules = {module: public_objects(module) for module in public_modules()}
    names = [name for objects in modules.values() for name in objects]
    parts = [HEAD, "| module | names |\n|---|---|"]
    for module, objects in modules.items():
        links = ", ".join(f"[`{name.rpartition('.')[2]}`]({anchor(name)})" for name in objects)
        parts[1] += f"\n| [`{module.__name__}`]({anchor(module.__name__)}) | {links} |"
        parts += [f"## {module.__name__}", *described(module, names)]
        for name, item in objects.items():
            parts += entry(name, name.rpartition(".")[2], item, names)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
