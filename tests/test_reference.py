"""Independent values for 48 SCOP proteins through ESM-2 8M, at the tolerances that come with them."""

import gzip
import json

import pytest
import torch
from pytest import approx

import torchshape as ts
import torchshape.functional as F

reading = pytest.importorskip("torchshape.proteins", exc_type=ImportError)


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference" / "scop48.json").read_text())


@pytest.fixture(scope="module")
def proteins(shared, reference):
    """The reference's input: every C-alpha record. In d2gztb_ the last is a free histidine, which our reader drops."""
    from biotite.structure.info import one_letter_code
    from biotite.structure.io.pdb import PDBFile

    found = []
    for name in reference["ids"]:
        with gzip.open(shared / "data" / "scop" / f"{name}.pdb.gz", "rt") as file:
            atoms = PDBFile.read(file).get_structure(model=1)
        atoms = atoms[atoms.atom_name == "CA"]
        sequence = "".join(one_letter_code(residue) or "X" for residue in atoms.res_name)
        found.append(reading.Protein(name, sequence, torch.from_numpy(atoms.coord)))
    return found


def test_the_reader_gives_that_input_but_for_the_ligand(shared, proteins):
    for expected in proteins:
        (protein,) = reading.read_proteins(shared / "data" / "scop" / f"{expected.id}.pdb.gz")
        length = len(expected.sequence) - (protein.id == "d2gztb_")
        assert protein.sequence == expected.sequence[:length] and torch.equal(protein.ca, expected.ca[:length])
        assert ((expected.ca[length:] - expected.ca[length - 1]).norm(dim=1) > 10).all()


@pytest.mark.no_stand_in("it takes too long there")
def test_layers_through_the_probe(esm2, proteins, reference):
    model, tokenize = esm2
    metrics = {"shape": ts.ShapeSpace(), "graph": ts.GraphFiltration(k=reference["k"]), "id": ts.TwoNN()}
    probe = ts.Probe(model, metrics, map(int, reference["layers"]))
    metrics = {"cor": ts.Bind(ts.IdCor(permutations=0), 3), "rows": ts.Collect()}
    last = ts.Probe(model, metrics | {"geomstats": ts.ShapeSpace(convention="geomstats")}, [6])
    with probe, last, torch.inference_mode():
        for start in range(0, 48, 4):
            probe.set_batch(structures=[protein.ca for protein in proteins[start : start + 4]])
            model(**tokenize([protein.sequence for protein in proteins[start : start + 4]]))
    values = {key: value.tolist() for key, value in (probe.compute() | last.compute()).items()}
    for layer, expected in reference["layers"].items():
        assert values[f"layer_{layer}/shape/frechet_radius"] == approx(expected["frechet_radius"], abs=1e-3)
        assert values[f"layer_{layer}/shape/effective_dimension"] == approx(expected["effective_dimension"], rel=0.01)
        assert values[f"layer_{layer}/graph"] == approx(expected["filtration_moment"], abs=1e-3)
        assert values[f"layer_{layer}/id"] == approx(expected["twonn_residues"], rel=0.005)
    assert len(values["layer_6/rows"]) == reference["residues"]
    assert values["layer_6/cor/correlation"] == approx(reference["idcor_residues_layers_3_6"], abs=0.01)
    expected = reference["geomstats_convention"]["layer_6"]
    assert values["layer_6/geomstats/frechet_radius"] == approx(expected["frechet_radius"], abs=1e-3)
    assert values["layer_6/geomstats/effective_dimension"] == approx(expected["effective_dimension"], rel=0.01)


def check(result, expected, radius=1e-3, dimension=0.01):
    assert result.frechet_radius.dtype == torch.float32
    assert result.frechet_radius.item() == approx(expected["frechet_radius"], abs=radius)
    assert result.effective_dimension.item() == approx(expected["effective_dimension"], rel=dimension)


@pytest.mark.no_stand_in("it takes too long there")
@torch.no_grad()
def test_distances_and_the_published_recipe(esm2, proteins, reference):
    model, tokenize = esm2
    states = [model(**tokenize([protein.sequence]), output_hidden_states=True).hidden_states for protein in proteins]
    for layer, expected in reference["layers"].items():
        distance = F.shape_distance(*(layers[int(layer)][:, 1:-1] for layers in states[:2]))
        assert distance.item() == approx(expected["distance_first_two"], abs=1e-4)
    from_start_token = [layers[6][0, :-2] for layers in states]
    expected = reference["geomstats_convention"]["layer_6_as_published"]
    check(F.shape_space(from_start_token, convention="geomstats"), expected)


@pytest.mark.no_stand_in("it takes too long there")
def test_structures(device, proteins, reference):
    chains = [protein.ca.to(device) for protein in proteins]
    distance = F.shape_distance(chains[:1], chains[1:2]).item()
    assert distance == approx(reference["structure"]["distance_first_two"], abs=1e-4)
    check(F.shape_space(chains), reference["structure"], radius=3e-3, dimension=0.02)
    check(F.shape_space(chains, convention="geomstats"), reference["geomstats_convention"]["structure"])
