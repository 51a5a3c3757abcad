import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import support as s
from emulators import free_port

import converters
from converters.output.staging import Staging
from converters.sources.base import ChunkReader

STEPS = (5, 10, 20, 100)


def save_step(folder, value):
    return s.save(folder, {"w": np.full((2, 3), value, np.float32)}, use_ocdbt=False)


@pytest.fixture
def run(tmp_path):
    for step in STEPS:
        save_step(tmp_path / f"run/ckpt_{step:04}", step)
    shutil.copytree(tmp_path / "run/ckpt_0005", tmp_path / "run/ckpt_0200.orbax-checkpoint-tmp")
    return tmp_path / "run"


def statuses(source, out, **options):
    return {result.step: result.status for result in converters.convert_steps(source, out / "{step}", **options)}


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, STEPS),
        ({"steps": "last:2"}, (20, 100)),
        ({"steps": "10:20"}, (10, 20)),
        ({"steps": "11:"}, (20, 100)),
        ({"steps": ":ckpt_0010"}, (5, 10)),
        ({"steps": "100, 5"}, (5, 100)),
        ({"steps": [20]}, (20,)),
        ({"every": 20}, (20, 100)),
        ({"steps": "last:2", "every": 10}, (20, 100)),
    ],
    ids=str,
)
def test_selection(options, steps, run, out):
    assert tuple(statuses(run, out, **options)) == steps
    assert {int(folder.name): s.load(folder)["w"][0, 0] for folder in out.iterdir()} == {step: step for step in steps}


def test_a_rerun_reads_no_array_data_and_replaces_only_what_is_outdated(run, out, monkeypatch):
    statuses(run, out)
    with monkeypatch.context() as patch:
        patch.delattr(ChunkReader, "fill")
        assert set(statuses(run, out, overwrite=True, workers=1).values()) == {"skipped"}
    shutil.rmtree(run / "ckpt_0020")
    save_step(run / "ckpt_0020", -1)
    (out / "10/model.safetensors").unlink()
    assert statuses(run, out) == {5: "skipped", 10: "failed", 20: "failed", 100: "skipped"}
    assert statuses(run, out, overwrite=True) == {5: "skipped", 10: "converted", 20: "converted", 100: "skipped"}
    assert s.load(out / "20")["w"][0, 0] == -1
    for options in ({"dtype": "bf16"}, {"mapping": "raw"}, {"set": {"a": 1}}, {"set": {"a": 2}}):
        assert set(statuses(run, out, overwrite=True, **options).values()) == {"converted"}


def test_a_damaged_step_fails_alone(run, out):
    (run / "ckpt_0005/w/0.0").unlink()
    result = s.fail(1, ["batch", run, out / "{step}", "--json"], "step 5: .*w/0.0", "3 converted, 0 skipped, 1 failed")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["step"], line["status"]) for line in lines] == [(5, "failed"), *((n, "converted") for n in STEPS[1:])]
    assert [line["error_class"] for line in lines] == ["SourceError", None, None, None]


def test_tensors_that_are_not_finite_are_named_on_every_run(run, out):
    save_step(run / "ckpt_0150", np.nan)

    def last(status, *flags):
        result = s.fail(status, ["batch", run, out / "{step}", "--steps=last:2", "--json", *flags], "NaN in w")
        finite, line = map(json.loads, result.stdout.splitlines())
        assert (finite["error"], finite["non_finite"]) == (None, [])
        return line["status"], line["error_class"], line["non_finite"]

    assert last(1, "--non-finite=error")[:2] == ("failed", "SourceError")
    assert not (out / "150").exists()
    assert last(0) == ("converted", None, ["w"])
    assert last(0) == ("skipped", None, ["w"])
    assert last(1, "--non-finite=error") == ("failed", "SourceError", ["w"])


def test_a_padded_step_names_the_folder_and_a_rollback_is_still_seen(run, out):
    target = out / "{other}-{step:06d}"
    s.succeed("batch", run, target, "--steps=20,100")
    assert sorted(folder.name for folder in out.iterdir()) == ["{other}-000020", "{other}-000100"]
    for name in ("ckpt_0100", "ckpt_0200.orbax-checkpoint-tmp"):
        shutil.rmtree(run / name)
    assert "as after a rollback: {other}-000100." in s.succeed("batch", run, target, "--steps=20").stderr


def test_a_named_step_that_was_pruned_fails_alone(run, out):
    assert statuses(run, out, steps="7,10") == {10: "converted", 7: "failed"}


def test_another_series_never_replaces_an_export(run, out):
    statuses(run, out)
    shutil.rmtree(run)
    save_step(run / "sft_20", -1)
    result = s.fail(1, ["batch", run, out / "{step}", "--overwrite"], "export of ckpt_0020, not of sft_20")
    assert "as after a rollback: 100." in result.stderr
    assert s.load(out / "20")["w"][0, 0] == 20


def test_a_dead_ray_address_is_reported(run, out, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    s.fail(2, ["batch", run, out / "{step}", "--engine=ray"], "Cannot reach Ray")


def test_a_vanishing_step_fails_alone(run, out):
    got = statuses(run, out, on_result=lambda _: shutil.rmtree(run / "ckpt_0020", ignore_errors=True))
    assert got == {5: "converted", 10: "converted", 20: "failed", 100: "converted"}


@pytest.mark.parametrize(
    ("target", "flags", "status", "message"),
    [
        ("{step}", ["--mapping=nnx-llama"], 2, "no rule takes w"),
        ("{step:x}", [], 2, "cannot have {step:x}"),
        ("{step:0999999999d}", [], 2, "cannot have"),
        ("{step}/{step.__class__}", [], 2, "cannot have {step.__class__}"),
        ("{step!r}", [], 2, "cannot have"),
        ("same", [], 2, "needs {step}"),
        ("{step}", ["--steps=7"], 3, "no step 7"),
        ("{step}", ["--steps=300:"], 3, "No finished step"),
    ],
)
def test_a_wrong_job_stops_at_once(target, flags, status, message, run, out):
    assert not s.fail(status, ["batch", run, out / target, *flags], message).stdout
    assert not out.exists()


def test_tensorflow_steps_follow_the_state_file(tmp_path, out):
    names = ["ckpt-100", "ckpt-200", "ckpt-300", "ckpt-p2-100", "ckpt-p2-150"]
    lines = [f'model_checkpoint_path: "{names[-1]}"', *(f'all_model_checkpoint_paths: "/old/{name}"' for name in names)]
    s.write(tmp_path / "run/checkpoint", "\n".join(lines))
    for name in ("ckpt-100", "ckpt-300", "ckpt-p2-100", "ckpt-p2-150"):
        for file in (s.FORMATS / "tf_2.22.0_keras3").iterdir():
            shutil.copyfile(file, tmp_path / "run" / file.name.replace("ckpt", name))
    assert list(statuses(tmp_path / "run", out, steps="last:3")) == ["ckpt-300", "ckpt-p2-100", "ckpt-p2-150"]
    assert statuses(tmp_path / "run", out, steps="200,300") == {"ckpt-200": "failed", "ckpt-300": "skipped"}
    s.fail(2, ["batch", tmp_path / "run", out / "{step:06d}"], "ckpt-100 goes by its name")
    s.fail(2, ["tf2hf", tmp_path / "run", out / "one", "--step=100"], "ckpt-100 and ckpt-p2-100")


def test_two_jobs_share_the_work_and_never_mix(run, out):
    for step in range(300, 330):
        shutil.copytree(run / "ckpt_0005", run / f"ckpt_{step:04}")
    jobs = [
        subprocess.Popen([*s.COMMAND, "batch", run, out / "{step}", "--json", "--quiet"], stdout=subprocess.PIPE)
        for _ in "ab"
    ]
    lines = [json.loads(line) for job in jobs for line in job.communicate()[0].splitlines()]
    assert sorted(line["status"] for line in lines) == ["converted"] * 34 + ["skipped"] * 34
    assert len([converters.verify(folder) for folder in out.iterdir()]) == 34


def test_a_job_passes_over_a_held_step_and_comes_back_for_it(run, out):
    reported = []
    with ExitStack() as other_job:
        other_job.enter_context(Staging(out / "10").held(wait=False))

        def on_result(result):
            reported.append(result.step)
            if result.step == 100:
                other_job.close()

        results = converters.convert_steps(run, out / "{step}", on_result=on_result)
    assert reported == [5, 20, 100, 10]
    assert [(result.step, result.status) for result in results] == [(step, "converted") for step in STEPS]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_open_files_stay_flat(run, out):
    counts = []
    (run / "ckpt_0010/w/0.0").write_bytes(b"damaged")
    statuses(run, out, on_result=lambda _: counts.append(len(os.listdir("/proc/self/fd"))))
    assert max(counts) == counts[0]


@pytest.mark.skipif(not Path("/proc/locks").exists(), reason="needs /proc")
def test_ray_runs_a_step_again_when_its_worker_is_killed(run, out):
    # Holding step 20's lock keeps the worker that takes it in mid-task, where /proc/locks names it.
    import fcntl

    (run / "ckpt_0010/w/0.0").unlink()
    with s.write(out / ".20.ckpt-convert/lock", "").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        arguments = ["batch", run, out / "{step}", "--engine=ray", "--json", "--max-memory=500MB"]
        job = subprocess.Popen([*s.COMMAND, *arguments], stdout=subprocess.PIPE)
        try:
            deadline, waiting = time.monotonic() + 240, []
            while not waiting and job.poll() is None and time.monotonic() < deadline:
                time.sleep(0.1)
                locks = Path("/proc/locks").read_text().splitlines()
                waiting = [
                    line.split() for line in locks if "->" in line and f":{os.fstat(lock.fileno()).st_ino} " in line
                ]
            worker = int(waiting[0][5])
            assert b"ray::" in Path(f"/proc/{worker}/cmdline").read_bytes()
            os.kill(worker, signal.SIGKILL)
            lock.close()
            lines = [json.loads(line) for line in job.communicate(timeout=240)[0].splitlines()]
        finally:
            job.terminate()
    assert {line["step"]: line["status"] for line in lines} == {
        5: "converted",
        10: "failed",
        20: "converted",
        100: "converted",
    }
    assert job.returncode == 1
    converters.verify(out / "20", source=run)
