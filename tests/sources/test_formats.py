"""Every stored format reads back byte for byte, and every kind of path finds its checkpoint."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import support as s
import tensorstore as ts

import converters
from converters.sources.orbax.stores import Ocdbt
from converters.storage import locate

CASES = sorted(file.name.removesuffix(".expected.json") for file in s.FORMATS.glob("*.expected.json"))


def read(path, **options):
    return {name: array.read() for name, array in converters.open_checkpoint(path, **options).items()}


def copy(name, target):
    return shutil.copytree(s.FORMATS / name, target)


@pytest.mark.parametrize("name", CASES)
def test_every_generation(name):
    case = s.read_json(s.FORMATS / f"{name}.expected.json")
    for path in case["open_at"]:
        found = {
            key: {"dtype": v.dtype.name, "shape": list(v.shape), "sha256": hashlib.sha256(v.tobytes()).hexdigest()}
            for key, v in read(s.FORMATS / name / path).items()
            if key != "version"
        }
        assert found == case["tensors"]


@pytest.mark.parametrize("name", [name for name in CASES if "dtypes" not in name])
def test_raw_export_keeps_every_byte(name, out):
    import torch

    case = s.read_json(s.FORMATS / f"{name}.expected.json")
    converters.convert(s.FORMATS / name / case["open_at"][0], out, mapping="raw", no_sync=True)
    digests = {k: hashlib.sha256(t.flatten().view(torch.uint8).numpy()).hexdigest() for k, t in s.load(out).items()}
    digests.pop("version", None)
    assert digests == {key: tensor["sha256"] for key, tensor in case["tensors"].items()}


def test_a_deep_ocdbt_index_reads_as_tensorstore_reads_it(tmp_path):
    base, config = f"file://{tmp_path}/", {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 8}
    store = ts.KvStore.open({"driver": "ocdbt", "base": base + "part/", "config": config}).result()
    values = {f"layers.{i % 7}.w/{i}": bytes([i % 256]) * (1 + i % 20) for i in range(400)}
    with ts.Transaction(atomic=True) as transaction:
        for key, value in values.items():
            store.with_transaction(transaction)[key] = value
    context = ts.Context()
    merged = ts.KvStore.open({"driver": "ocdbt", "base": base, "config": config}, context=context).result()
    with ts.Transaction(atomic=True) as transaction:
        part = ts.KvStore.open({"driver": "ocdbt", "base": base + "part/"}, context=context).result()
        part.experimental_copy_range_to(merged.with_transaction(transaction)).result()
    for folder in (tmp_path, tmp_path / "part"):
        ours = Ocdbt([locate(folder)])
        assert {key: ours.get(key).read() for key in ours} == values


ODD_ARRAYS = [
    ("zarr", {"dtype": "<f4", "chunks": [4, 3], "compressor": {"id": "blosc"}}),
    ("zarr", {"dtype": ">f4", "chunks": [4, 3], "compressor": {"id": "zlib"}, "order": "F"}),
    ("zarr", {"dtype": "<f4", "chunks": [5, 5], "compressor": {"id": "zstd", "level": 22}, "dimension_separator": "/"}),
    ("zarr3", {"data_type": "float32", "codecs": [{"name": "transpose", "configuration": {"order": [1, 0]}}, "gzip"]}),
]


@pytest.mark.parametrize(("driver", "metadata"), ODD_ARRAYS)
def test_unusual_codecs_and_ragged_chunks_without_metadata_file(driver, metadata, tmp_path, out):
    values = s.normal(9, 7)
    spec = {"driver": driver, "kvstore": f"file://{tmp_path}/tree/w/", "metadata": metadata | {"shape": [9, 7]}}
    ts.open(spec, create=True).result().write(values).result()
    assert "no _METADATA" in s.succeed("orbax2hf", tmp_path / "tree", out).stderr
    s.assert_same(s.load(out), {"w": values})


def test_chunks_that_old_zarr3_leaves_out_are_counted(out):
    result = s.succeed("orbax2hf", s.FORMATS / "orbax_0.6.4_zarr3_no_ocdbt", out, "--mapping=raw")
    assert "Read as zeros" in result.stderr


def test_hosts_are_read_together_when_the_merged_index_is_lost(tmp_path):
    folder = copy("orbax_0.12.13_two_process", tmp_path / "ckpt")
    whole = read(folder)
    s.assert_same(read(folder / "ocdbt.process_0"), whole)
    (folder / "manifest.ocdbt").unlink()
    s.assert_same(read(folder), whole)
    shutil.rmtree(folder / "ocdbt.process_1")
    with pytest.raises(converters.SourceError, match="missing"):
        read(folder)


def test_unfinished_steps_are_skipped_and_reported(tmp_path, out):
    run = copy("orbax_0.12.13_unfinished", tmp_path / "run")
    shutil.copytree(run / "2.orbax-checkpoint-tmp", run / "3")
    result = s.succeed("orbax2hf", run, out, "--json", "--mapping=raw")
    assert json.loads(result.stdout)["step"] == "1"
    assert "Skipped 3" in result.stderr
    assert "Skipped 2.orbax-checkpoint-tmp" in result.stderr
    s.fail(3, ["inspect", run / "3"], "unfinished")
    s.fail(3, ["inspect", run, "--step=7"], "no step 7", "finished steps are 1")


def test_steps_by_number_or_name_and_items(tmp_path):
    run = s.FORMATS / "orbax_0.12.13_composite"
    s.assert_same(read(run), read(run / "ckpt_00001000/state"))
    for step in (900, "900", "ckpt_00000900"):
        s.assert_same(read(run, step=step, item="ema"), read(run / "ckpt_00000900/ema"))
    s.assert_same(read(s.FORMATS / "orbax_0.12.13_v1_training"), read(s.FORMATS / "orbax_0.12.13_v1_training/10/state"))
    s.fail(2, ["inspect", run, "--item=nope"], "ema, state")


def test_two_candidate_items_or_series_are_never_guessed(tmp_path, out):
    for name in ("step/actor", "step/critic", "run/best_5", "run/last_9"):
        s.save(tmp_path / name, {"w": s.normal(2)})
    s.fail(2, ["orbax2hf", tmp_path / "step", out], "actor, critic", "--item")
    assert "item critic" in s.succeed("inspect", tmp_path / "step").stdout
    s.fail(2, ["orbax2hf", tmp_path / "run", out], "best_5", "--step")


def test_a_flax_model_in_several_files_needs_them_all(tmp_path):
    from flax.serialization import msgpack_serialize

    for number in (1, 2):
        part = msgpack_serialize({f"w{number}": s.normal(number)})
        (tmp_path / f"flax_model-0000{number}-of-00002.msgpack").write_bytes(part)
    for path in (tmp_path, tmp_path / "flax_model-00002-of-00002.msgpack"):
        s.assert_same(read(path), {"w1": s.normal(1), "w2": s.normal(2)})
    (tmp_path / "flax_model-00001-of-00002.msgpack").unlink()
    s.fail(3, ["inspect", tmp_path], "00001-of-00002.msgpack is missing")


def test_a_damaged_latest_file_is_not_passed_over(tmp_path):
    run = copy("flax_0.7.0_save_checkpoint_legacy", tmp_path / "run")
    (run / "checkpoint_10").write_bytes(b"")
    s.fail(3, ["inspect", run], "checkpoint_10", "cut short")


@pytest.mark.parametrize(
    "name", ["model.ckpt-9", "model.ckpt-9.index", "model.ckpt-9.data-00000-of-00001", "model.ckpt-9.meta"]
)
def test_any_file_of_a_tensorflow_checkpoint_names_it(name):
    folder = s.FORMATS / "tf_2.22.0_saver"
    s.assert_same(read(folder / name), read(folder, step=9))


@pytest.mark.parametrize(
    "line",
    [
        'model_checkpoint_path: "model.ckpt-9"\n',
        '\ufeffmodel_checkpoint_path: "C:\\\\runs\\\\a\\\\model.ckpt-9"\r\nall_model_checkpoint_paths: "gone-1"\r\n',
        "model_checkpoint_path : '../../elsewhere/model.ckpt-9'  # edited",
    ],
)
def test_the_state_file_decides_what_is_latest(line, tmp_path):
    folder = copy("tf_2.22.0_saver", tmp_path / "moved")
    s.write(folder / "checkpoint", line)
    assert json.loads(s.succeed("inspect", folder, "--json").stdout)["step"] == "model.ckpt-9"


def test_a_state_file_never_leads_out_of_its_folder(tmp_path):
    other = copy("tf_2.22.0_saver", tmp_path / "other")
    for path in (other / "model.ckpt-9", "../other/model.ckpt-9"):
        s.write(tmp_path / "run/checkpoint", f'model_checkpoint_path: "{path}"\n')
        s.fail(3, ["inspect", tmp_path / "run"], "model.ckpt-9", "gone")


def test_each_command_points_to_the_other(out):
    s.fail(2, ["tf2hf", s.LLAMA_RUN, out], "convert orbax2hf")
    s.fail(2, ["orbax2hf", s.FORMATS / "tf_2.22.0_multi_shard", out], "convert tf2hf")


def test_links_as_in_the_hubs_cache(tmp_path):
    original = s.FORMATS / "orbax_0.12.13_default"
    shutil.copytree(
        original, tmp_path / "snapshot", copy_function=lambda file, link: type(tmp_path)(link).symlink_to(file)
    )
    s.assert_same(read(tmp_path / "snapshot"), read(original))


def test_deleted_optimizer_state_does_no_harm(tmp_path, out):
    folder = s.save(tmp_path / "ckpt", {"params.w": s.normal(3), "opt_state.mu.w": s.normal(3)}, use_ocdbt=False)
    shutil.rmtree(folder / "opt_state.mu.w")
    s.assert_same(s.exported(folder, out), {"w": s.normal(3)})
    s.fail(3, ["orbax2hf", folder, tmp_path / "raw", "--mapping=raw"], r"opt_state\.mu\.w")


def test_inspect_folds_layers_and_reads_no_array_data(tmp_path):
    arrays = {f"layers_{i}.kernel": s.shard(s.normal(4, 8), None, "tp", dp=2, tp=4) for i in range(12)}
    folder = s.save(tmp_path / "ckpt", arrays | {"step": np.int32(3)}, use_ocdbt=False)
    for chunk in folder.glob("layers*/[0-9]*"):
        chunk.unlink()
    text = s.succeed("inspect", folder).stdout
    assert "Mesh: dp=2, tp=4" in text
    assert "layers_{0..11}.kernel [4, 8] float32 1.5 kB (-, tp)" in " ".join(text.split())
    listed = json.loads(s.succeed("inspect", folder, "--json").stdout)["arrays"]
    assert listed["layers_10.kernel"]["sharding"] == {"mesh": {"dp": 2, "tp": 4}, "partition_spec": [None, "tp"]}
    assert listed["step"]["sharding"] is None
