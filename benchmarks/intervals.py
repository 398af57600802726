"""How often the 95% intervals cover the estimator's mean, and how often IdCor's test rejects unrelated data.

    python benchmarks/intervals.py [--proteins FOLDER] [--only TEXT] [--trials 200] [--seed 0]

Each trial draws a new sample from one population. The mean is that of the other trials. With ``--proteins``, a folder
of some hundred structures, samples are also drawn from their ESM-2 8M activations. Prints Markdown tables.
"""

import argparse
import warnings
from collections import defaultdict
from functools import cache, partial

import torch

import torchshape as ts
import torchshape.functional as F

LEVELS = (2, 8)
LONGEST = 128


def fixed(seed, *shape):
    """A part of the population, the same in every trial."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def lengths(count):
    return (28 * (0.45 * torch.randn(count)).exp()).clamp(10, 64).long().tolist()


def chain(length, width, memory):
    """Rows of variance 1, each correlated with the one before by ``memory``."""
    place = torch.arange(length)
    weights = (memory ** (place[:, None] - place).abs()).tril()
    return weights / weights.norm(dim=1, keepdim=True) @ torch.randn(length, width)


def embedded(latent, seed):
    return (latent @ fixed(seed, latent.shape[1], 24) / 4).tanh()


def independent_rows(sizes):
    return torch.randn(sum(sizes), 7)


def clustered_rows(sizes):
    """A protein has a centre, a spread along each axis and a smoothness: most neighbours lie in the same one."""
    spreads = (0.5 * torch.randn(len(sizes), 7)).exp()
    return torch.cat(
        [torch.randn(7) + 0.6 * s * chain(n, 7, 0.8 * torch.rand(())) for n, s in zip(sizes, spreads, strict=True)]
    )


def pairs(rows, count, related=True):
    """Two sides and each row's protein. Related sides share three of their five latent features."""
    sizes = lengths(count)
    latent = rows(sizes)
    other = latent if related else rows(sizes)
    return embedded(latent[:, :5], 1), embedded(other[:, 2:], 2), torch.repeat_interleave(torch.tensor(sizes))


def homologous_pairs(count, by_family):
    """Proteins come from 100 families, so a few have a relative in the sample that holds their rows' neighbours."""
    families = torch.randint(100, (count,))

    def rows(sizes):
        members = zip(sizes, families.tolist(), strict=True)
        return torch.cat([fixed(family, 64, 7)[:n] + 0.15 * torch.randn(n, 7) for n, family in members])

    x, y, proteins = pairs(rows, count)
    return x, y, families[proteins] if by_family else proteins


def curves(count, width):
    """A common fold, bent along 12 modes and roughened, by amounts that vary between proteins; and 3D structures."""
    found, structures = [], []
    for length in lengths(count):
        waves = (torch.linspace(0, torch.pi, length)[:, None] * torch.arange(1, 7)).cos()
        bend = (0.3 * torch.randn(())).exp() * torch.randn(12) / torch.arange(1, 13).sqrt()
        fold = waves @ (2 * fixed(3, 6, width) + fixed(4, 6, width, 12) @ bend)
        found.append(fold + (0.4 * torch.randn(())).exp() * chain(length, width, 0.5))
        structures.append(found[-1][:, :3] + (0.5 * torch.randn(())).exp() * chain(length, 3, 0.5))
    return found, structures


@cache
def activations(folder):
    from torchshape.proteins import read_proteins
    from torchshape.proteins.models import load_model
    from torchshape.proteins.models.base import batches

    model, pool = load_model("facebook/esm2_t6_8M_UR50D"), []
    for batch in batches([p for p in read_proteins(folder) if p.ca is not None and len(p.sequence) <= LONGEST], 2000):
        rows = model(batch, [3, 6])
        pool += zip(rows[3], rows[6], [torch.as_tensor(protein.ca) for protein in batch], strict=True)
    print(f"The pool has {len(pool)} proteins of up to {LONGEST} residues.\n")
    return pool


def real(folder, count):
    """Layers 3 and 6 and the structures, of a share of the pool so small that trials are nearly independent."""
    pool = activations(folder)
    return [list(part) for part in zip(*(pool[i] for i in torch.randperm(len(pool))[:count]), strict=True)]


def real_pairs(folder, count):
    middle, last, _ = real(folder, count)
    return torch.cat(middle), torch.cat(last), torch.repeat_interleave(torch.tensor([len(rows) for rows in last]))


def ends(result, *fields):
    return {field: [getattr(result, field + end) for end in ("", "_low", "_high")] for field in fields}


def of_points(x, y, groups, grouped=True):
    options = {"groups": groups if grouped else None, "interval": True}
    result = F.idcor(x, y, permutations=10, corrected=True, **options)
    return {"twonn": F.twonn(y, **options)} | ends(result, "correlation", "corrected_correlation")


def of_shapes(rows, _, **options):
    result = F.shape_space(rows, resolution=max(64, *map(len, rows)), interval=True, corrected=True, **options)
    return ends(result, "frechet_radius", "effective_dimension", "corrected_dimension")


def of_graphs(rows, structures):
    moment = F.filtration_moment(rows, structures, k=LEVELS, interval=True)
    found = {f"filtration_moment, k = {k}": [part[i] for part in moment] for i, k in enumerate(LEVELS)}
    return found | {"filtration_excess, k = 8": F.filtration_excess(rows, structures, k=8, interval=True)}


def of_test(x, y, groups, grouped=True):
    result = F.idcor(x, y, groups=groups if grouped else None, corrected=True)
    return {"test": [result.p_value, result.correlation, result.corrected_correlation]}


def interval_cases(folder):
    geomstats = partial(of_shapes, convention="geomstats")
    yield "independent rows, about 750", lambda: of_points(*pairs(independent_rows, 24), grouped=False)
    yield "clustered rows, 24 proteins", lambda: of_points(*pairs(clustered_rows, 24))
    yield "homologous rows, 24 proteins", lambda: of_points(*homologous_pairs(24, False))
    yield "homologous rows, grouped by family", lambda: of_points(*homologous_pairs(24, True))
    yield "homologous rows, 48 proteins", lambda: of_points(*homologous_pairs(48, False))
    yield "curves, 8 proteins", lambda: of_shapes(*(sample := curves(8, 24))) | of_graphs(*sample)
    yield "curves, 40 proteins", lambda: of_shapes(*(sample := curves(40, 24))) | of_graphs(*sample)
    yield "curves in 3D, 24 proteins", lambda: of_shapes(*curves(24, 3))
    yield "curves, geomstats, 24 proteins", lambda: geomstats(*curves(24, 24))
    if folder:
        yield "ESM-2 rows, 12 proteins", lambda: of_points(*real_pairs(folder, 12))
        yield "ESM-2 curves, 24 proteins", lambda: of_shapes(*real(folder, 24)[1:])
        yield "ESM-2 curves, geomstats, 24 proteins", lambda: geomstats(*real(folder, 24)[1:])
        yield "ESM-2 graphs, 12 proteins", lambda: of_graphs(*real(folder, 12)[1:])
        yield "ESM-2 graphs, 48 proteins", lambda: of_graphs(*real(folder, 48)[1:])


def null_cases():
    yield "unrelated independent rows", lambda: of_test(*pairs(independent_rows, 12, False), grouped=False)
    yield "unrelated clustered rows, with groups", lambda: of_test(*pairs(clustered_rows, 12, False))
    yield "unrelated clustered rows, without", lambda: of_test(*pairs(clustered_rows, 12, False), grouped=False)


def simulate(trial, trials, seed):
    """For each estimate, its three numbers in every trial."""
    found = defaultdict(list)
    for number in range(trials):
        torch.manual_seed(1_000_003 * (seed + 1) + number)
        for name, numbers in trial().items():
            found[name].append([float(x) for x in numbers])
    return {name: torch.tensor(rows, dtype=torch.float64).mT for name, rows in found.items()}


def coverage(value, low, high):
    """A trial without an interval counts as a miss."""
    known = value.isfinite()
    mean = (value[known].sum() - value) / (known.sum() - 1)
    return ((low <= mean) & (mean <= high)).double().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--proteins")
    parser.add_argument("--only", default="", help="run the samples whose name holds this text")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ts.GeometryWarning)
    torch.set_grad_enabled(False)
    if args.proteins:
        activations(args.proteins)

    def results(cases):
        for sample, trial in cases:
            if args.only in sample:
                yield from ((sample, *found) for found in simulate(trial, args.trials, args.seed).items())

    print("| sample | estimate | mean | 1.96 SD | median half-width | covered |\n|---|---|--:|--:|--:|--:|")
    for sample, name, (value, low, high) in results(interval_cases(args.proteins)):
        known, reach = value[value.isfinite()], (high - low).nanmedian() / 2
        figures = f"{known.mean():.3g} | {1.96 * known.std():.2g} | {reach:.2g} | {coverage(value, low, high):.1%}"
        print(f"| {sample} | `{name}` | {figures} |", flush=True)
    print("\n| sample | p < 0.05 | mean IdCor | median corrected |\n|---|--:|--:|--:|")
    for sample, _, (p_value, plain, corrected) in results(null_cases()):
        figures = f"{(p_value < 0.05).double().mean():.1%} | {plain.mean():.2f} | {corrected.nanmedian():.2f}"
        print(f"| {sample} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
