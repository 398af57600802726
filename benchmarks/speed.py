"""torchshape and each installed peer on the same input, in one run. A time is shown only if the answers agree."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from inputs import choose_input, residues
from measure import ROOT, default_device, machine, peer_environment, product_rate, product_seconds, run_on
from peak import medians
from plain_torch import full_width_descent, idcor_by_cdist
from torch.nn.utils.rnn import pad_sequence

import torchshape as ts
import torchshape.functional as F
from torchshape._points import neighbors


class Timing(NamedTuple):
    seconds: float
    peak: float
    answer: Any
    share: float | None = None

    def each_of(self, count):
        return self._replace(seconds=self.seconds / count)

    def __str__(self):
        time = f"{self.seconds:,.3g} s" if self.seconds >= 1 else f"{self.seconds * 1e3:.3g} ms"
        return f"{time}, {self.peak / 2**20:,.0f} MB"


class Replay(torch.nn.Module):
    """Hands recorded layers to a probe."""

    def __init__(self, count):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Identity() for _ in range(count))

    def forward(self, recorded, attention_mask):
        return [layer(rows) for layer, rows in zip(self.layers, recorded, strict=True)]


class Benchmark:
    def __init__(self, data, device, python):
        self.data, self.device, self.python = data, device, python
        self._geomstats_layer = cache(lambda: self.peer("geomstats_layer", data.layers(1280)[-1]))

    def local(self, work, warm_up):
        warm_up()
        return Timing(*medians(work, partial(run_on, self.device)))

    def ours(self, work):
        at_best = product_seconds(work, self.device)  # also the warm-up
        timing = Timing(*medians(work, partial(run_on, self.device), enough=30))
        return timing._replace(share=at_best / timing.seconds)

    def peer(self, job, tensors):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
        if torch.backends.cpu.get_cpu_capability() == "AVX512":  # an older OpenBLAS gives a new CPU its slowest kernels
            environment["OPENBLAS_CORETYPE"] = "SkylakeX"
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/input.npz", *(x.cpu().numpy() for x in tensors))
            command = [self.python(), Path(__file__).with_name("peer_jobs.py"), job, f"{folder}/input.npz"]
            lines = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout.splitlines()
        return None if (found := json.loads(lines[-1])) is None else Timing(*found)

    def show(self, work, ours, name, theirs, tolerance, target):
        """Answers above 1 are compared relatively. Without a ``tolerance`` the two compute different things."""
        share = "" if ours.share is None else f"{ours.share:.0%}"
        if theirs is None:
            print(f"| {work} | {ours} | {share} | {name}: not installed | | {target} | |", flush=True)
            return
        difference = ""
        if tolerance is not None:
            a, b = (torch.as_tensor(side.answer, dtype=torch.float64, device="cpu") for side in (ours, theirs))
            difference = f"{((a - b).abs() / b.abs().clamp(min=1)).max():.0e}"
            if not ((a - b).abs() < tolerance * b.abs().clamp(min=1)).all():
                print(f"| {work} | | | {name} | the answers disagree | {target} | {difference} |", flush=True)
                return
        ratio = f"{theirs.seconds / ours.seconds:.3g}"
        print(f"| {work} | {ours} | {share} | {name}: {theirs} | {ratio} | {target} | {difference} |", flush=True)

    def distances(self):
        """geomstats takes the same time for any pair, so it runs 15."""
        curves = self.data.layers(1280)[-1][:100]
        pairs = len(curves) * (len(curves) - 1) // 2
        ours = self.ours(lambda: F.pairwise_shape_distance(curves)[0, 1:16]).each_of(pairs)
        theirs = self.peer("geomstats_distances", curves[:16])
        theirs = theirs and theirs.each_of(len(theirs.answer))
        self.show(f"a shape distance, of {pairs:,}, D = 1,280", ours, "geomstats", theirs, 1e-4, 300)

    def _layer(self, convention):
        curves = self.data.layers(1280)[-1]
        ours = self.ours(lambda: torch.stack(F.shape_space(curves, convention=convention)[:2]))
        return curves, ours, f'a layer of {len(curves)} proteins, D = 1,280, `"{convention}"`'

    def geomstats(self):
        _, ours, work = self._layer("geomstats")
        self.show(work, ours, "geomstats", self._geomstats_layer(), 1e-3, 25)

    def riemannian(self):
        curves, ours, work = self._layer("riemannian")
        self.show(work, ours, "geomstats, unaligned", self._geomstats_layer(), None, 8)
        steps, converged = F.karcher_mean(curves).steps, F.karcher_mean(curves, tol=1e-6).distances.mean()
        if not abs(ours.answer[0] - converged) < 1e-3:
            sys.exit(f"the radius is {ours.answer[0]}, and {converged} after a longer descent")
        # Each side aligns the shapes equally often: our last step only shows that the mean has settled.
        theirs = self.local(lambda: full_width_descent(curves, steps - 1), lambda: full_width_descent(curves[:2], 1))
        self.show(work, ours, f"{steps} alignments by full-width SVDs", theirs, 1e-3, 40)

    def filtration(self):
        layers, structures = self.data.layers(480), self.data.structures()
        model, order = Replay(len(layers)), sorted(range(len(structures)), key=lambda i: len(structures[i]))
        batches = []
        for members in (order[start : start + 8] for start in range(0, len(order), 8)):
            *rows, mask = (
                pad_sequence([part[i] for i in members], batch_first=True)
                for part in (*layers, [torch.ones_like(x[:, 0]) for x in structures])
            )
            batches.append(([structures[i] for i in members], rows, mask))

        def moments():
            with ts.Probe(model, {"graph": ts.GraphFiltration()}, "layers.*") as probe, torch.no_grad():
                for coordinates, rows, mask in batches:
                    probe.set_batch(structures=coordinates)
                    model(rows, mask)
            return torch.cat(list(probe.compute().values()))

        work, ours = f"filtration, k = 1 to 19, {len(layers)} layers of {len(structures)} proteins", self.ours(moments)
        theirs = self.peer("sklearn_filtration", [*structures, *(rows for layer in layers for rows in layer)])
        self.show(work, ours, "scikit-learn and a sort for each k", theirs, 1e-3, 20)

    def _fastwonn(self, points):
        try:
            twonn_id = import_module("fastwonn").twonn_id
        except ImportError:
            return None
        return self.local(lambda: twonn_id(points), lambda: twonn_id(points[:300]))

    def twonn(self):
        for width in (320, 1280):
            points = residues(self.data.layers(width)[-1], 25_170)
            work = f"TwoNN, {len(points):,} points, D = {width:,}"
            with mock.patch.object(neighbors, "fast_bfloat16", lambda device: False):
                ours = self.ours(partial(F.twonn, points))
            sides = [(f"{work}, without bfloat16", ours, 2)]
            if neighbors.fast_bfloat16(self.device):
                ours = self.ours(partial(F.twonn, points))
                sides.append((work, ours, 4))
            jobs = {"faiss": "faiss", "DADApy": "dadapy", "scikit-dimension": "skdim"}
            peers = {name: self.peer(f"{job}_twonn", [points]) for name, job in jobs.items()}
            for name, theirs in (peers | {"fastwonn": self._fastwonn(points)}).items():
                for title, timing, target in sides:
                    self.show(title, timing, name, theirs, 5e-3, target)
            try:
                own = self.local(*(partial(F.twonn, some, backend="faiss") for some in (points, points[:300])))
            except ImportError:
                own = None
            self.show(work, ours, 'our `backend="faiss"`', own, 1e-6, "")

    def idcor(self):
        """The two draw different shuffles, so their null means differ a little."""
        x, y = (residues(layer, 4591) for layer in self.data.layers(1280))
        ours = self.ours(lambda: torch.stack(F.idcor(x, y)[:3]))
        theirs = self.local(lambda: idcor_by_cdist(x, y, 100), lambda: idcor_by_cdist(x, y, 1))
        work = f"IdCor, 100 shuffles, N = {len(x):,}, 1,280 + 1,280 features"
        self.show(work, ours, "`cdist` and `topk` for each", theirs, 0.01, 25)


ROWS = ["distances", "geomstats", "riemannian", "filtration", "twonn", "idcor"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/scop", help="a folder of structures")
    parser.add_argument("--seeded", action="store_true", help="use seeded curves, as where no model is at hand")
    parser.add_argument("--peer-python", help="a Python that has the peers (default: one set up in .venv-peers)")
    parser.add_argument("--device", type=torch.device, default=default_device())
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    data, device = choose_input(options.data, options.seeded, options.device), options.device
    benchmark = Benchmark(data, device, cache(lambda: options.peer_python or peer_environment()))
    rates = (f"{product_rate(dtype, device) / 1e9:,.0f} in {dtype}" for dtype in (torch.float64, torch.float32))
    print(f"{machine(device)}; {data.name}; GFLOP/s: {', '.join(rates)}\n")
    print("| work | torchshape | share of product rate | peer | times faster | target | answers differ by |")
    print("|---" * 7 + "|", flush=True)
    for row in options.only:
        getattr(benchmark, row)()
