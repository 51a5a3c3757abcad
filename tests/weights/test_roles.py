"""What `inspect` is told about the arrays that are no weights."""

import shutil

import numpy as np
import support as s

import converters
from converters import sources
from converters.storage import locate
from converters.weights.selection import non_weights


def test_state_and_averages_are_named_even_beside_a_damaged_weight(tmp_path):
    arrays = dict.fromkeys(["params.w", "params.lost", "ema.w", "opt_state.mu.w"], s.normal(3))
    folder = s.save(tmp_path / "ckpt", arrays | {"step": np.int32(3)}, use_ocdbt=False)
    shutil.rmtree(folder / "params.lost")
    checkpoint = sources.find(locate(folder)).step(None).step.open(None, False)
    assert checkpoint.arrays["params.lost"].damage
    assert non_weights(checkpoint) == {
        "ema.w": "moving average",
        "opt_state.mu.w": "training state",
        "step": "training state",
    }


def test_diloco_exports_the_global_weights_and_no_replica(tmp_path, out):
    replicas = ["inner_state.params.params.dense.bias", "inner_state.opt_state.mu.params.dense.bias"]
    arrays = dict.fromkeys(replicas, s.normal(2, 3)) | {
        "inner_state.step": np.int32([7, 7]),
        "params.params.dense.bias": s.normal(3, seed=1),
        "outer_opt_state.0.trace.dense.bias": s.normal(3, seed=2),
        "step": np.int32(7),
    }
    converters.convert(s.save(tmp_path / "ckpt", arrays), out)
    s.assert_same(s.load(out), {"dense.bias": arrays["params.params.dense.bias"]})
