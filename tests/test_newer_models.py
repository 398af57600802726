"""ESM-C, SaProt, ProtBert, adapters and models with code of their own: small random ones, fed as their makers do."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial
from types import ModuleType

import pytest
import torch
from conftest import ROOT
from data import SEQUENCES, tiny_esm
from torch.testing import assert_close

import torchshape as ts

transformers = pytest.importorskip("transformers")
pytest.importorskip("biotite")
safetensors = pytest.importorskip("safetensors.torch")

from torchshape.cli import main  # noqa: E402
from torchshape.proteins import Protein, load_model, read_proteins, write_store  # noqa: E402
from torchshape.proteins.models import esmc, fair_esm  # noqa: E402
from torchshape.proteins.three_di import three_di  # noqa: E402

PROTEINS = [Protein(f"p{i}", sequence) for i, sequence in enumerate([*SEQUENCES[2:], "MKUZOBXV"])]
ESM_TOKENS = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"]
same = partial(assert_close, rtol=1e-4, atol=1e-4)


def save_tokenizer(folder, tokens=ESM_TOKENS):
    (folder / "vocab.txt").write_text("\n".join(tokens))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "EsmTokenizer"}')


def edit(path, **changes):
    settings = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in settings.items() if value is not None}))


def esm_ids(protein):
    return torch.tensor([[0, *map(ESM_TOKENS.index, protein.sequence), 2]])


def by_layer(states, proteins=PROTEINS):
    """``states(protein)`` gives each layer's ``(1, L + 2, D)``."""
    each = [[x[0, 1:-1] for x in states(protein)] for protein in proteins]
    return dict(enumerate(map(list, zip(*each, strict=True))))


@pytest.fixture
def fasta(tmp_path):
    (tmp_path / "a.fasta").write_text("".join(f">{p.id}\n{p.sequence}\n" for p in PROTEINS))
    return str(tmp_path / "a.fasta")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    tiny_esm().save_pretrained(folder := tmp_path_factory.mktemp("base"))
    save_tokenizer(folder)
    return str(folder)


def test_esmc_through_transformers(tmp_path):
    if not hasattr(transformers, "EsmcForMaskedLM"):
        pytest.skip("this transformers has no ESM-C")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
    raw, tokenizer = transformers.EsmcForMaskedLM(transformers.EsmcConfig(**sizes)).eval(), transformers.EsmcTokenizer()
    raw.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = by_layer(
        lambda p: raw(**tokenizer(p.sequence, return_tensors="pt"), output_hidden_states=True).hidden_states
    )
    for model in (load_model(tmp_path), load_model(raw, tokenizer=tokenizer)):
        same(model(PROTEINS), expected)
        assert model.trained_length == 2046


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_esmc_through_evolutionaryscales_package():
    theirs = pytest.importorskip("esm.models.esmc", reason="EvolutionaryScale's esm is absent; it excludes fair-esm")
    from esm.tokenization import EsmSequenceTokenizer

    raw = theirs.ESMC(64, 2, 3, EsmSequenceTokenizer(), use_flash_attn=False).eval()
    for weight in raw.parameters():
        torch.nn.init.normal_(weight, std=0.3)

    def states(protein):
        output = raw(esm_ids(protein))
        return [raw.embed(esm_ids(protein)), *output.hidden_states[:-1], output.embeddings]

    expected = by_layer(states)
    for source in (raw, getattr(raw, "model", raw)):  # newer releases wrap an EsmcForMaskedLM
        same(load_model(source)(PROTEINS), expected)
    assert load_model(raw, dtype="bfloat16")(PROTEINS)[3][0].dtype == torch.bfloat16


def test_the_two_packages_named_esm_are_told_apart(monkeypatch):
    monkeypatch.setitem(sys.modules, "esm.models.esmc", None)
    with pytest.raises(ImportError, match="fair-esm both install as esm"):
        esmc.EsmC("esmc_300m", "esmc_300m")
    monkeypatch.setitem(sys.modules, "esm", ModuleType("esm"))
    with pytest.raises(ImportError, match="the installed esm is EvolutionaryScale's"):
        fair_esm.import_esm()


def test_saprot_pairs_each_residue_with_its_3di_letter(tmp_path):
    pairs = [letter + state for letter in "ACDEFGHIKLMNPQRSTVWY#" for state in "pynwrqhgdlvtmfsaeikc#"]
    raw = tiny_esm(vocab_size=446, mask_token_id=4).eval()
    raw.save_pretrained(folder := tmp_path / "saprot")
    save_tokenizer(folder, [*ESM_TOKENS[:4], "<mask>", *pairs])
    (folded,) = read_proteins(ROOT / "torchshape/proteins/sample/chains/small/1EJG_A.pdb.gz")
    bare, rare = Protein("bare", folded.sequence), Protein("rare", "MXUV")
    texts = {
        folded: "".join(map(str.__add__, folded.sequence, three_di(folded))),
        bare: "#".join(bare.sequence) + "#",
        rare: "M#####V#",
    }
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), load_model(folder)
    expected = by_layer(
        lambda p: raw(**tokenizer(texts[p], return_tensors="pt"), output_hidden_states=True).hidden_states, texts
    )
    same(model(list(texts)), expected)
    with pytest.warns(ts.GeometryWarning, match="reads its sequence alone"):
        same(model([replace(bare, ca=folded.ca)])[2], expected[2][1:2])
    write_store(tmp_path / "store", model, [folded])
    assert "its sequence is not in the store" in load_model(tmp_path / "store").obstacle(bare)
    assert "its structure is not in the store" in load_model(tmp_path / "store").obstacle(replace(folded, cb=None))
    assert write_store(tmp_path / "store", model, texts) == 2
    same(load_model(tmp_path / "store")(list(texts)), expected)


@pytest.mark.parametrize("lacking", [(), ("model_type",), ("model_type", "architectures")])
def test_protbert_gets_rare_letters_as_x(tmp_path_factory, lacking):
    folder = tmp_path_factory.mktemp("unnamed")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    raw = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=30, **sizes)).eval()
    raw.config.architectures = ["BertForMaskedLM"]
    raw.config.save_pretrained(folder)
    edit(folder / "config.json", **dict.fromkeys(lacking))
    torch.save(raw.state_dict(), folder / "pytorch_model.bin")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"LAGVESIKRDTPNQFYMHCWXUBZO"]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')

    def states(protein):
        ids = [2, *(tokens.index("X" if letter in "UZOB" else letter) for letter in protein.sequence), 3]
        return raw(torch.tensor([ids]), output_hidden_states=True).hidden_states

    same(load_model(folder)(PROTEINS), by_layer(states))


def save_adapter(base, folder, kind="AutoModelForMaskedLM", **settings):
    """Every weight that PEFT would train is changed, as training would."""
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(**{"target_modules": ["query", "dense"]} | settings)
    tuned = peft.get_peft_model(getattr(transformers, kind).from_pretrained(base), config)
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    tuned.save_pretrained(folder)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("AutoModel", {}),
        ("AutoModelForMaskedLM", {"target_modules": r"esm\.encoder\.layer\.1\..*value", "use_dora": True}),
        ("AutoModelForMaskedLM", {"target_modules": "all-linear", "alpha_pattern": {"key": 32}}),
        ("AutoModelForSequenceClassification", {"task_type": "SEQ_CLS", "bias": "all"}),
        ("AutoModelForTokenClassification", {"task_type": "TOKEN_CLS", "modules_to_save": ["emb_layer_norm_after"]}),
    ],
)
def test_an_adapters_folder_gives_pefts_own_rows(base, tmp_path, kind, settings):
    save_adapter(base, tmp_path, kind, **settings)
    torch.save({"state": {}}, tmp_path / "optimizer.pt")
    raw = sys.modules["peft"].PeftModel.from_pretrained(getattr(transformers, kind).from_pretrained(base), tmp_path)
    model, plain = load_model(tmp_path), load_model(base)
    rows = model(PROTEINS)
    same(rows, by_layer(lambda p: raw.eval()(input_ids=esm_ids(p), output_hidden_states=True).hidden_states))
    assert (rows[2][0] - plain(PROTEINS)[2][0]).abs().max() > 0.01 and model.name == str(tmp_path)
    assert load_model(tmp_path).fingerprint() == model.fingerprint() != plain.fingerprint()


def test_an_adapter_of_a_whole_t5_goes_on_its_encoder(tmp_path):
    config = transformers.T5Config(vocab_size=33, d_model=16, num_layers=2, num_heads=2, d_ff=32, d_kv=8)
    transformers.T5ForConditionalGeneration(config).save_pretrained(base := tmp_path / "base")
    save_adapter(base, tmp_path / "tuned", "AutoModelForSeq2SeqLM", target_modules=["q", "v"], task_type="SEQ_2_SEQ_LM")
    save_tokenizer(tmp_path / "tuned")
    whole = transformers.AutoModelForSeq2SeqLM.from_pretrained(base)
    encoder = sys.modules["peft"].PeftModel.from_pretrained(whole, tmp_path / "tuned").get_encoder()
    expected = encoder(esm_ids(PROTEINS[0])[:, 1:]).last_hidden_state[0, :-1]
    same(load_model(tmp_path / "tuned")(PROTEINS[:1])[2], [expected])


@pytest.mark.parametrize(
    ("rename", "settings", "cause"),
    [
        (lambda key: key.replace("layer.1.", "layer.7."), {}, "lacks 8 of the weights"),
        (lambda key: key.replace("encoder.", "other."), {}, "no module of the base model"),
        (str, {"target_modules": ["query"]}, "12 of its weights have no place"),
        (str, {"peft_type": "NEWER"}, "its peft_type is 'NEWER'"),
        (str, {"r": 4}, "size mismatch"),
        (str, {"base_model_name_or_path": None}, "names no base model"),
        (str, {"base_model_name_or_path": "/no/such/folder"}, "if that model has moved"),
    ],
)
def test_an_adapter_that_does_not_load_whole_is_an_error(base, tmp_path, rename, settings, cause):
    save_adapter(base, tmp_path)
    weights = safetensors.load((path := tmp_path / "adapter_model.safetensors").read_bytes())
    safetensors.save_file({rename(key): weight for key, weight in weights.items()}, path)
    edit(tmp_path / "adapter_config.json", **settings)
    with pytest.raises(ValueError, match=cause):
        load_model(tmp_path)


def test_weights_are_never_read_as_embeddings(base, tmp_path):
    save_adapter(base, tmp_path / "checkpoint-500")
    for source in (tmp_path, tmp_path / "checkpoint-500/adapter_model.safetensors", f"{base}/model.safetensors"):
        with pytest.raises(ValueError, match="holds a model's weights; give the folder"):
            load_model(source)


OWN_CODE = '''
import os, pathlib, torch, transformers
from torch import nn
from transformers.modeling_outputs import BaseModelOutput, MaskedLMOutput

pathlib.Path(os.environ["MARKER"]).touch()

class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x, additive):
        scores = self.norm(x) @ x.mT + (0 if additive is None else additive[:, None])
        return x + self.mix(scores.softmax(-1) @ x), None

class Additive(transformers.PreTrainedModel):
    """As AMPLIFY: its mask is added, its outputs begin with logits, and its hidden states lack the final norm."""
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.table, self.blocks = nn.Embedding(33, 8), nn.ModuleList([Block(), Block()])
        self.final, self.head = nn.LayerNorm(8), nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 33))
        self.post_init()

    def states(self, input_ids, attention_mask=None):
        states = [self.table(input_ids)]
        for block in self.blocks:
            states.append(block(states[-1], attention_mask)[0])
        return [*states[:-1], self.final(states[-1])]

    def forward(self, input_ids, attention_mask=None):
        return MaskedLMOutput(logits=self.head(self.states(input_ids, attention_mask)[-1]))

class Headless(Additive):
    def forward(self, input_ids, attention_mask=None):
        return BaseModelOutput(last_hidden_state=self.states(input_ids, attention_mask)[-1])
'''


@pytest.mark.parametrize(("auto", "kind"), [("AutoModelForMaskedLM", "Additive"), ("AutoModel", "Headless")])
def test_a_models_own_code_runs_only_when_it_is_trusted(tmp_path, fasta, monkeypatch, capsys, auto, kind):
    (folder := tmp_path / kind).mkdir()
    monkeypatch.setenv("MARKER", str(marker := tmp_path / "ran"))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("builtins.input", lambda _: pytest.fail("there was a prompt"))
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    (folder / "own.py").write_text(OWN_CODE)
    settings = {"model_type": "own", "vocab_size": 33, "hidden_size": 8, "num_hidden_layers": 2}
    settings["auto_map"] = {"AutoConfig": "own.OwnConfig", auto: f"own.{kind}"}
    (folder / "config.json").write_text(json.dumps(settings))
    save_tokenizer(folder)
    command = ["embed", fasta, f"--model={folder}", f"--out={tmp_path}/store", "--device=cpu"]
    assert main(command) == 1 and "pass --trust-remote-code" in capsys.readouterr().err and not marker.exists()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=True)
    raw = getattr(transformers, auto).from_config(config, trust_remote_code=True).eval()
    for weight in raw.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    safetensors.save_file(raw.state_dict(), folder / "model.safetensors", {"format": "pt"})
    assert main([*command, "--trust-remote-code"]) == 0 and marker.exists()
    expected = by_layer(lambda p: raw.states(esm_ids(p)))
    same(load_model(tmp_path / "store")(PROTEINS), expected)
    same(load_model(folder, trust_remote_code=True)(PROTEINS), expected)
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        load_model(folder)


def test_a_built_in_class_in_place_of_a_models_own_is_announced(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "model")
    edit(folder / "config.json", auto_map={"AutoModel": "own.Own"})
    with pytest.warns(ts.GeometryWarning, match="transformers' esm runs instead"):
        load_model(folder)


def test_the_dtype_reaches_the_store_and_flags_that_cannot_apply_are_refused(base, tmp_path, fasta, capsys):
    def embed(model, out, *flags):
        return main(["embed", fasta, f"--model={model}", f"--out={tmp_path / out}", "--device=cpu", *flags])

    (tmp_path / "mine.py").write_text(f"def model():\n    return {base!r}\n")
    assert embed(base, "store", "--dtype=bfloat16") == embed(f"{tmp_path}/mine.py:model", "own", "--dtype=float16") == 0
    store = tmp_path / "store"
    assert embed(store, "copy") == 0
    for name, dtype in (("store", torch.bfloat16), ("copy", torch.bfloat16), ("own", torch.float16)):
        assert load_model(tmp_path / name)(PROTEINS)[2][0].dtype == dtype
    for arguments, cause in (
        ((base, "store"), "match it with --dtype"),
        ((store, "other", "--dtype=float32"), "--dtype (in Python, dtype=) cannot apply"),
        ((store, "other", "--trust-remote-code"), "applies only to models from Hugging Face"),
    ):
        assert embed(*arguments) == 1 and cause in capsys.readouterr().err
    with pytest.raises(ValueError, match="dtype must be one of"):
        load_model(base, dtype=torch.int8)
    model = load_model(base)
    assert load_model(model) is model
