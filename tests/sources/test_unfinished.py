"""A save that never finished is never exported, and a whole one needs no commit marker."""

import json
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
import support as s
from orbax.checkpoint import v1
from orbax.checkpoint._src.handlers.base_pytree_checkpoint_handler import BasePyTreeCheckpointHandler
from orbax.checkpoint._src.path import atomicity

MARKERS = ("commit_success.txt", "_CHECKPOINT_METADATA")


class Died(Exception):
    pass


async def die(*_, **__):
    raise Died


def tree(step):
    return {"w": s.shard(np.full((16, 4), step, np.float32), "x", x=8)}


def remove(folder, *names):
    for name in names:
        files = list(folder.rglob(name))
        assert files
        for file in files:
            file.unlink()


def save_v0(folder, step, by_commit_file, use_ocdbt):
    kind = atomicity.CommitFileTemporaryPath if by_commit_file else atomicity.AtomicRenameTemporaryPath
    handlers = {name: ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt) for name in ("state", "opt_state")}
    items = ocp.args.Composite(**{name: ocp.args.PyTreeSave(tree(step)) for name in handlers})
    ocp.Checkpointer(ocp.CompositeCheckpointHandler(**handlers), temporary_path_class=kind).save(folder, items)


def save_v1(folder, step, by_commit_file, use_ocdbt):
    context = v1.Context()
    if by_commit_file:
        context.atomicity.mode = type(context.atomicity.mode).COMMIT_FILE
    context.array.saving.use_ocdbt = use_ocdbt
    with context:
        v1.save_checkpointables(folder, {"state": tree(step), "opt_state": tree(step)})


def assert_never_exported(run, finished, out):
    """Tries every way to reach the steps of the run other than the finished one."""
    unfinished = [step for step in run.iterdir() if step.name != finished]
    assert unfinished
    result = s.succeed("orbax2hf", run, out / "latest", "--json", "--mapping=raw")
    assert json.loads(result.stdout)["step"] == finished
    assert "unfinished" in result.stderr
    assert json.loads(s.succeed("inspect", run, "--json").stdout)["steps"] == [finished]
    s.succeed("batch", run, out / "batch/{step}", "--steps=all", "--mapping=raw")
    assert [path.name for path in (out / "batch").iterdir()] == [finished]
    for step in unfinished:
        s.fail(3, ["orbax2hf", run, out / "never", "--step", step.name], "unfinished")
        for source in (step, *step.glob("*state*")):
            s.fail(3, ["orbax2hf", source, out / "never"])
            s.fail(3, ["inspect", source])
    assert not (out / "never").exists()


@pytest.mark.parametrize("use_ocdbt", [True, False], ids=["ocdbt", "folders"])
@pytest.mark.parametrize("by_commit_file", [True, False], ids=["commit file", "rename"])
@pytest.mark.parametrize("save", [save_v0, save_v1])
def test_a_save_that_dies_before_it_lists_its_arrays(save, by_commit_file, use_ocdbt, tmp_path, out, monkeypatch):
    save(tmp_path / "run/1", 1, by_commit_file, use_ocdbt)
    monkeypatch.setattr(BasePyTreeCheckpointHandler, "_write_metadata_after_commits", die)
    with pytest.raises(Died):
        save(tmp_path / "run/2", 2, by_commit_file, use_ocdbt)
    assert (tmp_path / "run/2").exists() == by_commit_file
    assert_never_exported(tmp_path / "run", "1", out)


@pytest.mark.parametrize("save", [save_v0, save_v1])
def test_a_save_that_dies_between_its_items(save, tmp_path, out, monkeypatch):
    save(tmp_path / "run/1", 1, by_commit_file=True, use_ocdbt=True)
    manager = type(BasePyTreeCheckpointHandler()._metadata_manager)
    finalize = manager.finalize_async

    async def finalize_only_the_weights(self, folder):
        if folder.name.startswith("opt_state"):
            raise Died
        await finalize(self, folder)

    monkeypatch.setattr(manager, "finalize_async", finalize_only_the_weights)
    with pytest.raises(Died):
        save(tmp_path / "run/2", 2, by_commit_file=True, use_ocdbt=True)
    assert_never_exported(tmp_path / "run", "1", out)


def test_a_partial_save_counts_only_once_it_is_finalized(tmp_path, out):
    v1.save(tmp_path / "run/1", tree(1))
    v1.partial.save(tmp_path / "run/2", tree(2))
    assert_never_exported(tmp_path / "run", "1", out)
    pieces = list(tmp_path.glob("run/2.partial_save/**/_METADATA"))
    assert pieces
    for piece in pieces:
        s.fail(3, ["inspect", piece.parent], "unfinished")
    v1.partial.finalize(tmp_path / "run/2")
    s.assert_same(s.exported(tmp_path / "run", out / "whole"), tree(2))


def test_a_host_that_died_after_the_first_had_listed_the_arrays(tmp_path, out):
    for step in (1, 2):
        save_v1(tmp_path / f"run/{step}", step, by_commit_file=True, use_ocdbt=False)
    remove(tmp_path / "run/2", *MARKERS)
    shutil.rmtree(tmp_path / "run/2/opt_state/w/c/7")
    assert_never_exported(tmp_path / "run", "1", out)


def test_an_early_release_that_died_under_the_final_name(tmp_path, out):
    """Its only marker is commit_success.txt, and it lists the arrays before it writes them."""
    run = shutil.copytree(s.FORMATS / "orbax_0.1.6_manager", tmp_path / "run")
    s.write(run / "9/commit_success.txt", "Checkpoint commit was successful")
    assert json.loads(s.succeed("inspect", run, "--json").stdout)["step"] == "10"
    next(run.glob("10/default/*/0*")).unlink()
    assert_never_exported(run, "9", out)
    s.fail(3, ["inspect", run / "10/default"], "unfinished")


def test_a_t5x_step_that_is_half_renamed(tmp_path):
    run = shutil.copytree(s.FORMATS / "t5x_imitation", tmp_path / "run")
    shutil.copytree(run / "checkpoint_1000", run / "checkpoint_2000")
    (run / "checkpoint_2000.tmp-1700000000").mkdir()
    shutil.move(run / "checkpoint_2000/checkpoint", run / "checkpoint_2000.tmp-1700000000")
    assert json.loads(s.succeed("inspect", run, "--json").stdout)["steps"] == ["checkpoint_1000"]


def test_an_unfinished_moving_average_beside_finished_weights(tmp_path, out, monkeypatch):
    save_v0(tmp_path / "run/1", 1, by_commit_file=True, use_ocdbt=True)
    monkeypatch.setattr(atomicity.CommitFileTemporaryPath, "finalize", die)
    with pytest.raises(Died):
        save_v0(tmp_path / "run/ema/1", 2, by_commit_file=True, use_ocdbt=True)
    s.fail(3, ["orbax2hf", tmp_path / "run", out, "--ema"], "unfinished")
    s.assert_same(s.exported(tmp_path / "run", out), tree(1))


def test_a_link_does_not_hide_a_temporary_name(tmp_path):
    (tmp_path / "latest").symlink_to(s.save(tmp_path / "saved", tree(1)).rename(tmp_path / "1.orbax-checkpoint-tmp-0"))
    s.fail(3, ["inspect", tmp_path / "latest"], "unfinished")


@pytest.mark.parametrize("use_ocdbt", [True, False], ids=["ocdbt", "folders"])
@pytest.mark.parametrize("save", [save_v0, save_v1])
def test_a_whole_copy_needs_no_marker(save, use_ocdbt, tmp_path, out):
    for step in (1, 2):
        save(tmp_path / f"run/{step}", step, True, use_ocdbt)
    remove(tmp_path / "run/2", *MARKERS)
    for number, source in enumerate(["run", "run/2", "run/2/state"]):
        s.assert_same(s.exported(tmp_path / source, out / str(number)), tree(2))


def test_one_devices_part_of_a_tensorflow_save(tmp_path):
    folder = tmp_path / "ckpt-5_temp"
    folder.mkdir()
    for file in (s.FORMATS / "tf_2.22.0_multi_shard").glob("ckpt.*"):
        shutil.copy(file, folder / file.name.replace("ckpt", "part-00000-of-00002"))
    s.fail(3, ["inspect", folder], "unfinished")
    s.fail(3, ["inspect", folder / "part-00000-of-00002.index"], "unfinished")


@pytest.mark.parametrize("index", ["missing", "empty"])
def test_a_tensorflow_step_whose_index_is_not_yet_written(index, tmp_path):
    for file in (s.FORMATS / "tf_2.22.0_multi_shard").glob("ckpt.*"):
        for prefix in ("ckpt-1", "ckpt-2"):
            shutil.copyfile(file, tmp_path / file.name.replace("ckpt", prefix))
    (tmp_path / "ckpt-2.index").unlink()
    if index == "empty":
        (tmp_path / "ckpt-2.index").touch()

    def assert_passed_over():
        shown = json.loads(s.succeed("inspect", tmp_path, "--json").stdout)
        assert (shown["step"], shown["steps"]) == ("ckpt-1", ["ckpt-1"])
        s.fail(3, ["inspect", tmp_path, "--step", "2"], "unfinished")

    assert_passed_over()
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-1"')
    assert_passed_over()
    # Once the state file lists it, the save had finished, so the index was lost.
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"')
    assert "unfinished" not in s.fail(3, ["inspect", tmp_path], "ckpt-2.index").stderr
