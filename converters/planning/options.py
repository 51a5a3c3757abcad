"""The options of an export, as users spell them and as the stages take them."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from converters.errors import UsageError

PathLike = str | os.PathLike[str]

_DTYPES = {
    "bf16": "bfloat16", "fp16": "float16", "f16": "float16", "half": "float16", "fp32": "float32", "f32": "float32",
}  # fmt: skip
_SIZE = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*(?:([kmgt])(i)?)?b?\s*", re.I)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
# The other keywords are checked as they are parsed. overwrite="false" must not count as true.
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("ema", "dry_run", "overwrite", "no_sync", "sha256", "quiet"), int),
    **dict.fromkeys(("item", "format", "tp_layout", "tp_axis"), str),
    **dict.fromkeys(("set", "ignore"), Iterable),
    "mapping": str | os.PathLike,
    "config": str | os.PathLike | Mapping,
}


class Keywords(TypedDict, total=False):
    """The keyword arguments of convert, plan and convert_steps. Each mirrors the option of the same name."""

    mapping: PathLike | None
    config: PathLike | Mapping[str, Any] | None
    set: Mapping[str, Any] | Iterable[str] | None
    step: int | str | None
    item: str | None
    ema: bool
    ignore: str | Iterable[str] | None
    dtype: str | None
    format: str | None
    max_shard_size: int | str | None
    tp: int | str | None
    tp_layout: str | None
    tp_axis: str | None
    gpu_memory: int | str | None
    max_memory: int | str | None
    workers: int | None
    dry_run: bool
    overwrite: bool
    no_sync: bool
    sha256: bool
    quiet: bool


@dataclass(frozen=True)
class Options:
    mapping: PathLike | None
    config: PathLike | Mapping[str, Any] | None
    overrides: Mapping[str, Any]
    step: int | str | None
    item: str | None
    ema: bool
    ignore: tuple[str, ...]
    dtype: str | None
    format: str
    max_shard_size: int
    tp: int | Literal["auto"] | None
    tp_layout: str
    tp_axis: str | None
    gpu_memory: int | None
    max_memory: int | None
    workers: int | None
    dry_run: bool
    overwrite: bool
    no_sync: bool
    sha256: bool
    quiet: bool

    @classmethod
    def parse(cls, given: Keywords) -> "Options":
        if unknown := given.keys() - Keywords.__annotations__.keys():
            raise UsageError(f"There is no option {min(unknown)}. Options: {', '.join(Keywords.__annotations__)}.")
        for name, value in given.items():
            if value is not None and not isinstance(value, _TYPES.get(name, object)):
                raise UsageError(f"`{name}` cannot be {value!r}. See docs/library.md.")
        tp, ignore = given.get("tp"), given.get("ignore") or ()
        if tp is None and (given.get("tp_layout") or given.get("tp_axis")):
            raise UsageError("--tp-layout and --tp-axis need --tp N.")
        if (tp == "auto") != (given.get("gpu_memory") is not None):
            raise UsageError("--tp auto and --gpu-memory SIZE go together.")
        return cls(
            mapping=given.get("mapping"),
            config=given.get("config"),
            overrides=_overrides(given.get("set") or {}),
            step=given.get("step"),
            item=given.get("item"),
            ema=given.get("ema", False),
            ignore=(ignore,) if isinstance(ignore, str) else tuple(ignore),
            dtype=_dtype(given.get("dtype")),
            format=given.get("format") or "safetensors",
            max_shard_size=size("--max-shard-size", given.get("max_shard_size")) or 5_000_000_000,
            tp="auto" if tp == "auto" else count("--tp", tp),
            tp_layout=given.get("tp_layout") or "dcp",
            tp_axis=given.get("tp_axis"),
            gpu_memory=size("--gpu-memory", given.get("gpu_memory")),
            max_memory=size("--max-memory", given.get("max_memory")),
            workers=count("--workers", given.get("workers")),
            dry_run=given.get("dry_run", False),
            overwrite=given.get("overwrite", False),
            no_sync=given.get("no_sync", False),
            sha256=given.get("sha256", False),
            quiet=given.get("quiet", True),
        )


def size(option: str, value: int | str | None) -> int | None:
    """GB is 10⁹ bytes and GiB is 2³⁰."""
    if value is None:
        return None
    match = _SIZE.fullmatch(str(value))
    power = " kmgt".index((match[2] or " ").lower()) if match else 0
    if not match or (number := round(float(match[1]) * (1024 if match[3] else 1000) ** power)) < 1:
        raise UsageError(f"{option} takes a size such as 500MB, 2GB or 1.5GiB, not {value!r}.")
    return int(number)


def count(option: str, value: int | str | None) -> int | None:
    if value is not None and not (re.fullmatch("[0-9]{1,18}", str(value)) and int(value) > 0):
        raise UsageError(f"{option} takes a positive whole number, not {value!r}.")
    return None if value is None else int(value)


def _dtype(value: object) -> str | None:
    if value is None:
        return None
    # Also takes torch.bfloat16 and numpy.float32.
    name = str(getattr(value, "__name__", value)).lower().removeprefix("torch.")
    if _DTYPES.get(name, name) not in _DTYPES.values():
        raise UsageError(f"--dtype takes bf16, fp16 or fp32, not {value!r}.")
    return _DTYPES.get(name, name)


def _overrides(settings: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    if isinstance(settings, Mapping):
        return as_json("set", settings)
    overrides = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as rope_theta=500000, not {setting!r}.")
        if "." in key:
            raise UsageError(f"--set takes a top-level key. Give all of {key.partition('.')[0]} as JSON.")
        overrides[key] = _value(key, text)
    return overrides


def _value(key: str, text: str) -> Any:
    try:
        return _PYTHON_WORDS[text] if text in _PYTHON_WORDS else json.loads(text)
    except (ValueError, RecursionError):
        if text.startswith(("{", "[")):
            raise UsageError(f"The value of --set {key} is not valid JSON. Use double quotes inside it.") from None
    return json.loads(text.replace("_", "")) if re.fullmatch("[1-9][0-9_]{0,30}", text) else text


def as_json(option: str, values: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(dict(values))))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"`{option}` must hold only what JSON can: {error}.") from error
