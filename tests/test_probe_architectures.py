"""Each numbered layer is the model's own hidden state at the real tokens, in many families of transformers."""

import pytest
import torch
from cases import assert_same
from data import randn
from tiny_models import DEPTH, IMAGE, PATCH, WIDTH, images, text, tiny

import torchshape as ts

transformers = pytest.importorskip("transformers")
PATCHES = (IMAGE // PATCH) ** 2
ROWS = {"rows": ts.Collect(max_samples=None)}


def check(model, inputs, real, part=None):
    """``real`` takes a hidden state to its rows. ``part`` is the base model inside a model with a head."""
    with torch.no_grad():
        torch.manual_seed(0)
        output = (part or model)(**inputs, output_hidden_states=True)
        side = "encoder_" if "encoder_hidden_states" in output else ""
        states = [*output[f"{side}hidden_states"][:-1], output[f"{side}last_hidden_state"]]
        torch.manual_seed(0)
        unprobed = model(**inputs)
        with ts.Probe(model, ROWS) as probe:
            torch.manual_seed(0)
            probed = model(**inputs)
            values = probe.compute()
            model(**inputs, output_hidden_states=True)  # which the probe compares its layers with
    assert_same(values, {f"layer_{i}/rows": real(state) for i, state in enumerate(states)}, 0)
    assert list(probed) == list(unprobed) and torch.equal(probed[0], unprobed[0])


def cases(plain, **special):
    return pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in plain.split()] + list(special.items()))


@cases(
    "Albert Bert BigBird ConvBert Deberta DebertaV2 DistilBert Electra Ernie Flaubert Longformer MPNet MegatronBert "
    "ModernBert RemBert RoFormer Roberta RobertaPreLayerNorm XLM XLMRobertaXL XLNet Esmc "
    "BioGpt Bloom CLIPText Cohere Falcon GPT2 GPTBigCode GPTJ GPTNeoX Gemma Gemma2 Gemma3Text Llama Mamba Mistral "
    "Mixtral Mpt OPT Olmo2 Phi Phi3 Qwen2 Qwen3 Rwkv StableLm Starcoder2 T5Encoder XGLM",
    Esm={"position_embedding_type": "rotary", "token_dropout": True, "mask_token_id": 4},
    GPTNeo={"attention_types": [[["global", "local", "global"], 1]]},
)
def test_text_and_proteins(name, settings):
    batch, real = text()
    check(tiny(f"{name}Model", **settings), batch, lambda state: state[:, : real.shape[1]][real])


@cases("Bart Blenderbot LED LongT5 M2M100 MBart MT5 Marian Pegasus SwitchTransformers T5", FSMT={"use_cache": False})
def test_encoder_decoders_give_the_encoders_layers(name, settings):
    batch, real = text()
    batch["decoder_input_ids"] = text((4, 7, 2), seed=1)[0]["input_ids"]  # as long as the encoder's
    check(tiny(f"{name}Model", **settings), batch, lambda state: state[:, : real.shape[1]][real])


@cases(
    "Beit CLIPVision Data2VecVision DeiT Dinov2 Dinov2WithRegisters IJepa SiglipVision ViT ViTMSN",
    DINOv3ViT={"num_register_tokens": 3},
)
def test_vision_transformers_give_their_patches(name, settings):
    check(tiny(f"{name}Model", **settings), {"pixel_values": images()}, lambda x: x[:, -PATCHES:].flatten(0, 1))


STAGES = {"depths": [1, 1], "hidden_sizes": [6, 10]}


@pytest.mark.parametrize(
    ("name", "settings", "real"),
    [
        ("ViTMAE", {"mask_ratio": 0.5}, lambda x: x[:, 1:]),
        ("Yolos", {"image_size": [IMAGE, IMAGE], "num_detection_tokens": 5}, lambda x: x[:, 1:-5]),
        ("Swin", {"depths": [1, 1], "num_heads": [2, 2], "embed_dim": 8, "window_size": 2}, lambda x: x),
        ("ConvNext", STAGES | {"num_stages": 2}, lambda x: x.flatten(2).mT),
        ("ResNet", STAGES | {"embedding_size": 5}, lambda x: x.flatten(2).mT),
        ("Segformer", STAGES | {"num_encoder_blocks": 2, "sr_ratios": [1, 1]}, lambda x: x.flatten(2).mT),
    ],
)
def test_other_vision_models(name, settings, real):
    check(tiny(f"{name}Model", **settings), {"pixel_values": images()}, lambda state: real(state).flatten(0, 1))


# Three convolutions, as many as the blocks. They make 11 frames of 100 samples, and 6 of 60.
WAVES = {"conv_dim": [4] * 3, "conv_kernel": [4, 3, 2], "conv_stride": [2, 2, 2], "num_conv_pos_embedding_groups": 2}


@pytest.mark.parametrize("name", ["Wav2Vec2", "Wav2Vec2Conformer", "Hubert", "WavLM", "Data2VecAudio", "UniSpeech"])
def test_speech_gives_the_frames_of_the_sound(name):
    inputs = {"input_values": randn(2, 100), "attention_mask": (torch.arange(100) < torch.tensor([[100], [60]])).long()}
    model = tiny(f"{name}Model", **WAVES)
    frames = [model(inputs["input_values"][:1, :n]).last_hidden_state.shape[1] for n in (100, 60)]
    check(model, inputs, lambda state: torch.cat([state[0, : frames[0]], state[1, : frames[1]]]))


def test_whisper_halves_the_frames_and_says_when_padding_is_measured():
    model = tiny("WhisperModel", max_source_positions=10, num_mel_bins=6)
    inputs = {"input_features": randn(2, 6, 20), "decoder_input_ids": torch.tensor([[5], [6]])}
    mask = (torch.arange(20) < torch.tensor([[20], [12]])).long()
    check(model, inputs | {"attention_mask": mask}, lambda state: torch.cat([state[0], state[1, :6]]))
    check(model, inputs, lambda state: state.flatten(0, 1))
    inputs["input_features"][1, :, 12:] = -1
    with ts.Probe(model, ROWS), pytest.warns(ts.GeometryWarning, match="ends in padding.*attention_mask"):
        model(**inputs)


def test_a_missing_count_of_frames_is_named():
    model = tiny("WhisperModel", max_source_positions=10, num_mel_bins=6).encoder
    model._get_feat_extract_output_lengths = None
    mask = torch.arange(20) < torch.tensor([[20], [12]])
    with ts.Probe(model, ROWS, [1]) as probe:
        with pytest.raises(ValueError, match="_get_feat_extract_output_lengths"):
            model(randn(2, 6, 20), attention_mask=mask)
        probe.set_batch(mask=mask[:, ::2])
        model(randn(2, 6, 20), attention_mask=mask)
    assert len(probe.compute()["layer_1/rows"]) == 16


def test_a_spectrogram_transformer_has_two_learned_tokens():
    model = tiny("ASTModel", max_length=12, num_mel_bins=8, frequency_stride=PATCH, time_stride=PATCH)
    check(model, {"input_values": randn(2, 12, 8)}, lambda state: state[:, 2:].flatten(0, 1))


@pytest.mark.parametrize(
    "name",
    [
        *("AlbertForMaskedLM", "BertForQuestionAnswering", "EsmForTokenClassification", "EsmcForMaskedLM"),
        *("LlamaForSequenceClassification", "OPTForCausalLM", "XLNetLMHeadModel", "Dinov2ForImageClassification"),
    ],
)
def test_a_head_changes_nothing(name):
    model = tiny(name)
    if model.main_input_name == "pixel_values":
        check(model, {"pixel_values": images()}, lambda state: state[:, 1:].flatten(0, 1), model.base_model)
    else:
        batch, real = text()
        check(model, batch, lambda state: state[real], model.base_model)


@pytest.mark.parametrize("name", ["FunnelModel", "Dinov2Backbone"])
def test_a_refusal_comes_with_advice(name):
    model = tiny(name)
    inputs = {"pixel_values": images()} if name == "Dinov2Backbone" else text()[0]
    with ts.Probe(model, ROWS), pytest.raises(ValueError, match=r"cannot number the layers.*layers=\["):
        model(**inputs)


def test_a_tuple_stays_a_tuple_where_the_probe_asks_for_hidden_states():
    model, (batch, real) = tiny("AlbertModel"), text()
    with ts.Probe(model, ROWS, [-1]) as probe:
        output = model(**batch, return_dict=False)
    assert_same(output, model(**batch, return_dict=False))
    assert_same(probe.last[f"layer_{DEPTH}/rows"], output[0][real])


def test_work_between_the_blocks_is_noticed():
    model, (batch, _) = tiny("DebertaV2Model", conv_kernel_size=3), text()
    with ts.Probe(model, ROWS, [1]):
        with pytest.warns(ts.GeometryWarning, match="next block takes something else"):
            model(**batch)
        with pytest.raises(ValueError, match=r"hidden_states\[1\] is not what passes"):
            model(**batch, output_hidden_states=True)


def test_a_block_that_layerdrop_skips_passes_its_input_on():
    model = tiny("BartModel", encoder_layerdrop=0.2, dropout=0.0).encoder.train()
    batch, real = text()
    with ts.Probe(model, ROWS, [0, 1, 2, 3]) as probe:
        for seed in range(8):
            torch.manual_seed(seed)
            output = model(**batch).last_hidden_state
            assert_same(probe.last["layer_3/rows"], output[real])
    assert {len(rows) for rows in probe.compute().values()} == {8 * int(real.sum())}


def test_a_model_of_two_towers_says_which_is_numbered():
    towers = {"text_config": tiny("CLIPTextModel").config.to_dict()}
    towers["vision_config"] = tiny("CLIPVisionModel").config.to_dict()
    model, (batch, real) = transformers.CLIPModel(transformers.CLIPConfig(**towers)).eval(), text()
    with pytest.warns(ts.GeometryWarning, match=r"Probe\(model.vision_model"):
        ts.Probe(model, ROWS)
    named = ts.Probe(model, ROWS, ["text_model.final_layer_norm", "vision_model.encoder.layers.2"])
    with named, ts.Probe(model.vision_model, ROWS, [-1]) as tower:
        output = model(**batch, pixel_values=images(3))
    patches = output.vision_model_output.last_hidden_state[:, 1:].flatten(0, 1)
    assert_same(list(named.compute().values()), [output.text_model_output.last_hidden_state[real], patches])
    assert_same(tower.compute(), {"layer_3/rows": patches})


def test_a_model_that_also_takes_images_gives_its_language_models_layers():
    parts = {"text_config": tiny("LlamaModel").config, "vision_config": tiny("CLIPVisionModel").config}
    model = transformers.LlavaModel(transformers.LlavaConfig(**parts, image_token_index=4)).eval()
    batch, real = text()
    check(model, batch, lambda state: state[real])


def test_patches_are_counted_at_any_size_and_before_the_class_token_joins():
    model = tiny("ViTModel")
    with ts.Probe(model, ROWS, ["embeddings.patch_embeddings", "embeddings"]) as probe:
        model(images(1, 2 * IMAGE), interpolate_pos_encoding=True)
    assert [rows.shape for rows in probe.compute().values()] == [(4 * PATCHES, WIDTH)] * 2
    with ts.Probe(model, ROWS, [1], special_tokens="keep") as probe:
        model(images(1))
    assert len(probe.compute()["layer_1/rows"]) == PATCHES + 1


def test_tokens_that_are_neither_patches_nor_known_get_a_warning():
    model = tiny("ViTModel")
    model.embeddings.register_forward_hook(lambda module, args, x: torch.cat([x[:, :2], x], 1))  # learned prompts
    with ts.Probe(model, ROWS, [1]) as probe:
        with pytest.warns(ts.GeometryWarning, match=r"19 tokens.*set_batch\(mask="):
            model(images(1))
        probe.set_batch(mask=torch.arange(19)[None] >= 3)
        model(images(1))
    assert len(probe.last["layer_1/rows"]) == PATCHES


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_esm_c_of_evolutionary_scales_package():
    esmc = pytest.importorskip("esm.models.esmc", reason="EvolutionaryScale's package esm is not installed")
    model, (batch, real) = esmc.ESMC(WIDTH, 2, DEPTH, tokenizer=None, use_flash_attn=False).eval(), text()
    ids = batch["input_ids"].clamp(max=23)
    with ts.Probe(model, ROWS) as probe:
        for call in (model, model.forward):  # its own ``logits`` may call ``forward``
            output = call(sequence_tokens=ids, sequence_id=ids != 1)
            states = [model.embed(ids), *output.hidden_states[:-1], output.embeddings]
            assert_same(list(probe.last.values()), [state[real] for state in states])
