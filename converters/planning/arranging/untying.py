"""Keeps a tensor that a published model stores although its config ties it, such as `lm_head.weight`."""

from dataclasses import replace
from typing import NamedTuple

from converters.mapping.resolve.model import Model


class Untied(NamedTuple):
    model: Model
    notices: list[str]


def untied(model: Model) -> Untied:
    """The model with a config that no longer ties the tensors which are stored on their own.

    transformers 5 runs such a tensor if it differs from its original, and a layout would drop it. Metadata cannot show
    whether the two differ, but keeping both is right either way.
    """
    names = {tensor.name for tensor in model.tensors}
    stored = [tie for tie in model.spec.ties if not tie.is_written and tie.copy in model.ties and tie.copy in names]
    keys = {key: False for tie in stored for key in tie.when}
    copies = {tie.copy for tie in stored}
    notices = [
        f"The config ties {tie.copy} to {tie.original}, but both are stored and may differ, so both are written, with "
        f"{' and '.join(tie.when)} false. If they are the same, --ignore {tie.copy} keeps the tie."
        for tie in stored
    ]
    result = replace(
        model,
        ties={copy: original for copy, original in model.ties.items() if copy not in copies},
        config=model.config | keys,
        effective_config=model.effective_config | keys,
        config_origins=model.config_origins | dict.fromkeys(keys, "the stored tensors"),
    )
    return Untied(result, notices)
