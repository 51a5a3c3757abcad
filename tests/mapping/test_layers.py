"""Kinds of layer, places with two layer axes, and joins of a rule's own parts."""

import numpy as np
import pytest
import support as s

import converters


@pytest.fixture
def export(tmp_path):
    def run(text, arrays, **options):
        mapping = s.write(tmp_path / "mine.yaml", f"version: 1\n{text}")
        return s.exported(s.save(tmp_path / "ckpt", arrays), tmp_path / "out", mapping=mapping, **options)

    return run


KINDS = """
sizes: {narrow: null, wide: null}
stacks:
  layer:
    to: "{layer}."
    kinds: {early: layer < split, late: layer >= split}
    places: [{from: "l_{layer}."}]
rules:
  - {in: layer, kind: early, from: w, to: w, axes: narrow -> narrow}
  - {in: layer, kind: late, from: w, to: w, axes: wide -> wide, adjust: {multiply: 2}}
  - {in: layer, kind: late, from: gate, to: gate}
"""
THREE = {"l_0.w": s.normal(2), "l_1.w": s.normal(2, seed=1), "l_2.w": s.normal(2, seed=2), "l_2.gate": s.normal(1)}


def test_the_kind_chooses_the_rule_where_shapes_cannot(export):
    want = {"0.w": THREE["l_0.w"], "1.w": THREE["l_1.w"], "2.w": 2 * THREE["l_2.w"], "2.gate": THREE["l_2.gate"]}
    s.assert_same(export(KINDS, THREE, set={"split": 2}), want)


def test_a_model_may_have_no_layer_of_a_kind(export):
    assert list(export(KINDS, {"l_0.w": s.normal(2)}, set={"split": 1})) == ["0.w"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": 3}, r"l_2.gate: layer 2 is not of the kind late \(layer >= split\), where split is 3"),
        ({"split": 1}, "nothing fills 1.gate.* split is 1"),
        ({}, "split is missing, so it is unknown which layers"),
        ({"split": "two"}, "'two' is not a number"),
    ],
)
def test_a_config_that_does_not_fit_the_layers_is_refused_by_key(settings, message, export):
    with pytest.raises(converters.MappingError, match=message):
        export(KINDS, THREE, set=settings)


def test_a_layout_joins_only_the_layers_of_a_kind(tmp_path):
    join = 'layouts: {vllm: {join: {"{layer}.both": {from: ["{layer}.w", "{layer}.gate"], kind: late}}}}'
    mapping = s.write(tmp_path / "mine.yaml", f"version: 1\n{KINDS}{join}")
    source = s.save(tmp_path / "ckpt", THREE)
    got = s.exported(source, tmp_path / "out", mapping=mapping, set={"split": 2}, tp=1, tp_layout="vllm")
    assert sorted(got) == ["0.w", "1.w", "2.both"]


CYCLES = """
sizes: {period: period}
stacks:
  layer:
    to: "{layer}."
    places:
      - {from: local., axis: %d, slot_axis: %d, cycle: period}
      - {from: global., axis: 0, slot: last, cycle: period}
      - {from: rest., axis: 0, last: true}
rules:
  - {in: layer, from: w, to: w, axes: a b -> b a}
"""


def in_cycles(layers, axis, slot_axis):
    cycles = layers[:6].reshape(2, 3, *layers.shape[1:])
    local = np.moveaxis(cycles[:, :2], (0, 1), (axis, slot_axis))
    return {"local.w": local.copy(), "global.w": cycles[:, 2].copy(), "rest.w": layers[6:]}


@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (3, 0)])
def test_two_layer_axes(axes, export, tmp_path):
    layers = s.normal(8, 2, 2)
    s.assert_same(export(CYCLES % axes, in_cycles(layers, *axes)), {f"{i}.w": w.T for i, w in enumerate(layers)})
    assert s.read_json(tmp_path / "out/config.json")["period"] == 3


def test_a_cycle_is_checked_against_the_config(export):
    with pytest.raises(converters.MappingError, match="period is 3 in the checkpoint, but 4 in the config"):
        export(CYCLES % (0, 1), in_cycles(s.normal(8, 2, 2), 0, 1), set={"period": 4})


GROUPED = (
    "rules: [{from: w, to: '{part}', axes: d (g n) -> (g n) d, sizes: {g: 2}, parts: {n: {a: 1, b: 2, c: 3}}, %s}]"
)


def test_parts_are_joined_in_the_order_listed(export):
    groups = s.normal(4, 2, 6)
    a, b, c = (part.reshape(4, -1).T for part in np.split(groups, [1, 3], axis=2))
    got = export(GROUPED % "join: {ca: [c, a]}", {"w": groups.reshape(4, 12)})
    s.assert_same(got, {"ca": np.concatenate([c, a]), "b": b})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GROUPED % "join: {x: [a, z]}", "`parts` lack it"),
        (GROUPED % "join: {x: [a, b], y: [b]}", "twice"),
        (GROUPED % "join: {c: [a, b]}", "both give 'c'"),
        (GROUPED % "join: {x: [a, b]}, tp: g", "ranks cannot divide"),
        (KINDS.replace("kind: early", "kind: erly"), "lack 'erly'"),
        (KINDS.replace("layer < split", "layer <"), "is not made of"),
        (CYCLES % (1, 1), "another axis"),
        (CYCLES.replace("cycle: period", "cycle: auto") % (0, 1), "one slot does not show"),
        (CYCLES.replace("cycle: period", "cycle: other") % (0, 1), "'other' is not among"),
    ],
)
def test_a_faulty_mapping_is_refused(text, message, tmp_path):
    with pytest.raises(converters.MappingError, match=message):
        converters.plan(s.LLAMA_RUN, mapping=s.write(tmp_path / "mine.yaml", f"version: 1\n{text}"))
