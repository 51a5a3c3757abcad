import math

import pytest

from converters.mapping.language.expressions import NoValueError, parse

VALUES = {"layer": 5, "n": 3, "types": ["a", "b"], "off": False, "rank": None, "tower": {"width": 8}, "in": 2}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(layer + 1) % n == 0", True),
        ("layer // n", 1),
        ("0 < n < layer", True),
        ("not off and (rank == null or missing)", True),
        ("'full' if layer >= n else missing", "full"),
        ("types[layer % 2] in ['b', 'c']", True),
        ("n not in (1, 2)", True),
        ("types[-1]", "b"),
        ("max(n, 1) + min(layer, 4, 9)", 7),
        ("tower.width / 2", 4.0),
        ("in", 2),
        ("false", False),
        (True, True),
        (None, None),
    ],
)
def test_value(text, expected):
    value = parse(text).value(VALUES)
    assert (value, type(value)) == (expected, type(expected))


def test_names_keep_their_dots():
    assert parse("tower.width if rank == null else n * n").names == ("rank", "tower.width", "n")


@pytest.mark.parametrize(
    "text", ["missing", "tower.depth", "n.real", "types * n", "'a' * n", "n % 0", "types[2]", "not 'false'", "rank < 1"]
)
def test_no_value(text):
    with pytest.raises(NoValueError):
        parse(text).value(VALUES)
    assert math.isnan(parse(text)(VALUES))


@pytest.mark.parametrize(
    "text", ["2 ** 9", "1 << 9", "[n for n in types]", "types[0].x", "types[:1]", "f(n)", "n is n", "-" * 399 + "1", ""]
)
def test_refused(text):
    with pytest.raises(ValueError, match="is not made of numbers"):
        parse(text)
