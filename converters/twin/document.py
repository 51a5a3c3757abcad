"""Writes one candidate as a whole mapping: its rules, and the twin's constants and ties."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from converters.mapping.language.names import escape
from converters.mapping.language.yaml_file import FORMAT_VERSION
from converters.twin.pieces import Filler, Piece
from converters.twin.rules import Entry, write_rules

_COUNTER, _BESIDE_COUNTER = "num_batches_tracked", "running_mean"


@dataclass(frozen=True)
class Frame:
    """What all the candidates for one twin and one checkpoint have in common."""

    description: str
    # The twin's tensors.
    state: Mapping[str, torch.Tensor]
    ties: Mapping[str, str]
    # The entries for the buffers that keep the twin's values.
    constants: list[Entry]
    # The arrays that only training reads.
    ignored: Sequence[str]

    def document(self, pieces: Sequence[Piece | Filler]) -> dict[str, Any]:
        """Raises Misfit if the language cannot say it."""
        moved = [piece for piece in pieces if isinstance(piece, Piece)]
        fills = {piece.tensor: piece.value for piece in pieces if isinstance(piece, Filler)}
        rules = write_rules(moved, fills)
        partly_filled = {piece.tensor for piece in moved}
        filled = {
            name: torch.full_like(self.state[name], value) for name, value in fills.items() if name not in partly_filled
        }
        sections = {
            "version": FORMAT_VERSION,
            "description": self.description,
            "numbering": {index: _numbering(texts) for index, texts in rules.numbering.items()},
            "rules": rules.entries,
            "constants": [*constant_entries(filled), *self.constants],
            "ties": {copy: {"same_as": original, "write": True} for copy, original in self.ties.items()},
            "ignore": list(self.ignored),
        }
        return {key: section for key, section in sections.items() if section}


def _numbering(texts: Mapping[int, str]) -> list[str] | dict[str, str]:
    if list(texts) == list(range(len(texts))):
        return list(texts.values())
    return {str(number): text for number, text in texts.items()}


def buffer_entries(buffers: Mapping[str, torch.Tensor], state: Mapping[str, torch.Tensor]) -> list[Entry]:
    """The constants for the buffers that the checkpoint lacks. One entry serves the counters of all batch norms."""
    counters = {name.removesuffix(_COUNTER) for name in buffers if name.endswith(f".{_COUNTER}")}
    norms = {name.removesuffix(_BESIDE_COUNTER) for name in state if name.endswith(f".{_BESIDE_COUNTER}")}
    if not counters or counters != norms:
        return list(constant_entries(buffers))
    others = {name: tensor for name, tensor in buffers.items() if not name.endswith(f".{_COUNTER}")}
    counter = {"to": f"**.{_COUNTER}", "beside": f"**.{_BESIDE_COUNTER}", "value": 0, "dtype": "int64"}
    return [counter, *constant_entries(others)]


def constant_entries(tensors: Mapping[str, torch.Tensor]) -> Iterator[Entry]:
    """One entry for all the tensors with the same values."""
    names_by_content: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, tensor in tensors.items():
        names_by_content[tensor.dtype, tensor.shape, _bytes_of(tensor)].append(name)
    for names in names_by_content.values():
        tensor = tensors[names[0]].detach()
        entry: Entry = {"to": list(map(escape, names)) if names[1:] else escape(names[0])}
        entry |= {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
        value = _only_value(tensor)
        if value is None:
            yield entry | {"packed": base64.b64encode(zlib.compress(_bytes_of(tensor))).decode()}
        else:
            yield entry | {"value": value}


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def _only_value(tensor: torch.Tensor) -> int | None:
    """0 or 1, if all the elements are that."""
    return next((value for value in (0, 1) if bool((tensor == value).all())), None)
