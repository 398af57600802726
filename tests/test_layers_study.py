import math

import pytest
import torch
from data import SEQUENCES, is_fingerprint, tiny_esm

import torchshape
import torchshape.functional as F
from torchshape._core.errors import MemoryBudgetError
from torchshape._core.memory import memory_budget

pd = pytest.importorskip("pandas")
pytest.importorskip("biotite")
from torchshape._shapes.flattened_pca import flattened_dimension  # noqa: E402
from torchshape.proteins import Protein, load_model  # noqa: E402
from torchshape.proteins.models.base import ProteinModel  # noqa: E402
from torchshape.report.files import Record  # noqa: E402
from torchshape.report.layers import write_layers_report  # noqa: E402
from torchshape.studies import layers_study, measurements  # noqa: E402
from torchshape.studies.layers import layer_tables  # noqa: E402
from torchshape.studies.runner import Runner  # noqa: E402


def walk(length, width, seed):
    return torch.randn(length, width, generator=torch.Generator().manual_seed(seed)).cumsum(0)


PROTEINS = [Protein(f"p{i}", "A" * (24 + 3 * i), walk(24 + 3 * i, 3, i), "ab"[i % 2]) for i in range(12)]
BARE = [Protein(protein.id, protein.sequence) for protein in PROTEINS]


class Walks(ProteinModel):
    """Layer 1 is the structure itself, and the others are random walks. It records the layers of each call."""

    has_start = True

    def __init__(self, name="walks", revision="1", widths=None, fail_at=None):
        super().__init__(name, widths or {0: 20, 1: 20, 2: 24, "V": 18}, revision=revision)
        self.calls, self.fail_at = [], fail_at

    def rows(self, proteins, layers):
        if not is_fingerprint(proteins):
            self.calls.append(tuple(layers))
            if self.fail_at in layers:
                raise KeyboardInterrupt
        return {layer: [self.curve(protein, layer).to(self.device) for protein in proteins] for layer in layers}

    def curve(self, protein, layer):
        length, width = len(protein.sequence), self.widths[layer]
        rows = walk(length + 1, width, 100 * length + list(self.widths).index(layer))
        if layer == 1 and protein.ca is not None:
            rows[1:] = torch.nn.functional.pad(protein.ca, (0, width - 3))
        return rows


def values(table, layer, metric, group="all"):
    return table[(table.layer == layer) & (table.metric == metric) & (table.group == group)].value.tolist()


def residues(layer, proteins=PROTEINS):
    return [Walks().curve(protein, layer)[1:] for protein in proteins]


def close(tensor):
    return pytest.approx(tensor.flatten().tolist(), rel=1e-3, nan_ok=True)


@pytest.fixture(scope="module")
def everything():
    options = measurements.LayerOptions("geomstats")
    measured = measurements.measurements_of("all", options)
    runner = Runner(Walks(), None, device=None, batch_tokens=4096, out=None)
    return layer_tables(runner, PROTEINS, measured, options), measured, options


@pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
def test_each_measurement_is_that_of_the_functions(everything):
    table, rows, chains = everything[0].layers, residues(2), [protein.ca for protein in PROTEINS]
    shapes = F.shape_space(rows, convention="geomstats", interval=True, corrected=True)
    separated = F.filtration_moment(rows, chains, min_separation=6, interval=True)
    lines = [torch.arange(len(ca))[:, None] for ca in chains]
    expected = {
        (2, "frechet_radius_low"): shapes.frechet_radius_low,
        (2, "effective_dimension_corrected"): shapes.corrected_dimension,
        (2, "frechet_radius", "b"): F.shape_space(rows[1::2], convention="geomstats").frechet_radius,
        (2, "frechet_radius_p3_n1000"): F.shape_space(rows, convention="geomstats", order=3).frechet_radius,
        ("structure", "effective_dimension"): F.shape_space(chains, convention="geomstats").effective_dimension,
        (2, "filtration_moment", "a"): F.filtration_moment(rows[::2], chains[::2]),
        (2, "filtration_moment_separated_high"): separated.high,
        (2, "filtration_minimum_separated"): separated.value.min(),
        ("straight_line", "filtration_moment"): F.filtration_moment(lines, chains),
        (1, "filtration_minimum"): torch.zeros(()),
        (2, "filtration_excess_low"): F.filtration_excess(rows, chains, interval=True).low,
        (2, "frechet_radius_sample"): F.shape_space(rows, convention="geomstats", resolution=200).frechet_radius,
        (2, "twonn_residue"): F.twonn(torch.cat(rows)),
        (2, "twonn_protein"): F.twonn(torch.stack([x.mean(0) for x in rows])),
    }
    for key, value in expected.items():
        assert values(table, *key) == close(value), key
    cor = torchshape.IdCor(interval=True, corrected=True)
    cor.update(rows, residues(1), ids=[protein.id for protein in PROTEINS])
    assert values(table, 2, "idcor_previous_layer_corrected_low") == close(cor.compute()["corrected_correlation_low"])
    assert not values(table, "V", "idcor_previous_layer") and values(table, "V", "twonn_residue")


def test_the_components_are_those_of_the_function_and_lengths_share_is_a_regressions(everything):
    table, points = everything[0].layers, everything[0].components.query("layer == 2").sort_values("length")
    scores = F.shape_space(residues(2), convention="geomstats").scores.double()
    assert points.component_2.tolist() == close(scores[:, 1]) and points.protein.tolist() == [p.id for p in PROTEINS]
    powers = torch.tensor(points.length.tolist()).double().log()[:, None] ** torch.arange(4)
    left = (scores - powers @ torch.linalg.lstsq(powers, scores).solution).square().sum() / scores.square().sum()
    assert values(table, 2, "length_share") == close(1 - left * 11 / 8)


def test_the_correlation_with_length_is_scipys(everything):
    stats, (table, proteins, *_) = pytest.importorskip("scipy.stats"), everything[0]
    minima = torch.stack([F.filtration_moment([x], [p.ca]).min() for x, p in zip(residues(0), PROTEINS, strict=True)])
    listed = proteins[proteins.layer == 0].sort_values("length")
    assert listed.filtration_minimum.tolist() == close(minima)
    rho = stats.spearmanr(listed.length, minima).statistic
    assert values(table, 0, "filtration_length_spearman") == [pytest.approx(rho)]
    assert math.isnan(values(table, 1, "filtration_length_spearman")[0])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_flattened_pca_is_that_of_scipys_splines(device, order):
    interpolate, curves = pytest.importorskip("scipy.interpolate"), [x.double() + 50 for x in residues(0)]
    times = torch.linspace(0, 1, 300).double().numpy()
    splines = [interpolate.make_interp_spline(torch.linspace(0, 1, len(x)).double(), x, order) for x in curves]
    flat = torch.stack([torch.as_tensor(spline(times)).flatten() for spline in splines])
    variances = torch.linalg.svdvals(flat - flat.mean(0)).square()
    curves = [x.float().to(device) for x in curves]
    found = flattened_dimension(curves, curves[0][0], 300, order)
    assert float(found) == pytest.approx(float(variances.sum() ** 2 / variances.square().sum()), rel=1e-4)
    with pytest.raises(ValueError, match="2 different curves"):
        flattened_dimension(curves[:1] * 3, curves[0][0])


def test_as_published_takes_positions_from_the_start_token(device):
    table = layers_study(PROTEINS, Walks().to(device), layers=[1], as_published=True)
    shifted = [Walks().curve(protein, 1)[:-1] for protein in PROTEINS]
    assert values(table, 1, "frechet_radius") == close(F.shape_space(shifted, convention="geomstats").frechet_radius)
    assert values(table, 1, "filtration_moment") == close(F.filtration_moment(shifted, [p.ca for p in PROTEINS]))
    assert values(table, 1, "twonn_residue") == close(F.twonn(torch.cat(residues(1))))


def test_capped_samples_are_those_of_the_metrics(monkeypatch):
    for name, cap in {"MOST_CURVES": 7, "MOST_POINTS": 200, "MOST_PAIRS": 90}.items():
        monkeypatch.setattr(measurements, name, cap)
    table, ids = layers_study(BARE, Walks(), layers=[2], seed=3), [protein.id for protein in BARE]
    radius, twonn = torchshape.FrechetRadius(max_samples=7, seed=3), torchshape.TwoNN(max_samples=200, seed=3)
    cor = torchshape.IdCor(max_samples=90, seed=3)
    for metric, inputs in (radius, [2]), (twonn, [2]), (cor, [2, 1]):
        metric.update(*(residues(layer, BARE) for layer in inputs), ids=ids)
    assert values(table, 2, "frechet_radius") == close(radius.compute())
    assert values(table, 2, "twonn_residue") == close(twonn.compute())
    assert values(table, 2, "idcor_previous_layer_null_mean") == close(cor.compute()["null_mean"])


def test_an_interrupted_run_resumes_and_a_wider_one_reuses_it(tmp_path):
    broken, model, options = Walks(fail_at=2), Walks(), {"measure": ["dimension", "idcor"], "out": tmp_path}
    broken.lazy = True
    with pytest.raises(KeyboardInterrupt):
        layers_study(PROTEINS, broken, **options)
    assert set(broken.calls) == {(0,), (1, 0), (2, 1)}
    table = layers_study(PROTEINS, model, **options)
    assert set(model.calls) == {(2, "V", 1)}
    pd.testing.assert_frame_equal(table, layers_study(PROTEINS, Walks(), measure=options["measure"]))
    model.calls.clear()
    layers_study(PROTEINS, model, as_published=True, min_separation=3, batch_tokens=99, **options)
    assert not model.calls


@pytest.mark.parametrize(
    "change",
    [{"model": Walks(revision="2")}, {"proteins": PROTEINS[1:]}, {"min_separation": 3}, {"as_published": True}],
)
def test_what_decides_a_value_is_never_stale(tmp_path, change):
    options = {"proteins": PROTEINS, "model": Walks(), "layers": [0], "measure": "filtration", "out": tmp_path}
    layers_study(**options)
    options["model"].calls.clear()
    layers_study(**options | change)
    assert (options | change)["model"].calls


def test_layers_are_grouped_to_fit_and_one_that_cannot_is_refused():
    model = Walks(widths=dict.fromkeys(range(12), 2000))
    options = {"measure": "shapes", "convention": "geomstats", "batch_tokens": 64}
    with memory_budget("72MB"):
        layers_study(BARE, model, **options)
    passes = list(dict.fromkeys(model.calls))
    assert 1 < len(passes) < 12 and [layer for group in passes for layer in group] == list(range(12))
    model = Walks(widths={0: 10**5})
    with memory_budget("36MB"), pytest.raises(MemoryBudgetError, match=r"layer 0 of walks needs .*--sample"):
        layers_study(BARE, model)
    assert not model.calls


def test_rows_that_are_not_finite_are_named():
    model = Walks()
    model.curve = lambda protein, layer: walk(len(protein.sequence) + 1, 20, 0) / (protein.id != "p3")
    with pytest.raises(ValueError, match="layer 0 of walks gave NaN or infinity for protein p3"):
        layers_study(BARE, model, layers=[0])


def test_the_report_draws_every_measurement_and_names_the_faithful_layer(everything, tmp_path):
    printed = write_layers_report(Record(tmp_path), *everything, PROTEINS)
    assert "Most faithful to the 3D structure in walks is layer 1, with an excess of 1.000" in printed
    assert printed.startswith("Cannot tell which layer") and len(list(tmp_path.glob("*.png"))) == 14


def test_a_rerun_into_one_folder_follows_the_active_adapter(tmp_path, esm2_weights):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    tuned = peft.get_peft_model(tiny_esm("EsmModel"), config)
    tuned.add_adapter("other", config)
    model, proteins = load_model(tuned, tokenizer=esm2_weights[1]), [Protein(s[:4], s) for s in SEQUENCES]

    def dimension(out):
        return values(layers_study(proteins, model, layers=[2], measure="dimension", out=out), 2, "twonn_residue")[0]

    found = [(dimension(tmp_path), dimension(None))]
    with tuned.disable_adapter():
        found.append((dimension(tmp_path), dimension(None)))
    tuned.set_adapter("other")
    found.append((dimension(tmp_path), dimension(None)))
    assert all(saved == fresh for saved, fresh in found) and len(set(found)) == 3


def test_a_study_takes_a_loaded_transformers_model(esm2_weights):
    proteins, options = [Protein(s[:4], s) for s in SEQUENCES], {"layers": [1], "measure": "dimension"}
    loaded, named = (layers_study(proteins, model, **options) for model in (esm2_weights[0], "esm2_t6_8M_UR50D"))
    assert loaded.value.tolist() == pytest.approx(named.value.tolist(), rel=1e-4, nan_ok=True)


def test_every_built_in_metric_is_a_measurement_with_a_column_and_a_figure(tmp_path):
    names = measurements.built_in_metrics().keys() - {"collect", "karcher_mean"}
    options = measurements.LayerOptions(permutations=3)
    entries = [
        *sorted(names - {"elastic_distance"}),
        torchshape.ElasticDistance(rotate=True),
    ]  # the layers differ in width
    measured = measurements.measurements_of(entries, options)
    runner = Runner(Walks(), [2], device=None, batch_tokens=4096, out=None)
    tables = layer_tables(runner, PROTEINS, measured, options)
    assert set(tables.layers.measurement) == names and len(names) > 15
    rows, labels = torch.cat(residues(2)), [p.label for p in PROTEINS for _ in p.sequence]
    assert values(tables.layers, 2, "effective_rank") == close(F.effective_rank(rows))
    assert values(tables.layers, 2, "label_overlap") == close(F.neighborhood_overlap(rows, labels))
    assert values(tables.layers, 2, "cka") == close(F.cka(rows, torch.cat(residues(1))))
    assert "gride_dimension" in write_layers_report(Record(tmp_path), tables, measured, options, PROTEINS)
    assert len(list(tmp_path.glob("*.png"))) == len(names)
