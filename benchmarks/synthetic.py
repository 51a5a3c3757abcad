"""MaxText Qwen3 checkpoints of any size, written piece by piece through tensorstore, and a check of their exports.

synthetic.py write|check SIZE FOLDER. Each value is a function of its position, so neither step holds a whole array.
"""

import functools
import json
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import tensorstore as ts
from safetensors import safe_open


class Size(NamedTuple):
    layers: int
    hidden: int
    mlp: int
    vocabulary: int
    shards: int
    heads: int = 32
    head: int = 128
    experts: int = 0


SIZES = {
    "full": Size(28, 4096, 14336, 128256, 64),
    "tenth": Size(3, 4096, 14336, 12826, 64),
    "experts": Size(64, 32, 16, 256, 8, heads=4, head=8, experts=520),
    "experts-tenth": Size(64, 32, 16, 256, 8, heads=4, head=8, experts=52),
    "chunks": Size(2, 4096, 256, 256, 4096, heads=4, head=8),
    "chunks-tenth": Size(2, 4096, 256, 256, 410, heads=4, head=8),
}


class Stored(NamedTuple):
    shape: tuple[int, ...]
    sharded_dim: int
    tensor: str


def arrays(size: Size) -> dict[str, Stored]:
    n, d, f, v, _, h, k, e = size
    in_layer = {
        "pre_self_attention_layer_norm.scale": Stored((d, n), 0, "input_layernorm"),
        "post_self_attention_layer_norm.scale": Stored((d, n), 0, "post_attention_layernorm"),
        "self_attention.query_norm.scale": Stored((k, n), 0, "self_attn.q_norm"),
        "self_attention.key_norm.scale": Stored((k, n), 0, "self_attn.k_norm"),
        "self_attention.query.kernel": Stored((d, n, h, k), 0, "self_attn.q_proj"),
        "self_attention.key.kernel": Stored((d, n, h // 4, k), 0, "self_attn.k_proj"),
        "self_attention.value.kernel": Stored((d, n, h // 4, k), 0, "self_attn.v_proj"),
        "self_attention.out.kernel": Stored((h, n, k, d), 3, "self_attn.o_proj"),
    }
    if e:
        in_layer["moe_block.gate.kernel"] = Stored((d, n, e), 0, "mlp.gate")
    for leaf, name, shape in (("wi_0", "gate", (d, f)), ("wi_1", "up", (d, f)), ("wo", "down", (f, d))):
        if e:
            in_layer[f"moe_block.{leaf}"] = Stored((e, n, *shape), 0, f"mlp.experts.{{expert}}.{name}_proj")
        else:
            in_layer[f"mlp.{leaf}.kernel"] = Stored((shape[0], n, shape[1]), 2 * shape.index(d), f"mlp.{name}_proj")
    return {
        f"decoder.layers.{k}": s._replace(tensor=f"model.layers.{{layer}}.{s.tensor}") for k, s in in_layer.items()
    } | {
        "token_embedder.embedding": Stored((v, d), 1, "model.embed_tokens"),
        "decoder.decoder_norm.scale": Stored((d,), 0, "model.norm"),
        "decoder.logits_dense.kernel": Stored((d, v), 0, "lm_head"),
    }


@functools.cache
def tables(name: str, shape: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return [random.integers(0, 2**32, length, np.uint32) for length in shape]


def values(name: str, shape: tuple[int, ...], index: dict[int, slice]) -> np.ndarray:
    """Random signs and mantissas, which compress about as badly as real weights."""
    parts = (table[index.get(dim, slice(None))] for dim, table in enumerate(tables(name, shape)))
    bits = functools.reduce(np.add, np.ix_(*parts))
    return (bits & np.uint32(0x81FFFFFF) | np.uint32(0x3C000000)).view(np.float32)


def write(size: Size, folder: Path) -> None:
    store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/"}).result()
    tree = {}
    for name, (shape, dim, _) in arrays(size).items():
        step = -(-shape[dim] // size.shards)
        chunk = [step if at == dim else length for at, length in enumerate(shape)]
        inner = {"chunk_shape": chunk, "codecs": [{"name": "bytes"}, {"name": "zstd", "configuration": {"level": 3}}]}
        metadata = {
            "shape": shape,
            "data_type": "float32",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "codecs": [{"name": "sharding_indexed", "configuration": inner}],
        }
        spec = {"driver": "zarr3", "metadata": metadata}
        array = ts.open(spec, kvstore=store / f"params.params.{name}/", create=True).result()
        stride = step * max(2, size.shards // 32)
        for start in range(0, shape[dim], stride):
            part = slice(start, min(start + stride, shape[dim]))
            array[(*[slice(None)] * dim, part)] = values(name, shape, {dim: part})
        keys = [{"key": key, "key_type": 2} for key in f"params.params.{name}".split(".")]
        tree[name] = {"key_metadata": keys, "value_metadata": {"value_type": "jax.Array", "skip_deserialize": False}}
    listing = {"tree_metadata": tree, "use_zarr3": True, "store_array_data_equal_to_fill_value": True}
    (folder / "_METADATA").write_text(json.dumps(listing))


def check(size: Size, folder: Path) -> None:
    files = [safe_open(path, "numpy") for path in folder.glob("*.safetensors")]
    unchecked = {name: file for file in files for name in file.keys()}  # noqa: SIM118
    for name, (shape, _, tensor) in arrays(size).items():
        for layer in range(size.layers if "{layer}" in tensor else 1):
            part = (
                values(name, shape, {1: slice(layer, layer + 1)})[:, 0]
                if "{layer}" in tensor
                else values(name, shape, {})
            )
            for expert, matrix in enumerate(
                part.astype(ml_dtypes.bfloat16) if "{expert}" in tensor else [part.astype(ml_dtypes.bfloat16)]
            ):
                if matrix.ndim > 1 and "embed" not in tensor:
                    matrix = matrix.reshape((-1, size.hidden) if "o_proj" in tensor else (len(matrix), -1)).T
                key = tensor.format(layer=layer, expert=expert) + ".weight"
                if not np.array_equal(unchecked.pop(key).get_tensor(key).view(np.uint16), matrix.view(np.uint16)):
                    sys.exit(f"{key} is wrong")
    if unchecked:
        sys.exit(f"{next(iter(unchecked))} should not be there")


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](SIZES[sys.argv[2]], Path(sys.argv[3]))
