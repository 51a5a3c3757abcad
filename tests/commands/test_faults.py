"""Bad input and bad luck: one clear message, the right status, and nothing lost."""

import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import support as s

import converters
from converters import output
from converters.sources.base import ChunkReader


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dtype=int8"], "bf16, fp16 or fp32"),
        (["--max-memory=1,5GB"], "such as 500MB"),
        (["--workers=0"], "positive"),
        (["--format=gguf"], "pytorch, safetensors"),
        (["--mapping=llama"], "nnx-llama"),
        (["--mapping=lost.yaml"], "Cannot read the mapping"),
        (["--config=lost.json"], "Found no config"),
        (["--config", s.ROOT / "Makefile"], "Makefile.*line 1"),
        (["--set=rope_theta"], "KEY=VALUE"),
        (["--tp-layout=vllm"], "need --tp"),
        (["--mapping=raw", "--ignore=*"], "No weights are left"),
        (["--frobnicate"], "--help"),
    ],
)
def test_wrong_usage(flags, message, out):
    s.fail(2, ["orbax2hf", s.LLAMA_RUN, out, *flags], message)


def test_a_dtype_that_the_format_lacks(out):
    s.fail(
        2,
        ["orbax2hf", s.FORMATS / "orbax_0.12.13_dtypes", out, "--mapping=raw"],
        "int4 is int4",
        "complex128",
        "--ignore",
    )


def test_a_failed_export_keeps_the_earlier_one(tmp_path, out):
    source = s.save(tmp_path / "ckpt", {"big": np.full(5, 1e5, np.float32), "w": s.normal(300, 300)})
    s.succeed("orbax2hf", source, out)
    earlier = s.contents(out)
    s.fail(4, ["orbax2hf", source, out], "--overwrite")
    s.fail(2, ["orbax2hf", source, out, "--overwrite", "--dtype=fp16"], "big holds the value 100000")
    # A shell sets the limit, because preexec_fn can deadlock beside JAX's threads.
    small_disk = ["sh", "-c", 'ulimit -f 20 && exec "$@"', "sh"]
    full = subprocess.run(
        [*small_disk, *s.COMMAND, "orbax2hf", source, out, "--overwrite", "--quiet"],
        capture_output=True,
        text=True,
    )
    assert (full.returncode, full.stderr.count("\n")) == (4, 1)
    assert s.contents(out) == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ckpt", "out"]


def test_overwrite_takes_nothing_that_is_not_an_exports(tmp_path, out):
    source = shutil.copytree(s.LLAMA_RUN, tmp_path / "run")
    (tmp_path / "link").symlink_to(source)
    for target in (tmp_path, source, source / "1000/default", source / "1000/hf", tmp_path / "link/1000"):
        s.fail(2, ["orbax2hf", source, target, "--mapping=raw", "--overwrite"], "overlaps the source")
    arguments = ["orbax2hf", source, out, "--mapping=raw", "--overwrite"]
    notes = s.write(out / "notes.txt", "mine")
    s.fail(4, arguments, "not an earlier export")
    notes.unlink()
    s.succeed(*arguments)
    s.write(notes, "mine")
    s.fail(4, arguments, "notes.txt")
    assert s.contents(source) == s.contents(s.LLAMA_RUN)


def meanwhile(monkeypatch, action):
    """Does something once, when the first chunk has been read."""
    pending, finish = [action], ChunkReader.finish
    monkeypatch.setattr(ChunkReader, "finish", lambda reader: [finish(reader), pending and pending.pop()()])


def test_a_file_that_appears_during_the_export_is_kept(out, monkeypatch):
    meanwhile(monkeypatch, lambda: s.write(out / "README.md", "mine"))
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, out, "--mapping=raw", "--workers=1"], "not an earlier export")
    assert s.contents(out) == {"README.md": b"mine"}


def test_a_prepared_folder_keeps_its_mode_and_the_current_one_is_refused(out, monkeypatch):
    out.mkdir(0o700)
    with monkeypatch.context() as patch:
        patch.chdir(out)
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, ".", "--mapping=raw"], "a folder inside it")
    s.succeed("orbax2hf", s.LLAMA_RUN, out, "--mapping=raw")
    assert out.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("keywords", [{"overwrite": "false"}, {"ignore": 5}, {"config": 5}, {"mapping": 5}], ids=str)
def test_a_keyword_of_the_wrong_type(keywords, out):
    with pytest.raises(converters.UsageError, match=f"`{min(keywords)}` cannot be"):
        converters.convert(s.LLAMA_RUN, out, **keywords)


def test_two_runs_never_share_an_output(out):
    checkpoint = converters.sources.find(converters.storage.locate(s.LLAMA_RUN)).step(None)[0].open(None, False)
    with output.destination(out, checkpoint, syncs=True).held(wait=False):
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, out, "--mapping=raw"], "Another run")
    s.succeed("orbax2hf", s.LLAMA_RUN, out, "--mapping=raw")


def test_odd_paths_and_a_linked_destination(tmp_path):
    source = shutil.copytree(s.LLAMA_RUN, tmp_path / "run 100% #1 größe? {x}")
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    s.succeed("orbax2hf", f"{source}/", tmp_path / "link", "--mapping=raw")
    assert (tmp_path / "link").is_symlink()
    assert len(s.load(tmp_path / "real")) == 12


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
    command = [sys.executable, "-c", INTERRUPTED, *map(str, [int(number), call, functions, *arguments])]
    return subprocess.run(command, capture_output=True, text=True)


SHARDED = ["orbax2hf", s.LLAMA_RUN, "--config", s.LLAMA_CONFIG, "--max-shard-size=20kB", "--workers=1"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_cleans_up(number, tmp_path):
    done = interrupted(number, 5, "pwrite", *SHARDED, tmp_path / "new/out")
    assert done.returncode == 128 + number
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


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


def test_shards_of_other_options_are_not_resumed(out):
    interrupted(signal.SIGKILL, 30, "pwrite", *SHARDED, out)
    assert "Resuming" not in s.succeed(*SHARDED, out, "--dtype=bf16").stderr
    converters.verify(out, source=s.LLAMA_RUN)


@pytest.mark.parametrize(
    ("functions", "call"),
    [
        ("rename", 1),
        ("rename", 2),
        ("unlink", 2),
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
