"""Following a page of the manual as a reader would, on tiny stand-ins for the reader's files."""

import copy
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
from conftest import ROOT
from data import tiny_esm

from torchshape.cli import main

# Commands that install, download or test. Any other command that cannot be run here fails its page.
NOT_RUN = ("python3 -m venv", "pip install", "source", "curl", "scripts/test", "mkdocs")
# This takes minutes, and test_pinned_tables.py runs it already.
NOT_RUN += ("torchshape layers --out report",)


class Block(NamedTuple):
    language: str
    file: str
    code: str


def code_blocks(page, *languages):
    """A block that opens with ``python title="mine.py"`` is one that the reader saves under that name."""
    found = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.DOTALL | re.MULTILINE)
    return [Block(*parts) for parts in found if parts[0] in languages]


def run_command(command):
    words = shlex.split(command.replace(".venv/bin/", ""), comments=True)
    if not words or " ".join(words).startswith(NOT_RUN):
        return
    if words[0] == "torchshape":
        assert main(words[1:]) == 0, command
    else:
        assert words[0] == "python", f"the tests cannot run: {command}"
        with patch.object(sys, "argv", words[1:]):
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")


def follow(blocks, names=None):
    """Run the blocks in order. Those in Python share their ``names``."""
    names = {} if names is None else names
    for block in blocks:
        if block.file:
            Path(block.file).write_text(block.code)
        if block.language == "sh":
            for command in re.split(r"\n|&&", block.code.replace("\\\n", "")):
                run_command(command)
        else:
            exec(block.code, names)


def _write_proteins(folder):
    from torchshape.proteins import read_proteins
    from torchshape.proteins.files import SAMPLE

    residues = "".join(protein.sequence for protein in read_proteins())
    short, astral, labels = [], [], ["id,label,group\n"]
    for i in range(32):
        piece, letter = residues[100 * i : 100 * i + 50 + i % 7], "abcd"[i % 4]
        astral.append(f">d{i:04}a_ {letter}.{i + 1}.1.1 (A:)\n{piece.lower()}\n")
        short.append(f">d{i:04}a_\n{piece[35:]}\n")
        labels.append(f"d{i:04}a_,{letter},group{i // 2}\n")
    (folder / "astral.fa").write_text("".join(astral))
    (folder / "proteins.fasta").write_text("".join(short))
    (folder / "query.fasta").write_text(short[0])
    (folder / "labels.csv").write_text("".join(labels))
    shutil.copytree(SAMPLE / "small", folder / "structures")


def write_readers_files(folder, model, tokenizer):
    """Every file that a guide takes for granted. ``model`` is the real ESM-2 8M."""
    _write_proteins(folder)
    tuned = copy.deepcopy(model)
    with torch.no_grad():
        tuned.encoder.layer[3].output.dense.weight.mul_(2)
    # A folder wins over a model's name, so a narrow random model stands in for 35M.
    models = {"esm2_t12_35M_UR50D": tiny_esm("EsmModel", num_hidden_layers=12), "runs/full": tuned}
    for name, saved in models.items():
        saved.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    for name in ("lora", "gentle"):
        (folder / "runs" / name).symlink_to("full")
