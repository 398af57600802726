"""Seeded inputs that several test files use."""

import pytest
import torch
from torch.nn.functional import pad

SEQUENCES = [
    "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG",
    "TTCCPSIVARSNFNVCRLPGTPEALCATYTGCIIIPGATCPGDYAN",
    "MKPVTLYDVAEYAGVSYQTVSRVVNQASHVSAKTREKVEAAMAELNYIPNR",
    "HPPCCLYGKCRRYPGCSSASCCQR",
    "KCNTATCATQRLANFLVHSSNNFGAILSSTNVGSNTY",
]


def randn(*shape, seed=0, device="cpu", dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(device, dtype)


def walks(lengths, width, seed=0, **options):
    return [randn(n, width, seed=1000 * seed + i, **options).cumsum(0) for i, n in enumerate(lengths)]


def manifold(count, dimension, width, seed=0, **options):
    mixing = randn(dimension, width, seed=seed + 500, **options) / dimension**0.5
    return (randn(count, dimension, seed=seed, **options) @ mixing).tanh()


def rotation(width, seed=0, **options):
    q = torch.linalg.qr(randn(width, width, seed=seed, dtype=torch.float64)).Q
    q[:, 0] *= q.det().sign()
    return q.to(options.get("device", "cpu"), options.get("dtype", torch.float32))


def padded(sequences, side="right", fill=float("nan")):
    """A batch and its mask. The padding is NaN, so that any use of it shows."""
    size = max(map(len, sequences)) + 1

    def margins(x):
        return (0, 0, 0, size - len(x)) if side == "right" else (0, 0, size - len(x), 0)

    batch = torch.stack([pad(x, margins(x), value=fill) for x in sequences])
    return batch, torch.stack([pad(torch.ones_like(x[:, :1]), margins(x))[:, 0] for x in sequences]).bool()


def tiny_esm(kind="EsmForMaskedLM", seed=0, **config):
    """ESM-2's real class with small random weights."""
    transformers = pytest.importorskip("transformers")
    settings = {
        **{"vocab_size": 33, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4},
        **{"intermediate_size": 64, "pad_token_id": 1, "mask_token_id": 32, "position_embedding_type": "rotary"},
        "initializer_range": 0.2,
    }
    torch.manual_seed(seed)
    return getattr(transformers, kind)(transformers.EsmConfig(**settings | config))


def tokens(lengths, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    rows = [
        pad(pad(torch.randint(4, 24, (n,), generator=generator), (1, 0), value=0), (0, 1), value=2) for n in lengths
    ]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1).to(device)
    return {"input_ids": ids, "attention_mask": (ids != 1).long()}


def is_fingerprint(proteins):
    """Whether a model was called only to be told from other models."""
    return [protein.id for protein in proteins] == ["torchshape-sample"]
