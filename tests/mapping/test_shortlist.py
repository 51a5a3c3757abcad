"""Ruling families out by their words never changes what detection finds."""

import pytest
import support as s

from converters import sources
from converters.errors import ConversionError
from converters.mapping.language import catalog, shortlist
from converters.mapping.resolve.matching import match
from converters.storage import locate
from converters.weights import selection

CHECKPOINTS = sorted(file.parent / "checkpoint" for file in s.DATA.rglob("case.json"))
FAMILIES = [spec for spec in map(catalog.load, catalog.names()) if spec.is_detectable]


def test_no_family_with_a_rule_for_some_array_is_left_out():
    tried = 0
    for path in CHECKPOINTS[::3]:
        try:
            weights = selection.select(sources.find(locate(path)).step(None).step.open(None, False), False, (), False)
        except ConversionError:
            continue
        listed = catalog.families_for(weight.name for weight in weights.weights)
        assert len(listed) < len(FAMILIES)
        for spec in set(FAMILIES) - set(listed):
            assert not any(each.choices or each.is_variant for each in match(spec, weights).with_components), spec.name
        tried += 1
    assert tried > 10


@pytest.mark.parametrize("spec", [spec for spec in FAMILIES if spec.config.model_type], ids=lambda spec: spec.name)
def test_a_family_is_listed_for_its_own_model_type(spec):
    assert shortlist.may_write(spec.name, spec.config.model_type)
