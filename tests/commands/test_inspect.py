import json

import numpy as np
import pytest
import support as s

import converters
from converters.sources.base import ChunkReader


@pytest.fixture
def state(tmp_path):
    weights = {"dense": {"kernel": s.normal(4, 3), "bias": s.normal(3)}}
    tree = {"params": weights, "opt_state": {"mu": weights, "nu": weights}, "step": np.array(7)}
    return s.save(tmp_path / "ckpt", tree, use_ocdbt=False, use_compression=False)


def test_training_state_takes_one_line_unless_it_is_asked_for(state):
    text = s.succeed("inspect", state).stdout
    assert "params.dense.kernel" in text
    assert "Training state: 5 arrays, 128 B, in opt_state, step" in text
    assert "opt_state.mu" not in text
    assert "opt_state.mu.dense.kernel" in s.succeed("inspect", state, "--training-state").stdout
    listed = json.loads(s.succeed("inspect", state, "--json").stdout)["arrays"]
    assert [array["training_state"] for array in listed.values()] == [True] * 4 + [False] * 2 + [True]


def test_lost_and_short_chunks_are_shown_without_reading_any(state, monkeypatch):
    (state / "params.dense.kernel/0.0").unlink()
    (state / "opt_state.mu.dense.bias/0").write_bytes(b"short")
    monkeypatch.delattr(ChunkReader, "fill")
    inspection = converters.inspect(state)
    assert list(inspection.damaged) == ["opt_state.mu.dense.bias", "params.dense.kernel"]
    assert inspection.as_dict()["damaged"] == inspection.damaged
    assert inspection.arrays["params.dense.kernel"].shape == (4, 3)
    assert "params.dense.kernel/0.0" in str(inspection).partition("Damaged: 2 arrays")[2]


def test_the_mappings_that_fit_are_named(state):
    assert "Mappings that fit: nnx-llama" in s.succeed("inspect", s.LLAMA_RUN).stdout
    several = converters.inspect(s.GOLDENS / "maxtext-llama-scanned/checkpoint").as_dict()["mappings"]
    assert {"maxtext-llama", "maxtext-llama3.1", "maxtext-mistral"} <= set(several)
    assert converters.inspect(state).mappings == ()


def test_a_draft_is_a_mapping(state, tmp_path):
    mapping = s.write(tmp_path / "mine.yaml", converters.draft(state, ignore="*.bias"))
    plan = converters.plan(state, mapping=mapping, ignore="*.bias")
    assert [(tensor.name, tensor.shape) for tensor in plan.tensors] == [("dense.weight", (3, 4))]


def test_a_mapping_is_shown_as_written_or_resolved(tmp_path):
    written = "version: 1\nextends: nnx-llama  # mine\n"
    mine = s.write(tmp_path / "mine.yaml", written)
    assert s.succeed("mapping", "show", mine).stdout == written
    assert "extends:" in converters.show_mapping("nnx-llama")
    assert "nnx-llama" in converters.list_mappings()
    for mapping in (mine, "nnx-llama"):
        resolved = s.succeed("mapping", "show", mapping, "--resolved").stdout
        assert "extends:" not in resolved
        specs = (mapping, s.write(tmp_path / "resolved.yaml", resolved))
        first, second = (converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG, mapping=spec) for spec in specs)
        assert (first.tensors, first.config) == (second.tensors, second.config)
