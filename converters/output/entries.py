"""What is recorded about each file and each tensor: in the manifest, and for a run that resumes."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from converters.core import dtypes
from converters.core.boxes import Box, Shape
from converters.core.tensors import Region
from converters.encodings.base import Rounding
from converters.engine import non_finite
from converters.engine.non_finite import Findings, NonFinite
from converters.output.checksums import as_text, crc32
from converters.sources.base import check_shape


@dataclass(frozen=True, slots=True)
class TensorEntry:
    dtype: dtypes.DType
    shape: Shape
    # Where its bytes start in the file.
    offset: int
    crc32: str
    # Which parts of the whole tensor these are, if it is split among ranks.
    region: Region | None
    non_finite: frozenset[NonFinite]
    # What --quantize lost.
    rounding: Rounding | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def as_json(self) -> dict[str, Any]:
        fields = {"dtype": dtypes.name(self.dtype), "shape": self.shape, "offset": self.offset, "crc32": self.crc32}
        if self.region:
            fields["whole_shape"] = self.region.whole
            fields["pieces"] = self.region.boxes
        if self.non_finite:
            fields["non_finite"] = sorted(self.non_finite)
        if self.rounding:
            fields["rounding_error"], fields["largest_value"] = self.rounding
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        dtype = dtypes.parse(fields["dtype"])
        region = None
        if "pieces" in fields:
            boxes = tuple(Box(_shape(start, dtype), _shape(shape, dtype)) for start, shape in fields["pieces"])
            region = Region(_shape(fields["whole_shape"], dtype), boxes)
        rounding = None
        if "rounding_error" in fields:
            rounding = Rounding(float(fields["rounding_error"]), float(fields["largest_value"]))
        return cls(
            dtype=dtype,
            shape=_shape(fields["shape"], dtype),
            offset=int(fields["offset"]),
            crc32=str(fields["crc32"]),
            region=region,
            non_finite=frozenset(map(NonFinite, fields.get("non_finite", ()))),
            rounding=rounding,
        )


def _shape(numbers: Iterable[int], dtype: dtypes.DType) -> Shape:
    shape = tuple(numbers)
    check_shape(shape, dtype)
    return shape


@dataclass(frozen=True)
class FileEntry:
    size: int
    crc32: str
    # Only with --sha256.
    sha256: str | None = None
    # Only in a tensor-parallel export.
    rank: int | None = None
    # Empty for a file that holds no weights.
    tensors: Mapping[str, TensorEntry] = field(default_factory=dict)

    @classmethod
    def of(cls, data: bytes, with_sha256: bool) -> Self:
        """The entry of a small file."""
        sha256 = hashlib.sha256(data).hexdigest() if with_sha256 else None
        return cls(len(data), as_text(crc32(data)), sha256)

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"size": self.size, "crc32": self.crc32}
        if self.sha256:
            fields["sha256"] = self.sha256
        if self.rank is not None:
            fields["rank"] = self.rank
        if self.tensors:
            fields["tensors"] = {name: tensor.as_json() for name, tensor in self.tensors.items()}
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Raises what `parsing` reports if the fields are malformed, or a tensor has no place of its own."""
        sha256, rank = fields.get("sha256"), fields.get("rank")
        entry = cls(
            size=int(fields["size"]),
            crc32=str(fields["crc32"]),
            sha256=str(sha256) if sha256 else None,
            rank=None if rank is None else int(rank),
            tensors={name: TensorEntry.from_json(tensor) for name, tensor in fields.get("tensors", {}).items()},
        )
        end = 0
        for name, tensor in entry.tensors_by_offset().items():
            if tensor.offset < end:
                raise ValueError(f"the tensor {name!r} overlaps what lies before it")
            end = tensor.offset + tensor.nbytes
        if end > entry.size:
            raise ValueError("a file is too short for its tensors")
        return entry

    def tensors_by_offset(self) -> dict[str, TensorEntry]:
        """The tensors as they follow each other in the file. An empty one comes before another at its offset."""
        return dict(sorted(self.tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)))


def roundings_in(files: Iterable[FileEntry]) -> dict[str, Rounding]:
    """What each quantized tensor lost."""
    return {name: tensor.rounding for file in files for name, tensor in file.tensors.items() if tensor.rounding}


def non_finite_in(files: Iterable[FileEntry]) -> Findings:
    """The tensors in which the export found NaN or infinity."""
    return non_finite.merged((name, tensor.non_finite) for file in files for name, tensor in file.tensors.items())
