import ast
import runpy

import pytest
import torch
from conftest import ROOT

import torchshape as ts


def test_the_probe_on_distilgpt2_and_a_vision_transformer(capsys):
    pytest.importorskip("transformers"), pytest.importorskip("matplotlib")
    try:
        runpy.run_path(str(ROOT / "examples" / "beyond_proteins.py"))
    except OSError as error:
        pytest.skip(f"the weights cannot be had: {error}")
    text, image = (ast.literal_eval(line.partition(" ")[2]) for line in capsys.readouterr().out.splitlines())
    assert (len(text), len(image)) == (6, 12) and all(1 < dimension < 50 for dimension in text + image)


def test_a_mask_leaves_out_the_first_token_that_dominates_gpt2():
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2")
        tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
    except OSError as error:
        pytest.skip(f"the weights cannot be had: {error}")
    batch = tokenizer([" ".join(thing.__doc__.split()) for thing in (str, range)], padding=True, return_tensors="pt")
    mask = batch["attention_mask"].clone()
    mask[:, 0] = 0
    with ts.Probe(model, {"rank": ts.EffectiveRank()}, [3]) as probe, torch.no_grad():
        model(**batch)
        with pytest.warns(ts.GeometryWarning, match="dominate"):
            assert probe.compute()["layer_3/rank"] < 3
        probe.reset()
        probe.set_batch(mask=mask)
        state = model(**batch, output_hidden_states=True).hidden_states[3]
    rank = probe.compute()["layer_3/rank"]
    assert rank > 50 and rank.item() == pytest.approx(ts.functional.effective_rank(state[mask.bool()]).item(), rel=1e-3)
