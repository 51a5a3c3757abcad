"""GGUF: a header with the metadata and a list of the tensors, then each tensor at a multiple of 32 bytes."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core import dtypes
from converters.core.tensors import File, Tensor
from converters.support import plugins
from converters.writers import Placement

_ALIGNMENT = 32
_FLOAT_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


class Gguf:
    """Its files come from `with_headers`."""

    stem, suffix = "model", ".gguf"
    dtypes = (*_FLOAT_TYPES, "uint8")  # The last is for the blocks of a quantized tensor.

    def place(self, file: File) -> Placement:
        sizes = (tensor.nbytes + _padding(tensor.nbytes) for tensor in file.tensors)
        *offsets, size = itertools.accumulate(sizes, initial=len(file.header))
        return Placement(tuple(offsets), size)

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        yield 0, file.header
        for offset, tensor in zip(self.place(file).offsets, file.tensors, strict=True):
            if padding := _padding(tensor.nbytes):
                yield offset + tensor.nbytes, bytes(padding)


def library() -> Any:
    return plugins.require("gguf", "gguf", "--format gguf")


def with_headers(files: Sequence[File], metadata: Mapping[str, Any]) -> list[File]:
    """The first file gets the metadata. Several files are numbered, so that llama.cpp finds the rest from the first."""
    gguf = library()
    tensors = [tensor for file in files for tensor in file.tensors]
    result = []
    for number, file in enumerate(files):
        writer = gguf.GGUFWriter(None, metadata["general.architecture"])
        if number == 0:
            _add_metadata(writer, metadata)
            _add_file_type(writer, tensors)
        if len(files) > 1:
            writer.add_uint16(gguf.Keys.Split.LLM_KV_SPLIT_NO, number)
            writer.add_uint16(gguf.Keys.Split.LLM_KV_SPLIT_COUNT, len(files))
            writer.add_int32(gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT, len(tensors))
        for tensor in file.tensors:
            # Given bytes, the library works out the shape of the values that they hold.
            stored_type = gguf.GGMLQuantizationType[_type_name(tensor)]
            writer.add_tensor_info(tensor.name, tensor.shape, tensor.dtype, tensor.nbytes, stored_type)
        result.append(replace(file, header=_header(writer)))
    return result


def _add_metadata(writer: Any, metadata: Mapping[str, Any]) -> None:
    types = library().GGUFValueType
    for key, value in metadata.items():
        if key == "general.architecture":
            continue  # The library has added it.
        if isinstance(value, list):
            writer.add_array(key, value)
        else:
            # llama.cpp wants single integers unsigned, where the library would choose int32.
            writer.add_key_value(key, value, types.UINT32 if type(value) is int else types.get_type(value))


def _add_file_type(writer: Any, tensors: Sequence[Tensor]) -> None:
    """Names the type that most of the matrices' bytes have. llama.cpp only shows it."""
    gguf = library()
    sizes = Counter[str]()
    for tensor in tensors:
        if len(tensor.shape) > 1:
            sizes[_type_name(tensor)] += tensor.nbytes
    quantized = sizes.keys() - _FLOAT_TYPES.values()
    name = max(quantized or sizes, key=sizes.__getitem__)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if name == "F32" else f"MOSTLY_{name}"])
    if quantized:
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _header(writer: Any) -> bytes:
    """What the library would write before the tensors, padded."""
    buffer = io.BytesIO()
    # It then takes its file as opened already.
    writer.fout, writer.state = [buffer], library().WriterState.EMPTY
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    buffer.write(bytes(_padding(buffer.tell())))
    return buffer.getvalue()


def _type_name(tensor: Tensor) -> str:
    return tensor.encoded.encoding.upper() if tensor.encoded else _FLOAT_TYPES[dtypes.name(tensor.dtype)]


def _padding(nbytes: int) -> int:
    return -nbytes % _ALIGNMENT
