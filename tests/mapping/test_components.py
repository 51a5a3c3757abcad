"""Mappings that are made of other mappings."""

import numpy as np
import pytest
import support as s

import converters

ARRAYS = {"actor/dense/kernel": s.normal(3, 4), "critic/dense/kernel": s.normal(3, 1), "temperature": s.normal(3)}
TOWER = """
version: 1
sizes: {features: features, out: outputs}
rules:
  - {from: dense.kernel, to: weight, axes: features out -> out features}
constants:
  - {to: positions, shape: [3], dtype: uint8, packed: eJxjYGQCAAAHAAQ=}
config:
  required: {activation: any}
  keys: {activation: {kind: text, hint: Give --set activation=relu}}
"""
WHOLE = """
version: 1
sizes: {features: null}
components:
  actor: {mapping: tower.yaml, from: actor/, to: policy., config: policy, sizes: {features: features}}
  critic: {mapping: tower.yaml, from: critic., to: value., config: value, sizes: {features: features}}
rules:
  - {from: temperature, to: scale, axes: features -> features}
"""
SETTINGS = ["--set", "policy.activation=relu", "--set", 'value={"activation": "tanh"}']


@pytest.fixture
def export(tmp_path, out):
    """Gives the command for a mapping's text."""
    s.write(tmp_path / "tower.yaml", TOWER)
    s.write(tmp_path / "whole.yaml", WHOLE)

    def command(text=WHOLE, arrays=ARRAYS):
        np.savez(tmp_path / "model.npz", **arrays)
        return ["export", tmp_path / "model.npz", out, "--mapping", s.write(tmp_path / "mine.yaml", text)]

    return command


def test_each_component_has_its_own_arrays_sizes_and_config(export, tmp_path, out):
    s.succeed(*export(), *SETTINGS)
    want = {
        "policy.weight": ARRAYS["actor/dense/kernel"].T,
        "value.weight": ARRAYS["critic/dense/kernel"].T,
        "scale": ARRAYS["temperature"],
    }
    positions = dict.fromkeys(["policy.positions", "value.positions"], np.arange(3, dtype=np.uint8))
    s.assert_same(s.load(out), want | positions)
    config = s.read_json(out / "config.json")
    assert (config["policy"]["outputs"], config["policy"]["activation"]) == (4, "relu")
    assert (config["value"]["outputs"], config["value"]["activation"]) == (1, "tanh")
    (tmp_path / "tower.yaml").unlink()
    s.succeed("verify", out, "--source", tmp_path / "model.npz")


def test_problems_come_at_once_and_name_the_nested_key(export):
    command = export(arrays=ARRAYS | {"other": s.normal(2), "actor/extra": s.normal(2)})
    s.fail(2, command, "--set policy.activation=relu", "--set value.activation", "takes other", "takes actor.extra")


def test_a_components_config_is_an_object(export):
    s.fail(2, [*export(), "--set", "policy=relu"], "policy must be a JSON object")


def test_a_misspelt_component_is_not_written_as_a_key(export):
    s.fail(2, [*export(), *SETTINGS, "--set", "polcy.activation=relu"], "polcy.activation leads into no object")


def test_shared_sizes_must_agree(export):
    command = export(arrays=ARRAYS | {"critic/dense/kernel": s.normal(5, 1)})
    s.fail(2, [*command, *SETTINGS], "features is 3 in .* and 5 in the features of critic")


def test_an_edit_of_a_component_outdates_the_export(export, tmp_path):
    s.succeed(*export(), *SETTINGS)
    s.succeed(*export(), *SETTINGS, "--skip-existing")
    s.write(tmp_path / "tower.yaml", TOWER.replace("to: weight", "to: kernel"))
    assert s.run(*export(), *SETTINGS, "--skip-existing").status != 0


def test_an_extension_changes_or_removes_a_component(export, out):
    text = "version: 1\nextends: whole.yaml\ncomponents: {actor: {to: pi.}, critic: null}\nignore: [critic]"
    s.succeed(*export(text), *SETTINGS[:2])
    assert sorted(s.load(out)) == ["pi.positions", "pi.weight", "scale"]


@pytest.mark.parametrize("name", ["siglip", "maxtext-gemma3-vision"])
def test_the_resolved_text_means_the_same(name, tmp_path):
    folder = next((s.DATA / "vision").glob(f"{name}-scanned"))
    source, config = next(folder.glob("checkpoint*")), folder / "config.json"
    copy = s.write(tmp_path / "copy.yaml", s.succeed("mapping", "show", name, "--resolved").stdout)
    want, got = (converters.plan(source, mapping=mapping, config=config) for mapping in (name, copy))
    assert (got.files, got.config, got.notices) == (want.files, want.config, want.notices)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("to: value.", "to: policy.", "policy.weight.* would be written twice"),
        ("mapping: tower.yaml, from: critic", "mapping: mine.yaml, from: critic", "extends itself"),
        ("mapping: tower.yaml, from: critic", "mapping: ../tower.yaml, from: critic", "within this mapping's folder"),
        ("mapping: tower.yaml, from: critic", "from: critic", "'critic' needs a `mapping`"),
        ("mapping: tower.yaml, from: critic", "mapping: {rules: 3}, from: critic", "rules: 3 is not of type"),
        ("{features: features}", "{features: width}", "'width' is not among the component's"),
    ],
)
def test_faulty_components(old, new, message, export):
    s.fail(2, [*export(WHOLE.replace(old, new)), *SETTINGS], message)


def test_a_layout_cannot_rename_two_tensors_alike(export):
    text = WHOLE.replace("features -> features}", "features -> features, tp: features}")
    text += "layouts: {dcp: {rename: {value.: policy.}}}"
    s.fail(2, [*export(text), *SETTINGS, "--tp", 3], "gives two tensors the same name")


def test_two_mappings_that_are_each_others_component(export, tmp_path):
    s.write(tmp_path / "other.yaml", "version: 1\ncomponents: {a: {mapping: mine.yaml}}")
    s.fail(2, export("version: 1\ncomponents: {a: {mapping: other.yaml}}"), "its own component")
