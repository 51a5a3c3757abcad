"""--train-config: the mapping and the config that follow from a MaxText run's own settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from converters.errors import MappingError
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import RunConfig
from converters.planning.options import Options
from converters.planning.train_config.precedence import Run, read_run
from converters.planning.train_config.rules import Target
from converters.planning.train_config.translation import Translation
from converters.planning.train_config.values import shown
from converters.storage import locate


@dataclass(frozen=True)
class TrainConfig:
    """All that an export takes from the run's settings. The rest stays behind, tokens and bucket names included."""

    # The name of the run's mapping.
    mapping: str
    config: RunConfig
    notices: tuple[str, ...]
    # For a checkpoint that does not record them.
    lora_alpha: float | None
    lora_quantization: str | None


def load(options: Options, given_config: Mapping[str, Any]) -> TrainConfig | None:
    """Reads what --train-config names. Raises MappingError if the run cannot be exported, or not with --mapping."""
    if options.train_config is None:
        return None
    run = read_run(locate(os.fspath(options.train_config)))
    translation = Translation(run)
    if options.mapping is None:
        target = _target_for_config(translation.targets(), given_config)
    else:
        target = _target_for_mapping(translation.targets(), options.mapping, run)
    quantization = run.value("lora.lora_weight_qtype") if options.lora else None
    alpha = run.value("lora.lora_alpha") if options.lora else 0
    return TrainConfig(
        mapping=target.name,
        config=translation.config_for(target),
        notices=(*run.notices, *translation.notices()),
        lora_alpha=alpha if alpha > 0 else None,
        lora_quantization=shown(quantization) if quantization else None,
    )


def _target_for_config(targets: Sequence[Target], config: Mapping[str, Any]) -> Target:
    """The usual mapping, unless --config asks for another, as a text model's does for a multimodal run."""
    for target in targets:
        if "model_type" in config and catalog.load(target.name).config.model_type == config["model_type"]:
            return target
    return targets[0]


def _target_for_mapping(targets: Sequence[Target], mapping: str | os.PathLike[str], run: Run) -> Target:
    spec = catalog.load(mapping)
    families = catalog.families_of(mapping)
    for target in targets:
        if target.name in families or (not families and _writes_same_model(spec, catalog.load(target.name))):
            return target
    decisive = "decoder_block" if run.value("model_name") == "default" else "model_name"
    raise MappingError(
        f"--mapping {spec.name} contradicts the run, which needs {targets[0].name}: {run.cited(decisive)}. "
        f"Leave out --mapping, or give a file that extends {targets[0].name}."
    )


def _writes_same_model(own: Spec, family: Spec) -> bool:
    """For a user's file that extends no family, as a copy of one does."""
    return own.config.model_type == family.config.model_type and own.config.fixed == family.config.fixed
