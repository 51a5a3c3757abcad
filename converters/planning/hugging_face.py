"""A Hugging Face folder as a source: its config chooses the mapping, and its own files go with the weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from converters.errors import UsageError
from converters.layouts.gguf.families import has_fused_experts
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve import ties
from converters.mapping.resolve.config.nesting import QUANTIZATION, quantization, text_config
from converters.mapping.resolve.config.values import shown
from converters.planning import model_files
from converters.planning.model_files import ModelFiles
from converters.planning.options import Options
from converters.sources import Checkpoint
from converters.sources.hugging_face import MAPPING
from converters.storage import Location

# The key of the first releases of compressed-tensors, which vLLM still reads.
_OLDER_QUANTIZATION = "compression_config"


class HuggingFaceModel(NamedTuple):
    spec: Spec
    files: ModelFiles
    # Says which mapping was chosen, and why.
    notices: list[str]


class _Choice(NamedTuple):
    spec: Spec
    # Why no family describes the model, if none does.
    obstacle: str | None = None
    lacks_tied_tensor: bool = False


def model_of(checkpoint: Checkpoint, given: ModelFiles, options: Options) -> HuggingFaceModel:
    """The mapping for a Hugging Face checkpoint, and its config and tokenizer unless `given` has others."""
    files = model_files.with_those_of_model(given, checkpoint.folder)
    spec, obstacle, lacks_tied_tensor = _choose({**files.config, **options.set}, checkpoint)
    if options.format == "gguf" and lacks_tied_tensor:
        raise UsageError(f"GGUF needs the embedding, but {obstacle}. Load the model and save it with save_pretrained.")
    if options.format == "gguf" and obstacle:
        # That layout holds the tensors to the config itself.
        return HuggingFaceModel(catalog.load(MAPPING), files, [])
    if obstacle is None:
        _refuse_text_config_for_whole_model(spec, checkpoint)
        return HuggingFaceModel(spec, files, [f"Detected the mapping {spec.name}."])
    if options.tp not in (None, 1):
        raise UsageError(
            f"--tp needs to know the axes along which the model is split, but {obstacle}. "
            "Leave out --tp, since vLLM and transformers split an ordinary export as they load it. "
            f"Or name the axes with `tp:` in a mapping that extends {MAPPING}."
        )
    return HuggingFaceModel(spec, files, [f"The tensors keep their names and are not checked, since {obstacle}."])


def require_quantization_kept(checkpoint: Checkpoint, given: ModelFiles, options: Options) -> None:
    """Quantized weights mean something only with their scales as stored, and with the config that describes them."""
    own = model_files.config_in(checkpoint.folder)
    sign = _sign_of_quantization(own, checkpoint.folder)
    if sign is None:
        return
    problem = f"The model in {checkpoint.folder} is quantized: it has a {sign}."
    if options.dtype:
        raise UsageError(f"{problem} A cast would round its scales and leave its weights. Leave out --dtype.")
    if _quantization({**(given.config or own), **options.set}) != _quantization(own):
        raise UsageError(f"{problem} Its weights are not dequantized, so --config and --set must keep that as it is.")


def _quantization(config: Mapping[str, Any]) -> Any:
    return quantization(config) or config.get(_OLDER_QUANTIZATION)


def _sign_of_quantization(config: Mapping[str, Any], folder: Location) -> str | None:
    """The config's key or the file which says that a model is quantized, if any does."""
    if _quantization(config):
        return QUANTIZATION if quantization(config) else _OLDER_QUANTIZATION
    return next((name for name in model_files.QUANTIZATION_FILES if (folder / name).file()), None)


def refuse_train_config(checkpoint: Checkpoint, options: Options) -> None:
    """A run's settings choose a mapping from the trainer's names, which would fail on every tensor."""
    if options.train_config and not options.mapping:
        raise UsageError(
            f"--train-config is for the trainer's own checkpoint, but {checkpoint.folder} is a Hugging Face model. "
            "Leave it out, or give the run's checkpoint as the source."
        )


def _choose(config: Mapping[str, Any], checkpoint: Checkpoint) -> _Choice:
    unchecked = catalog.load(MAPPING)
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        return _Choice(unchecked, "no config names its model_type")
    if _sign_of_quantization(config, checkpoint.folder):
        return _Choice(unchecked, "the model is quantized")
    if config.get("auto_map"):
        return _Choice(unchecked, "the model comes with code of its own")
    spec = catalog.for_hugging_face(model_type)
    if spec is None:
        return _Choice(unchecked, f"no family here describes Hugging Face folders of the model_type {model_type}")
    for key, fixed in spec.config.fixed.items():
        if config.get(key) is not None and config[key] not in fixed.choices:
            usual = shown(fixed.choices[0])
            return _Choice(unchecked, f"{key} is {shown(config[key])}, where the family {model_type} has {usual}")
    if has_fused_experts(checkpoint.arrays):
        return _Choice(unchecked, "its experts are fused, which they are not if save_pretrained has its defaults")
    for tie in ties.in_force(spec, {**spec.config.defaults, **config}):
        if tie.copy in checkpoint.arrays and tie.original not in checkpoint.arrays:
            obstacle = f"the tied {tie.original} is stored only as {tie.copy}"
            return _Choice(unchecked, obstacle, lacks_tied_tensor=True)
    return _Choice(spec)


def _refuse_text_config_for_whole_model(spec: Spec, checkpoint: Checkpoint) -> None:
    """A family's mapping would fail on every tensor of a multimodal model, which has a prefix before their names."""
    has_names_of_family = any(tie.original in checkpoint.arrays for tie in spec.ties)
    if not has_names_of_family and text_config(model_files.config_in(checkpoint.folder)):
        raise UsageError(
            f"{checkpoint.folder} holds a multimodal model, but the config given is for a text model alone. "
            "Leave out --config, and change a value with --set text_config.KEY=VALUE."
        )
