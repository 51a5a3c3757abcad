"""The generic mappings, wrappers, training state and moving averages."""

import re

import flax.linen as nn
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import support as s
import torch
from flax import nnx
from flax.training.train_state import TrainState
from torch.nn import functional

import converters

W = s.normal(2, 3)
STEP = np.array(5, np.int32)


def attend(state, name, output, x, heads):
    def linear(module, value):
        return functional.linear(value, state[f"{name}.{module}.weight"], state[f"{name}.{module}.bias"])

    q, k, v = (linear(module, x).unflatten(-1, (heads, -1)).transpose(1, 2) for module in ("query", "key", "value"))
    return linear(output, functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def batch_norm(state, name, x, eps):
    statistics = (state[f"{name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
    return functional.batch_norm(x, *statistics, eps=eps)


class Net(nn.Module):
    @nn.compact
    def __call__(self, image):
        x = nn.BatchNorm(use_running_average=True, name="bn")(nn.Conv(6, (3, 2), padding="VALID", name="conv")(image))
        x = nn.Conv(8, (3,), padding="VALID", name="mix")(x.reshape(len(x), -1, 6))
        return nn.Dense(5, name="head")(nn.MultiHeadDotProductAttention(2, name="attention")(x))


def test_a_linen_train_state_runs_in_torch(tmp_path, out):
    image = s.normal(2, 6, 5, 3)
    variables = jax.tree.map(lambda v: abs(s.normal(*v.shape)) + 0.1, Net().init(jax.random.key(0), image))
    state = TrainState.create(apply_fn=None, params=variables["params"], tx=optax.adamw(0.1))
    tree = {"state": state.replace(params=variables), "rng": jax.random.key(1), "epoch": 3}
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", tree)
    notices = s.succeed("orbax2hf", tmp_path / "ckpt", out).stderr
    assert "Assumed a 3-D kernel is a 1-D convolution, not attention heads or stacked layers: mix.kernel" in notices
    w = s.load(out)
    assert len(w) == len(jax.tree.leaves(variables))
    x = batch_norm(
        w, "bn", functional.conv2d(torch.tensor(image).permute(0, 3, 1, 2), w["conv.weight"], w["conv.bias"]), 1e-5
    )
    x = attend(w, "attention", "out", functional.conv1d(x.flatten(2), w["mix.weight"], w["mix.bias"]).mT, heads=2)
    assert s.error(functional.linear(x, w["head.weight"], w["head.bias"]), Net().apply(variables, image)) < 1e-5


def test_an_nnx_model_with_its_optimizer_and_random_streams(tmp_path, out):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Dropout(0.1, rngs=rngs), nnx.BatchNorm(3, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", {"model": nnx.state(model), "optimizer": nnx.state(optimizer)})
    got = s.exported(tmp_path / "ckpt", out)
    norm = {f"layers.2.{key}" for key in ("weight", "bias", "running_mean", "running_var")}
    assert set(got) == {"layers.0.weight", "layers.0.bias", *norm}
    np.testing.assert_array_equal(got["layers.0.weight"], model.layers[0].kernel[...].T)


@pytest.mark.parametrize(
    ("stored", "kept"),
    [
        (["params.params.a.w", "step", "opt_state.0.mu.a.w"], ["a.w"]),
        (["base.a.w.value", "base.b.value.value"], ["a.w", "b.value"]),
        (["base.w", "head.w"], ["base.w", "head.w"]),
        (
            ["attn.value", "attn.key", "step_embed.w", "adam_head.w"],
            ["attn.value", "attn.key", "step_embed.w", "adam_head.w"],
        ),
        (["params.step.w", "params.optimizer.w", "params.rng"], ["step.w", "optimizer.w", "rng"]),
        (["opt.decoder.w", "head.w"], ["opt.decoder.w", "head.w"]),
        (["online.w", "target.w"], ["online.w", "target.w"]),
        (["params.w", "cache.k"], ["w", "cache.k"]),
        (["quantizer.w", "ema.cluster_size"], ["quantizer.w", "ema.cluster_size"]),
        (["actor.params.w", "actor.step", "critic.params.w", "critic.opt_state.w"], ["actor.w", "critic.w"]),
        (["optimizer.target.w", "optimizer.state.step", "optimizer.state.param_states.w.v"], ["w"]),
        (["net.w", "adam.count", "adam.mu.w", "adam.nu.w"], ["net.w"]),
        (["norm.mean", "norm.w"], ["norm.mean", "norm.w"]),
        (["a.bias.value", "b.bias", "c.bias", "d.value"], ["a.bias", "b.bias", "c.bias", "d"]),
        (["a.bias", "b.bias", "d.value"], ["a.bias", "b.bias", "d.value"]),
        (["params.opt.w", "params.model.w", "params.step"], ["opt.w", "model.w", "step"]),
        (["agent.net.w", "agent.opt_state.trace.w"], ["agent.net.w"]),
        (["state.model.w", "state.opt_state.trace.w"], ["w"]),
        (["g.w", "opt_state_g.trace.w", "opt_d.0.count", "opt_d.1.trace.w", "opt_head.w"], ["g.w", "opt_head.w"]),
    ],
    ids=str,
)
def test_wrappers_and_state_go_by_position_and_structure(stored, kept, tmp_path):
    arrays = {name: STEP if name.rpartition(".")[2] in ("step", "count") else W for name in stored}
    assert sorted(tensor.name for tensor in converters.plan(s.save(tmp_path / "ckpt", arrays)).tensors) == sorted(kept)


@pytest.mark.parametrize(
    ("weight", "scalars", "kept", "doubtful"),
    [
        ("params.w", ["params.logit_scale", "params.lr", "best"], ["w", "logit_scale", "lr"], "best"),
        ("train_state.params.w", ["metrics.accuracy"], ["w"], "metrics.accuracy"),
        ("params.w", ["temperature.params.log"], ["w", "temperature.log"], None),
        ("params.params.w", ["params.statistics.largest"], ["w", "statistics.largest"], None),
        ("head.w", ["opt.logit_scale"], ["head.w", "opt.logit_scale"], None),
    ],
    ids=str,
)
def test_a_scalar_that_may_be_learned_stays_or_is_reported(weight, scalars, kept, doubtful, tmp_path):
    plan = converters.plan(s.save(tmp_path / "ckpt", {weight: W} | dict.fromkeys(scalars, np.float32(2))))
    assert {tensor.name for tensor in plan.tensors} == set(kept)
    assert re.findall(r"outside params: (\S+)\.", " ".join(plan.notices)) == ([doubtful] if doubtful else [])


def test_names_that_collide_are_refused(tmp_path, out):
    source = s.save(tmp_path / "a", {"dense.kernel": W, "dense.scale": s.normal(3)})
    s.fail(2, ["orbax2hf", source, out], "dense.kernel and dense.scale collide")
    source = s.save(tmp_path / "b", {("a.b",): W, ("a", "b"): W})
    s.fail(3, ["orbax2hf", source, out], "same stored name a.b")


@pytest.mark.parametrize("form", ["subtree", "item", "manager"])
def test_moving_averages(form, tmp_path, out):
    plain, averaged = {"params.w": W}, {"params.w": W + 1}
    if form == "subtree":
        s.save(tmp_path / "run/1", plain | {"ema_params.w": W + 1})
    else:
        s.save(tmp_path / "run/1/state", plain)
        s.save(tmp_path / ("run/1/ema" if form == "item" else "run/ema/1/state"), averaged)
    assert "--ema" in s.succeed("orbax2hf", tmp_path / "run", out / "plain").stderr
    s.assert_same(s.load(out / "plain"), {"w": W})
    s.assert_same(s.exported(tmp_path / "run", out / "averaged", ema=True), {"w": W + 1})
    converters.verify(out / "averaged", source=tmp_path / "run")


@pytest.mark.parametrize(
    ("folder", "plain", "averaged", "kept"),
    [
        ("ema", ["params.w"], ["ema_params.w"], ["w"]),
        ("ckpt", [], ["ema_params.w"], ["w"]),
        ("ckpt", ["params.w", "batch_stats.n"], ["ema_params.w", "ema_batch_stats.n"], ["w", "n"]),
        ("ckpt", ["g.w", "d.w"], ["g_ema.w"], ["g.w"]),
    ],
    ids=str,
)
def test_ema_takes_each_average_for_its_own_weight(folder, plain, averaged, kept, tmp_path, out):
    source = s.save(tmp_path / folder, dict.fromkeys(plain, W) | dict.fromkeys(averaged, W + 1))
    got = s.exported(source, out, ema=True)
    assert {name for name, values in got.items() if (values != W).all()} == set(kept)
    assert len(got) == max(len(plain), 1)


def test_an_average_that_mirrors_two_subtrees_is_not_guessed(tmp_path, out):
    source = s.save(tmp_path / "ckpt", {"generator.w": W, "discriminator.w": W, "ema.w": W + 1})
    s.fail(2, ["orbax2hf", source, out, "--ema"], "no moving-average")


@pytest.mark.parametrize(
    "items",
    [{"params": ["w"], "batch_stats": ["bn.n"]}, {"state": ["params.w", "batch_stats.bn.n"], "ema": ["w"]}],
    ids=str,
)
def test_batch_statistics_in_another_item_come_along(items, tmp_path, out):
    for item, names in items.items():
        s.save(tmp_path / "run/1" / item, dict.fromkeys(names, W + (item == "ema")))
    s.assert_same(s.exported(tmp_path / "run", out, ema="ema" in items), {"w": W + ("ema" in items), "bn.n": W})
    converters.verify(out, source=tmp_path / "run")


def test_a_checkpoint_without_a_number_is_not_passed_over_silently(tmp_path):
    for name in ("100", "final"):
        s.save(tmp_path / "run" / name, {"w": W})
    assert any(notice.startswith("Skipped final") for notice in converters.plan(tmp_path / "run").notices)


def test_ema_without_averages_is_refused(out):
    s.fail(2, ["orbax2hf", s.LLAMA_RUN, out, "--ema"], "no moving-average")


@pytest.mark.parametrize("kind", ["plain", "averaged"])
def test_tensorflow_1_slots_and_averages(kind, out):
    folder = s.DATA / "tensorflow/averaged"
    s.assert_same(
        s.exported(folder, out, ema=kind == "averaged"), {"dense.weight": np.load(folder / "values.npz")[kind].T}
    )


@pytest.mark.parametrize("kind", ["plain", "averaged"])
def test_a_keras_3_model_runs_in_torch(kind, out):
    folder = s.DATA / "tensorflow/keras"
    converters.convert(folder, out, ema=kind == "averaged")
    w, known = s.load(out), np.load(folder / "outputs.npz")
    assert len(w) == 18
    x = functional.conv2d(torch.tensor(known["inputs"]).permute(0, 3, 1, 2), w["conv.weight"], w["conv.bias"])
    x = functional.conv2d(
        batch_norm(w, "bn", x, 1e-3), w["depthwise_conv2d.weight"], w["depthwise_conv2d.bias"], groups=4
    )
    x = attend(w, "attention", "attention_output", x.flatten(2).mT, heads=2)
    assert s.error(functional.linear(x, w["head.weight"], w["head.bias"]), known[kind]) < 1e-5


@pytest.mark.parametrize(
    ("form", "layers"),
    [
        ("checkpoint", [*(f"trainable_variables.{i}" for i in range(4)), "model.opt", "model.opt"]),
        ("exported", ["0", "1", "2", "3", "4", "5"]),
    ],
)
def test_keras_3_layers_in_a_list_are_kept(form, layers, out):
    report = converters.convert(s.DATA / "tensorflow/keras-list" / form, out)
    assert any("Only the optimizer holds 4 weights" in notice for notice in report.notices) == (form == "checkpoint")
    w, known = s.load(out), np.load(s.DATA / "tensorflow/keras-list/outputs.npz")
    x = torch.tensor(known["inputs"])
    for weight, bias in zip(layers[::2], layers[1::2], strict=True):
        x = functional.linear(x, w.pop(f"{weight}.weight"), w.pop(f"{bias}.bias"))
    assert not w
    assert s.error(x, known["outputs"]) < 1e-5


@pytest.mark.parametrize("kind", ["plain", "averaged"])
def test_keras_3_depthwise_convolutions_and_a_twin_model(kind, out):
    folder = s.DATA / "tensorflow/keras-twins"
    converters.convert(folder, out, ema=kind == "averaged")
    w = {name.removeprefix("model.net."): tensor for name, tensor in s.load(out).items()}
    known = np.load(folder / "outputs.npz")
    x = functional.conv1d(torch.tensor(known["inputs"]).mT, w["a_dwconv.weight"], w["a_dwconv.bias"], groups=3)
    x = functional.conv1d(functional.conv1d(x, w["b.depthwise.weight"], groups=6), w["b.pointwise.weight"], w["b.bias"])
    assert s.error(x.mT, known[kind]) < 1e-5


def test_a_savedmodel_that_lists_its_variables_twice_gives_each_once(out):
    folder = s.DATA / "listed-twice"
    assert sum(name.startswith("_all_variables") for name in converters.open_checkpoint(folder)) >= 8
    converters.convert(folder, out)
    w, known = (
        {name.removeprefix("net."): tensor for name, tensor in s.load(out).items()},
        np.load(folder / "outputs.npz"),
    )
    assert len(w) == 8
    x = batch_norm(w, "norm", functional.linear(torch.tensor(known["inputs"]), w["fc.weight"], w["fc.bias"]), 1e-3)
    assert s.error(functional.linear(x, w["head.weight"], w["head.bias"]), known["outputs"]) < 1e-5


def test_keras_2_names_come_from_the_object_graph():
    names = [tensor.name for tensor in converters.plan(s.FORMATS / "tf_1.15.5_keras").tensors]
    assert [name.rpartition(".")[2] for name in names] == ["bias", "weight"] * 2
    assert not any("layer_with_weights" in name for name in names)


def test_sparse_autoencoder_keeps_its_statistics_and_splits_by_features(tmp_path, out):
    shapes = {"W_enc": (6, 8), "W_dec": (8, 6), "b_mid": (8,), "b_pre": (6,), "b_post": (6,)}
    weights = {name: s.normal(*shape) for name, shape in shapes.items()}
    statistics = {"whitening_matrix": s.normal(6, 6), "feature_means": s.normal(6), "feature_square_means": s.normal(6)}
    statistics["avg_norm"] = np.array(2, np.float32)
    arrays = {f"sae_params.{k}": v for k, v in weights.items()} | {f"ema.{k}": v + 1 for k, v in weights.items()}
    arrays |= {f"info.{k}": v for k, v in statistics.items()} | {"info.n_steps": STEP, "optimizer_state.count": STEP}
    source = s.save(tmp_path / "ckpt", arrays)
    s.assert_same(s.exported(source, out / "ema", ema=True), {k: v + 1 for k, v in weights.items()} | statistics)
    converters.convert(source, out / "split", tp=2)
    halves = {"W_enc": weights["W_enc"][:, 4:], "W_dec": weights["W_dec"][4:], "b_mid": weights["b_mid"][4:]}
    s.assert_same(s.load(out / "split", "shard-00002-*"), weights | statistics | halves)


@pytest.mark.parametrize(
    "source",
    [
        "formats/orbax_0.12.13_default",
        "tensorflow/keras",
        "formats/tf_2.22.0_object_graph",
        "goldens/t5x-1.1/checkpoint",
    ],
)
def test_a_draft_does_what_the_generic_mapping_does(source, tmp_path):
    draft = s.write(tmp_path / "draft.yaml", s.succeed("mapping", "draft", s.DATA / source).stdout)
    generic = "tensorflow" if "tf_" in source or "keras" in source else "flax"
    assert (
        converters.plan(s.DATA / source, mapping=draft).files == converters.plan(s.DATA / source, mapping=generic).files
    )


def test_a_draft_folds_layers_marks_guesses_and_keeps_odd_names_as_text(tmp_path):
    arrays = {f"block_{i}.conv.kernel": s.normal(3, 4, 5) for i in range(12)} | {'x"{a}*[#]: \n.bias': W}
    source = s.save(tmp_path / "ckpt", arrays)
    text = s.succeed("mapping", "draft", source).stdout
    assert text.count('from: "block_{i}.conv.kernel"') == text.count("# GUESS") == 1
    assert (
        converters.plan(source, mapping=s.write(tmp_path / "draft.yaml", text)).files == converters.plan(source).files
    )


def layer(outputs=3):
    return {"kernel": s.normal(3, outputs), "bias": s.normal(outputs)}


LOOK_LIKE_STATE = {
    "student_t_head": {"body": layer(), "head": {"mu": layer(), "nu": layer()}},
    "deeper_head": {"body": {"fc": layer()}, "head": {"mu": {"fc": layer(2)}, "nu": {"fc": layer(2)}}},
    "inside_params": {"params": {"body": {"fc": layer()}, "head": {"trace": {"fc": layer()}}}},
    "counting_head": {"body": layer(), "head": {"mu": layer(), "count": layer()}},
    "learned_start": {"fc": layer(), "cell": {"init_params": W}},
    "layer_then_block": [layer(), {"fc1": layer(), "fc2": layer()}],
    "layer_then_attention": [layer(), {"q": layer(), "k": layer(), "v": layer()}],
    "codebook": {"codebook": W, "count": np.int32([4, 1])},
    "new_codebook": {"codebook": 0 * W, "count": np.int32([0, 0])},
}


@pytest.mark.parametrize("tree", LOOK_LIKE_STATE.values(), ids=LOOK_LIKE_STATE)
def test_modules_that_only_look_like_training_state_stay_whole(tree, tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", tree)
    sizes = [np.prod(tensor.shape) for tensor in converters.plan(tmp_path / "ckpt").tensors]
    assert sorted(sizes) == sorted(array.size for array in jax.tree.leaves(tree))
