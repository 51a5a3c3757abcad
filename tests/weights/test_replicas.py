"""The leading axis that pmap leaves, and those that only look like it."""

import flax
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import support as s
from flax.training.dynamic_scale import DynamicScale
from flax.training.train_state import TrainState

import converters
from converters.weights import replicas

PARAMS = {"fc": {"kernel": s.normal(300, 400), "bias": s.normal(400)}}
PLAIN = {"fc.weight": PARAMS["fc"]["kernel"].T, "fc.bias": PARAMS["fc"]["bias"]}


def train_state(params):
    return TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1))


def stacked(*trees):
    return jax.tree.map(lambda *rows: np.stack(rows), *trees)


def saved(folder, tree, form="orbax"):
    if form == "msgpack":
        (folder / "ckpt.msgpack").write_bytes(flax.serialization.to_bytes(tree))
        return folder / "ckpt.msgpack"
    ocp.PyTreeCheckpointer().save(folder / "ckpt", tree)
    return folder / "ckpt"


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("form", ["orbax", "msgpack"])
def test_a_replicated_state_gives_one_model(form, devices, tmp_path, out):
    state = flax.jax_utils.replicate((train_state(PARAMS), DynamicScale()), jax.devices()[:devices])
    source = saved(tmp_path, {"state": state[0], "dynamic_scale": state[1], "epoch": 3}, form)
    assert f"Dropped the leading axis of {devices}" in s.succeed("orbax2hf", source, out).stderr
    s.assert_same(s.load(out), PLAIN)
    converters.verify(out, source=source)
    assert converters.open_checkpoint(source)["state.params.fc.bias"].shape == (devices, 400)


@pytest.mark.parametrize("devices", [1, 4])
def test_the_sharding_shows_replicas_that_have_no_counter(devices, tmp_path, out):
    source = saved(tmp_path, flax.jax_utils.replicate(PARAMS, jax.devices()[:devices]))
    s.assert_same(s.exported(source, out), PLAIN)


def test_statistics_come_from_the_first_device_and_averages_lose_the_axis_too(tmp_path, out):
    def on_device(number):
        statistics = {"fc": {"mean": np.float32([number, 2]), "var": np.float32([3, 4])}}
        average = jax.tree.map(lambda values: values + 1, PARAMS)
        return {"params": PARAMS, "ema_params": average, "batch_stats": statistics, "step": np.int32(5)}

    got = s.exported(saved(tmp_path, stacked(on_device(0), on_device(1))), out, ema=True)
    statistics = {"fc.running_mean": np.float32([0, 2]), "fc.running_var": np.float32([3, 4])}
    s.assert_same(got, {name: values + 1 for name, values in PLAIN.items()} | statistics)


def ensemble():
    """Its biases are equal, as they are before training."""
    other = {"fc": PARAMS["fc"] | {"kernel": s.normal(300, 400, seed=1)}}
    return stacked(*({"params": params, "step": np.int32(5)} for params in (PARAMS, other)))


def test_an_ensemble_keeps_its_axis(tmp_path):
    plan = converters.plan(saved(tmp_path, ensemble()))
    assert {tensor.name: len(tensor.shape) for tensor in plan.tensors} == {"fc.weight": 3, "fc.bias": 2}
    assert any("rows differ in params.fc.kernel" in notice for notice in plan.notices)


def test_rows_that_differ_only_in_a_large_weight_stop_the_export(tmp_path, out, monkeypatch):
    monkeypatch.setattr(replicas, "_BYTES_COMPARED", 100_000)
    s.fail(3, ["orbax2hf", saved(tmp_path, ensemble()), out], "rows of params.fc.kernel differ")
    assert not out.exists()


def test_scanned_layers_keep_their_axis_even_with_equal_rows(tmp_path):
    tree = {"params": stacked(PARAMS, PARAMS), "step": np.int32(5), "dropout": {"rngs": {"count": np.uint32([1, 1])}}}
    assert {len(tensor.shape) for tensor in converters.plan(saved(tmp_path, tree)).tensors} == {2, 3}


def test_raw_keeps_every_row(tmp_path, out):
    source = saved(tmp_path, stacked(*[{"params": PARAMS, "step": np.int32(5)}] * 2))
    assert s.exported(source, out, mapping="raw")["params.fc.bias"].shape == (2, 400)
