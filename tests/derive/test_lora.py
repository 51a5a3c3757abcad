"""Merging LoRA factors: the arithmetic, what is refused, and how it goes with the other options."""

import itertools
import shutil

import ml_dtypes
import numpy as np
import peft
import pytest
import torch
from support import (
    DATA,
    LLAMA_CONFIG,
    assert_same,
    contents,
    error,
    exported,
    fail,
    llama_arrays,
    load,
    normal,
    read_json,
    save,
    shard,
    succeed,
    write,
)

import converters

KERNEL, A, B = normal(12, 20), normal(12, 3), normal(3, 20)
FACTORS = {"fc.kernel_lora_a": A, "fc.kernel_lora_b": B}
WEIGHTS = {"fc.kernel": KERNEL, "fc.bias": normal(20)}
MERGE = ["--lora", "merge", "--lora-alpha", 6]
ADAPTER = ["--lora", "adapter", "--lora-alpha", 6]


def under(key, arrays):
    return {f"{key}.{name}": array for name, array in arrays.items()}


def save_step(run, step, arrays, metadata=None):
    import orbax.checkpoint as ocp
    from flax.traverse_util import unflatten_dict

    with ocp.CheckpointManager(run) as manager:
        items = ocp.args.Composite(items=ocp.args.StandardSave(unflatten_dict(arrays, sep=".")))
        manager.save(step, args=items, custom_metadata=metadata)
    return run


@pytest.mark.parametrize(
    ("name", "shape", "a", "b", "product"),
    [
        ("attn.q_einsum.w", (4, 4, 4), (4, 3), (3, 4, 4), "dr,rhk->hdk"),
        ("attn.kv_einsum.w", (2, 3, 6, 6), (6, 3), (3, 2, 3, 6), "dr,rchk->chdk"),
        ("attn.q_einsum.w", (3, 4, 6, 5), (3, 6, 3), (3, 3, 4, 5), "ldr,lrhk->lhdk"),
        ("attn.attn_vec_einsum.w", (4, 4, 4), (4, 4, 2), (2, 4), "hkr,rd->hkd"),
        ("mlp.gating_einsum", (2, 7, 5), (5, 1), (1, 2, 7), "dr,rcf->cfd"),
        ("mlp.wi.kernel", (6, 3, 5), (6, 3, 3), (3, 3, 5), "dlr,rlf->dlf"),
        ("mlp.wi.kernel", (6, 2, 4, 5), (6, 2, 4, 3), (3, 2, 4, 5), "dlcr,rlcf->dlcf"),
        ("experts.w", (4, 6, 5), (4, 6, 2), (2, 5), "edr,rf->edf"),
    ],
)
def test_the_input_axis_may_lie_anywhere(name, shape, a, b, product, tmp_path):
    weight, a, b = normal(*shape), normal(*a, seed=1), normal(*b, seed=2)
    source = save(tmp_path / "in", {name: weight, f"{name}_lora_a": a, f"{name}_lora_b": b})
    mapping = tmp_path / "copy.yaml"
    mapping.write_text('version: 1\ngeneric: true\nrules: [{from: "**", to: "**"}]')
    got = exported(source, tmp_path / "out", mapping=mapping, lora="merge", lora_scale=0.5)
    assert error(got[name], weight + 0.5 * np.einsum(product, a, b)) < 1e-6


def test_a_square_weight_whose_input_axis_nothing_shows_is_refused(tmp_path):
    source = save(tmp_path / "in", {"m.w": normal(5, 5), "m.w_lora_a": normal(5, 2), "m.w_lora_b": normal(2, 5)})
    fail(2, ["export", source, tmp_path / "out", *MERGE], r"m\.w is \[5, 5\].*which axis")


def test_a_merge_rounds_once_and_keeps_the_weights_dtype(tmp_path):
    kernel = KERNEL.astype(ml_dtypes.bfloat16)
    source = save(tmp_path / "in", {"fc.kernel": kernel, **FACTORS})
    exact = exported(source, tmp_path / "exact", lora="merge", lora_alpha=6, dtype="fp32")["fc.weight"]
    assert error(exact, (kernel.astype(np.float64) + 2 * A.astype(np.float64) @ B).T) < 1e-6
    succeed("export", source, tmp_path / "out", *MERGE)
    assert torch.equal(load(tmp_path / "out")["fc.weight"], torch.tensor(exact).bfloat16())


def test_the_bytes_do_not_depend_on_workers_or_memory(tmp_path):
    kernel, a, b = normal(1500, 2, 2000), normal(1500, 2, 16), normal(16, 2, 2000)
    arrays = {"m.kernel": shard(kernel, "x", None, "y", x=2, y=2), "m.kernel_lora_a": a, "m.kernel_lora_b": b}
    source = save(tmp_path / "in", arrays)
    options = {"lora": "merge", "lora_scale": 1}
    one = exported(source, tmp_path / "one", workers=1, max_memory="160MB", **options)
    assert_same(exported(source, tmp_path / "many", workers=5, **options), one)
    assert error(one["m.weight"], (kernel + np.einsum("dlr,rlf->dlf", a, b)).T) < 1e-5


def test_factors_stop_an_export_without_lora_unless_they_are_named(tmp_path):
    source = save(tmp_path / "in", WEIGHTS | FACTORS)
    fail(2, ["export", source, tmp_path / "out"], "--lora merge", "--lora adapter")
    assert_same(exported(source, tmp_path / "base", ignore="*lora*"), {"fc.weight": KERNEL.T, "fc.bias": normal(20)})
    mapping = tmp_path / "own.yaml"
    mapping.write_text(
        "version: 1\nextends: flax\nrules:\n"
        "- {from: fc.kernel_lora_a, to: fc.down}\n- {from: fc.kernel_lora_b, to: fc.up}"
    )
    assert exported(source, tmp_path / "own", mapping=mapping).keys() == {"fc.weight", "fc.bias", "fc.down", "fc.up"}


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        (WEIGHTS, MERGE, "no LoRA factors"),
        (WEIGHTS | FACTORS, ["--lora", "merge"], "--lora-alpha"),
        (WEIGHTS | {"fc.kernel_lora_a": A}, MERGE, "kernel_lora_a.*not a pair"),
        (WEIGHTS | FACTORS, [*MERGE, "--ignore", "*lora_b"], "kernel_lora_a.*not a pair"),
        (WEIGHTS | FACTORS | {"q.lora_a.kernel": A, "q.lora_b.kernel": B}, MERGE, r"q\.lora_.*not a pair"),
        (WEIGHTS | FACTORS | {"fc.lora_a": A, "fc.lora_b": B}, MERGE, "two pairs"),
        (WEIGHTS | FACTORS | {"fc.kernel": KERNEL[:6]}, MERGE, r"fc\.kernel is \[6, 20\]"),
        (WEIGHTS | FACTORS | {"g.kernel_lora_a": A, "g.kernel_lora_b": B}, MERGE, r"there is no g\.kernel"),
        (FACTORS, MERGE, "--base"),
        (FACTORS, [], r"without their weights.*--base.*--lora adapter\.$"),
        (under("frozen", WEIGHTS) | under("lora", FACTORS), [], r"--ignore '\*lora\*'"),
        ({"embedding": KERNEL.T, "embedding_lora_a": A, "embedding_lora_b": B}, MERGE, "as the head alone"),
        (under("base", WEIGHTS) | under("rest", WEIGHTS) | under("lora", FACTORS), MERGE, "base and under rest.*--ign"),
        (FACTORS | {"norm.scale": normal(4)}, ADAPTER, r"norm\.scale.*trained too"),
        (WEIGHTS | FACTORS, [*ADAPTER, "--tp", 2], "no split form"),
        (WEIGHTS | FACTORS, [*MERGE, "--lora-scale", 2], "Leave one out"),
        (WEIGHTS | FACTORS, [*MERGE, "--mapping", "raw"], "as stored"),
        (WEIGHTS | FACTORS, ["--lora", "merge", "--lora-alpha", "nan"], "positive number"),
        (WEIGHTS | FACTORS, ["--lora-alpha", 2], "needs --lora"),
        ({"m.w": KERNEL, "m.w_lora_a": A, "m.w_lora_b": B}, ADAPTER, "PEFT cannot express"),
    ],
)
def test_refusals(arrays, flags, message, tmp_path):
    fail(2, ["export", save(tmp_path / "in", arrays), tmp_path / "out", *flags], message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arrays",
    [
        under("params", WEIGHTS) | under("lora", FACTORS),
        under("frozen", WEIGHTS) | under("lora", {f"{name}.value": factor for name, factor in FACTORS.items()}),
        under("params", WEIGHTS) | under("lora", {"fc.lora_a.value": A, "fc.lora_b.value": B}),
        under("base.params", WEIGHTS) | under("adapter.params", FACTORS),
        {"frozen.fc.kernel": KERNEL} | under("trainable", FACTORS | {"fc.bias": WEIGHTS["fc.bias"]}),
        under("rest.fc.base_module", {"kernel": KERNEL, "bias": WEIGHTS["fc.bias"]})
        | under("lora.fc", {"lora_a": A, "lora_b": B}),
    ],
)
def test_factors_may_lie_in_a_subtree_of_their_own(arrays, tmp_path):
    got = exported(save(tmp_path / "in", arrays), tmp_path / "out", lora="merge", lora_scale=2)
    assert got.keys() == {"fc.weight", "fc.bias"}
    assert error(got["fc.weight"], (KERNEL + 2 * A @ B).T) < 1e-6
    succeed("verify", tmp_path / "out", "--source", tmp_path / "in")


@pytest.mark.parametrize(
    ("tuned", "trained"), [("fc", "head"), ("decoder.fc", "encoder.fc"), ("1.fc", "0.fc"), ("adapter", "base")]
)
def test_a_trained_module_of_the_same_shape_is_not_taken_for_the_tuned_one(tuned, trained, tmp_path):
    factors = under(tuned, {name.removeprefix("fc."): factor for name, factor in FACTORS.items()})
    source = save(tmp_path / "in", factors | {f"{trained}.kernel": 3 * KERNEL})
    base = save(tmp_path / "base", {f"{tuned}.kernel": KERNEL, f"{trained}.kernel": KERNEL})
    got = exported(source, tmp_path / "out", lora="merge", lora_scale=2, base=base)
    assert error(got[f"{tuned}.weight"], (KERNEL + 2 * A @ B).T) < 1e-6
    assert error(got[f"{trained}.weight"], 3 * KERNEL.T) == 0
    fail(2, ["export", source, tmp_path / "alone", *MERGE], "--base")


def test_a_key_named_lora_above_factors_alone_is_no_module(tmp_path):
    source, base = save(tmp_path / "in", under("lora", FACTORS)), save(tmp_path / "base", WEIGHTS)
    got = exported(source, tmp_path / "out", lora="merge", lora_scale=2, base=base)
    assert error(got["fc.weight"], (KERNEL + 2 * A @ B).T) < 1e-6


def test_factors_in_an_item_of_their_own_take_the_other_as_their_base(tmp_path, out):
    save(tmp_path / "run/7/frozen", WEIGHTS)
    save(tmp_path / "run/7/lora", FACTORS)
    fail(2, ["export", tmp_path / "run", out, *MERGE], "frozen, lora.*--item.*--base")
    succeed("export", tmp_path / "run", out, *MERGE, "--item=lora", "--base", tmp_path / "run/7/frozen")
    assert error(load(out)["fc.weight"], (KERNEL + 2 * A @ B).T) < 1e-6


def test_a_recorded_alpha_is_used_and_a_contradiction_is_pointed_out(tmp_path):
    run = save_step(tmp_path / "run", 1, WEIGHTS | FACTORS, {"lora": {"lora_alpha": 9}})
    for number, source in enumerate([run, run / "1", run / "1/items"]):
        got = exported(source, tmp_path / f"out{number}", lora="merge")
        assert error(got["fc.weight"], (KERNEL + 3 * A @ B).T) < 1e-6
    assert "ALTHOUGH the checkpoint records alpha 9" in succeed("export", run, tmp_path / "other", *MERGE).stderr


def test_factors_of_a_quantized_run_say_that_the_result_differs(tmp_path):
    run = save_step(tmp_path / "run", 1, FACTORS, {"lora": {"lora_alpha": 9, "lora_weight_qtype": "nf4"}})
    base = save(tmp_path / "base", WEIGHTS)
    for mode in (["merge", "--base", base], ["adapter"]):
        assert "nf4. On an unrounded base the result DIFFERS" in (
            succeed("export", run, tmp_path / mode[0], "--lora", *mode).stderr
        )


def test_weights_that_were_trained_with_the_factors_replace_those_of_the_base(tmp_path):
    source, base = save(tmp_path / "in", FACTORS | {"fc.bias": normal(20, seed=5)}), save(tmp_path / "base", WEIGHTS)
    got = exported(source, tmp_path / "out", lora="merge", lora_alpha=3, base=base)
    assert error(got["fc.weight"], (KERNEL + A @ B).T) < 1e-6
    np.testing.assert_array_equal(got["fc.bias"], normal(20, seed=5))


def test_a_flat_base_with_a_prefix_takes_nested_factors(tmp_path):
    factors = {"layer_0.mlp._LoRAEinsum_linear.lora.a": A, "layer_0.mlp._LoRAEinsum_linear.lora.b": B}
    base = save(tmp_path / "base", {"transformer/layer_0/mlp/linear.w": KERNEL, "transformer/norm.w": normal(3)})
    got = exported(save(tmp_path / "in", factors), tmp_path / "out", lora="merge", base=base, mapping="flax")
    [merged] = [values for values in got.values() if values.ndim == 2]
    assert error(merged, KERNEL + A @ B) < 1e-6


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"fc.kernel": KERNEL[:, :5]}, r"--base does not fit(.|\n)*\[12, 5\]"),
        ({"other.kernel": KERNEL, "norm.scale": normal(3)}, r"--base does not fit(.|\n)*no fc\.kernel"),
        (WEIGHTS | FACTORS, "--base has LoRA factors of its own"),
    ],
)
def test_a_base_that_does_not_fit_is_refused(base, message, tmp_path):
    source = save(tmp_path / "in", FACTORS)
    fail(2, ["export", source, tmp_path / "out", *MERGE, "--base", save(tmp_path / "base", base)], message)


def test_factors_are_merged_only_once(tmp_path):
    first, second = save(tmp_path / "first", FACTORS), save(tmp_path / "second", FACTORS | {"fc.kernel_lora_a": -A})
    once, both = tmp_path / "once", tmp_path / "both"
    converters.convert(save(tmp_path / "tree", WEIGHTS), tmp_path / "base")
    assert "merged in" not in succeed("export", first, once, *MERGE, "--base", tmp_path / "base").stderr
    assert "counts TWICE" in succeed("export", second, both, *MERGE, "--base", once).stderr
    assert error(load(both)["fc.weight"], KERNEL.T) < 1e-6
    succeed("verify", both, "--source", second)
    copy = shutil.copytree(first, tmp_path / "copy")
    for source, mode, base in [(first, MERGE, once), (copy, ADAPTER, once), (first, MERGE, both)]:
        fail(2, ["export", source, tmp_path / "out", *mode, "--base", base], "has these LoRA factors merged in already")


def test_a_base_may_have_a_conversion_json_of_another_program(tmp_path, out):
    converters.convert(save(tmp_path / "tree", WEIGHTS), tmp_path / "base")
    write(tmp_path / "base/conversion.json", {"from": "elsewhere"})
    succeed("export", save(tmp_path / "in", FACTORS), out, *MERGE, "--base", tmp_path / "base")


def in_layers(numbers, arrays):
    return {f"layers.{number}.{name}": array for number in numbers for name, array in arrays.items()}


@pytest.mark.parametrize(("tuned", "is_suspect"), [([0, 1], True), ([0, 1, 2, 3], False), ([0, 2], False)])
def test_a_base_whose_layers_go_on_after_the_factors_is_pointed_out(tuned, is_suspect, tmp_path):
    source = save(tmp_path / "in", in_layers(tuned, FACTORS))
    tree = save(tmp_path / "tree", in_layers(range(4), WEIGHTS) | {"layers.4.norm.scale": normal(3)})
    converters.convert(tree, tmp_path / "base")
    for number, (mode, base) in enumerate(itertools.product([MERGE, ADAPTER], [tree, tmp_path / "base"])):
        notices = succeed("export", source, tmp_path / f"out{number}", *mode, "--base", base).stderr
        assert ("but --base goes on" in notices) == is_suspect
        assert ("end at layers.1, but --base goes on to layers.3." in notices) == is_suspect


def test_ignore_leaves_a_hugging_face_base_whole(tmp_path):
    source, base = save(tmp_path / "in", in_layers([0, 1], FACTORS)), tmp_path / "base"
    converters.convert(save(tmp_path / "tree", in_layers([0, 1], WEIGHTS)), base)
    got = exported(source, tmp_path / "out", lora="merge", lora_scale=1, base=base, ignore="layers.0.*")
    assert error(got["layers.1.fc.weight"], (KERNEL + A @ B).T) < 1e-6
    np.testing.assert_array_equal(got["layers.0.fc.weight"], KERNEL.T)
    succeed("verify", tmp_path / "out", "--source", source)


def test_several_ranks_are_listed(tmp_path, out):
    factors = {}
    for rank in (1, 2, 3):
        factors |= in_layers([rank], {"fc.kernel_lora_a": A[:, :rank], "fc.kernel_lora_b": B[:rank]})
    assert "ranks 1, 2 and 3, alpha 6" in succeed("export", save(tmp_path / "in", factors), out, *ADAPTER).stderr


QUANTIZED = {"quantization_config": {"quant_method": "fp8"}}


@pytest.mark.parametrize("config", [QUANTIZED, {"text_config": QUANTIZED}])
def test_a_quantized_hugging_face_base_is_refused(config, tmp_path):
    source, base = save(tmp_path / "in", FACTORS), tmp_path / "base"
    converters.convert(save(tmp_path / "tree", WEIGHTS), base)
    write(base / "config.json", config)
    fail(2, ["export", source, tmp_path / "out", *MERGE, "--base", base], "--base is a quantized Hugging Face model")


def test_the_base_is_never_written_to(tmp_path):
    source, base = save(tmp_path / "in", FACTORS), tmp_path / "base"
    succeed("export", save(tmp_path / "tree", WEIGHTS), base)
    before = contents(base)
    for out in (base, base / "inside"):
        with pytest.raises(converters.ConversionError, match="base"):
            converters.convert(source, out, lora="merge", lora_alpha=6, base=base, overwrite=True)
    assert contents(base) == before


def test_verify_finds_the_base_where_it_was_or_asks_for_it(tmp_path):
    source, base, out = save(tmp_path / "in", FACTORS), save(tmp_path / "base", WEIGHTS), tmp_path / "out"
    succeed("export", source, out, *MERGE, "--base", base)
    assert read_json(out / "conversion.json")["base"]["path"] == "../base"
    succeed("verify", out, "--source", source)
    moved = base.rename(tmp_path / "moved")
    fail(2, ["verify", out, "--source", source], "Give --base")
    succeed("verify", out, "--source", source, "--base", moved)
    other = save(tmp_path / "other", WEIGHTS | {"fc.kernel": normal(12, 20, seed=9)})
    fail(1, ["verify", out, "--source", source, "--base", other], "other values")


def test_a_batch_skips_steps_only_for_the_same_base_and_scale(tmp_path):
    for step in (1, 2):
        save_step(tmp_path / "run", step, FACTORS)
    first, second = save(tmp_path / "first", WEIGHTS), save(tmp_path / "second", WEIGHTS)

    def statuses(**options):
        out = str(tmp_path / "out/{step}")
        return {each.status for each in converters.convert_steps(tmp_path / "run", out, overwrite=True, **options)}

    merge = {"lora": "merge", "lora_alpha": 6}
    assert statuses(base=first, **merge) == {"converted"}
    assert statuses(base=first, **merge) == {"skipped"}
    assert statuses(base=second, **merge) == {"converted"}
    assert statuses(base=second, lora="merge", lora_alpha=7) == {"converted"}
    assert statuses(lora="adapter", lora_alpha=7) == {"converted"}
    assert statuses(lora="adapter", lora_alpha=7) == {"skipped"}


def test_a_lost_chunk_of_a_factor_is_found_before_anything_is_written(tmp_path):
    source = save(tmp_path / "in", WEIGHTS | FACTORS, use_ocdbt=False)
    (source / "fc.kernel_lora_b/0.0").unlink()
    fail(3, ["export", source, tmp_path / "out", *MERGE, "--dry-run"], "kernel_lora_b")


def test_stacked_factors_go_through_the_family_into_a_hugging_face_base(tmp_path):
    arrays = llama_arrays()
    factors = {}
    for module in ("self_attn.k_proj", "mlp.down_proj"):
        layers, inputs, outputs = arrays[f"layers.{module}.kernel.value"].shape
        factors[f"layers.{module}.lora.lora_a.value"] = normal(layers, inputs, layers)
        factors[f"layers.{module}.lora.lora_b.value"] = normal(layers, layers, outputs)
    options = {"config": LLAMA_CONFIG, "dtype": "fp32"}
    source, tree = save(tmp_path / "in", factors), save(tmp_path / "tree", arrays)
    converters.convert(tree, tmp_path / "base", **options)
    want = exported(source, tmp_path / "want", lora="merge", base=tree, **options)
    got = exported(source, tmp_path / "got", lora="merge", base=tmp_path / "base")
    assert got.keys() == want.keys()
    assert max(error(got[name], want[name]) for name in want) < 1e-6


def test_the_published_rope_of_a_base_is_corrected_for_tunix_llama(tmp_path):
    tuned = DATA / "fine-tunes/tunix-llama3-lora-mixed-ranks-in-tree"
    options = ["--mapping", "tunix-llama3", "--config", tuned / "config.json", "--ignore", "*lora*"]
    succeed("export", tuned / "checkpoint", tmp_path / "base", *options)
    config = read_json(tmp_path / "base/config.json")
    del config["rope_theta"]
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 500000.0}
    write(tmp_path / "base/config.json", config)
    factors = {"layers.0.mlp.up_proj.kernel_lora_a": normal(config["hidden_size"], 2)}
    factors["layers.0.mlp.up_proj.kernel_lora_b"] = normal(2, config["intermediate_size"])
    command = ["export", save(tmp_path / "in", factors), tmp_path / "out", *MERGE, "--base", tmp_path / "base"]
    command += ["--mapping", "tunix-llama3"]
    fail(2, command, "--set rope_theta=1000000")
    succeed(*command, "--set", "rope_theta=1000000")
    written = read_json(tmp_path / "out/config.json")
    assert written["rope_theta"] == 1e6
    assert "rope_parameters" not in written


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(9, 4)
        self.conv = torch.nn.Conv2d(4, 12, (2, 3))
        self.fc = torch.nn.Linear(12, 20)

    def forward(self, ids):
        return self.fc(self.conv(self.embed(ids).permute(0, 3, 1, 2)).mean((2, 3)))


def own_model():
    weights = WEIGHTS | {"embed.embedding": normal(9, 4), "conv.kernel": normal(2, 3, 4, 12), "conv.bias": normal(12)}
    factors = FACTORS | {"embed.embedding_lora_a": normal(9, 2), "embed.embedding_lora_b": normal(2, 4)}
    return weights, factors | {"conv.kernel_lora_a": normal(2, 3, 4, 5), "conv.kernel_lora_b": normal(5, 12)}


@pytest.mark.parametrize("is_alone", [False, True])
def test_peft_takes_the_factors_of_embeddings_and_convolutions(is_alone, tmp_path):
    weights, factors = own_model()
    whole = save(tmp_path / "whole", weights | factors)
    succeed("export", save(tmp_path / "alone", factors) if is_alone else whole, tmp_path / "adapter", *ADAPTER)
    succeed("export", whole, tmp_path / "merged", *MERGE)
    succeed("export", whole, tmp_path / "base", "--ignore", "*lora*")
    base, merged = Own(), Own()
    base.load_state_dict(load(tmp_path / "base"))
    merged.load_state_dict(load(tmp_path / "merged"))
    ids = torch.arange(40).reshape(2, 4, 5) % 9
    with torch.no_grad():
        assert error(peft.PeftModel.from_pretrained(base, tmp_path / "adapter")(ids), merged(ids)) < 1e-5


def test_a_twin_is_loaded_with_the_merged_weights(tmp_path):
    weights, factors = own_model()
    source, base = save(tmp_path / "in", factors), save(tmp_path / "base", weights)
    options = {"lora": "merge", "lora_alpha": 6, "base": base}
    want = exported(source, tmp_path / "out", **options)
    trained, module = Own(), Own()
    trained.load_state_dict(load(tmp_path / "out"))
    ids = torch.arange(40).reshape(2, 4, 5) % 9
    converters.load_into(
        module, source, example={"ids": ids.numpy(), "output": trained(ids).detach().numpy()}, **options
    )
    assert_same({name: tensor.numpy() for name, tensor in module.state_dict().items()}, want)
