"""Each family against its makers' own way of getting embeddings: real weights for ESM-2 and ProteinMPNN."""

import argparse
import re
import shutil
import sys
import threading
from copy import deepcopy
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from conftest import ESM2, ROOT
from torch.testing import assert_close

import torchshape as ts

transformers = pytest.importorskip("transformers")
pytest.importorskip("biotite")

from torchshape.cli import _parser  # noqa: E402
from torchshape.cli.model_options import runner_of  # noqa: E402
from torchshape.proteins import Protein, ProteinModel, load_model, read_proteins  # noqa: E402
from torchshape.proteins.models import esm_if, protein_mpnn  # noqa: E402
from torchshape.proteins.three_di import three_di  # noqa: E402

LETTERS = "ALGVSREDTIPKFQNYMHWCXBOUZ"
same = partial(assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def proteins():
    """One is shorter than ProteinMPNN's 48 neighbours."""
    return [p for p in read_proteins() if p.id in ("1AS5_A", "1LCD_A", "1UBI_A")]


@pytest.fixture(scope="module")
def fair(esm2_weights):
    """fair-esm's class, filled with the Hugging Face weights."""
    model = pytest.importorskip("esm").ESM2(6, 320, 20).eval()
    names = {
        "embeddings.word_embeddings": "embed_tokens",
        r"encoder\.layer\.": "layers.",
        r"encoder\.": "",
        r"attention\.self\.(q|k|v)[a-z]+": r"self_attn.\1_proj",
        "attention.output.dense": "self_attn.out_proj",
        "attention.LayerNorm": "self_attn_layer_norm",
        "LayerNorm": "final_layer_norm",
        "intermediate.dense": "fc1",
        "output.dense": "fc2",
    }
    state = {}
    for key, value in esm2_weights[0].state_dict().items():
        if key.endswith("inv_freq"):
            state |= {f"layers.{i}.self_attn.rot_emb.inv_freq": value for i in range(6)}
        for old, new in names.items():
            key = re.sub(old, new, key)
        state[key] = value
    assert all(key.startswith("lm_head") for key in model.load_state_dict(state, strict=False).missing_keys)
    return model


def save_t5(folder, pieces, added=()):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)], unk_id=2))
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    if added:
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')
    config = transformers.T5Config(vocab_size=96, d_model=16, num_layers=3, num_heads=2, d_ff=32, d_kv=8)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def prostt5(tmp_path_factory):
    pieces = ["▁" + letter for letter in LETTERS + LETTERS[:20].lower()]
    return save_t5(tmp_path_factory.mktemp("prostt5"), pieces, ("<fold2AA>", "<AA2fold>"))


@pytest.fixture
def prostt5_3di(prostt5):
    return f"{prostt5}:3di"


@pytest.fixture(scope="module")
def ankh(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("ankh"), LETTERS)


@pytest.fixture(scope="module", params=["Bert", "Albert"])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = getattr(transformers, f"{request.param}Config")(vocab_size=30, max_position_embeddings=80, **sizes)
    getattr(transformers, f"{request.param}ForMaskedLM")(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def inverse_folding(tmp_path_factory):
    esm, _ = pytest.importorskip("esm"), pytest.importorskip("torch_geometric")
    sizes = {"embed_dim": 16, "ffn_embed_dim": 32, "layers": 2, "attention_heads": 2, "input_dim": 16, "output_dim": 16}
    graph = {f"{part}_hidden_dim_{kind}": 4 for part in ("node", "edge") for kind in ("scalar", "vector")}
    graph |= {"top_k_neighbors": 30, "num_encoder_layers": 1, "dropout": 0.1}
    options = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    options |= {f"gvp_{key}": value for key, value in graph.items()}
    args = argparse.Namespace(arch="vt_medium_with_invariant_gvp", dropout=0.1, attention_dropout=0.1, **options)
    family = esm_if.import_inverse_folding().gvp_transformer.GVPTransformerModel
    path = tmp_path_factory.mktemp("esm_if") / "weights.pt"
    torch.save({"args": args, "model": family(args, esm.Alphabet.from_architecture(args.arch)).state_dict()}, path)
    return path


@pytest.fixture(scope="module")
def mpnn():
    pytest.importorskip("protein_mpnn")
    if not (path := Path(torch.hub.get_dir(), "checkpoints", "v_48_030.pt")).is_file():
        pytest.skip("ProteinMPNN's weights are absent: run scripts/get_test_weights.py")
    return path


@pytest.fixture
def pretrained(esm2_weights):
    return "esm2_t6_8M_UR50D"


@pytest.mark.parametrize("family", ["pretrained", "fair", "ankh", "prostt5", "prostt5_3di", "inverse_folding", "mpnn"])
def test_rows_are_the_same_alone_in_a_batch_and_in_a_probe_with_gradients(family, request, proteins, device):
    model = load_model(request.getfixturevalue(family), device)
    with torch.inference_mode():
        together, alone = model(proteins), [model([protein]) for protein in proteins]
    same(together, {layer: [rows[layer][0] for rows in alone] for layer in model.widths})
    with ts.Probe(model, {"rows": ts.Collect(), "id": ts.TwoNN()}, model.outputs[-1], grad=True) as probe:
        model(proteins[-1:])
    with ts.computed_in(torch.float32):  # a random T5 gives nearly one row for each kind of residue
        rows, dimension = probe.last.values()
    same(rows, together[model.outputs[-1]][-1].clone())
    gradients = [
        g for g in torch.autograd.grad(dimension, list(model.parameters()), allow_unused=True) if g is not None
    ]
    assert all(g.isfinite().all() for g in gradients) and sum(bool(g.any()) for g in gradients) > 10
    model.cpu()


@pytest.mark.filterwarnings("ignore::torchshape.GeometryWarning")
def test_fair_esm_and_transformers_give_the_same_metrics_at_every_layer(fair, esm2_weights, proteins):
    def measure(model, *args, **kwargs):
        metrics = {
            "shape": ts.ShapeSpace(resolution=100),
            "graph": ts.GraphFiltration(),
            "id": ts.TwoNN(),
            "cor": ts.Bind(ts.IdCor(permutations=3), "previous"),
        }
        with ts.Probe(model, metrics) as probe, torch.no_grad():
            probe.set_batch(structures=[p.ca for p in proteins])
            model(*args, **kwargs)
        return probe.compute()

    hugging, tokenizer = esm2_weights
    expected = measure(hugging, **tokenizer([p.sequence for p in proteins], return_tensors="pt", padding=True))
    assert {key.split("/")[0] for key in expected} == {f"layer_{i}" for i in range(7)}
    same(measure(fair, fair.alphabet.get_batch_converter()([(p.id, p.sequence) for p in proteins])[2]), expected)
    same(measure(load_model((fair, fair.alphabet)), proteins), expected)
    same(measure(load_model(hugging), proteins, start=True), expected)


def test_a_fair_esm_checkpoint_of_any_name_gives_fair_esms_rows(fair, tmp_path):
    config = argparse.Namespace(encoder_layers=6, encoder_embed_dim=320, encoder_attention_heads=20, token_dropout=True)
    state = {f"encoder.sentence_encoder.{key}": value for key, value in fair.state_dict().items()}
    torch.save({"args": None, "cfg": {"model": config}, "model": state}, tmp_path / "tuned.pt")
    random_state = torch.get_rng_state()
    model = load_model(tmp_path / "tuned.pt")
    assert torch.get_rng_state().equal(random_state) and model.revision == load_model(fair).revision
    expected = fair(torch.tensor([[0, 20, 15, 3, 3, 7, 2]]), repr_layers=range(7))["representations"]
    same(model([Protein("a", "MKJJV")], start=True), {i: [x[0, :-1]] for i, x in expected.items()})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("source", ["name", "transformers", "fair-esm"])
def test_half_precision_is_near_float32_to_the_end_of_a_long_protein(source, dtype, esm2_weights, proteins, request):
    """Past 256, bfloat16 cannot tell one position from the next."""
    loaded = request.getfixturevalue("fair") if source == "fair-esm" else esm2_weights[0]
    model = load_model(ESM2 if source == "name" else deepcopy(loaded), dtype=dtype)
    long = [Protein("long", "".join(p.sequence for p in proteins) * 2)]
    with torch.no_grad():
        rows, exact = model(long, [2])[2][0], load_model(loaded)(long, [2])[2][0]
    assert rows.dtype == dtype == next(model.parameters()).dtype
    assert (rows - exact)[260:].norm() / exact[260:].norm() < 4 * torch.finfo(dtype).eps


def test_t5_hands_on_rows_of_the_type_that_it_ran_in(ankh):
    """transformers keeps a part of each block in float32, and so their sums."""
    rows = load_model(ankh, dtype="float16")([Protein("a", "MKV")])
    assert {x[0].dtype for x in rows.values()} == {torch.float16}


def test_a_model_of_coordinates_refuses_half_precision(mpnn):
    with pytest.raises(ValueError, match="reads coordinates"):
        load_model(mpnn, dtype="bfloat16")


def test_esm1b_through_fair_esm():
    esm = pytest.importorskip("esm")
    sizes = {"layers": 2, "embed_dim": 16, "ffn_embed_dim": 32, "attention_heads": 2, "max_positions": 1024}
    args = argparse.Namespace(arch="roberta_large", emb_layer_norm_before=True, token_dropout=True, **sizes)
    model = load_model(raw := esm.ProteinBertModel(args, esm.Alphabet.from_architecture(args.arch)))
    expected = raw(torch.tensor([[0, 20, 15, 7, 2]]), repr_layers=range(3))["representations"]
    same(model([Protein("a", "MKV")]), {i: [x[0, 1:-1]] for i, x in expected.items()})
    assert "takes at most 1,022" in model.obstacle(Protein("a", "A" * 1023))


@pytest.mark.parametrize("kind", ["word", "bpe"])
@pytest.mark.parametrize("prefix", [1, 0], ids=["ProstT5", "ProtT5"])
def test_a_tokenizer_saved_as_a_sentencepiece_file(prostt5, tmp_path, kind, prefix):
    """As Rostlab's are."""
    sentencepiece = pytest.importorskip("sentencepiece")
    text, ids = [" ".join(LETTERS + LETTERS[:20].lower())], {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    size = 48 if kind == "word" else 94  # BPE also has the bare letters, and the mark
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_prefix=tmp_path / "spiece", model_type=kind, vocab_size=size, **ids
    )
    for name in ("config.json", "model.safetensors"):
        shutil.copy(Path(prostt5, name), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')
    if prefix:
        (tmp_path / "added_tokens.json").write_text(f'{{"<fold2AA>": {size}, "<AA2fold>": {size + 1}}}')
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model")).encode("M K X")
    ids, model = torch.tensor([[size + 1] * prefix + [*expected, 1]]), load_model(tmp_path)
    states = transformers.T5EncoderModel.from_pretrained(tmp_path)(ids, output_hidden_states=True).hidden_states
    same(model([Protein("a", "MKU")]), {i: [x[0, prefix:-1]] for i, x in enumerate(states)})


def test_a_model_with_adapters_trains_them(esm2_weights, proteins):
    peft = pytest.importorskip("peft")
    tuned = peft.get_peft_model(deepcopy(esm2_weights[0]), peft.LoraConfig(target_modules=["query"]))
    load_model(tuned)(proteins[:1], [1])[1][0].square().sum().backward()
    assert [name for name, p in tuned.named_parameters() if p.grad is not None and p.grad.any()] == [
        "base_model.model.encoder.layer.0.attention.self.query.lora_B.default.weight"
    ]


def test_blocks_past_the_deepest_layer_and_heads_do_not_run(fair, proteins):
    ran = []
    with fair.layers[2].register_forward_pre_hook(lambda *_: ran.append("block")), torch.no_grad():
        with fair.lm_head.register_forward_pre_hook(lambda *_: ran.append("head")):
            load_model(fair)(proteins, [0, 2])
            assert ran == []
            load_model(fair)(proteins)
        assert ran == ["block"]


def test_a_loss_passes_through_checkpointed_blocks(pretrained, proteins):
    model, gradients = load_model(pretrained).train(), []
    for _ in range(2):
        model.zero_grad()
        with ts.Probe(torch.nn.Sequential(model), {"id": ts.TwoNN()}, [2], grad=True) as probe:
            model(proteins[:1], [2])
        probe.last["layer_2/id"].backward()
        gradients.append(model.model.encoder.layer[0].output.dense.weight.grad)
        model.model.gradient_checkpointing_enable()
    same(*gradients)


@pytest.mark.parametrize("structural", [False, True])
def test_prostt5_is_fed_as_its_makers_feed_it(prostt5, proteins, structural):
    odd = [replace(p, sequence="UZOB" + p.sequence[4:]) for p in proteins]
    texts = [
        "<fold2AA> " + " ".join(three_di(p)) if structural else "<AA2fold> " + " ".join("XXXX" + p.sequence[4:])
        for p in odd
    ]
    inputs = transformers.AutoTokenizer.from_pretrained(prostt5)(texts, padding=True, return_tensors="pt")
    raw = transformers.T5EncoderModel.from_pretrained(prostt5)
    with ts.Probe(raw, {"rows": ts.Collect()}) as probe:
        states = raw(**inputs, output_hidden_states=True).hidden_states
    expected = {i: [x[1 : len(p.sequence) + 1] for x, p in zip(h, odd, strict=True)] for i, h in enumerate(states)}
    same(load_model(prostt5 + ":3di" * structural)(odd), expected)
    same(list(probe.last.values()), [torch.cat(rows) for rows in expected.values()])


def test_ankh_has_a_token_a_letter_and_no_prefix(ankh):
    raw = transformers.T5EncoderModel.from_pretrained(ankh)
    expected = raw(torch.tensor([[3, 4, 5, 26, 1]])).last_hidden_state[0, :4]
    for model in (load_model(ankh), load_model(raw)):
        same(model([Protein("a", "ALGU")], [3])[3], [expected])
        assert not model.has_start and model.trained_length == 512
    with pytest.raises(ValueError, match="cannot read 3Di"):
        load_model(f"{ankh}:3di")


def test_any_other_encoder(encoder, proteins):
    model, raw = load_model(encoder), transformers.AutoModel.from_pretrained(encoder)
    for protein, rows in zip(proteins, model(proteins)[2], strict=True):
        same(rows, raw(**model.tokenizer(" ".join(protein.sequence), return_tensors="pt"))[0][0, 1:-1])
    assert len(model([Protein("a", "A" * 78)])[0][0]) == 78
    with pytest.raises(ValueError, match="takes at most 78"):
        model([Protein("a", "A" * 79)])


def test_esm_if_equals_get_encoder_output(inverse_folding, proteins):
    import esm

    with torch.serialization.safe_globals([argparse.Namespace]):
        raw, alphabet = esm.pretrained.load_model_and_alphabet_core("esm_if", torch.load(inverse_folding))
    holed = proteins[0].backbone.clone()
    holed[5, 2] = torch.nan
    proteins = [*proteins, replace(proteins[0], backbone=holed)]
    converter, expected = esm.inverse_folding.util.CoordBatchConverter(alphabet), []
    for protein in proteins:
        coordinates, confidence, _, _, padding = converter([(protein.backbone[:, :3].numpy(), None, None)])
        expected.append(raw.eval().encoder(coordinates, padding, confidence)["encoder_out"][0][1:-1, 0])
    for source in (inverse_folding, raw):
        same(load_model(source)(proteins)[2], expected)


def test_proteinmpnn_gives_what_its_decoder_is_given(mpnn, proteins):
    model, protein, seen = load_model(mpnn), proteins[0], []
    length, raw = len(protein.sequence), model.model
    ones, order = torch.ones(1, length), torch.arange(length)[None]
    letters = torch.tensor([["ACDEFGHIKLMNPQRSTVWYX".index(letter) for letter in protein.sequence]])
    with raw.decoder_layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs)):
        scores = [
            raw(protein.backbone[None], letters, ones, ones, order, ones, None, True, o) for o in (order, order.flip(1))
        ]
    rows = {layer: found[0] for layer, found in model([protein]).items()}
    (nodes, forwards, _), (_, backwards, _) = seen
    same(rows["V"], nodes[0])
    same(rows["E"], forwards[0, :, :, :128].mean(1))
    same(rows["EXV"][0], forwards[0, 0].mean(0))  # the first to be decoded sees no letter
    # Each neighbour's letter is seen in one of the two orders, and a residue's own in neither.
    own = raw.W_s(letters[0]) / 48
    same(
        rows["ESV"],
        rows["EXV"] + torch.nn.functional.pad((forwards + backwards)[0, :, :, 128:256].mean(1) + own, (128, 128)),
    )
    assert (scores[0].argmax(2) == letters).float().mean() > 0.25  # these are trained weights


def test_a_missing_oxygen_is_rebuilt_and_a_missing_nitrogen_is_named(mpnn, proteins):
    backbone = proteins[0].backbone.clone()
    backbone[:, 3] = torch.nan
    assert (protein_mpnn.with_oxygens(backbone) - proteins[0].backbone)[:-1].norm(dim=2).max() < 0.4
    assert load_model(mpnn)([replace(proteins[0], backbone=backbone)])["V"][0].isfinite().all()
    backbone[4, 0] = torch.nan
    with pytest.raises(ValueError, match="residue 5 lacks N or C"):
        load_model(mpnn)([replace(proteins[0], backbone=backbone)])


def test_the_download_is_verified_and_cached(mpnn, tmp_path, monkeypatch):
    weights, served = mpnn.read_bytes(), tmp_path / "v_48_030.pt"
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(protein_mpnn, "URL", f"http://127.0.0.1:{server.server_port}/v_48_030.pt")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        with pytest.raises(OSError, match="404"):
            load_model("proteinmpnn")
        served.write_bytes(weights[:1000])
        with pytest.raises(OSError, match="invalid hash"):
            load_model("proteinmpnn")
        assert not list((tmp_path / "cache").rglob("*.pt*"))
        served.write_bytes(weights)
        load_model("proteinmpnn")
        served.unlink()
        assert load_model("proteinmpnn").revision == load_model(mpnn).revision
    finally:
        server.shutdown()
        server.server_close()


def test_a_checkpoints_code_never_runs(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": Marker()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="could run code"):
        load_model(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "protein_mpnn.protein_mpnn_utils", None)
    torch.save({"model_state_dict": {}, "num_edges": 48}, tmp_path / "a.pt")
    with pytest.raises(ImportError, match=r"\.\[mpnn\]"):
        load_model(tmp_path / "a.pt")


def test_rows_that_do_not_match_the_residues_are_an_error():
    class Shifted(ProteinModel):
        def rows(self, proteins, layers):
            return {0: [torch.zeros(len(p.sequence) + 2, 3) for p in proteins]}

    with pytest.raises(ValueError, match=r"a has 3 residues.*\(5, 3\)"):
        Shifted("shifted", {0: 3})([Protein("a", "MKV")])


def test_the_probe_names_a_layer_that_is_absent(mpnn, proteins):
    model = load_model(mpnn)
    for layers in (3, "W"):
        with pytest.raises(ValueError, match="has V, E, ESV, EXV"):
            ts.Probe(model, {}, layers)
    with ts.Probe(model, {"cor": ts.Bind(ts.IdCor(), "V")}, "E?V") as probe, torch.no_grad():
        with pytest.raises(RuntimeError, match="watches ESV"):
            model(proteins[:1], ["V"])
        model(proteins[:1])
    assert {key.split("/")[0] for key in probe.last} == {"ESV", "EXV"}


def some_jobs(proteins, *flags):
    """The runner, and its jobs."""
    runner = runner_of(_parser().parse_args(["embed", "in", "--out=out", *map(str, flags)]), torch.device("cpu"))
    return runner, *runner.each(proteins, lambda job: job)


def test_a_long_protein_is_run_whole_with_a_warning_or_cut_or_skipped(inverse_folding, proteins, capsys):
    backbone = proteins[0].backbone.repeat(30, 1, 1)[:600]
    long = Protein("long", "A" * 600, backbone[:, 1], backbone=backbone)
    given = [long, proteins[0], Protein("bare", "MKV")]
    runner, job = some_jobs(given, "--model", inverse_folding)
    assert job.proteins == given[:2] and "run whole" in runner.notes[0] and "run whole" in capsys.readouterr().err
    runner, job = some_jobs(given, "--model", inverse_folding, "--long=cut")
    assert job.proteins[0].backbone.equal(backbone[:500]) and "cut to the first 500" in runner.notes[0]
    runner, job = some_jobs(given, "--model", inverse_folding, "--long=skip")
    assert job.proteins == given[1:2] and [source.split(",")[0] for source, _ in runner.skipped] == ["long", "bare"]
    with pytest.warns(ts.GeometryWarning, match="trained on at most 500"):
        assert len(load_model(inverse_folding)([long], [0])[0][0]) == 600


def test_a_later_models_mistake_shows_before_the_first_is_loaded(mpnn, esm2_weights):
    for second, cause in (
        ("protienmpnn", "or a known name such as"),
        ("./gone/model", "not a file or folder"),
        (mpnn, "needs structures"),
    ):
        with pytest.raises(ValueError, match=cause):
            some_jobs([Protein("a", "MKV")], "--model", ESM2, "--model", second)


def test_the_manuals_own_model_runs_from_a_file(tmp_path, esm2_weights, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "models.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert "tensor(" in capsys.readouterr().out
    (tmp_path / "mine.py").write_text(next(block for block in blocks if "class Window" in block))
    _, first, second = some_jobs([Protein("a", "MKV")], *["--model", f"{tmp_path}/mine.py:Window"] * 2)
    assert first.model(first.proteins)[1][0].shape == (3, 26) and second.name == "window (2)"
    with pytest.raises(ValueError, match="defines no function or class 'Door'"):
        load_model(f"{tmp_path}/mine.py:Door")
