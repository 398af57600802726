"""The probe on Hugging Face models: ESM-2's real weights, and small random models of other families."""

import pytest
import torch
from cases import assert_same
from data import SEQUENCES, randn, walks

import torchshape as ts

transformers = pytest.importorskip("transformers")
STRUCTURES = walks(map(len, SEQUENCES), 3)
R = {"resolution": 100}


def all_six(**graph):
    return {
        "srv": ts.SRVTransform(**R),
        "aligned": ts.Bind(ts.ProcrustesAlign(), "previous"),
        "distance": ts.Bind(ts.ShapeDistance(**R), "previous"),
        "mean": ts.KarcherMean(**R),
        "shape": ts.ShapeSpace(**R),
        "geomstats": ts.ShapeSpace(convention="geomstats", **R),
        "graph": ts.GraphFiltration(**graph),
        "id": ts.TwoNN(),
        "cor": ts.Bind(ts.IdCor(permutations=10), "previous"),
    }


def test_layers_are_the_hidden_states_without_special_tokens(esm2):
    model, tokenize = esm2
    batch = tokenize(["MK<mask>VJ", "ACDEFGHIK"])
    dropping, keeping = (ts.Probe(model, {"rows": ts.Collect()}, special_tokens=s) for s in ("drop", "keep"))
    with dropping, keeping, torch.no_grad():
        states = model(**batch, output_hidden_states=True).hidden_states
    assert_same(
        dropping.compute(), {f"layer_{i}/rows": torch.cat([h[0, 1:6], h[1, 1:10]]) for i, h in enumerate(states)}
    )
    assert_same(keeping.last["layer_6/rows"], states[6][batch["attention_mask"].bool()])
    with dropping, torch.no_grad():
        model(batch["input_ids"])
    assert len(dropping.last["layer_3/rows"]) == 14


@pytest.mark.no_stand_in("it takes too long there")
def test_each_of_the_six_backpropagates_to_the_weights(esm2):
    model, tokenize = esm2
    with ts.Probe(model, all_six(temperature=0.05), [3, 6], grad=True, accumulate=False) as probe:
        probe.set_batch(structures=STRUCTURES)
        model(**tokenize(SEQUENCES))
    weights = [model.embeddings.word_embeddings.weight, model.encoder.layer[5].output.dense.weight]
    keys = [key for key in probe.last if key.startswith("layer_6") and not key.endswith("id_y")]
    assert {key.split("/")[1] for key in keys} == set(all_six())
    for key in keys:
        value = torch.cat(probe.last[key]) if key.endswith("aligned") else probe.last[key]
        value = value @ value.mT if key.endswith("mean") else value
        loss = (value * randn(*value.shape, device=value.device)).sum()
        for gradient in torch.autograd.grad(loss, weights, retain_graph=True):
            assert gradient.isfinite().all() and gradient.any(), key


@pytest.mark.no_stand_in("it takes too long there")
def test_results_ignore_batch_size_padding_side_and_order(esm2):
    model, tokenize = esm2

    def run(batches, side):
        with ts.Probe(model, all_six(), [3, 6]) as probe, torch.inference_mode():
            for places in batches:
                probe.set_batch(structures=[STRUCTURES[i] for i in places])
                model(**tokenize([SEQUENCES[i] for i in places], padding_side=side))
        return {key: value @ value.mT if key.endswith("/mean") else value for key, value in probe.compute().items()}

    expected = run([[0], [1], [2], [3], [4]], "right")
    assert_same(run([[0, 1, 2, 3, 4]], "right"), expected)
    assert_same(run([[4, 2], [3, 0, 1]], "left"), expected)


def test_a_protein_seen_again_in_another_batch_counts_once_for_twonn(esm2):
    model, tokenize = esm2
    with ts.Probe(model, {"id": ts.TwoNN()}, [6]) as probe, torch.no_grad():
        model(**tokenize(SEQUENCES))
        once = probe.compute()
        for sequence in SEQUENCES[1:]:
            model(**tokenize([sequence]))
    with pytest.warns(ts.GeometryWarning, match="only 234 distinct"):
        assert_same(probe.compute(), once)


@pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
@pytest.mark.parametrize("sequences", [SEQUENCES, ["A" * 30], ["A" * 30, "G" * 12], ["MK"], ["MK", "AA", "GS"], ["M"]])
def test_hard_input_gives_a_value_or_a_reason(esm2, sequences):
    pytest.importorskip("pandas")
    model, tokenize = esm2
    with ts.Probe(model, all_six(), [0, 1, 6]) as probe, torch.no_grad():
        probe.set_batch(structures=walks(map(len, sequences), 3))
        model(**tokenize(sequences))
    table = probe.table()
    assert (table.value.abs() < 1e4)[table.note == ""].all() and (table.note[table.value.isna()] != "").all()
    assert sequences != SEQUENCES or table.value.notna().all()
    assert len(probe.last) == 3 * 9 + 2 * 6 - 3


def test_padded_structures_line_up_by_token_or_by_residue(esm2):
    model, tokenize = esm2
    by_residue = torch.nn.utils.rnn.pad_sequence(STRUCTURES, batch_first=True)
    probe, found = ts.Probe(model, {"graph": ts.GraphFiltration()}, [-1]), []
    with probe, torch.no_grad():
        for structures in (STRUCTURES, by_residue, torch.nn.functional.pad(by_residue, (0, 0, 1, 1))):
            probe.set_batch(structures=structures)
            model(**tokenize(SEQUENCES))
            found.append(probe.last["layer_6/graph"])
        for structures, side, cause in (
            (by_residue, "left", "unclear"),
            (STRUCTURES[::-1], "right", "76 residues"),
        ):
            probe.set_batch(structures=structures)
            with pytest.raises(ValueError, match=cause):
                model(**tokenize(SEQUENCES, padding_side=side))
    assert_same(found[1:], found[:1] * 2)


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
IDS = {"vocab_size": 20, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}


@pytest.mark.parametrize(
    ("family", "kind", "config"),
    [
        ("GPT2", "LMHeadModel", {"n_embd": 16, "n_layer": 2, "n_head": 2}),
        ("Llama", "ForCausalLM", SMALL),
        ("Roberta", "ForMaskedLM", SMALL),
        ("T5", "EncoderModel", {"d_model": 16, "num_layers": 2, "num_heads": 2, "d_ff": 32, "d_kv": 8}),
    ],
)
def test_other_families_are_found(family, kind, config):
    model = getattr(transformers, family + kind)(getattr(transformers, f"{family}Config")(**config, **IDS)).eval()
    ids = torch.tensor([[0, 5, 6, 7, 2], [0, 8, 2, 1, 1]])
    with ts.Probe(model, {"rows": ts.Collect()}) as probe:
        states = model(input_ids=ids, attention_mask=(ids != 1).long(), output_hidden_states=True).hidden_states
    assert_same(list(probe.compute().values()), [state[ids > 2] for state in states])


def test_a_vision_transformers_class_token_is_dropped():
    model = transformers.ViTModel(transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)).eval()
    with ts.Probe(model, {"rows": ts.Collect()}, [2]) as probe:
        output = model(randn(3, 3, 8, 8)).last_hidden_state
    assert_same(probe.last["layer_2/rows"], output[:, 1:].flatten(0, 1))


def test_a_tokenizer_names_the_special_tokens_that_a_config_does_not(esm2_weights):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=33, **SMALL)).eval()
    with pytest.warns(ts.GeometryWarning, match="give the Probe tokenizer="):
        ts.Probe(model, {})
    with ts.Probe(model, {"rows": ts.Collect()}, [1], tokenizer=esm2_weights[1]) as probe:
        model(**esm2_weights[1]("MK<mask>J", return_tensors="pt"))
    assert len(probe.last["layer_1/rows"]) == 4
