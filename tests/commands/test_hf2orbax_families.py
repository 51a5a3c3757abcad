"""Every MaxText family goes back to the arrays that MaxText saved, also from a folder that transformers wrote."""

import lzma
import re

import numpy as np
import pytest
import safetensors.numpy
import support as s
import transformers

import converters
from converters.mapping.language import catalog
from converters.mapping.reverse.arrays import require_reversible

CASES = {
    "maxtext-layers/deepseek2-unscanned": "maxtext-deepseek",
    "maxtext-layers/deepseek3-scanned": "maxtext-deepseek",
    "maxtext-layers/qwen3-next-tied": "maxtext-qwen3-next",
    "maxtext-layers/qwen3.5-dense-unscanned": "maxtext-qwen3.5",
    "maxtext-layers/qwen3.5-moe-axis-0": "maxtext-qwen3.5",
    "maxtext-weights/gemma": "maxtext-gemma",
    "maxtext-weights/gemma4-e2b": "maxtext-gemma4",
    "maxtext-weights/gemma4-moe": "maxtext-gemma4",
    "maxtext-weights/gpt-oss": "maxtext-gpt-oss",
    "maxtext-weights/llama4": "maxtext-llama4",
    "maxtext-weights/olmo3": "maxtext-olmo3",
    "vision/maxtext-gemma3-vision-scanned": "maxtext-gemma3-vision",
    "goldens/maxtext-mixtral-scanned": "maxtext-mixtral",
}


def export(case, out):
    folder = s.DATA / case
    source, packed = folder / "checkpoint", folder / "weights.safetensors.xz"
    if packed.exists():
        source = s.save(out.with_name("source"), safetensors.numpy.load(lzma.decompress(packed.read_bytes())))
    return s.exported(source, out, mapping=CASES[case], config=folder / "config.json")


def went_back(case, model, out, **options):
    converters.hf2orbax(model, out, mapping=CASES[case], no_sync=True, **options)
    return s.restore(out / "0/items")


@pytest.mark.parametrize("case", CASES)
def test_a_family_survives_the_round_trip(case, out):
    first = export(case, out / "hf")
    converters.hf2orbax(out / "hf", out / "back", mapping=CASES[case], no_sync=True)
    again = s.exported(out / "back", out / "again", mapping=CASES[case], config=out / "hf")
    assert again.keys() == first.keys()
    for name, values in first.items():
        np.testing.assert_allclose(again[name], values, rtol=3e-7, atol=2e-7, err_msg=name, strict=True)


@pytest.mark.parametrize("case", ["maxtext-layers/deepseek3-scanned", "vision/maxtext-gemma3-vision-scanned"])
def test_the_tree_is_the_one_that_maxtext_saved(case, out):
    export(case, out / "hf")
    back = went_back(case, out / "hf", out / "back")
    saved = converters.open_checkpoint(s.DATA / case / "checkpoint")
    # An imported model has its router bias in a collection of `params`, and a run has it apart.
    renamed = {name.replace("nnx_aux.model.", "params.MoEBiasVar."): array for name, array in saved.items()}
    assert {name for name in saved if name.startswith("params.")} <= back.keys()
    for name, values in back.items():
        np.testing.assert_allclose(values, renamed[name].read(), rtol=3e-7, atol=2e-7, err_msg=name, strict=True)


@pytest.mark.parametrize("case", ["maxtext-layers/deepseek3-scanned", "goldens/maxtext-mixtral-scanned"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_transformers_may_save_experts_fused_or_apart(case, is_fused, out):
    export(case, out / "hf")
    model = transformers.AutoModelForCausalLM.from_pretrained(out / "hf")
    model.save_pretrained(out / "theirs", save_original_format=not is_fused)
    assert any(name.endswith("experts.gate_up_proj") for name in s.load(out / "theirs")) == is_fused
    s.assert_same(went_back(case, out / "theirs", out / "back"), went_back(case, out / "hf", out / "plain"))


def test_a_cast_leaves_the_routers_bias_in_both_directions(out):
    case, bias = "maxtext-layers/deepseek3-scanned", "e_score_correction_bias"
    exact = export(case, out / "exact")
    source = s.DATA / case / "checkpoint"
    converters.convert(source, out / "cast", mapping=CASES[case], config=out / "exact", dtype="bf16")
    kept = {name: tensor.numpy() for name, tensor in s.load(out / "cast").items() if bias in name}
    assert kept
    s.assert_same(kept, {name: exact[name] for name in kept})

    back = went_back(case, out / "exact", out / "back", dtype="bf16")
    assert [name for name, values in back.items() if values.dtype == np.float32] == [
        "params.MoEBiasVar.decoder.moe_layers.DeepSeekMoeBlock_0.MoeBlock_0.gate.bias"
    ]


def test_a_multimodal_model_may_have_the_names_that_it_has_in_memory(out):
    case = "vision/maxtext-gemma3-vision-scanned"
    export(case, out / "hf")
    model = transformers.Gemma3ForConditionalGeneration.from_pretrained(out / "hf")
    model.save_pretrained(out / "theirs", save_original_format=False)
    assert "model.language_model.norm.weight" in s.load(out / "theirs")
    s.assert_same(went_back(case, out / "theirs", out / "back"), went_back(case, out / "hf", out / "plain"))


def test_set_pads_the_vocabulary_again(out):
    case = "maxtext-weights/gemma"
    size = len(export(case, out / "hf")["model.embed_tokens.weight"])
    name = "params.params.token_embedder.embedding"
    plain = went_back(case, out / "hf", out / "plain")
    padded = went_back(case, out / "hf", out / "padded", set={"vocab_size": size + 5})
    s.assert_same(padded, plain | {name: np.pad(plain[name], [(0, 5), (0, 0)])})
    too_small = ["hf2orbax", out / "hf", out / "small", "--mapping", CASES[case], f"--set=vocab_size={size - 1}"]
    s.fail(2, too_small, "embed_tokens.weight has another shape")


@pytest.mark.parametrize(("family", "layers"), [("gpt-oss", 3), ("olmo3", 5), ("llama4", 6)])
def test_layers_that_make_no_whole_cycle_go_back_unscanned(family, layers, out):
    case = f"maxtext-weights/{family}"
    export(case, out / "hf")
    config = s.read_json(s.DATA / case / "config.json") | {"num_hidden_layers": layers, "layer_types": None}
    model = transformers.AutoModelForCausalLM.from_pretrained(out / "hf")
    model.model.layers = model.model.layers[:layers]
    model.save_pretrained(out / "short")
    s.write(out / "short/config.json", config)

    back = went_back(case, out / "short", out / "back")
    modules = {name.split(".")[3] for name in back if ".decoder.layers" in name}
    assert modules == {f"layers_{layer}" for layer in range(layers)}
    again = s.exported(out / "back", out / "again", mapping=CASES[case], config=config)
    s.assert_same(again, s.load(out / "short"))


def test_layers_that_make_no_whole_cycle_are_refused_without_a_place_for_them(out):
    case = s.GOLDENS / "maxtext-gemma2-scanned"
    converters.convert(case / "checkpoint", out / "hf", mapping="maxtext-gemma2", config=case / "config.json")
    arguments = ["hf2orbax", out / "hf", out / "back", "--mapping", "maxtext-gemma2", "--set=num_hidden_layers=1"]
    s.fail(2, arguments, "cannot be reversed.*whole cycles")


def test_a_missing_value_is_asked_for_with_set_alone(out):
    case = s.GOLDENS / "maxtext-llama-scanned"
    converters.convert(case / "checkpoint", out / "hf", mapping="maxtext-llama", config=case / "config.json")
    with pytest.raises(converters.MappingError, match="--set normalize_embedding_logits=true") as caught:
        converters.hf2orbax(out / "hf", out / "back", mapping="maxtext-llama", set={"tie_word_embeddings": True})
    assert "--config" not in str(caught.value)


def test_a_refusal_names_exactly_the_families_that_go_back():
    for name in catalog.names():
        if name.startswith(("nnx-llama", "maxtext-", "tunix-")):
            assert require_reversible(catalog.load(name))
        else:
            with pytest.raises(converters.MappingError, match=r"cannot be reversed.*back-to-orbax\.md"):
                require_reversible(catalog.load(name))


def test_a_multimodal_model_is_told_its_mapping(out):
    export("vision/maxtext-gemma3-vision-scanned", out / "hf")
    s.fail(2, ["hf2orbax", out / "hf", out / "back", "--mapping=maxtext-gemma3"], "--mapping maxtext-gemma3-vision")


def test_no_family_that_goes_back_speaks_of_a_run():
    for spec in filter(lambda spec: spec.reverse, map(catalog.load, catalog.names())):
        hints = [entry.hint for entry in (*spec.config.keys.values(), *spec.config.trainer_keys.values())]
        messages = [*spec.notices, *hints, *(check.message for check in spec.config.checks)]
        assert not [text for text in messages if text and re.search(r"\b(the|this|a) run\b|--like", text, re.I)]
