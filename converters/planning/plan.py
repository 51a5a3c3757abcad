"""A plan: everything about an export that metadata can show, as frozen, printable data."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.core import dtypes
from converters.core.tensors import File, Tensor, arrays_read_by
from converters.mapping.resolve.derivations import Derivation
from converters.planning import plan_text
from converters.support.text import counted, printable, size_text, some_names


@dataclass(frozen=True)
class Plan:
    """What converters.plan returns. str() gives the text of --dry-run, and as_dict() its JSON."""

    step: str
    item: str | None
    mapping: str
    # The content of config.json, or what GGUF's metadata follows from. Empty if there is neither.
    config: Mapping[str, Any]
    files: tuple[File, ...] = field(repr=False)
    # The tensor-parallel size, or None for an unsplit model.
    tp: int | None
    # From each stored name to the reason.
    left_out: Mapping[str, str] = field(repr=False)
    notices: tuple[str, ...]
    # How the tensors of the unsplit model are made.
    derivations: tuple[Derivation, ...] = field(repr=False)
    # From each tied tensor to the one that it is the same as.
    ties: Mapping[str, str] = field(repr=False)
    # From each key of the config to where its value comes from.
    config_origins: Mapping[str, str] = field(repr=False)
    # The stored, compressed size of the chunks that are read.
    bytes_to_read: int = 0
    # The most that passes through scratch files, because it does not fit in memory.
    scratch_bytes: int = 0
    # The most that lies in the scratch folder at once: scratch files, and a bucket's files before their upload.
    scratch_space: int = 0
    # What GGUF says of the model, apart from its tokenizer. Empty for any other format.
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for file in self.files for tensor in file.tensors]

    @property
    def source_arrays(self) -> list[str]:
        """The stored names of the arrays that are read, each once."""
        return arrays_read_by(self.tensors)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @property
    def nbytes_per_rank(self) -> list[int]:
        sizes = Counter[int]()
        for file in self.files:
            sizes[file.rank or 0] += sum(tensor.nbytes for tensor in file.tensors)
        return list(sizes.values())

    def as_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "item": self.item,
            "mapping": self.mapping,
            "config": dict(self.config),
            "config_origins": dict(self.config_origins),
            **({"metadata": dict(self.metadata)} if self.metadata else {}),
            "tp": self.tp,
            "bytes": self.nbytes,
            "bytes_per_rank": self.nbytes_per_rank,
            "bytes_to_read": self.bytes_to_read,
            "scratch_bytes": self.scratch_bytes,
            "scratch_space": self.scratch_space,
            "files": {file.name: _file_record(file) for file in self.files},
            "derivations": list(map(_derivation_record, self.derivations)),
            "ties": dict(self.ties),
            "left_out": dict(self.left_out),
            "notices": list(self.notices),
        }

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        item = f", item {self.item}" if self.item else ""
        yield f"Step {self.step}{item}, with the mapping {self.mapping}"
        yield "\nTensors:"
        yield from plan_text.derivation_lines(self.derivations)
        yield from (f"  {copy} is tied to {original}" for copy, original in self.ties.items())
        if self.tp:
            yield "\nTensors of rank 0:"
            yield from plan_text.shape_lines(
                [tensor for file in self.files if not file.rank for tensor in file.tensors]
            )
        if self.metadata:
            yield "\nTensors as GGUF stores them:"
            yield from plan_text.shape_lines(self.tensors)
        if self.left_out:
            yield "\nLeft out:"
            yield from plan_text.left_out_lines(self.left_out)
        if self.config:
            yield "\nConfig:" if self.metadata else "\nconfig.json:"
            yield from plan_text.config_lines(self.config, self.config_origins)
        if self.metadata:
            yield "\nMetadata, besides the tokenizer:"
            yield from (f"  {key} = {value}" for key, value in self.metadata.items())
        yield f"\nTo read: {size_text(self.bytes_to_read)}"
        if self.scratch_space:
            space, passing = size_text(self.scratch_space), size_text(self.scratch_bytes)
            yield f"Scratch: up to {space} at once; {passing} passes through scratch files"
        else:
            yield "Scratch: none"
        names = some_names(file.name for file in self.files)
        yield f"Output: {counted(len(self.tensors), 'tensor')}, {size_text(self.nbytes)}, in {names}"
        if self.tp:
            largest = max(self.nbytes_per_rank)
            yield f"Per rank: {size_text(largest)} ({largest:,} bytes), on {counted(self.tp, 'rank')}"


def _file_record(file: File) -> dict[str, Any]:
    return {tensor.name: _tensor_record(tensor) for tensor in file.tensors}


def _tensor_record(tensor: Tensor) -> dict[str, Any]:
    return {"shape": list(tensor.shape), "dtype": dtypes.name(tensor.dtype), "from": arrays_read_by([tensor])}


def _derivation_record(derivation: Derivation) -> dict[str, Any]:
    method = derivation.method
    return {
        "tensors": [tensor.name for tensor in derivation.tensors],
        "rule": method.rule,
        "axes": method.axes,
        "transposed": method.is_transposed,
        "layers": method.layers,
        "deinterleaved": list(method.deinterleaved),
        "arithmetic": [list(step) for move in derivation.tensors[0].moves[:1] for step in move.arithmetic],
    }
