"""What a source plugin provides: steps, each a checkpoint of arrays, each made of chunks."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from converters.core.boxes import Box, Shape, tile_exactly
from converters.core.dtypes import DType, Values, as_bytes
from converters.errors import ConversionError, SourceError, UsageError, reason
from converters.storage.base import Location, Stream, fill
from converters.support import limits, memory

# The objects that describe one array.
_BYTES_PER_ARRAY = 1000
# All that an export holds for one array, from its description to its entry in the manifest.
_EXPORT_BYTES_PER_ARRAY = 4000


@dataclass(frozen=True, slots=True)
class Chunk:
    """A part of an array that can only be decoded from its start. It may reach past the array's edge."""

    box: Box
    # The chunk's elements in C order, little-endian.
    open: Callable[[], Stream]
    # The file it lies in, for messages.
    origin: object
    # Bytes that an open stream holds.
    memory: int = 0
    # Not stored: the format says that it holds one value throughout.
    implied: bool = False
    # Its size in the storage, compressed. None counts as the size of its elements.
    stored_bytes: int | None = None
    # The files that an open stream holds, and the bytes that it puts in scratch files. Computed chunks need these.
    open_files: int = 1
    scratch_bytes: int = 0


class ChunkGrid(Sequence[Chunk]):
    """The base of chunk lists that follow from a regular grid, and so cover their array by construction."""


class Shared(NamedTuple):
    """Memory that is held once for all the open chunks that name it, as LoRA factors are."""

    name: str
    nbytes: int


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    name: str
    shape: Shape
    dtype: DType
    # Raises SourceError if the storage's listing shows that data is missing.
    chunks: Callable[[], Sequence[Chunk]] = field(repr=False)
    # The keys that lead to the array in the model, where they are not the name split at its dots.
    path: tuple[str, ...] = field(default=(), repr=False)
    sharding: Mapping[str, Any] | None = field(default=None, repr=False)
    # The format itself says that this is no weight.
    is_state: bool = field(default=False, repr=False)
    # The name of the array whose moving average this is, if the format says so.
    average_of: str | None = field(default=None, repr=False)
    # Why not even the shape is known. Harmless if the array is left out.
    damage: str | None = field(default=None, repr=False)
    # For a computed array: the dtype that it is exported in, unless the user names another.
    rounds_to: DType | None = field(default=None, repr=False)
    shared: Shared | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name)
        check_shape(self.shape, self.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_computed(self) -> bool:
        return self.rounds_to is not None

    @property
    def export_dtype(self) -> DType:
        """What its tensors have without --dtype."""
        return self.dtype if self.rounds_to is None else self.rounds_to

    def checked_chunks(self) -> Sequence[Chunk]:
        """The chunks, once they are known to cover the array with no gap and no overlap."""
        chunks = self.chunks()
        if not _cover_exactly(chunks, self.shape):
            raise SourceError(
                f"The stored pieces of {self.name} do not cover it exactly once. Copy or save the checkpoint again."
            )
        return chunks

    def read(self) -> Values:
        """The whole array, in memory."""
        chunks, whole = self.checked_chunks(), Box.whole(self.shape)
        try:
            values = np.empty(self.shape, self.dtype)
            for chunk in chunks:
                part = values if chunk.box == whole else np.empty(chunk.box.shape, self.dtype)
                with closing(ChunkReader(self, chunk)) as reader:
                    reader.fill(part)
                    reader.finish()
                if part is not values:
                    inside = chunk.box.overlap(whole)
                    values[inside.within(whole)] = part[inside.within(chunk.box)]
        except MemoryError as error:
            raise SourceError(f"{self.name} does not fit in memory; converters.convert streams it.") from error
        return values


def _cover_exactly(chunks: Sequence[Chunk], shape: Shape) -> bool:
    if len(chunks) == 1 and _is_whole(chunks[0].box, shape):
        return True
    if isinstance(chunks, ChunkGrid):
        return True
    whole = Box.whole(shape)
    boxes = [chunk.box for chunk in chunks]
    try:
        return tile_exactly((box.overlap(whole) for box in boxes), shape)
    except ValueError:  # A box has another rank, or they cut more dimensions than any real save does.
        return False


def _is_whole(box: Box, shape: Shape) -> bool:
    return box.shape == shape and box.start == (0,) * len(shape)


def check_name(name: str) -> None:
    if len(name) > limits.NAME_LENGTH:
        raise ValueError(f"a name is longer than the limit of {limits.NAME_LENGTH} characters")


def check_shape(shape: Shape, dtype: DType) -> None:
    if len(shape) > limits.RANK:
        raise _invalid_shape(shape)
    nbytes = dtype.itemsize
    for size in shape:
        if type(size) is not int or size < 0:
            raise _invalid_shape(shape)
        nbytes *= size or 1  # An empty array's other sizes are bounded too.
    if nbytes > limits.ARRAY_BYTES:
        raise ValueError(f"shape {list(shape)} is past the limit of {limits.ARRAY_BYTES:,} bytes")


def _invalid_shape(shape: Shape) -> ValueError:
    return ValueError(f"invalid shape {list(shape[: limits.RANK + 1])}")


def lost_array(name: str, path: tuple[str, ...], damage: str) -> Array:
    def chunks() -> Sequence[Chunk]:
        raise SourceError(damage)

    return Array(name, (), np.dtype(np.uint8), chunks, path, damage=damage)


class ChunkReader:
    """Decodes one chunk, part by part, and names the array and the file in every failure."""

    def __init__(self, array: Array, chunk: Chunk) -> None:
        self._array, self._chunk = array, chunk
        with self._naming_faults():
            self._stream = chunk.open()

    def fill(self, values: Values) -> None:
        with self._naming_faults():
            fill(self._stream, as_bytes(values))

    def finish(self) -> None:
        """Reads past the last element, which is when decoders check their checksums."""
        with self._naming_faults():
            if self._stream.read(1):
                raise ValueError("it holds more data than its shape needs")

    def close(self) -> None:
        self._stream.close()

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except ConversionError:
            raise
        except Exception as error:  # every codec has exception classes of its own
            if isinstance(self._chunk.origin, Location):
                self._chunk.origin.refuse_pointer()
            raise SourceError(
                f"Cannot read {self._array.name} from {self._chunk.origin}: {reason(error)}. "
                "If the file is damaged, copy or download it again.",
                # A checksum comes at the chunk's end, so finished files may already hold its damaged start.
                is_permanent=not _is_failed_read(error),
            ) from error


def _is_failed_read(error: Exception) -> bool:
    """Whether the system gave no bytes, rather than wrong ones. A codec's OSError has no error number."""
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno is not None)


@dataclass(frozen=True)
class Checkpoint:
    arrays: Mapping[str, Array]
    # Differs between two saves, and reads no array data. Each call looks at the storage again.
    fingerprint: Callable[[], str]
    # The folder that holds the data, and perhaps the model's own config and vocabulary.
    folder: Location
    # Set if a whole folder belongs to the checkpoint, so that no output may go there.
    own_folder: Location | None = None
    item: str | None = None
    items: tuple[str, ...] = ()
    # The whole checkpoint is the moving average that was asked for.
    is_average: bool = False
    notices: tuple[str, ...] = ()
    # Set if another library's names lie in this format, so that the source's own generic mapping does not suit.
    generic_mapping: str | None = None
    # The arrays are a Hugging Face model's tensors, under their final names, and `folder` has its config.json.
    is_hugging_face: bool = False
    # For a mean of several steps, the earlier ones.
    averaged_with: tuple["Checkpoint", ...] = field(default=(), repr=False)
    # For LoRA factors, the model that --base names.
    base: "Checkpoint | None" = field(default=None, repr=False)
    # Reads what the trainer has recorded about the step, such as LoRA's alpha.
    custom_metadata: Callable[[], Mapping[str, Any]] = field(default=dict, repr=False)
    # By stored name, the arrays that version 0.1.0 took for weights under another path, with that path.
    former_paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)

    @property
    def is_remote(self) -> bool:
        return any(checkpoint.folder.is_remote for checkpoint in (self, *self.read_with))

    @property
    def hugging_face_base(self) -> "Checkpoint | None":
        return self.base if self.base and self.base.is_hugging_face else None

    @property
    def read_with(self) -> tuple["Checkpoint", ...]:
        """The other checkpoints that an export of this one reads."""
        return (*self.averaged_with, self.base) if self.base else self.averaged_with


class SeveralItems(UsageError):
    """A step has more than one tree that could be the weights."""

    items: Sequence[str] = ()

    @classmethod
    def of(cls, step: Location, items: Sequence[str]) -> "SeveralItems":
        error = cls(f"{step} holds several trees: {', '.join(items)}. Choose one with --item NAME.")
        error.items = items
        return error


@dataclass(frozen=True)
class Step:
    name: str
    number: int | float | None
    # Takes the item's name, if the user gave one, and whether moving averages are wanted.
    open: Callable[[str | None, bool], Checkpoint]
    # Why the step cannot be used, if so: "unfinished", "deleted". Asked only of steps that matter.
    fault: Callable[[], str | None] = lambda: None


@dataclass(frozen=True)
class Run:
    # In training order.
    steps: Sequence[Step]
    # Set if the format records which step is the latest. Otherwise it is the last one without a fault.
    latest: Step | None = None
    # Set if the steps belong to several series, so that their order does not show which is wanted.
    ambiguity: str | None = None
    # The names of checkpoints that lie among the steps and have no number, such as `best`.
    passed_over: Callable[[], Sequence[str]] = list


class Source(Protocol):
    """A storage format. Entry-point group: ckpt_convert.sources."""

    # The command that converts it, and the mapping to use when no family is near.
    command: str
    generic_mapping: str

    def find(self, location: Location) -> Run | None:
        """The steps at a path that a user gave, or None if it holds another format."""


def by_number(step: Step) -> tuple[float, str]:
    """A sort key."""
    return step.number or 0, step.name


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def digest_of_list(values: Iterable[object]) -> str:
    """The digest that a list of the values has, without holding them all."""
    hashed = hashlib.sha256(b"[")
    for position, value in enumerate(values):
        hashed.update(f"{', ' if position else ''}{value!r}".encode())
    hashed.update(b"]")
    return hashed.hexdigest()


def expect_arrays(count: int) -> None:
    """Lets a refusal for lack of memory name a limit that does for the whole export of so many arrays."""
    memory.expect(count * _EXPORT_BYTES_PER_ARRAY)


def by_name(arrays: Iterable[Array]) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for array in arrays:
        if array.name in found:
            array = lost_array(
                array.name,
                array.path,
                f"Two arrays, {list(found[array.name].path)} and {list(array.path)}, have the same stored name "
                f"{array.name}, so they collide. Rename one and save again, or leave both out with --ignore.",
            )
        found[array.name] = array
        memory.require(_BYTES_PER_ARRAY)
        if len(found) > limits.ARRAYS:
            raise SourceError(f"The checkpoint has more arrays than the limit of {limits.ARRAYS:,}.")
    expect_arrays(len(found))
    return found
