"""big_vision's folders of plain zarr arrays, written by the JAX serializer that big_vision calls."""

import shutil

import numpy as np
import pytest
import support as s

import converters


def kernel(step):
    return s.normal(4, 8, seed=step)


def save(work, step, suffix="", is_finished=True, series="checkpoint.bv"):
    import jax.numpy as jnp
    from jax.experimental.array_serialization import serialization

    arrays = {
        "params~dense~kernel": s.shard(kernel(step), None, "x", x=2),
        "params~dense~bias": jnp.zeros(8),
        "opt~1~0~0~dense~kernel": jnp.ones((4, 8), jnp.bfloat16),
        "opt~1~0~0~dense~bias": jnp.ones(8, jnp.bfloat16),
        "opt~4~0~0": jnp.int32(step),
        "chrono~accum_train_time": jnp.float32(2.5),
    }
    folder = work / f"{series}-{step:09d}{suffix}"
    manager = serialization.GlobalAsyncCheckpointManager()
    manager.serialize_with_paths(list(arrays.values()), [str(folder / name) for name in arrays])
    manager.wait_until_finished()
    if is_finished:
        s.write(work / f"{series}-LAST", f"{step:09d}{suffix}")
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run that was killed while it saved step 300."""
    work = tmp_path_factory.mktemp("big_vision")
    save(work, 100)
    save(work, 200, "-tmp")
    save(work, 300, "-tmp", is_finished=False)
    return work


@pytest.fixture
def work(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "work")


def assert_is_step(number, source, out, **options):
    want = {"dense.weight": kernel(number).T, "dense.bias": np.zeros(8, np.float32)}
    s.assert_same(s.exported(source, out, **options), want)


@pytest.mark.parametrize("name", ["", "checkpoint.bv", "checkpoint.bv-LAST", "checkpoint.bv-000000200-tmp"])
def test_the_step_that_last_names_is_the_latest(name, work, out):
    assert_is_step(200, work / name, out)


def test_steps_are_chosen_by_number(work, out):
    assert_is_step(100, work, out / "one", step=100)
    s.succeed("batch", work, out / "{step}", "--steps", "all")
    assert sorted(folder.name for folder in out.glob("*00")) == ["100", "200"]


def test_a_step_after_the_last_is_unfinished(work, out):
    assert "Skipped checkpoint.bv-000000300-tmp" in s.succeed("export", work, out, "--dry-run").stderr
    s.fail(3, ["export", work / "checkpoint.bv-000000300-tmp", out], "unfinished", "LAST names the earlier step 200")


def test_a_deleted_last_step_is_pointed_out(work, out):
    shutil.rmtree(work / "checkpoint.bv-000000200-tmp")
    assert "checkpoint.bv-000000200-tmp: it is deleted" in s.succeed("export", work, out).stderr


def test_a_damaged_last_file(work, out):
    s.write(work / "checkpoint.bv-LAST", "../elsewhere")
    s.fail(3, ["export", work, out], "checkpoint.bv-LAST does not hold a step's number")


def test_a_step_that_was_copied_alone(work, tmp_path, out):
    assert_is_step(100, shutil.copytree(work / "checkpoint.bv-000000100", tmp_path / "best"), out)


def test_two_series_need_a_choice(work, out):
    save(work, 50, series="teacher.bv")
    s.fail(2, ["export", work, out], "several series")
    assert_is_step(50, work / "teacher.bv", out)


@pytest.mark.parametrize("lost", ["0.1", ".zarray"])
def test_a_lost_file_is_an_error_unless_it_is_the_optimizers(lost, work, out):
    step = work / "checkpoint.bv-000000200-tmp"
    (step / "opt~1~0~0~dense~kernel" / lost.replace("1", "0")).unlink()
    converters.plan(work)
    (step / "params~dense~kernel" / lost).unlink()
    s.fail(3, ["export", work, out], "params~dense~kernel.* is missing")
    assert not out.exists()


def test_arrays_are_named_as_their_folders_and_ignored_by_their_paths(work, out):
    assert "params~dense~kernel" in converters.open_checkpoint(work)
    assert list(s.exported(work, out, ignore=["params/dense/bias"])) == ["dense.weight"]
