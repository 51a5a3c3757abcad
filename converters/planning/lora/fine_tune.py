"""A checkpoint's LoRA factors, and the weights that they were trained on, as far as those are at hand."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from converters.core.tensors import arrays_read_by
from converters.derive.lora import pairs as pairing
from converters.derive.lora.conventions import conventions
from converters.derive.lora.merging import Merger
from converters.derive.lora.pairs import Pair
from converters.derive.lora.scales import Scales, recorded
from converters.derive.lora.subtrees import rejoined
from converters.derive.lora.updates import Update, updates_of
from converters.errors import UsageError
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.candidates import Candidates
from converters.mapping.resolve.model import Model
from converters.planning.lora import depth
from converters.planning.options import Options
from converters.sources import Checkpoint
from converters.support.text import counted, fold_names, some_names
from converters.weights.selection import Selection, Weight

MERGED = "merged into its weight"
MISFIT = "--base does not fit these LoRA factors. Give the model that was tuned."


@dataclass(frozen=True)
class FineTune:
    pairs: list[Pair]
    scales: Scales
    # The weights that lie beside the factors, and once a base has been added, those of the base too.
    rest: Selection
    # What the trainer says that it quantized the base to.
    trained_on: str | None
    has_base: bool = False

    @classmethod
    def of(cls, selection: Selection, checkpoint: Checkpoint, options: Options) -> "FineTune":
        """Raises UsageError unless every factor is part of a pair whose scale is known."""
        pairs, strays, others = pairing.sort(selection.weights)
        if strays:
            raise UsageError(
                f"{_listed(strays)}: named like LoRA factors, but not a pair of a kind that is known. "
                "Leave them out with --ignore if the model is whole without them."
            )
        if not pairs:
            raise UsageError("The checkpoint has no LoRA factors. Leave out --lora, or choose another --item.")
        metadata = checkpoint.custom_metadata()
        scales = Scales.of(options.lora_scale, options.lora_alpha, metadata)
        for pair in pairs:
            scales.for_pair(pair)
        trained_on = recorded(metadata, conventions().recorded_quantization)
        return cls(pairs, scales, replace(selection, weights=others), str(trained_on) if trained_on else None)

    @property
    def factors(self) -> list[Weight]:
        return [factor for pair in self.pairs for factor in (pair.a, pair.b)]

    @property
    def is_alone(self) -> bool:
        """Whether none of the weights that have factors are at hand."""
        return not pairing.weights_of(self.pairs, self.rest.weights)

    def on(self, base: Selection) -> "FineTune":
        """The fine-tune with a base's weights, less those that were saved with the factors, such as trained norms."""
        self.require_alone()
        base = pairing.without_wrappers(base, self.factors)
        if factors := _factors_in(base):
            raise UsageError(f"--base has LoRA factors of its own: {_listed(factors)}. Export it with --lora merge.")
        trained = {weight.name: weight for weight in self.rest.weights}
        if unknown := trained.keys() - {weight.name for weight in base.weights}:
            raise UsageError(MISFIT, [f"it has no {label}" for label in fold_names(unknown)])
        notices = [*self.rest.notices, *(f"--base: {notice}" for notice in base.notices)]
        if trained:
            notices.append(f"Saved with the factors, and taken in place of the base's: {_listed(trained.values())}.")
        weights = [trained.get(weight.name, weight) for weight in base.weights]
        tuned = pairing.weights_of(self.pairs, weights).values()
        notices += depth.notices((weight.name for weight in tuned), (weight.name for weight in weights))
        left_out = base.left_out | self.rest.left_out
        rest = replace(base, weights=weights, left_out=left_out, notices=notices)
        return replace(self, rest=rest, has_base=True)

    def require_alone(self) -> None:
        if not self.is_alone:
            raise UsageError("The checkpoint holds the weights that its factors were trained on. Leave out --base.")

    def require_only_factors(self, problem: str) -> None:
        if self.rest.weights:
            raise UsageError(
                f"{_listed(self.rest.weights)}: saved with the factors, so probably trained too. {problem} "
                "Merge into the Orbax checkpoint that was tuned, or leave these out with --ignore."
            )

    def updates(self) -> list[Update]:
        """What each pair adds to its weight. Raises UsageError if a weight is missing or does not fit."""
        if self.is_alone and not self.has_base:
            raise UsageError(
                "The checkpoint holds LoRA factors without their weights. Name the model that was tuned with --base: "
                "an Orbax checkpoint, a Hugging Face folder or a Hub ID. --lora adapter needs no base."
            )
        weights = pairing.weights_of(self.pairs, self.rest.weights)
        headline = MISFIT if self.has_base else "The LoRA factors do not fit the weights beside them."
        if missing := [pair.weight_names[0] for pair in self.pairs if pair not in weights]:
            if self.has_base:
                headline += " If another library saved it, export it first and give that folder."
            raise UsageError(headline, [f"there is no {label}" for label in fold_names(missing)])
        return updates_of(weights, self.scales, headline)

    def merged(self) -> Selection:
        """The model's weights, each with its update added."""
        merger, updates = Merger(), self.updates()
        arrays = {update.weight.array.name: merger.merged(update) for update in updates}
        weights = [weight._replace(array=arrays.get(weight.array.name, weight.array)) for weight in self.rest.weights]
        is_rounded = any(update.weight.array.is_computed for update in updates)
        return replace(
            self.rest,
            weights=weights,
            left_out=self.rest.left_out | self.left_out_as_merged(),
            notices=[*self.rest.notices, *self.notices_of_merge(is_rounded)],
        )

    def require_ties_kept(self, model: Model) -> None:
        """Raises UsageError if a weight has two uses, of which its factors changed only one."""
        tied = arrays_read_by(tensor for tensor in model.tensors if tensor.name in model.ties.values())
        pairs = [pair for pair in self.pairs if pair.library.tunes_one_use]
        weights = pairing.weights_of(pairs, self.rest.weights).values()
        if untied := [weight for weight in weights if weight.array.name in tied]:
            raise UsageError(
                f"{_listed(untied)} is tied to the head, which did not get its LoRA factors in training. "
                "A merge would change both. Leave those factors out with --ignore, or merge them in the training code."
            )

    def left_out_as_merged(self) -> dict[str, str]:
        return {factor.array.name: MERGED for factor in self.factors}

    def notices_of_merge(self, base_is_rounded: bool) -> Iterator[str]:
        yield f"Merged LoRA factors into {counted(len(self.pairs), 'array')}: {self.scales.explained(self.pairs)}."
        if not base_is_rounded:
            yield from self.notices_of_rounding()

    def notices_of_rounding(self) -> Iterator[str]:
        """QLoRA's factors belong to the rounded base, and on any other they give another model."""
        if self.trained_on:
            yield (
                f"The factors were trained on a base that was rounded to {self.trained_on}. On an unrounded base the "
                "result DIFFERS from what was trained. For the same model, use the quantized checkpoint as --base."
            )
        elif (self.has_base or self.is_alone) and any(pair.library.may_quantize_base for pair in self.pairs):
            yield (
                "If the run quantized its base (QLoRA), which the factors do not show, the result differs from what "
                "was trained unless the base is rounded in the same way."
            )


def refuse_factors(selection: Selection, spec: Spec | None) -> None:
    """Without --lora, only a mapping that names the factors may export them or leave them out."""
    factors = [factor for pair in pairing.sort(selection.weights).pairs for factor in (pair.a, pair.b)]
    if spec and factors:
        candidates = Candidates(spec, selection.weights)
        factors = [factor for factor in factors if not _is_named(factor, spec, candidates)]
    if not factors:
        return
    if _has_tuned_weights(selection):
        raise UsageError(
            f"The checkpoint has LoRA factors: {_listed(factors)}. Give --lora merge for the whole fine-tuned model, "
            "or --lora adapter for a PEFT adapter. For the model before its fine-tuning, give --ignore '*lora*'."
        )
    raise UsageError(
        f"The checkpoint has LoRA factors without their weights: {_listed(factors)}. For the whole fine-tuned model, "
        "give --lora merge and the model that was tuned as --base. For a PEFT adapter, give --lora adapter."
    )


def _has_tuned_weights(selection: Selection) -> bool:
    joined = rejoined(pairing.without_wrappers(selection, selection.weights))
    pairs, _, others = pairing.sort(joined.weights)
    return bool(pairing.weights_of(pairs, others))


def _is_named(factor: Weight, spec: Spec, candidates: Candidates) -> bool:
    patterns = [source.pattern.text for match in candidates.matches(factor) for source in match.rule.sources]
    return any("lora" in text.lower() for text in patterns) or bool(spec.ignore.match(*candidates.spellings(factor)))


def _factors_in(selection: Selection) -> list[Weight]:
    others = set(pairing.sort(selection.weights).others)
    return [weight for weight in selection.weights if weight not in others]


def _listed(weights: Iterable[Weight]) -> str:
    return some_names((weight.stored_name for weight in weights), 2)
