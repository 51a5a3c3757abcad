"""Reads the tables in configs/ that are not mappings. They ship with the program, so they are trusted."""

from importlib import resources
from typing import Any

import yaml


def read(path: str) -> bytes:
    """A file's content, by its path within configs/."""
    return resources.files("converters.configs").joinpath(path).read_bytes()


def conventions(name: str) -> Any:
    """What configs/conventions/NAME.yaml holds. Each file has one reader, which turns this into typed data."""
    return yaml.load(read(f"conventions/{name}.yaml"), yaml.CSafeLoader)
