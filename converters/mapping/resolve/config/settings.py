"""What the user says about a model's config, and what the config is wanted for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.mapping.resolve.config.purpose import Purpose
from converters.mapping.resolve.config.run import RunConfig
from converters.mapping.resolve.config.tokenizer import Tokenizer


@dataclass(frozen=True)
class Settings:
    from_file: Mapping[str, Any]
    # From --set.
    overrides: Mapping[str, Any]
    purpose: Purpose
    tokenizer: Tokenizer = field(default_factory=lambda: Tokenizer({}))
    # From --train-config. The file and --set win over it.
    from_run: RunConfig = field(default_factory=RunConfig)
