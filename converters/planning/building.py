"""Applies a mapping to a step's weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converters.mapping.language.spec import Spec
from converters.mapping.resolve import assembly, constants, generic_notices
from converters.mapping.resolve.detection import detect
from converters.mapping.resolve.matching import Matching, match
from converters.mapping.resolve.model import Model
from converters.planning import hugging_face, model_files
from converters.planning.model_files import ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.request import Request
from converters.planning.selecting import fine_tune_of, weights_of
from converters.sources import Array
from converters.weights.selection import Selection


class Adapter(NamedTuple):
    """What the folder of an adapter has in place of a config.json."""

    # The content of adapter_config.json.
    config: bytes
    # The config of the model that it is for, which `verify --source` needs again.
    model_config: Mapping[str, object]


@dataclass(frozen=True)
class Built:
    """A model's tensors, before they are laid out in files."""

    model: Model
    # The mapping that the user chose, or that was detected. A Hugging Face base has another as the model's own.
    spec: Spec
    given: ModelFiles
    # By name, all that the tensors read.
    arrays: Mapping[str, Array]
    notices: Sequence[str]
    adapter: Adapter | None = None


class Matched(NamedTuple):
    matching: Matching
    # Of how the mapping was chosen.
    notices: list[str]


def build_model(step: OpenStep, request: Request) -> Built:
    checkpoint = step.checkpoint
    fine_tune = fine_tune_of(checkpoint, request) if request.options.lora else None
    selected = fine_tune.merged() if fine_tune else weights_of(checkpoint, request)
    matching, of_choice = match_weights(selected, step, request)
    given = request.files_for(matching.spec, checkpoint)
    settings = request.settings_with(given)
    built = assembly.build(matching, selected, settings, request.dtype, is_named=request.spec is not None)
    constants.require_within_limit(built.tensors, built.constant_arrays)
    if fine_tune:
        fine_tune.require_ties_kept(built)
    arrays = {weight.array.name: weight.array for weight in (*selected.state, *selected.weights)}
    notices = [*checkpoint.notices, *selected.notices, *of_choice, *given.notices, *built.notices]
    notices += _notices_of_generic_mapping(step, matching.spec, selected, given)
    return Built(built, matching.spec, given, arrays | built.constant_arrays, notices)


def match_weights(selected: Selection, step: OpenStep, request: Request) -> Matched:
    """Finds each weight's rule in the user's mapping, or in the one that is detected."""
    if step.checkpoint.is_hugging_face:
        hugging_face.require_quantization_kept(step.checkpoint, request.model_files, request.options)
        hugging_face.refuse_train_config(step.checkpoint, request.options)
    if request.spec:
        return Matched(match(request.spec, selected), [])
    if step.checkpoint.is_hugging_face:
        published = hugging_face.model_of(step.checkpoint, request.model_files, request.options)
        return Matched(match(published.spec, selected), published.notices)
    matching, notice = detect(selected, step.generic_mapping, request.model_files.config.get("model_type"))
    return Matched(matching, [notice])


def _notices_of_generic_mapping(step: OpenStep, spec: Spec, selected: Selection, given: ModelFiles) -> list[str]:
    """What `flax` or `tensorflow` leaves for the user to do. Empty for any other mapping."""
    if not generic_notices.is_generic_mapping(spec):
        return []
    notices = list(generic_notices.notices(spec, selected.weights))
    folders = [step.checkpoint.folder, step.source, step.source.parent]
    if not given.config and (folder := model_files.first_with_config(folders)):
        notices.append(
            f"{folder / model_files.CONFIG} lies beside the checkpoint, and is not used. "
            f"If it is this model's config for transformers, give --config {folder}."
        )
    return notices
