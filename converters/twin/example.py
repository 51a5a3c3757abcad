"""The user's example: inputs for the twin's `forward`, and what the source model computed for them."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from converters.errors import UsageError
from converters.support.examples import read_arrays
from converters.support.text import natural_order
from converters.twin.loading import running_users_code
from converters.twin.module import tensors_of

_OUTPUT = re.compile(r"outputs?(?:[._/]?(?P<key>.+))?")
_POSITION = re.compile(r"[0-9]{1,9}")
_HOW = "Write it with numpy.savez(FILE, x=..., output=...), with each input under its name in `forward`."

Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    # By what follows `output` in their names: nothing, a position, or a key of the twin's result.
    outputs: Tensors

    def with_channels_first(self) -> "Example":
        """Images are the inputs with three or more dimensions."""
        moved = {name: value.movedim(-1, 1) if value.ndim > 2 else value for name, value in self.inputs.items()}
        return replace(self, inputs=moved)

    @property
    def has_images(self) -> bool:
        return any(value.ndim > 2 for value in self.inputs.values())

    def run(self, twin: torch.nn.Module) -> Any:
        with running_users_code("The twin fails on the example"), torch.no_grad():
            # The twin may change its inputs in place.
            inputs = {name: value.clone() for name, value in self.inputs.items()}
            parameters = inspect.signature(twin.forward).parameters
            is_misnamed = len(inputs) == 1 and not inputs.keys() & parameters.keys()
            return twin(*inputs.values()) if is_misnamed else twin(**inputs)

    def error(self, result: Any) -> float:
        """The largest difference over the largest expected value, for the output where that is worst."""
        found = list(_flattened(result))
        # People count from 0 or from 1.
        first = int("0" not in self.outputs and str(len(found)) in self.outputs)
        return max(_error(_counterpart(key, want, found, first), want) for key, want in self.outputs.items())


def read_example(example: Any, float_type: torch.dtype) -> Example:
    """From the path of an .npz file, or from arrays by name."""
    arrays = example if isinstance(example, Mapping) else read_arrays(example, _HOW)
    inputs, outputs = {}, {}
    for name in sorted(arrays, key=natural_order):
        tensor = _tensor(name, arrays[name])
        if output := _OUTPUT.fullmatch(name):
            outputs[output["key"] or ""] = tensor.double()
        else:
            inputs[name] = tensor.to(float_type) if tensor.is_floating_point() else tensor
    if not inputs or not outputs:
        raise UsageError(f"The example needs inputs and an `output`, but has: {', '.join(arrays) or 'nothing'}. {_HOW}")
    for key, output_values in outputs.items():
        if not output_values.isfinite().all() or not output_values.any():
            raise UsageError(f"The example's output {key} is all zero or not finite, so it can prove nothing.")
    return Example(inputs, outputs)


def _tensor(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.dtype.type is np.longdouble:
        raise UsageError(f"The example's {name} is {array.dtype}. Save floats as float32.")
    # Embeddings take int64 everywhere; uint8 is left for images.
    is_index = array.dtype.kind in "iu" and array.dtype != np.uint8
    return torch.tensor(array.astype(np.int64 if is_index else array.dtype.newbyteorder("=")))


def _flattened(result: Any, key: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor in what `forward` returns, with the last key that leads to it."""
    if isinstance(result, torch.Tensor):
        yield key, result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for name, value in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from _flattened(value, str(name))
    elif isinstance(result, tuple | list):
        for value in result:
            yield from _flattened(value, key)


def _counterpart(key: str, expected: torch.Tensor, found: list[tuple[str, torch.Tensor]], first: int) -> torch.Tensor:
    """The twin's output that an expected one is to be compared with, with its channels where that has them."""
    named = [tensor for name, tensor in found if name == key and key]
    if _POSITION.fullmatch(key) and not named:
        named = [tensor for position, (_, tensor) in enumerate(found, first) if position == int(key)]
    for tensor in named or [tensor for _, tensor in found]:
        if tensor.shape == expected.shape:
            return tensor
        if tensor.ndim > 2 and tensor.movedim(1, -1).shape == expected.shape:
            return tensor.movedim(1, -1)
        if tensor.squeeze().shape == expected.squeeze().shape:
            return tensor.reshape(expected.shape)
    shapes = ", ".join(str(list(tensor.shape)) for _, tensor in found) or "no tensor"
    raise UsageError(f"The example's output {key} has the shape {list(expected.shape)}, but the twin gives {shapes}.")


def _error(computed: torch.Tensor, expected: torch.Tensor) -> float:
    error = float((computed.double() - expected).abs().max() / expected.abs().max())
    return error if math.isfinite(error) else math.inf


class _FirstUses(TorchFunctionMode):
    """Notes the order in which a forward pass first hands each of the twin's tensors to a torch function."""

    def __init__(self, twin: torch.nn.Module) -> None:
        super().__init__()
        self._names: dict[int, list[str]] = {}
        for name, tensor in tensors_of(twin).items():
            self._names.setdefault(id(tensor), []).append(name)
        self.order: list[str] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Reading a tensor's dtype or device is no use of it.
        if getattr(func, "__name__", "") != "__get__":
            for _, tensor in _flattened([args, kwargs or {}]):
                self.order += self._names.pop(id(tensor), [])
        return func(*args, **(kwargs or {}))


def trace(example: Example, twin: torch.nn.Module) -> tuple[Example, list[str]]:
    """The example in a form that the twin takes, and the twin's tensors in the order in which it reads them."""
    try:
        return example, _first_uses(example, twin)
    except UsageError as error:
        if not example.has_images:
            raise
        try:
            return example.with_channels_first(), _first_uses(example.with_channels_first(), twin)
        except UsageError:
            raise error from None


def _first_uses(example: Example, twin: torch.nn.Module) -> list[str]:
    uses = _FirstUses(twin)
    with uses:
        result = example.run(twin)
    example.error(result)  # Refuses an example whose outputs have other shapes.
    return uses.order
