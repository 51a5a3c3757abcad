"""A dry run shows what would be done to each array, so that a wrong mapping is seen before it is used."""

import re

import support as s

import converters


def golden_plan(name, **options):
    return converters.plan(s.GOLDENS / name / "checkpoint", **s.golden_options(name), **options)


def entry(plan, tensors):
    """The lines that say where some tensors come from, and how."""
    lines = str(plan).splitlines()
    at = next(number for number, line in enumerate(lines) if line.startswith(f"  {tensors}  "))
    return [line.strip() for line in lines[at + 1 : at + 3]]


def test_a_transposed_square_matrix_differs_from_a_copied_one(tmp_path):
    source = s.save(tmp_path / "ckpt", dict.fromkeys("abc", s.normal(3, 3)))
    rules = "[{from: a, to: a, axes: i o -> o i}, {from: b, to: b, axes: i o -> i o}, {from: c, to: c}]"
    plan = converters.plan(source, mapping=s.write(tmp_path / "m.yaml", f"version: 1\nrules: {rules}"))
    assert [entry(plan, name)[1] for name in "abc"] == [
        "transposed: i o -> o i",
        "not transposed: i o -> i o",
        "copied",
    ]
    assert [each["transposed"] for each in plan.as_dict()["derivations"]] == [True, False, False]


def test_rope_order_and_scaling_are_shown_also_for_a_split():
    source, steps = entry(golden_plan("maxtext-llama3.1-scanned", tp=2), "model.layers.{0..3}.self_attn.q_proj.weight")
    assert source.endswith("query.kernel  [48, 4, 6, 12], layer = the position on axis 1")
    assert steps == "transposed: d h hd -> (h hd) d; RoPE pairs reordered along hd; multiplied by 3.4641"


def test_which_layers_come_from_which_array():
    gemma3, gemma2 = golden_plan("maxtext-gemma3-scanned"), golden_plan("maxtext-gemma2-scanned")
    assert "6 x the position on axis 1" in entry(gemma3, "model.layers.{0..11}.mlp.up_proj.weight")[0]
    assert "layers_remainder" in entry(gemma3, "model.layers.{12,13}.mlp.up_proj.weight")[0]
    assert re.search(r"layers\.\{1,3[0-9,]*\}\.mlp\.up_proj\.weight .*\n.*mlp_global", str(gemma2))
    assert "lm_head.weight is tied to model.embed_tokens.weight" in str(gemma2)
