"""--average, from the command to the files."""

import resource
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
import support as s
import torch

import converters
from converters.commands import export
from converters.errors import OutputError, SourceError
from converters.output.folder import Folder

STEPS = (9, 10, 20, 30, 100)


def kernel(step):
    return s.normal(24, 16, seed=step)


def tree(step):
    return {
        "params.fc.kernel": kernel(step),
        "params.fc.bias": s.normal(16, seed=step).astype(ml_dtypes.bfloat16),
        "params.fc.table": np.arange(3, dtype=np.int32) + step,
        "params.fc.mask": np.array([step == 100, True]),
        "ema_params.fc.kernel": -kernel(step),
        "opt_state.0.mu.fc.kernel": s.normal(step, 16),
        "step": np.array(step),
    }


def mean(*steps):
    return (sum(map(kernel, steps)) / np.float32(len(steps))).T


def weight(out):
    return s.load(out)["fc.weight"].numpy()


def recorded(out):
    return s.read_json(out / "conversion.json")["source"]["averaged_steps"]


def weight_files(out):
    return {name: data for name, data in s.contents(out).items() if name != "conversion.json"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run = tmp_path_factory.mktemp("saved")
    for step in STEPS:
        s.save(run / str(step), tree(step), use_ocdbt=False)
    return run


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        (["last:3"], (20, 30, 100)),
        (["last:1"], (100,)),
        (["last:2", "--step=20"], (10, 20)),
        (["10:35"], (10, 20, 30)),
        (["30,9"], (9, 30)),
        (["all"], STEPS),
    ],
)
def test_the_chosen_steps_are_averaged_and_recorded(run, out, flags, steps):
    result = s.succeed("orbax2hf", run, out, "--average", *flags)
    np.testing.assert_array_equal(weight(out), mean(*steps))
    assert s.load(out)["fc.table"].tolist() == [steps[-1] + offset for offset in range(3)]
    assert s.load(out)["fc.mask"].tolist() == [steps[-1] == 100, True]
    assert recorded(out) == list(map(str, steps))
    assert ", ".join(map(str, steps)) in result.stderr
    s.save(run / "200", tree(200))
    s.succeed("verify", out, "--source", run)


def test_the_mean_is_rounded_once_to_the_stored_dtype(run, tmp_path):
    exact = sum(tree(step)["params.fc.bias"].astype(np.float32) for step in STEPS) / np.float32(5)
    for dtype, kind in [(None, torch.bfloat16), ("fp32", torch.float32), ("fp16", torch.float16)]:
        converters.convert(run, tmp_path / str(dtype), average=STEPS, dtype=dtype)
        got = s.load(tmp_path / str(dtype))["fc.bias"]
        assert got.dtype == kind
        assert torch.equal(got, torch.tensor(exact).to(kind))


def test_moving_averages_and_pytorch_files(run, out):
    converters.convert(run, out, average="last:2", ema=True, format="pytorch")
    np.testing.assert_array_equal(torch.load(out / "pytorch_model.bin")["fc.weight"], -mean(30, 100))
    converters.verify(out, source=run)


@pytest.mark.parametrize(
    ("status", "flags", "message"),
    [
        (3, ["last:6"], "needs 6 finished steps.*only 5"),
        (3, ["last:3", "--step=10"], "only 2 up to 10"),
        (3, ["10,15"], "no step 15"),
        (3, ["200:300"], "--average 200:300"),
        (2, ["last:0"], "--average last:N"),
        (2, [""], "--average takes"),
        (2, ["10:30", "--step=20"], "--step says where"),
        (2, ["all", "--lora=merge"], "product of averaged factors"),
    ],
)
def test_a_wrong_choice_is_refused(run, out, status, flags, message):
    s.fail(status, ["orbax2hf", run, out, "--average", *flags], message)
    assert not out.exists()


def test_an_unfinished_step_is_passed_over_unless_it_is_named(run, out):
    (run / "30").rename(run / "30.orbax-checkpoint-tmp")
    s.fail(3, ["orbax2hf", run, out, "--average=20,30"], "unfinished")
    assert "Passed over 1 step" in s.succeed("orbax2hf", run, out, "--average=last:2").stderr
    assert recorded(out) == ["20", "100"]


def test_a_window_stays_in_its_own_series(tmp_path, out):
    for name, step in [("a_1", 1), ("b_2", 2), ("a_3", 3)]:
        s.save(tmp_path / "run" / name, {"fc.kernel": kernel(step)})
    s.fail(2, ["orbax2hf", tmp_path / "run", out, "--average=last:2"], "several series.*--average NAME")
    converters.convert(tmp_path / "run", out, average="last:2", step="a_3")
    np.testing.assert_array_equal(weight(out), mean(1, 3))


def test_tensorflow_steps_follow_the_state_file(tmp_path, out):
    run, names = tmp_path / "run", ["p1-800", "p1-900", "p1-950", "p2-100"]
    s.write(run / "checkpoint", "".join(f'all_model_checkpoint_paths: "{name}"\n' for name in names))
    s.write(run / "checkpoint", 'model_checkpoint_path: "p2-100"\n' + (run / "checkpoint").read_text())
    for name in ("p1-800", "p1-900", "p2-100"):
        for file in (s.DATA / "tensorflow/keras").glob("ckpt.*"):
            shutil.copy(file, run / (name + file.suffix))
    assert "p1-950" in s.succeed("tf2hf", run, out, "--average=last:2").stderr
    assert recorded(out) == ["p1-900", "p2-100"]
    s.assert_same(s.load(out), s.exported(run, tmp_path / "plain"))
    s.succeed("verify", out, "--source", run)


def test_one_item_of_several(tmp_path, out):
    for step in (1, 2, 3):
        s.save(tmp_path / f"run/{step}/student", {"fc.kernel": kernel(step)})
        s.save(tmp_path / f"run/{step}/teacher", {"fc.kernel": kernel(10 * step)})
    converters.convert(tmp_path / "run", out, average="last:2", item="teacher")
    np.testing.assert_array_equal(weight(out), mean(20, 30))
    s.succeed("verify", out, "--source", tmp_path / "run")


def test_numbered_npz_files(tmp_path, out):
    (tmp_path / "run").mkdir()
    for step in (1, 2):
        np.savez(tmp_path / f"run/step_{step}.npz", **{"fc/kernel": kernel(step)})
    converters.convert(tmp_path / "run", out, average="all")
    np.testing.assert_array_equal(weight(out), mean(1, 2))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"b.kernel": kernel(1)[:5]}, r"b.kernel is float32 \[5, 16\] in step 1, but float32 \[24, 16\] in step 2"),
        ({"b.kernel": kernel(1).astype(np.float16)}, "b.kernel is float16"),
        ({}, "b.kernel is absent in step 1"),
        ({"b.kernel": kernel(1), "b.bias": kernel(1)[0]}, "b.bias is .* absent in step 2"),
    ],
)
def test_other_weights_are_refused_unless_ignored(tmp_path, out, other, message):
    s.save(tmp_path / "run/1", {"fc.kernel": kernel(1), **other})
    s.save(tmp_path / "run/2", {"fc.kernel": kernel(2), "b.kernel": kernel(2)})
    s.fail(2, ["orbax2hf", tmp_path / "run", out, "--average=all"], message)
    assert not out.exists()
    converters.convert(tmp_path / "run", out, average="all", ignore="b")
    np.testing.assert_array_equal(weight(out), mean(1, 2))


def test_state_that_differs_is_refused_only_if_it_is_exported(run, out):
    s.fail(3, ["orbax2hf", run, out, "--average=all", "--mapping=raw"], "opt_state.0.mu.fc.kernel is float32")


@pytest.mark.parametrize("mapping", ["flax", "raw"])
@pytest.mark.parametrize(
    ("codes", "dtype", "scale"),
    [
        ("fc.kernel.array.qvalue", np.int8, "fc.kernel.array.scale"),
        ("fc.kernel", np.int8, "fc.kernel_scale"),
        ("fc.qweight", np.int32, "fc.scales"),
        ("fc.w", np.uint8, "fc.absmax"),
        ("fc.kernel", ml_dtypes.float8_e4m3fn, "other.amax"),
    ],
)
def test_quantized_weights_are_refused(tmp_path, out, codes, dtype, scale, mapping):
    for step in (1, 2):
        s.save(tmp_path / f"run/{step}", {codes: np.ones((4, 4), dtype), scale: np.ones((1, 4), np.float32)})
    s.fail(2, ["orbax2hf", tmp_path / "run", out, "--average=all", "--mapping", mapping], f"quantized.*{codes}")


def test_a_lost_chunk_is_found_before_writing_unless_it_is_of_state(run, out):
    (run / "10/opt_state.0.mu.fc.kernel/0.0").unlink()
    converters.convert(run, out, average="all", dry_run=True)
    (run / "10/params.fc.kernel/0.0").unlink()
    s.fail(3, ["orbax2hf", run, out, "--average=all", "--dry-run"], "params.fc.kernel/0.0 is missing from .*10")


def test_the_output_cannot_go_inside_any_step(run):
    s.fail(2, ["orbax2hf", run, run / "9/out", "--average=all"], "overlaps the source")


def save_again(run, step):
    shutil.rmtree(run / str(step))
    s.save(run / str(step), tree(step) | {"params.fc.kernel": kernel(7)})


def test_only_the_same_saves_are_skipped_and_verified(run, out):
    converters.convert(run, out, average="last:2")
    assert converters.convert(run, out, average="30,100", skip_existing=True).skipped
    for other in (None, "last:3"):
        with pytest.raises(OutputError, match="already holds"):
            converters.convert(run, out, average=other, skip_existing=True)
    save_again(run, 30)
    s.fail(4, ["orbax2hf", run, out, "--average=last:2", "--skip-existing"], "already holds")
    s.fail(1, ["verify", out, "--source", run], "fc.weight has other values")
    shutil.rmtree(run / "30")
    s.fail(3, ["verify", out, "--source", run], "needs each of the steps 30, 100")


def test_an_earlier_step_that_changes_while_it_is_read_is_noticed(run, out, monkeypatch):
    write_files = export.write_files

    def write_and_change(*arguments):
        entries = write_files(*arguments)
        save_again(run, 9)
        return entries

    monkeypatch.setattr(export, "write_files", write_and_change)
    with pytest.raises(SourceError, match="changed while it was read"):
        converters.convert(run, out, average="all")
    assert not out.exists()


@pytest.mark.parametrize(("steps", "resumes"), [(STEPS, True), (STEPS[1:], False)])
def test_only_the_same_mean_is_resumed(run, out, monkeypatch, steps, resumes):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "publish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            converters.convert(run, out, average="all", max_shard_size=100)
    report = converters.convert(run, out, average=steps, max_shard_size=100)
    assert any("Resuming" in notice for notice in report.notices) == resumes
    np.testing.assert_array_equal(weight(out), mean(*steps))


def test_a_batch_averages_the_window_that_ends_at_each_step(run, tmp_path):
    batch = ["batch", run, tmp_path / "out/{step}"]
    assert "too few before for --average last:3: 9, 10" in s.succeed(*batch, "--average=last:3").stderr
    for step, window in {20: STEPS[:3], 30: STEPS[1:4], 100: STEPS[2:]}.items():
        np.testing.assert_array_equal(weight(tmp_path / f"out/{step}"), mean(*window))
    shutil.rmtree(run / "9")
    results = converters.convert_steps(*batch[1:], average="last:3")
    assert [(result.step, result.status) for result in results] == [(30, "skipped"), (100, "skipped")]
    s.fail(1, [*batch, "--average=last:3", "--steps=10,30"], "only 1 up to 10")
    s.fail(2, [*batch, "--average=10:30"], "only last:N")


def test_pmap_replicas_are_dropped_from_the_mean(tmp_path, out):
    for step in (1, 2):
        arrays = {"params.fc.kernel": np.stack([kernel(step)] * 4), "step": np.full(4, step)}
        s.save(tmp_path / f"run/{step}", arrays)
    converters.convert(tmp_path / "run", out, average="all")
    np.testing.assert_array_equal(weight(out), mean(1, 2))


@pytest.mark.parametrize("example_of", [(100,), (30, 100)], ids=["a step", "the mean"])
def test_a_module_gets_the_mean(run, example_of):
    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = torch.nn.Linear(24, 16, bias=False)

        def forward(self, x):
            return self.fc(x)

    twin, x = Twin(), s.normal(5, 24)
    options = {"average": "last:2", "ignore": ["fc.bias", "fc.table", "fc.mask"]}
    converters.load_into(twin, run, example={"x": x, "output": x @ mean(*example_of).T}, **options)
    np.testing.assert_array_equal(twin.fc.weight.detach(), mean(30, 100))
    assert "kernel" in converters.draft(run, **options)


def test_ranks_get_shares_of_the_mean(tmp_path):
    arrays = s.llama_arrays()
    for step, factor in enumerate([1, 3, 2]):
        s.save(tmp_path / f"run/{step}", {name: values * values.dtype.type(factor) for name, values in arrays.items()})
    options = {"config": s.LLAMA_CONFIG, "tp": 2, "tp_layout": "vllm"}
    converters.convert(tmp_path / "run", tmp_path / "mean", average="0,1", **options)
    converters.convert(tmp_path / "run", tmp_path / "plain", step=2, **options)
    for file in ("*rank-0*.safetensors", "*rank-1*.safetensors"):
        got, want = s.load(tmp_path / "mean", file), s.load(tmp_path / "plain", file)
        assert got
        torch.testing.assert_close(got, want)
    converters.verify(tmp_path / "mean", source=tmp_path / "run")


def test_many_steps_on_crossing_grids_give_the_same_bytes_with_few_files_and_any_memory(tmp_path):
    run, values = tmp_path / "run", [s.normal(2048, 1536, seed=seed) for seed in (1, 2)]
    s.save(run / "0", {"fc.kernel": s.shard(values[0], "x", None, x=8)})
    s.save(run / "1", {"fc.kernel": s.shard(values[1], None, "x", x=4)})
    for step in range(2, 12):
        (run / str(step)).symlink_to(run / str(step % 2))
    assert converters.plan(run, average="all", max_memory="200MB").scratch_space == values[0].nbytes
    converters.convert(run, tmp_path / "ample", average="all", workers=4)
    np.testing.assert_array_equal(weight(tmp_path / "ample"), (sum(values * 6) / np.float32(12)).T)

    limit = min(40, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    command = ["bash", "-c", f'ulimit -n {limit}; exec "$@"', "-", *s.COMMAND, "orbax2hf", run, tmp_path / "tight"]
    subprocess.run([*command, "--average=all", "--max-memory=200MB", "--workers=1"], check=True)
    assert weight_files(tmp_path / "tight") == weight_files(tmp_path / "ample")
