"""What `inspect` is told about the arrays that are no weights."""

import shutil

import numpy as np
import support as s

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
