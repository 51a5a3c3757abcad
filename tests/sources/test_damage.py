"""A damaged, changing or misnamed source gets one clear message, and no output."""

import os
import shutil

import pytest
import support as s
from flax.serialization import msgpack_serialize

from converters.sources.base import ChunkReader

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 123456\n"
VICTIMS = [
    ("orbax_0.12.13_default", "ocdbt.process_0/**/d/*"),
    ("orbax_0.12.13_default", "d/*"),
    ("orbax_0.12.13_no_ocdbt", "params.embed/0.0"),
    ("orbax_0.12.13_zarr3_no_ocdbt", "params.kernel/c/0/0"),
    ("orbax_0.1.6_default", "params.conv/0.0.0.0"),
    ("orbax_0.4.8_aggregate", "checkpoint"),
    ("tf_2.22.0_multi_shard", "ckpt.data-00001*"),
    ("tf_2.22.0_multi_shard", "ckpt.index"),
    ("tf_1.15.5_v1_format_sharded", "*-00001-of-00003"),
]


def command(name):
    return "tf2hf" if name.startswith("tf") else "orbax2hf"


@pytest.mark.parametrize("damage", ["missing", "short", "pointer"])
@pytest.mark.parametrize(("name", "pattern"), VICTIMS)
def test_a_lost_or_short_file_is_named(name, pattern, damage, tmp_path, out):
    folder = shutil.copytree(s.FORMATS / name, tmp_path / "ckpt")
    file = max(folder.glob(pattern), key=lambda path: path.stat().st_size)
    if damage == "short":
        os.truncate(file, file.stat().st_size // 2)
    elif damage == "missing":
        file.unlink()
    else:
        file.write_text(POINTER)
    assert s.contents(folder) != s.contents(s.FORMATS / name)
    fix = "git lfs pull" if damage == "pointer" else "again"
    s.fail(3, [command(name), folder, out, "--mapping=raw"], file.name, fix)
    assert [path.name for path in tmp_path.iterdir()] == ["ckpt"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("tf_2.22.0_partitioned", "*.data-*"), ("tf_2.22.0_partitioned", "*.index"), ("tf_2.22.0_v1_format", "model*")],
)
def test_tensorflow_checksums_catch_a_flipped_bit(name, pattern, tmp_path, out):
    file = next(shutil.copytree(s.FORMATS / name, tmp_path / "ckpt").glob(pattern))
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 4
    file.write_bytes(data)
    s.fail(3, ["tf2hf", tmp_path / "ckpt", out, "--mapping=raw"], "CRC")


def test_a_wrong_folder_gets_a_hint(tmp_path, out):
    s.fail(3, ["orbax2hf", tmp_path / "nothing", out], "does not exist")
    s.fail(3, ["orbax2hf", s.LLAMA, out], "Did you mean .*tiny-llama/run")
    s.fail(3, ["tf2hf", s.write(tmp_path / "model.h5", "x"), out], "named like a NumPy or Keras file")
    s.fail(3, ["orbax2hf", s.write(tmp_path / "run/checkpoint_5", POINTER).parent, out], "git lfs pull")


@pytest.mark.parametrize("kind", ["msgpack", "orbax"])
def test_a_source_that_is_saved_over_is_not_mixed(kind, tmp_path, out, monkeypatch):
    saves = []

    def save():
        arrays = dict.fromkeys("abc", s.normal(4, seed=len(saves)))
        if kind == "msgpack":
            (tmp_path / "best").write_bytes(msgpack_serialize(arrays))
        else:
            shutil.rmtree(tmp_path / "best", ignore_errors=True)
            s.save(tmp_path / "best", arrays, use_ocdbt=False, use_compression=False)
        saves.append(arrays)

    def save_again_after_the_first_chunk(reader):
        finish(reader)
        if len(saves) == 1:
            save()

    save()
    finish = ChunkReader.finish
    monkeypatch.setattr(ChunkReader, "finish", save_again_after_the_first_chunk)
    s.fail(3, ["orbax2hf", tmp_path / "best", out, "--workers=1"], "changed while it was read")
    assert len(saves) == 2
    assert not out.exists()


def test_names_cannot_leave_the_folder_or_drive_the_terminal(tmp_path, out):
    source = s.save(tmp_path / "ckpt", {"a\x1b[2J\x07\u202e": s.normal(2), "b": s.normal(2)}, use_ocdbt=False)
    for arguments in (["inspect", source], ["mapping", "draft", source], ["orbax2hf", source, out, "--mapping=sae"]):
        printed = "".join(s.run(*arguments)[1:])
        assert "[2J" in printed
        assert not {"\x1b", "\x07", "\u202e"} & set(printed)
    shutil.move(source / "b", tmp_path / "secret")
    s.write(source / "_METADATA", (source / "_METADATA").read_text().replace('"key": "b"', '"key": "../secret"'))
    assert "../secret" in (source / "_METADATA").read_text()
    s.fail(3, ["orbax2hf", source, out], "points outside")
