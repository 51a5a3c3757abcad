"""What would not fit in --max-memory is refused before it is built. The process's size is given, never measured."""

import json
import re
import shutil

import numpy as np
import pytest
import support as s
import tensorstore

import converters
from converters.mapping.resolve import geometry
from converters.sources import base
from converters.sources.orbax import structure
from converters.support import machine, memory, untrusted

MANY_OBJECTS = [{}] * 400_000


@pytest.fixture(autouse=True)
def small_process(monkeypatch):
    monkeypatch.setattr(machine, "resident_bytes", lambda: 80_000_000)


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(s.FORMATS / "orbax_0.12.13_default", tmp_path / "ckpt")


def refusal(call, *arguments, **options):
    """The limit that the error names."""
    with pytest.raises(converters.UsageError, match="too little") as caught:
        call(*arguments, max_memory="150MB", **options)
    return re.search(r"--max-memory (\d+MB)", str(caught.value))[1]


def never(*_, **__):
    raise AssertionError("it was built before the refusal")


def test_huge_metadata_is_refused_unparsed_with_a_limit_that_does(source, monkeypatch):
    s.write(source / "_METADATA", s.read_json(source / "_METADATA") | {"custom_metadata": MANY_OBJECTS})
    loads = json.loads
    with monkeypatch.context() as patch:
        patch.setattr(json, "loads", lambda data, **more: never() if len(data) > 1e6 else loads(data, **more))
        enough = refusal(converters.plan, source, mapping="raw")
    assert converters.plan(source, mapping="raw", max_memory=enough).tensors


def test_a_huge_sharding_file_is_refused(source, out):
    s.write(source / "_sharding", {"a": MANY_OBJECTS})
    refusal(converters.convert, source, out, mapping="raw")


def test_the_mesh_of_a_large_pod_counts_as_text(source):
    devices = {"sharding_type": "SingleDeviceSharding", "device_mesh": [{"id": n} for n in range(400_000)]}
    s.write(source / "_sharding", {"a": json.dumps(devices)})
    assert converters.plan(source, mapping="raw", max_memory="150MB").tensors


def test_a_huge_index_is_refused(source):
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{source}/"}).result()
    with tensorstore.Transaction(atomic=True) as transaction:
        for number in range(10_000):
            store.with_transaction(transaction)[f"{'long' * 1000}{number}"] = b""
    assert converters.plan(source, mapping="raw", max_memory=refusal(converters.plan, source, mapping="raw")).tensors


def test_a_huge_manifest_is_refused(source, out):
    converters.convert(source, out, mapping="raw")
    s.write(out / "conversion.json", s.read_json(out / "conversion.json") | {"more": MANY_OBJECTS})
    refusal(converters.verify, out)


def test_a_plan_with_too_many_tensors_is_refused_unbuilt(tmp_path, monkeypatch):
    source = s.save(tmp_path / "ckpt", {"w": np.zeros((200_000, 2), np.float32)})
    (tmp_path / "m.yaml").write_text('version: 1\nrules: [{from: w, to: "rows.{row}", axes: row d -> d}]')
    monkeypatch.setattr(geometry.Geometry, "pieces", never)
    refusal(converters.plan, source, mapping=tmp_path / "m.yaml")


def test_a_refusal_after_the_listing_counts_what_every_array_will_need():
    arrays = (base.Array(f"w{number}", (2,), np.dtype(np.float32), list) for number in range(20_000))
    with memory.at_most(90_000_000, lambda needed: converters.UsageError(str(needed))):
        base.by_name(arrays)
        with pytest.raises(converters.UsageError) as caught:
            memory.require(11_000_000)
    assert int(str(caught.value)) >= 80_000_000 + 20_000 * memory.BYTES_PER_TENSOR


def test_a_program_that_holds_more_than_the_limit_can_plan(source, monkeypatch):
    s.write(source / "_METADATA", s.read_json(source / "_METADATA") | {"custom_metadata": MANY_OBJECTS[:50_000]})
    monkeypatch.setattr(machine, "resident_bytes", lambda: 50_000_000_000)
    assert converters.plan(source, mapping="raw", max_memory="150MB").tensors


@pytest.mark.parametrize("call", [converters.plan, converters.inspect, converters.open_checkpoint])
def test_memory_that_the_system_refuses_is_explained(call, source, monkeypatch):
    def exhausted(_):
        raise MemoryError

    monkeypatch.setattr(structure, "read_metadata", exhausted)
    with pytest.raises(converters.UsageError, match="ulimit -v"):
        call(source)


def test_brackets_in_strings_are_no_nesting():
    document = {"a": "[" * 100 + '\\"{\\', "[": ['"', {"": "]}"}]}
    assert untrusted.json_object(json.dumps(document).encode()) == document
    assert untrusted.json_object(b'{"a":' * 64 + b"1" + b"}" * 64)
    with pytest.raises(ValueError, match="nested deeper"):
        untrusted.json_object(b'{"]}":' * 65 + b"1" + b"}" * 65)
