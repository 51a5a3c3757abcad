"""The files of a model or an adapter that is not split, and the result that every layout gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from converters.core.tensors import File
from converters.layouts import peft
from converters.layouts.shards import unsplit
from converters.mapping.resolve.model import Model
from converters.planning.options import Options
from converters.writers import Writer


@dataclass(frozen=True)
class LaidOut:
    files: list[File]
    # None if the model stays whole.
    ranks: int | None = None
    # The file that tells a loader which shard holds which tensor, by its name, if there is one.
    index: dict[str, bytes] = field(default_factory=dict)
    notices: Sequence[str] = ()
    # What the files themselves say of the model, in place of a config.json.
    metadata: Mapping[str, object] = field(default_factory=dict)


def lay_out_whole(model: Model, writer: Writer, options: Options, notices: Sequence[str] = ()) -> LaidOut:
    files, index = unsplit(model.tensors, writer, options.max_shard_size)
    return LaidOut(files, index=index, notices=notices)


def lay_out_adapter(adapter: Model, writer: Writer, options: Options) -> LaidOut:
    """One file whatever its size, since PEFT reads no more."""
    file = File(peft.STEM + writer.suffix, tuple(adapter.tensors))
    if file.nbytes <= options.max_shard_size:
        return LaidOut([file])
    return LaidOut([file], notices=["The adapter is larger than --max-shard-size, since PEFT reads only one file."])
