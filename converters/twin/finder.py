"""The whole stage: a twin and a checkpoint's weights in, a proved mapping out."""

from dataclasses import dataclass, field
from typing import Any

import torch

from converters import engine
from converters.core import dtypes
from converters.errors import MappingError
from converters.support.text import counted, fold_names, some
from converters.twin import candidates, certainty, search
from converters.twin.alignment import align
from converters.twin.candidates import Candidate
from converters.twin.choices import Choices
from converters.twin.conventions import conventions
from converters.twin.document import Frame, buffer_entries
from converters.twin.example import Example, read_example, trace
from converters.twin.fitting import Fitter
from converters.twin.flattens import possibly_flattened, with_flattens
from converters.twin.layers import Misfit
from converters.twin.module import Description, describe, in_running_order, tensors_of
from converters.twin.pairing import likeliest_pairings
from converters.twin.search import Search, Try
from converters.twin.source_layers import source_layers
from converters.twin.transforms import Transforms
from converters.twin.trial import Loader, working_copy
from converters.weights.selection import Selection

# Errors that differ by less than this tell no candidate from another, even if one of them is zero.
_NO_DIFFERENCE = 1e-6
_CAUSES = (
    "The shapes fit, so look for a difference in the computation: an activation (gelu has two forms), an epsilon, "
    "padding, a mask, or dropout and batch statistics that were in training mode when the example was made. "
    "The example must also come from these very weights."
)


class NoMatch(MappingError):
    """The shapes fit, but no candidate reproduces the example."""


@dataclass(frozen=True)
class Found:
    document: dict[str, Any]
    notices: tuple[str, ...]
    # The error on the example, if there is one.
    error: float | None = None
    forward_passes: int = 0


@dataclass
class Twin:
    """The user's module and example, made ready once for any number of checkpoints."""

    label: str
    original: torch.nn.Module
    # The copy that the search fills.
    module: torch.nn.Module
    description: Description
    example: Example | None
    first_uses: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, original: torch.nn.Module, label: str, example: Any) -> "Twin":
        working = working_copy(original)
        twin = cls(label, original, working, describe(working), None)
        if example is not None:
            float_type = next((each.dtype for each in working.parameters() if each.is_floating_point()), torch.float32)
            twin.example, twin.first_uses = trace(read_example(example, float_type), working)
        return twin


class Finder:
    """Looks for the mapping from one checkpoint to a twin."""

    def __init__(self, twin: Twin, selection: Selection, generic_mapping: str, budget: engine.Budget) -> None:
        """Raises MappingError with what is left over, if the two are not the same model."""
        self._twin, self._selection = twin, selection
        forms = conventions().transposed_convolutions
        self._transforms = Transforms(forms.get(generic_mapping) or next(iter(forms.values())))
        slots = with_flattens(in_running_order(twin.description.slots, twin.first_uses))
        source = source_layers(selection.weights, slots)
        self._fits = align(source.layers, slots, Fitter(self._transforms))
        self._pairings = likeliest_pairings(self._fits)

        state = tensors_of(twin.original)
        filled = {values.name for slot in self._fits.slots for values in slot.arrays.values()}
        self._kept_buffers = {name: state[name] for name in state if name not in filled | twin.description.ties.keys()}
        constants = buffer_entries(self._kept_buffers, state)
        self._frame = Frame(f"Found from {twin.label}.", state, twin.description.ties, constants, source.bookkeeping)
        self._loader = Loader(twin.module, selection, budget)
        self._hashes: set[bytes] = set()

    def _document(self, candidate: Candidate, choices: Choices) -> dict[str, Any]:
        pairs = zip(candidate.pairing, self._fits.slots, strict=True)
        pieces = [
            piece for layer, slot in pairs for piece in self._transforms.pieces(self._fits.layers[layer], slot, choices)
        ]
        return self._frame.document(pieces)

    def load(self, found: Found) -> None:
        """Leaves the twin's working copy with the tensors of a result."""
        self._loader.load(found.document)

    def find(self, tolerance: float | None, most_tries: int = search.MOST_TRIES) -> Found:
        if self._twin.example is None:
            return self._by_names_and_shapes()
        if tolerance is None:
            tolerance = dtypes.tolerance(weight.array.export_dtype for weight in self._selection.weights)
        return self._by_example(self._twin.example, tolerance, most_tries)

    def _by_names_and_shapes(self) -> Found:
        candidate, choices = Candidate(self._pairings[0].pairing), Choices()
        undecided = certainty.open_pairs(self._fits, candidate.pairing)
        try:
            document = self._document(candidate, choices)
        except Misfit:
            undecided.append("how the stacked or fused arrays divide among the twin's layers")
        if doubtful := fold_names(map(str, possibly_flattened(self._fits.slots))):
            undecided.append(f"whether {some(doubtful, 4)} takes a flattened image in the checkpoint's order")
        if undecided := [*undecided, *certainty.open_questions(choices)]:
            raise MappingError(
                "Names and shapes leave more than one answer. Give --example FILE.npz, with inputs for the twin and "
                "the source model's `output` for them, to decide:",
                undecided,
            )
        notice = "Found the mapping from names and shapes. Only an --example proves that the twin computes the same."
        return Found(document, (notice, *self._buffer_notices()))

    def _by_example(self, example: Example, tolerance: float, most_tries: int) -> Found:
        def run(candidate: Candidate) -> Try | None:
            choices = Choices(dict(candidate.answers))
            try:
                content = self._loader.load(self._document(candidate, choices))
            except Misfit:
                return None
            if content in self._hashes:
                return None
            self._hashes.add(content)
            return Try(candidate, example.error(example.run(self._twin.module)), choices)

        self._hashes.clear()
        searching = Search(self._fits, self._pairings, run, tolerance)
        best = searching.find(most_tries)
        if best is None:
            raise _no_match(searching.tries, tolerance)
        if unproved := certainty.open_pairs(
            self._fits, best.candidate.pairing, lambda slot: not slot.surroundings.is_used
        ):
            raise MappingError("The example does not run some layers, and their names do not say:", unproved)
        notices = [*self._verdict(best, searching.tries, tolerance), *self._unused_notices(), *self._buffer_notices()]
        document = self._document(best.candidate, Choices(dict(best.candidate.answers)))
        return Found(document, tuple(notices), best.error, len(searching.tries) + 1)

    def _verdict(self, best: Try, tries: list[Try], tolerance: float) -> list[str]:
        verdict = f"The twin reproduces the example with an error of {best.error:.1e} ({tolerance:g} is allowed)"
        runner_up = min((other for other in tries if other is not best), key=lambda other: other.error, default=None)
        if runner_up is None:
            return [f"{verdict}, and no other mapping fits."]
        notices = [f"{verdict}. The next best of {counted(len(tries), 'candidate')} has {runner_up.error:.1e}."]
        if runner_up.error <= tolerance:
            is_as_good = runner_up.error <= search.CLEARLY * best.error + _NO_DIFFERENCE
            difference = candidates.difference(best.candidate, runner_up.candidate, self._fits)
            notices.append(
                f"The example {'cannot' if is_as_good else 'can barely'} tell this mapping from one with {difference}. "
                "Unless the model is symmetric there, check with an example of longer or more varied inputs."
            )
        return notices

    def _unused_notices(self) -> list[str]:
        unused = fold_names(str(slot) for slot in self._fits.slots if not slot.surroundings.is_used)
        return [f"The example does not run {some(unused, 4)}, so it proves nothing about them."] if unused else []

    def _buffer_notices(self) -> list[str]:
        kept = fold_names(name for name in self._kept_buffers if name not in self._twin.description.counters)
        return [f"The checkpoint lacks these buffers, which keep the twin's values: {some(kept, 4)}."] if kept else []


def _no_match(tries: list[Try], tolerance: float) -> MappingError:
    if not tries:
        return MappingError(
            "The stacked or fused arrays do not divide evenly among the twin's layers. Write a mapping."
        )
    closest = min(each.error for each in tries)
    return NoMatch(
        f"No mapping reproduces the example: the closest of {counted(len(tries), 'candidate')} has an error of "
        f"{closest:.1e}, and --tolerance is {tolerance:g}. {_CAUSES}"
    )
