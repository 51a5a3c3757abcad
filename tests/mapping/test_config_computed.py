"""Values that follow from others, and values inside objects."""

import pytest
import support as s

import converters

RULES = 'rules: [{from: w, to: "w.{layer}", axes: layer d -> d}]'
NESTED = """
sizes: {layer: depth, d: tower.width}
config:
  nested: [tower]
  fixed: {tower.model_type: mine}
  required: {tower.rope_theta: number}
  computed: {tower.half: d // 2}
  checks: [{key: tower.act, if: tower.act == 'relu' and depth > 2, error: too deep for relu}]
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return s.save(tmp_path_factory.mktemp("computed") / "ckpt", {"w": s.normal(4, 6)})


@pytest.fixture
def config(source, tmp_path):
    def config(text, **options):
        mapping = s.write(tmp_path / "mine.yaml", f"version: 1\n{RULES}\n{text}")
        values = converters.plan(source, mapping=mapping, **options).config
        return {key: value for key, value in values.items() if "dtype" not in key}

    return config


def computed(entries):
    return f"sizes: {{layer: null, d: null}}\nconfig: {{defaults: {{step: 2}}, computed: {entries}}}"


def test_values_are_computed_in_order(config):
    text = computed('{a: d * step, odd: {for_each: layer, value: layer + a, if: "layer % step == 1"}}')
    assert config(text) == {"step": 2, "a": 12, "odd": [13, 15]}
    assert config(text, set={"step": 3, "a": None}) == {"step": 3, "a": 18, "odd": [19]}


def test_a_given_value_is_checked(config):
    assert config(computed("{a: d * step}"), set={"a": 12})["a"] == 12
    with pytest.raises(converters.MappingError, match=r"a is 7, but this model needs 12, given step=2.*--set a=null"):
        config(computed("{a: d * step}"), set={"a": 7})


@pytest.mark.parametrize(
    ("entries", "why"),
    [
        ("{a: b + 1}", "b is missing"),
        ("{a: 99999999 * 99999999 * d}", "too large"),
        ("{b: '[1]', a: '[b, b]'}", "only plain values"),
        ("{a: {for_each: other, value: 1}}", "not a known size"),
    ],
)
def test_what_cannot_be_computed_is_refused(entries, why, config):
    with pytest.raises(converters.MappingError, match=f"a cannot be computed: .*{why}"):
        config(computed(entries))


def test_nested_values_are_read_completed_and_written(config):
    given = {"tower": {"rope_parameters": {"rope_theta": 100.0}, "act": "relu"}}
    tower = {"rope_theta": 100.0, "rope_scaling": None, "act": "gelu", "width": 6, "model_type": "mine", "half": 3}
    assert config(NESTED, config=given, set={"tower.act": "gelu"}) == {"depth": 4, "tower": tower}


def test_set_replaces_a_whole_nested_object(config):
    written = config(NESTED, config={"tower": {"act": "relu"}}, set={"tower": {"rope_theta": 2.0}})
    assert "act" not in written["tower"]


@pytest.mark.parametrize(
    ("tower", "message"),
    [
        ({}, "tower.rope_theta is missing"),
        ({"rope_theta": 2.0, "width": 5}, "tower.width is 5"),
        ({"rope_theta": 2.0, "act": "relu"}, "too deep for relu"),
        (3, "tower must be a JSON object"),
    ],
)
def test_nested_values_are_checked(tower, message, config):
    with pytest.raises(converters.MappingError, match=message):
        config(NESTED, config={"tower": tower})


def test_set_changes_one_entry_of_any_object(config):
    given = {"extra": {"a": 1, "b": {"c": 2}}}
    assert config("", config=given, set={"extra.b.c": 3}) == {"extra": {"a": 1, "b": {"c": 3}}}
    assert given["extra"]["b"]["c"] == 2


def test_a_set_that_leads_into_no_object_is_refused(config):
    with pytest.raises(converters.MappingError, match="Give all of c as JSON"):
        config("", set=["c.d=2"])


def test_a_mappings_dotted_key_stays_as_it_is_unless_its_object_is_nested(config):
    assert config("config: {fixed: {a.b: 1}}") == {"a.b": 1}
