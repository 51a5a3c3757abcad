"""Optimizers, loss scaling and statistics in every container that people save."""

from functools import partial
from typing import NamedTuple

import flax.serialization
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import support as s
from flax import nnx
from flax.training.dynamic_scale import DynamicScale
from flax.training.train_state import TrainState
from optax import contrib

import converters
from converters.sources import Array, Checkpoint
from converters.weights.selection import select

FC = {"kernel": s.normal(3, 4), "bias": s.normal(4)}
NORM = {"scale": s.normal(4, seed=1), "bias": s.normal(4, seed=2)}
PARAMS = {"fc": FC, "norm": NORM}
STATISTICS = {"norm": {"mean": s.normal(4, seed=3), "var": s.normal(4, seed=4)}}
NAMES = ["fc.bias", "fc.kernel", "norm.bias", "norm.scale"]
STEP = np.array(7, np.int32)
MOMENTUM = optax.sgd(optax.linear_schedule(1, 0, 9), momentum=0.9)
MASK = {"fc": True, "norm": False}
NAMED_CHAIN = optax.named_chain(("trace", optax.trace(0.9)), ("rate", optax.scale_by_schedule(lambda _: 1.0)))


class Handmade(NamedTuple):
    heavy_ball: dict


def handmade(init):
    return optax.GradientTransformation(init, None)


WITH_RATE = """adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars lbfgs lion
    nadam nadamw novograd optimistic_adam_v2 optimistic_gradient_descent radam rmsprop rprop sgd sign_sgd sm3 yogi"""
CONTRIBUTED = """acprop ademamix adopt cocob dadapt_adamw dog dowg galore madgrad momo momo_adam muon prodigy
    schedule_free_adamw schedule_free_sgd simplified_ademamix sophia"""
OPTIMIZERS = {
    **{name: getattr(optax, name)(0.1) for name in WITH_RATE.split()},
    **{name: getattr(contrib, name)(0.1) for name in CONTRIBUTED.split()},
    "momentum": MOMENTUM,
    "centered_rmsprop": optax.rmsprop(0.1, centered=True, momentum=0.9),
    "factored": optax.adafactor(0.1, min_dim_size_to_factor=2, momentum=0.9),
    "noisy_sgd": optax.noisy_sgd(0.1, key=0),
    "dpsgd": contrib.dpsgd(0.1, 1.0, 1.0, 0, momentum=0.9),
    "distance_over_gradients": optax.scale_by_distance_over_gradients(),
    "backtracking": optax.chain(MOMENTUM, optax.scale_by_backtracking_linesearch(3, store_grad=True)),
    "chain": optax.chain(optax.zero_nans(), optax.ema(0.9), optax.apply_every(2), contrib.reduce_on_plateau()),
    "named_chain": handmade(lambda params: dict(NAMED_CHAIN.init(params))),
    "inject_hyperparams": optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(1, 0, 9), momentum=0.9),
    "MultiSteps": optax.MultiSteps(MOMENTUM, 2, should_skip_update_fn=optax.skip_not_finite),
    "apply_if_finite": optax.apply_if_finite(MOMENTUM, 2),
    "masked": optax.masked(MOMENTUM, MASK),
    "partition": optax.partition({"a": MOMENTUM, "b": optax.lion(0.1)}, {"fc": "a", "norm": "b"}),
    "conditionally_mask": optax.conditionally_mask(MOMENTUM, lambda step: step > 1),
    "flatten": optax.flatten(optax.lion(0.1)),
    "flattened_momentum": optax.flatten(MOMENTUM),
    "mechanize": contrib.mechanize(MOMENTUM),
    "sam": contrib.sam(MOMENTUM, optax.adagrad(0.1)),
    "split_real_and_imaginary": contrib.split_real_and_imaginary(MOMENTUM),
    "handmade_adam": handmade(lambda params: {"step": STEP, "first": params, "second": params}),
}


def selected(path, tree):
    """The weights of a tree that Flax has saved, by name."""
    is_key = partial(jax.dtypes.issubdtype, b=jax.dtypes.prng_key)
    tree = jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(jax.typeof(leaf).dtype) else leaf, tree)
    path.write_bytes(flax.serialization.to_bytes(tree))
    checkpoint = converters.sources.find(converters.storage.locate(path)).step(None).step.open(None, False)
    return {weight.name: weight.array for weight in select(checkpoint, False, (), as_stored=False).weights}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_is_left_out_of_any_container(name, tmp_path):
    state = OPTIMIZERS[name].init(PARAMS)
    containers = [
        ((PARAMS, state, STEP, np.uint32([1, 2])), "0."),
        ([{"params": PARAMS}, state], ""),
        ({"net": PARAMS, "tx": state}, "net."),
        ({"params": PARAMS, "solver": state}, ""),
    ]
    for tree, prefix in containers:
        assert sorted(selected(tmp_path / "ckpt.msgpack", tree)) == [prefix + name for name in NAMES]


@pytest.mark.parametrize("name", ["momentum", "schedule_free_sgd"])
def test_orbax_saves_a_tuple_and_only_a_schedule_free_one_gets_a_notice(name, tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", ({"params": PARAMS}, OPTIMIZERS[name].init({"params": PARAMS})))
    plan = converters.plan(tmp_path / "ckpt")
    assert sorted(tensor.name for tensor in plan.tensors) == ["fc.bias", "fc.weight", "norm.bias", "norm.weight"]
    assert any("schedule-free" in notice for notice in plan.notices) == (name != "momentum")


@pytest.mark.parametrize(
    ("tree", "prefix"),
    [
        ((PARAMS, (Handmade(PARAMS), ())), "0."),
        ((PARAMS, ((STEP, PARAMS, PARAMS), ())), "0."),
        ({"params": PARAMS, "m": PARAMS, "v": PARAMS, "step": STEP}, ""),
        ({"params": PARAMS, "opt": ((STEP, PARAMS),), "chrono": {"accum_train_time": np.float64(2)}}, ""),
        ({"net": PARAMS, "scaler": DynamicScale()}, "net."),
        ({"net": PARAMS, "loss_scale": (np.float32(2), STEP)}, "net."),
        ((PARAMS, MOMENTUM.init(PARAMS), (np.float32(2), STEP)), "0."),
        ({"params": PARAMS, "avg_params": PARAMS, "opt_state": MOMENTUM.init(PARAMS)}, ""),
    ],
)
def test_state_without_an_optax_name_is_left_out(tree, prefix, tmp_path):
    assert sorted(selected(tmp_path / "ckpt.msgpack", tree)) == [prefix + name for name in NAMES]


@pytest.mark.parametrize(
    "tree",
    [
        (PARAMS, PARAMS),
        [PARAMS, [PARAMS, PARAMS]],
        (PARAMS, {"target": PARAMS}),
        {"pi": PARAMS, "v": PARAMS},
        {"encoder": {"mu": FC, "sigma": FC}, "fc": FC},
        {"filter": {"trace": {"decay": s.normal(4)}}, "fc": FC},
        {"normalizer": {"count": STEP, "mu": s.normal(4)}, "fc": FC},
        {"process": {"hyperparams": {"length": np.float32(2)}}, "fc": FC},
        {"slow": PARAMS, "fast": PARAMS},
        (PARAMS, np.float32(2)),
    ],
)
def test_a_model_that_looks_like_state_stays_whole(tree, tmp_path):
    assert len(selected(tmp_path / "ckpt.msgpack", tree)) == len(jax.tree.leaves(tree))


def test_lookahead_gives_its_slow_weights(tmp_path):
    params = optax.LookaheadParams(fast=PARAMS, slow={"fc": FC | {"bias": FC["bias"] + 1}, "norm": NORM})
    state = optax.lookahead(MOMENTUM, 2, 0.5).init(params)
    weights = selected(tmp_path / "ckpt.msgpack", {"params": params, "opt_state": state})
    assert sorted(weights) == NAMES
    np.testing.assert_array_equal(weights["fc.bias"].read(), FC["bias"] + 1)


TRAIN_STATE = TrainState.create(apply_fn=None, params=PARAMS, tx=MOMENTUM)


@pytest.mark.parametrize(
    ("tree", "prefixes"),
    [
        ({"params": PARAMS, "model_state": {"batch_stats": STATISTICS}}, [""]),
        ({"params": PARAMS, "state": STATISTICS}, [""]),
        ({"model": TRAIN_STATE, "batch_stats": STATISTICS}, [""]),
        ({"state": TRAIN_STATE, "extra": {"batch_stats": STATISTICS}}, [""]),
        ((TRAIN_STATE, STATISTICS), [""]),
        ((PARAMS, STATISTICS, MOMENTUM.init(PARAMS)), ["0."]),
        ({"g": TRAIN_STATE, "d": TRAIN_STATE, "g_stats": STATISTICS, "d_stats": STATISTICS}, ["d.", "g."]),
    ],
)
def test_statistics_land_beside_their_layer(tree, prefixes, tmp_path):
    want = [prefix + name for prefix in prefixes for name in [*NAMES, "norm.mean", "norm.var"]]
    assert sorted(selected(tmp_path / "ckpt.msgpack", tree)) == sorted(want)


def test_an_nnx_model_that_was_split_by_kind_is_whole_again(tmp_path):
    _, params, statistics = nnx.split(nnx.Sequential(nnx.BatchNorm(3, rngs=nnx.Rngs(0))), nnx.Param, nnx.BatchStat)
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", {"params": params, "state": statistics})
    names = {tensor.name for tensor in converters.plan(tmp_path / "ckpt").tensors}
    assert names == {f"layers.0.{leaf}" for leaf in ("weight", "bias", "running_mean", "running_var")}


def test_haikus_averages_are_the_statistics(tmp_path):
    """As dm-haiku 0.0.17 keeps them."""
    mean, other = s.normal(1, 4), s.normal(1, 4, seed=1)
    state = {
        "net/norm/~/mean_ema": {"average": mean, "hidden": other, "counter": STEP},
        "net/norm/~/var_ema": {"average": other, "hidden": other, "counter": STEP},
    }
    tree = {"params": {"net/norm": {"scale": other, "offset": other}}, "state": state}
    weights = selected(tmp_path / "ckpt.msgpack", tree)
    assert sorted(weights) == [f"net/norm.{leaf}" for leaf in ("mean", "offset", "scale", "var")]
    np.testing.assert_array_equal(weights["net/norm.mean"].read(), mean)


def test_a_mapping_may_still_use_the_names_from_before_statistics_moved(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "ckpt", {"model": TRAIN_STATE, "batch_stats": STATISTICS})
    names = [*(f"model.{name}" for name in NAMES), "norm.mean", "norm.var"]
    rules = "".join(f"  - {{from: {name}, to: {name}}}\n" for name in names)
    plan = converters.plan(tmp_path / "ckpt", mapping=s.write(tmp_path / "mine.yaml", f"version: 1\nrules:\n{rules}"))
    assert sorted(tensor.name for tensor in plan.tensors) == sorted(names)


@pytest.mark.parametrize(
    ("extra", "kept"),
    [
        (["fc/kernel/Lion", "fc/bias/Lion", "train/fc/kernel/mine_1", "train/fc/bias/mine_1"], []),
        (["current_loss_scale", "good_steps", "training/SGD/iter", "training/SGD/decay"], []),
        (["fc/kernel/sigma"], ["fc.kernel.sigma"]),
        (["fc/kernel/mask", "fc/bias/mask"], ["fc.bias.mask", "fc.kernel.mask"]),
    ],
    ids=str,
)
def test_tensorflow_1_slots_under_any_name(extra, kept):
    def variable(name):
        shape = (3, 4) if "kernel" in name else (4,) if "bias" in name else ()
        return Array(name, shape, np.dtype(np.float32), list, tuple(name.split("/")))

    checkpoint = Checkpoint({name: variable(name) for name in ["fc/kernel", "fc/bias", *extra]}, str, None)
    weights = select(checkpoint, False, (), as_stored=False).weights
    assert sorted(weight.name for weight in weights) == sorted(["fc.bias", "fc.kernel", *kept])
