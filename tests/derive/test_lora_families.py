"""Factors in the forms of MaxText's families, against the export of weights that NumPy has merged."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peft
import pytest
import torch
import transformers
from support import (
    DATA,
    error,
    fail,
    golden_options,
    golden_weights,
    load,
    normal,
    pretrained,
    read_json,
    save,
    succeed,
)

import converters

IDS = torch.arange(1, 9)[None]
MERGE, ADAPTER = ["--lora=merge", "--lora-scale=1"], ["--lora=adapter", "--lora-scale=1"]


class Tuned(NamedTuple):
    # Checkpoints: the factors, the weights, and both.
    alone: Path
    weights: Path
    whole: Path
    # Hugging Face folders.
    base: Path
    want: Path
    mapping: str


def qwix_factors(name, weight):
    """A, B and their product. The rank is the number of stacked layers, which makes the shapes hardest to read."""
    is_stacked = re.search(r"decoder\.(dense_|moe_)?layers\.", name)
    layers = np.moveaxis(weight, 1, 0) if is_stacked else weight[None]
    count, seed = len(layers), len(name)
    if name.endswith("kernel"):
        input_shape = (math.prod(layers.shape[1:3]) if ".out." in name else layers.shape[1],)
    else:
        input_shape = layers.shape[1:3]  # The experts each have an A, and share B.
    outputs = layers[0].size // math.prod(input_shape)
    a, b = normal(count, *input_shape, count, seed=seed) / 3, normal(count, count, outputs, seed=seed) / 3
    product = np.einsum("l...r,lro->l...o", a, b).reshape(layers.shape)
    return [np.moveaxis(each, 0, 1).copy() if is_stacked else each[0] for each in (a, b, product)]


def tuned(golden, pattern, folder, config=None):
    weights, options = golden_weights(golden), golden_options(golden)
    options["config"] = read_json(options["config"]) | (config or {})
    return with_factors(weights, options, pattern, folder)


def with_factors(weights, options, pattern, folder):
    factors, merged = {}, dict(weights)
    for name in filter(re.compile(pattern).search, weights):
        factors[f"{name}_lora_a"], factors[f"{name}_lora_b"], product = qwix_factors(name, weights[name])
        merged[name] = weights[name] + product
    converters.convert(save(folder / "merged", merged), folder / "want", **options)
    converters.convert(save(folder / "weights", weights), folder / "base", max_shard_size="50kB", **options)
    alone, whole = save(folder / "alone", factors), save(folder / "whole", weights | factors)
    return Tuned(alone, folder / "weights", whole, folder / "base", folder / "want", f"--mapping={options['mapping']}")


def assert_merged(out, want):
    got, want = load(out), load(want)
    assert got.keys() == want.keys()
    assert max(error(got[name], want[name]) for name in want) < 1e-6


def adapter_error(adapter, base, want):
    model = peft.PeftModel.from_pretrained(pretrained(base), adapter).eval()
    with torch.no_grad():
        return error(model(input_ids=IDS).logits, pretrained(want)(IDS).logits)


@pytest.mark.parametrize(
    ("golden", "pattern", "config"),
    [
        ("maxtext-gemma2-scanned", "global.query.kernel", None),
        ("maxtext-gemma3-scanned", "kernel", None),
        ("maxtext-gemma3-scanned", r"layers\.layers_[01]\..*query.kernel", None),
        ("maxtext-llama3.1-unscanned", r"layers_3\..*(key|out).kernel", None),
        ("maxtext-llama3.1-scanned", "logits_dense", {"vocab_size": 110}),
        ("maxtext-qwen3-moe-scanned", "kernel", None),
    ],
)
def test_factors_alone_find_their_layers(golden, pattern, config, tmp_path):
    case = tuned(golden, pattern, tmp_path, config)
    succeed("export", case.alone, tmp_path / "out", *MERGE, case.mapping, "--base", case.base)
    assert_merged(tmp_path / "out", case.want)
    succeed("export", case.alone, tmp_path / "adapter", *ADAPTER, case.mapping, "--config", case.base)
    assert adapter_error(tmp_path / "adapter", case.base, case.want) < 1e-4


def test_layers_that_follow_others_without_factors_need_the_orbax_base(tmp_path, out):
    case = tuned("maxtext-gemma3-scanned", "remainder.*wo.kernel", tmp_path)
    for flags in ([*MERGE, "--base", case.base], [*ADAPTER, "--config", case.base]):
        fail(2, ["export", case.alone, out, case.mapping, *flags], "which layers.*Orbax checkpoint")
    fail(2, ["export", case.alone, out, case.mapping, *ADAPTER], "num_hidden_layers is missing")
    succeed("export", case.alone, out, *ADAPTER, case.mapping, "--base", case.weights)
    assert adapter_error(out, case.base, case.want) < 1e-4
    succeed("verify", out, "--source", case.alone)


def test_a_base_with_more_layers_than_the_stack_is_refused(tmp_path, out):
    case = tuned("maxtext-mistral-scanned", "wo.kernel", tmp_path)
    command = ["export", case.alone, out, *ADAPTER, "--config", case.base, "--set=num_hidden_layers=6"]
    fail(2, command, "num_hidden_layers is 5 in the checkpoint")


def test_the_query_scale_must_be_that_of_the_base(tmp_path, out):
    case = tuned("maxtext-gemma2-scanned", "query.kernel", tmp_path)
    fail(2, ["export", case.whole, out, *ADAPTER, case.mapping], "--set query_pre_attn_scalar=X")
    on_base = ["export", case.alone, out, *MERGE, "--base", case.base, "--set=query_pre_attn_scalar=256"]
    fail(2, on_base, "its query_pre_attn_scalar is 10")
    succeed("export", case.whole, out, *ADAPTER, case.mapping, "--set=query_pre_attn_scalar=10")
    assert adapter_error(out, case.base, case.want) < 1e-4


@pytest.mark.parametrize("golden", ["maxtext-mixtral-scanned", "maxtext-qwen3-moe-scanned"])
def test_the_factors_of_experts_are_merged_and_make_no_adapter(golden, tmp_path, out):
    case = tuned(golden, r"(wi_\d|wo|kernel)$", tmp_path)
    fail(2, ["export", case.alone, out, *ADAPTER, "--config", case.base], r"experts.*no module of its own")
    for name, base in {"orbax": case.weights, "hugging-face": case.base}.items():
        succeed("export", case.alone, out / name, *MERGE, case.mapping, "--base", base, "--config", case.base)
        assert_merged(out / name, case.want)


def test_qwix_factors_on_a_tied_embedding_are_refused(tmp_path, out):
    """MaxText's use_iota_embed makes the lookup a product, which qwix tunes. The head stays as it was."""
    weights, options = golden_weights("maxtext-qwen3-scanned-tied"), golden_options("maxtext-qwen3-scanned-tied")
    name = "token_embedder.embedding"
    vocabulary, width = weights[name].shape
    source = save(
        tmp_path / "in", weights | {f"{name}_lora_a": normal(vocabulary, 2), f"{name}_lora_b": normal(2, width)}
    )
    fail(2, ["export", source, out, *MERGE, "--config", options["config"]], "embedding is tied to the head")


def test_a_router_that_transformers_renames_makes_no_adapter(tmp_path, out):
    case = tuned("maxtext-mixtral-scanned", "(gate|query).kernel", tmp_path)
    fail(
        2, ["export", case.alone, out, *ADAPTER, "--config", case.base], r"block_sparse_moe\.gate\.weight is no module"
    )


def test_a_base_of_another_family_is_called_that(out):
    factors, base = DATA / "fine-tunes/tunix-qwen2-lora-hf-base", DATA / "fine-tunes/tunix-gemma2-lora-hf-base"
    fail(2, ["export", factors / "checkpoint", out, *MERGE, "--base", base / "base"], "gemma2, but.*another family")


def with_image_encoder(text_folder, folder):
    text = pretrained(text_folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = sizes | {"image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(text_config=text.config, vision_config=vision, mm_tokens_per_image=4)
    model = transformers.Gemma3ForConditionalGeneration(config)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(folder)
    return folder


def test_the_base_of_a_text_model_may_also_take_images(tmp_path, out):
    case = tuned("maxtext-gemma3-unscanned", "kernel", tmp_path)
    base = with_image_encoder(case.base, tmp_path / "multimodal")
    succeed("export", case.alone, out, *MERGE, "--base", base)
    assert load(out).keys() == load(base).keys()
    assert error(pretrained(out)(IDS).logits, pretrained(case.want)(IDS).logits) < 1e-4
    succeed("verify", out, "--source", case.alone)
    for flag in ("--config", "--base"):
        adapter = tmp_path / f"adapter{flag}"
        succeed("export", case.alone, adapter, *ADAPTER, flag, base)
        assert adapter_error(adapter, base, case.want) < 1e-4
        succeed("verify", adapter, "--source", case.alone)


VISION = DATA / "vision"


def tuned_from(case, pattern, folder, mapping=None):
    """The same for a case that is no golden."""
    options = {"mapping": mapping or read_json(case / "case.json")["mapping"], "config": case / "config.json"}
    stored = converters.open_checkpoint(next(case.glob("checkpoint*")))
    weights = {name.replace("/", "."): array.read().astype(np.float32) for name, array in stored.items()}
    return with_factors(weights, options, pattern, folder)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("siglip-bfloat16", r"encoderblock_1\..*(query|Dense_0)\.kernel|txt\.head\.kernel"),
        ("maxtext-gemma3-vision-scanned", r"encoderblock_1\..*(query|Dense_0)\.kernel|decoder.*query\.kernel"),
    ],
)
def test_a_model_of_components_makes_an_adapter(name, pattern, tmp_path):
    case, about = tuned_from(VISION / name, pattern, tmp_path), read_json(VISION / name / "case.json")
    golden = np.load(VISION / name / "golden.npz")
    inputs = {key: torch.tensor(values) for key, values in golden.items() if key != about["output"]}
    model_class = getattr(transformers, about["model_class"])

    def output(folder, adapter=None):
        model = model_class.from_pretrained(folder)
        with torch.no_grad():
            return (peft.PeftModel.from_pretrained(model, adapter) if adapter else model)(**inputs)[about["output"]]

    assert error(output(case.base), output(case.want)) > 0.01
    for source in (case.whole, case.alone):
        adapter = tmp_path / f"adapter-{source.name}"
        succeed("export", source, adapter, *ADAPTER, "--config", case.base)
        assert error(output(case.base, adapter), output(case.want)) < 1e-4
        succeed("verify", adapter, "--source", source)
    succeed("export", case.alone, tmp_path / "out", *MERGE, "--base", case.base)
    assert_merged(tmp_path / "out", case.want)
    assert read_json(tmp_path / "out/config.json") == read_json(case.base / "config.json")


@pytest.mark.parametrize(
    ("name", "mapping", "pattern"),
    [
        ("vision/maxtext-gemma3-vision-scanned", "maxtext-gemma3-vision", r"decoder.*query\.kernel"),
        # These families have two classes each. V3 differs from V2 by a bias, which has no factors.
        ("maxtext-layers/deepseek3-scanned", "maxtext-deepseek", r"wkv_b\.kernel"),
        ("maxtext-layers/deepseek3-plain-rope", "maxtext-deepseek", r"wkv_b\.kernel"),
        ("maxtext-layers/qwen3.5-dense-unscanned", "maxtext-qwen3.5", r"out_proj\.kernel"),
    ],
)
def test_factors_alone_take_the_config_of_their_run_or_family(name, mapping, pattern, tmp_path):
    case = tuned_from(DATA / name, pattern, tmp_path, mapping)
    for flag, file in {"--train-config": "run.yml", "--config": "config.json"}.items():
        merged, adapter = tmp_path / f"merged{flag}", tmp_path / f"adapter{flag}"
        succeed("export", case.alone, merged, *MERGE, "--base", case.base, flag, DATA / name / file)
        assert_merged(merged, case.want)
        succeed("export", case.alone, adapter, *ADAPTER, flag, DATA / name / file)
        assert adapter_error(adapter, case.base, case.want) < 1e-4
        succeed("verify", adapter, "--source", case.alone)


def test_modules_that_peft_would_pass_over_make_no_adapter(tmp_path, out):
    case = tuned_from(VISION / "vit-pre-linen", r"query\.kernel", tmp_path)
    fail(2, ["export", case.whole, out, *ADAPTER, "--config", case.base], "query.weight is in a module that.*renames")
