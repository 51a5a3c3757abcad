"""Our reading of OCDBT indexes, against what tensorstore wrote."""

import random

import google_crc32c
import numpy as np
import pytest
import support as s
import tensorstore

import converters
from converters.sources.orbax.stores import MANIFEST, Ocdbt
from converters.sources.orbax.tree import read_tree
from converters.storage import locate


def database(folder, **config):
    return tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}).result()


def fill(store, commits=20):
    """More versions than a manifest holds, with values that are replaced, empty, inline and in data files."""
    chance, written = random.Random(0), {}
    for _ in range(commits):
        with tensorstore.Transaction(atomic=True) as transaction:
            for _ in range(30):
                key = f"{chance.choice(['größe', 'grün', 'a' * 200])}/{chance.randrange(150)}"
                written[key] = chance.randbytes(chance.choice([0, 3, 150, 20_000]))
                store.with_transaction(transaction)[key] = written[key]
    return written


def read_all(*folders):
    store = Ocdbt([locate(folder) for folder in folders])
    return {key: store.get(key).read() for key in store}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"compression": None, "max_inline_value_bytes": 0},
        {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 200},
        {"manifest_kind": "numbered"},
    ],
    ids=str,
)
def test_every_value_is_the_latest_one_written(config, tmp_path):
    written = fill(database(tmp_path, **config))
    assert read_all(tmp_path) == written
    assert [Ocdbt([locate(tmp_path)]).get(key) for key in ("", "größe", "zzz")] == [None] * 3


def test_an_emptied_database_has_no_keys(tmp_path):
    store = database(tmp_path)
    store["a"] = b"1"
    del store["a"]
    assert read_all(tmp_path) == {}


def test_the_hosts_databases_are_read_as_one(tmp_path):
    first, second = database(tmp_path / "0"), database(tmp_path / "1")
    first["b"], first["both"], second["a"], second["both"] = b"1", b"2", b"3", b"4"
    assert read_all(tmp_path / "0", tmp_path / "1") == {"a": b"3", "b": b"1", "both": b"4"}


def test_numbered_manifests_show_a_new_save_and_their_own_loss(tmp_path, out):
    store = database(tmp_path / "ckpt", manifest_kind="numbered")
    array = tensorstore.open({"driver": "zarr"}, kvstore=store / "w/", create=True, dtype=np.int32, shape=[3]).result()
    array[...] = [1, 2, 3]
    before = read_tree(locate(tmp_path / "ckpt")).fingerprint()
    array[...] = [4, 5, 6]
    checkpoint = read_tree(locate(tmp_path / "ckpt"))
    assert checkpoint.fingerprint() != before
    assert checkpoint.arrays["w"].read().tolist() == [4, 5, 6]
    converters.convert(tmp_path / "ckpt", out, mapping="raw")

    for file in (tmp_path / "ckpt").glob("manifest.0*"):
        file.unlink()
    s.fail(3, ["inspect", tmp_path / "ckpt"], "are missing beside")


def test_any_changed_byte_is_damage_even_under_a_right_checksum(tmp_path):
    store = database(tmp_path, compression=None, max_inline_value_bytes=4)
    with tensorstore.Transaction(atomic=True) as transaction:
        for key in ("a/1", "a/22", "b/333"):
            store.with_transaction(transaction)[key] = key.encode()
    node = Ocdbt([locate(tmp_path)]).get("b/333")
    refused = 0
    for file, start in ((tmp_path / MANIFEST, 0), (node.location.path, node.offset + node.size)):
        whole = file.read_bytes()
        for position in range(start, len(whole) - 4):
            changed = bytearray(whole)
            changed[position] ^= 0x81
            file.write_bytes(changed)
            with pytest.raises(converters.SourceError, match="is damaged"):
                read_all(tmp_path)
            changed[-4:] = google_crc32c.value(bytes(changed[start:-4])).to_bytes(4, "little")
            file.write_bytes(changed)
            try:
                read_all(tmp_path)
            except converters.SourceError:
                refused += 1
        file.write_bytes(whole)
    assert refused > 40
