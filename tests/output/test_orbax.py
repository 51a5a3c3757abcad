"""The checkpoint that hf2orbax writes: how it is cut, who restores it, and what a failure leaves."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest
import support as s
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file, save_file

import converters
from converters.core.moves import Axis, Move
from converters.core.tensors import Tensor
from converters.output.orbax import grids

NNX = "--mapping=nnx-llama"
# Runs the command, and sends it a signal once a few shards are written.
INTERRUPTED = """
import itertools, os, sys, time
from converters.cli import main
calls, pwrite = itertools.count(1), os.pwrite
def counted(*arguments):
    if next(calls) == 8:
        os.kill(os.getpid(), int(sys.argv[1]))
        time.sleep(0.5)
    return pwrite(*arguments)
os.pwrite = counted
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "hf"
    converters.convert(s.LLAMA_RUN, folder, config=s.LLAMA_CONFIG)
    return folder


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(grids, "MOST_CHUNK_BYTES", 256)
    monkeypatch.setattr(grids, "MOST_SHARD_BYTES", 3000)


def with_tensors(model, folder, tensors):
    shutil.copytree(model, folder)
    save_file(load_file(model / "model.safetensors") | tensors, folder / "model.safetensors")
    return folder


def on_a_mesh(arrays):
    """What to restore into: each array cut over 8 devices, along the last dimension that allows it."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    targets = {}
    for name, values in arrays.items():
        dim = max(dim for dim, size in enumerate(values.shape) if size % 8 == 0)
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*[None] * dim, "x"))
        targets[name] = jax.ShapeDtypeStruct(values.shape, values.dtype, sharding=sharding)
    return unflatten_dict(targets, sep=".")


def assert_restored_on_8_devices(tree, arrays):
    restored = flatten_dict(tree, sep=".")
    assert all(len(array.addressable_shards) == 8 for array in restored.values())
    s.assert_same(restored, arrays)


def test_orbax_restores_many_chunks_onto_a_mesh(model, small_chunks, out):
    s.succeed("hf2orbax", model, out, NNX, "--no-sync")
    arrays = s.llama_arrays()
    assert len(list(out.glob("lm_head.kernel.value/c/*/*"))) > 1
    assert_restored_on_8_devices(ocp.StandardCheckpointer().restore(out, on_a_mesh(arrays)), arrays)
    s.assert_same({name: array.read() for name, array in converters.open_checkpoint(out).items()}, arrays)


def test_a_manager_and_maxtexts_calls_restore_the_step(model, out):
    s.succeed("hf2orbax", model, out, "--mapping=maxtext-llama")
    arrays = s.restore(out / "0/items")
    with ocp.CheckpointManager(out) as manager:
        assert manager.latest_step() == 0
        s.assert_same(flatten_dict(manager.restore(0)["items"], sep="."), arrays)
        restored = manager.restore(0, args=ocp.args.Composite(items=ocp.args.StandardRestore(on_a_mesh(arrays))))
    assert_restored_on_8_devices(restored["items"], arrays)
    assert_restored_on_8_devices(ocp.v1.load(out / "0", on_a_mesh(arrays), checkpointable_name="items"), arrays)


def test_orbax_takes_a_lost_file_for_an_error_and_zeros_are_stored(model, tmp_path, out):
    zeros = np.zeros_like(load_file(model / "model.safetensors")["model.norm.weight"])
    s.succeed("hf2orbax", with_tensors(model, tmp_path / "hf", {"model.norm.weight": zeros}), out, NNX)
    assert not s.restore(out)["norm.weight.value"].any()
    (out / "norm.weight.value/c/0").unlink()
    with pytest.raises(Exception, match=r"norm\.weight"):
        s.restore(out)


def test_chunks_are_cut_along_the_width_and_the_heads_but_never_inside_a_head():
    width, layers, heads, head = 8192, 80, 64, 128
    axes = (Axis(heads, 0, head, 2, 1), Axis(head, 0, 1, 3, 1), Axis(width, 1, 1, 0, 1))
    moves = tuple(Move(f"q{layer}", (0, 0), (0, layer, 0, 0), axes) for layer in range(layers))
    grid = grids.Grid.of(Tensor("query", (width, layers, heads, head), np.dtype(ml_dtypes.bfloat16), moves))
    assert grid.chunk_shape == (512, 1, 8, 128)
    assert grid.shard_shape == (1024, 1, 64, 128)


def test_tensors_that_take_turns_in_a_row_fill_a_shard_in_long_runs():
    """Qwen3.5 stores q, k, v and z head by head, which would take a write for each head of each row."""
    width, heads, head, parts = 4096, 16, 128, 4
    axes = (Axis(heads, 0, head, 2, parts * head), Axis(head, 0, 1, 2, 1), Axis(width, 1, 1, 0, 1))
    moves = tuple(Move(f"part{part}", (0, 0), (0, 0, part * head), axes) for part in range(parts))
    grid = grids.Grid.of(Tensor("qkvz", (width, 1, heads * parts * head), np.dtype(ml_dtypes.bfloat16), moves))
    runs = {move.run_length(shard.tensor.shape) for shard in grid.shards() for move in shard.tensor.moves}
    assert runs == {head * grid.shard_shape[0]}


def test_odd_sizes_leave_a_short_last_chunk(small_chunks, tmp_path, out):
    values = s.normal(37, 101)
    mapping = s.write(
        tmp_path / "m.yaml", "version: 1\nrules: [{from: w, to: t, axes: a b -> b a}]\nreverse: {prefix: p.}"
    )
    s.write(tmp_path / "hf/config.json", {})
    save_file({"t": values.T.copy()}, tmp_path / "hf/model.safetensors")
    s.succeed("hf2orbax", tmp_path / "hf", out, "--mapping", mapping)
    s.assert_same(s.restore(out), {"p.w": values})


def test_a_dry_run_shows_the_chunks_and_writes_nothing(model, tmp_path):
    shown = s.succeed("hf2orbax", model, tmp_path / "new/out", NNX, "--dry-run").stdout
    assert "lm_head.kernel.value" in shown
    assert "in chunks of" in shown
    assert not list(tmp_path.iterdir())


def test_too_little_memory_or_disk_is_refused_at_once(model, out, monkeypatch):
    s.fail(2, ["hf2orbax", model, out, NNX, "--max-memory=60MB"], "Give --max-memory")
    usage = shutil.disk_usage(model)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    s.fail(4, ["hf2orbax", model, out, NNX], "of space left")
    assert not list(out.parent.iterdir())


def test_a_write_that_fails_inside_tensorstore_leaves_nothing(model, out):
    """The limit lets the plain files through, but not the index that a shard adds."""
    largest = max(values.nbytes for values in load_file(model / "model.safetensors").values())

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))

    done = subprocess.run([*s.COMMAND, "hf2orbax", model, out, NNX], preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 4, done.stderr
    assert "It needs more space" in done.stderr
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_the_old_checkpoint_whole(number, model, out):
    s.succeed("hf2orbax", model, out, NNX, "--dtype=fp16")
    old = s.contents(out)
    arguments = ["hf2orbax", model, out, NNX, "--overwrite", "--workers=1"]
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, str(int(number)), *arguments], capture_output=True)
    assert done.returncode in (128 + number, -number), done.stderr
    assert s.contents(out) == old
    if number == signal.SIGKILL:
        s.succeed(*arguments)
        s.assert_same(s.restore(out), s.llama_arrays())
    assert list(out.parent.iterdir()) == [out]


def test_a_result_of_the_first_release_is_replaced_unless_training_has_gone_on(model, out):
    # This is how that release saved it.
    checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())
    checkpointer.save(out / "0/items", {"w": s.normal(2)}, custom_metadata={"written_by": "ckpt-convert"})
    arguments = ["hf2orbax", model, out, "--mapping=maxtext-llama", "--overwrite"]
    s.succeed(*arguments)
    assert "w" not in s.restore(out / "0/items")
    s.succeed(*arguments)
    s.save(out / "100/items", {"w": s.normal(2)})
    s.fail(4, arguments, "never replaced")


def test_buffers_are_not_called_quantized(model, tmp_path, out):
    buffers = {"model.causal_mask": np.ones((2, 2), bool), "model.counts": np.ones(2, np.uint8)}
    folder = with_tensors(model, tmp_path / "hf", buffers)
    refused = s.run("hf2orbax", folder, out, NNX)
    assert "no rule gives model.causal_mask" in refused.stderr
    assert "is quantized" not in refused.stderr
    s.succeed("hf2orbax", folder, out, NNX, "--ignore=*mask", "--ignore=*counts")
    s.write(folder / "config.json", s.read_json(model / "config.json") | {"quantization_config": {"bits": 4}})
    s.fail(2, ["hf2orbax", folder, tmp_path / "other", NNX], "is quantized")


def test_a_hub_id_goes_back_without_a_framework(model, tmp_path, out):
    repository, commit = tmp_path / "cache/models--org--tiny", "a" * 40
    s.write(repository / "refs/main", commit)
    shutil.copytree(model, repository / "snapshots" / commit)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-X", "importtime", "-m", "converters", "hf2orbax", "org/tiny", out, NNX]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tensorstore" in imported
    assert not imported & {"jax", "orbax", "torch"}
    s.assert_same(s.restore(out), s.llama_arrays())
