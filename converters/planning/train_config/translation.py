"""Turns a run's settings into config values by its family's rules, and refuses what those cannot express."""

from collections.abc import Iterator, Sequence
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.expressions import Expression, NoValueError
from converters.mapping.resolve.config import RunConfig
from converters.planning.train_config.precedence import DEFAULTS, Run
from converters.planning.train_config.rules import Entry, Family, Target, rules
from converters.planning.train_config.values import shown

_LAYER = "layer"


class Translation:
    def __init__(self, run: Run) -> None:
        """Raises MappingError with every setting that the export could not follow."""
        self._run = run
        self._family = _family_of(run)
        self._cases = [case for case in self._family.cases if self._holds(case.when)]
        # A refusal's condition may count on the values that `only` allows.
        if problems := list(self._values_not_allowed()) or list(self._refusals()):
            raise MappingError("The run changed the model in a way that the export cannot express.", problems)
        if problems := list(self._contradictions()):
            raise MappingError("--train-config contradicts itself.", problems)

    def targets(self) -> list[Target]:
        """The mappings that can export this run, with the usual one first."""
        return [target for target in self._family.targets if self._holds(target.when)]

    def notices(self) -> list[str]:
        return [notice.text for notice in self._family.notices if self._holds(notice.when)]

    def config_for(self, target: Target) -> RunConfig:
        prefix = f"{target.text_model_under}." if target.text_model_under else ""
        entries = [entry._replace(key=prefix + entry.key) for case in self._cases for entry in case.config]
        config = RunConfig({}, {})
        for entry in (*entries, *target.config):
            _put(config.values, entry.key, self._value_of(entry))
            config.reasons[entry.key] = self._reason(entry.expression)
        return config

    def _value_of(self, entry: Entry) -> Any:
        if not entry.is_for_each_layer:
            return self._compute(entry.expression)
        layers = self._named("num_decoder_layers")
        return [self._compute(entry.expression, layer) for layer in range(layers)]

    def _holds(self, condition: Expression) -> bool:
        return self._compute(condition) is True

    def _compute(self, expression: Expression, layer: int | None = None) -> Any:
        known = {name: layer if name == _LAYER else self._named(name) for name in expression.names}
        try:
            return expression.value(known)
        except NoValueError:
            raise MappingError(f"These settings describe no model: {self._reason(expression)}.") from None

    def _named(self, name: str) -> Any:
        derived = self._family.derived
        return self._compute(derived[name]) if name in derived else self._run.value(name)

    def _keys_behind(self, names: Sequence[str]) -> Iterator[str]:
        """The settings that these names stand for, or are derived from."""
        for name in names:
            if name in self._family.derived:
                yield from self._keys_behind(self._family.derived[name].names)
            elif name != _LAYER:
                yield name

    def _reason(self, expression: Expression) -> str:
        """The settings that give an expression its value. Defaults are named only if nothing else counts."""
        keys = list(dict.fromkeys(self._keys_behind(expression.names)))
        chosen = [key for key in keys if self._run.origins[key] != DEFAULTS]
        return " and ".join(map(self._run.cited, chosen or keys))

    def _values_not_allowed(self) -> Iterator[str]:
        only: dict[str, list[Any] | None] = {}
        for case in self._cases:
            only |= case.only
        block = self._run.value("decoder_block")
        for key, allowed in only.items():
            if allowed is not None and self._run.value(key) not in allowed:
                choices = " or ".join(map(shown, allowed))
                yield f"{self._run.cited(key)}, but with decoder_block {block} only {choices} can be exported"

    def _refusals(self) -> Iterator[str]:
        for refusal in self._family.refusals:
            if self._holds(refusal.when):
                yield f"{self._run.cited(refusal.key)}, but {refusal.because}"

    def _contradictions(self) -> Iterator[str]:
        """MaxText records the sizes that it worked out, such as emb_dim, and never reads them from a file."""
        for name, expression in self._family.derived.items():
            if name not in self._run.written or f"base_{name}" not in rules().defaults:
                continue
            stated, worked_out = self._run.value_like(name, 0), self._compute(expression)
            if stated > 0 and stated != worked_out:
                yield f"{name} is {stated}, but MaxText makes it {worked_out}, as {self._reason(expression)}"


def _family_of(run: Run) -> Family:
    families = rules().families
    if run.value("decoder_block") not in families:
        raise MappingError(f"{run.cited('decoder_block')}, but only these can be exported: {', '.join(families)}.")
    return families[run.value("decoder_block")]


def _put(config: dict[str, Any], dotted_key: str, value: Any) -> None:
    *outer_keys, key = dotted_key.split(".")
    for outer in outer_keys:
        if config.get(outer) is None:
            config[outer] = {}
        config = config[outer]
    config[key] = value
