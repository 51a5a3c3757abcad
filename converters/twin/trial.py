"""Loads a mapping's tensors into the twin, through the same stages and engine as an export."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from converters import engine
from converters.core import dtypes
from converters.core.dtypes import Values, as_bytes
from converters.core.tensors import Tensor
from converters.errors import UsageError
from converters.mapping.language import yaml_file
from converters.mapping.language.compiler import compile_spec
from converters.mapping.language.digest import digest
from converters.mapping.language.spec import Provenance, Spec
from converters.mapping.resolve import model
from converters.mapping.resolve.config import Purpose, Settings
from converters.mapping.resolve.matching import match
from converters.sources import Array
from converters.twin.loading import running_users_code
from converters.twin.module import tensors_of
from converters.weights.selection import Selection

_BYTES_AT_ONCE = 256_000_000


def spec_of(document: Mapping[str, Any], name: str, notices: Sequence[str] = ()) -> Spec:
    """Compiles the document from the text that `mapping draft` prints, so that messages give its lines."""
    parsed = yaml_file.parse(yaml_file.as_text(document).encode(), name)
    return compile_spec(parsed, Provenance(name, False, digest(parsed), tuple(notices)))


def working_copy(twin: torch.nn.Module) -> torch.nn.Module:
    """A copy on the CPU, in float32 or wider, which the search may fill again and again."""
    if lazy := [name for name, tensor in tensors_of(twin).items() if torch.nn.parameter.is_lazy(tensor)]:
        raise UsageError(f"The twin's {lazy[0]} is lazy and has no shape yet. Call the twin once where you build it.")
    with running_users_code("Cannot copy the twin"):
        # Old weight_norm keeps a computed weight, which cannot be copied with its history.
        computed = [value for module in twin.modules() for value in vars(module).values() if torch.is_tensor(value)]
        duplicate = copy.deepcopy(twin, {id(value): value.detach().clone() for value in computed if not value.is_leaf})
        is_double = any(parameter.dtype == torch.float64 for parameter in duplicate.parameters())
        return duplicate.to("cpu", torch.float64 if is_double else torch.float32).eval()


class Loader:
    """Fills one twin from one checkpoint. Only the tensors that differ from the last load are read."""

    def __init__(self, twin: torch.nn.Module, selection: Selection, budget: engine.Budget) -> None:
        self._state, self._selection, self._budget = tensors_of(twin), selection, budget
        self._arrays = {weight.array.name: weight.array for weight in selection.weights}
        self._loaded: dict[str, Tensor] = {}
        self._checksums: dict[str, bytes] = {}

    def load(self, document: Mapping[str, Any]) -> bytes:
        """Returns a hash of the values that the twin now has."""
        parsed = yaml_file.parse(json.dumps(document).encode(), "the mapping that was found")
        spec = compile_spec(parsed, Provenance("that was found", False, ""))
        built = model.build(match(spec, self._selection), self._selection, Settings({}, {}, Purpose.REPLAN), None, True)
        shapes = {tensor.name: tensor.shape for tensor in built.tensors}
        assert shapes == {name: tuple(tensor.shape) for name, tensor in self._state.items()}
        changed = [tensor for tensor in built.tensors if self._loaded.get(tensor.name) != tensor]
        for batch in _batches([tensor for tensor in changed if tensor.name not in built.ties]):
            self._read(batch, self._arrays | built.constant_arrays)
        return hashlib.sha256(b"".join(self._checksums[name] for name in sorted(self._checksums))).digest()

    def _read(self, tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> None:
        sink = engine.InMemory(tensors)
        engine.run(tensors, arrays, sink, self._budget)
        for tensor, values in zip(tensors, sink.values, strict=True):
            with torch.no_grad():
                self._state[tensor.name].copy_(_as_torch(values))
            self._loaded[tensor.name] = tensor
            self._checksums[tensor.name] = hashlib.blake2b(as_bytes(values), digest_size=8).digest()


def _batches(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    batch: list[Tensor] = []
    nbytes = 0
    for tensor in tensors:
        batch.append(tensor)
        nbytes += tensor.nbytes
        if nbytes >= _BYTES_AT_ONCE:
            yield batch
            batch, nbytes = [], 0
    if batch:
        yield batch


def _as_torch(values: Values) -> torch.Tensor:
    """torch takes only NumPy's own types, and float32 holds every value of the others."""
    is_numpys = dtypes.is_integer(values.dtype) or values.dtype.type.__module__ == "numpy"
    return torch.from_numpy(values if is_numpys else values.astype(np.float32))
