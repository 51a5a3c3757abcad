"""Expressions over sizes and config values, such as `sqrt(hd)` or `layer % 2 == 0`.

The text is parsed and walked, never run. It has no loops and no powers, so its cost is bounded by its length and
that of the values which it reads.
"""

import ast
import math
import operator
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from converters.errors import MappingError
from converters.support import limits

_LONGEST = 400
_DEEPEST = 200
# Even the shortest expression takes about as long as this many characters do.
_LEAST_COST = 20
_WORDS = {"true": True, "false": False, "null": None}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ORDERINGS: dict[type, Callable[[float, float], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

Values = Mapping[str, Any]
_Compute = Callable[[Values], Any]


class NoValueError(ValueError):
    """An expression cannot be worked out: a name is missing, say, or holds text where a number is needed."""


@dataclass(frozen=True)
class Expression:
    text: str
    # Each use of a name. One that leads into nested values keeps its dots: "vision_config.hidden_size".
    _uses: tuple[str, ...]
    _compute: _Compute

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._uses))

    def cost(self, values: Values) -> int:
        """About its length with every value written out. That bounds both its time and the size of its result."""
        characters = max(len(self.text), _LEAST_COST)
        for name in self.names:
            with suppress(NoValueError):
                characters += self._uses.count(name) * len(str(look_up(values, name)))
        return characters

    def value(self, values: Values) -> Any:
        """Raises NoValueError, with the reason. Only the names on the branches that are taken need a value."""
        try:
            return self._compute(values)
        except NoValueError:
            raise
        except (ArithmeticError, ValueError) as error:
            raise NoValueError(str(error)) from None

    def holds(self, values: Values) -> bool:
        """The value of a condition. Raises NoValueError unless that is true or false."""
        return _truth(self.value(values))

    def __call__(self, values: Values) -> float:
        """The value as a number; NaN where it has none, as after a division by zero."""
        try:
            return float(_number(self.value(values)))
        except (NoValueError, OverflowError):
            return math.nan


class Allowance:
    """Bounds the work of a mapping's expressions, which may each be worked out for thousands of layers."""

    def __init__(self) -> None:
        self._characters = limits.EXPRESSION_CHARACTERS

    def spend(self, expression: Expression, values: Values, times: int) -> None:
        self._characters -= expression.cost(values) * max(times, 1)
        if self._characters < 0:
            raise MappingError(
                f"With `{expression.text}`, the mapping's expressions are past the limit of "
                f"{limits.EXPRESSION_CHARACTERS:,} characters, counting their values and every layer. "
                "Use fewer or shorter ones."
            )


def parse(source: str | float | None) -> Expression:
    text = str(source).strip()
    if source is None or isinstance(source, bool):
        return Expression(text, (), lambda _: source)
    if text.isidentifier() and text not in _WORDS:
        # Not through Python's parser, so that a size may be called `in`.
        return Expression(text, (text,), lambda values: look_up(values, text))
    compiler = _Compiler()
    try:
        if len(text) > _LONGEST:
            raise SyntaxError
        compute = compiler.compile(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, OverflowError):
        raise ValueError(
            f"{text[:_LONGEST]!r} is not made of numbers, sizes, + - * / // %, sqrt(), min(), max(), comparisons, "
            f"and, or, not and `a if condition else b`, in at most {_LONGEST} characters"
        ) from None
    return Expression(text, tuple(compiler.names), compute)


def look_up(values: Values, name: str) -> Any:
    """The value of a name. One with dots is a key as it stands, or else the way into nested objects."""
    if name in values:
        return values[name]
    outer, _, inner = name.rpartition(".")
    holder = look_up(values, outer) if outer else None
    if not isinstance(holder, Mapping) or inner not in holder:
        raise NoValueError(f"{name} is missing")
    return holder[inner]


class _Compiler:
    """Turns a syntax tree into a function, and collects the names in it. Raises SyntaxError at anything unknown."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._depth = 0

    def compile(self, node: ast.expr) -> _Compute:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise SyntaxError
        compute = self._compile(node)
        self._depth -= 1
        return compute

    def _compile(self, node: ast.expr) -> _Compute:
        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return lambda _: constant
            case ast.Name(id=word) if word in _WORDS:
                return lambda _: _WORDS[word]
            case ast.Name() | ast.Attribute():
                name = _dotted_name(node)
                self.names.append(name)
                return lambda values: look_up(values, name)
            case ast.List() | ast.Tuple():
                items = [self.compile(item) for item in node.elts]
                return lambda values: [item(values) for item in items]
            case ast.Subscript():
                sequence, position = self.compile(node.value), self.compile(node.slice)
                return lambda values: _item(sequence(values), position(values))
            case ast.UnaryOp(op=ast.USub()):
                operand = self.compile(node.operand)
                return lambda values: -_number(operand(values))
            case ast.UnaryOp(op=ast.Not()):
                operand = self.compile(node.operand)
                return lambda values: not _truth(operand(values))
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                apply, left, right = _ARITHMETIC[type(node.op)], self.compile(node.left), self.compile(node.right)
                return lambda values: apply(_number(left(values)), _number(right(values)))
            case ast.BoolOp():
                combine = all if isinstance(node.op, ast.And) else any
                conditions = [self.compile(condition) for condition in node.values]
                return lambda values: combine(_truth(condition(values)) for condition in conditions)
            case ast.IfExp():
                test, then, otherwise = self.compile(node.test), self.compile(node.body), self.compile(node.orelse)
                return lambda values: then(values) if _truth(test(values)) else otherwise(values)
            case ast.Compare():
                return self._comparison(node)
            case ast.Call(func=ast.Name(id="sqrt"), args=[argument], keywords=[]):
                radicand = self.compile(argument)
                return lambda values: math.sqrt(_number(radicand(values)))
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=[_, _, *_], keywords=[]):
                choose = min if function == "min" else max
                candidates = [self.compile(candidate) for candidate in node.args]
                return lambda values: choose(_number(candidate(values)) for candidate in candidates)
        raise SyntaxError

    def _comparison(self, node: ast.Compare) -> _Compute:
        """Also a chain, such as `0 < layer < 4`."""
        if any(isinstance(relation, ast.Is | ast.IsNot) for relation in node.ops):
            raise SyntaxError
        operands = [self.compile(operand) for operand in (node.left, *node.comparators)]

        def compare(values: Values) -> bool:
            sides = [operand(values) for operand in operands]
            return all(map(_is_related, node.ops, sides, sides[1:]))

        return compare


def _dotted_name(node: ast.expr) -> str:
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute():
            return f"{_dotted_name(node.value)}.{node.attr}"
    raise SyntaxError


def _is_related(relation: ast.cmpop, left: Any, right: Any) -> bool:
    match relation:
        case ast.Eq():
            return bool(left == right)
        case ast.NotEq():
            return bool(left != right)
        case ast.In():
            return left in _list(right)
        case ast.NotIn():
            return left not in _list(right)
    return _ORDERINGS[type(relation)](_number(left), _number(right))


def _item(sequence: Any, position: Any) -> Any:
    items = _list(sequence)
    if type(position) is not int or not -len(items) <= position < len(items):
        raise NoValueError(f"a list of {len(items)} has no item {position!r:.40}")
    return items[position]


def _number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise NoValueError(f"{value!r:.40} is not a number")
    if isinstance(value, int) and abs(value) > sys.float_info.max:  # Products of such would take ever longer.
        raise NoValueError("the number is too large")
    return value


def _truth(value: Any) -> bool:
    """Strict, because the text "false" would otherwise count as true."""
    if not isinstance(value, bool):
        raise NoValueError(f"{value!r:.40} is not true or false")
    return value


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise NoValueError(f"{value!r:.40} is not a list")
    return value
