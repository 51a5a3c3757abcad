"""A checkpoint whose experts are each an array of their own: separate.py FOLDER COUNT.

Orbax would take many minutes to save so many, so its files are written directly, as Orbax 0.12 writes them.
"""

import base64
import json
import sys
from pathlib import Path

import numpy as np
import tensorstore as ts
import zstandard

SHAPE = [8, 16]
ZARR = {
    "chunks": SHAPE,
    "compressor": {"id": "zstd", "level": 1},
    "dimension_separator": ".",
    "dtype": "<f4",
    "fill_value": None,
    "filters": None,
    "order": "C",
    "shape": SHAPE,
    "zarr_format": 2,
}
SHARDING = {
    "sharding_type": "NamedSharding",
    "shape": [1, 1],
    "axis_names": ["data", "model"],
    "axis_types": ["AxisType.Explicit", "AxisType.Explicit"],
    "partition_spec": ["data", "model"],
    "device_mesh": {"mesh": [[{"id": 0}]]},
}


def write_arrays(folder: Path, names: list[str]) -> None:
    config = {"max_decoded_node_bytes": 100_000_000, "max_inline_value_bytes": 1024}
    store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}).result()
    random, compressor = np.random.default_rng(0), zstandard.ZstdCompressor(level=1)
    with ts.Transaction(atomic=True) as transaction:
        pending = store.with_transaction(transaction)
        for name in names:
            pending[f"{name}/.zarray"] = json.dumps(ZARR, separators=(",", ":"))
            pending[f"{name}/0.0"] = compressor.compress(random.standard_normal(SHAPE, np.float32).tobytes())


def write_side_files(folder: Path, names: list[str]) -> None:
    tree, shardings, records = {}, {}, []
    for name in names:
        path = tuple(name.split("."))
        tree[str(path)] = {
            "key_metadata": [{"key": key, "key_type": 2} for key in path],
            "value_metadata": {"value_type": "jax.Array", "skip_deserialize": False, "write_shape": SHAPE},
        }
        shardings[base64.urlsafe_b64encode(name.encode()).decode()] = json.dumps(SHARDING)
        record = {"param_name": name, "write_shape": SHAPE, "chunk_shape": SHAPE, "ext_metadata": None}
        records.append({"array_metadata": record})
    (folder / "array_metadatas").mkdir()
    documents = {
        "_METADATA": {"tree_metadata": tree, "use_ocdbt": True, "store_array_data_equal_to_fill_value": True},
        "_sharding": shardings,
        "array_metadatas/process_0": {"array_metadatas": records},
        "_CHECKPOINT_METADATA": {"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))


if __name__ == "__main__":
    target, count = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    stored_names = [f"params.layers_{index // 1000}.experts_{index % 1000}.kernel" for index in range(count)]
    write_arrays(target, stored_names)
    write_side_files(target, stored_names)
