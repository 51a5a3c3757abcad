"""File systems that lack something, imitated by the errors that their makers document."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
import support as s

import converters
from converters.output.staging import Staging
from converters.sources.base import ChunkReader
from converters.support.processes import this_machine

EXPORT = ["orbax2hf", s.LLAMA_RUN, "--mapping=raw"]


def failing(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize(
    ("function", "number", "message"),
    [("rename", errno.EMFILE, "cannot rename a folder"), ("pwrite", errno.EINVAL, "cannot write a file out of order")],
    ids=["gcsfuse", "Mountpoint"],
)
def test_a_mounted_bucket_is_refused_before_any_array_is_read(function, number, message, tmp_path, out, monkeypatch):
    monkeypatch.setattr(os, function, failing(number))
    monkeypatch.delattr(ChunkReader, "fill")
    s.fail(4, [*EXPORT, out], message, "gs://BUCKET/PATH or s3://")
    assert not list(tmp_path.iterdir())


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(request.param))


def test_without_flock_two_runs_still_never_share_an_output(no_flock, tmp_path, out):
    with Staging(out).held(wait=False):
        s.fail(4, [*EXPORT, out], "Another run")
    s.succeed(*EXPORT, out)
    assert list(tmp_path.iterdir()) == [out]


def test_without_flock_the_claim_of_a_dead_run_is_taken_over(no_flock, tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        s.write(tmp_path / ".near.ckpt-convert/claim.1", f"{this_machine()} {dead.pid}")
    s.succeed(*EXPORT, tmp_path / "near")
    claim = s.write(tmp_path / ".far.ckpt-convert/claim.1", f"another-host {dead.pid}")
    s.fail(4, [*EXPORT, tmp_path / "far"], "Another run")
    os.utime(claim, (0, 0))
    s.succeed(*EXPORT, tmp_path / "far")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["far", "near"]


def test_without_flock_a_run_that_was_taken_over_publishes_and_removes_nothing(no_flock, out):
    staging = Staging(out)
    with staging.held(wait=False):
        staging.begin()
        s.write(staging.root / "claim.2", "another-host 1")
        theirs = s.write(staging.new / "theirs", "")
        with pytest.raises(converters.OutputError, match="taken over"):
            staging.swap_in(syncs=False)
    assert theirs.exists()
