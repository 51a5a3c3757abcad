"""Signals and kills lose no earlier export, and a rerun resumes."""

import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import support as s

import converters
from converters.support.text import size_text

# Runs the command, and sends it a signal at its Nth call that changes the disk.
INTERRUPTED = """
import itertools, os, sys, time
from converters.cli import main
calls = itertools.count(1)
def counted(function):
    def call(*arguments, **keywords):
        if next(calls) == int(sys.argv[2]):
            os.kill(os.getpid(), int(sys.argv[1]))
            time.sleep(0.5)
        return function(*arguments, **keywords)
    return call
for name in sys.argv[3].split(","):
    setattr(os, name, counted(getattr(os, name)))
sys.exit(main(sys.argv[4:]))
"""


def interrupted(number, call, functions, *arguments):
    # The tests themselves may run under nohup.
    script = f"import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL){INTERRUPTED}"
    command = [sys.executable, "-c", script, *map(str, [int(number), call, functions, *arguments])]
    return subprocess.run(command, capture_output=True, text=True)


SHARDED = ["orbax2hf", s.LLAMA_RUN, "--config", s.LLAMA_CONFIG, "--max-shard-size=20kB", "--workers=1"]


STOPPING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.mark.parametrize("number", STOPPING)
def test_a_signal_keeps_the_finished_shards_alone_and_says_where(number, tmp_path, out):
    done = interrupted(number, 30, "pwrite", *SHARDED, out)
    assert done.returncode == 128 + number
    assert "Traceback" not in done.stderr
    hidden = tmp_path / ".out.ckpt-convert"
    kept = s.contents(hidden / "new")
    assert f"Kept {len(kept)} finished files ({size_text(sum(map(len, kept.values())))}) in {hidden}." in done.stderr
    assert f"Resuming: {len(kept)} of" in s.succeed(*SHARDED, out).stderr
    assert kept.items() < s.contents(out).items()
    assert list(tmp_path.iterdir()) == [out]


def test_a_signal_before_the_first_finished_shard_leaves_nothing(tmp_path):
    done = interrupted(signal.SIGTERM, 4, "pwrite", *SHARDED, tmp_path / "new/out", "--max-shard-size=1GB")
    assert done.returncode == 143
    assert "Kept" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_under_nohup_a_hangup_stops_nothing(out):
    arguments = map(str, [int(signal.SIGHUP), 30, "pwrite", *SHARDED, out])
    assert subprocess.run(["nohup", sys.executable, "-c", INTERRUPTED, *arguments], capture_output=True).returncode == 0


def test_a_killed_run_resumes_from_its_intact_shards(tmp_path, out):
    s.succeed(*SHARDED, tmp_path / "clean")
    assert interrupted(signal.SIGKILL, 30, "pwrite", *SHARDED, out).returncode == -signal.SIGKILL
    assert not out.exists()
    first, second = sorted(tmp_path.glob(".out*/new/*"))[:2]
    first.write_bytes(first.read_bytes()[::-1])
    identity = second.stat().st_ino, second.stat().st_mtime_ns
    assert "Resuming" in s.succeed(*SHARDED, out).stderr
    assert ((out / second.name).stat().st_ino, (out / second.name).stat().st_mtime_ns) == identity
    assert s.contents(out) == s.contents(tmp_path / "clean")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clean", "out"]


def test_shards_of_other_options_are_not_resumed(tmp_path, out):
    assert interrupted(signal.SIGKILL, 30, "pwrite", *SHARDED, out).returncode == -signal.SIGKILL
    assert (tmp_path / ".out.ckpt-convert/journal").read_text(), "no shard was finished before the kill"
    assert "Resuming" not in s.succeed(*SHARDED, out, "--dtype=bf16").stderr
    converters.verify(out, source=s.LLAMA_RUN)


@pytest.mark.parametrize(
    ("functions", "call"),
    [
        # The first rename and the first unlink are those of the probe.
        ("rename", 2),
        ("rename", 3),
        ("unlink", 3),
        *(("pwrite,fsync", n) for n in random.Random(0).sample(range(1, 50), 3)),
    ],
)
def test_a_kill_leaves_the_old_export_or_the_new_one(functions, call, tmp_path, out):
    s.succeed(*SHARDED, tmp_path / "new")
    s.succeed(*SHARDED, out, "--dtype=bf16")
    old = s.contents(out)
    assert interrupted(signal.SIGKILL, call, functions, *SHARDED, out, "--overwrite").returncode == -signal.SIGKILL
    assert not out.exists() or s.contents(out) in (old, s.contents(tmp_path / "new"))
    # Even between the two renames the old export is not lost: the next run puts it back.
    s.fail(4, [*SHARDED, out], "--overwrite")
    assert s.contents(out) in (old, s.contents(tmp_path / "new"))


def test_a_resumed_export_still_reports_the_nan_in_its_finished_shards(tmp_path, out):
    arrays = {name: s.normal(50) for name in "abcd"}
    arrays["a"][7] = np.nan
    arguments = ["orbax2hf", s.save(tmp_path / "ckpt", arrays), out, "--max-shard-size=200", "--workers=1"]
    assert interrupted(signal.SIGKILL, 3, "fsync", *arguments).returncode == -signal.SIGKILL
    shutil.copytree(staging := tmp_path / ".out.ckpt-convert", tmp_path / "copy")
    s.fail(3, [*arguments, "--non-finite=error"], "Resuming: 2 of 4", "NaN in a")
    assert not out.exists()
    shutil.copytree(tmp_path / "copy", staging)
    notices = s.succeed(*arguments).stderr
    assert "Resuming: 2 of 4" in notices
    assert "NaN in a." in notices


def test_a_journal_whose_last_line_is_cut_short_still_serves(tmp_path, out):
    assert interrupted(signal.SIGKILL, 4, "fsync", *SHARDED, out).returncode == -signal.SIGKILL
    journal = tmp_path / ".out.ckpt-convert/journal"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert "Resuming: 2 of" in s.succeed(*SHARDED, out).stderr
    converters.verify(out, source=s.LLAMA_RUN)


def test_a_run_that_was_killed_with_its_subfolders_written_resumes(tmp_path, out):
    arguments = [*SHARDED, out, "--config", s.model_folder_with_templates(tmp_path / "base")]
    assert interrupted(signal.SIGKILL, 2, "rename", *arguments).returncode == -signal.SIGKILL
    assert list(tmp_path.glob(f".out*/new/{s.TEMPLATE}"))
    assert "Resuming" in s.succeed(*arguments).stderr
    assert (out / s.TEMPLATE).read_text() == "with tools"
    converters.verify(out)


def test_an_export_of_a_hugging_face_folder_resumes(tmp_path, out):
    converters.convert(s.LLAMA_RUN, tmp_path / "model", config=s.LLAMA_CONFIG)
    command = ["export", tmp_path / "model", out, "--max-shard-size=20kB", "--workers=1"]
    assert interrupted(signal.SIGKILL, 20, "pwrite", *command).returncode == -signal.SIGKILL
    assert "Resuming" in s.succeed(*command).stderr
    s.assert_same(s.load(out), s.load(tmp_path / "model"))


def test_split_gguf_resumes_only_with_the_same_header(tmp_path, out):
    from gguf_files import model_folder

    source = model_folder(tmp_path / "model")
    flags = ["--format=gguf", "--max-shard-size=20kB", "--workers=1"]
    for template, folder in {None: out, "{{ messages }}": tmp_path / "other"}.items():
        assert interrupted(signal.SIGKILL, 25, "pwrite", "export", source, folder, *flags).returncode == -signal.SIGKILL
        if template:
            s.write(source / "chat_template.jinja", template)
        assert ("Resuming" in s.succeed("export", source, folder, *flags).stderr) == (template is None)
        s.succeed("verify", folder, "--source", source)
