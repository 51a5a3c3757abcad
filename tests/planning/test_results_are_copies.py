"""Editing what a call returns changes neither a later call nor the caller's arguments."""

import copy

import support as s

import converters


def spoil(value):
    """Empties every dictionary and list in a value."""
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value):
            spoil(item)
        value.clear()


def test_a_plan():
    source = s.GOLDENS / "maxtext-llama3.1-scanned/checkpoint"
    keywords = {"mapping": "maxtext-llama3.1", "config": {"head_dim": 12}, "set": {"eos_token_id": [1, 2]}}
    arguments = copy.deepcopy(keywords)
    plan = converters.plan(source, **keywords)
    want, metadata = copy.deepcopy((plan.as_dict(), plan.files[0].metadata))
    assert want["config"]["rope_scaling"]["factor"] == 8
    for part in (plan.config, plan.left_out, plan.files[0].metadata):
        spoil(part)
    later = converters.plan(source, **keywords)
    assert (later.as_dict(), later.files[0].metadata, keywords) == (want, metadata, arguments)


def test_the_sharding_of_an_array():
    for arrays_of in (converters.open_checkpoint, lambda source: converters.inspect(source).arrays):
        arrays = arrays_of(s.LLAMA_RUN)
        want = {name: copy.deepcopy(array.sharding) for name, array in arrays.items()}
        for name, array in arrays.items():
            assert array.sharding["mesh"] == want[name]["mesh"] == {"dp": 1, "tp": 8}
            spoil(array.sharding)
        assert {name: array.sharding for name, array in arrays_of(s.LLAMA_RUN).items()} == want
