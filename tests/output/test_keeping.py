"""Which failures keep the finished shards, and what is checked before the first byte."""

import errno
import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import support as s

import converters
from converters import engine
from converters.engine.memory_limit import MemoryLimit
from converters.output import weight_file
from converters.output.folder import Folder

SHARDED = ["--mapping=raw", "--max-shard-size=200", "--workers=1"]


def four_shards(tmp_path, last=1.0):
    arrays = {name: np.full(50, value, np.float32) for name, value in zip("abcd", (1, 2, 3, last), strict=True)}
    return s.save(tmp_path / "ckpt", arrays, use_ocdbt=False)


def after_each_shard(monkeypatch, action):
    """Returns the list of the finished shards' names."""
    names, finished = [], Folder.finished

    def recording(folder, name, entry):
        finished(folder, name, entry)
        names.append(name)
        action(len(names))

    monkeypatch.setattr(Folder, "finished", recording)
    return names


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_keeps_the_finished_shards(tmp_path, out, monkeypatch):
    arguments = ["orbax2hf", four_shards(tmp_path), out, *SHARDED]
    with monkeypatch.context() as patch:
        after_each_shard(patch, lambda count: count == 2 and patch.setattr(weight_file, "write_at", full))
        s.fail(4, arguments, "No space left", r"Kept 2 finished files \(.*\) in .*\.out\.ckpt-convert")
    assert len(list(tmp_path.glob(".out*/new/*"))) == 2
    assert "Resuming: 2 of 4" in s.succeed(*arguments).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ckpt", "out"]


def test_a_rerun_with_other_options_says_that_it_gives_up_the_finished_shards(tmp_path, out, monkeypatch):
    arguments = ["orbax2hf", four_shards(tmp_path), out, *SHARDED]
    with monkeypatch.context() as patch:
        after_each_shard(patch, lambda count: count == 2 and patch.setattr(weight_file, "write_at", full))
        s.fail(4, arguments, "Kept 2 finished files")
    notices = s.succeed(*arguments, "--dtype=bf16").stderr
    assert "Starting afresh, without the 2 finished files" in notices
    assert "Resuming" not in notices


def test_a_failed_read_keeps_the_finished_shards(tmp_path, out, monkeypatch):
    source = four_shards(tmp_path)
    with monkeypatch.context() as patch:
        after_each_shard(patch, lambda count: count == 1 and (source / "d").rename(tmp_path / "away"))
        with pytest.raises(converters.SourceError, match=r"Kept \d finished file"):
            converters.convert(source, out, mapping="raw", max_shard_size=200, workers=1)
    (tmp_path / "away").rename(source / "d")
    assert "Resuming" in s.succeed("orbax2hf", source, out, *SHARDED).stderr


@pytest.mark.parametrize(
    ("last", "flags", "status", "message"),
    [(1e5, ["--dtype=fp16", "--max-shard-size=100"], 2, "overflows"), (np.nan, ["--non-finite=error"], 3, "NaN in d")],
)
def test_a_failure_that_no_rerun_gets_past_cleans_up(last, flags, status, message, tmp_path, out, monkeypatch):
    finished = after_each_shard(monkeypatch, lambda _: None)
    result = s.fail(status, ["orbax2hf", four_shards(tmp_path, last), out, *SHARDED, *flags], message)
    assert finished
    assert "Kept" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["ckpt"]


def test_a_source_that_changed_cleans_up(tmp_path, out, monkeypatch):
    source = four_shards(tmp_path)
    after_each_shard(monkeypatch, lambda count: count == 4 and [shutil.rmtree(source), four_shards(tmp_path, 7)])
    s.fail(3, ["orbax2hf", source, out, *SHARDED], "changed while it was read")
    assert [path.name for path in tmp_path.iterdir()] == ["ckpt"]


def test_skip_existing_skips_this_very_export_and_no_other(tmp_path, out, monkeypatch):
    arguments = ["orbax2hf", four_shards(tmp_path, np.nan), out, *SHARDED, "--skip-existing", "--json"]
    first = json.loads(s.succeed(*arguments).stdout)
    finished = after_each_shard(monkeypatch, lambda _: None)
    second = json.loads(s.succeed(*arguments).stdout)
    assert (first["skipped"], second["skipped"], finished) == (False, True, [])
    assert sorted(first["files"]) == second["files"]
    assert all(first[key] == second[key] for key in ("step", "mapping", "tensors", "bytes", "tp", "non_finite"))
    assert "Skipped" in s.succeed(*arguments[:-1], "--dry-run").stdout
    s.fail(3, [*arguments, "--non-finite=error"], "NaN in d")
    s.fail(4, [*arguments, "--dtype=bf16"], "already holds")
    assert not json.loads(s.succeed(*arguments, "--dtype=bf16", "--overwrite").stdout)["skipped"]


def test_needs_that_share_a_disk_add_up(tmp_path, out, monkeypatch):
    arguments = ["orbax2hf", four_shards(tmp_path), out, *SHARDED, "--scratch", tmp_path / "scratch"]
    monkeypatch.setattr(engine, "scratch_bytes", lambda *_: engine.ScratchBytes(total=900, at_once=500))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=9000, free=1299))
    finished = after_each_shard(monkeypatch, lambda _: None)
    s.fail(4, arguments, "800 B for the output and 500 B for scratch files")
    assert not finished
    plan = json.loads(s.succeed(*arguments, "--dry-run", "--json").stdout)
    assert (plan["scratch_bytes"], plan["scratch_space"]) == (900, 500)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=9000, free=1300))
    s.succeed(*arguments)


def test_a_plan_gives_what_is_read_and_what_waits_for_a_bucket(tmp_path):
    source = four_shards(tmp_path)
    plan = converters.plan(source, mapping="raw", max_shard_size=200)
    assert plan.bytes_to_read == sum(path.stat().st_size for path in source.glob("?/0"))
    assert (plan.scratch_bytes, plan.scratch_space) == (0, 0)
    assert f"To read: {plan.bytes_to_read} B\nScratch: none" in str(plan)
    # One shard is being filled while two await their upload.
    assert converters.plan(source, "s3://bucket/model", mapping="raw", max_shard_size=200).scratch_space == 600


def test_the_engine_gets_the_scratch_folder_in_an_export_and_in_verify(tmp_path, out, monkeypatch):
    source, scratch, folders, run = four_shards(tmp_path), tmp_path / "new/scratch", [], engine.run
    monkeypatch.setattr(engine, "run", lambda *given: [folders.append(given[4]), run(*given)])
    s.succeed("orbax2hf", source, out, "--scratch", scratch)
    s.succeed("verify", out, "--source", source, "--scratch", scratch)
    assert folders == [scratch, scratch]
    assert not os.listdir(scratch)


def test_a_full_scratch_disk_is_named(tmp_path, out, monkeypatch):
    monkeypatch.setattr(engine, "run", full)
    s.fail(4, ["orbax2hf", four_shards(tmp_path), out, "--scratch", tmp_path / "fast"], "/out or .*/fast: No space")


def test_a_wrong_scratch_folder_is_refused(tmp_path, out):
    arguments = ["orbax2hf", four_shards(tmp_path), out, "--scratch"]
    s.fail(2, [*arguments, out / "scratch"], "cannot lie in")
    s.fail(2, [*arguments, tmp_path / "ckpt/scratch"], "overlaps the source")
    s.fail(2, [*arguments, "gs://bucket/scratch"], "on a disk")
    s.fail(4, [*arguments, s.write(tmp_path / "file", "")], "Cannot use .*file for --scratch")


def test_shards_from_a_chunk_that_then_fails_its_checksum_are_not_used_again(tmp_path, out, monkeypatch):
    import tensorstore as ts

    values = s.normal(4, 200_000)
    source = s.save(tmp_path / "ckpt", {"w": values}, use_ocdbt=False)
    # Level 0 stores the bytes as they are, so only the checksum at the end shows the damage.
    metadata = s.read_json(source / "w/.zarray") | {"compressor": {"id": "gzip", "level": 0}}
    spec = {"driver": "zarr", "kvstore": f"file://{source}/w", "metadata": metadata}
    ts.open(spec, create=True, delete_existing=True).result().write(values).result()
    chunk = source / "w/0.0"
    intact = chunk.read_bytes()
    chunk.write_bytes(intact.replace(values[0, :4].tobytes(), bytes(16)))
    mapping = s.write(tmp_path / "m.yaml", "version: 1\nrules: [{from: w, to: 'w.{layer}', axes: layer d -> d}]")
    arguments = ["orbax2hf", source, out, "--mapping", mapping, "--max-shard-size=1MB"]
    monkeypatch.setattr(MemoryLimit, "budget", lambda *_, **__: engine.Budget(1, 1 << 18, 1 << 22, 1 << 18))
    finished = after_each_shard(monkeypatch, lambda _: None)
    s.fail(3, arguments, "CRC")
    assert finished
    chunk.write_bytes(intact)
    s.succeed(*arguments)
    s.assert_same(s.load(out), {f"w.{layer}": row for layer, row in enumerate(values)})
