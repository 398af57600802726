"""Each folder of the package imports only from those before it."""

import ast

import pytest
from conftest import ROOT

import torchshape as ts

PACKAGE = ROOT / "torchshape"
ORDER = ["_core", "_shapes", "_points", "functional", "metrics", "probe", "integrations"]
ORDER += ["proteins", "studies", "search", "report", "cli"]
ESTIMATORS = {"_shapes", "_points", "functional", "metrics", "probe"}


def imports(folder):
    """Each file with the module, as parts below the package, and the name that it imports from it."""
    for path in (PACKAGE / folder).rglob("*.py"):
        here = path.relative_to(ROOT).parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                module = [*(here[: -node.level] if node.level else ()), *filter(None, (node.module or "").split("."))]
                yield from ((path, module[1:], name.name) for name in node.names if module[0] == "torchshape")
            elif isinstance(node, ast.Import):
                yield from ((path, n.name.split(".")[1:], None) for n in node.names if n.name.startswith("torchshape."))


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_from_those_before_it(folder):
    allowed = {"_version", *ORDER[: ORDER.index(folder) + 1]}
    is_client = ORDER.index(folder) > ORDER.index("probe")
    for path, module, name in imports(folder):
        assert module[0] in allowed if module else is_client, (path, module, name)


@pytest.mark.parametrize("folder", ["studies", "report", "cli"])
def test_the_commands_use_only_public_estimators(folder):
    for path, module, name in imports(folder):
        if not module or module[0] in ESTIMATORS:
            public = {(): ts.__all__, ("functional",): ts.functional.__all__}.get(tuple(module), ())
            assert name in public, (path, module, name)


def test_functional_defines_public_names_alone():
    for path in (PACKAGE / "functional").glob("*.py"):
        nodes = ast.parse(path.read_text("utf-8")).body
        names = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assert names <= set(ts.functional.__all__), path
