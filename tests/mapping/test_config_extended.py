"""The config of a mapping that extends a family: what it still checks, and what it lets the extension decide."""

import json

import pytest
import support as s

import converters

LLAMA = "maxtext-llama-scanned"
OTHER_TYPE = "config: {fixed: {model_type: mistral, architectures: [MistralForCausalLM]}}"
OTHER_CLASS = "config: {fixed: {architectures: [MyLlama]}}"
AUTO_MAP = {"auto_map": {"AutoModel": "mine.MyLlama"}}


@pytest.fixture
def plan(tmp_path):
    def plan(text, changes=None, name=LLAMA, **options):
        golden = s.golden_options(name)
        mapping = s.write(tmp_path / "mine.yaml", f"version: 1\nextends: {golden['mapping']}\n{text}")
        config = s.read_json(golden["config"]) | (changes or {})
        config.pop("model_type", None)
        return converters.plan(s.GOLDENS / name / "checkpoint", **{"mapping": mapping, "config": config} | options)

    return plan


def test_a_check_fires_on_a_key_that_only_it_names(plan):
    with pytest.raises(converters.MappingError, match="too large"):
        plan("config: {checks: [{key: my_scale, is: 2.0, error: too large}]}", {"my_scale": 2.0})


@pytest.mark.parametrize(
    "section",
    ["usual: {mine: [1]}", "derived: {mine: other}", "derived: {other: mine}", "only: {x: {computed: [mine]}}"],
)
def test_a_key_that_the_mapping_names_is_kept(section, plan):
    assert plan(f"config: {{{section}}}", {"mine": 2}).config["mine"] == 2


@pytest.mark.parametrize(
    ("name", "section", "key", "value"),
    [
        (LLAMA, "fixed", "attention_bias", True),
        (LLAMA, "defaults", "partial_rotary_factor", 0.5),
        ("tf-bert", "fixed", "is_decoder", True),
    ],
)
def test_an_inherited_limit_yields_to_the_extensions_own_value(name, section, key, value, plan):
    text = f"config: {{{section}: {json.dumps({key: value})}}}"
    assert plan(text, name=name).config[key] == value
    assert plan(text, {key: value}, name=name).config[key] == value


def test_an_inherited_limit_yields_where_the_extension_asks_the_user(plan):
    given = {"partial_rotary_factor": 0.5}
    assert plan("config: {required: {partial_rotary_factor: number}}", given).config.items() >= given.items()


def test_the_user_may_give_attention_bias_once_biases_are_written(plan):
    text = "config: {defaults: {attention_bias: false}}\n"
    with pytest.raises(converters.MappingError, match="attention_bias takes only false"):
        plan(text, {"attention_bias": True})
    rule = "rules: [{from: decoder.decoder_norm.scale, to: model.extra.self_attn.o_proj.bias}]"
    assert plan(text + rule, {"attention_bias": True}).config["attention_bias"] is True


@pytest.mark.parametrize("text", [OTHER_TYPE, OTHER_CLASS])
def test_kinds_are_checked_for_another_class(text, plan):
    with pytest.raises(converters.MappingError, match="eos_token_id must be"):
        plan(text, set=["eos_token_id=2,3"])


@pytest.mark.parametrize(
    ("text", "changes"),
    [(OTHER_CLASS, {}), ("", AUTO_MAP), (OTHER_CLASS, AUTO_MAP | {"rope_scaling": {"rope_type": "mine"}})],
)
def test_custom_code_keeps_its_keys(text, changes, plan):
    given = changes | {"my_width": 3}
    assert plan(text, given).config.items() >= given.items()


PRIVATE = {
    "token": "PRIVATE",
    "github_token": "PRIVATE",
    "apiKey": "PRIVATE",
    "wandb": {"api_key": "PRIVATE", "runs": [{"dir": "/home/PRIVATE"}]},
    "base_output_directory": "gs://PRIVATE",
    "data": ["/PRIVATE/train"],
    "database": "postgres://me:PRIVATE@host/runs",
    "task_specific_params": {"hf_access_token": "PRIVATE"},
}
PUBLIC = {"pad_token": "pad", "think_token": "<think>", "experts_per_token": 2, "label2id": {"password": 0}}


@pytest.mark.parametrize(("text", "options"), [("", {}), (OTHER_TYPE, {}), ("", {"mapping": "flax"})])
def test_secrets_and_places_are_left_out_at_any_depth(text, options, plan):
    planned = plan(text, PRIVATE | PUBLIC, **options)
    notices = " ".join(planned.notices)
    assert "PRIVATE" not in json.dumps(dict(planned.config)) + notices
    assert "github_token" in notices
    if text or options:
        assert planned.config.items() >= PUBLIC.items()


def test_a_nested_secret_in_a_setting_is_refused(plan):
    with pytest.raises(converters.MappingError, match=r"task_specific_params\.token looks like a secret"):
        plan("", set={"task_specific_params": {"token": "PRIVATE"}})


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("config: {keys_for: lama}", "llama"),
        ("config: {only: {rope_thta: [1]}}", "rope_theta"),
        ("config: {checks: [{key: rope_scalng.factor, is: 2, error: bad}]}", "rope_scaling"),
        ("ties: {a.weight: {same_as: model.norm.weight, when: [tie_word_embedings]}}", "tie_word_embeddings"),
    ],
)
def test_a_misspelt_config_key_is_pointed_out(text, meant, plan):
    assert f"Did you mean {meant!r}?" in " ".join(plan(text).notices)
