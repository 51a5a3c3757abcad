"""A batch skips what an earlier release exported, and still notices every change that the user makes."""

import json
import shutil
from dataclasses import replace

import pytest
import support as s

import converters
from converters.mapping.language import catalog
from converters.mapping.language.config_rules import Check
from converters.planning import identity, planner
from converters.planning.options import Options
from converters.planning.request import Request

RELEASED = s.DATA / "released"
BATCHES = s.read_json(RELEASED / "batches.json")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released")
    return tmp_path / "released"


def source_of(name):
    source = BATCHES[name][0]
    return RELEASED / source if source.startswith("..") else source


def is_skipped(name, *more, without=()):
    arguments = [word for word in BATCHES[name][1:] if word not in without]
    result = s.run("batch", source_of(name), f"exports/{name}/{{step}}", *arguments, *more, "--json")
    return [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["skipped"]


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize("name", BATCHES)
def test_an_export_of_the_first_release_is_skipped_and_verifies(name, folder):
    before = s.contents(folder)
    assert is_skipped(name)
    assert is_skipped(name, "--overwrite", "--non-finite=error", "--workers=1")
    assert s.contents(folder) == before
    (export,) = (folder / "exports" / name).iterdir()
    assert "equal byte for byte" in converters.verify(export, source=source_of(name)).proved[-1]


@pytest.mark.parametrize("name", ["replicated-own", "listed-own", "listed-generic"])
def test_a_mapping_for_the_names_and_shapes_of_the_first_release_gives_the_same_tensors(name, folder, out):
    source = source_of(name)
    assert "that version 0.1.0 gave" in s.succeed("export", source, out, *BATCHES[name][1:]).stderr
    (stored,) = (folder / "exports" / name).iterdir()
    s.assert_same(s.load(out), s.load(stored))
    converters.verify(out, source=source)


def test_a_mapping_that_suits_both_releases_gets_one_replica(folder):
    mapping = s.write(folder / "any.yaml", {"version": 1, "rules": [{"from": "**", "to": "**"}]})
    plan = converters.plan("replicated", mapping=mapping)
    assert {tensor.name: tensor.shape for tensor in plan.tensors} == {"fc.kernel": (3, 5), "fc.bias": (5,)}


def test_an_export_that_has_since_been_corrected_says_so(folder):
    s.succeed("verify", "corrected")
    source = s.GOLDENS / "maxtext-qwen3-moe-scanned/checkpoint"
    s.fail(1, ["verify", "corrected", "--source", source], "since been corrected.*Export it again", "mlp.gate.weight")


def test_another_checkpoint_is_not_taken_for_a_correction(folder):
    (export,) = (folder / "exports/averagers").iterdir()
    s.fail(1, ["verify", export, "--source", s.DATA / "twins/slim"], "is not what step")


def test_a_check_that_a_later_release_adds_fails_no_finished_step(folder, monkeypatch):
    load = catalog._load_installed
    check = Check("hidden_act", "silu", takes_any_value=False, condition=None, is_error=True, message="is refused now")

    def stricter(name):
        return replace(load(name), config=replace(load(name).config, checks=(check,)))

    monkeypatch.setattr(catalog, "_load_installed", stricter)
    with pytest.raises(converters.MappingError, match="is refused now"):
        converters.plan(s.LLAMA_RUN, config="config.json")
    assert is_skipped("split")
    converters.verify("exports/split/1000", source=s.LLAMA_RUN)


@pytest.fixture(params=["first release", "this release"])
def exported_by(request, folder):
    def export(name):
        if request.param == "this release":
            shutil.rmtree(folder / "exports" / name)
            s.succeed("batch", source_of(name), f"exports/{name}/{{step}}", *BATCHES[name][1:])
        assert is_skipped(name)

    return export


@pytest.mark.parametrize(
    ("name", "more", "without"),
    [
        ("detected", ["--dtype=fp16"], []),
        ("detected", ["--sha256"], []),
        ("detected", ["--tp=2"], []),
        ("detected", ["--mapping=raw"], []),
        ("detected", ["--set=bos_token_id=4"], []),
        ("detected", ["--set=eos_token_id=4"], []),
        ("detected", [], ["--set", "bos_token_id=3"]),
        ("split", ["--tp=4"], []),
        ("split", ["--tp-layout=vllm"], []),
        ("split", [], ["--tp", "2"]),
        ("tokenizer", [], ["--mapping", "maxtext-llama3.1"]),
        ("beside", ["--ignore=cls"], []),
    ],
    ids=str,
)
def test_a_changed_option_is_noticed(name, more, without, exported_by):
    exported_by(name)
    assert not is_skipped(name, *more, without=without)


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("detected", "config.json", "10000.0", "20000.0"),
        ("detected", "config.json", "{", '{"use_cache": false,'),
        ("detected", "config.json", '"num_attention_heads": 4,', ""),
        ("detected", "config.json", "{", '{"rope_parameters": {"rope_type": "linear", "factor": 2.0},'),
        ("tokenizer", "base/config.json", '"factor": 8.0', '"factor": 32.0'),
        ("tokenizer", "base/tokenizer.json", '"a"', '"b"'),
        ("beside", "bert/vocab.txt", "[MASK]", "[MUSK]"),
        ("beside", "bert/bert_config.json", "gelu_new", "relu"),
        ("own", "own.yaml", "low: half, high: half", "high: half, low: half"),
        ("own", "own.yaml", "note: first", "note: second"),
        ("own", "own.yaml", "note: first", "note: first, other: 1"),
        ("extending", "extending.yaml", "0.5", "0.25"),
        ("extending", "extending.yaml", "config:\n  defaults: {eos_token_id: 7}", ""),
    ],
)
def test_an_edited_file_is_noticed(name, file, old, new, folder, exported_by):
    exported_by(name)
    edit(folder / file, old, new)
    assert not is_skipped(name)


def test_an_edited_class_is_noticed_though_the_config_names_one(folder, exported_by):
    exported_by("extending")
    edit(folder / "config.json", "{", '{"architectures": ["LlamaForCausalLM"],')
    edit(folder / "extending.yaml", "config:", "config:\n  fixed: {architectures: [LlamaModel]}")
    assert not is_skipped("extending")


def test_a_tokenizer_file_that_comes_or_goes_is_noticed(folder, exported_by):
    exported_by("tokenizer")
    template = s.write(folder / "base/chat_template.jinja", "new")
    assert not is_skipped("tokenizer")
    template.unlink()
    (folder / "base/tokenizer_config.json").unlink()
    assert not is_skipped("tokenizer")


def test_a_trimmed_size_that_is_no_longer_given_is_noticed(folder):
    s.write(folder / "trimmed.json", {})
    assert not is_skipped("trimmed")


def test_an_edit_that_changes_nothing_leaves_the_export_current(folder, exported_by):
    exported_by("extending")
    edit(folder / "extending.yaml", "version: 1", "version: 1  # A comment.")
    edit(folder / "config.json", "10000.0", "10000")
    assert is_skipped("extending")


def test_a_later_release_skips_without_planning_but_resumes_nothing(out, monkeypatch):
    def status():
        return converters.convert_steps(s.LLAMA_RUN, out / "{step}", config=s.LLAMA_CONFIG)[0].status

    def resume_key():
        return planner.plan_source(s.LLAMA_RUN, Request.of(Options.parse({"config": s.LLAMA_CONFIG}))).resume_key

    assert status() == "converted"
    keys = {resume_key()}
    monkeypatch.setattr(identity, "VERSION", "9.0.0")
    keys.add(resume_key())
    load = catalog._load_installed
    monkeypatch.setattr(catalog, "_load_installed", lambda name: replace(load(name), digest="another"))
    keys.add(resume_key())
    assert len(keys) == 3
    monkeypatch.delattr(planner, "build")
    assert status() == "skipped"
