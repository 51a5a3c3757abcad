"""Which options go together. The others are refused with the reason, before any file is opened."""

from collections.abc import Mapping
from typing import Any

from converters.errors import UsageError
from converters.planning.options import values
from converters.planning.options.declaration import EXPORTS, Command, Declaration, flag


def require_fit(given: Mapping[str, Any], command: Command, declarations: Mapping[str, Declaration]) -> None:
    """`given` holds the parsed values of the options that the user gave, by keyword."""
    _require_partners(given, command)
    _require_fit_with_lora(given, command, declarations)
    if given.get("format") == "gguf":
        _require_fit_with_gguf(given)
    if "quantize" in given:
        _require_fit_with_quantize(given)
    if "average" in given:
        _require_fit_with_average(given, command)


def _require_fit_with_average(given: Mapping[str, Any], command: Command) -> None:
    if not given["average"]:
        raise UsageError("--average takes last:N, A:B, a list such as 100,200, or all.")
    if "lora" in given:
        raise UsageError(
            "--average does not go with --lora: the product of averaged factors is not the mean of the steps' "
            "products, so the result would not be the mean of the models. Leave one out."
        )
    if values.last_count("--average", given["average"]):
        return
    if command == "batch":
        raise UsageError("In a batch, --average takes only last:N: the N steps that end at each exported step.")
    if "step" in given:
        raise UsageError("--step says where --average last:N ends. With any other choice of steps, leave it out.")


def _require_fit_with_lora(given: Mapping[str, Any], command: Command, declarations: Mapping[str, Declaration]) -> None:
    partner = "source" if command == "verify" else "lora"
    for keyword in ("base", "lora_alpha", "lora_scale"):
        is_for_logits = command == "verify" and "logits" in given  # An adapter is loaded on its base.
        if keyword in given and partner not in given and not is_for_logits:
            raise UsageError(f"{flag(keyword)} needs {flag(partner)} {declarations[partner].metavar}.")
    if given.get("base") == "":
        raise UsageError("--base is empty. Give a checkpoint, a Hugging Face folder or a Hub ID.")
    if "lora_alpha" in given and "lora_scale" in given:
        raise UsageError("--lora-scale takes the place of --lora-alpha. Leave one out.")
    if given.get("lora") != "adapter":
        return
    if command not in EXPORTS:
        raise UsageError("Only an export writes an adapter. Give --lora merge.")
    if "tp" in given:
        raise UsageError("PEFT has no split form of an adapter, and servers split one as they load it. Leave out --tp.")


def _require_fit_with_gguf(given: Mapping[str, Any]) -> None:
    if "tp" in given:
        raise UsageError("GGUF has no files by rank, since llama.cpp splits a model as it loads it. Leave out --tp.")
    if given.get("lora") == "adapter":
        raise UsageError("--format gguf writes whole models, not --lora adapter. Give --lora merge.")


def _require_fit_with_quantize(given: Mapping[str, Any]) -> None:
    needed_format = "gguf" if given["quantize"] == "q8_0" else "safetensors"
    if given.get("format", "safetensors") != needed_format:
        raise UsageError(f"--quantize {given['quantize']} needs --format {needed_format}.")
    if given.get("lora") == "adapter":
        raise UsageError("PEFT reads no quantized adapter. Leave out --quantize, or give --lora merge.")
    if "tp" in given and given["quantize"] == "fp8":
        raise UsageError(
            "--quantize fp8 does not go with --tp: vLLM's loader of split files wants further scales in each "
            "attention, and ranks that share a row would need one scale. Leave out --tp: vLLM splits FP8 as it loads."
        )


def _require_partners(given: Mapping[str, Any], command: Command) -> None:
    """Refuses an option that would have no effect without another."""
    if "tp" not in given and ("tp_layout" in given or "tp_axis" in given):
        raise UsageError("--tp-layout and --tp-axis need --tp N.")
    if (given.get("tp") == "auto") != ("gpu_memory" in given):
        raise UsageError("--tp auto and --gpu-memory SIZE go together.")
    if "like" in given and "mapping" in given:
        raise UsageError("--like finds a mapping, so it does not go with --mapping. Leave one out.")
    if "like" in given and "train_config" in given:
        raise UsageError("--like and --train-config each choose the mapping. Leave one out.")
    if "example" in given and "like" not in given:
        raise UsageError("--example needs --like FILE.py:NAME.")
    if "tolerance" in given and command != "verify" and not ("example" in given and given["tolerance"] >= 0):
        raise UsageError("--tolerance takes a number from 0 up, and needs --example.")
