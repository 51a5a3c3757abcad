"""Per-rank files as torch.distributed.checkpoint and transformers read them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from converters.core.tensors import File, Needs, Region, Tensor
from converters.errors import MappingError
from converters.layouts.ranks import moves_between, of_rank
from converters.layouts.shards import pack
from converters.writers import Writer


class Dcp:
    takes_any_model = True
    caveat: str | None = None

    def files(
        self, tensors: Sequence[Tensor], needs: Needs, rank: int, ranks: int, writer: Writer, shard_size: int
    ) -> list[File]:
        if needs.pad:
            raise MappingError("The dcp layout cannot represent padding. Remove `pad` from the mapping's layouts.dcp.")
        pieces = of_rank(tensors, needs, rank, ranks)
        if writer.suffix != ".safetensors":
            return [File(f"{writer.stem}-rank-{rank:05}{writer.suffix}", tuple(pieces), rank)]
        # A file holds one rectangle of a tensor, and a rank's share of a fused tensor is several.
        groups: dict[int, list[Tensor]] = {}
        for piece in pieces:
            for position, rectangle in enumerate(_rectangles(piece)):
                groups.setdefault(position, []).append(rectangle)
        shards = [shard for group in groups.values() for shard in pack(group, shard_size)]
        return [
            File(
                f"shard-{rank + 1:05}-model-{number:05}-of-{len(shards):05}.safetensors", shard, rank, _metadata(shard)
            )
            for number, shard in enumerate(shards, 1)
        ]


def _rectangles(piece: Tensor) -> Iterator[Tensor]:
    assert piece.region
    boxes = piece.region.boxes
    if len(boxes) == 1:
        yield piece
        return
    dim = next(dim for dim in range(len(piece.shape)) if boxes[0].start[dim] != boxes[1].start[dim])
    start = 0
    for box in boxes:
        stop = start + box.shape[dim]
        moves = moves_between(piece, dim, start, stop)
        yield replace(piece, shape=box.shape, moves=moves, region=Region(piece.region.whole, (box,)))
        start = stop


def _metadata(tensors: Sequence[Tensor]) -> dict[str, str]:
    offsets = {tensor.name: {"saved_offsets": tensor.region.boxes[0].start} for tensor in tensors if tensor.region}
    return {"DCP_SHARDING_INFO": json.dumps(offsets), "DCP_VERSION": "1.0"}
