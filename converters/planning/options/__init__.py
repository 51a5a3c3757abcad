"""Every option of every command, declared once.

To add one, add a field to Options. Its flag, its line in --help, the library's keyword and its entry in
conversion.json all follow from that. This package must not import NumPy, since `convert --help` reads it.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from converters.errors import UsageError
from converters.planning.options import values
from converters.planning.options.combinations import require_fit
from converters.planning.options.declaration import (
    EXPORTS,
    WITH_TWIN,
    Command,
    Declaration,
    declarations_of,
    flag,
    option,
)

PathLike = str | os.PathLike[str]

# The headings in --help.
_READING = "what to read"
_MODEL = "the model"
_TWIN = "a PyTorch module of your own"
_LORA = "LoRA fine-tunes"
_OUTPUT = "output"
_SPLIT = "tensor parallelism"
_CHECKS = "checks"
_RUNNING = "running"


@dataclass(frozen=True)
class Options:
    """The parsed options of one call. Those that its command does not take have their defaults."""

    step: str | None = option(
        _READING,
        "a step's number or a checkpoint's name (default: the latest finished)",
        "STEP",
        values.step,
        commands=("export", "inspect", "draft", "load_into"),
    )
    steps: str = option(
        _READING,
        "all (default), last:N, A:B with both ends included, or a list such as 100,200",
        "STEPS",
        values.steps,
        default="all",
        commands=("batch",),
    )
    every: int | None = option(
        _READING, "only the steps whose number is a multiple of N", "N", values.count, commands=("batch",)
    )
    # What counts is not this text but the steps that it chooses, which are recorded with the source.
    average: str | None = option(
        _READING,
        "the mean of several steps: last:N, A:B with both ends included, a list such as 100,200, or all",
        "STEPS",
        values.steps,
        commands=WITH_TWIN,
    )
    item: str | None = option(
        _READING,
        "one of a step's trees (default: its only tree of weights)",
        "NAME",
        values.text,
        commands=(*WITH_TWIN, "inspect"),
    )
    ema: bool = option(_READING, "the moving-average weights", commands=WITH_TWIN, effect="recorded")
    ignore: tuple[str, ...] = option(
        _READING,
        "leave arrays out on purpose; repeatable",
        "GLOB",
        values.texts,
        default=(),
        commands=(*WITH_TWIN, "hf2orbax"),
        effect="recorded",
        is_repeatable=True,
        record=list,
    )
    training_state: bool = option(_READING, "list each array of training state too", commands=("inspect",))

    mapping: PathLike | None = option(
        _MODEL,
        "see `convert mapping list` (an export detects it by default)",
        "NAME|FILE",
        values.path,
        commands=(*EXPORTS, "hf2orbax"),
    )
    config: PathLike | Mapping[str, Any] | None = option(
        _MODEL, "config.json; from a folder or the Hub, the tokenizer too", "FILE|FOLDER|HUB_ID", values.path_or_values
    )
    # What counts is not this path but the files there.
    tokenizer: PathLike | None = option(
        _MODEL, "the tokenizer and its chat templates, in place of any other", "FOLDER|HUB_ID", values.path
    )
    # What counts is not this file, which holds secrets, but the config that follows from it.
    train_config: PathLike | None = option(
        _MODEL, "a MaxText run's settings, from which the mapping and config.json follow", "FILE", values.path
    )
    set: Mapping[str, Any] = option(
        _MODEL,
        "one config value; repeatable",
        "KEY=VALUE",
        values.settings,
        default={},
        commands=(*EXPORTS, "hf2orbax"),
        effect="recorded",
        is_repeatable=True,
        record=sorted,  # The keys alone: config.json has the values.
    )

    like: Any = option(
        _TWIN,
        "find the mapping from your PyTorch module; this runs FILE.py, as python would, and calls NAME to build it",
        "FILE.py:NAME",
        values.twin,
        commands=WITH_TWIN,
    )
    example: Any = option(
        _TWIN,
        "for --like: inputs of the module's forward, and under `output` what the source model computed",
        "FILE.npz",
        values.path_or_arrays,
        commands=WITH_TWIN,
    )

    lora: Literal["merge", "adapter"] | None = option(
        _LORA,
        "write the whole model with its factors merged, or a PEFT adapter",
        "merge|adapter",
        values.one_of("merge", "adapter"),
        commands=WITH_TWIN,
        effect="recorded if given",
    )
    # What counts is not this path but the checkpoint there, which is part of the source's fingerprint.
    base: PathLike | None = option(
        _LORA,
        "the model that was tuned, for factors that were saved alone",
        "CHECKPOINT|FOLDER|HUB_ID",
        values.path,
        commands=(*WITH_TWIN, "verify"),
    )
    lora_alpha: float | None = option(
        _LORA,
        "the run's alpha, where it is not stored; each update is scaled by alpha / rank",
        "X",
        values.positive_number,
        commands=WITH_TWIN,
        effect="recorded if given",
    )
    lora_scale: float | None = option(
        _LORA,
        "the scale itself, in place of alpha / rank",
        "X",
        values.positive_number,
        commands=WITH_TWIN,
        effect="recorded if given",
    )

    dtype: str | None = option(
        _OUTPUT,
        "cast the floats (default: as stored)",
        "bf16|fp16|fp32",
        values.dtype,
        commands=(*EXPORTS, "hf2orbax"),
        effect="recorded",
    )
    format: str = option(
        _OUTPUT,
        "the weight files' format (default: safetensors)",
        "safetensors|pytorch|gguf",
        values.text,
        default="safetensors",
        effect="recorded",
    )
    quantize: Literal["q8_0", "fp8"] | None = option(
        _OUTPUT,
        "store the large matrices in 8 bits: q8_0 for GGUF, fp8 for vLLM and transformers",
        "q8_0|fp8",
        values.one_of("q8_0", "fp8", in_any_case=True),
        effect="recorded if given",
    )
    max_shard_size: int = option(
        _OUTPUT, "the largest weight file (default: 5GB)", "SIZE", values.size, default=5_000_000_000, effect="recorded"
    )
    sha256: bool = option(_OUTPUT, "add a SHA256SUMS file", effect="recorded")
    non_finite: Literal["notice", "error"] = option(
        _OUTPUT,
        "what NaN or infinity in a weight gets (default: a notice that names the tensors)",
        "notice|error",
        values.one_of("notice", "error"),
        default="notice",
        commands=(*EXPORTS, "hf2orbax"),
    )
    overwrite: bool = option(
        _OUTPUT, "replace an earlier result of this command, once the new one is whole", commands=(*EXPORTS, "hf2orbax")
    )
    skip_existing: bool = option(_OUTPUT, "succeed at once if DST is this very export, as a batch always does")
    no_sync: bool = option(_OUTPUT, "do not flush to disk before publishing", commands=(*EXPORTS, "hf2orbax"))
    private: bool = option(
        _OUTPUT,
        "create the repository as private, and refuse one that is public (without it, a new one is usually public)",
        commands=("push",),
    )

    tp: int | Literal["auto"] | None = option(
        _SPLIT, "split for N ranks", "N|auto", values.count_or_auto, effect="shapes"
    )
    tp_layout: str = option(
        _SPLIT, "the consumer (default: dcp)", "dcp|vllm", values.text, default="dcp", effect="shapes"
    )
    gpu_memory: int | None = option(_SPLIT, "for --tp auto: one GPU's memory", "SIZE", values.size, effect="shapes")
    tp_axis: str | None = option(
        _SPLIT,
        "the saved mesh axis to follow if the mapping names no splits (default: tp)",
        "NAME",
        values.text,
        effect="recorded",
    )

    source: PathLike | None = option(
        _CHECKS, "derive every tensor from this checkpoint again, and compare", "SRC", values.path, commands=("verify",)
    )
    logits: PathLike | None = option(
        _CHECKS,
        "input_ids and logits from the training code; loads the model",
        "FILE.npz",
        values.path,
        commands=("verify",),
    )
    tolerance: float | None = option(
        _CHECKS,
        "the largest error in a model's output, over its largest value (default: by dtype)",
        "X",
        values.number,
        commands=(*WITH_TWIN, "verify"),
    )

    engine: Literal["local", "ray"] = option(
        _RUNNING,
        "ray shares an export's files, or a batch's steps, among Ray tasks",
        "local|ray",
        values.one_of("local", "ray"),
        default="local",
    )
    max_memory: int | None = option(
        _RUNNING,
        "peak memory of the process (default: 2GB, less in a small container)",
        "SIZE",
        values.size,
        commands=(*EXPORTS, "verify", "hf2orbax"),
    )
    workers: int | None = option(
        _RUNNING, "threads (default: the usable cores)", "N", values.count, commands=(*EXPORTS, "verify", "hf2orbax")
    )
    scratch: PathLike | None = option(
        _RUNNING,
        "where temporary data goes (default: beside DST; TMPDIR for a bucket and for verify)",
        "FOLDER",
        values.path,
        commands=(*EXPORTS, "verify", "hf2orbax"),
    )
    dry_run: bool = option(_RUNNING, "show the plan and write nothing", commands=(*EXPORTS, "hf2orbax", "push"))
    # The command always gives this one, so the default is the library's.
    quiet: bool = option(
        _RUNNING,
        "print no progress, notices or summary",
        default=True,
        commands=(*WITH_TWIN, "verify", "inspect", "hf2orbax", "push"),
    )

    @classmethod
    def parse(cls, keywords: Mapping[str, Any], command: Command = "export") -> "Options":
        """Checks and converts what a user gave. None stands for an option's default."""
        taken = taken_by(command)
        parsed = {}
        for keyword, value in keywords.items():
            if keyword in DECLARATIONS and value is None:
                continue
            if keyword not in taken:
                raise UsageError(f"There is no option {keyword} for this call. Options: {', '.join(taken)}.")
            parsed[keyword] = taken[keyword].parse(flag(keyword), value)
        given = {keyword: value for keyword, value in parsed.items() if value is not None}
        require_fit(given, command, DECLARATIONS)
        return cls(**given)

    def recorded(self) -> dict[str, Any]:
        """The "options" section of conversion.json."""
        return {
            keyword: declaration.record(getattr(self, keyword))
            for keyword, declaration in DECLARATIONS.items()
            if declaration.effect == "recorded"
            or (declaration.effect == "recorded if given" and getattr(self, keyword) != declaration.default)
        }

    def shaping(self) -> dict[str, Any]:
        """The options that change the output and are off their defaults, so that a release's new one adds nothing."""
        return {
            keyword: getattr(self, keyword)
            for keyword, declaration in DECLARATIONS.items()
            if declaration.effect != "none" and getattr(self, keyword) != declaration.default
        }


DECLARATIONS: Mapping[str, Declaration] = MappingProxyType(declarations_of(Options))


def taken_by(command: Command) -> dict[str, Declaration]:
    return {keyword: declaration for keyword, declaration in DECLARATIONS.items() if command in declaration.commands}
