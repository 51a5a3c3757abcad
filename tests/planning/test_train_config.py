"""--train-config gives the model that MaxText ran, from any form of its settings, and keeps their secrets."""

import enum
import json
import pickle
import re
import traceback

import numpy as np
import pytest
import support as s
import yaml

import converters
from converters.errors import MappingError
from converters.planning.options import Options
from converters.planning.request import Request

SIZE_KEYS = ("base_emb_dim", "base_num_query_heads", "base_num_kv_heads", "head_dim", "base_mlp_dim")


def arguments(model_name, sizes, layers, vocabulary, **others):
    shrunk = dict(zip(SIZE_KEYS, sizes, strict=True)) | {"base_num_decoder_layers": layers, "vocab_size": vocabulary}
    return {"model_name": model_name, "override_model_config": True} | shrunk | others


# What each golden was trained with.
RUNS = {
    "gemma2-scanned": arguments("gemma2-9b", (36, 6, 2, 10, 44), 4, 100, sliding_window_size=7),
    "gemma3-scanned": arguments("gemma3-4b", (24, 6, 2, 8, 36), 14, 84, sliding_window_size=9),
    "llama-scanned": arguments("llama2-7b", (36, 6, 2, 8, 44), 3, 80),
    "llama3.1-scanned": arguments("llama3.1-8b-Instruct", (48, 6, 2, 12, 80), 4, 112),
    "mistral-scanned": arguments("mistral-7b", (36, 6, 2, 10, 56), 5, 96),
    "mixtral-scanned": arguments("mixtral-8x7b", (36, 6, 2, 8, 28), 3, 104, num_experts=5, base_moe_mlp_dim=28),
    "qwen3-moe-scanned": arguments(
        "qwen3-30b-a3b", (36, 6, 2, 8, 20), 4, 92, num_experts=7, num_experts_per_tok=3, base_moe_mlp_dim=20
    ),
    "qwen3-scanned-tied": arguments("qwen3-0.6b", (24, 6, 2, 10, 52), 3, 72),
}
QWEN, QWEN_CHECKPOINT = RUNS["qwen3-scanned-tied"], s.GOLDENS / "maxtext-qwen3-scanned-tied/checkpoint"
OF_THE_PRESET = {
    "decoder_block": "qwen3",
    "use_qk_norm": True,
    "logits_via_embedding": True,
    "normalize_embedding_logits": False,
    "normalization_layer_epsilon": 1e-6,
    "rope_max_timescale": 1_000_000,
}
SECRETS = {"hf_access_token": "hf_made_up", "base_output_directory": "gs://private-bucket/runs"}


def saved(folder, settings, name="run.yml"):
    return s.write(folder / name, settings if isinstance(settings, str) else yaml.safe_dump(settings))


def planned(folder, settings, **options):
    return converters.plan(QWEN_CHECKPOINT, train_config=saved(folder, settings), **options)


def refusal(folder, settings, **options):
    """The message, together with all that a traceback would show of its causes."""
    with pytest.raises(MappingError) as caught:
        planned(folder, settings, **options)
    error = caught.value
    return "".join(traceback.format_exception(type(error), error, None))


def config_of(folder, settings):
    """The config that the settings give, without a checkpoint."""
    return Request.of(Options.parse({"train_config": saved(folder, settings)})).run.config.values


@pytest.fixture(scope="module")
def qwen_config(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("plain"), QWEN).config


@pytest.mark.parametrize("name", RUNS)
def test_the_settings_give_what_maxtext_computed(name, tmp_path):
    golden, out = s.GOLDENS / f"maxtext-{name}", tmp_path / "out"
    result = s.succeed("orbax2hf", golden / "checkpoint", out, "--train-config", saved(tmp_path, RUNS[name] | SECRETS))
    assert s.logit_error(out, golden / "golden.npz") < 5e-5
    assert "Unlike the family's usual" not in result.stderr
    everything = result.stdout + result.stderr + "".join(file.read_text() for file in out.glob("*.json"))
    assert not [word for word in ("hf_made_up", "private-bucket", "run.yml") if word in everything]


OF_WHOLE_MODELS = sorted({*s.DATA.glob("*/*/run.yml")} - {*s.DATA.glob("fine-tunes/*/run.yml")})


@pytest.mark.parametrize("file", OF_WHOLE_MODELS, ids=lambda file: file.parent.name)
def test_the_run_yml_of_a_stored_case_is_enough(file, out):
    s.succeed("orbax2hf", file.with_name("checkpoint"), out, "--train-config", file)
    assert s.logit_error(out, file.with_name("golden.npz")) < 5e-5


def test_a_run_with_images_gives_its_text_model_on_request(tmp_path):
    case = s.DATA / "vision/maxtext-gemma3-vision-scanned"
    for request in ({"mapping": "maxtext-gemma3"}, {"config": {"model_type": "gemma3_text"}}):
        plan = converters.plan(case / "checkpoint", train_config=case / "run.yml", **request)
        assert (plan.mapping, plan.config["sliding_window"]) == ("maxtext-gemma3", 260)
    wider = yaml.safe_load((case / "run.yml").read_text()) | {"hidden_size_for_vit": 24}
    with pytest.raises(MappingError, match="hidden_size_for_vit is 24"):
        converters.plan(case / "checkpoint", train_config=saved(tmp_path, wider))


class DecoderBlockType(enum.Enum):
    QWEN3 = "qwen3"


RESOLVED = QWEN | OF_THE_PRESET | {"override_model_config": False, "emb_dim": 24, "num_decoder_layers": 3}
RESOLVED |= {"decoder_block": DecoderBlockType.QWEN3, "attn_logits_soft_cap": None, "dtype": np.dtype("float32")}
RESOLVED |= {"mlp_activations": ["silu", "linear"], "data_sharding": (("data", "fsdp"),), "lora": {"lora_alpha": 0.0}}
RESOLVED |= {"image_size_for_vit": [672, 960], "base_config": "/gone/mine.yml", "routed_score_func": ""}
AS_WORDS = [f"{key}={value}" for key, value in QWEN.items()] + ["mlp_activations=\"['silu', 'linear']\""]
FORMS = {
    "json": json.dumps(QWEN | {"normalization_layer_epsilon": 1e-6, "prompt": "a=b \U0001f600"}),
    "json with tabs": json.dumps(QWEN, indent="\t"),
    "quoted": {key: str(value) for key, value in (QWEN | OF_THE_PRESET).items()},
    "numbers": yaml.safe_dump(QWEN) + "normalization_layer_epsilon: 1e-06\nrope_max_timescale: 1_000_000\n",
    "windows": "\ufeff" + yaml.safe_dump(QWEN).replace("\n", "\r\n"),
    "merged": "<<: {head_dim: 10, vocab_size: 9}\n"
    + yaml.safe_dump({key: value for key, value in QWEN.items() if key != "head_dim"}),
    "reference": QWEN | {"head_dim": "${sliding_window_size}", "sliding_window_size": 10},
    "script": "#!/bin/bash\n# usage: train\nexport MODEL_NAME=a\npython -m train src/maxtext/configs/base.yml \\\n  "
    + " \\\n  ".join([*AS_WORDS, "run_name=$RUN"]),
    "launcher": "M_HEAD_DIM=10 xpk workload create --command='python train.py configs/base.yml "
    + " ".join(f"{key}={value}" for key, value in QWEN.items() if key != "head_dim")
    + "' --priority=high",
    "record": yaml.dump(RESOLVED),
    "log": "".join(f"I0102 10:00:01 pyconfig.py:7] Config param {key}: {value}\n" for key, value in RESOLVED.items()),
    "base_config": QWEN | {"base_config": "base.yml"},
    "distillation": {"base_config": "base.yml", "student_overrides": QWEN, "teacher_overrides": {"model_name": "x"}},
    "no preset": QWEN | OF_THE_PRESET | {"model_name": "default", "max_target_length": 40960},
    "preset as base": QWEN | {"model_name": "default", "base_config": "models/qwen3-0.6b.yml"},
    "scaled": QWEN
    | {"global_parameter_scale": 4, "base_emb_dim": 12, "base_mlp_dim": 26}
    | {"base_num_query_heads": 3, "base_num_kv_heads": 1},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_config(form, qwen_config, tmp_path):
    assert planned(tmp_path, FORMS[form]).config == qwen_config


@pytest.mark.parametrize(
    ("scale", "factors"), [(1, (1, 1, 1)), (2, (1, 2, 1)), (4, (2, 2, 1)), (8, (2, 2, 2)), (128, (4, 8, 4))]
)
def test_global_parameter_scale_doubles_heads_width_and_depth_in_turn(scale, factors, tmp_path):
    config = config_of(tmp_path, {"model_name": "default", "global_parameter_scale": scale})
    sizes = (config["hidden_size"] / 2048, config["num_attention_heads"] / 16, config["num_hidden_layers"] / 16)
    assert sizes == factors
    assert config["intermediate_size"] == 7168 * factors[1]


COPY_OF_BASE = {"logical_axis_rules": [], "mesh_axes": [], "decoder_block": "llama2", "base_emb_dim": 2048}
COPY_OF_BASE |= {"rope_max_timescale": 10000}


def test_a_preset_wins_over_a_yaml_file(tmp_path):
    preset = {"model_name": "qwen3-8b"}
    assert config_of(tmp_path, COPY_OF_BASE | preset) == config_of(tmp_path, preset)
    assert config_of(tmp_path, preset | {"base_config": "base.yml", "rope_max_timescale": 5})["rope_theta"] == 1e6

    saved(tmp_path, COPY_OF_BASE, "base.yml")
    saved(tmp_path, {"base_config": "../base.yml", "max_target_length": 50000}, "team/long.yml")
    plan = planned(tmp_path, QWEN | {"base_config": "team/long.yml"})
    assert (plan.config["rope_theta"], plan.config["max_position_embeddings"]) == (1e6, 50000)
    assert any("wins over a YAML file's decoder_block, rope_max_timescale" in notice for notice in plan.notices)


def test_arguments_win_over_a_preset_only_with_override_model_config(tmp_path):
    changed = {"model_name": "qwen3-8b", "rope_max_timescale": 5000}
    assert config_of(tmp_path, changed | {"override_model_config": True})["rope_theta"] == 5000
    assert "add override_model_config" in refusal(tmp_path, changed)
    either_way = changed | {"override_model_config": True, "base_config": "base.yml"}
    assert "rope_max_timescale is 5000" in refusal(tmp_path, either_way)
    lost = QWEN | {"override_model_config": False, "base_config": "base.yml"}
    assert "base_emb_dim is 1024 in the preset qwen3-0.6b, which wins" in refusal(tmp_path, lost)


def test_a_preset_beside_the_file_replaces_maxtexts_own(tmp_path):
    saved(tmp_path, QWEN | OF_THE_PRESET | {"rope_max_timescale": 77}, "models/qwen3-0.6b.yml")
    assert planned(tmp_path, {"model_name": "qwen3-0.6b"}).config["rope_theta"] == 77


def test_a_command_line_has_the_presets_beside_the_file_that_it_names(tmp_path):
    saved(tmp_path, COPY_OF_BASE, "src/maxtext/configs/base.yml")
    saved(tmp_path, QWEN | OF_THE_PRESET | {"rope_max_timescale": 77}, "src/maxtext/configs/models/qwen3-0.6b.yml")
    command = "python -m train src/maxtext/configs/base.yml model_name=qwen3-0.6b"
    assert planned(tmp_path, command).config["rope_theta"] == 77


def test_the_student_of_a_base_config_counts_too(tmp_path):
    saved(tmp_path, {"student_overrides": QWEN | {"rope_max_timescale": 77}}, "team.yml")
    run = {"base_config": "team.yml", "student_overrides": QWEN}
    assert planned(tmp_path, run).config["rope_theta"] == 77


@pytest.mark.parametrize(
    "text",
    [
        "base_config: ../private.yml",
        "base_config: ../base.yml",
        "base_config: below/../../private.yml",
        "base_config: below/upwards.yml",
        "base_config: {outside}/private.yml",
        "base_config: {outside}/run-2/private.yml",
        "base_config: {outside}/maxtext/configs/private.yml",
        "python -m train {outside}/private.yml steps=1",
    ],
)
def test_no_file_leads_out_of_the_folder(text, tmp_path):
    for name in ("private.yml", "base.yml", "run-2/private.yml", "maxtext/configs/private.yml"):
        saved(tmp_path, QWEN, name)
    saved(tmp_path, "base_config: ../../private.yml", "run/below/upwards.yml")
    message = refusal(tmp_path / "run", text.format(outside=tmp_path))
    assert "copy it into the folder of --train-config" in message
    assert "private" not in message


def test_an_absolute_path_may_stay_within_the_folder(qwen_config, tmp_path):
    assert planned(tmp_path, {"base_config": str(saved(tmp_path, QWEN, "below/team.yml"))}).config == qwen_config


@pytest.mark.parametrize("name", ["base.yml", "post_train/sft.yml", "models/qwen3-0.6b.yml"])
@pytest.mark.parametrize("folder", ["site-packages/maxtext/configs", "deps/MaxText/configs"])
def test_a_file_of_maxtexts_installation_is_named_but_not_read(folder, name, qwen_config, tmp_path):
    installed = saved(tmp_path, "not: [valid", f"{folder}/{name}")
    plan = planned(tmp_path / "run", QWEN | {"base_config": str(installed)})
    assert plan.config == qwen_config
    assert any("as MaxText ships it" in notice for notice in plan.notices)


def test_config_and_set_win_over_the_run(tmp_path):
    given = {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0}, "rms_norm_eps": 1e-3}
    plan = planned(tmp_path, QWEN, config=given, set={"rms_norm_eps": 1e-4, "vocab_size": 70})
    values = [(plan.config[key], plan.config_origins[key]) for key in ("rope_theta", "rms_norm_eps", "head_dim")]
    assert values == [(5000.0, "--config"), (1e-4, "--set"), (10, "--train-config")]
    assert plan.config["vocab_size"] == 70
    assert any("rope_theta is 5000.0 (the run's is 1000000.0)" in notice for notice in plan.notices)


def test_only_the_runs_mapping_or_one_built_on_it_is_taken(tmp_path):
    own = s.write(tmp_path / "own.yaml", "version: 1\nextends: [maxtext-qwen3]\n")
    copy = s.write(tmp_path / "copy.yaml", s.succeed("mapping", "show", "maxtext-qwen3").stdout)
    for mapping in ("maxtext-qwen3", own, copy):
        assert planned(tmp_path, QWEN, mapping=mapping).config["rope_theta"] == 1e6
    other = s.write(tmp_path / "other.yaml", "version: 1\nextends: [maxtext-llama]\n")
    for mapping in ("maxtext-llama", "raw", other):
        assert "contradicts the run, which needs maxtext-qwen3" in refusal(tmp_path, QWEN, mapping=mapping)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_name", "qwen3-0.7b"),
        ("decoder_block", "gpt3"),
        ("mlp_activations", ["sigmoid", "tanh"]),
        ("rope_min_timescale", 4),
        ("rope_type", "yarn"),
        ("rope_type", "llama3.1"),
        ("attn_logits_soft_cap", 50),
        ("use_untrainable_positional_embedding", "true"),
        ("weight_sparsity_n", 2),
        ("global_parameter_scale", 3),
        ("base_num_decoder_layers", 10**9),
        # The settings of another run
        ("base_emb_dim", 48),
        ("base_num_decoder_layers", 4),
        ("base_num_kv_heads", 3),
        ("global_parameter_scale", 2),
        ("vocab_size", 64),
        ("vocab_size", 80),
        ("logits_via_embedding", False),
        ("emb_dim", 48),
        # Slips
        ("rope_max_timescal", 5),
        ("rope_theta", 5),
        ("rope_max_timescale", None),
        ("rope_max_timescale", "1,000"),
        ("rope_max_timescale", float("inf")),
        ("head_dim", 10.5),
        ("head_dim", [10]),
        ("use_qk_norm", "maybe"),
    ],
)
def test_a_setting_is_refused_by_maxtexts_name_for_it(key, value, tmp_path):
    assert key in refusal(tmp_path, QWEN | {key: value})


def test_a_log_names_llamas_rope_as_the_code_does(tmp_path):
    log = "Config param model_name: default\nConfig param rope_type: RopeType.LLAMA3_1\n"
    assert config_of(tmp_path, log)["rope_scaling"]["rope_type"] == "llama3"


def test_other_rope_and_activations_are_carried_over(tmp_path):
    linear = planned(tmp_path, QWEN | {"rope_linear_scaling_factor": 2, "mlp_activations": ["gelu", "linear"]}).config
    assert linear["rope_scaling"] == {"rope_type": "linear", "factor": 2.0}
    assert linear["hidden_act"] == "gelu_pytorch_tanh"
    yarn = planned(tmp_path, QWEN | {"rope_type": "yarn", "rope_interleave": False}).config["rope_scaling"]
    assert (yarn["rope_type"], yarn["factor"], yarn["attention_factor"]) == ("yarn", 40.0, 1.0)


TRAIN = "python -m train base.yml model_name=default"
DECODE = TRAIN.replace("train", "decode")
THETA = "rope_max_timescale=7000"


@pytest.mark.parametrize(
    "text",
    [
        *(f"{TRAIN}{between}{DECODE} {THETA}" for between in ("\n", " # first\n", ";", " && ", " &\n", "|tee log\n")),
        f"{TRAIN} {THETA}\n{DECODE}",
        f"{TRAIN} rope_max_timescale=5\n{DECODE} {THETA}",
        f"xpk workload create --command='{TRAIN}; {DECODE} {THETA}'",
        f"{TRAIN}\nM_ROPE_MAX_TIMESCALE=7000 {DECODE}",
        f"{TRAIN}\nexport M_ROPE_MAX_TIMESCALE=7000\n{DECODE}",
        f"{TRAIN}\nexport M_ROPE_MAX_TIMESCALE=7000",
        f"{THETA}\n{TRAIN}",
        f"{TRAIN}\n  {THETA}",
    ],
)
def test_commands_that_differ_in_the_model_are_never_mixed(text, tmp_path):
    message = refusal(tmp_path, text)
    assert re.search("several commands, which differ in .*rope_max_timescale", message)
    assert "7000" not in message


@pytest.mark.parametrize(
    "text",
    [
        f"pip install jax==1\n{TRAIN} {THETA} steps=5 | tee log\n{DECODE} {THETA} steps=1",
        f"export M_ROPE_MAX_TIMESCALE=7000\n{TRAIN}\n{DECODE}",
        f"{TRAIN} run_name=try#2 2>&1 {THETA} # rope_max_timescale=5",
        f"{TRAIN} {THETA} prompt='so; rope_max_timescale=5'",
        f"{TRAIN} student_overrides='{{rope_max_timescale: 7000}}' teacher_overrides.rope_max_timescale=5",
        f"model_name=default\n{THETA}\n",
    ],
)
def test_a_script_is_read_as_a_shell_and_maxtext_would(text, tmp_path):
    assert config_of(tmp_path, text)["rope_theta"] == 7000


MISSPELT_WORDS = ["--{}=7000", "--{} 7000", "+{}=7000", "{} = 7000", "{}= 7000", "{} =7000", "'{} = 7000'", "{}:7000"]
MISSPELT_WORDS += ["private.{}=7000", "--set={}=7000"]
MISPLACED_LINES = ["--{}: 7000", "private: {{{}: 7000}}", "private_overrides: {{a: {{b: {{{}: 7000}}}}}}"]
MISPLACED_LINES += ["private: [{{{}: 7000}}]", "private: [{}=7000]", "private: a=1 {}=7000"]
MISPLACED_LINES += ["student_overrides: {{private: {{{}: 7000}}}}"]
OTHER_SPELLINGS = ["final-logits-soft-cap", "FINAL_LOGITS_SOFT_CAP", "finalLogitsSoftCap"]


@pytest.mark.parametrize(
    "text",
    [
        *(f"{TRAIN} {word.format('final_logits_soft_cap')}" for word in MISSPELT_WORDS),
        *(f"{TRAIN} {name}=7000" for name in OTHER_SPELLINGS),
        *(f"model_name: default\n{line.format('final_logits_soft_cap')}" for line in MISPLACED_LINES),
        *(f"model_name: default\n{name}: 7000" for name in OTHER_SPELLINGS),
        *(file | {OTHER_SPELLINGS[0]: 7000} for file in (COPY_OF_BASE, {"emb_dim": 8, "num_decoder_layers": 2})),
    ],
)
def test_a_setting_that_maxtext_would_not_take_is_refused_by_name(text, tmp_path):
    message = refusal(tmp_path, text)
    assert re.search("final_logits_soft_cap (in a form|lies inside|is written)", message)
    assert not re.search("7000|private", message)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("model_name: qwen3-8b\nhf_access_token: 'private-bucket\n", "not valid YAML at line"),
        ("model_name: qwen3-8b\ntoken: *private-bucket\n", "not valid YAML at line 2"),
        ("model_name: qwen3-8b\ntoken: private-bucket\0\n", "not text"),
        ("model_name=qwen3-8b token='private-bucket", "quote"),
        ("MORE=private-bucket; train model_name=qwen3-8b $MORE", "shell variable"),
        ("train model_name=qwen3-8b $(cat private-bucket)", "shell variable"),
        ("model_name: gs://private-bucket/x", "model_name is"),
        ("model_name: qwen3-8b\nrope_type: /home/private-bucket", "rope_type is"),
        ("model_name: default\nhead_dim: private-bucket", "head_dim must be a number"),
        ("model_name: default\nhead_dim: ${token}\ntoken: private-bucket", "head_dim must be a number"),
        ("model_name: default\nhead_dim: 8\nhead_dim: 16", "head_dim is given twice"),
        ("base_config: private-bucket/mine.yml", "is missing"),
        ("base_config: gs://private-bucket/mine.yml", "must be the path"),
        ("base_config: private-bucket.txt", "must be the path"),
        ("base_config: private-bucket.yml", "holds no settings"),
        ("base_config: run.yml", "in a circle"),
        ("steps: 5", "says nothing about the model"),
        ("run: {model_name: qwen3-8b}", "inside a section"),
        ("", "holds no settings"),
        pytest.param(BOMB, "past the limit", id="aliases"),
        pytest.param("a: " + "[" * 100 + "]" * 100, "past the limit", id="nesting"),
        pytest.param("".join(f"k{n}: 1\n" for n in range(10_001)), "more than 10,000", id="settings"),
        pytest.param("#" * 4_000_001, "at most 4.0 MB", id="size"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(text, fault, tmp_path):
    s.write(tmp_path / "private-bucket.txt", "model_name: private-bucket")
    s.write(tmp_path / "private-bucket.yml", "private-bucket")
    message = refusal(tmp_path, text)
    assert fault in message
    assert "private-bucket" not in message


def test_an_export_is_outdated_by_the_model_alone_and_verifies_without_the_file(tmp_path):
    def batch(settings, *flags):
        options = ["--json", "--train-config", saved(tmp_path, settings), *flags]
        return json.loads(s.succeed("batch", QWEN_CHECKPOINT, tmp_path / "out/{step}", *options).stdout)["status"]

    assert batch(QWEN) == "converted"
    assert batch(QWEN | SECRETS | {"learning_rate": 1}) == "skipped"
    assert batch(QWEN | {"normalize_embedding_logits": True}, "--overwrite") == "converted"
    (tmp_path / "run.yml").unlink()
    s.succeed("verify", next((tmp_path / "out").glob("[0-9]*")), "--source", QWEN_CHECKPOINT)


def test_what_travels_to_other_nodes_holds_no_secret(tmp_path):
    run = Request.of(Options.parse({"train_config": saved(tmp_path, QWEN | SECRETS)})).run
    assert pickle.loads(pickle.dumps(run)) == run
    assert b"hf_made_up" not in pickle.dumps(run)


@pytest.mark.parametrize("form", ["merge", "adapter"])
def test_lora_takes_alpha_and_quantization_from_the_run(form, tmp_path):
    kernel = "decoder.layers.mlp.wo.kernel"
    factors = {f"{kernel}_lora_a": s.normal(52, 3, 2), f"{kernel}_lora_b": s.normal(2, 3, 24)}
    source = s.save(tmp_path / "tuned", s.golden_weights("maxtext-qwen3-scanned-tied") | factors)
    file = saved(tmp_path, QWEN | {"lora": {"lora_alpha": 5, "lora_weight_qtype": "nf4"}})
    flags = ["--train-config", file, "--lora", form]

    result = s.succeed("orbax2hf", source, tmp_path / "out", *flags)
    assert "alpha 5" in result.stderr
    assert "rounded to nf4" in result.stderr
    by_option = {"train_config": saved(tmp_path, QWEN, "plain.yml"), "lora": form, "lora_alpha": 5}
    s.assert_same(s.load(tmp_path / "out"), s.exported(source, tmp_path / "by-option", **by_option))
    s.succeed("verify", tmp_path / "out", "--source", source)
    s.succeed("orbax2hf", source, tmp_path / "out", *flags, "--skip-existing")
    assert "alpha 7" in s.succeed("orbax2hf", source, tmp_path / "other", *flags, "--lora-alpha", 7).stderr


def test_the_settings_reach_the_metadata_of_gguf(tmp_path, out):
    from gguf_files import export, metadata_in, with_tokenizer

    source = QWEN_CHECKPOINT
    export(source, out, "--train-config", saved(tmp_path, QWEN), "--tokenizer", with_tokenizer(tmp_path / "tokenizer"))
    assert metadata_in(out)["qwen3.rope.freq_base"] == config_of(tmp_path, QWEN)["rope_theta"]
    s.succeed("verify", out, "--source", source)


@pytest.mark.parametrize(
    "line",
    ["Config param {}: {}\r", "\x1b[32mConfig param {}: {}\x1b[0m\n", "Config\xa0param\xa0{}:\xa0{}\n"],
    ids=["carriage returns", "colours", "no-break spaces"],
)
def test_a_log_as_terminals_and_browsers_give_it(line, tmp_path):
    settings = QWEN | {"rope_max_timescale": 12345}
    log = "".join(line.format(key, value) for key, value in settings.items())
    assert planned(tmp_path, log).config == planned(tmp_path, settings).config
