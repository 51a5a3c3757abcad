"""The whole stage: from a checkpoint's arrays to a model's tensors and config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from converters.core.dtypes import DType
from converters.core.tensors import Tensor
from converters.errors import MappingError
from converters.mapping.language.spec import Spec
from converters.mapping.resolve import config as configs
from converters.mapping.resolve.binding import bind
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.needs import tied_copies
from converters.mapping.resolve.tensors import Builder
from converters.support.text import fold_names, some
from converters.weights.selection import Selection


@dataclass(frozen=True)
class Model:
    spec: Spec
    tensors: list[Tensor]
    config: dict[str, Any]
    sizes: dict[str, int]
    # From stored name to the reason.
    left_out: dict[str, str]
    notices: list[str]


def build(
    matching: Matching,
    selection: Selection,
    from_file: Mapping[str, Any],
    overrides: Mapping[str, Any],
    dtype: DType | None,
    is_named: bool,
) -> Model:
    """Reports every problem at once. Presets count only if the user named the mapping."""
    spec = matching.spec
    user = configs.given(spec, from_file, overrides)
    binding = bind(matching, user)
    config = configs.complete(matching, user, binding.sizes.for_config(), is_named)
    tensors, problems = list[Tensor](), [*matching.problems, *binding.problems, *config.problems]
    if not binding.problems:
        adjustments = [] if problems else config.adjustments
        tensors, unfilled = Builder(matching, binding, config.values, adjustments).build(dtype)
        problems += [*unfilled, *_overruled(spec, tensors, config.values)]
    if problems:
        is_about_config = binding.problems or config.problems
        advice = " Give config values with --config FILE or --set KEY=VALUE." if is_about_config else ""
        raise MappingError(f"Cannot export with the mapping {spec.name}.{advice}", list(dict.fromkeys(problems)))

    assumed: dict[str, list[str]] = {}
    for bound in binding.bound:
        if bound.match.rule.assumption:
            assumed.setdefault(bound.match.rule.assumption, []).append(bound.match.leaf.name)
    notices = [*binding.notices, *config.notices, *configs.misspelt(overrides, from_file, spec)]
    notices += [f"Assumed {assumption}: {some(fold_names(names), 4)}." for assumption, names in assumed.items()]
    if assumed:
        notices.append(
            "To change an assumption, edit the output of `convert mapping draft SRC` and use it as --mapping."
        )
    used = {bound.match.leaf.array.name for bound in binding.bound}
    if doubtful := fold_names(name for name in selection.doubtful if name not in used):
        notices.append(
            f"Taken for training state, being single numbers outside params: {some(doubtful)}. "
            "If the model needs one, give it a rule in a mapping."
        )
    left_out = selection.left_out | {leaf.array.name: "ignored by the mapping" for leaf in matching.ignored}
    left_out = {name: why for name, why in left_out.items() if name not in used}
    return Model(spec, tensors, config.values, binding.sizes.shared | binding.sizes.trimmed, left_out, notices)


def _overruled(spec: Spec, tensors: Sequence[Tensor], config: Mapping[str, Any]) -> list[str]:
    tied = tied_copies(spec, config)
    return [
        f"{tensor.name} is written, but the config ties it to {tied[tensor.name]}, so loaders would ignore it. "
        "Put its rule into the `optional` group that unties it, such as `head`"
        for tensor in tensors
        if tensor.name in tied
    ]
