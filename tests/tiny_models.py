"""Small random models of transformers' families, and inputs whose real tokens are known."""

import pytest
import torch
from data import randn

BOS, PAD, EOS = 0, 1, 2
WIDTH, DEPTH, VOCABULARY = 16, 3, 50
IMAGE, PATCH = 16, 4
# Each family has its own names for the same sizes.
_SIZES = [
    (WIDTH, "hidden_size d_model n_embd embed_dim dim emb_dim embedding_size word_embed_proj_dim hidden_dim d_inner"),
    (WIDTH, "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim"),
    (DEPTH, "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers"),
    (WIDTH // 2, "d_kv d_head head_dim rotary_dim"),
    (VOCABULARY, "vocab_size src_vocab_size tgt_vocab_size"),
    (IMAGE, "image_size"),
    (PATCH, "patch_size attention_window"),
]
_SETTINGS = {name: size for size, names in _SIZES for name in names.split()}
_SETTINGS |= dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads", "num_key_value_heads"], 2)
_SETTINGS |= dict.fromkeys(
    ["encoder_attention_heads", "decoder_attention_heads", "num_experts", "num_local_experts"], 2
)
_SETTINGS |= {"num_experts_per_tok": 1}
_IDS = {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS}
_OTHER_IDS = {"cls_token_id": BOS, "sep_token_id": EOS, "decoder_start_token_id": EOS}


def tiny(name, **settings):
    """The class of that name in eval mode. Its norms are random too, so that a missing one shows."""
    transformers = pytest.importorskip("transformers")
    if not hasattr(transformers, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    kind = getattr(transformers, name)
    default = kind.config_class().to_dict()
    small = {key: value for key, value in (_SETTINGS | _OTHER_IDS).items() if isinstance(default.get(key), int)}
    if "depths" in settings:  # a model in stages, each with sizes of its own
        small = {}
    ids = _IDS | {"vocab_size": VOCABULARY} if "vocab_size" in default or "src_vocab_size" in default else {}
    torch.manual_seed(0)
    model = kind(kind.config_class(**small | ids | settings)).eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():
            if "norm" in key.lower() or "ln_" in key:
                weight.add_(0.3 * torch.randn_like(weight))
    return model


def words(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(5, VOCABULARY - 1, (length,), generator=generator) for length in lengths]


def text(lengths=(7, 3, 5), seed=0):
    """A batch with start, end and padding tokens, and where its words are."""
    rows = [torch.cat([torch.tensor([BOS]), row, torch.tensor([EOS])]) for row in words(*lengths, seed=seed)]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
    places = torch.arange(ids.shape[1])
    real = (places >= 1) & (places <= torch.tensor(lengths)[:, None])
    return {"input_ids": ids, "attention_mask": (places < torch.tensor(lengths)[:, None] + 2).long()}, real


def images(count=2, size=IMAGE):
    return randn(count, 3, size, size)
