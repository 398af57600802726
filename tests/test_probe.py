"""The probe on plain modules."""

import gc
import pickle
import weakref
from copy import deepcopy

import pytest
import stand_in
import torch
from cases import assert_same
from data import randn
from torch import nn

import torchshape as ts
import torchshape.functional as F


@pytest.fixture
def net(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Sequential(nn.Linear(8, 6), nn.Tanh())).to(device)


@pytest.fixture
def x(device):
    return randn(3, 20, 4, device=device)


def hook_count(model):
    return sum(len(hooks) for m in model.modules() for name, hooks in vars(m).items() if "_forward_" in name)


def test_outputs_are_gathered_before_the_next_module_overwrites_them(net, x):
    probe = ts.Probe(net, {"rows": ts.Collect()}, ["0", "2.*"])
    with probe:
        net(x[:1]), net(x[1:])
    net(x)
    values = probe.compute()
    assert list(values) == ["0/rows", "2.0/rows", "2.1/rows"]
    assert_same(values["0/rows"], net[0](x).flatten(0, 1))
    assert_same(probe.last["2.1/rows"], net(x[1:]).flatten(0, 1))
    assert list(probe.parameters()) == [] and hook_count(net) == 0


def test_points_images_and_other_layouts(device):
    conv, images = nn.Sequential(nn.Conv2d(1, 5, 3), nn.Flatten()).to(device), randn(4, 1, 6, 6, device=device)
    with ts.Probe(conv, {"rows": ts.Collect()}, "*") as probe:
        conv(images)
    assert_same(probe.compute(), {"0/rows": conv[0](images).permute(0, 2, 3, 1).reshape(-1, 5), "1/rows": conv(images)})
    with ts.Probe(conv, {"rows": ts.Collect()}, "0", transform=lambda y: y.mean((2, 3))) as probe:
        conv(images)
    assert_same(probe.last["0/rows"], conv[0](images).mean((2, 3)))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("fast_path", [False, True])
def test_torchs_own_encoder_with_its_padding_mask(device, fast_path):
    if fast_path and device.type == stand_in.NAME:
        pytest.skip("the stand-in has no nested tensors")
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).to(device).eval()
    padding = (torch.arange(10) >= torch.tensor([[7], [4], [6]])).to(device)
    with ts.Probe(encoder, {"rows": ts.Collect()}, "layers.*") as probe, torch.set_grad_enabled(not fast_path):
        output = encoder(randn(3, 10, 8, device=device), src_key_padding_mask=padding)
    assert_same(probe.compute()["layers.1/rows"], output[~padding])


def test_an_exception_leaves_no_hook_and_the_failed_pass_counts_nowhere(net, x):
    probe = ts.Probe(net, {"rows": ts.Collect()}, ["0", "2"])
    with pytest.raises(ZeroDivisionError), probe:
        net(x)
        with net[2].register_forward_pre_hook(lambda *_: 1 / 0):
            net(x)
    assert hook_count(net) == 0
    assert [len(rows) for rows in probe.compute().values()] == [60, 60]


def test_a_non_finite_layer_rejects_or_skips_the_pass_for_every_layer(net, x):
    raising, skipping = (ts.Probe(net, {"rows": ts.Collect()}, ["0", "2"], nonfinite=n) for n in ("raise", "skip"))
    with raising, skipping:
        net(x)
    with net[2].register_forward_hook(lambda module, args, y: y / 0):
        with raising, pytest.raises(ValueError, match="2 has non-finite"):
            net(x)
        with skipping, pytest.warns(ts.GeometryWarning, match="pass was skipped"):
            net(x)
    assert [len(rows) for probe in (raising, skipping) for rows in probe.compute().values()] == [60] * 4
    with pytest.warns(ts.GeometryWarning, match="non-finite"):
        assert skipping.last["2/rows"].isnan()


def test_bind_names_a_layer_the_previous_one_or_a_side_input(net, x):
    cor, scores = ts.IdCor(permutations=3), randn(3, 20, 2, seed=1, device=x.device)
    metrics = {"first": ts.Bind(cor, "0"), "previous": ts.Bind(cor, "previous"), "side": ts.Bind(cor, "scores")}
    with ts.Probe(net, metrics, ["2.0", "2.1"]) as probe:
        probe.set_batch(scores=scores)
        net(x)
    values, last = probe.compute(), net(x).flatten(0, 1)
    assert not any(key.startswith(("0/", "2.0/previous")) for key in values)
    for name, other in (("first", net[0](x)), ("previous", net[2][0](net[:2](x))), ("side", scores)):
        expected = F.idcor(last, other.flatten(0, 1), permutations=3)
        assert_same({field: values[f"2.1/{name}/{field}"] for field in expected.given()}, expected.given())


def test_bind_pairs_two_models(net, x):
    other = deepcopy(net)
    first = ts.Probe(other, {}, "0")
    metrics = {"distance": ts.Bind(ts.ShapeDistance(), (first, "2")), "cor": ts.Bind(ts.IdCor(), (first, "0"))}
    with first, ts.Probe(net, metrics, "2") as second:
        other(2 * x), net(x)
        with pytest.raises(RuntimeError, match="run that probe's model first"):
            net(x)
        other(x[:, :15])
        with pytest.raises(ValueError, match='level="sequence"'):
            net(x)
    assert_same(second.compute()["2/distance"], F.shape_distance(net(x), other(2 * x)).mean())


def test_side_inputs_are_narrowed_by_the_mask_and_expire(net, x):
    mask, structures = randn(3, 20, seed=2, device=x.device) > -1, randn(3, 20, 3, seed=3, device=x.device)
    metrics = {"graph": ts.Grouped(ts.GraphFiltration(k=[2, 3]), "fold"), "rows": ts.Grouped(ts.Collect(), "residue")}
    with ts.Probe(net, metrics, "2") as probe:
        probe.set_batch(mask=mask, structures=list(structures), fold=["a", "b", "a"], residue=["G" * 5 + "A" * 15] * 3)
        y = net(x)
        with pytest.raises(ValueError, match=r"set_batch\(structures="):
            net(x)
    values = probe.compute()
    assert_same(values["2/graph/a"], F.filtration_moment(y[::2], structures[::2], mask[::2], k=[2, 3]))
    assert_same(values["2/rows/G"], y[:, :5][mask[:, :5]])
    pytest.importorskip("pandas")
    rows = probe.table()[["layer", "group", "metric", "k"]].to_numpy().tolist()
    assert rows == [["2", group, "graph", k] for group in "ab" for k in (2, 3)]


def test_only_the_undefined_cell_is_nan_and_the_table_says_why(net, x):
    pytest.importorskip("pandas")
    with ts.Probe(net, {"shape": ts.ShapeSpace(), "graph": ts.GraphFiltration(k=[2, 19])}, "2") as probe:
        probe.set_batch(structures=x[:1])
        net(x[:1])
    with pytest.warns(ts.GeometryWarning) as caught:
        table = probe.table()
    assert table.value.isna().tolist() == (table.note != "").tolist() == [False, True, False, True]
    assert "one curve" in table.note[1] and "longer than k + 1" in table.note[3] and len(caught) == 2


def test_no_graph_is_kept_unless_asked_for(net, x):
    with ts.Probe(net, {"id": ts.TwoNN()}, "2") as probe:
        x.requires_grad_()
        hidden = 2 * x
        alive = weakref.ref(hidden)
        net(hidden)
        del hidden
    gc.collect()
    assert alive() is None and not probe.last["2/id"].requires_grad


def test_an_undefined_value_in_a_loss_adds_no_gradient(net, x):
    with ts.Probe(net, {"id": ts.TwoNN()}, "2", grad=True) as probe, pytest.warns(ts.GeometryWarning, match="too few"):
        net(x[:1, :2])
        probe.last["2/id"].square().backward()
    assert all((p.grad == 0).all() for p in net.parameters())


def test_copies_and_saved_state_go_on_gathering(net, x):
    probe, fresh = (ts.Probe(net, {"id": ts.TwoNN()}, "2.*").to(x.device) for _ in range(2))
    with probe:
        net(x[:2])
        copies = deepcopy(net), pickle.loads(pickle.dumps(net)).to(x.device)
        for model in copies:
            model(x)
    fresh.load_state_dict(probe.state_dict())
    for other in (deepcopy(probe), fresh, probe):
        with other:
            net(x[2:])
        assert_same(other.compute()["2.1/id"], F.twonn(net(x).flatten(0, 1)))


def test_mistakes_are_errors_that_name_the_cause(net, x):
    one = {"id": ts.TwoNN()}
    for metrics, layers, cause in [
        (one, "3.*", "matches no module"),
        (one, None, "name its modules"),
        ({"cor": ts.IdCor()}, "0", "takes two inputs"),
        ({"id": ts.Bind(ts.TwoNN(), "0")}, "0", "takes one input"),
        ({"cor": ts.Bind(ts.IdCor(), "previous")}, "0", "only one layer"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ts.Probe(net, metrics, layers)
    with pytest.raises(ValueError, match="no metric of the probe takes the side input 'structure'"):
        ts.Probe(net, one, "0").set_batch(structure=x)
    with pytest.raises(RuntimeError, match="never fired"):
        ts.Probe(net, one, "0").compute()
    net[0].unused = nn.Identity()
    with ts.Probe(net, one, "0.unused"), pytest.raises(RuntimeError, match=r"0\.unused never fired"):
        net(x)
    with ts.Probe(net, {"graph": ts.GraphFiltration(k=2)}, "2", grad=True) as probe:
        probe.set_batch(structures=x)
        net(x)
    with pytest.raises(RuntimeError, match="give the metric a temperature="):
        probe.last["2/graph"]
    with ts.Probe(net.requires_grad_(False), one, "2", grad=True) as probe:
        net(x)
    with pytest.raises(RuntimeError, match="no trainable weight"):
        probe.last["2/id"]
