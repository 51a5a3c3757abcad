"""What each product of two factors is multiplied by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from converters.derive.lora.conventions import conventions
from converters.derive.lora.pairs import Pair
from converters.errors import UsageError

_LARGEST_ALPHA = 1e9


@dataclass(frozen=True)
class Scales:
    # From --lora-scale and --lora-alpha.
    given_scale: float | None
    given_alpha: float | None
    recorded_alpha: float | None

    @classmethod
    def of(cls, scale: float | None, alpha: float | None, metadata: Mapping[str, Any]) -> "Scales":
        return cls(scale, alpha, recorded_alpha(metadata))

    def for_pair(self, pair: Pair) -> float:
        """Raises UsageError rather than guess an alpha."""
        if self.given_scale is not None:
            return self.given_scale
        if self.given_alpha is not None:
            return self.given_alpha / pair.rank
        if not pair.library.has_alpha:
            return 1.0
        if self.recorded_alpha is not None:
            return self.recorded_alpha / pair.rank
        raise UsageError(
            f"{pair.library.name} scales its LoRA factors by alpha / rank, and the checkpoint does not record alpha. "
            f"Give --lora-alpha X, or the scale itself as --lora-scale X. {pair.library.advice}"
        )

    def explained(self, pairs: Sequence[Pair]) -> str:
        """The ranks and the scale, and where that comes from."""
        *lower, highest = map(str, sorted({pair.rank for pair in pairs}))
        ranks = f"ranks {', '.join(lower)} and {highest}" if lower else f"rank {highest}"
        return f"{ranks}, {self._origin(pairs[0])}"

    def _origin(self, pair: Pair) -> str:
        recorded_alpha = self.recorded_alpha
        if self.given_scale is None and self.given_alpha is None:
            if pair.library.has_alpha:
                return f"alpha {recorded_alpha:g} as the checkpoint records"
            return f"scale 1 as in {pair.library.name}; if your code multiplies them by more, give --lora-scale"
        given = f"alpha {self.given_alpha:g}" if self.given_scale is None else f"scale {self.given_scale:g}"
        if recorded_alpha is not None and recorded_alpha / pair.rank != self.for_pair(pair):
            return f"{given}, ALTHOUGH the checkpoint records alpha {recorded_alpha:g}"
        return given


def recorded_alpha(metadata: Mapping[str, Any]) -> float | None:
    """The alpha that the trainer saved with a step, if it did."""
    value = recorded(metadata, conventions().recorded_alpha)
    is_usable = type(value) in (int, float) and 0 < value < _LARGEST_ALPHA
    return float(value) if is_usable else None


def recorded(metadata: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """The value that the keys lead to, or None."""
    value: Any = metadata
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
