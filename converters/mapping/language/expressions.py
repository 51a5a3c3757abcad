"""Arithmetic on sizes, such as sqrt(hd) or h / t. The text is parsed and walked, never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_LONGEST = 200
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}

Values = Mapping[str, float]


@dataclass(frozen=True)
class Expression:
    text: str
    names: tuple[str, ...]
    _compute: Callable[[Values], float]

    def __call__(self, values: Values) -> float:
        """NaN where it has no value, as after a division by zero."""
        try:
            return self._compute(values)
        except (ArithmeticError, ValueError):
            return math.nan


def parse(source: str | float) -> Expression:
    text = str(source).strip()
    if text.isidentifier():
        return Expression(text, (text,), operator.itemgetter(text))
    names: list[str] = []
    try:
        if len(text) > _LONGEST:
            raise SyntaxError
        compute = _compile(ast.parse(text, mode="eval").body, names)
    except (SyntaxError, ValueError, OverflowError):
        raise ValueError(f"{text[:_LONGEST]!r} is not made of numbers, sizes, + - * / and sqrt()") from None
    return Expression(text, tuple(dict.fromkeys(names)), compute)


def _compile(node: ast.expr, names: list[str]) -> Callable[[Values], float]:
    match node:
        case ast.Constant(value=int() | float() as number):
            constant = float(number)
            return lambda _: constant
        case ast.Name(id=name):
            names.append(name)
            return operator.itemgetter(name)
        case ast.UnaryOp(op=ast.USub()):
            operand = _compile(node.operand, names)
            return lambda values: -operand(values)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            apply, left, right = _OPERATORS[type(node.op)], _compile(node.left, names), _compile(node.right, names)
            return lambda values: apply(left(values), right(values))
        case ast.Call(func=ast.Name(id="sqrt"), args=[argument], keywords=[]):
            radicand = _compile(argument, names)
            return lambda values: math.sqrt(radicand(values))
    raise SyntaxError
