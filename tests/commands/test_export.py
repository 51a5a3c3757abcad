"""The main job, on the example Llama."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import support as s
import torch

import converters

EXPORT = ["orbax2hf", s.LLAMA_RUN]
CONFIG = s.read_json(s.LLAMA_CONFIG)


@pytest.mark.parametrize("path", ["", "1000", "1000/default"])
def test_logits_are_those_of_jax(path, out):
    assert "nnx-llama" in s.succeed("orbax2hf", s.LLAMA_RUN / path, out, "--config", s.LLAMA_CONFIG).stdout
    assert s.logit_error(out, s.LLAMA / "logits.npz") < 1e-5
    assert s.read_json(out / "conversion.json")["source"]["step"] == "1000"


def test_a_destination_named_like_a_gguf_file_is_told_of_the_format(out):
    report = converters.convert(s.LLAMA_RUN, out / "model.gguf", config=CONFIG)
    assert any("give --format gguf" in notice for notice in report.notices)


def test_the_manifest_has_no_path_of_this_machine(tmp_path, out):
    mapping = s.write(tmp_path / "mine.yaml", "version: 1\nextends: nnx-llama\n")
    config = s.write(tmp_path / "config.json", CONFIG | {"_name_or_path": str(tmp_path)})
    converters.convert(s.LLAMA_RUN, out, config=config, mapping=mapping)
    for name in ("conversion.json", "config.json"):
        assert str(tmp_path) not in (out / name).read_text()
        assert str(s.ROOT) not in (out / name).read_text()


@pytest.mark.parametrize(("dtype", "kind"), [("bf16", torch.bfloat16), ("float16", torch.float16)])
def test_casts_round_as_torch_does_and_shards_have_an_index(dtype, kind, out):
    converters.convert(s.LLAMA_RUN, out / "whole", config=CONFIG)
    converters.convert(s.LLAMA_RUN, out / "cast", config=CONFIG, dtype=dtype, max_shard_size="20kB")
    index = s.read_json(out / "cast/model.safetensors.index.json")
    for name, tensor in s.load(out / "whole").items():
        assert torch.equal(s.load(out / "cast", index["weight_map"][name])[name], tensor.to(kind))
    assert len(set(index["weight_map"].values())) > 3
    assert s.read_json(out / "cast/config.json")["torch_dtype"] == str(kind).removeprefix("torch.")


def test_integers_and_narrow_floats_are_never_cast(out):
    source = s.FORMATS / "tf_2.22.0_dtypes"
    converters.convert(source, out, mapping="raw", dtype="bf16", ignore=["*int4", "complex128"])
    kinds = {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in s.load(out).items()}
    assert {name for name, kind in kinds.items() if name != kind} == {"float16", "float32", "float64", "empty"}


def test_pytorch_files_hold_every_dtype_that_torch_has(out):
    source, options = s.FORMATS / "tf_2.22.0_dtypes", {"mapping": "raw", "ignore": "*int4"}
    converters.convert(source, out, format="pytorch", **options)
    assert zipfile.ZipFile(out / "pytorch_model.bin").testzip() is None
    for mmap in (False, True):
        loaded = torch.load(out / "pytorch_model.bin", weights_only=True, mmap=mmap)
        assert len(loaded) == 18
        for name, tensor in loaded.items():
            array = converters.open_checkpoint(source)[name]
            assert (str(tensor.dtype), tensor.shape) == (f"torch.{array.dtype}", array.shape)
            assert not tensor.numel() or tensor.flatten().view(torch.uint8).numpy().tobytes() == array.read().tobytes()
            assert tensor.data_ptr() % 64 == 0


def test_transformers_loads_pytorch_shards(out):
    converters.convert(s.LLAMA_RUN, out, config=CONFIG, format="pytorch", max_shard_size=50_000)
    assert (out / "pytorch_model.bin.index.json").exists()
    assert s.logit_error(out, s.LLAMA / "logits.npz") < 1e-5


def test_all_that_is_missing_is_named_at_once(out):
    result = s.fail(
        2, [*EXPORT, out], "num_attention_heads or head_dim", "rope_theta", "rms_norm_eps", "max_position_em"
    )
    assert result.stderr.count("\n  - ") == 4


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hidden_size=48", "hidden_size is 48 in the config, but 40 in"),
        (
            "num_hidden_layers=2",
            "num_hidden_layers is 2 in the config, but 3|num_hidden_layers is 3 in the checkpoint, but 2",
        ),
        ("num_attention_heads=5", "num_attention_heads is 5"),
        ("head_dim=16", "head_dim is 16"),
        ("vocab_size=90", "vocab_size"),
        ("tie_word_embeddings=true", "tie_word_embeddings is true"),
        ("model_type=qwen2", "model_type"),
        ("rope_theta=high", "rope_theta must be a positive number"),
        ("max_position_embeddings=1.5", "whole number"),
    ],
)
def test_a_contradicting_config_is_refused(setting, message, out):
    s.fail(2, [*EXPORT, out, "--config", s.LLAMA_CONFIG, "--set", setting], message)


def test_head_dim_serves_instead_of_the_head_count():
    config = {key: value for key, value in CONFIG.items() if key != "num_attention_heads"}
    planned = converters.plan(s.LLAMA_RUN, config=config, set=["head_dim=8"])
    assert planned.config == converters.plan(s.LLAMA_RUN, config=CONFIG).config
    assert (planned.config["num_attention_heads"], planned.config["num_key_value_heads"]) == (4, 2)


def test_a_config_saved_by_transformers_5_keeps_its_rope_for_version_4(tmp_path):
    import transformers

    scaling = {"rope_type": "linear", "factor": 2.0}
    config = dict(converters.plan(s.LLAMA_RUN, config=CONFIG).config) | {"rope_scaling": dict(scaling)}
    transformers.LlamaConfig.from_dict(config).save_pretrained(tmp_path)
    assert "rope_theta" not in s.read_json(tmp_path / "config.json")
    written = converters.plan(s.LLAMA_RUN, config=tmp_path, set={"rope_theta": 7}).config
    assert (written["rope_theta"], written["rope_scaling"], "rope_parameters" in written) == (7, scaling, False)


def test_tied_head(tmp_path, out):
    arrays = s.llama_arrays()
    del arrays["lm_head.kernel.value"]
    converters.convert(s.save(tmp_path / "ckpt", arrays), out, config=CONFIG)
    assert "lm_head.weight" not in s.load(out)
    np.testing.assert_array_equal(s.pretrained(out).lm_head.weight, arrays["embed_tokens.embedding.value"])


def test_an_ignored_head_is_not_taken_for_a_tied_one(out):
    s.fail(2, [*EXPORT, out, "--config", s.LLAMA_CONFIG, "--ignore=lm_head*"], "tie_word_embeddings is missing")


def test_tokenizer_and_templates_come_from_a_config_folder(tmp_path, out):
    names = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"]
    for name in [*names, "model.safetensors", "modeling_evil.py"]:
        s.write(tmp_path / "model" / name, name)
    s.write(tmp_path / "model/config.json", CONFIG)
    converters.convert(s.LLAMA_RUN, out, config=tmp_path / "model")
    assert sorted(s.contents(out)) == sorted([*names, "config.json", "conversion.json", "model.safetensors"])
    assert all((out / name).read_text() == name for name in names)


def test_config_and_tokenizer_by_hub_id(tmp_path, out):
    repository, commit = tmp_path / "cache/models--org--tiny", "a" * 40
    s.write(repository / "refs/main", commit)
    s.write(repository / f"snapshots/{commit}/config.json", CONFIG)
    (repository / f"snapshots/{commit}/tokenizer.json").symlink_to(s.write(repository / "blobs/1", "{}"))
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    for name, status in (("org/absent", 2), ("org/tiny", 0)):
        done = subprocess.run([*s.COMMAND, *EXPORT, out, "--config", name], env=environment, capture_output=True)
        assert done.returncode == status, done.stderr
    assert (out / "tokenizer.json").read_text() == "{}"
    assert not (out / "tokenizer.json").is_symlink()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding, tmp_path):
    config, mapping = tmp_path / "config.json", tmp_path / "llama.YAML"
    config.write_text(s.LLAMA_CONFIG.read_text(), encoding, newline="\r\n")
    mapping.write_text(s.succeed("mapping", "show", "nnx-llama").stdout, encoding, newline="\r\n")
    windows, clean = (
        converters.plan(s.LLAMA_RUN, config=config, mapping=mapping),
        converters.plan(s.LLAMA_RUN, config=CONFIG),
    )
    assert (windows.files, windows.config) == (clean.files, clean.config)


def test_dry_run_shows_the_plan_and_writes_nothing(tmp_path):
    golden = s.GOLDENS / "maxtext-qwen3-scanned-tied"
    arguments = ["orbax2hf", golden / "checkpoint", tmp_path / "a/b", "--config", golden / "config.json", "--dry-run"]
    text = s.succeed(*arguments).stdout
    assert "model.layers.{0..2}.self_attn.q_proj.weight" in text
    assert "training state" in text
    assert json.loads(s.succeed(*arguments, "--json").stdout)["bytes"] > 0
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_its_notices_last(out):
    command = [*s.COMMAND, "orbax2hf", s.LLAMA_RUN, out, "--config", s.LLAMA_CONFIG, "--dry-run"]
    text = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    notices = text[text.index("note: ") :].splitlines()
    assert text.startswith("Step 1000")
    assert all(line.startswith("note: ") for line in notices)


def test_the_library_is_silent_and_imports_no_framework(out):
    program = (
        "import sys, converters\n"
        "converters.verify(converters.convert(*sys.argv[1:3], config=sys.argv[3]).destination)\n"
        "assert not {'jax', 'torch', 'tensorflow', 'transformers', 'orbax', 'ray', 'boto3'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, s.LLAMA_RUN, out, s.LLAMA_CONFIG], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_help_imports_no_numpy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *s.COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "orbax2hf" in done.stdout
    assert "numpy" not in done.stderr


def test_shell_completion_is_valid_bash():
    script = s.succeed("--completion", "bash").stdout
    assert "--max-shard-size" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
