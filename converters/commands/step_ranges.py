"""Which steps of a run --steps and --every mean."""

import re
from collections.abc import Iterable

from converters.errors import SourceError, UsageError
from converters.planning.option_values import count
from converters.sources import Found, Step
from converters.support.text import counted, some

Label = int | float | str


def select(
    found: Found, steps: str | int | Iterable[int | str], every: int | str | None
) -> tuple[dict[str, Label], list[str]]:
    """The steps' names in training order, each with what stands for {step}, and notices of those passed over."""
    text = str(steps).strip() if isinstance(steps, str | int) else ",".join(map(str, steps))
    last = count("--steps last:N", text.removeprefix("last:")) if text.startswith("last:") else None
    notices, absent = list[str](), dict[str, SourceError]()
    if text == "all" or ":" in text:
        if found.run.ambiguity:
            raise UsageError(f"{found.run.ambiguity} Name the steps: --steps NAME,NAME.")
        candidates = list(found.run.steps) if text == "all" or last else _between(found, *text.split(":", 1))
        faults: dict[str | None, list[Step]] = {None: []}
        for step in _multiples(candidates, every):
            faults.setdefault(step.fault(), []).append(step)
        chosen = faults.pop(None)[-(last or 0) :]
        for fault, group in faults.items():
            notices.append(f"Passed over {counted(len(group), 'step')}, {fault}: {some([s.name for s in group], 4)}.")
    else:
        # A step that is named is wanted, so one that cannot be used fails instead of being passed over.
        names = set()
        for name in filter(None, map(str.strip, text.split(","))):
            try:
                names.add(found.named(name).name)
            except SourceError as error:
                absent[name] = error
        if absent and not names:
            raise next(iter(absent.values()))
        chosen = _multiples([step for step in found.run.steps if step.name in names], every)
    if not chosen:
        multiple = f" and is a multiple of {every}" if every else ""
        raise SourceError(f"No finished step of {found.location} is in --steps {text}{multiple}.", notices)
    labels = _labels(found)
    gone = {name: int(name) if re.fullmatch("[0-9]{1,30}", name) else name for name in absent}
    return {step.name: labels[step.name] for step in chosen} | gone, notices


def _multiples(steps: list[Step], every: int | str | None) -> list[Step]:
    """By number, not by position: the choice then stays the same while old steps are deleted."""
    period = every and count("--every", every)
    return [step for step in steps if not period or (step.number is not None and step.number % period == 0)]


def _between(found: Found, first: str, last: str) -> list[Step]:
    """Both ends count. A number bounds the steps' numbers, and a name their order."""
    steps = list(found.run.steps)
    for bound, sign in ((first.strip(), 1), (last.strip(), -1)):
        if re.fullmatch(r"[0-9]{1,30}(\.[0-9]+)?", bound):
            steps = [step for step in steps if step.number is not None and sign * (step.number - float(bound)) >= 0]
        elif bound and steps:
            order = {step.name: position for position, step in enumerate(found.run.steps)}
            end = order[found.named(bound).name]
            steps = [step for step in steps if sign * (order[step.name] - end) >= 0]
    return steps


def _labels(found: Found) -> dict[str, Label]:
    """What stands for {step}: the number, or the name in a run with several prefixes, where numbers can repeat."""
    steps = found.run.steps
    prefixes = {re.split(r"[0-9][0-9.]*(?:\.orbax|\.tmp|\.partial|\D*$)", step.name)[0] for step in steps}
    by_name = len(prefixes) > 1 or any(step.number is None for step in steps)
    return {step.name: step.name if by_name or step.number is None else step.number for step in steps}
