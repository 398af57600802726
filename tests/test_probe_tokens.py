"""Padding, special tokens and the bounds of sequences, however a model is called."""

from types import SimpleNamespace

import pytest
import torch
from cases import assert_same
from data import randn
from tiny_models import EOS, VOCABULARY, text, tiny, words
from torch import nn

import torchshape as ts

transformers = pytest.importorskip("transformers")
ROWS = {"rows": ts.Collect()}
MEANS = {"means": ts.Collect(level="sequence")}
UNNAMED_PAD = VOCABULARY - 1


@pytest.fixture(scope="module")
def llama():
    """Its config names no padding."""
    return tiny("LlamaForCausalLM", pad_token_id=None).requires_grad_(False)


def alone(model, sequences):
    return [model.base_model(ids[None]).last_hidden_state[0] for ids in sequences]


def padded(sequences, side):
    ids = nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=UNNAMED_PAD, padding_side=side)
    return ids, ids != UNNAMED_PAD


@pytest.mark.parametrize("bounds", ["position_ids", "cu_seq_lens_q", "attention_mask"])
def test_a_packed_row_is_its_sequences(llama, bounds):
    sequences = words(4, 2, 6, 3)
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    batch = collate([{"input_ids": ids.tolist()} for ids in sequences])
    owners = torch.arange(4).repeat_interleave(torch.tensor([4, 2, 6, 3]))
    batch["attention_mask"] = (owners == owners[:, None]).tril()[None, None]
    metrics = MEANS | {"by": ts.Grouped(ts.Collect(), "label"), "at": ts.Grouped(ts.Collect(), "token")}
    with ts.Probe(llama, metrics, [-1]) as probe:
        probe.set_batch(label=["a", "b", "a", "b"], token=owners[None], mask=torch.arange(15)[None] != 4)
        rows = llama.model(batch["input_ids"], **{bounds: batch[bounds]}).last_hidden_state[0].split([4, 2, 6, 3])
    values, rows = probe.compute(), [rows[0], rows[1][1:], *rows[2:]]
    assert_same(values["layer_3/means"], torch.stack([part.mean(0) for part in rows]))
    assert_same([values["layer_3/by/b"], values["layer_3/at/2"]], [torch.cat(rows[1::2]), rows[2]])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", ["2D", "true", "added", "padding sees itself", "padding sees all"])
def test_padding_is_read_from_any_mask(llama, side, form):
    sequences = words(7, 3, 5)
    ids, real = padded(sequences, side)
    sees = (real[:, None] & torch.ones(7, 7, dtype=torch.bool).tril())[:, None]
    mask = {
        "2D": real,
        "true": sees,
        "added": torch.zeros(sees.shape).masked_fill(~sees, torch.finfo().min),
        "padding sees itself": sees | torch.eye(7, dtype=torch.bool),
        "padding sees all": sees | ~sees.any(3, keepdim=True),
    }[form]
    with ts.Probe(llama, ROWS | MEANS, [-1]) as probe:
        llama(ids, attention_mask=mask, position_ids=(real.cumsum(1) - 1).masked_fill(~real, 1))
    expected = alone(llama, sequences)
    assert_same(list(probe.compute().values()), [torch.cat(expected), torch.stack([x.mean(0) for x in expected])])


def test_padding_that_nothing_names_gets_a_warning(llama):
    ids, real = padded(words(7, 3), "right")
    with ts.Probe(llama, ROWS, [1]) as probe:
        with pytest.warns(ts.GeometryWarning, match="id 49 looks like padding"):
            llama(ids)
        probe.set_batch(mask=real)
        llama(ids)
    assert len(probe.last["layer_1/rows"]) == 10


def test_a_mask_under_another_name_gets_a_warning():
    class Masked(nn.Sequential):
        def forward(self, x, padding_mask):
            return self[0](x)

    model, padding = Masked(nn.Linear(3, 3)), torch.arange(5) >= torch.tensor([[5], [2]])
    with ts.Probe(model, ROWS, "0") as probe:
        model(randn(2, 5, 3), torch.zeros_like(padding))
        with pytest.warns(ts.GeometryWarning, match=r"'padding_mask'.*set_batch\(mask="):
            model(randn(2, 5, 3), padding)
        probe.set_batch(mask=~padding)
        model(randn(2, 5, 3), padding)
    assert len(probe.last["0/rows"]) == 7


def generate(model, prompts, **options):
    ids, real = padded(prompts, "left")
    options = {"max_new_tokens": 4, "suppress_tokens": [0, 1, EOS, UNNAMED_PAD], "do_sample": False} | options
    return model.generate(ids, attention_mask=real.long(), pad_token_id=UNNAMED_PAD, **options)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
def test_generate_counts_each_token_once_in_its_own_sequence(llama, options):
    with ts.Probe(llama, ROWS, [-1]) as probe:
        results = [*generate(llama, words(6, 2, 4), **options), *generate(llama, words(3, 5, 1, seed=1), **options)]
    expected = alone(llama, [ids[ids != UNNAMED_PAD][:-1] for ids in results])  # the last token is never fed
    assert_same(probe.compute()["layer_3/rows"], torch.cat(expected))
    assert len(set(map(int, probe.metrics["layer_3/rows"].sequence_ids()))) == 6
    with ts.Probe(llama, MEANS, [-1]) as probe, pytest.raises(ValueError, match=r"takes whole sequences.*generate"):
        generate(llama, words(6, 2, 4), **options)
    assert len(probe.compute()["layer_3/means"]) == 3


def test_a_recurrent_models_state_continues_its_sequences():
    model = tiny("MambaForCausalLM")
    with ts.Probe(model, ROWS, [-1]) as probe:
        results = generate(model, words(4, 4))
    assert_same(probe.compute()["layer_3/rows"], torch.cat(alone(model, results[:, :-1])))


def test_what_generate_feeds_after_a_sequences_end_is_padding(llama):
    def end_the_first(ids, scores):
        scores[0, EOS] = 1e9
        return scores

    with ts.Probe(llama, ROWS, [1]) as probe:
        generate(llama, words(3, 3), logits_processor=[end_the_first], eos_token_id=EOS)
    assert len(probe.compute()["layer_1/rows"]) == 3 + 6


def test_a_loop_that_feeds_its_tokens_again_gets_a_warning(llama):
    ids = words(6)[0][None]
    with ts.Probe(llama, ROWS, [1]):
        llama(ids[:, :5])
        with pytest.warns(ts.GeometryWarning, match="repeats the last one"):
            llama(ids)


@pytest.mark.parametrize("name", ["T5", "Bart"])
def test_a_decoder_has_its_own_tokens(name):
    model = tiny(f"{name}ForConditionalGeneration")
    (source, in_source), (target, in_target) = text((7, 3, 5)), text((2, 7, 6), seed=1)
    block, keys = ("block.0", "layer.1.EncDecAttention.k") if name == "T5" else ("layers.0", "encoder_attn.k_proj")
    layers = [f"**.decoder.{block}", "lm_head", f"**.decoder.{block}.{keys}", f"**.encoder.{block}"]
    with ts.Probe(model, ROWS, layers) as probe:
        decoder = {f"decoder_{key}": value for key, value in target.items()}
        output = model(**source, **decoder, output_hidden_states=True)
    projected = model.get_decoder().get_submodule(f"{block}.{keys}")(output.encoder_last_hidden_state)
    expected = [output.decoder_hidden_states[1][in_target], output.logits[in_target], projected[in_source]]
    assert_same(list(probe.compute().values()), [*expected, output.encoder_hidden_states[1][in_source]])


def test_a_head_of_the_users_has_the_tokens_of_the_model_before_it():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.bert, self.mix = tiny("BertModel"), nn.GRU(16, 4, batch_first=True)

        def forward(self, batch):
            return self.mix(self.bert(**batch).last_hidden_state)[0]

    model, (batch, real) = Classifier(), text()
    with ts.Probe(model, ROWS, ["mix", 1]) as probe:
        output = model(batch)
    assert_same(probe.compute()["mix/rows"], output[real])


@pytest.mark.parametrize("tokenizer", [None, SimpleNamespace(all_special_ids=[0, 1, 2], unk_token_id=2)])
def test_an_unknown_token_before_every_residue_gets_a_warning(tokenizer):
    model = tiny("T5EncoderModel", bos_token_id=None, pad_token_id=0, eos_token_id=1)
    ids = torch.tensor([[2, 7, 2, 9, 2, 5, 2, 7, 2, 11, 1]])
    with ts.Probe(model, ROWS, [1], tokenizer=tokenizer) as probe:
        with pytest.warns(ts.GeometryWarning, match="<unk>.*convert_tokens_to_ids"):
            model(ids)
        probe.set_batch(mask=ids != 2)
        model(ids)
        assert len(probe.last["layer_1/rows"]) == 5
        model(torch.tensor([[7, 9, 2, 7, 11, 1]]))  # one unknown residue is no fault
    assert len(probe.last["layer_1/rows"]) == 5


def test_a_saved_tokenizer_corrects_a_config_with_default_ids(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    vocabulary = {token: i for i, token in enumerate([*"abcdefg", "<s>", "</s>"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>").save_pretrained(
        tmp_path
    )
    model = tiny("GPT2Model", name_or_path=str(tmp_path))
    with ts.Probe(model, ROWS, [-1]) as probe:
        output = model(torch.tensor([[7, 0, 1, 2, 8]])).last_hidden_state
    assert_same(probe.compute()["layer_3/rows"], output[0, 1:4])


def test_a_learned_prefix_in_the_cache_is_no_earlier_pass(llama):
    peft = pytest.importorskip("peft")
    settings = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=9)
    model, (batch, _) = peft.get_peft_model(tiny("LlamaForCausalLM"), settings).eval(), text()
    with ts.Probe(model, ROWS | MEANS, [1]) as probe:
        model(**batch), model(**batch)
    assert [len(rows) for rows in probe.compute().values()] == [30, 6]
