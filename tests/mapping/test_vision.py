"""ViT, SigLIP and Gemma 3 with images: the training code's own outputs, and a Flax model for the other forms."""

import json
import lzma
import re

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
import support as s
import torch
from flax.traverse_util import flatten_dict, unflatten_dict

import converters

CASES = s.DATA / "vision"
GEMMA = CASES / "maxtext-gemma3-vision-scanned"
WIDTH, PATCH, SIDE = 16, 4, 3
# Two pixels lie outside the last whole patch.
IMAGES = s.normal(2, SIDE * PATCH + 2, SIDE * PATCH + 2, 3)
IMAGE_SIZE = {"image_size": IMAGES.shape[1]}


def source_of(name):
    return CASES / name / s.read_json(CASES / name / "case.json").get("source", "checkpoint")


def arrays_of(name):
    return dict(np.load(source_of(name)))


def maxtext_weights(case):
    arrays = converters.open_checkpoint(case / "checkpoint")
    return {name.removeprefix("params.params."): arrays[name].read() for name in arrays if name.startswith("params.")}


def npz(folder, arrays, prefix=""):
    np.savez(folder / "model.npz", **{prefix + name: array for name, array in arrays.items()})
    return folder / "model.npz"


def assert_golden(name, out, source=None, **options):
    report = converters.convert(source or source_of(name), out, **options)
    output = s.read_json(CASES / name / "case.json")["output"]
    assert s.logit_error(out, CASES / name / "golden.npz", output) < 1e-5
    return report


def notices(report):
    return " ".join(report.notices)


@pytest.mark.parametrize("name", sorted(folder.name for folder in CASES.iterdir()))
def test_outputs_match_the_training_code(name, out):
    """The mapping is detected, and only Gemma needs a config."""
    config = CASES / name / "config.json" if "gemma" in name else None
    report = assert_golden(name, out, config=config)
    assert f"Detected the mapping {s.read_json(CASES / name / 'case.json')['mapping']}." in report.notices
    s.succeed("verify", out, "--source", source_of(name))


def test_the_state_of_a_flax_optimizer(tmp_path, out):
    arrays = arrays_of("vit-pre-linen")
    state = {f"state/param_states/{name}/grad_ema": array for name, array in arrays.items()}
    tree = {f"target/{name}": array for name, array in arrays.items()} | state | {"state/step": np.int32(7)}
    assert_golden("vit-pre-linen", out, npz(tmp_path, tree, "opt/"))


@pytest.mark.parametrize("accumulator", [np.float32, jax.numpy.bfloat16])
def test_the_tuple_of_the_fine_tuning_script(accumulator, tmp_path, out):
    import optax
    from flax import serialization

    params = unflatten_dict(arrays_of("vit-pre-linen"), sep="/")
    sgd = optax.sgd(optax.constant_schedule(0.1), momentum=0.9, accumulator_dtype=accumulator)
    optimizer = optax.chain(optax.clip_by_global_norm(1), sgd)
    (tmp_path / "checkpoint_5").write_bytes(serialization.to_bytes((params, optimizer.init(params), 5)))
    assert_golden("vit-pre-linen", out, tmp_path / "checkpoint_5")


class MlpBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.gelu(nn.Dense(20)(x))
        return nn.Dense(WIDTH)(hidden)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return x + MlpBlock()(nn.LayerNorm()(x))


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.LayerNorm(name="encoder_norm")(Block(name="encoderblock_0")(x))


def sincos2d():
    waves = 10_000 ** -(np.arange(WIDTH // 4) / (WIDTH // 4 - 1))
    corners = [(row * waves, column * waves) for row in range(SIDE) for column in range(SIDE)]
    return np.array([np.concatenate([np.sin(x), np.cos(x), np.sin(y), np.cos(y)]) for y, x in corners])


class Model(nn.Module):
    """Has big_vision's names and order of steps."""

    pooling: str
    posemb: str = "learn"
    pre_logits: bool = False
    classes: int = 0

    @nn.compact
    def __call__(self, images):
        x = nn.Conv(WIDTH, (PATCH, PATCH), PATCH, "VALID", name="embedding")(images).reshape(len(images), -1, WIDTH)
        is_learned = self.posemb == "learn"
        x += self.param("pos_embedding", nn.zeros, (1, SIDE * SIDE, WIDTH)) if is_learned else sincos2d()
        if self.pooling == "tok":
            token = self.param("cls", nn.zeros, (1, 1, WIDTH))
            x = jax.numpy.concatenate([token.repeat(len(x), 0), x], 1)
        x = Encoder(name="Transformer")(x)
        outputs = {"last_hidden_state": x}
        x = x[:, 0] if self.pooling == "tok" else x.mean(1)
        if self.pre_logits:
            x = outputs["pooler_output"] = nn.tanh(nn.Dense(10, name="pre_logits")(x))
        if self.classes:
            outputs["logits"] = nn.Dense(self.classes, name="head")(x)
        return outputs


def trained(model):
    """Random arrays for the model, and its outputs with them."""
    shapes = flatten_dict(jax.eval_shape(model.init, jax.random.key(0), IMAGES)["params"], sep="/")
    arrays = {name: s.normal(*array.shape, seed=seed) for seed, (name, array) in enumerate(shapes.items())}
    return arrays, jax.jit(model.apply)({"params": unflatten_dict(arrays, sep="/")}, IMAGES)


def assert_output(out, name, outputs, model=None):
    got = (model or s.pretrained(out))(pixel_values=torch.tensor(IMAGES).permute(0, 3, 1, 2))
    assert s.error(got[name], outputs[name]) < 1e-5


@pytest.mark.parametrize(
    ("model", "output", "notice"),
    [
        (Model("tok", "sincos2d", classes=5), "logits", "Assumed posemb=sincos2d"),
        (Model("tok", pre_logits=True, classes=5), "pooler_output", r"Left out head.*this is a ViTModel"),
        (Model("gap"), "last_hidden_state", ""),
        (Model("gap", "sincos2d", classes=5), "logits", 'pool_type="gap"'),
    ],
    ids=["tok-sincos2d", "tok-pre_logits", "gap", "gap-sincos2d-head"],
)
def test_big_visions_forms(model, output, notice, tmp_path, out):
    arrays, outputs = trained(model)
    size = {"vision_config": IMAGE_SIZE} if model.pooling == "gap" and model.classes else IMAGE_SIZE
    report = converters.convert(npz(tmp_path, arrays), out, mapping="big-vision-vit", set=size)
    assert_output(out, output, outputs)
    assert re.search(notice, notices(report))
    s.succeed("verify", out, "--source", tmp_path / "model.npz")


def test_a_class_token_without_a_head(tmp_path, out):
    import transformers

    arrays, outputs = trained(Model("tok"))
    assert "add_pooling_layer=False" in notices(converters.convert(npz(tmp_path, arrays), out, set=IMAGE_SIZE))
    model = transformers.ViTModel.from_pretrained(out, add_pooling_layer=False).requires_grad_(False)
    assert_output(out, "last_hidden_state", outputs, model)


def test_layers_behind_gap_are_left_out_only_on_purpose(tmp_path, out):
    arrays, outputs = trained(Model("gap", "sincos2d", pre_logits=True, classes=5))
    command = ["export", npz(tmp_path, arrays, "params/"), out, "--mapping", "big-vision-vit"]
    stop = s.fail(2, command, "--ignore 'head' --ignore 'pre_logits'", "--set image_size=")
    assert stop.stderr.count("image_size=") == 1
    s.succeed(*command, "--ignore", "head", "--ignore", "pre_logits", "--set", "image_size=14")
    assert_output(out, "last_hidden_state", outputs)


def test_the_pooling_before_a_head_is_never_guessed(tmp_path, out):
    source = npz(tmp_path, trained(Model("gap", classes=5))[0])
    s.fail(2, ["export", source, out], "pool_type is missing")
    s.fail(2, ["export", source, out, "--set", "pool_type=first"], "pool_type")
    config = s.write(tmp_path / "config.json", {"model_type": "siglip_vision_model"})
    s.fail(2, ["export", source, out, "--mapping", "big-vision-vit", "--config", config], r"--ignore '\*head'")


def test_a_classifiers_config_does_not_fit_pre_logits(tmp_path, out):
    arrays = arrays_of("vit-pre-linen") | {"pre_logits/kernel": s.normal(30, 30), "pre_logits/bias": s.normal(30)}
    config = CASES / "vit-pre-linen/config.json"
    s.fail(2, ["export", npz(tmp_path, arrays), out, "--config", config], "no place for pre_logits")


def test_a_table_that_has_the_class_row_already(tmp_path, out):
    name = "big-vision-vit-scanned"
    arrays = {key: array for key, array in arrays_of(name).items() if key.startswith("params/")}
    row = s.normal(1, 1, 24)
    arrays["params/cls"] = arrays["params/cls"] - row
    arrays["params/Transformer/pos_embedding"] = np.concatenate([row, arrays.pop("params/pos_embedding")], 1)
    assert_golden(name, out, npz(tmp_path, arrays))


def test_an_image_size_with_other_patches_is_refused(out):
    s.fail(2, ["export", source_of("vit-pre-linen"), out, "--set", "image_size=16"], "image_size is 16.* needs 12")


def test_siglip_without_a_bias(tmp_path, out):
    arrays = arrays_of("siglip-scanned")
    del arrays["b"]
    report = converters.convert(npz(tmp_path, arrays), out)
    assert "logit_bias of 0" in notices(report)
    assert s.pretrained(out).logit_bias.tolist() == [0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"img/head/kernel": s.normal(30, 30)}, "a projection that SiglipModel has no place for"),
        ({"txt/Encoder_0/pos_embedding": s.normal(1, 11, 24)}, "a second table of positions"),
        ({"txt/head/kernel": s.normal(24, 8), "txt/head/bias": s.normal(8)}, "30 in .* and 8 in the projection_size"),
    ],
    ids=["head", "table", "width"],
)
def test_what_siglip_cannot_hold(changes, message, tmp_path, out):
    s.fail(2, ["export", npz(tmp_path, arrays_of("siglip-scanned") | changes), out, "--mapping", "siglip"], message)


def test_siglip_needs_attention_pooling(tmp_path, out):
    arrays = {name: array for name, array in arrays_of("siglip-scanned").items() if "MAPHead" not in name}
    s.fail(2, ["export", npz(tmp_path, arrays), out], "no MAPHead_0")


def test_a_text_config_gives_the_text_model_alone(tmp_path, out):
    config = s.write(tmp_path / "config.json", s.read_json(GEMMA / "config.json")["text_config"])
    report = converters.convert(GEMMA / "checkpoint", out / "text", config=config)
    assert re.search("Detected the mapping maxtext-gemma3[.].* Left out .*a vision tower", notices(report))
    whole = s.exported(GEMMA / "checkpoint", out / "whole", config=GEMMA / "config.json")
    text = {name.removeprefix("language_model."): v for name, v in whole.items() if name.startswith("language_model.")}
    s.assert_same(s.load(out / "text"), text)


def test_a_multimodal_config_keeps_the_tower_from_being_dropped(out):
    command = ["export", GEMMA / "checkpoint", out, "--mapping", "maxtext-gemma3", "--config", GEMMA / "config.json"]
    s.fail(2, command, "config is that of a multimodal model.*--ignore 'vision_encoder'")
    s.succeed(*command, "--ignore", "vision_encoder")


@pytest.mark.parametrize(
    ("mapping", "tower"),
    [
        (
            "gemma3",
            ["SigLiPFromPatches_0/siglip_encoder/pos_embedding", "transformer/embedder/mm_input_projection/w"],
        ),
        ("tunix-gemma3", ["vision_encoder/siglip_encoder/embedding/kernel", "embedder/mm_soft_embedding_norm/scale"]),
    ],
)
def test_the_towers_of_other_libraries(mapping, tower, tmp_path, out):
    cases = [file for file in sorted(s.DATA.glob("*/*/case.json")) if s.read_json(file).get("mapping") == mapping]
    folder = next(file.parent for file in cases if "lora" not in file.parent.name)
    options = {"mapping": mapping, "config": folder / "config.json"}
    arrays = {name: array.read() for name, array in converters.open_checkpoint(folder / "checkpoint").items()}
    flat = {name.replace(".", "/").removesuffix("/value").removeprefix("params/"): v for name, v in arrays.items()}
    report = converters.convert(npz(tmp_path, flat | dict.fromkeys(tower, s.normal(3, 2))), out / "multi", **options)
    assert "a vision tower" in notices(report)
    s.assert_same(s.load(out / "multi"), s.exported(folder / "checkpoint", out / "text", **options))


def test_gemma_with_images_takes_the_config_that_transformers_saves(tmp_path, out):
    import transformers

    transformers.AutoConfig.from_pretrained(GEMMA).save_pretrained(tmp_path / "saved")
    assert "rope_parameters" in json.dumps(s.read_json(tmp_path / "saved/config.json"))
    assert_golden(GEMMA.name, out, config=tmp_path / "saved")


@pytest.mark.parametrize("name", ["siglip-scanned", "vit-pre-linen"])
def test_the_config_that_transformers_saves(name, tmp_path, out):
    import transformers

    transformers.AutoConfig.from_pretrained(CASES / name).save_pretrained(tmp_path / "saved")
    assert "Left out" not in notices(assert_golden(name, out, config=tmp_path / "saved"))


def test_gemma_with_images_splits_its_text_model(out):
    options = {"config": GEMMA / "config.json", "tp": 2}
    assert_golden(GEMMA.name, out, **options)
    s.succeed("verify", out, "--source", GEMMA / "checkpoint")
    shapes = {name: tuple(tensor.shape) for name, tensor in s.load(out, "**/*.safetensors").items()}
    assert shapes["model.language_model.layers.0.self_attn.q_proj.weight"] == (16, 24)
    assert shapes["lm_head.weight"] == (26, 24)
    assert shapes["model.vision_tower.encoder.layers.0.self_attn.q_proj.weight"] == (12, 12)
    with pytest.raises(converters.UsageError, match=r"no vllm layout for .*: vLLM"):
        converters.plan(GEMMA / "checkpoint", tp_layout="vllm", **options)


def test_gemma_with_images_and_an_untied_head(tmp_path, out):
    weights = maxtext_weights(GEMMA)
    table = weights["token_embedder.embedding"]
    weights["decoder.logits_dense.kernel"] = -table.T / np.sqrt(np.float32(table.shape[1]))
    untied = {"tie_word_embeddings": False, "text_config.tie_word_embeddings": False}
    converters.convert(npz(tmp_path, weights), out, config=GEMMA / "config.json", set=untied)
    golden = dict(np.load(GEMMA / "golden.npz"))
    assert s.logit_error(out, npz(tmp_path, golden | {"logits": -golden["logits"]})) < 1e-5


def test_gemma_with_images_cannot_cap_its_logits(out):
    command = ["export", GEMMA / "checkpoint", out, "--config", GEMMA / "config.json"]
    s.fail(2, [*command, "--set", "text_config.final_logit_softcapping=30"], "does not cap its logits")


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("sliding_window", r"Give text_config\.sliding_window$"),
        ("hidden_size", r"Give text_config\.hidden_size or vision_config\.hidden_size$"),
    ],
)
def test_a_setting_of_a_component_is_pointed_to_its_place(key, advice, out):
    s.fail(2, ["export", GEMMA / "checkpoint", out, "--config", GEMMA / "config.json", f"--set={key}=8"], advice)


def test_gemma_with_images_from_the_runs_settings(out):
    assert_golden(GEMMA.name, out, train_config=GEMMA / "run.yml")


def test_gemma_with_images_merges_lora(tmp_path, out):
    kernel = "decoder.layers_remainder.layers_0.mlp.wo.kernel"
    weights, a, b = maxtext_weights(GEMMA), s.normal(36, 2), s.normal(2, 24)
    weights |= {kernel: weights[kernel] - a @ b, f"{kernel}_lora_a": a, f"{kernel}_lora_b": b}
    source, options = npz(tmp_path, weights), {"config": GEMMA / "config.json", "lora_scale": 1}
    assert_golden(GEMMA.name, out, source, lora="merge", **options)


@pytest.mark.parametrize(
    "case", ["maxtext-weights/gemma4-moe", "maxtext-weights/llama4", "maxtext-layers/qwen3.5-dense-unscanned"]
)
def test_maxtexts_other_text_models_leave_their_towers_out(case, tmp_path):
    packed = s.DATA / case / "weights.safetensors.xz"
    weights = (
        safetensors.numpy.load(lzma.decompress(packed.read_bytes()))
        if packed.exists()
        else maxtext_weights(s.DATA / case)
    )
    weights = {name.removeprefix("params.params."): array for name, array in weights.items()}
    tower = {"vision_encoder.Projector_0.kernel": s.normal(3, 2)}
    plan = converters.plan(npz(tmp_path, weights | tower), config=s.DATA / case / "config.json")
    assert plan.left_out.keys() == tower.keys()
    assert "a vision tower" in notices(plan)
