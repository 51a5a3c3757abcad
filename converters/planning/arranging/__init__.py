"""A model in, files out: whole, split by --tp, quantized, as an adapter or as GGUF. It applies layouts/."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from converters.layouts import peft
from converters.mapping.resolve.model import Model
from converters.planning import model_files
from converters.planning.arranging import checks, fp8
from converters.planning.arranging.gguf import lay_out_gguf
from converters.planning.arranging.splitting import lay_out_split
from converters.planning.arranging.untying import untied
from converters.planning.arranging.whole import LaidOut, lay_out_adapter, lay_out_whole
from converters.planning.building import Built
from converters.planning.request import Request
from converters.sources import Checkpoint
from converters.writers import Writer
from converters.writers.gguf import Gguf


class Arranged(NamedTuple):
    # With the tensors and the config as they are written.
    model: Model
    laid_out: LaidOut
    # The files that go beside the weights, in the order in which to publish them.
    small_files: dict[str, bytes]
    # Set if the folder gets no config.json, so that the manifest must record the model's config.
    model_config: Mapping[str, object] | None


def arrange(built: Built, checkpoint: Checkpoint, writer: Writer, request: Request) -> Arranged:
    """Puts a model's tensors into the files that the options ask for."""
    options = request.options
    model = fp8.quantized(built.model) if options.quantize == "fp8" else built.model
    if isinstance(writer, Gguf):
        # The config and the tokenizer are inside, so no file goes beside it.
        model, laid_out = lay_out_gguf(model, built.given.files, writer, request)
        return Arranged(model, laid_out, small_files={}, model_config=model.config)

    checks.require_writable(model.tensors, writer, options.format)
    if built.adapter:
        laid_out = lay_out_adapter(model, writer, options)
        return Arranged(model, laid_out, _small_files(built, model, laid_out), built.adapter.model_config)
    if options.tp is None:
        laid_out = lay_out_whole(model, writer, options)
    else:
        model, of_ties = untied(model)
        laid_out = lay_out_split(model, checkpoint, writer, options, request.purpose)
        laid_out = replace(laid_out, notices=[*of_ties, *laid_out.notices])
    return Arranged(model, laid_out, _small_files(built, model, laid_out), model_config=None)


def _small_files(built: Built, model: Model, laid_out: LaidOut) -> dict[str, bytes]:
    checks.require_free_names(built.given.files, [*(file.name for file in laid_out.files), *laid_out.index])
    files = built.given.files | laid_out.index
    if built.adapter:
        files[peft.CONFIG] = built.adapter.config
    if model.config:
        files[model_files.CONFIG] = json.dumps(model.config, indent=2, sort_keys=True).encode() + b"\n"
    return files
