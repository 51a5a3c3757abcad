"""The mappings for Hugging Face folders: those that mirror a family, and the one for any other model."""

import codecs

import pytest
import support as s
import tokenizers
import torch
import transformers
from published import edit_config, edit_tensors, logits, tiny_folder
from torch.distributed.checkpoint import HuggingFaceStorageReader, load

import converters
from converters.mapping.language import catalog, files, mirroring

MODELS = {
    "llama": ("llama", {}),
    "llama, tied": ("llama", {"tie_word_embeddings": True}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {}),
    "mixtral": ("mixtral", {"num_local_experts": 3}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3_moe", {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "gemma2": ("gemma2", {}),
    "gemma3_text": ("gemma3_text", {}),
}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
QUANTIZATION = {"quant_method": "fp8", "weight_block_size": [128, 128]}


@pytest.fixture
def llama(tmp_path):
    return tiny_folder(tmp_path / "source")


def config_of(folder):
    return s.read_json(folder / "config.json")


def ranks_of(folder):
    return {file.name: s.load(folder, file.name) for file in folder.glob("*.safetensors")}


@pytest.mark.parametrize("model", MODELS)
def test_a_family_is_copied_as_it_is_and_splits(model, tmp_path, out):
    model_type, changes = MODELS[model]
    source = tiny_folder(tmp_path / "source", model_type, **changes)
    assert converters.convert(source, out).mapping == f"hugging-face:{model_type}"
    s.assert_same(s.load(out), s.load(source))
    assert config_of(out) == config_of(source)
    assert torch.equal(logits(out), logits(source))
    plan = converters.plan(source)
    assert plan.config_origins.keys() == plan.config.keys()

    s.succeed("export", source, tmp_path / "dcp", "--tp=2")
    want = s.pretrained(source).state_dict()
    got = {name: torch.zeros_like(tensor) for name, tensor in want.items()}
    load(got, storage_reader=HuggingFaceStorageReader(str(tmp_path / "dcp")), no_dist=True)
    s.assert_same(got, want)
    s.succeed("verify", tmp_path / "dcp", "--source", source)


@pytest.mark.parametrize("layout", ["dcp", "vllm"])
@pytest.mark.parametrize(
    "name", ["maxtext-llama3.1-scanned", "maxtext-mixtral-scanned", "maxtext-qwen3-scanned-tied", "gemma2-flat"]
)
def test_an_export_splits_as_its_checkpoint_does(name, layout, tmp_path):
    checkpoint, options = s.GOLDENS / name / "checkpoint", s.golden_options(name)
    converters.convert(checkpoint, tmp_path / "whole", **options)
    converters.convert(checkpoint, tmp_path / "direct", tp=2, tp_layout=layout, **options)
    converters.convert(tmp_path / "whole", tmp_path / "again", tp=2, tp_layout=layout)
    got, want = ranks_of(tmp_path / "again"), ranks_of(tmp_path / "direct")
    assert got.keys() == want.keys()
    for file in want:
        s.assert_same(got[file], want[file])


def test_every_mirror_of_a_decoder_family_is_a_valid_mapping(tmp_path):
    decoders = [name for name in catalog.names() if mirroring.MIRRORED_PART in files.lineage(name)[-1].ancestors]
    model_types = {catalog.load(name).config.model_type for name in decoders}
    model_types = {model_type for model_type in model_types if model_type and catalog.for_hugging_face(model_type)}
    assert model_types >= {"gemma", "olmo3", *(model_type for model_type, _ in MODELS.values())}
    for model_type in model_types:
        text = s.succeed("mapping", "show", f"hugging-face:{model_type}").stdout
        assert catalog.load(s.write(tmp_path / "mirror.yaml", text)).config.is_published
    s.fail(2, ["mapping", "show", "hugging-face:phi3"], "no family can check that model_type")


def test_a_cast_changes_only_the_dtype_and_the_other_files_come_along(llama, out):
    small = ["tokenizer_config.json", "additional_chat_templates/tools.jinja", "preprocessor_config.json"]
    for name in [*small, "modeling.py"]:
        s.write(llama / name, {"file": name})
    s.succeed("export", llama, out, "--dtype=bf16")
    assert config_of(out) == config_of(llama) | {"dtype": "bfloat16", "torch_dtype": "bfloat16"}
    assert all(torch.equal(tensor, s.load(llama)[name].bfloat16()) for name, tensor in s.load(out).items())
    for name in [*small, "generation_config.json"]:
        assert (out / name).read_bytes() == (llama / name).read_bytes()
    assert not (out / "modeling.py").exists()
    s.succeed("verify", out, "--source", llama)


def test_an_old_config_is_not_brought_up_to_date(tmp_path, out):
    source = tiny_folder(tmp_path / "source", num_key_value_heads=4)
    absent = ["head_dim", "num_key_value_heads", "tie_word_embeddings", "attention_bias", "rope_parameters", "dtype"]
    edit_config(source, absent, rope_scaling={"type": "linear", "factor": 2.0}, torch_dtype="float32", my_key=1)
    edit_tensors(source, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)})
    report = converters.convert(source, out)
    assert config_of(out) == config_of(source)
    assert list(report.left_out) == ["model.layers.0.self_attn.rotary_emb.inv_freq"]
    s.pretrained(out)


def test_config_and_set_win(llama, tmp_path, out):
    s.write(llama / "vocab.json", {})
    other = s.write(tmp_path / "other/config.json", config_of(llama) | {"rms_norm_eps": 0.5}).parent
    s.succeed("export", llama, out / "file", "--config", other / "config.json", "--set=rope_theta=123")
    config = transformers.AutoConfig.from_pretrained(out / "file")
    assert (config.rms_norm_eps, config.rope_parameters["rope_theta"]) == (0.5, 123)
    assert (out / "file/vocab.json").exists()

    s.write(other / "tokenizer.json", {})
    s.succeed("export", llama, out / "folder", "--config", other)
    assert {"tokenizer.json", "generation_config.json"} <= s.contents(out / "folder").keys()
    assert not (out / "folder/vocab.json").exists()


def test_a_wrong_setting_is_refused_and_a_new_one_pointed_out(llama, out):
    s.fail(2, ["export", llama, out, "--set=rms_norm_eps=small"], "rms_norm_eps must be a positive number")
    s.fail(2, ["export", llama, out, "--set=hf_token=abc"], "looks like a secret")
    s.fail(2, ["export", llama, out, "--set=dtype=bfloat16"], "It is --dtype that casts them")
    assert "Did you mean rms_norm_eps" in s.succeed("export", llama, out, "--set=rms_norm_ep=1").stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "num_hidden_layers is 2 in the checkpoint, but 3"),
        ({"vocab_size": 90}, "vocab_size is 90 in the config, but 96"),
        ({"num_key_value_heads": 4}, "num_key_value_heads"),
        ({"attention_bias": True}, "attention_bias is true in the config, but these tensors need false"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(changes, message, llama, out):
    edit_config(llama, **changes)
    s.fail(2, ["export", llama, out], message, "--mapping hugging-face")
    s.succeed("export", llama, out, "--mapping=hugging-face")
    assert config_of(out) == config_of(llama)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"without": ["model.layers.1.mlp.up_proj.weight"]}, "nothing fills model.layers.1.mlp.up_proj.weight"),
        ({"without": [HEAD]}, "tie_word_embeddings is false in the config"),
        ({"added": {"v_head.weight": torch.ones(1, 32)}}, "no rule takes v_head.weight"),
        ({"added": {HEAD: torch.ones(96, 32, dtype=torch.int8)}}, "lm_head.weight is int8"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(edit, message, llama, out):
    edit_tensors(llama, **edit)
    s.fail(2, ["export", llama, out], message)


def test_a_silent_config_is_tied_as_its_class_is(tmp_path, out):
    for model_type in ("gemma3_text", "llama"):
        source = tiny_folder(tmp_path / model_type, model_type, tie_word_embeddings=True)
        edit_config(source, ["tie_word_embeddings"])
    s.fail(2, ["export", tmp_path / "llama", out], "tie_word_embeddings is false if the config does not say")
    s.succeed("export", tmp_path / "gemma3_text", out, "--tp=2")
    assert HEAD in s.load(out)
    assert "tie_word_embeddings" not in config_of(out)


def test_a_stored_head_that_the_config_ties(tmp_path, out):
    source = tiny_folder(tmp_path / "source", "qwen3", tie_word_embeddings=True)
    s.succeed("export", source, out / "without", "--tp=2", "--tp-layout=vllm")
    edit_tensors(source, {HEAD: -s.load(source)[EMBEDDING]})
    s.assert_same(s.exported(source, out / "whole"), s.load(source))
    s.succeed("export", source, out / "ignored", "--tp=2", "--tp-layout=vllm", "--ignore", HEAD)
    s.assert_same(s.load(out / "ignored"), s.load(out / "without"))

    for layout in ("dcp", "vllm"):
        assert "both are written" in s.succeed("export", source, out / layout, "--tp=2", "--tp-layout", layout).stderr
        assert config_of(out / layout) == config_of(source) | {"tie_word_embeddings": False}
        assert all(torch.equal(rank[HEAD], -rank[EMBEDDING]) for rank in ranks_of(out / layout).values())
        s.succeed("verify", out / layout, "--source", source)


@pytest.mark.parametrize(
    ("model_type", "changes", "reason"),
    [
        ("phi3", {}, "model_type phi3"),
        ("gpt2", {"num_key_value_heads": None}, "model_type gpt2"),
        ("llama", {"kind": "AutoModelForSequenceClassification"}, "architectures is"),
        ("qwen3_moe", MODELS["qwen3_moe"][1] | {"mlp_only_layers": [0]}, r"mlp_only_layers is \[0\]"),
    ],
)
def test_any_other_model_passes_through_and_is_not_split(model_type, changes, reason, tmp_path, out):
    source = tiny_folder(tmp_path / "source", model_type, **changes)
    assert converters.convert(source, out, format="pytorch", max_shard_size="20kB").mapping == "hugging-face"
    assert config_of(out) == config_of(source)
    assert torch.equal(logits(out), logits(source))
    s.fail(2, ["export", source, tmp_path / "split", "--tp=2"], "--tp needs", reason)


def test_fused_experts_pass_through(tmp_path, out):
    source = tmp_path / "fused"
    s.pretrained(tiny_folder(tmp_path / "source", "mixtral")).save_pretrained(source, save_original_format=False)
    s.fail(2, ["export", source, out, "--tp=2"], "experts are fused")
    s.fail(2, ["export", source, out, "--quantize=fp8"], "gate_up_proj")
    s.succeed("export", source, out, "--max-shard-size=20kB")
    assert torch.equal(logits(out), logits(source))


def test_a_cast_leaves_integers_and_a_routers_bias(llama, out):
    kept = {"model.layers.0.mlp.gate.e_score_correction_bias": torch.tensor([5.001, 5.002]), "ids": torch.arange(3)}
    edit_tensors(llama, kept)
    assert "Not cast to bfloat16" in s.succeed("export", llama, out, "--dtype=bf16", "--mapping=hugging-face").stderr
    tensors = s.load(out)
    assert tensors[HEAD].dtype == torch.bfloat16
    s.assert_same({name: tensors[name] for name in kept}, kept)
    s.succeed("verify", out, "--source", llama)


def test_a_routers_bias_may_be_widened(llama, out):
    edit_tensors(llama, {"mlp.expert_bias": torch.ones(2, dtype=torch.bfloat16)})
    assert "Not cast" not in s.succeed("export", llama, out, "--dtype=fp32", "--mapping=hugging-face").stderr
    assert s.load(out)["mlp.expert_bias"].dtype == torch.float32


def test_such_a_name_means_nothing_in_a_model_of_the_users_own(out):
    source = s.save(out / "source", {"moe.expert_bias": s.normal(4), "moe.kernel": s.normal(3, 4)})
    assert "Not cast" not in s.succeed("export", source, out / "out", "--dtype=bf16").stderr
    assert s.load(out / "out")["moe.expert_bias"].dtype == torch.bfloat16


@pytest.mark.parametrize("sign", ["hf_quant_config.json", "quantize_config.json", "compression_config"])
def test_older_signs_of_quantization_count_too(sign, llama, out):
    if sign.endswith(".json"):
        s.write(llama / sign, QUANTIZATION)
    else:
        edit_config(llama, **{sign: QUANTIZATION})
    s.fail(2, ["export", llama, out, "--dtype=bf16"], "is quantized", sign)
    assert converters.convert(llama, out).mapping == "hugging-face"
    assert config_of(out) == config_of(llama)
    assert (out / sign).exists() == (llama / sign).exists()


def test_the_layers_of_sentence_transformers_get_a_notice(llama, out):
    s.write(llama / "modules.json", "[]")
    assert "other embeddings" in s.succeed("export", llama, out).stderr


def test_a_nested_config_stays_as_it_is(llama, out):
    nested = {"model_type": "llava", "text_config": config_of(llama), "auto_map": {"AutoModel": "modeling.Model"}}
    s.write(llama / "config.json", nested)
    assert "code is never copied" in s.succeed("export", llama, out).stderr
    assert config_of(out) == nested


@pytest.mark.parametrize(
    "changes", [{"quantization_config": QUANTIZATION}, {"text_config": {"quantization_config": QUANTIZATION}}]
)
def test_a_quantized_model_is_only_copied(changes, llama, tmp_path, out):
    plain = s.write(tmp_path / "plain.json", config_of(llama))
    weight = "model.layers.0.mlp.up_proj.weight"
    edit_tensors(llama, {weight: torch.ones(48, 32, dtype=torch.int8), f"{weight}_scale": torch.ones(48, 1)})
    edit_config(llama, **changes)
    for flags in (["--dtype=bf16"], ["--dtype=bf16", "--mapping=raw"], ["--config", plain], ["--tp=2"]):
        s.fail(2, ["export", llama, out, *flags], "is quantized")
    s.fail(2, ["export", llama, out, f"--set={next(iter(changes))}=null"], "is quantized")
    s.assert_same(s.exported(llama, out, max_shard_size="20kB"), s.load(llama))
    assert config_of(out) == config_of(llama)
    s.succeed("verify", out, "--source", llama)


def test_an_export_is_skipped_until_the_folder_changes(llama, out):
    converters.convert(llama, out)
    assert converters.convert(llama, out, skip_existing=True).skipped
    s.write(llama / "tokenizer_config.json", {})
    assert not converters.convert(llama, out, skip_existing=True, overwrite=True).skipped


def test_inspect_names_the_mapping(llama):
    assert "Mappings that fit: hugging-face:llama" in s.succeed("inspect", llama).stdout


def test_a_key_of_a_section_is_pointed_to_that_section(llama, out):
    s.write(llama / "config.json", {"model_type": "llava", "text_config": config_of(llama)})
    for key in ("max_position_embeddings", "rope_theta", "rope_parameters.rope_theta"):
        s.fail(2, ["export", llama, out, f"--set={key}=99"], f"Give text_config.{key}")
    settings = ["--set=text_config.max_position_embeddings=99", "--set=eos_token_id=2", "--set=text_config.head_din=8"]
    notices = s.succeed("export", llama, out, *settings).stderr
    assert "Did you mean text_config.eos_token_id" in notices
    assert "Did you mean text_config.head_dim" in notices
    assert transformers.AutoConfig.from_pretrained(out).text_config.max_position_embeddings == 99


def test_a_number_gets_the_type_that_transformers_wants(llama, out):
    edit_config(llama, max_position_embeddings=512.0, rms_norm_eps="1e-06")
    s.fail(2, ["export", llama, out], "rms_norm_eps must be a positive number", "--set rms_norm_eps=")
    s.succeed("export", llama, out, "--set=rms_norm_eps=1e-06")
    assert s.pretrained(out).config.max_position_embeddings == 512


def test_a_byte_order_mark_is_dropped_from_a_tokenizer(llama, out):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(llama)
    for file in llama.glob("*.json"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    s.succeed("export", llama, out)
    assert transformers.AutoTokenizer.from_pretrained(out).encode("b") == [1]
    s.succeed("verify", out, "--source", llama)


def test_a_tied_folder_that_stores_only_its_head(tmp_path, out):
    source = tiny_folder(tmp_path / "source", tie_word_embeddings=True)
    want = logits(source).clone()
    edit_tensors(source, {HEAD: s.load(source)[EMBEDDING]}, without=[EMBEDDING])
    s.fail(2, ["export", source, out, "--tp=2"], "stored only as lm_head.weight")
    s.fail(2, ["export", source, out, "--format=gguf"], "stored only as lm_head.weight", "save_pretrained")
    s.fail(2, ["export", source, out, "--set=tie_word_embeddings=false"], f"{EMBEDDING} is missing")
    s.succeed("export", source, out)
    assert torch.equal(logits(out), want)


def test_a_text_config_for_a_multimodal_folder_is_refused_with_the_fix(llama, tmp_path, out):
    text = s.write(tmp_path / "text.json", config_of(llama))
    tensors = s.load(llama)
    edit_tensors(llama, {f"language_model.{name}": tensor for name, tensor in tensors.items()}, without=tensors)
    s.write(llama / "config.json", {"model_type": "llava", "text_config": config_of(llama)})
    s.fail(2, ["export", llama, out, "--config", text], "Leave out --config", "--set text_config.KEY=VALUE")
