"""What a mapping inherits from those that it extends, and what it does not."""

import numpy as np
import pytest
import support as s

import converters
from converters.mapping.language import catalog, files

GEMMA = "maxtext-gemma3-unscanned"
ONES = np.ones(4, np.float32)


@pytest.fixture
def export(tmp_path):
    """Writes the files, and exports the arrays with the last one."""

    def run(arrays, *texts, **options):
        for number, text in enumerate(texts):
            mapping = s.write(tmp_path / f"m{number}.yaml", f"version: 1\n{text}")
        source = s.save(tmp_path / f"ckpt{len(texts)}", arrays)
        run.report = converters.convert(source, tmp_path / "out", mapping=mapping, **options)
        # The copy in the manifest must mean the same as the files.
        converters.verify(tmp_path / "out", source=source)
        return {name: tensor.numpy() for name, tensor in s.load(tmp_path / "out").items()}

    return run


def first_elements(tensors):
    return {name: float(values.flat[0]) for name, values in tensors.items()}


@pytest.mark.parametrize(
    "rule",
    [
        "{from: probe.norm.scale, to: probe.layernorm.weight}",
        "{from: probe.*.scale, to: probe.layer*.weight}",
    ],
)
def test_a_familys_arithmetic_passes_over_an_added_tensor_and_says_so(rule, export, tmp_path):
    arrays = s.golden_weights(GEMMA) | {"probe.norm.scale": ONES}
    config = s.GOLDENS / GEMMA / "config.json"
    got = export(arrays, f"extends: maxtext-gemma3\nrules: [{rule}]", config=config)
    assert got.pop("probe.layernorm.weight").tolist() == [1] * 4
    assert any("probe.layernorm.weight: not adjusted" in notice for notice in export.report.notices)
    s.assert_same(got, s.exported(s.GOLDENS / GEMMA / "checkpoint", tmp_path / "usual", **s.golden_options(GEMMA)))


@pytest.mark.parametrize(
    "rule",
    [
        "{in: layer, from: ln.scale, to: input_layernorm.weight}",
        "{from: 'decoder.layers_{i}.ln.scale', to: 'model.layers.{i}.input_layernorm.weight'}",
        "{from: decoder.layers_*.ln.scale, to: model.layers.*.input_layernorm.weight}",
    ],
)
def test_a_familys_arithmetic_follows_its_tensor_to_another_rule(rule, export, tmp_path):
    arrays = {name.replace("pre_self_attention_norm", "ln"): v for name, v in s.golden_weights(GEMMA).items()}
    optional = "{in: layer, from: pre_self_attention_norm.scale, to: input_layernorm.weight, optional: unused}"
    rules = rule if "in: layer" in rule else f"{rule}, {optional}"
    got = export(arrays, f"extends: maxtext-gemma3\nrules: [{rules}]", config=s.GOLDENS / GEMMA / "config.json")
    s.assert_same(got, s.exported(s.GOLDENS / GEMMA / "checkpoint", tmp_path / "usual", **s.golden_options(GEMMA)))


FAMILY = "rules: [{from: a, to: a.norm}]\nadjust: [{to: '*.norm', add: 1}]"


@pytest.mark.parametrize(
    ("texts", "want"),
    [
        ([FAMILY, "extends: m0.yaml\nrules: [{from: b, to: b.norm}]"], {"a.norm": 2, "b.norm": 1}),
        ([FAMILY, "rules: [{from: b, to: b.norm}]", "extends: [m0.yaml, m1.yaml]"], {"a.norm": 2, "b.norm": 2}),
        ([FAMILY, "extends: m0.yaml\nrules: [{from: a, to: c.norm}]\nignore: [b]"], {"c.norm": 2}),
        ([FAMILY, "extends: m0.yaml\nrules: [{from: b, to: b.norm, adjust: {add: 5}}]"], {"a.norm": 2, "b.norm": 6}),
        (["adjust: [{to: b, add: 1}]", "extends: m0.yaml\nrules: [{from: '*', to: '*'}]"], {"a": 1, "b": 2}),
    ],
    ids=["added", "sibling", "renamed", "own", "a part with no rules"],
)
def test_how_far_an_adjustment_reaches(texts, want, export):
    assert first_elements(export({"a": ONES, "b": ONES}, *texts)) == want


RULE = "rules: [{from: a, to: t, adjust: {multiply: 3}}]"


@pytest.mark.parametrize(
    ("array", "rule", "value"),
    [
        ("a", "{from: a, to: t}", 3),
        ("b", "{from: b, to: t}", 3),
        ("a", "{from: a, to: t, adjust: {multiply: 3}}", 3),
        ("a", "{from: a, to: t, adjust: [{add: 1}, {multiply: 5}]}", 10),
        ("b", "{from: b, to: t, adjust: []}", 1),
    ],
)
def test_a_rule_keeps_the_adjust_of_the_one_it_stands_in_for_unless_it_has_its_own(array, rule, value, export):
    assert first_elements(export({array: ONES}, RULE, f"extends: m0.yaml\nrules: [{rule}]")) == {"t": value}


def test_a_fused_rule_inherits_the_adjust_of_each_of_its_tensors(export):
    family = "rules: [{from: q, to: q, adjust: {multiply: 3}}, {from: k, to: k}]"
    fused = "extends: m0.yaml\nwords: {w: [q, k]}\nrules: [{from: qk, to: '{w}', axes: (w n) -> n}]"
    assert first_elements(export({"qk": ONES}, family, fused)) == {"q": 3, "k": 1}


def test_alternatives_that_differ_in_adjust_are_not_guessed_between(export):
    family = "rules: [{from: a, to: t, adjust: {add: 1}}, {from: b, to: t}]"
    assert first_elements(export({"b": ONES}, family)) == {"t": 1}
    with pytest.raises(converters.MappingError, match="differ in `adjust`"):
        export({"c": ONES}, family, "extends: m0.yaml\nrules: [{from: c, to: t}]")


def test_a_rules_adjust_can_name_one_of_its_parts(export):
    rule = "{from: w, to: '{part}', axes: n -> n, parts: {n: {a: 1, b: 3}}, adjust: {to: %s, add: 1}}"
    assert first_elements(export({"w": ONES}, f"rules: [{rule % 'b'}]")) == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("layouts: {vlm: {scalars: {a: 1}}}", "'vlm' has no effect.*'vllm'"),
        ("optional: {haed: {present: {a: 1}}}", "'haed' has no effect.*'head'"),
        ("optional: {head: {drops: [pooler]}}", "'pooler' has no effect"),
        ("stacks: {layers: {places: [{from: blocks., axis: 0}]}}", "'layers' has no effect.*'layer'"),
        ("text: {sufix: x}", "'sufix' has no effect"),
        ("words: {gate_upp: [a, b]}", "'gate_upp' has no effect"),
        ("sizes: {heads: 4}", "'heads' has no effect"),
        ("ties: {lm_head.wieght: null}", "'lm_head.wieght' has no effect.*'lm_head.weight'"),
    ],
)
def test_a_name_that_leads_nowhere_is_pointed_out(text, notice, tmp_path, out):
    mapping = s.write(tmp_path / "m.yaml", f"version: 1\nextends: nnx-llama\n{text}")
    s.fail(0, ["orbax2hf", s.LLAMA_RUN, out, "--config", s.LLAMA_CONFIG, "--mapping", mapping], rf"m.yaml:3: {notice}")


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("parts: {n: {a: 1, b: 2}}", "parts: {n: {b: 2, a: 1}}", False),
        (
            "parts: {n: {a: 1}}, adjust: {add: 1, multiply: 2}",
            "parts: {n: {a: 1}}, adjust: {multiply: 2, add: 1}",
            False,
        ),
        ("parts: {n: {a: 1}}, adjust: {to: a, add: 1}", "adjust: {add: 1, to: a}, parts: {n: {a: 1}}", True),
    ],
)
def test_the_hash_sees_order_only_where_it_matters(first, second, is_same, tmp_path):
    def digests(keys):
        text = f"version: 1\nrules: [{{from: w, to: '{{part}}', axes: n -> n, {keys}}}]"
        spec = catalog.load(s.write(tmp_path / "m.yaml", text))
        return spec.digest, spec.own_digest

    assert [a == b for a, b in zip(digests(first), digests(second), strict=True)] == [is_same] * 2


@pytest.mark.parametrize("name", catalog.names())
def test_a_resolved_mapping_means_the_same(name, tmp_path):
    resolved = catalog.load(s.write(tmp_path / "m.yaml", catalog.resolved_text(name)))
    assert resolved.resolved | {"description": ""} == catalog.load(name).resolved | {"description": ""}
    assert not resolved.notices


@pytest.mark.parametrize("name", catalog.names())
def test_a_family_is_at_most_three_levels_deep(name):
    levels = {}
    for file in files.lineage(name):
        levels[file.reference] = 1 + max((levels[ancestor] for ancestor in file.ancestors), default=0)
    assert levels[name] <= 3
    assert all(str(part).startswith("parts/") for part in levels.keys() - {name})


QK_NORMS = """rules:
  - {in: layer, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight}
  - {in: layer, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight}
"""
GEMMA3_PLACES = "stacks: {layer: {places: [{from: 'decoder.layers_{layer}.'}]}}"


@pytest.mark.parametrize(
    ("golden", "text"),
    [
        ("maxtext-llama-scanned", "extends: [_maxtext-scaled-query, _maxtext-mlp, _llama]"),
        ("maxtext-qwen3-scanned-tied", "extends: [_maxtext-qwen3, _maxtext-mlp]"),
        (GEMMA, f"extends: [_maxtext-gemma, _maxtext-qk-norm, _gemma3]\n{GEMMA3_PLACES}"),
        (GEMMA, f"extends: [_maxtext-gemma, _gemma3]\n{GEMMA3_PLACES}\n{QK_NORMS}"),
        ("gemma2-flat", "extends: [_deepmind-gemma, _gemma2]"),
    ],
)
def test_the_older_names_of_the_parts_give_the_same_tensors(golden, text, tmp_path):
    source, options = s.GOLDENS / golden / "checkpoint", s.golden_options(golden)
    mapping = s.write(tmp_path / "m.yaml", f"version: 1\n{text}")
    got = s.exported(source, tmp_path / "old", **options | {"mapping": mapping})
    s.assert_same(got, s.exported(source, tmp_path / "new", **options))


def test_a_tie_can_be_written_under_both_names(export):
    embedding = s.normal(5, 3)
    text = "rules: [{from: e, to: embed.weight}]\nties: {head.weight: {same_as: embed.weight, write: true}}"
    s.assert_same(export({"e": embedding}, text), {"embed.weight": embedding, "head.weight": embedding})


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{}", {"model.embed_tokens.weight", "lm_head.weight"}),
        ("{tied: copy}", {"lm_head.weight"}),
        ("{join: {lm_head.weight: null}}", {"model.embed_tokens.weight"}),
        ("{join: {lm_head.weight: {from: [model.embed_tokens.weight], keep: false}}}", {"lm_head.weight"}),
    ],
)
def test_a_layout_says_under_which_names_it_wants_a_tied_tensor(layout, names, tmp_path):
    golden = "maxtext-qwen3-scanned-tied"
    mapping = s.write(tmp_path / "m.yaml", f"version: 1\nextends: maxtext-qwen3\nlayouts: {{dcp: {layout}}}")
    plan = converters.plan(s.GOLDENS / golden / "checkpoint", **s.golden_options(golden) | {"mapping": mapping}, tp=2)
    assert {tensor.name for tensor in plan.tensors} & {"model.embed_tokens.weight", "lm_head.weight"} == names


def test_nnx_llama_takes_the_scale_of_nnx_rms_norm(tmp_path, out):
    arrays = {name.replace("norm.weight", "norm.scale"): values for name, values in s.llama_arrays().items()}
    report = converters.convert(s.save(tmp_path / "ckpt", arrays), out, config=s.LLAMA_CONFIG)
    assert report.mapping == "nnx-llama"
    assert s.logit_error(out, s.LLAMA / "logits.npz") < 2e-5
