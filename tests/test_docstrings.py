"""Every public estimator's docstring has its formula, and an example that runs for a reader."""

import doctest
import inspect
import re

import pytest
import torch

import torchshape as ts
import torchshape.functional as F

FUNCTIONS = [getattr(F, name) for name in F.__all__ if inspect.isfunction(getattr(F, name))]
CLASSES = [getattr(ts, name) for name in ts.__all__ if inspect.isclass(getattr(ts, name))]
MODULES = [kind for kind in CLASSES if issubclass(kind, torch.nn.Module) and kind is not ts.GeometryMetric]
WITHOUT_FORMULA = [ts.Collect, ts.Grouped, ts.PairMetric, ts.PointMetric, ts.Probe]
ESTIMATORS = [item for item in FUNCTIONS + MODULES if item not in WITHOUT_FORMULA]


def name_of(item):
    return item.__name__


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_the_docstring_has_a_formula(estimator):
    description = re.split(r"Args:|Returns:|Raises:|>>>", estimator.__doc__)[0]
    has_formula = any(re.search(r"[/=Σ√‖|]|\w\(", code) for code in description.split("``")[1::2])
    names_its_function = inspect.isclass(estimator) and ":func:`~torchshape.functional." in description
    assert has_formula or names_its_function


@pytest.mark.parametrize("item", [*FUNCTIONS, *MODULES, ts.Bind, ts.layer_similarity], ids=name_of)
def test_the_docstring_has_an_example_that_runs(item):
    """A reader has imported torch and the name itself, and nothing else of the module that defines it."""
    imported = {"torch": torch, item.__name__: item}
    test = doctest.DocTestParser().get_doctest(item.__doc__, imported, item.__name__, None, None)
    assert any(example.want for example in test.examples), "add an example that shows a result"
    assert doctest.DocTestRunner().run(test).failed == 0
