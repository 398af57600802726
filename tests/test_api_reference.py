"""scripts/test builds the site, which fails for a name or a link that does not exist. These hold the reverse."""

import ast
import re

from conftest import ROOT

LISTED = [
    name for page in ROOT.glob("docs/api/*.md") for name in re.findall(r"^::: (.*)", page.read_text("utf-8"), re.M)
]


def public_names():
    for path in (ROOT / "torchshape").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for names in re.findall(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.M | re.S):
            yield from (f"{module}.{name}" for name in ast.literal_eval(names))


def test_every_public_name_is_on_one_api_page():
    expected = set(public_names()) - {"torchshape.__version__", "torchshape.functional"}
    assert sorted(LISTED) == sorted(expected), "give each public name one line '::: name' in docs/api/"
