"""Stores, and embeddings that users made elsewhere."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from conftest import ROOT
from data import SEQUENCES, randn
from launch import torchrun
from torch.testing import assert_close

import torchshape as ts

pytest.importorskip("biotite")
np, safetensors = pytest.importorskip("numpy"), pytest.importorskip("safetensors.torch")

from torchshape.cli import main  # noqa: E402
from torchshape.proteins import Protein, ProteinModel, load_model, read_proteins, write_store  # noqa: E402
from torchshape.proteins.models.identity import sample_protein  # noqa: E402

PROTEINS = [Protein(f"p{i}", sequence) for i, sequence in enumerate(SEQUENCES)]
KILLED = """
import itertools, os, signal
from torchshape.proteins import load_model

def model():
    calls, fsync = itertools.count(), os.fsync
    if "DIE" in os.environ:  # with the third shard written, and not yet in place
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 3 else fsync(file)
    return load_model("esm2_t6_8M_UR50D")
"""


class Counting(ProteinModel):
    """Rows that can be written down: the letters' codes after a start row of 0, and their running sums."""

    has_start = True

    def __init__(self, revision="1", width=2):
        super().__init__("counting", {0: width, "sum": width}, revision=revision, trained_length=100)
        self.calls = []

    def rows(self, proteins, layers):
        self.calls += [(p.id, layer) for p in proteins for layer in layers if p.id != sample_protein().id]
        codes = [torch.tensor([0.0, *map(ord, p.sequence)])[:, None].expand(-1, self.widths[0]) for p in proteins]
        return {0: codes, "sum": [x.cumsum(0) for x in codes]}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def fasta(tmp_path):
    (tmp_path / "a.fasta").write_text("".join(f">{p.id}\n{p.sequence}\n" for p in PROTEINS))
    return str(tmp_path / "a.fasta")


def test_a_store_killed_halfway_and_resumed_equals_one_written_in_one_go(tmp_path, fasta, esm2_weights, capsys):
    (tmp_path / "m.py").write_text(KILLED)
    command = ["embed", fasta, f"--model={tmp_path}/m.py:model", "--device=cpu", "--batch-tokens=80", "--out"]
    resumed, whole = tmp_path / "resumed", tmp_path / "whole"
    environment = os.environ | {"DIE": "1", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    run = subprocess.run([sys.executable, "-m", "torchshape", *command, resumed], env=environment)
    assert run.returncode == -signal.SIGKILL and len(list(resumed.glob("rows/*"))) == 2
    assert main([*command, str(resumed)]) == main([*command, str(whole)]) == 0
    assert "3 were computed" in capsys.readouterr().out and contents(resumed) == contents(whole)
    store, model = load_model(resumed), load_model("esm2_t6_8M_UR50D")
    assert (store.name, store.widths, store.trained_length, store.lazy) == (model.name, model.widths, 1022, True)
    assert_close(store(PROTEINS, start=True), model(PROTEINS, start=True), rtol=1e-4, atol=1e-4)


def test_a_write_that_fails_halfway_loses_nothing(tmp_path):
    resource, model = pytest.importorskip("resource"), Counting(width=200)
    short = min(PROTEINS, key=lambda p: len(p.sequence))
    write_store(tmp_path, model, [short])
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="run again to resume"):
            write_store(tmp_path, model, PROTEINS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before and write_store(tmp_path, model, PROTEINS) == 4
    assert_close(load_model(tmp_path)(PROTEINS), model(PROTEINS))


def test_what_the_disk_cannot_hold_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match="fewer layers"):
        write_store(tmp_path, model := Counting(), PROTEINS)
    assert model.calls == []


def test_a_store_grows_by_what_it_lacks_and_goes_by_content(tmp_path, device):
    model, twin = Counting(), replace(PROTEINS[0], id="twin")
    assert write_store(tmp_path, model, [*PROTEINS[:2], twin], ["sum"]) == 2
    assert list(load_model(tmp_path).widths) == ["sum"]
    write_store(tmp_path, model, PROTEINS[1:])
    assert "lacks its layer 0" in load_model(tmp_path).obstacle(twin)
    assert [write_store(tmp_path, model, PROTEINS) for _ in range(2)] == [1, 0]
    assert len(model.calls) == len(set(model.calls)) == 10
    store, asked = load_model(tmp_path, device), [*PROTEINS[::-1], twin]
    assert_close(store(asked), model(asked), check_device=False)
    with ts.Probe(store, {"rows": ts.Collect()}, "sum") as probe:
        store([twin], ["sum"])
    assert_close(probe.last["sum/rows"], model([twin])["sum"][0].to(device))
    with pytest.raises(ValueError, match="its sequence is not in the store"):
        store([replace(twin, sequence="W" + twin.sequence[1:])])


def test_a_store_is_never_stale(tmp_path):
    class Learned(ProteinModel):
        needs_backbone = True

        def __init__(self):
            super().__init__("learned", {0: 3})
            self.scale = torch.nn.Parameter(torch.tensor(1.0))

        def rows(self, proteins, layers):
            return {0: [self.scale * p.ca for p in proteins]}

    model, protein = Learned(), read_proteins(ROOT / "torchshape/proteins/sample/chains/small/1AS5_A.pdb.gz")[0]
    write_store(tmp_path, model, [protein])
    store, moved = load_model(tmp_path), replace(protein, ca=protein.ca + 1, backbone=protein.backbone + 1)
    assert store.revision == model.revision and store.obstacle(protein) is None
    assert "its structure is not in the store" in store.obstacle(moved)
    model.scale.data += 1
    with pytest.raises(ValueError, match=f"holds learned at revision {store.revision}"):
        write_store(tmp_path, model, [moved])
    model.scale.data *= torch.nan
    with pytest.raises(ValueError, match="NaN or infinity for protein 1AS5_A"):
        write_store(tmp_path / "nan", model, [protein])
    with pytest.raises(ValueError, match="give ProteinModel a revision"):
        write_store(tmp_path / "other", Counting(None), PROTEINS)


def test_a_store_of_format_1_opens(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved" / "store_1", tmp_path / "store")
    store, protein = load_model(folder), Protein("a", "MKV")
    assert (store.name, store.revision, store.trained_length) == ("counting", "1", 100)
    assert store([protein], start=True)["sum"][0][:, 1].tolist() == [0, 77, 152, 238]
    assert write_store(folder, Counting(), [protein, Protein("b", "AC"), Protein("c", "WW")]) == 1
    structural = load_model(ROOT / "tests" / "saved" / "store_1_structures")
    backbone = torch.arange(36.0).view(3, 4, 3).masked_fill(torch.arange(4)[:, None] == 3, torch.nan)
    assert structural([Protein("a", "MKV", backbone[:, 1], backbone=backbone)])[0][0][:, 0].tolist() == [77, 75, 86]


def test_damage_and_newer_formats_are_named(tmp_path):
    write_store(tmp_path, Counting(), PROTEINS)
    shard, manifest = next(tmp_path.glob("rows/*")), tmp_path / "torchshape-store.json"
    shard.write_bytes(shard.read_bytes()[:-4])
    with pytest.raises(ValueError, match=f"{shard.name} is damaged"):
        load_model(tmp_path)
    shard.unlink()
    assert write_store(tmp_path, Counting(), PROTEINS) > 0
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        load_model(tmp_path)


@pytest.mark.parametrize("damage", ["tail zeroed", "one bit", "counts swapped"])
def test_a_shard_of_the_right_size_with_other_bytes_is_an_error(tmp_path, damage):
    proteins = [Protein("a", "MKVLAAGI"), Protein("b", "ACDEFGH")]
    write_store(tmp_path, Counting(), proteins)
    (shard,) = tmp_path.glob("rows/*")
    data = shard.read_bytes()
    shard.write_bytes(
        {
            "tail zeroed": data[:-40] + bytes(40),
            "one bit": data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
            "counts swapped": data.replace(b'": 9,', b'": 8,').replace(b'": 8}', b'": 9}'),
        }[damage]
    )
    with pytest.raises(ValueError, match=f"{shard.name} is damaged .*checksum.*delete it"):
        load_model(tmp_path)(proteins)


def test_two_processes_write_the_store_of_one(tmp_path, fasta):
    options = [fasta, f"--model={__file__}:Counting", "--device=cpu", "--batch-tokens=80", "--out"]
    torchrun(2, "-m", "torchshape", "embed", *options, tmp_path / "two")
    assert main(["embed", *options, str(tmp_path / "one")]) == 0
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_the_command_names_what_a_store_lacks_and_needs_its_proteins(tmp_path, fasta, capsys):
    store, copy = str(tmp_path / "store"), str(tmp_path / "copy")
    write_store(store, Counting(), PROTEINS[1:])
    assert main(["embed", fasta, "--model", store, "--layers", "0", "--out", copy]) == 0
    printed = capsys.readouterr().err
    assert "skipped p0" in printed and "cannot run 1 of 5" in printed and load_model(copy).widths == {0: 2}
    for arguments, cause in (
        (["--model", store, "--out", copy], "give the PATH"),
        ([fasta, "--model", store, "--out", str(tmp_path)], "holds other files"),
        ([fasta, "--model", store, "--out", copy, "--layers", "7"], "it has 0, sum"),
        ([fasta, "--model", store, "--model", store, "--out", copy], "one model"),
    ):
        assert main(["embed", *arguments]) == 1 and cause in capsys.readouterr().err


def save_hdf5(path, arrays, **attributes):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            dataset = file.create_dataset(name, data=np.asarray(array), compression="gzip")
            dataset.attrs.update({key: values[name] for key, values in attributes.items()})


ROWS = {p.id: randn(len(p.sequence), 4).half().float() for p in PROTEINS}
EACH = {
    "fair-esm": lambda to, x: torch.save({"label": to.name, "representations": {6: x}}, f"{to} a b/c d.pt"),
    "pt": lambda to, x: torch.save(x.clone().requires_grad_(), f"{to}.pt"),
    "npy": lambda to, x: np.save(to, np.asfortranarray(x.numpy().astype(">f2"))),
    "npy with a batch": lambda to, x: np.save(to, x[None].numpy()),
    "npy of layers": lambda to, x: np.save(to, np.stack([-x.numpy(), x.numpy()])),
    "npz": lambda to, x: np.savez_compressed(to, x.numpy()),
    "safetensors of layers": lambda to, x: safetensors.save_file({"layer_2": -x, "layer_10": x}, f"{to}.safetensors"),
}
ALL = {
    "all.npz": lambda to: np.savez(to, **{f"{name} a note": x.numpy() for name, x in ROWS.items()}),
    "all.safetensors": lambda to: safetensors.save_file(ROWS, to),
    "all.h5": lambda to: save_hdf5(to, {f"{name} a note": x.half() for name, x in ROWS.items()}),
    "all.pt": lambda to: torch.save(ROWS, to),
}


@pytest.mark.parametrize("kind", [*EACH, *ALL])
def test_users_own_embeddings(tmp_path, kind):
    for name, rows in ROWS.items() if kind in EACH else ():
        if kind == "fair-esm":
            (tmp_path / f"{name} a b").mkdir()
        EACH[kind](tmp_path / name, rows)
    if kind in ALL:
        ALL[kind](tmp_path / kind)
    for path in [tmp_path, tmp_path / kind] if kind in ALL else [tmp_path]:
        model = load_model(path)
        assert_close(model(PROTEINS, model.outputs)[model.outputs[0]], list(ROWS.values()), rtol=0, atol=0)


def test_a_bad_embedding_costs_its_protein_only(tmp_path):
    (tmp_path / "p0.npy").write_text("broken")
    np.save(tmp_path / "p1.npy", ROWS["p1"].numpy())
    np.save(tmp_path / "p2.npy", np.zeros((len(ROWS["p2"]) + 2, 4)))
    np.save(tmp_path / "p3.npy", np.zeros(4))
    torch.save({"label": "p4", "mean_representations": {6: torch.zeros(4)}}, tmp_path / "p4.pt")
    model = load_model(tmp_path)
    assert model.obstacle(PROTEINS[1]) is None
    mutant = replace(PROTEINS[1], sequence="W" + SEQUENCES[1][1:])
    proteins = [PROTEINS[0], mutant, *PROTEINS[2:], Protein("absent", "MK")]
    causes = ["p0.npy cannot be used", "same id", "special tokens", "shape (4,)", "per_tok", "no embedding"]
    for protein, cause in zip(proteins, causes, strict=True):
        assert cause in model.obstacle(protein)
    before = model.revision
    np.save(tmp_path / "p1.npy", -ROWS["p1"].numpy())
    assert model.revision != before


def test_numbers_in_a_lone_archive_are_ids(tmp_path):
    np.savez(tmp_path / "all.npz", **{"1": ROWS["p0"].numpy(), "2": ROWS["p1"].numpy()})
    assert_close(load_model(tmp_path / "all.npz")([replace(PROTEINS[1], id="2")]), {"embedding": [ROWS["p1"]]})


@pytest.mark.parametrize("name", ["sp_P69905_HBA_HUMAN", "P69905"])
def test_a_uniprot_id_finds_a_file_without_its_pipes(tmp_path, name):
    np.save(tmp_path / name, ROWS["p0"].numpy())
    np.savez(tmp_path / "p1.npz", rows=ROWS["p1"].numpy(), mean=ROWS["p1"].mean(0).numpy())
    model = load_model(tmp_path)
    assert_close(model([replace(PROTEINS[0], id="sp|P69905|HBA_HUMAN")]), {"embedding": [ROWS["p0"]]})
    assert "p1.npz holds several arrays" in model.obstacle(PROTEINS[1])


def test_a_store_of_cut_proteins_points_to_the_option(tmp_path, capsys):
    write_store(tmp_path / "store", Counting(), [Protein("long", "MK" * 50)])
    (fasta := tmp_path / "a.fa").write_text(">long\n" + "MK" * 60)
    assert main(["embed", str(fasta), "--model", str(tmp_path / "store"), "--out", str(tmp_path / "copy")]) == 1
    assert "--long cut would use its first 100" in capsys.readouterr().err


def test_hdf5_is_found_under_the_names_that_its_writers_give(tmp_path):
    ids = ["sp|P69905|HBA_HUMAN", "NP_000549.1", "A0A1/3-53", "named", "a/b"]
    names = ["P69905", "NP_000549_1", "A0A1_3-53", "0", "a/b"]
    original = dict(zip(names, [*names[:3], "named", "a/b"], strict=True))
    save_hdf5(tmp_path / "a.hdf5", dict(zip(names, ROWS.values(), strict=True)), original_id=original)
    proteins = [replace(p, id=name) for p, name in zip(PROTEINS, ids, strict=True)]
    assert_close(load_model(tmp_path / "a.hdf5")(proteins), {"embedding": list(ROWS.values())}, rtol=0, atol=0)


def test_what_holds_no_rows_of_residues_is_named(tmp_path, monkeypatch):
    save_hdf5(tmp_path / "means.h5", {name: x.mean(0) for name, x in ROWS.items()})
    np.savez(tmp_path / "means.npz", **{name: x.mean(0).numpy() for name, x in ROWS.items()})
    for name in ("means.h5", "means.npz"):
        with pytest.raises(ValueError, match=r"shape \(4,\): one vector for a whole protein"):
            load_model(tmp_path / name)
    save_hdf5(tmp_path / "rows.h5", {name: x[:1] for name, x in ROWS.items()})
    assert "one vector for a whole protein" in load_model(tmp_path / "rows.h5").obstacle(PROTEINS[0])
    (tmp_path / "cut.h5").write_bytes((tmp_path / "rows.h5").read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"cut.h5 cannot be used.*truncated"):
        load_model(tmp_path / "cut.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"h5py.*\[proteins\]"):
        load_model(tmp_path / "rows.h5")


@pytest.mark.parametrize("ids", [list(ROWS), ["p0"]], ids=["some", "all"])
def test_embeddings_that_were_truncated_are_used_with_long_cut(tmp_path, ids, capsys):
    limit, proteins = (40, PROTEINS) if len(ids) > 1 else (1022, [Protein("p0", "MKV" * 400)])
    (fasta := tmp_path / "a.fa").write_text("".join(f">{p.id}\n{p.sequence}\n" for p in proteins))
    (tmp_path / "own").mkdir()
    rows = [randn(len(p.sequence), 4)[:limit] for p in proteins]
    for name, x in zip(ids, rows, strict=True):
        torch.save({"label": name, "representations": {6: x}}, tmp_path / "own" / f"{name}.pt")
    command = ["embed", str(fasta), "--model", str(tmp_path / "own"), "--out"]
    main([*command, str(tmp_path / "whole")])
    assert f"--long cut would use its first {limit:,} residues" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "cut"), "--long=cut"]) == 0
    printed = capsys.readouterr().err
    assert f"has embeddings for at most {limit:,} residues" in printed and "skipped" not in printed
    store = load_model(tmp_path / "cut")
    assert_close(store([replace(p, sequence=p.sequence[: store.trained_length]) for p in proteins]), {6: rows})


@pytest.mark.parametrize("count", [lambda length: min(length, 40) + 2, lambda length: 7], ids=["special", "layers"])
def test_other_short_arrays_are_not_taken_for_truncated_ones(tmp_path, fasta, count, capsys):
    np.savez(tmp_path / "own.npz", **{p.id: np.ones((count(len(p.sequence)), 4)) for p in PROTEINS})
    assert main(["embed", fasta, f"--model={tmp_path}/own.npz", f"--out={tmp_path}/store", "--long=cut"]) == 1
    assert "can run none of the 5" in capsys.readouterr().err


def test_rows_of_the_wrong_type_or_width_are_named():
    model = Counting()
    for rows, cause in ((np.zeros((3, 2)), "as ndarray, not as tensors"), (torch.zeros(3, 5), r"should give \(3, 2\)")):
        model.rows = lambda proteins, layers, rows=rows: {0: [rows]}
        with pytest.raises(ValueError, match=cause):
            model([Protein("a", "MK")], [0])
