"""An export appears whole or not at all, and takes the place of nothing but an earlier one."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import support as s

import converters
from converters import output
from converters.sources.base import ChunkReader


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
    assert "File too large" in full.stderr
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
    (out / "README.md").unlink()
    assert "Resuming: 1 of 1" in s.succeed("orbax2hf", s.LLAMA_RUN, out, "--mapping=raw").stderr


def test_a_prepared_folder_keeps_its_mode_and_the_current_one_is_refused(out, monkeypatch):
    out.mkdir(0o700)
    with monkeypatch.context() as patch:
        patch.chdir(out)
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, ".", "--mapping=raw"], "a folder inside it")
    s.succeed("orbax2hf", s.LLAMA_RUN, out, "--mapping=raw")
    assert out.stat().st_mode & 0o777 == 0o700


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


@pytest.mark.parametrize("make", [lambda path: path.symlink_to("/unmounted/disk"), os.mkfifo], ids=["link", "pipe"])
def test_what_is_neither_file_nor_folder_is_not_deleted(make, out):
    arguments = ["orbax2hf", s.LLAMA_RUN, out, "--config", s.LLAMA_CONFIG, "--overwrite"]
    out.mkdir()
    make(out / "mine")
    s.fail(4, arguments, "not an earlier export")
    (out / "mine").unlink()
    s.succeed(*arguments)
    make(out / "mine")
    s.fail(4, arguments, "would delete .* mine")
    assert os.path.lexists(out / "mine")


def test_a_destination_that_is_a_pipe_stays(out):
    os.mkfifo(out)
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, out, "--mapping=raw", "--overwrite"], "a device or a pipe")
    assert out.is_fifo()


def test_hf2orbax_deletes_no_link_that_leads_nowhere(tmp_path, out):
    s.succeed("orbax2hf", s.LLAMA_RUN, tmp_path / "hf", "--config", s.LLAMA_CONFIG)
    out.mkdir()
    (out / "mine").symlink_to("/unmounted/disk")
    s.fail(4, ["hf2orbax", tmp_path / "hf", out, "--mapping=nnx-llama", "--overwrite"], "never replaced")
    assert (out / "mine").is_symlink()
