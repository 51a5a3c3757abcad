"""What the user says about a model's config, and what the config is wanted for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from converters.mapping.resolve.config.run import RunConfig
from converters.mapping.resolve.config.tokenizer import Tokenizer


class Purpose(Enum):
    # config.json will be written, so everything is checked.
    EXPORT = auto()
    # An export that exists is planned again. It may be older than a check, so only what the tensors need is checked.
    REPLAN = auto()
    # An adapter, for which the user gave no config. None is written, so only what the tensors need must be known.
    ADAPTER = auto()
    # A published model goes back to Orbax. Its config is right for it, and none is written.
    HF2ORBAX = auto()


@dataclass(frozen=True)
class Settings:
    from_file: Mapping[str, Any]
    # From --set.
    overrides: Mapping[str, Any]
    purpose: Purpose
    tokenizer: Tokenizer = field(default_factory=lambda: Tokenizer({}))
    # From --train-config. The file and --set win over it.
    from_run: RunConfig = field(default_factory=RunConfig)
