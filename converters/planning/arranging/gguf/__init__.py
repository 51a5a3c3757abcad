"""Lays a model out for --format gguf, as configs/conventions/gguf.yaml says."""

from collections.abc import Mapping
from typing import NamedTuple

from converters.layouts.gguf import metadata, precision, refusals, tensors, tokenizer
from converters.layouts.shards import unsplit
from converters.mapping.resolve.config import Purpose
from converters.mapping.resolve.model import Model
from converters.planning.arranging.gguf.text_model import text_model_of, without
from converters.planning.arranging.whole import LaidOut
from converters.planning.request import Request
from converters.writers import gguf


class GgufModel(NamedTuple):
    # Without the tensors that the files have no place for.
    model: Model
    laid_out: LaidOut


def lay_out_gguf(model: Model, files: Mapping[str, bytes], writer: gguf.Gguf, request: Request) -> GgufModel:
    """`files` are those that another format would copy. The tokenizer among them goes into the metadata."""
    options = request.options
    text = text_model_of(model)
    settings = text.settings
    refusals.require_runnable(settings)
    of_model = metadata.of_model(settings)
    translation = tensors.translate(text.tensors, settings)
    stored = precision.stored(translation.tensors, options.quantize)

    notices = [*text.notices, *stored.notices]
    for name in (text.tensors[name].name for name in translation.tied):
        notices.append(
            f"The config ties {name} to the embedding, but both are stored and may differ, so both are written. "
            f"If they are the same, --ignore {name} keeps the tie."
        )

    shards, _ = unsplit(stored.tensors, writer, options.max_shard_size)
    if len(shards) > 1:
        notices.append(
            f"The model is larger than --max-shard-size, so it is split. Give llama.cpp {shards[0].name}, and it "
            "finds the rest. For a program that reads only one file, raise --max-shard-size."
        )
    # To plan an export again, only its tensors are needed, and its tokenizer is not at hand.
    if request.purpose is not Purpose.REPLAN:
        gguf.library()  # A missing extra is named before the user goes looking for a tokenizer.
        vocabulary = tokenizer.metadata_of(files, text.config, settings.integer("vocab_size"))
        notices += vocabulary.notices
        shards = gguf.with_headers(shards, {**of_model, **vocabulary.values})
    laid_out = LaidOut(shards, notices=notices, metadata=of_model)
    return GgufModel(without(model, text.left_out), laid_out)
