"""Layers that are not (batch, tokens, features)."""

import pytest
import torch
from cases import assert_same
from data import randn
from tiny_models import images, tiny
from torch import nn

import torchshape as ts

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")
MEANS = {"means": ts.Collect(level="sequence")}


class Around(nn.Module):
    """``call(self, *inputs)`` is the forward pass."""

    def __init__(self, call, **parts):
        super().__init__()
        self.call = call
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs):
        return self.call(self, *inputs)


def means(model, layers, *args, **kwargs):
    with ts.Probe(model, MEANS, layers) as probe:
        output = model(*args, **kwargs)
    return list(probe.compute().values()), output


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, **options), 2, nn.LayerNorm(8))


@pytest.mark.parametrize("batch", [1, 3, 5])
def test_torchs_encoder_is_time_first_by_default(batch):
    model, x = encoder(), randn(5, batch, 8)
    real = torch.arange(5) < torch.tensor([4, 5, 2, 3, 5])[:batch, None]
    found, output = means(model, ["norm", "layers.*", "layers.0.linear1"], x, src_key_padding_mask=~real)
    assert_same(found[0], torch.stack([output[:, i][real[i]].mean(0) for i in range(batch)]))
    assert [len(rows) for rows in found] == [batch] * 4


def test_torchs_decoder_has_the_targets_mask():
    model = nn.Transformer(8, 2, 1, 1, 8, dropout=0.0)
    source, target = (torch.arange(4) >= torch.tensor(lengths)[:, None] for lengths in ([4, 2], [1, 4]))
    masks = {"src_key_padding_mask": source, "memory_key_padding_mask": source, "tgt_key_padding_mask": target}
    (found,), output = means(model, "decoder.norm", randn(4, 2, 8), randn(4, 2, 8, seed=1), **masks)
    assert_same(found, torch.stack([output[0, 0], output[:, 1].mean(0)]))


@pytest.mark.parametrize("batch", [3, 5])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.MultiheadAttention])
def test_a_module_that_knows_its_layout_tells_it_for_what_follows(kind, batch_first, batch):
    def call(self, x):
        mixed = self.mix(x, x, x) if kind is nn.MultiheadAttention else self.mix(x)
        return mixed[0], self.head(mixed[0])

    mix = kind(8, 2 if kind is nn.MultiheadAttention else 8, batch_first=batch_first)
    x = randn(batch, 5, 8) if batch_first else randn(5, batch, 8)
    found, outputs = means(Around(call, mix=mix, head=nn.Linear(8, 4)), "*", x)
    assert_same(found, [output.mean(int(batch_first)) for output in outputs])


def test_a_packed_batch_of_a_recurrent_module_keeps_its_sequences():
    sequences = [randn(length, 3, seed=length) for length in (2, 6, 4)]
    model = nn.Sequential(nn.LSTM(3, 5))
    (found,), _ = means(model, "0", nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
    assert_same(found, torch.stack([model(x)[0].mean(0) for x in sequences]))


def test_a_block_around_a_time_first_module_is_read_by_its_sizes_or_refused():
    block = Around(lambda self, x: x + self.mix(x.transpose(0, 1))[0].transpose(0, 1), mix=nn.GRU(4, 4))
    model, square = nn.Sequential(block), randn(5, 5, 4)
    with ts.Probe(model, MEANS, "0") as probe:
        with pytest.raises(ValueError, match=r"which axis is the batch.*transform="):
            model(square)
        outputs = [model(randn(3, 5, 4)), model(square)]  # the first of these settles it
    assert_same(probe.compute()["0/means"], torch.cat(outputs).mean(1))
    with ts.Probe(model, MEANS, "0", transform=lambda x: x) as probe:
        model(square)
    assert_same(probe.compute()["0/means"], outputs[1].mean(1))


@pytest.mark.parametrize("length", [6, 9])
def test_a_convolutions_channels_come_first(length):
    model = nn.Sequential(nn.Conv1d(3, 6, 3, padding=1), nn.ReLU(), nn.BatchNorm1d(6), nn.MaxPool1d(2)).eval()
    x = randn(2, 3, length)
    assert_same(means(model, "*", x)[0], [model[: i + 1](x).mean(2) for i in range(4)])
    assert_same(means(model[:2], "*", x[0])[0], [model[: i + 1](x[:1]).mean(2) for i in range(2)])
    with ts.Probe(model, MEANS, "0", transform=lambda y: y.mT) as probe:
        model(x)
    assert_same(probe.compute()["0/means"], model[0](x).mean(2))


def test_a_sequence_as_long_as_a_layer_is_wide_is_not_turned():
    (found,), output = means(nn.Sequential(nn.Linear(3, 8), nn.GLU()), "1", randn(2, 8, 3))
    assert_same(found, output.mean(1))


@pytest.mark.parametrize("width", [4, 6])  # the grid is 4 by 4
def test_convnext_has_its_channels_last_inside_a_block(width):
    model = tiny("ConvNextModel", depths=[1], hidden_sizes=[width], num_stages=1)
    block, seen = model.encoder.stages[0].layers[0], {}
    parts = {"dwconv": (2, 3), "layernorm": (1, 2), "pwconv1": (1, 2), "act": (1, 2), "pwconv2": (1, 2)}
    for name in parts:
        block.get_submodule(name).register_forward_hook(lambda module, args, y, name=name: seen.update({name: y}))
    found, output = means(model, [*(f"**.layers.0.{name}" for name in parts), "**.layers.0"], images())
    expected = [seen[name].mean(axes) for name, axes in parts.items()]
    assert_same(found, [*expected, output.last_hidden_state.mean((2, 3))])


def test_features_that_could_be_on_either_axis_are_refused():
    block = Around(lambda self, x: self.out(self.conv(x.mT).mT).sin(), conv=nn.Conv1d(3, 6, 1), out=nn.Linear(6, 6))
    with pytest.raises(ValueError, match=r"which axis holds the features.*transform="):
        means(nn.Sequential(block), "0", randn(2, 6, 3))
    (found,), output = means(nn.Sequential(block), "0", randn(2, 7, 3))
    assert_same(found, output.mean(1))
