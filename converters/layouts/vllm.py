"""Per-rank files for vLLM's load_format=sharded_state."""

from collections.abc import Sequence

from converters.core.tensors import File, Needs, Tensor
from converters.errors import UsageError
from converters.layouts.ranks import of_rank
from converters.layouts.shards import pack
from converters.writers import Writer


class Vllm:
    takes_any_model = False
    caveat: str | None = (
        "The vllm layout was compared with the model classes and loaders of vLLM 0.35.0 on CPUs; "
        "vLLM's engine, forward pass and GPU kernels were not run. "
        "Load it with the same tensor-parallel size: vLLM only warns about another."
    )

    def files(
        self, tensors: Sequence[Tensor], needs: Needs, rank: int, ranks: int, writer: Writer, shard_size: int
    ) -> list[File]:
        if writer.suffix != ".safetensors":
            raise UsageError("vLLM's sharded_state loader reads only safetensors. Leave out --format.")
        shards = pack(of_rank(tensors, needs, rank, ranks), shard_size)
        return [File(f"model-rank-{rank}-part-{part}.safetensors", shard, rank) for part, shard in enumerate(shards)]
