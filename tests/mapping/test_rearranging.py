"""Joined arrays, flipped axes, reordered parts, renumbered indices and constants, held to plain NumPy."""

import base64
import itertools
import zlib

import ml_dtypes
import numpy as np
import pytest
import support as s
import torch
from safetensors.numpy import load_file, save_file

import converters
from converters import engine
from converters.mapping.language import catalog


@pytest.fixture
def mapping(tmp_path):
    return lambda text: s.write(tmp_path / "mine.yaml", f"version: 1\n{text}")


@pytest.fixture
def export(tmp_path, mapping):
    """Every export must also pass `verify`, which has only the manifest's copy of the mapping."""

    def run(text, arrays, **options):
        source, file = s.save(tmp_path / "ckpt", arrays), mapping(text)
        tensors = s.exported(source, tmp_path / "out", mapping=file, **options)
        file.unlink()
        assert "equal byte for byte" in str(converters.verify(tmp_path / "out", source=source))
        return tensors

    return run


def rule(keys, axes="in out -> out in"):
    return f"rules:\n  - {{from: w, to: t, axes: {axes}, {keys}}}\n"


def pack(values):
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


def gates(values, order, axis=0):
    parts = np.split(values, len(order), axis)
    return np.concatenate([parts[position] for position in order], axis)


# Joining

QKV = """
sizes: {h: null, g: null}
rules:
  - {from: "block_{i}.{part}", to: "blocks.{i}.qkv", axes: d n hd -> (n hd) d, join: {n: {q: h, k: g, v: g}}}
"""


def qkv_arrays():
    heads = {"q": 4, "k": 2, "v": 2}
    names = itertools.product(range(2), heads)
    return {f"block_{i}.{part}": s.normal(5, heads[part], 3, seed=seed) for seed, (i, part) in enumerate(names)}


def test_unequal_arrays_are_joined_in_the_order_written(export):
    arrays = qkv_arrays()
    joined = [np.concatenate([arrays[f"block_{i}.{part}"] for part in "qkv"], 1) for i in range(2)]
    s.assert_same(export(QKV, arrays), {f"blocks.{i}.qkv": joined[i].reshape(5, -1).T for i in range(2)})


def test_a_join_on_an_inner_axis_interleaves(export):
    a, b = s.normal(4, 2, 5), s.normal(4, 3, 5)
    text = "rules: [{from: '{part}', to: t, axes: h n d -> d (h n), join: {n: {a: 2, b: 3}}}]"
    s.assert_same(export(text, {"a": a, "b": b}), {"t": np.concatenate([a, b], 1).reshape(20, 5).T})


def test_each_part_may_have_a_rule_of_its_own(export):
    first, second = s.normal(5, 2), s.normal(3, 5)
    text = """
rules:
  - {from: second, to: t, axes: out in -> out in, join: {out: {a: 2, b: 3}}, part: b, flip: out}
  - {from: first, to: t, axes: in out -> out in, join: {out: {a: 2, b: 3}}, part: a, adjust: {multiply: 2}}
"""
    s.assert_same(export(text, {"first": first, "second": second}), {"t": np.concatenate([2 * first.T, second[::-1]])})


def test_stacked_layers_are_joined_one_by_one(export):
    a, b = s.normal(3, 4, 2), s.normal(3, 4, 5)
    text = "rules: [{from: '{part}', to: 't.{layer}', axes: layer in out -> out in, join: {out: {a: 2, b: 5}}}]"
    s.assert_same(export(text, {"a": a, "b": b}), {f"t.{i}": np.concatenate([a[i].T, b[i].T]) for i in range(3)})


@pytest.mark.parametrize(("axes", "dim"), [("in out -> out in", 0), ("in out -> in out", 1)])
def test_fill_gives_the_parts_that_no_array_has(export, axes, dim):
    w = s.normal(4, 3)
    got = export(rule("join: {out: {r: 2, z: 3, n: 1}}, part: z, fill: {r: 0, n: -1.5}", axes), {"w": w}, dtype="fp16")
    want = np.concatenate([np.zeros((4, 2)), w, np.full((4, 1), -1.5)], 1).astype(np.float16)
    s.assert_same(got, {"t": want if dim else want.T})


def test_arrays_of_two_dtypes_are_joined_by_a_cast(export):
    arrays = {"a": s.normal(2), "b": s.normal(3).astype(np.float16)}
    text = "rules: [{from: '{part}', to: t, axes: n -> n, join: {n: {a: 2, b: 3}}}]"
    s.assert_same(export(text, arrays, dtype="fp32"), {"t": np.concatenate(list(arrays.values()))})


# Reordering


@pytest.mark.parametrize(("axes", "transposes"), [("in (g h) -> (g h) in", True), ("in (g h) -> in (g h)", False)])
def test_parts_are_reordered(export, axes, transposes):
    w = s.normal(5, 12)
    want = gates(w, [2, 0, 3, 1], axis=1)
    got = export(rule("reorder: {g: a b c d -> c a d b}", axes), {"w": w})
    s.assert_same(got, {"t": want.T if transposes else want})


def test_one_part_is_adjusted_by_its_name(export):
    w = s.normal(12)
    i, g, f, o = np.split(w, 4)
    text = rule(
        "reorder: {gate: i g f o -> i f g o}, adjust: [{add: 1, part: f}, {multiply: 2}]", "(gate h) -> (gate h)"
    )
    s.assert_same(export(text, {"w": w}), {"t": 2 * np.concatenate([i, f + 1, g, o])})


def test_an_array_is_cut_and_each_piece_reordered(export):
    w = s.normal(7, 6)
    text = """
rules:
  - {from: w, to: "{part}", axes: in (g h) -> (g h) in, parts: {in: {ih: 5, hh: 2}}, reorder: {g: z r n -> r z n}}
"""
    want = gates(w.T, [1, 0, 2])
    s.assert_same(export(text, {"w": w}), {"ih": want[:, :5], "hh": want[:, 5:]})


def test_a_size_holds_for_its_rule_alone(export):
    a, b = s.normal(12), s.normal(12, seed=1)
    text = """
rules:
  - {from: a, to: a, axes: (x y) -> y x, sizes: {x: 3}}
  - {from: b, to: b, axes: (x y) -> y x, sizes: {x: 2}}
"""
    s.assert_same(export(text, {"a": a, "b": b}), {"a": a.reshape(3, 4).T, "b": b.reshape(2, 6).T})


# Flipping


@pytest.mark.parametrize("flipped", ["h", "w", "h, w", "in", "out", "h, w, in, out"])
def test_axes_are_flipped(export, flipped):
    w = s.normal(3, 2, 5, 4)
    dims = [["h", "w", "in", "out"].index(axis) for axis in flipped.split(", ")]
    got = export(rule(f"flip: [{flipped}]", "h w in out -> in out (h w)"), {"w": w})
    s.assert_same(got, {"t": np.flip(w, dims).transpose(2, 3, 0, 1).reshape(5, 4, 6)})


def test_a_flipped_axis_is_cut_into_parts_first(export):
    w = s.normal(5)
    text = "rules: [{from: w, to: '{part}', axes: n -> n, parts: {n: {a: 2, b: 3}}, flip: n}]"
    s.assert_same(export(text, {"w": w}), {"a": w[:2][::-1], "b": w[2:][::-1]})


@pytest.mark.parametrize("tiles", [40_000_000, 1_500_000], ids=["in memory", "through scratch"])
@pytest.mark.parametrize("axes", ["k in out -> out in k", "k in out -> k in out", "k in out -> in (k out)"])
def test_a_large_sharded_array_is_flipped_and_cast(tmp_path, mapping, monkeypatch, axes, tiles):
    """The budget is cut down, so that the array is many tasks and tiles."""
    budgets = []

    def small_budget(*_):
        budgets.append(engine.Budget(workers=2, block=100_000, streams=20_000_000, tiles=tiles))
        return budgets[-1]

    monkeypatch.setattr(engine.Budget, "of", small_budget)
    w = s.normal(3, 602, 700)
    source = s.save(tmp_path / "ckpt", {"w": s.shard(w, None, "x", "y", x=2, y=4)})
    converters.convert(source, tmp_path / "out", mapping=mapping(rule("flip: [k, in, out]", axes)), dtype="bf16")
    want = np.flip(w).astype(ml_dtypes.bfloat16).astype(np.float32)
    forms = {"out in k": want.T, "k in out": want, "in (k out)": want.swapaxes(0, 1).reshape(602, -1)}
    assert budgets
    s.assert_same({"t": s.load(tmp_path / "out")["t"].float()}, {"t": forms[axes.partition("-> ")[2]]})


SPLITS = {
    "the flipped axis": (rule("flip: out, tp: out"), lambda w: w.T[::-1], 0),
    "beside the flipped axis": (rule("flip: in, tp: out"), lambda w: w.T[:, ::-1], 0),
    "around the flipped axis": (
        rule("flip: b, sizes: {a: 4}, tp: a", "in (a b) -> (a b) in"),
        lambda w: w.T.reshape(4, 3, 6)[:, ::-1].reshape(12, 6),
        0,
    ),
    "the reordered axis": (
        rule("reorder: {g: a b c d -> d a b c}, tp: g", "in (g h) -> (g h) in"),
        lambda w: gates(w.T, [3, 0, 1, 2]),
        0,
    ),
}


@pytest.mark.parametrize("split", SPLITS)
def test_ranks_divide_the_tensor_as_it_is_written(tmp_path, mapping, out, split):
    text, transform, dim = SPLITS[split]
    w = s.normal(6, 12)
    source = s.save(tmp_path / "ckpt", {"w": s.shard(w, None, "x", x=4)})
    constant = f"constants: [{{to: c, shape: [4], packed: {pack(s.normal(4))}}}, {{to: one, value: 1}}]"
    converters.convert(source, out, mapping=mapping(text + constant), tp=2)
    ranks = [load_file(file) for file in sorted(out.glob("*.safetensors"))]
    for rank, want in zip(ranks, np.split(transform(w), 2, dim), strict=True):
        s.assert_same({"t": rank["t"]}, {"t": want})
    s.assert_same({"c": ranks[0]["c"]}, {"c": s.normal(4)})
    assert "equal byte for byte" in str(converters.verify(out, source=source))


def test_a_flipped_axis_is_split_as_it_was_sharded(tmp_path, mapping, out):
    w = s.normal(6, 12)
    source = s.save(tmp_path / "ckpt", {"w": s.shard(w, None, "x", x=4)})
    text = rule("flip: out") + f"constants: [{{to: c, shape: [4], packed: {pack(s.normal(4))}}}]"
    converters.convert(source, out, mapping=mapping(text), tp=2, tp_axis="x")
    shares = [load_file(file)["t"] for file in sorted(out.glob("*.safetensors"))]
    np.testing.assert_array_equal(shares, np.split(w.T[::-1], 2))


# Numbering


@pytest.mark.parametrize(
    ("texts", "names"), [("[0, 2, 4]", ["0", "2", "4"]), ("{2: head, 0: stem, 1: body.0}", ["stem", "body.0", "head"])]
)
def test_numbers_in_names_are_replaced(export, texts, names):
    arrays = {f"Dense_{i}.w": s.normal(3, seed=i) for i in range(3)}
    text = f"numbering: {{i: {texts}}}\nrules: [{{from: 'Dense_{{i}}.w', to: 'net.{{i}}.weight'}}]"
    s.assert_same(export(text, arrays), {f"net.{name}.weight": arrays[f"Dense_{i}.w"] for i, name in enumerate(names)})


def test_rules_share_out_the_numbers(export):
    arrays = {f"Dense_{i}": s.normal(3, seed=i) for i in (1, 2, 10, 11)}
    text = """
numbering: {i: {1: 0, 10: 1}, j: {2: 0, 11: 1}}
rules: [{from: 'Dense_{i}', to: 'up.{i}'}, {from: 'Dense_{j}', to: 'down.{j}'}]
"""
    s.assert_same(export(text, arrays), dict(zip(["up.0", "down.0", "up.1", "down.1"], arrays.values(), strict=True)))


@pytest.mark.parametrize("sizes", ["", "sizes: {i: null}\n"])
def test_the_rows_of_a_stacked_array_are_renumbered(export, sizes):
    w = s.normal(3, 4)
    text = sizes + "numbering: {i: [1, 3, 5]}\nrules: [{from: w, to: 'net.{i}', axes: i d -> d}]"
    s.assert_same(export(text, {"w": w}), {"net.1": w[0], "net.3": w[1], "net.5": w[2]})


# Constants

COPY = "rules: [{from: '**', to: '**'}]\n"


@pytest.mark.parametrize("dtype", [None, "fp16"])
def test_constants_are_written_and_only_floats_are_cast(export, dtype):
    mask, table = np.tri(5, dtype=bool), s.normal(2, 3)
    text = f"""{COPY}
constants:
  - {{to: [first, second], shape: [2, 2], value: -0.5}}
  - {{to: count, dtype: int64, value: 7}}
  - {{to: mask, shape: [5, 5], dtype: bool, packed: {pack(mask)}}}
  - {{to: table, shape: [2, 3], packed: {pack(table)}}}
  - {{to: scalar, packed: {pack(np.float32(3))}}}
  - {{to: empty, shape: [0, 3], value: 0}}
"""
    floats = {"w": s.normal(2), "table": table, "scalar": np.array(3), "empty": np.zeros((0, 3))}
    floats |= dict.fromkeys(["first", "second"], np.full((2, 2), -0.5))
    want = {name: values.astype(np.float16 if dtype else np.float32) for name, values in floats.items()}
    s.assert_same(export(text, {"w": s.normal(2)}, dtype=dtype), want | {"count": np.array(7), "mask": mask})


def test_batch_norms_load_strictly_with_a_counter_beside_each(export):
    norms = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Sequential(torch.nn.BatchNorm1d(3)))
    names = [name for name in norms.state_dict() if "batches" not in name]
    text = COPY + "constants: [{to: '**.num_batches_tracked', beside: '**.running_mean', dtype: int64, value: 0}]"
    got = export(text, {name: s.normal(3) for name in names})
    assert got.keys() == norms.state_dict().keys()
    s.assert_same({"count": got["1.0.num_batches_tracked"]}, {"count": np.array(0)})


def test_a_mapping_adds_to_the_constants_that_it_extends(export, tmp_path):
    s.write(tmp_path / "base.yaml", f"version: 1\n{COPY}constants: [{{to: one, value: 1}}]")
    got = export("extends: [base.yaml]\nconstants: [{to: two, value: 2}]", {"w": s.normal(2)})
    assert (got["one"], got["two"]) == (1, 2)


# All of them together

EVERYTHING = f"""
numbering: {{i: [0, 2]}}
rules:
  - {{from: "d_{{i}}", to: "net.{{i}}", axes: (a b) -> (b a), sizes: {{a: 2}}, flip: [a]}}
  - {{from: gates, to: cell, axes: (g h) -> (g h), reorder: {{g: z r n -> r z n}}, adjust: {{add: 1, part: z}}}}
  - {{from: "{{part}}", to: joined, axes: n -> n, join: {{n: {{q: 6, k: 6, v: 2}}}}, fill: {{v: 0}}}}
constants:
  - {{to: ones, shape: [2], value: 1}}
  - {{to: table, shape: [3], packed: {pack(s.normal(3))}}}
  - {{to: "count.{{i}}", beside: "net.{{i}}", dtype: int64, value: 5}}
"""
ITS_ARRAYS = {name: s.normal(6, seed=seed) for seed, name in enumerate(["d_0", "d_1", "gates", "q", "k"])}
CHANGES = {
    "numbering": ("[0, 2]", "[2, 0]"),
    "sizes": ("{a: 2}", "{a: 3}"),
    "flip": ("[a]", "[b]"),
    "reorder": ("r z n", "n r z"),
    "adjusted part": ("part: z", "part: r"),
    "order of a join": ("q: 6, k: 6", "k: 6, q: 6"),
    "fill": ("{v: 0}", "{v: 1}"),
    "value": ("value: 1", "value: 2"),
    "packed": (pack(s.normal(3)), pack(s.normal(3, seed=1))),
    "beside": ('net.{i}", dtype', 'other.{i}", dtype'),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return s.save(tmp_path_factory.mktemp("everything") / "ckpt", ITS_ARRAYS)


@pytest.mark.parametrize("key", CHANGES)
def test_a_change_to_any_key_makes_another_export(mapping, source, out, key):
    first = catalog.load(mapping(EVERYTHING)).digest
    converters.convert(source, out, mapping=mapping(EVERYTHING))
    assert converters.convert(source, out, mapping=mapping(EVERYTHING), skip_existing=True).skipped
    before = s.contents(out)["model.safetensors"]

    changed = mapping(EVERYTHING.replace(*CHANGES[key]))
    assert catalog.load(changed).digest != first
    assert not converters.convert(source, out, mapping=changed, skip_existing=True, overwrite=True).skipped
    assert s.contents(out)["model.safetensors"] != before


@pytest.mark.parametrize("name", ["net.2", "cell", "joined", "ones", "table", "count.2"])
def test_verify_names_a_damaged_tensor(mapping, source, out, name):
    converters.convert(source, out, mapping=mapping(EVERYTHING))
    file, values = out / "model.safetensors", s.load(out)[name].numpy().tobytes()
    data = bytearray(file.read_bytes())
    data[data.rindex(values) + len(values) - 1] ^= 1
    file.write_bytes(data)
    s.fail(1, ["verify", out, "--source", source], name)


def test_the_resolved_text_and_a_pytorch_file_give_the_same(mapping, source, tmp_path):
    want = s.exported(source, tmp_path / "first", mapping=mapping(EVERYTHING))
    resolved = s.write(tmp_path / "resolved.yaml", converters.show_mapping(mapping(EVERYTHING), resolved=True))
    converters.convert(source, tmp_path / "second", mapping=resolved, format="pytorch")
    s.assert_same(torch.load(tmp_path / "second/pytorch_model.bin", weights_only=True), want)


def test_a_dry_run_says_what_is_done(mapping, source):
    text = str(converters.plan(source, mapping=mapping(EVERYTHING)))
    assert not [word for word in ("flip", "z r n -> r z n", "join", "constant") if word not in text]


# Backwards

W = s.normal(4, 6)
REVERSIBLE = {
    "flip": (rule("flip: [in, out]"), {"t": np.flip(W).T}, {"w": W}),
    "reorder": (
        rule("reorder: {g: a b c -> c a b}, adjust: {multiply: 2, part: c}", "in (g h) -> (g h) in"),
        {"t": np.concatenate([2 * W.T[4:], W.T[:4]])},
        {"w": W},
    ),
    "sizes": (rule("sizes: {a: 2}", "in (a b) -> in (b a)"), {"t": W[:, [0, 3, 1, 4, 2, 5]]}, {"w": W}),
    "numbering": (
        "sizes: {i: 2}\nnumbering: {i: [2, 0]}\nrules: [{from: 'w_{i}', to: 't.{i}', axes: n -> n}]",
        {"t.2": W[0], "t.0": W[1]},
        {"w_0": W[0], "w_1": W[1]},
    ),
    "numbering of rows": (
        "sizes: {i: 2}\nnumbering: {i: [1, 0]}\nrules: [{from: w, to: 't.{i}', axes: i n -> n}]",
        {"t.1": W[0], "t.0": W[1]},
        {"w": W[:2]},
    ),
}


@pytest.fixture
def backwards(tmp_path, mapping, out):
    """The command that runs a mapping backwards on a model with these tensors."""

    def command(text, tensors):
        model = s.write(tmp_path / "model/config.json", {}).parent
        save_file({name: values.copy() for name, values in tensors.items()}, model / "model.safetensors")
        return ["hf2orbax", model, out, "--mapping", mapping(f"reverse: {{prefix: ''}}\n{text}")]

    return command


@pytest.mark.parametrize("key", REVERSIBLE)
def test_hf2orbax_gives_the_arrays_back(backwards, out, key):
    text, tensors, arrays = REVERSIBLE[key]
    s.succeed(*backwards(text, tensors))
    s.assert_same(s.restore(out), arrays)


@pytest.mark.parametrize("values", ["value: 1", f"packed: {pack(W[0])}"], ids=["value", "packed"])
def test_hf2orbax_drops_a_constant_only_when_told_to(backwards, out, values):
    command = backwards(rule("") + f"constants: [{{to: mask, shape: [6], {values}}}]", {"t": W.T, "mask": W[1]})
    s.fail(2, command, "mask.*--ignore")
    assert not out.exists()
    s.succeed(*command, "--ignore", "mask")
    s.assert_same(s.restore(out), {"w": W})


def test_hf2orbax_cuts_a_joined_tensor_and_joins_parts(backwards, out):
    rules = """
sizes: {m: 4, n: 2}
rules:
  - {from: "{part}", to: joined, axes: in out -> out in, join: {out: {a: m, b: n}}}
  - {from: fused, to: "{part}_part", axes: in out -> out in, parts: {out: {c: n, d: m}}}
"""
    s.succeed(*backwards(rules, {"joined": W.T, "c_part": W.T[:2], "d_part": W.T[2:]}))
    s.assert_same(s.restore(out), {"a": W[:, :4], "b": W[:, 4:], "fused": W})


def test_hf2orbax_refuses_a_join_with_a_fill(backwards, out):
    s.fail(2, backwards(rule("join: {out: {a: 4, b: 2}}, part: a, fill: {b: 0}"), {"t": W.T}), "cannot be reversed")
    assert not out.exists()


# Mistakes


def joining(keys, source="{part}", axes="n -> n"):
    return f"  - {{from: '{source}', to: t, axes: {axes}, {keys}}}\n"


def constant(keys):
    return f"{COPY}constants: [{{{keys}}}]"


AB = "join: {n: {a: 2, b: 3}}"
MISTAKES = {
    "no part": ("w", rule("join: {out: {a: 6}}"), "needs {part} in `from`"),
    "unknown part": ("w", rule("join: {out: {a: 6}}, part: b"), "no part 'b'"),
    "unknown fill": ("w", rule("join: {out: {a: 6}}, part: a, fill: {b: 0}"), "no part 'b'"),
    "filled twice": ("w", rule("join: {out: {a: 6}}, part: a, fill: {a: 0}"), "both from this rule and from `fill`"),
    "only fills": ("ab", "rules:\n" + joining(AB + ", fill: {a: 0, b: 0}"), "every part"),
    "fill without join": ("w", rule("fill: {a: 0}"), "join"),
    "unknown joined axis": ("w", rule("join: {x: {a: 6}}, part: a"), "`join` names 'x'"),
    "unknown length": ("w", rule("join: {out: {a: d}}, part: a"), "'d' is not among"),
    "wrong length": ("ab", "rules:\n" + joining("join: {n: {a: 3, b: 2}}"), r"a \[2\] needs"),
    "missing part": ("ab", "rules:\n" + joining("join: {n: {a: 2, b: 3, c: 1}}"), r"\bc\b|made of 3 arrays, but 2"),
    "length that nothing shows": (
        "w",
        "sizes: {d: null}\n" + rule("join: {out: {a: 6, b: d}}, part: a, fill: {b: 0}"),
        "d.*`sizes`",
    ),
    "rules disagree": (
        "ab",
        "rules:\n" + joining(AB + ", part: a", "a") + joining("join: {n: {b: 3, a: 2}}, part: b", "b"),
        "collide|disagree",
    ),
    "rules overlap": (
        "ab",
        "rules:\n"
        + joining("join: {n: {a: 2, b: 3, c: 0}}, part: a, fill: {c: 0}", "a")
        + joining("join: {n: {a: 1, b: 3, c: 1}}, part: b", "b"),
        "collide|disagree",
    ),
    "dtypes differ": ("halves", "rules:\n" + joining(AB), "dtype.*--dtype"),
    "fill that integers cannot hold": (
        "integers",
        rule("join: {n: {a: 3, b: 1}}, part: a, fill: {b: 0.5}", "n -> n"),
        "0.5, which int32 cannot hold",
    ),
    "fill that a half cannot hold": (
        "half",
        rule("join: {n: {a: 3, b: 1}}, part: a, fill: {b: 1e+6}", "n -> n"),
        "float16 cannot hold",
    ),
    "split join": ("w", rule("join: {out: {a: 6}}, part: a, tp: out"), "ranks cannot divide"),
    "inner fill": ("w", rule("join: {out: {a: 6, b: 1}}, part: a, fill: {b: 0}", "in out -> (in out)"), "outermost"),
    "no arrow": ("w", rule("reorder: {out: a b}"), "same names once on either side"),
    "other names": ("w", rule("reorder: {out: a b -> a c}"), "same names once on either side"),
    "uneven gates": ("w", rule("reorder: {g: a b c d -> d c b a}", "in (g h) -> in (g h)"), r"w \[4, 6\] needs"),
    "reorder and flip": ("w", rule("reorder: {in: a b c d -> d c b a}, flip: in"), "cannot also be"),
    "reorder against sizes": ("w", rule("reorder: {g: a b -> b a}, sizes: {g: 3}", "in (g h) -> in (g h)"), "`sizes`"),
    "unknown gate": ("w", rule("reorder: {in: a b c d -> d c b a}, adjust: {add: 1, part: f}"), "the part 'f'"),
    "gate without reorder": ("w", rule("adjust: {add: 1, part: f}"), "the part 'f'"),
    "unknown flipped axis": ("w", rule("flip: x"), "`flip` names 'x'"),
    "flip without axes": ("w", "rules: [{from: w, to: t, flip: x}]", "`flip` names 'x'"),
    "size that does not fit": ("w", rule("sizes: {in: 5}"), r"w \[4, 6\] needs"),
    "size of no axis": ("w", rule("sizes: {x: 5}"), "`sizes` names 'x'"),
    "number past the size": (
        "gap",
        "rules: [{from: 'w_{i}', to: t, axes: a b -> i a b, sizes: {i: 2}}]",
        "w_5 is number 5 along i",
    ),
    "too few numbers": ("w", "numbering: {i: [0]}\nrules: [{from: w, to: 't.{i}', axes: i d -> d}]", "i = 1 is called"),
    "unlisted number": ("numbered", "numbering: {i: [0]}\nrules: [{from: 'w_{i}', to: 't.{i}'}]", "w_1"),
    "one name twice": ("numbered", "numbering: {i: [3, 3]}\nrules: [{from: 'w_{i}', to: 't.{i}'}]", "collide"),
    "no value": ("w", constant("to: c"), "value"),
    "two values": ("w", constant(f"to: c, value: 0, packed: {pack(W[0, 0])}"), "either"),
    "taken name": ("w", constant("to: w, value: 0"), "something else gives it too"),
    "unknown dtype": ("w", constant("to: c, value: 0, dtype: real"), "real"),
    "dtype that no file holds": ("w", constant("to: c, value: 0, dtype: object"), "object"),
    "value out of range": ("w", constant("to: c, value: 300, dtype: uint8"), "uint8 cannot hold"),
    "index from nowhere": ("w", constant("to: 'c.{i}', value: 0"), "`beside`"),
    "too large": ("w", constant("to: c, value: 0, shape: [64000001]"), "limit of 256"),
    "not base64": ("w", constant("to: c, packed: abcde"), "`packed`"),
    "not zlib": ("w", constant("to: c, packed: abcd"), "`packed`"),
    "too few elements": ("w", constant(f"to: c, shape: [3], packed: {pack(s.normal(2))}"), "`packed`"),
    "too many elements": ("w", constant(f"to: c, shape: [3], packed: {pack(s.normal(4))}"), "`packed`"),
    "cut short": ("w", constant(f"to: c, shape: [3], packed: {pack(s.normal(3))[:-4]}"), "`packed`"),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    trees = {
        "w": {"w": W},
        "ab": {"a": s.normal(2), "b": s.normal(3)},
        "halves": {"a": s.normal(2), "b": s.normal(3).astype(np.float16)},
        "half": {"w": s.normal(3).astype(np.float16)},
        "integers": {"w": np.arange(3, dtype=np.int32)},
        "numbered": {"w_0": W, "w_1": W},
        "gap": {"w_0": W, "w_5": W},
    }
    folder = tmp_path_factory.mktemp("sources")
    return {name: s.save(folder / name, arrays) for name, arrays in trees.items()}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_dry_run_names_a_mistake(sources, mapping, out, mistake):
    source, text, message = MISTAKES[mistake]
    s.fail(2, ["export", sources[source], out, "--mapping", mapping(text), "--dry-run"], message)


@pytest.mark.parametrize("values", ["value: 1e+6", f"packed: {pack(np.float32(1e6))}"])
def test_a_constant_that_overflows_in_a_cast_is_refused(sources, mapping, out, values):
    file = mapping(constant(f"to: c, {values}"))
    s.fail(2, ["export", sources["w"], out, "--mapping", file, "--dtype", "fp16"], "float16 cannot hold|overflows")
    assert not out.exists()
