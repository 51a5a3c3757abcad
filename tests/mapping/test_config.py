"""A config is not taken on trust: a value is obeyed, pointed out or refused."""

import json

import pytest
import support as s

import converters

LLAMA, LLAMA_31, MISTRAL = "maxtext-llama-scanned", "maxtext-llama3.1-scanned", "maxtext-mistral-scanned"
QWEN, QWEN_MOE = "maxtext-qwen3-scanned-tied", "maxtext-qwen3-moe-scanned"
GEMMA_2, GEMMA_3 = "maxtext-gemma2-scanned", "maxtext-gemma3-scanned"
SLIDING, FULL = "sliding_attention", "full_attention"


def config_of(name):
    return s.read_json(s.GOLDENS / name / "config.json")


def plan(name, changes=None, **options):
    options = s.golden_options(name) | {"config": config_of(name) | (changes or {})} | options
    return converters.plan(s.GOLDENS / name / "checkpoint", **options)


def notices(*arguments, **options):
    return " ".join(plan(*arguments, **options).notices)


def extension(folder, text):
    return s.write(folder / "mine.yaml", f"version: 1\n{text}")


def model_folder(folder, config, files):
    for name, content in (files | {"config.json": config}).items():
        s.write(folder / "model" / name, content)
    return folder / "model"


@pytest.mark.parametrize(
    ("name", "changes", "notice"),
    [
        (MISTRAL, {"rope_theta": 10000}, "rope_theta is 10000.0 (usually 1000000.0)"),
        (
            LLAMA_31,
            {"rope_scaling": config_of(LLAMA_31)["rope_scaling"] | {"factor": 32.0}},
            "factor is 32",
        ),
        ("maxtext-mixtral-scanned", {"sliding_window": 4096}, "Mixtral with no sliding window"),
        (LLAMA, {"rms_norm_eps": 1e-6}, "rms_norm_eps is 1e-06"),
        (LLAMA, {"hidden_act": "gelu"}, "tanh form"),
        (LLAMA, {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "rope_scaling is"),
        (LLAMA, {"rope_scaling": {"rope_type": "linear", "factor": 0.5}}, "a factor below 1"),
        (GEMMA_2, {"final_logit_softcapping": None}, "final_logit_softcapping is null"),
        ("gemma2-flat", {"layer_types": [FULL, SLIDING] * 2}, "layer_types is"),
        ("t5x-1.1", {"relative_attention_max_distance": 64}, "relative_attention_max_distance is 64"),
        ("tf-gpt2", {"activation_function": "gelu"}, "activation_function is"),
        ("tf-bert", {"layer_norm_eps": 1e-5}, "layer_norm_eps is"),
    ],
)
def test_an_unusual_value_is_written_and_pointed_out(name, changes, notice):
    changed = plan(name, changes)
    assert notice in " ".join(changed.notices)
    assert changed.config.items() >= changes.items()
    assert notice not in notices(name)


def test_a_longer_context_is_not_unusual():
    assert "Unlike" not in notices(LLAMA_31, {"max_position_embeddings": 2**20})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (QWEN_MOE, {"norm_topk_prob": False}),
        (QWEN, {"use_sliding_window": True}),
        (QWEN, {"layer_types": [FULL, SLIDING, FULL]}),
        (MISTRAL, {"sliding_window": 16}),
        (GEMMA_2, {"rms_norm_eps": 1e-5}),
        (GEMMA_2, {"layer_types": [FULL] * 8}),
        (GEMMA_2, {"normalize_embedding_logits": False}),
        (GEMMA_3, {"sliding_window_pattern": 4}),
        (GEMMA_3, {"query_pre_attn_scalar": 256}),
        (GEMMA_3, {"use_bidirectional_attention": True}),
        (GEMMA_3, {"attn_logit_softcapping": 50.0}),
        ("gemma3-nested", {"hidden_activation": "silu"}),
        (LLAMA, {"partial_rotary_factor": 0.5}),
        (LLAMA, {"pad_token_id": 128004}),
        (LLAMA, {"model_type": "mistral"}),
        ("maxtext-mixtral-scanned", {"sliding_window": 16}),
        ("t5x-1.1", {"is_gated_act": False}),
        ("tf-bert", {"is_decoder": True}),
        ("tf-bert", {"position_embedding_type": "relative_key"}),
        ("tf-gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_an_impossible_value_is_refused_with_the_option_that_mends_it(name, changes):
    (key,) = changes
    with pytest.raises(converters.MappingError, match=f"--set {key}=") as refusal:
        plan(name, changes)
    fix = str(refusal.value).partition(f"--set {key}=")[2].split()[0]
    assert plan(name, changes, set=[f"{key}={fix}"]).config[key] != changes[key]


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        (LLAMA, "rope_thetha=1", "Did you mean rope_theta"),
        (LLAMA, "colour=blue", "config.keys"),
        (LLAMA, "sliding_window=8", "no effect"),
        (LLAMA, "rope_max_timescale=10000", "rope_theta"),
        (LLAMA, "normalize_embedding_logits=true", "tie_word_embeddings is not true"),
        (LLAMA, "fused_qkv_shards=2", "no array here is fused"),
        (LLAMA, "dtype=float16", "the tensors are"),
        (LLAMA, "torch_dtype=float16", "the tensors are"),
        (LLAMA, 'architectures=["LlamaModel"]', "LlamaForCausalLM"),
        (LLAMA, "model_type=mistral", "--mapping maxtext-mistral"),
        (LLAMA, "eos_token_id=2,3", r"\[2,3\]"),
        (LLAMA, "hidden_act=swiglu", "silu"),
        (LLAMA, "initializer_range=NaN", "initializer_range"),
        (LLAMA, 'task_specific_params={"a": NaN}', "NaN"),
        (LLAMA, "rope_scaling=8", "rope_scaling"),
        (LLAMA, 'rope_scaling={"rope_type": "linear"}', "also needs factor"),
        (LLAMA, 'rope_scaling={"rope_type": "linear", "factor": 2, "beta_fast": 3}', "has no beta_fast"),
        (QWEN, "sliding_window=8", "use_sliding_window is not true"),
        (QWEN_MOE, "num_experts_per_tok=8", "at most num_experts"),
        (GEMMA_2, "hidden_act=relu", "reads hidden_activation instead"),
        (GEMMA_2, "sliding_window=null", "sliding_window"),
        ("gemma2-flat", "normalize_embedding_logits=false", "no effect"),
        ("gemma2-flat", f'layer_types=["{FULL}"]', "num_hidden_layers is 4"),
    ],
)
def test_a_setting_that_would_be_ignored_or_would_not_load_is_refused(name, setting, message):
    with pytest.raises(converters.MappingError, match=message):
        plan(name, set=[setting])


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (LLAMA, "normalize_embedding_logits=false"),
        (LLAMA, "fused_qkv_shards=1"),
        (LLAMA, "dtype=bfloat16"),
        (GEMMA_2, "normalize_embedding_logits=true"),
        (GEMMA_2, "hidden_act=gelu_pytorch_tanh"),
    ],
)
def test_a_setting_may_say_what_holds_anyway(name, setting):
    assert plan(name, set=[setting], dtype="bf16").files == plan(name, dtype="bf16").files


TRAINER = {"hf_access_token": "dummy-secret", "base_output_directory": "gs://private", "rope_min_timescale": 1}


def test_a_trainers_keys_are_left_out_by_name(tmp_path, out):
    config = s.write(tmp_path / "run.json", config_of(LLAMA) | TRAINER | {"rope_max_timescale": 10000})
    result = s.succeed("orbax2hf", s.GOLDENS / LLAMA / "checkpoint", out, "--mapping=maxtext-llama", "--config", config)
    published = (out / "config.json").read_text() + (out / "conversion.json").read_text()
    assert all(key in result.stderr and key not in published for key in [*TRAINER, "rope_max_timescale"])
    assert not [word for word in ("dummy-secret", "private") if word in published + result.stdout + result.stderr]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (LLAMA_31, {"rope_max_timescale": 10000}, "give rope_theta instead"),
        (LLAMA_31, {"rope_use_scale": False}, "rope_scaling=null"),
        (LLAMA, {"rope_interleaved": True}, "deinterleave"),
        (LLAMA, {"rope_type": "llama3.1"}, "maxtext-llama3.1"),
        (LLAMA, {"attn_logits_soft_cap": 30.0}, "nothing like it"),
        (GEMMA_2, {"attn_logits_soft_cap": 0.0}, "give attn_logit_softcapping"),
        (GEMMA_2, {"sliding_window_size": 64}, "give sliding_window"),
        ("gemma3-nested", {"global_base_frequency": 5}, "give rope_theta"),
        ("t5x-1.1", {"mlp_activations": ["silu", "linear"]}, "give feed_forward_proj"),
    ],
)
def test_a_trainers_key_that_changes_the_model_is_refused(name, changes, message):
    with pytest.raises(converters.MappingError, match=message) as refusal:
        plan(name, TRAINER | changes)
    assert "dummy-secret" not in str(refusal.value)


def test_a_mapping_without_a_list_of_keys_writes_all_but_secrets():
    given = {"colour": "blue", "hf_token": "dummy-secret", "eos_token": "</s>"}
    written = converters.plan(s.LLAMA_RUN, mapping="flax", config=given, set={"size": 3}).config
    assert written.keys() - {"dtype", "torch_dtype"} == {"colour", "eos_token", "size"}


@pytest.mark.parametrize(
    "text",
    [
        "config: {keys: {colour: text}}",
        "config: {defaults: {colour: red}}",
        "config: {fixed: {model_type: granite}}",
    ],
)
def test_an_extension_can_have_more_keys(text, tmp_path):
    mapping = extension(tmp_path, f"extends: nnx-llama\n{text}")
    config = {"num_attention_heads": 4, "rope_theta": 1e4, "rms_norm_eps": 1e-5, "max_position_embeddings": 8}
    assert (
        converters.plan(s.LLAMA_RUN, mapping=mapping, config=config, set={"colour": "blue"}).config["colour"] == "blue"
    )


def test_an_extension_can_follow_a_fork_of_the_training_code(tmp_path):
    mapping = extension(tmp_path, "extends: maxtext-qwen3-moe\nconfig: {only: {norm_topk_prob: null}}")
    assert plan(QWEN_MOE, {"norm_topk_prob": False}, mapping=mapping).config["norm_topk_prob"] is False


@pytest.mark.parametrize("name", sorted(folder.name for folder in s.GOLDENS.iterdir()))
@pytest.mark.parametrize("whole", [False, True], ids=["as saved", "with every default"])
def test_a_config_that_transformers_saved_passes_whole(name, whole):
    import transformers

    written = dict(plan(name).config)
    saved = json.loads(transformers.AutoConfig.for_model(**json.loads(json.dumps(written))).to_json_string(not whole))
    again = plan(name, config=saved)
    assert again.config.items() >= written.items()
    assert "Left out" not in " ".join(again.notices)


def test_the_text_model_of_a_multimodal_config():
    text = {key: value for key, value in config_of(GEMMA_3).items() if key != "query_pre_attn_scalar"}
    config = {"model_type": "gemma3", "eos_token_id": [1, 6], "text_config": text, "vision_config": {}}
    with pytest.raises(converters.MappingError, match="--set query_pre_attn_scalar=256"):
        plan(GEMMA_3, config=config)
    written = plan(GEMMA_3, config=config, set={"query_pre_attn_scalar": 8}).config
    assert (written["model_type"], written["eos_token_id"]) == ("gemma3_text", [1, 6])


NEWER = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
OLDER = {"rope_theta": 500.0}
WITHOUT_ROPE = {"num_attention_heads": 4, "rms_norm_eps": 1e-5, "max_position_embeddings": 8}


@pytest.mark.parametrize("section", ["defaults", "preset"])
@pytest.mark.parametrize("default", ["{rope_theta: 7.0}", "{rope_parameters: {rope_theta: 7.0}}"])
@pytest.mark.parametrize("base", ["nnx-llama", "flax"])
@pytest.mark.parametrize("given", [NEWER, OLDER])
def test_a_default_yields_to_the_config_in_either_spelling(section, default, base, given, tmp_path):
    import transformers

    mapping = extension(tmp_path, f"extends: {base}\nconfig: {{{section}: {default}}}")
    config = WITHOUT_ROPE | given
    written = converters.plan(s.LLAMA_RUN, mapping=mapping, config=config).config
    assert transformers.LlamaConfig.from_dict(dict(written)).rope_parameters["rope_theta"] == 500
    assert written.get("rope_theta", 500) == 500


@pytest.mark.parametrize("mapping", ["nnx-llama", "flax"])
@pytest.mark.parametrize(
    ("given", "setting"), [(NEWER, {"rope_theta": 9.0}), (OLDER, {"rope_parameters": {"rope_theta": 9.0}})]
)
def test_a_setting_wins_over_the_file_in_the_other_spelling(mapping, given, setting):
    config = WITHOUT_ROPE | given
    written = converters.plan(s.LLAMA_RUN, mapping=mapping, config=config, set=setting).config
    assert (written["rope_theta"], "rope_parameters" in written) == (9, False)


def test_rope_that_differs_between_layers_is_not_flattened(tmp_path):
    per_layer = {FULL: {"rope_type": "linear", "factor": 2.0, "rope_theta": 9.0}, SLIDING: {"rope_theta": 9.0}}
    config = {
        "num_attention_heads": 4,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 8,
        "rope_parameters": per_layer,
    }
    mapping = extension(tmp_path, "extends: nnx-llama\nconfig: {fixed: {model_type: olmo3}}")
    written = converters.plan(s.LLAMA_RUN, mapping=mapping, config=config).config
    assert (written["rope_parameters"], "rope_scaling" in written) == (per_layer, False)
    with pytest.raises(converters.MappingError, match="rope_parameters has a form"):
        converters.plan(s.LLAMA_RUN, config=config)


def test_losing_more_rows_than_padding_needs_a_setting():
    with pytest.raises(converters.MappingError, match="more than padding"):
        plan(LLAMA, {"vocab_size": 8})
    assert plan(LLAMA, set={"vocab_size": 8}).config["vocab_size"] == 8
    assert plan(LLAMA, {"vocab_size": 78}).config["vocab_size"] == 78


def tokens(count):
    return {f"t{number}": number for number in range(count)}


def sentencepiece_model(count):
    return "".join(f"\n\x05\n\x03t{number:02}" for number in range(count))


@pytest.mark.parametrize(
    "files",
    [
        lambda n: {"tokenizer.json": {"model": {"vocab": tokens(n)}}},
        lambda n: {"tokenizer.json": {"model": {"vocab": [[token, 0.0] for token in tokens(n)]}}},
        lambda n: {"tokenizer.json": {"model": {"vocab": tokens(9)}, "added_tokens": [{"id": n - 1, "content": "x"}]}},
        lambda n: {"tokenizer_config.json": {"added_tokens_decoder": {str(n - 1): {"content": "x"}}}},
        lambda n: {"added_tokens.json": {"x": n - 1}},
        lambda n: {"vocab.json": tokens(n)},
        lambda n: {"vocab.txt": "\n".join(tokens(n)) + "\n"},
        lambda n: {"tokenizer.model": sentencepiece_model(n)},
        lambda n: {"tokenizer.model": "".join(f"QQ== {number}\n" for number in range(n))},
        lambda n: {"tekken.json": {"config": {"default_vocab_size": n}}},
    ],
)
def test_rows_that_the_tokenizer_uses_are_never_trimmed(files, tmp_path):
    config = config_of(LLAMA) | {"vocab_size": 78}
    assert plan(LLAMA, config=model_folder(tmp_path, config, files(78))).config["vocab_size"] == 78
    for setting in ({}, {"vocab_size": 78}):
        with pytest.raises(converters.MappingError, match=r"the tokenizer has 79 tokens.*--set vocab_size=80"):
            plan(LLAMA, config=model_folder(tmp_path, config, files(79)), set=setting)


def test_a_tokenizer_that_outgrows_the_embedding_is_pointed_out(tmp_path):
    for count, is_too_large in [(80, False), (500, True)]:
        folder = model_folder(tmp_path, config_of(LLAMA), {"vocab.json": tokens(count)})
        assert (f"The tokenizer has {count} tokens" in notices(LLAMA, config=folder)) == is_too_large


@pytest.mark.parametrize("labels", [{"num_labels": 1}, {"id2label": {"0": "score"}}])
def test_one_label_is_no_single_label_classification(labels):
    with pytest.raises(converters.MappingError, match="--set problem_type=regression"):
        plan(LLAMA, labels | {"problem_type": "single_label_classification"})


def test_an_unreadable_tokenizer_is_named_where_rows_are_trimmed(tmp_path):
    folder = model_folder(tmp_path, config_of(LLAMA) | {"vocab_size": 78}, {"tokenizer.json": "{"})
    assert "Could not read tokenizer.json" in notices(LLAMA, config=folder)


def test_default_token_ids_yield_to_the_tokenizer(tmp_path):
    files = {
        "tokenizer.json": {"model": {"vocab": tokens(20)}},
        "tokenizer_config.json": {"eos_token": {"content": "t7"}, "pad_token": "t9"},
        "generation_config.json": {"bos_token_id": 5},
    }
    written = plan(GEMMA_2, config=model_folder(tmp_path, config_of(GEMMA_2) | {"pad_token_id": 3}, files)).config
    assert [written[f"{role}_token_id"] for role in ("bos", "eos", "pad")] == [5, 7, 3]


def test_a_default_token_id_outside_the_vocabulary_is_not_written():
    assert not plan(LLAMA_31).config.keys() & {"bos_token_id", "eos_token_id"}


def test_editing_a_plans_config_changes_no_later_plan():
    source = s.GOLDENS / LLAMA_31 / "checkpoint"
    first = converters.plan(source, mapping="maxtext-llama3.1").config
    first["rope_scaling"]["factor"] = 32.0
    first["architectures"].clear()
    second = converters.plan(source, mapping="maxtext-llama3.1").config
    assert (second["rope_scaling"]["factor"], second["architectures"]) == (8, ["LlamaForCausalLM"])


def test_each_value_has_its_origin(tmp_path):
    folder = model_folder(
        tmp_path, {"hidden_act": "silu"}, {"tokenizer_config.json": {"eos_token": "t7"}, "vocab.json": tokens(9)}
    )
    planned = plan(MISTRAL, config=folder, set={"max_position_embeddings": 8})
    assert planned.config_origins.keys() == planned.config.keys()
    assert (
        planned.config_origins.items()
        >= {
            "hidden_size": "the shapes",
            "hidden_act": "--config",
            "max_position_embeddings": "--set",
            "rope_theta": "the preset",
            "model_type": "the mapping",
            "eos_token_id": "the tokenizer",
            "dtype": "the tensors",
        }.items()
    )


def test_chat_templates_in_a_subfolder_are_copied(tmp_path, out):
    import transformers

    tokenizer = transformers.BertTokenizer(vocab={"[UNK]": 0, "[PAD]": 1})
    tokenizer.chat_template = {"default": "plain", "tool_use": "with tools"}
    folder = model_folder(tmp_path, s.read_json(s.LLAMA_CONFIG), {})
    tokenizer.save_pretrained(folder)
    converters.convert(s.LLAMA_RUN, out, config=folder)
    assert s.contents(out).keys() >= s.contents(folder).keys() >= {"additional_chat_templates/tool_use.jinja"}
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == tokenizer.chat_template


def test_an_export_verifies_though_its_stored_config_would_be_refused(out):
    source = s.GOLDENS / LLAMA / "checkpoint"
    converters.convert(source, out, **s.golden_options(LLAMA), set={"vocab_size": 8})
    with pytest.raises(converters.MappingError, match="more than padding"):
        plan(LLAMA, config=out)
    assert "byte for byte" in " ".join(converters.verify(out, source=source).proved)


def test_hf2orbax_takes_a_published_config_as_it_is(tmp_path, out):
    converters.convert(s.GOLDENS / QWEN_MOE / "checkpoint", out, **s.golden_options(QWEN_MOE))
    published = {"norm_topk_prob": False, "pad_token_id": -1, "unsloth_version": "1"}
    s.write(out / "config.json", s.read_json(out / "config.json") | published)
    result = s.succeed("hf2orbax", out, tmp_path / "back", "--mapping=maxtext-qwen3-moe")
    assert "norm_topk_prob" in result.stderr
    assert "unsloth_version" not in result.stderr
    s.fail(2, ["hf2orbax", out, tmp_path / "other", "--mapping=maxtext-qwen3-moe", "--set=colour=1"], "no effect")
