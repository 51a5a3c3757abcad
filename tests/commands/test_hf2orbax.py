import numpy as np
import pytest
import support as s
from safetensors.torch import save_file

import converters

MAXTEXT = sorted(folder.name for folder in s.GOLDENS.glob("maxtext-*"))


@pytest.mark.parametrize("name", MAXTEXT)
def test_maxtext_survives_the_round_trip(name, out):
    options = s.golden_options(name)
    mapping = options["mapping"]
    first = s.exported(s.GOLDENS / name / "checkpoint", out / "hf", **options)
    s.succeed("hf2orbax", out / "hf", out / "back", "--mapping", mapping)
    back = {key.removeprefix("params.params."): values for key, values in s.restore(out / "back/0/items").items()}
    if "unscanned" in name:
        assert any(key.startswith("decoder.layers.") for key in back)
        back, original = s.exported(out / "back", out / "again", mapping=mapping, config=out / "hf"), first
    else:
        original = s.golden_weights(name)
    assert back.keys() == original.keys()
    for key, values in original.items():
        np.testing.assert_allclose(
            back[key], values, rtol=3e-7, atol=1.2e-7 * ("norm" in key), err_msg=key, strict=True
        )


def test_a_model_saved_by_transformers_becomes_nnx(tmp_path, out):
    converters.convert(s.LLAMA_RUN, tmp_path / "ours", config=s.LLAMA_CONFIG)
    s.pretrained(tmp_path / "ours").save_pretrained(tmp_path / "theirs", max_shard_size="50KB")
    arguments = ["hf2orbax", tmp_path / "theirs", out, "--mapping=nnx-llama"]
    s.succeed(*arguments, "--dtype=bf16")
    s.fail(4, arguments, "--overwrite")
    s.succeed(*arguments, "--overwrite")
    s.assert_same(s.restore(out), s.llama_arrays())


def test_a_trained_checkpoint_is_never_replaced(tmp_path, out):
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG)
    trained = s.save(tmp_path / "trained", {"w": s.normal(2)})
    s.fail(4, ["hf2orbax", out, trained, "--mapping=nnx-llama", "--overwrite"], "never replaced")


@pytest.mark.parametrize(
    ("mapping", "message"),
    [("flax", "wildcards"), ("t5x", "no `reverse` section"), ("maxtext-qwen3", "model_type|q_norm")],
)
def test_what_cannot_be_reversed_says_why(mapping, message, out):
    converters.convert(s.LLAMA_RUN, out / "hf", config=s.LLAMA_CONFIG)
    s.fail(2, ["hf2orbax", out / "hf", out / "back", "--mapping", mapping], message)
    assert not (out / "back").exists()


def test_a_tied_head_is_dropped_only_if_it_is_a_copy(tmp_path, out):
    converters.convert(s.LLAMA_RUN, tmp_path / "ours", config=s.LLAMA_CONFIG)
    tensors = s.load(tmp_path / "ours")
    s.write(tmp_path / "hf/config.json", s.read_json(tmp_path / "ours/config.json") | {"tie_word_embeddings": True})
    arguments = ["hf2orbax", tmp_path / "hf", out, "--mapping=nnx-llama"]
    save_file(tensors, tmp_path / "hf/model.safetensors")
    s.fail(2, arguments, "ties lm_head.weight .* but they differ")

    copies = {"lm_head.weight": "model.embed_tokens.weight", "model.rotary_emb.inv_freq": "model.norm.weight"}
    save_file(tensors | {k: tensors[v].clone() for k, v in copies.items()}, tmp_path / "hf/model.safetensors")
    s.fail(2, arguments, "no rule gives model.rotary_emb.inv_freq.*--ignore")
    s.succeed(*arguments, "--ignore=*inv_freq")
    s.assert_same(s.restore(out), {key: v for key, v in s.llama_arrays().items() if "lm_head" not in key})


def test_the_library_goes_back_too(tmp_path, out):
    converters.convert(s.LLAMA_RUN, tmp_path / "hf", config=s.LLAMA_CONFIG)
    with pytest.raises(converters.UsageError, match="needs --mapping"):
        converters.hf2orbax(tmp_path / "hf", out)
    assert converters.hf2orbax(tmp_path / "hf", out, mapping="nnx-llama").mapping == "nnx-llama"
    s.assert_same(s.restore(out), s.llama_arrays())


def test_notices_are_shown_on_the_way_back(out):
    converters.convert(
        s.GOLDENS / "maxtext-llama-scanned/checkpoint",
        out / "hf",
        mapping="maxtext-llama",
        config=s.GOLDENS / "maxtext-llama-scanned/config.json",
    )
    arguments = ["hf2orbax", out / "hf", out / "back", "--mapping=maxtext-llama3.1"]
    assert "rope_scaling" in s.succeed(*arguments).stderr
