import json
import zlib
from pathlib import Path

import pytest
import stand_in
import torch

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
ESM2 = "facebook/esm2_t6_8M_UR50D"

# Many device tests use float64, so Apple's GPU gets only those that ask for ``lacking_float64``.
REAL = [kind for kind in ("cuda", "xpu") if getattr(torch, kind).is_available()]
ACCELERATORS = [pytest.param(kind, marks=pytest.mark.device) for kind in REAL or [stand_in.NAME]]


def _device_of(request):
    if request.param != stand_in.NAME:
        return torch.empty(0, device=request.param).device
    return stand_in.device()


@pytest.fixture(params=["cpu", *ACCELERATORS])
def device(request):
    """The CPU, and the machine's accelerator or else the stand-in."""
    return _device_of(request)


@pytest.fixture(params=ACCELERATORS)
def accelerator(request):
    """The machine's accelerator, or else the stand-in."""
    return _device_of(request)


@pytest.fixture(params=[pytest.param("mps" if torch.mps.is_available() else stand_in.NAME, marks=pytest.mark.device)])
def lacking_float64(request):
    """Apple's GPU, or else the stand-in without float64."""
    with stand_in.without_float64():
        yield _device_of(request)


@pytest.fixture(params=[pytest.param(stand_in.NAME, marks=pytest.mark.device)])
def counted(request):
    """The stand-in, for tests that count its work or limit its memory. They skip where there is a real accelerator."""
    return _device_of(request)


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run all cases of each device test on the accelerator")


@pytest.hookimpl(trylast=True)  # after -k and -m
def pytest_collection_modifyitems(config, items):
    """To keep the suite short, a test with ``device`` runs one of its cases on the accelerator, chosen by hash."""
    left_out, tests_seen = set(), set()
    for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
        is_off_cpu = item.get_closest_marker("device") and hasattr(item, "callspec")
        kind = item.callspec.params.get("device") if is_off_cpu else None
        test = item.path, getattr(item, "originalname", None)
        if kind == stand_in.NAME and item.get_closest_marker("no_stand_in"):
            left_out.add(item)
        elif kind and not (config.getoption("--every-case") or item.get_closest_marker("every_case")):
            if test in tests_seen:
                left_out.add(item)
            tests_seen.add(test)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared, with real data and expected values, is absent")
    return SHARED


@pytest.fixture(scope="session")
def peers():
    return json.loads((ROOT / "tests" / "peers" / "expected.json").read_text())


@pytest.fixture(scope="session")
def esm2_weights():
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModel.from_pretrained(ESM2).eval(), transformers.AutoTokenizer.from_pretrained(ESM2)
    except OSError as error:
        pytest.skip(f"the weights of {ESM2} cannot be had: {error}")


@pytest.fixture
def esm2(esm2_weights, device):
    """The real model, and a function from sequences to its arguments."""
    model, tokenizer = esm2_weights
    model.to(device).zero_grad()
    yield (
        model,
        lambda sequences, **options: tokenizer(sequences, return_tensors="pt", padding=True, **options).to(device),
    )
    model.cpu()
