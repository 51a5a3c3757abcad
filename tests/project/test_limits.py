"""Input past a stated limit is refused before it costs much, and no file leads where it should not."""

import io
import shutil
import zipfile

import numpy as np
import pytest
import support as s
import yaml
from fuzz import TUNIX, like, small_llama

import converters
from converters.errors import MappingError, UsageError
from converters.support.examples import read_arrays

HYBRID = s.DATA / "maxtext-layers/qwen3.5-dense-unscanned"


def edited(file, **changes):
    return s.write(file, s.read_json(file) | changes)


def test_a_run_with_a_billion_layers(tmp_path):
    run = yaml.safe_load((HYBRID / "run.yml").read_bytes()) | {"base_num_decoder_layers": 10**9}
    with pytest.raises(MappingError, match="from 1 to 10,000 layers"):
        converters.plan(HYBRID / "checkpoint", train_config=s.write(tmp_path / "run.yml", run))


@pytest.mark.parametrize("form", ["? KEY\n: {a: 1}", "Config param model_name: x\nConfig param KEY: {'a': 1}"])
def test_a_run_with_a_long_key_that_each_inner_key_would_repeat(form, tmp_path):
    run = s.write(tmp_path / "run.yml", form.replace("KEY", "k" * 1000))
    with pytest.raises(MappingError, match="limit of 1,000 characters"):
        converters.plan(HYBRID / "checkpoint", train_config=run)


@pytest.mark.parametrize("flags", [["--format=gguf"], ["--tp=2"], ["--tp=2", "--tp-layout=vllm"]], ids=str)
@pytest.mark.parametrize("key", ["num_hidden_layers", "head_dim", "vocab_size"])
def test_a_published_config_with_a_size_of_a_billion(key, flags, tmp_path, out):
    edited(small_llama(tmp_path / "in") / "config.json", **{key: 10**9})
    s.fail(2, ["export", tmp_path / "in", out, *flags])


@pytest.mark.parametrize(
    "sections",
    [
        {"config": {"computed": {"copies": {"for_each": "many", "value": "text"}}}},
        {"config": {"computed": {f"list{n}": {"for_each": "many", "value": "1"} for n in range(100)}}},
        {"config": {"computed": {f"copy{n}": "text" for n in range(200)}}},
        {"stacks": {"many": {"kinds": {"odd": "text == text"}}}},
    ],
    ids=["long items", "many lists", "many copies", "kinds"],
)
def test_costly_expressions(sections, tmp_path):
    np.savez(tmp_path / "in.npz", w=s.normal(2))
    mapping = {"version": 1, "sizes": {"many": 10_000}, "rules": [{"from": "w", "to": "w"}], **sections}
    with pytest.raises(MappingError, match="limit of 10,000,000 characters"):
        converters.plan(
            tmp_path / "in.npz", mapping=s.write(tmp_path / "m.yaml", mapping), config={"text": "a" * 10**5}
        )


NAMES = [f"n{number}" for number in range(1000)]
COPY = {"from": "l.{i}.w", "to": "l.{i}.w", "axes": "n -> n", "tp": "n"}
LARGE = {"shape": [50_000_000], "value": 1}
FILLED = {"axes": "n -> n", "join": {"n": {"stored": 2, "rest": 10**9}}, "part": "stored", "fill": {"rest": 0}}
FOR_EACH_PAIR = {"sizes": {"i": None, "many": 1_000_000}}
BYTES, TENSORS, CHARACTERS = "limit of 4.0 GB", "limit of 2,000,000", "limit of 20,000,000 characters"
AMPLIFIERS = {
    "many constants": ({"constants": [{"to": NAMES, **LARGE}]}, BYTES),
    "a constant for each tensor": ({"constants": [{"to": "c.{i}", "beside": "l.{i}.w", **LARGE}]}, BYTES),
    "tables": ({"constants": [{"to": NAMES, "sincos2d": [4_000_000, 8]}]}, BYTES),
    "tied constants": (
        {"constants": [{"to": "c", **LARGE}], "ties": {name: {"same_as": "c", "write": True} for name in NAMES[:50]}},
        BYTES,
    ),
    "fills": ({"rules": [{"from": "l.{i}.w", "to": "l.{i}.w", **FILLED}]}, BYTES),
    "small constants": ({"constants": [{"to": ["c.{i}"] * 1000, "beside": "l.{i}.w", "value": 1}]}, TENSORS),
    "scalars": ({**FOR_EACH_PAIR, "layouts": {"dcp": {"scalars": {"s.{i}.{many}": 1}}}}, TENSORS),
    "joins": ({**FOR_EACH_PAIR, "layouts": {"dcp": {"join": {"j.{many}": {"from": ["l.{i}.w"]}}}}}, TENSORS),
    "text": ({"text": {"t": "x" * 1000}, "ignore": ["${t}" * 16] * 2000}, CHARACTERS),
    "words": ({"words": {"k": NAMES}, "rules": [{"from": "{k}", "to": "{k}"}] * 500}, CHARACTERS),
    "parts": (
        {"rules": [{"from": "{part}", "to": "w", "axes": "n -> n", "join": {"n": dict.fromkeys(NAMES, 1)}}]},
        CHARACTERS,
    ),
    "a long name": ({"words": {"k": ["x" * 100]}, "rules": [{"from": "{k}", "to": "{k}" * 300}]}, "limit of 16,384"),
}


@pytest.fixture(scope="module")
def many_layers(tmp_path_factory):
    file = tmp_path_factory.mktemp("layers") / "in.npz"
    np.savez(file, **{f"l.{layer}.w": np.ones(2, np.float32) for layer in range(2001)})
    return file


@pytest.mark.parametrize(("sections", "limit"), AMPLIFIERS.values(), ids=AMPLIFIERS)
def test_a_small_mapping_that_asks_for_much(sections, limit, many_layers, tmp_path):
    mapping = s.write(tmp_path / "m.yaml", {"version": 1, "rules": [COPY], **sections})
    with pytest.raises(MappingError, match=limit):
        converters.plan(many_layers, mapping=mapping, tp=2 if "layouts" in sections else None)


def test_three_wildcards_on_a_long_name(tmp_path, out):
    np.savez(tmp_path / "in.npz", w=s.normal(2), **{"b" + "a" * 600: s.normal(2)})
    mapping = s.write(tmp_path / "m.yaml", {"version": 1, "rules": [{"from": "**a**a**b", "to": "**x**x**"}]})
    s.fail(2, ["export", tmp_path / "in.npz", out, "--mapping", mapping], "limit of 500 characters")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.json", lambda: b'{"a": [' + b"{}," * 1_000_000 + b"{}]}"),
        ("vocab.txt", lambda: b"ab\n" * 3_000_000),
        ("tokenizer.model", lambda: b"\x0a\x00" * 1_000_000),
    ],
)
def test_a_tokenizer_is_held_to_max_memory(name, content, tmp_path):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(UsageError, match="--max-memory"):
        converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG, tokenizer=tmp_path, max_memory="250MB")


def test_a_tokenizers_files_count_together(tmp_path, out):
    model = small_llama(tmp_path / "in")
    for number in range(3):
        with (model / f"tokenizer.{number}.json").open("wb") as file:
            file.truncate(100_000_000)
    s.fail(3, ["export", model, out], "limit of 256.0 MB")
    s.fail(2, ["export", s.LLAMA_RUN, out, "--tokenizer", model], "limit of 256.0 MB")


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "method", "why"),
    [
        ("x.npy", npy(np.ones(2)), zipfile.ZIP_BZIP2, "never writes"),
        ("x.npy", npy(np.ones(4)).replace(b"(4,)", b"(2,)"), zipfile.ZIP_STORED, "more bytes"),
        ("x.npy", npy(np.ones(4)).replace(b"(4,)", b"((4,"), zipfile.ZIP_STORED, "Cannot read"),
        ("x.npy", npy(np.array([{}])), zipfile.ZIP_STORED, "pickle"),
        ("archive/data.pkl", b"from torch.save", zipfile.ZIP_STORED, "no NumPy array"),
    ],
    ids=range(5),
)
def test_a_damaged_example(name, data, method, why, tmp_path):
    with zipfile.ZipFile(tmp_path / "example.npz", "w", method) as archive:
        archive.writestr(name, data)
    with pytest.raises(UsageError, match=why):
        read_arrays(tmp_path / "example.npz", "")


def test_an_output_with_an_endless_number(tmp_path):
    np.savez(tmp_path / "example.npz", x=s.normal(2, 3), **{"output" + "1" * 5000: s.normal(7)})
    with pytest.raises(UsageError, match="has the shape"):
        like(tmp_path / "example.npz", tmp_path)


def test_logits_that_unpack_past_the_limit(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "logits.npz", "w") as archive:
        archive.writestr("logits.npy", npy(np.ones(2)))
        archive.getinfo("logits.npy").file_size = 10**10
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG)
    s.fail(2, ["verify", out, "--logits", tmp_path / "logits.npz"], "limit of 4.0 GB")


@pytest.mark.parametrize("member", ["w.npy", "config.json", "model.weights.h5"])
def test_a_zip_that_claims_to_expand_without_end(member, tmp_path, out):
    with zipfile.ZipFile(s.DATA / "keras/3/norms.keras") as model:
        files = {name: model.read(name) for name in model.namelist()}
    if member not in files:
        files = {member: npy(np.ones(2))}
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        archive.getinfo(member).file_size = 10**12
    s.fail(3, ["export", tmp_path / "in.zip", out], "claims more data than it stores|larger than the limit")


def test_a_huge_safetensors_header(tmp_path, out):
    with next(small_llama(tmp_path / "in").glob("*.safetensors")).open("r+b") as file:
        file.write((100_000_001).to_bytes(8, "little"))
        file.truncate(200_000_000)
    s.fail(3, ["export", tmp_path / "in", out], "header too large")


def test_factors_of_rank_zero(tmp_path, out):
    shapes = {"fc/kernel": (4, 6), "fc/kernel_lora_a": (4, 0), "fc/kernel_lora_b": (0, 6)}
    np.savez(tmp_path / "in.npz", **{name: s.normal(*shape) for name, shape in shapes.items()})
    s.fail(2, ["export", tmp_path / "in.npz", out, "--lora=merge", "--lora-alpha=2"], "kernel_lora_")


def test_a_complex_zero_point(tmp_path, out):
    leaves = {"qvalue": np.ones((8, 4), np.int8), "scale": s.normal(1, 4), "zero_point": np.full((1, 4), 1j, "c8")}
    np.savez(tmp_path / "in.npz", **{f"fc/kernel/array/{name}": array for name, array in leaves.items()})
    s.fail(2, ["export", tmp_path / "in.npz", out], "zero point is complex")


@pytest.fixture
def merged(tmp_path):
    project = shutil.copytree(TUNIX, tmp_path / "project")
    converters.convert(project / "run", project / "out", lora="merge", lora_alpha=5, base=project / "base")
    return project


def test_a_proof_names_the_base_that_the_manifest_chose(merged):
    assert "the base at ../base" in s.succeed("verify", merged / "out", "--source", merged / "run").stdout


@pytest.mark.parametrize("path", ["{project}/base", "../out/base", "../link", "../" * 30 + "{project}/base", "\0"])
def test_a_recorded_base_leads_neither_far_nor_into_the_export(path, merged):
    shutil.copytree(merged / "base", merged / "out/base")
    (merged / "link").symlink_to(merged / "out/base")
    edited(merged / "out/conversion.json", base={"path": path.format(project=merged)})
    s.fail(2, ["verify", merged / "out", "--source", merged / "run"], "Give --base")


def test_a_manifest_cannot_give_a_base_as_an_option(merged):
    file = merged / "out/conversion.json"
    edited(file, base=None, options=s.read_json(file)["options"] | {"base": str(merged / "base")})
    s.fail(3, ["verify", merged / "out", "--source", merged / "run"], "no export records the option base")
