"""A short model card, whose metadata tells the Hub which library loads the export.

It holds no free text of the user's, and nothing that the next step's push would outdate.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from converters.commands.push.kinds import Kind, kind_of
from converters.layouts import peft
from converters.output import manifest
from converters.output.manifest import Manifest
from converters.planning.model_files import CONFIG
from converters.storage import Location
from converters.support.untrusted import json_object, parsing

NAME = "README.md"
_MODEL_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class _Description:
    library: str
    tags: tuple[str, ...]
    sentence: str
    generates_text: bool = False
    base_model: str | None = None


def of(folder: Location, export: Manifest, repo_id: str) -> bytes:
    description = _describe(folder, export)
    metadata: dict[str, Any] = {"library_name": description.library}
    if description.generates_text:
        metadata["pipeline_tag"] = "text-generation"
    if description.base_model:
        metadata["base_model"] = description.base_model
    metadata["tags"] = [*description.tags, "ckpt-convert"]

    # Of all that an ID may hold, Markdown obeys only the underscore.
    title = repo_id.partition("/")[2].replace("_", r"\_")
    return (
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n"
        f"# {title}\n\n"
        f"{description.sentence}\n\n"
        f"It was exported with ckpt-convert. `{manifest.NAME}` records the step, the options and a checksum of "
        "each tensor, and `convert verify FOLDER` checks a download against it.\n"
    ).encode()


def _describe(folder: Location, export: Manifest) -> _Description:
    kind = kind_of(export)
    if kind is Kind.GGUF:
        tags = ("gguf", "q8_0") if export.origin.options.get("quantize") == "q8_0" else ("gguf",)
        return _Description("gguf", tags, "This is a model in GGUF, for llama.cpp.", generates_text=True)
    if kind is Kind.ADAPTER:
        return _adapter(_settings(folder, export, peft.CONFIG))
    if kind is Kind.SPLIT:
        return _split(export)
    return _whole(_settings(folder, export, CONFIG), export)


def _adapter(config: Mapping[str, Any]) -> _Description:
    base = str(config.get("base_model_name_or_path") or "")
    return _Description(
        "peft",
        ("lora",),
        "This is a LoRA adapter, which PEFT loads on top of the model that was tuned.",
        generates_text=config.get("task_type") == "CAUSAL_LM",
        base_model=base if _MODEL_ID.fullmatch(base) else None,
    )


def _split(export: Manifest) -> _Description:
    """The library is never transformers, since the code that the Hub shows for it cannot load these files."""
    size = len(export.ranks)
    sentence = f"This model is split for tensor parallelism of size {size}: each rank has files of its own."
    if export.origin.tensor_parallel.layout == "vllm":
        sentence += f" Download it, and give vLLM `--load-format sharded_state --tensor-parallel-size {size}`."
        return _Description("vllm", ("tensor-parallel",), sentence)
    return _Description("pytorch", ("tensor-parallel",), sentence)


def _whole(config: Mapping[str, Any], export: Manifest) -> _Description:
    if not config.get("model_type"):
        return _Description("pytorch", (), "These are the tensors of a PyTorch state dict, with no model class.")
    is_causal = "ForCausalLM" in str(config.get("architectures"))
    if export.origin.options.get("quantize") == "fp8":
        sentence = "This model has FP8 weights. vLLM loads it, and so does transformers with compressed-tensors."
        return _Description("transformers", ("fp8", "compressed-tensors"), sentence, is_causal)
    return _Description("transformers", (), "This is a model for transformers' `from_pretrained`.", is_causal)


def _settings(folder: Location, export: Manifest, name: str) -> Mapping[str, Any]:
    """One of the export's JSON files, or nothing if it has no such file."""
    if name not in export.files:
        return {}
    with parsing(folder / name, "Export again."):
        return json_object((folder / name).read())
