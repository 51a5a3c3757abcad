"""Fills files up to a size, and the ordinary Hugging Face folder that this gives."""

import json
from collections.abc import Sequence

from converters.core.tensors import File, Tensor
from converters.writers import Writer


def pack(tensors: Sequence[Tensor], shard_size: int) -> list[tuple[Tensor, ...]]:
    """Keeps the order, which is the source's: shards are then finished one after another."""
    shards: list[list[Tensor]] = []
    size = 0
    for tensor in tensors:
        if not shards or size + tensor.nbytes > shard_size:
            shards.append([])
            size = 0
        shards[-1].append(tensor)
        size += tensor.nbytes
    return list(map(tuple, shards))


def unsplit(tensors: Sequence[Tensor], writer: Writer, shard_size: int) -> tuple[list[File], dict[str, bytes]]:
    """The weight files, and their index if there are several."""
    shards = pack(tensors, shard_size)
    if len(shards) == 1:
        return [File(writer.stem + writer.suffix, shards[0])], {}
    files = [
        File(f"{writer.stem}-{number:05}-of-{len(shards):05}{writer.suffix}", shard)
        for number, shard in enumerate(shards, 1)
    ]
    index = {
        "metadata": {"total_size": sum(tensor.nbytes for tensor in tensors)},
        "weight_map": {tensor.name: file.name for file in files for tensor in file.tensors},
    }
    return files, {f"{writer.stem}{writer.suffix}.index.json": json.dumps(index, indent=2).encode() + b"\n"}
