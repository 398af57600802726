import gzip
import io
import os
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from torchshape.cli import main

pytest.importorskip("biotite")
from biotite.structure.io import pdb, pdbx

from torchshape.proteins import download, read_proteins
from torchshape.proteins.files import SAMPLE

CRAMBIN = SAMPLE / "small" / "1EJG_A.pdb.gz"
DIR_CLA = "dir.cla.scope.2.08-stable.txt"


def entry():
    """Crambin as chain A, numbered from -2, and as chain B, whose first residues are 1B, 1A and 1."""
    a = pdb.PDBFile.read(io.StringIO(gzip.decompress(CRAMBIN.read_bytes()).decode())).get_structure(model=1)
    b = a.copy()
    b.chain_id[:], b.ins_code[:4], b.ins_code[4:8], b.res_id = "B", "B", "A", (b.res_id - 2).clip(1)
    a.res_id -= 3
    file, text = pdbx.CIFFile(), io.StringIO()
    pdbx.set_structure(file, a + b)
    file.write(text)
    return gzip.compress(text.getvalue().encode())


ENTRY = entry()


def dir_cla(*domains):
    lines = (f"{sid}\t{sid[1:5]}\t{region}\t{label}.1.1.1\t1\tcl=1,cf=2\n" for sid, region, label in domains)
    return ("# dir.cla.scope.txt\n" + "".join(lines)).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.removeprefix("/pdb/")
        server.asked.append(name)
        fault = server.faults[name].pop(0) if server.faults[name] else None
        body = server.files.get(name, ENTRY if name.endswith(".cif.gz") else b"")
        if fault == "stall":
            server.done.wait(10)
        if fault in ("stall", "hang up"):
            return
        if fault == "bot check":
            body, fault = b"\n<!DOCTYPE html><title>Making sure you are no bot</title>", None
        if isinstance(fault, int) or not body:
            return self.send_error(fault or 404)
        self.send_response(200)
        if fault != "cut unannounced":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({None: body, "garbled": body[:200] + bytes(9) + body[209:]}.get(fault, body[:-30]))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a request was about to leave for {host}")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.faults, server.files, server.done = [], defaultdict(list), {}, threading.Event()
        mirror = f"http://127.0.0.1:{server.server_port}/pdb/"
        server.fetch = lambda *words: main(
            ["fetch", "--out", str(tmp_path / "out"), "--mirror", mirror, *map(str, words)]
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


def names(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_ids_are_fetched_and_missing_ones_named(server, tmp_path, capsys):
    (tmp_path / "ids.txt").write_text('\ufeff# mine\r\n"2ABC", 1abc\r\n\r\n3abc;4abc\r\n')
    server.files = {"3abc.cif.gz": b"", "4abc.cif.gz": gzip.compress(b"data_x\n_a.b 1\n")}
    assert server.fetch("1ABC", tmp_path / "ids.txt") == 0
    printed = capsys.readouterr()
    assert "2 downloaded, 1 missing, 1 unusable" in printed.out and "missing 3abc" in printed.err
    assert names(tmp_path / "out") == ["1abc.cif.gz", "2abc.cif.gz"] and len(server.asked) == 4
    assert (tmp_path / "out" / "1abc.cif.gz").read_bytes() == ENTRY


@pytest.mark.parametrize("fault", [503, 429, "cut", "cut unannounced", "garbled", "hang up", "stall", "bot check"])
def test_a_broken_transfer_is_retried_leaves_nothing_and_resumes(server, tmp_path, capsys, monkeypatch, fault):
    monkeypatch.setattr(download, "TIMEOUT", 0.5 if fault == "stall" else 60)
    server.faults.update({"1abc.cif.gz": [fault] * 3, "2abc.cif.gz": [fault]})
    assert server.fetch("1abc", "2abc") == 1
    assert "failed 1abc" in capsys.readouterr().err and names(tmp_path / "out") == ["2abc.cif.gz"]
    server.asked.clear()
    assert server.fetch("1abc", "2abc") == 0 and server.asked == ["1abc.cif.gz"]
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [ENTRY] * 2


def test_a_server_that_is_down_ends_the_run_early(server, capsys):
    server.faults = defaultdict(lambda: [503] * 3)
    assert server.fetch(*(f"{n}abc" for n in range(1, 10))) == 1
    assert "5 entries in a row" in capsys.readouterr().err and len(server.asked) == 15


def test_a_full_disk_leaves_no_half_file(server, tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert server.fetch("1abc") == 1 and "No space" in capsys.readouterr().err and not names(tmp_path / "out")


@pytest.mark.parametrize("limit", [1000, len(ENTRY) + 1])
def test_the_size_limit_holds_before_and_after_decompression(server, tmp_path, monkeypatch, capsys, limit):
    monkeypatch.setattr(download, "MAX_FILE_BYTES", limit)
    assert server.fetch("1abc") == 1 and "over the limit" in capsys.readouterr().err and not names(tmp_path / "out")


def test_domains_are_cut_and_read_back_with_their_classes(server, tmp_path, capsys):
    cases = {
        ("d1abca_", "A:", "a"): [*range(46)],
        ("d1abca1", "A:-2--1,A:10-19", "b"): [0, 1, *range(12, 22)],
        ("d1abcb1", "B:1A-8", "b"): [*range(1, 10)],
        ("d1abcb2", "B:30-46", "g"): [*range(31, 46)],
        ("d1abc.1", "A:0-1,B:1-5", "k"): [2, 3, *range(2, 7)],
    }
    server.files[DIR_CLA] = dir_cla(*cases, ("d1abcc_", "C:", "a"), ("d1abca9", "A:20-90", "a"), ("d1abca8", "A:", "l"))
    server.faults[DIR_CLA] = ["cut"]
    assert server.fetch() == 0 and server.asked == [DIR_CLA, DIR_CLA, "1abc.cif.gz"]
    printed = capsys.readouterr()
    assert "5 downloaded, 2 unusable" in printed.out and "chain 'C'" in printed.err and "no residue 90" in printed.err
    (whole,), proteins = read_proteins(CRAMBIN), {p.id: p for p in read_proteins(tmp_path / "out")}
    assert len(proteins) == len(cases)
    for (sid, _, label), rows in cases.items():
        assert (proteins[sid].label, proteins[sid].sequence) == (label, "".join(whole.sequence[row] for row in rows))
        torch.testing.assert_close(proteins[sid].backbone, whole.backbone[rows])


@pytest.mark.parametrize(("name", "region"), [("1A8O.cif", "A:"), ("1AS5.cif", "A:1-24")])
def test_a_real_entrys_whole_chain_reads_the_same_as_a_domain(server, shared, tmp_path, name, region):
    path = shared / "data" / "structures" / name
    server.files = {"1abc.cif.gz": gzip.compress(path.read_bytes()), DIR_CLA: dir_cla(("d1abca_", region, "a"))}
    assert server.fetch() == 0
    (domain,), (chain,) = read_proteins(tmp_path / "out"), read_proteins(path)
    assert domain.sequence == chain.sequence and domain.backbone.equal(chain.backbone)


@pytest.mark.parametrize("fault", ["bot check", 403, 503])
def test_a_bot_check_gets_the_address_to_save_from_a_browser(server, tmp_path, capsys, fault):
    server.files[DIR_CLA], server.faults[DIR_CLA] = dir_cla(("d1abca_", "A:", "a")), [fault] * 3
    assert server.fetch() == 1 and not names(tmp_path / "out")
    message = capsys.readouterr().err
    assert f"{server.server_port}/pdb/{DIR_CLA} in a browser" in message and "--scope" in message


def test_a_domain_keeps_its_c_betas(server, shared, tmp_path):
    path = shared / "data" / "structures" / "1aki.cif"
    server.files = {"1abc.cif.gz": gzip.compress(path.read_bytes()), DIR_CLA: dir_cla(("d1abca_", "A:", "a"))}
    assert server.fetch() == 0
    (domain,), (chain,) = read_proteins(tmp_path / "out"), read_proteins(path)
    torch.testing.assert_close(domain.cb, chain.cb, equal_nan=True)
    assert chain.cb.isnan().any(1).tolist() == [letter == "G" for letter in chain.sequence]


@pytest.mark.parametrize(
    "text",
    ["1abc\r# two\r2abc\r", "['1abc', '2abc']", "Year,PDB ID\n2019,1abc\n2021,2ABC\n", '"id"\n"1" "1abc"\n"2" "2abc"'],
)
def test_ids_come_from_a_list_or_from_their_column(server, tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    assert server.fetch(tmp_path / "ids.txt") == 0 and server.asked == ["1abc.cif.gz", "2abc.cif.gz"]


def test_the_sample_is_seeded_bounded_and_grows(server, tmp_path, capsys):
    domains = [(f"d1a{number:02}a_", "A:", "a" if number else "b") for number in range(30)]
    (tmp_path / "cla").write_bytes(dir_cla(*domains))
    assert server.fetch("--scope", tmp_path / "cla", "--per-class", 2) == 0
    assert [len(names(tmp_path / "out" / label)) for label in "ab"] == [2, 1]
    (tmp_path / "cla").write_bytes(dir_cla(*domains[::-1]))
    assert server.fetch("--scope", tmp_path / "cla", "--per-class", 3) == 0
    assert "3 already there, 1 downloaded" in capsys.readouterr().out and len(server.asked) == 4
    assert server.fetch("--scope", tmp_path / "cla", "--per-class", 3, "--seed", 1) == 0
    assert "not of this sample" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["../1abc"], "not a PDB id"),
        (["1abc", "--per-class", "3"], "not both"),
        (["--per-class", "0"], "at least 1"),
        (["--classes", "alpha"], "letters from a to l"),
        (["--scope", CRAMBIN], "not a dir.cla file"),
        ([], "name a copy with --scope"),
        (["1abc", "--mirror", "folder"], "must begin with http"),
    ],
)
def test_mistakes_end_with_one_line(server, capsys, words, cause):
    assert server.fetch(*words) == 1 and cause in capsys.readouterr().err and set(server.asked) <= {DIR_CLA}
