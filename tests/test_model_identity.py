"""Saved results and stores go by what a model does, and not by its weights alone."""

import json
import os
import subprocess
import sys

import pytest
import torch
from data import SEQUENCES, tiny_esm

import torchshape as ts

pytest.importorskip("biotite")
np, safetensors = pytest.importorskip("numpy"), pytest.importorskip("safetensors.torch")

from torchshape.proteins import Protein, ProteinModel, load_model, write_store  # noqa: E402

PROTEINS = [Protein(f"p{i}", sequence) for i, sequence in enumerate(SEQUENCES)]
MINE = """
import torch
from helper import SCALE
from torchshape.proteins import ProteinModel

class Mine(ProteinModel):
    def __init__(self):
        super().__init__("mine", {0: 1}, revision="1")

    def rows(self, proteins, layers):
        return {0: [torch.full((len(p.sequence), 1), SCALE + 0.0) + (len(p.sequence) > 60) * 1 for p in proteins]}
"""


class Linear(ProteinModel):
    """``shift`` stands for whatever changes the rows and is no weight."""

    def __init__(self, width=8, revision=None):
        super().__init__("linear", {0: 3}, revision=revision)
        torch.manual_seed(0)
        self.table, self.shift = torch.nn.Embedding(26, width), 0.0
        self.net = torch.nn.Sequential(torch.nn.Linear(width, 3), torch.nn.Dropout(0.5))
        self.eval()

    def rows(self, proteins, layers):
        letters = [torch.tensor([ord(letter) - 65 for letter in p.sequence]) for p in proteins]
        return {0: [self.net(self.table(ids)) + torch.full((1,), self.shift) for ids in letters]}


def as_first_released(store):
    """Takes out what the first release did not write."""
    manifest = json.loads((store / "torchshape-store.json").read_text())
    del manifest["behaviour"], manifest["takes_sequences"], manifest["reads_cb"]
    (store / "torchshape-store.json").write_text(json.dumps(manifest))
    for shard in store.glob("rows/*"):
        with safetensors.safe_open(shard, "pt") as file:
            metadata = {"proteins": file.metadata()["proteins"]}
        safetensors.save_file(safetensors.load(shard.read_bytes()), shard, metadata)


def test_each_state_of_the_adapters_is_another_model(esm2_weights, tmp_path):
    peft = pytest.importorskip("peft")
    config = {"target_modules": ["query"], "init_lora_weights": False}
    tuned = peft.get_peft_model(tiny_esm(), peft.LoraConfig(**config))
    tuned.add_adapter("other", peft.LoraConfig(**config))
    model = load_model(tuned, tokenizer=esm2_weights[1])
    write_store(tmp_path, model, PROTEINS[:1])
    seen = [model.fingerprint()]
    with tuned.disable_adapter():
        seen.append(model.fingerprint())
        with pytest.raises(ValueError, match=r"were default when .* are now none"):
            write_store(tmp_path, model, PROTEINS)
    tuned.set_adapter("other")
    seen.append(model.fingerprint())
    with pytest.raises(ValueError, match="are now other"):
        write_store(tmp_path, model, PROTEINS)
    tuned.set_adapter("default")
    assert len(set(seen)) == 3 and model.fingerprint() == seen[0] and write_store(tmp_path, model, PROTEINS) == 4


def test_a_setting_changed_after_loading_is_another_model(esm2_weights, tmp_path):
    model = load_model(tiny_esm(token_dropout=True), tokenizer=esm2_weights[1])
    before, revision = model.fingerprint(), model.revision
    write_store(tmp_path, model, PROTEINS[:1])
    model.model.embeddings.token_dropout = False
    assert model.fingerprint() != before and model.revision == revision
    with pytest.raises(ValueError, match=r"layer 0 of .* gives other embeddings"):
        write_store(tmp_path, model, PROTEINS)


@pytest.mark.parametrize("revision", [None, "1"])
def test_weights_precision_and_mode_count(revision):
    model = Linear(revision=revision)
    seen = [model.fingerprint()]
    model.table.weight.data[25] += 1  # Z, which the made-up protein lacks
    seen.append(model.fingerprint())
    with torch.autocast("cpu", torch.bfloat16):
        seen.append(model.fingerprint())
    seen += [model.train().fingerprint(), model.eval().half().fingerprint()]
    assert len(set(seen)) == 5


def test_a_fingerprint_repeats_and_leaves_no_trace():
    model, threads = Linear(width=20_000).train(), torch.get_num_threads()
    state, seen = torch.get_rng_state(), set()
    with ts.Probe(model, {"rows": ts.Collect()}) as probe:
        try:
            for count in (1, 2, 3):
                torch.set_num_threads(count)
                seen.add(model.fingerprint())
                assert torch.get_num_threads() == count
        finally:
            torch.set_num_threads(threads)
    assert len(seen) == 1 and model.net[1].training and torch.get_rng_state().equal(state) and not probe.last


def test_a_model_that_cannot_run_the_made_up_protein_goes_by_its_revision(tmp_path):
    class Table(ProteinModel):
        value = 1.0

        def rows(self, proteins, layers):
            lengths = {p.id: len(p.sequence) for p in PROTEINS}
            return {0: [torch.full((lengths[p.id], 1), self.value) for p in proteins]}

    first, again, second, none, none_again = (Table("t", {0: 1}, revision=r) for r in ("1", "1", "2", None, None))
    assert first.fingerprint() == again.fingerprint() != second.fingerprint()
    assert none.fingerprint() != none_again.fingerprint()
    assert [write_store(tmp_path, model, PROTEINS[:n]) for n, model in ((1, first), (3, again))] == [1, 2]
    again.value = 2.0
    with pytest.raises(ValueError, match="gives other embeddings"):
        write_store(tmp_path, again, PROTEINS)


def test_edited_code_is_another_model_even_within_one_second(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def load(folder, mine, scale):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, text in (("mine.py", mine), ("helper.py", f"SCALE = {scale}")):
            (tmp_path / folder / name).write_text(text)
            os.utime(tmp_path / folder / name, (1e9, 1e9))
        return load_model(f"{tmp_path / folder}/mine.py:Mine")

    edits = [("a", MINE, 1), ("a", MINE, 2), ("a", MINE.replace("* 1", "* 5"), 2), ("b", MINE, 3), ("a", MINE, 1)]
    models = [load(*edit) for edit in edits]
    assert [model(PROTEINS[:1])[0][0][0].item() for model in models] == [2, 3, 7, 4, 2]
    seen = [model.fingerprint() for model in models]
    assert len(set(seen)) == 4 and seen[0] == seen[-1]
    script = "import sys, torchshape.proteins as p; print(p.load_model(sys.argv[1]).fingerprint())"
    other_run = subprocess.check_output([sys.executable, "-c", script, f"{tmp_path}/a/mine.py:Mine"], text=True)
    assert other_run.strip() == seen[0]
    write_store(tmp_path / "store", models[0], PROTEINS[:1])
    with pytest.raises(ValueError, match="gives other embeddings"):
        write_store(tmp_path / "store", models[1], PROTEINS)


def test_a_fingerprint_covers_the_code_that_the_model_uses_and_no_other(tmp_path):
    files = {"mine.py": MINE, "helper.py": "SCALE = 1", "other.py": "import unrelated\n" + MINE, "unrelated.py": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def after_another_model():
        load_model(f"{tmp_path}/other.py:Mine")
        return load_model(f"{tmp_path}/mine.py:Mine").fingerprint()

    alone = load_model(f"{tmp_path}/mine.py:Mine").fingerprint()
    assert after_another_model() == alone
    (tmp_path / "helper.py").write_text("SCALE, CHANGED = 1, True")
    assert after_another_model() != alone


@pytest.mark.parametrize("released", [False, True])
def test_a_store_resumes_after_other_rounding_and_not_after_a_change(tmp_path, released):
    write_store(tmp_path, model := Linear(), PROTEINS[:2])
    if released:
        as_first_released(tmp_path)
    model.shift = 0.01
    with pytest.raises(ValueError, match="gives other embeddings"):
        write_store(tmp_path, model, PROTEINS)
    model.shift, model.name = 1e-5, "the same weights under another path"
    assert write_store(tmp_path, model, PROTEINS[:4]) == 2 and load_model(tmp_path).name == "linear"
    model.shift = 0.01
    with pytest.raises(ValueError, match="gives other embeddings"):
        write_store(tmp_path, model, PROTEINS[4:])


def test_a_store_resumes_where_a_library_keeps_other_buffers(tmp_path):
    """As ESM's rotary frequencies moved between transformers 4 and 5."""
    write_store(tmp_path, model := Linear(), PROTEINS[:2])
    model.net.register_buffer("moved", torch.ones(2))
    assert model.revision != load_model(tmp_path).revision and write_store(tmp_path, model, PROTEINS[:3]) == 1
    model.table.weight.data[25] += 1
    with pytest.raises(ValueError, match="holds linear at revision"):
        write_store(tmp_path, model, PROTEINS)


def test_a_store_keeps_the_precision_of_autocast(tmp_path):
    model = Linear()
    with torch.autocast("cpu", torch.bfloat16):
        assert model(PROTEINS)[0][0].dtype == torch.float32
        write_store(tmp_path, model, PROTEINS[:2])
    assert load_model(tmp_path)(PROTEINS[:1])[0][0].dtype == torch.bfloat16
    with pytest.raises(ValueError, match="computed in bfloat16, and linear now computes in float32"):
        write_store(tmp_path, model, PROTEINS)


@pytest.mark.parametrize("released", [False, True])
def test_stores_and_own_embeddings_go_by_their_content(tmp_path, released):
    seen = []
    for name, shift in (("a", 0.0), ("b", 0.0), ("c", 1.0)):
        model = Linear()
        model.shift = shift
        write_store(tmp_path / name, model, PROTEINS)
        if released:
            as_first_released(tmp_path / name)
        np.savez(tmp_path / "own.npz", p0=np.full((76, 2), shift), p1=np.zeros((46, 2)))
        seen.append([load_model(tmp_path / source).fingerprint() for source in (name, "own.npz")])
    for first, same, other in zip(*seen, strict=True):
        assert first == same != other
