"""A --set of RoPE is obeyed or refused, in every spelling. transformers says what the written config means."""

import copy

import pytest
import support as s
import transformers
from published import tiny_folder

import converters

FULL, SLIDING = "full_attention", "sliding_attention"
LINEAR = {"rope_type": "linear", "factor": 2.0}
LAYERS = {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL]}
FLAT = {"rope_parameters": LINEAR | {"rope_theta": 300.0}}
OLDER = {"rope_theta": 300.0, "rope_scaling": LINEAR}
BY_LAYER = {"rope_parameters": {FULL: FLAT["rope_parameters"], SLIDING: {"rope_type": "default", "rope_theta": 200.0}}}
ALIKE = {"rope_parameters": dict.fromkeys([FULL, SLIDING], FLAT["rope_parameters"])}
FILES = {
    "llama": [FLAT, OLDER, FLAT | OLDER],
    "gpt_oss": [FLAT, OLDER, {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}}],
    "gemma3_text": [BY_LAYER, OLDER | {"rope_local_base_freq": 200.0}],
    "olmo3": [BY_LAYER, OLDER, ALIKE, ALIKE | OLDER],
}
BASE_777 = {"rope_type": "default", "rope_theta": 777.0}
# Each with the layers that must get an entry, and that entry. Gemma 3's rope_theta is that of its full layers.
SETTINGS = [
    ("rope_theta", 777.0, "all but Gemma's sliding", {"rope_theta": 777.0}),
    ("rope_local_base_freq", 777.0, SLIDING, {"rope_theta": 777.0}),
    ("rope_scaling", None, FULL, {"rope_type": "default"}),
    ("rope_scaling", LINEAR | {"factor": 7.0}, FULL, {"rope_type": "linear", "factor": 7.0}),
    ("rope_scaling.factor", 7.0, FULL, {"rope_type": "linear", "factor": 7.0}),
    ("rope_scaling.type", "dynamic", FULL, {"rope_type": "dynamic"}),
    ("rope_scaling.rope_theta", 777.0, FULL, {"rope_theta": 777.0}),
    ("rope_scaling.facter", 7.0, None, None),
    ("rope_parameters", BASE_777, "all", BASE_777),
    ("rope_parameters", {FULL: BASE_777, SLIDING: BASE_777}, "all", BASE_777),
    ("rope_parameters.rope_theta", 777.0, "all", {"rope_theta": 777.0}),
    ("rope_parameters.factor", 7.0, "all", {"rope_type": "linear", "factor": 7.0}),
    ("rope_parameters.theta", 777.0, None, None),
    ("rope_parameters.full", BASE_777, None, None),
    (f"rope_parameters.{FULL}", BASE_777, FULL, BASE_777),
    (f"rope_parameters.{FULL}.rope_theta", 777.0, FULL, {"rope_theta": 777.0}),
    (f"rope_parameters.{FULL}.factor", 7.0, FULL, {"factor": 7.0}),
    (f"rope_parameters.{SLIDING}.rope_theta", 777.0, SLIDING, {"rope_theta": 777.0}),
    (f"rope_parameters.{SLIDING}.factor", 7.0, SLIDING, {"rope_type": "linear", "factor": 7.0}),
]


def read_by_transformers(section):
    """The RoPE of each type of layer. A class with one RoPE has only full layers here."""
    parameters = transformers.AutoConfig.for_model(**copy.deepcopy(section)).rope_parameters
    if section["model_type"] in ("llama", "gpt_oss"):
        return {FULL: parameters}
    return {name: parameters[name] for name in (FULL, SLIDING)}


def check_all(source, config, nested=False, **options):
    """Tries each setting on each spelling of the config, or of its text_config."""
    section = config["text_config"] if nested else config
    model_type, prefix = section["model_type"], "text_config." if nested else ""
    plain = {key: value for key, value in section.items() if not key.startswith("rope_")}
    wrong = []
    for spelling in FILES[model_type]:
        given = config | {"text_config": plain | spelling} if nested else plain | spelling
        obeyed = 0
        for key, value, layers, entry in SETTINGS:
            try:
                written = converters.plan(source, config=given, set={prefix + key: value}, **options).config
            except converters.MappingError:
                continue
            obeyed += 1
            got = read_by_transformers(written["text_config"] if nested else written)
            if layers == "all but Gemma's sliding":
                # transformers 5 gives OLMo's rope_theta to the full layers alone, which only its family knows.
                is_unchecked_olmo = model_type == "olmo3" and options.get("mapping") == "hugging-face"
                layers = FULL if model_type == "gemma3_text" or is_unchecked_olmo else "all"
            names = list(got) if layers == "all" else [layers]
            is_obeyed = all(name in got and entry.items() <= got[name].items() for name in names)
            keeps_base = not is_obeyed or "rope_theta" in entry or got[FULL]["rope_theta"] == 300
            if not (is_obeyed and keeps_base):
                wrong.append((spelling, key, value, got))
        assert obeyed, spelling
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("model_type", ["llama", "gemma3_text", "olmo3"])
def test_on_a_folder_of_a_family(model_type, tmp_path):
    source = tiny_folder(tmp_path / "source", model_type, **({} if model_type == "llama" else LAYERS))
    check_all(source, s.read_json(source / "config.json"))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("model_type", FILES)
def test_on_a_folder_that_is_not_checked(model_type, nested, tmp_path):
    section = {"model_type": model_type, **LAYERS}
    config = {"model_type": "llava", "text_config": section} if nested else section
    check_all(tiny_folder(tmp_path / "source"), config, nested, mapping="hugging-face")


@pytest.mark.parametrize("name", ["maxtext-llama-scanned", "maxtext-gemma3-scanned"])
def test_on_a_training_checkpoint(name):
    checkpoint, options = s.GOLDENS / name / "checkpoint", s.golden_options(name)
    plan = converters.plan(checkpoint, **options)
    check_all(checkpoint, plan.config, mapping=plan.mapping)
