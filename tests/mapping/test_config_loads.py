"""Whatever config is accepted loads in real transformers, and runs."""

import dataclasses
import json
import math
import os
import random

import pytest
import support as s
import torch
import transformers

import converters
from converters.mapping.language import catalog

FAMILIES = [
    "maxtext-llama-scanned", "maxtext-llama3.1-scanned", "maxtext-mistral-scanned", "maxtext-mixtral-scanned",
    "maxtext-qwen3-scanned-tied", "maxtext-qwen3-moe-scanned", "maxtext-gemma2-scanned", "maxtext-gemma3-scanned",
    "gemma2-flat", "gemma3-nested", "t5x-1.0", "t5x-1.1", "tf-bert", "tf-gpt2",
    "tunix-llama3", "tunix-qwen2", "tunix-qwen3", "tunix-gemma2", "tunix-gemma3",
]  # fmt: skip
# For a longer search: CONFIG_TRIALS=300 CONFIG_SEED=1 pytest tests/mapping/test_config_loads.py
TRIALS, SEED = int(os.environ.get("CONFIG_TRIALS", "12")), os.environ.get("CONFIG_SEED", "0")
VALUES = [
    None, True, False, -1, 0, 1, 2, 3, 7, 16, 1000, 2**40, 0.0, 0.5, 1.0, 2.0, 1e-5, 1e9, math.nan, math.inf,
    "", "8", "gelu", "relu", "swiglu", "gated-silu", "hybrid", "regression", [], [1, 2], [[1]], ["full_attention"],
    {}, {"0": "a"}, {"0": "a", "1": "b", "2": "c"}, {"a": 0},
]  # fmt: skip
SCALINGS = [
    {"rope_type": "default"},
    {"type": "linear", "factor": 2},
    {"rope_type": "dynamic", "factor": 2.0},
    {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "beta_fast": 32, "truncate": False},
    {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4},
    s.read_json(s.GOLDENS / "maxtext-llama3.1-scanned/config.json")["rope_scaling"],
]


def keys_to_try(config, mapping):
    """What transformers says that its class has, and what the mapping says."""
    config_class = transformers.CONFIG_MAPPING[config["model_type"]]
    fields = [field.name for field in dataclasses.fields(config_class)]
    return sorted({*config, *fields, *config_class.attribute_map, *catalog.load(mapping).config.keys})


def mutation(rng, keys, config):
    if "rope_theta" in config and rng.random() < 0.2:
        scaling = dict(rng.choice(SCALINGS))
        if rng.random() < 0.7:
            scaling[rng.choice([*scaling, "rope_theta", "attention_factor", "mscale"])] = rng.choice(VALUES)
        return {rng.choice(["rope_scaling", "rope_parameters"]): scaling}
    return {rng.choice(keys): rng.choice(VALUES)}


def assert_loads_and_runs(folder):
    model = s.pretrained(folder)
    ids = torch.arange(10)[None]
    inputs = {"input_ids": ids, "decoder_input_ids": ids} if model.config.is_encoder_decoder else {"input_ids": ids}
    assert model(**inputs)[0].isfinite().all()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_accepted_config_loads_and_runs(name, out):
    source, options = s.GOLDENS / name / "checkpoint", s.golden_options(name)
    usual = converters.plan(source, **options)
    converters.convert(source, out, **options)
    config = s.read_json(options["config"])
    keys, rng = keys_to_try(config, options["mapping"]), random.Random(f"{name} {SEED}")
    loaded = refused = 0
    while loaded < TRIALS:
        # Changes that are accepted pile up, so that each load tries several at once.
        changes, plan = {}, usual
        for _ in range(12):
            tried = changes | mutation(rng, keys, config)
            given = {"config": config | tried} if rng.random() < 0.7 else {"set": tried}
            try:
                candidate = converters.plan(source, **options | given)
            except converters.MappingError:
                refused += 1
                continue
            if [tensor.shape for tensor in candidate.tensors] == [tensor.shape for tensor in usual.tensors]:
                changes, plan = tried, candidate
        s.write(out / "config.json", json.dumps(dict(plan.config), allow_nan=False))
        try:
            assert_loads_and_runs(out)
        except Exception as error:
            raise AssertionError(f"{changes} was accepted, but gives {error!r}") from error
        loaded += 1
    assert refused


@pytest.mark.parametrize("name", FAMILIES)
def test_a_config_with_null_wherever_that_is_accepted_loads_and_runs(name, out):
    options = s.golden_options(name)
    keys = catalog.load(options["mapping"]).config.keys
    nulls = {key: None for key, entry in keys.items() if entry.may_be_null}
    config = s.read_json(options["config"]) | nulls
    converters.convert(s.GOLDENS / name / "checkpoint", out, mapping=options["mapping"], config=config)
    assert_loads_and_runs(out)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_mapping_lists_every_key_of_its_class(name):
    rules = catalog.load(s.golden_options(name)["mapping"]).config
    config_class = transformers.CONFIG_MAPPING[rules.keys_for[0]]
    wanted = {field.name for field in dataclasses.fields(config_class)} | config_class.attribute_map.keys()
    assert wanted - {*rules.keys, *rules.aliases, "rope_parameters"} == set()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (FAMILIES[0], {"pad_token_id": -1, "temperature": 0.0, "output_attentions": True, "is_decoder": True}),
        (FAMILIES[0], {"rope_scaling": SCALINGS[2] | {"original_max_position_embeddings": 64}}),
        (FAMILIES[0], {"rope_scaling": SCALINGS[3] | {"finetuned": True, "mscale": 1.0, "mscale_all_dim": 0}}),
        (FAMILIES[0], {"rope_scaling": {"rope_type": "linear", "factor": 0.5}}),
        (FAMILIES[0], {"rope_scaling": SCALINGS[3] | {"factor": 0.5}}),
        ("tf-bert", {"return_dict": False, "output_attentions": True, "chunk_size_feed_forward": 1}),
    ],
)
def test_a_harmless_value_is_written_and_runs(name, changes, out):
    options = s.golden_options(name)
    config = s.read_json(options["config"]) | changes
    converters.convert(s.GOLDENS / name / "checkpoint", out, mapping=options["mapping"], config=config)
    assert s.read_json(out / "config.json").items() >= changes.items()
    assert_loads_and_runs(out)


def test_gemma_computes_other_logits_with_the_epsilon_that_is_refused(out):
    folder, options = s.GOLDENS / "maxtext-gemma2-scanned", s.golden_options("maxtext-gemma2-scanned")
    converters.convert(folder / "checkpoint", out, **options)
    right = s.logit_error(out, folder / "golden.npz")
    s.write(out / "config.json", s.read_json(out / "config.json") | {"rms_norm_eps": 1e-5})
    assert s.logit_error(out, folder / "golden.npz") > 2e-5 > right


@pytest.mark.parametrize(
    ("key", "given", "written", "is_pointed_out"),
    [
        ("bos_token_id", 128000, 128000, True),
        ("eos_token_id", [2, 128009], [2, 128009], True),
        ("top_k", -1, -1, True),
        ("temperature", -0.5, -0.5, True),
        ("top_p", -1, -1, True),
        ("repetition_penalty", 0.0, 0.0, True),
        ("num_beams", 0, 0, True),
        ("rope_scaling", {}, None, False),
        ("attention_dropout", None, 0.0, False),
        ("is_decoder", None, False, False),
        ("num_labels", 0, 0, False),
        ("id2label", {}, {}, False),
    ],
)
def test_an_odd_value_that_leaves_the_logits_alone_is_taken(key, given, written, is_pointed_out, out):
    folder, options = s.GOLDENS / FAMILIES[0], s.golden_options(FAMILIES[0])
    config = s.read_json(options["config"]) | {key: given}
    result = converters.convert(folder / "checkpoint", out, mapping=options["mapping"], config=config)
    assert s.read_json(out / "config.json")[key] == written
    assert any(notice.startswith(key) for notice in result.notices) == is_pointed_out
    assert s.logit_error(out, folder / "golden.npz") < 2e-5
