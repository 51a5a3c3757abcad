"""Writes tests/data/quantized. Needs qwix, gemma and aqtp, besides the project's own libraries.

Each case has a `checkpoint`. `floats.npz` has the weights as the library itself dequantizes them, by their usual names.
"""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import qwix
from aqt.jax.v2 import config as aqt_config
from aqt.jax.v2.flax import aqt_flax
from flax import nnx
from flax.traverse_util import flatten_dict
from gemma import peft
from qwix.contrib import padded_ptq

ROOT = Path(__file__).resolve().parent / "quantized"
KEY = jax.random.key(0)
INPUTS = jax.random.normal(KEY, (3, 16))


def save(name, tree, floats=None):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(ROOT / name / "checkpoint", tree, force=True)
    if floats is not None:
        flat = {".".join(map(str, path)): leaf for path, leaf in flatten_dict(floats).items()}
        np.savez(ROOT / name / "floats.npz", **{key: np.asarray(leaf, np.float32) for key, leaf in flat.items()})


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Dense(16, name="fc")(nn.LayerNorm(name="norm")(x)), None


class Scanned(nn.Module):
    """As in MaxText, the layers are on axis 1."""

    @nn.compact
    def __call__(self, x):
        stack = nn.scan(Block, variable_axes={"params": 1}, split_rngs={"params": True}, length=3)
        return stack(name="layers")(x, None)[0]


class Mlp(nn.Module):
    dot_general_cls: type | None = None

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(8, name="fc", dot_general_cls=self.dot_general_cls)(x)
        return nn.LayerNorm(name="norm")(x)


class Wide(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(64, name="padded")(x) + nn.Dense(64, name="equal")(x)


class NnxMlp(nnx.Module):
    def __init__(self, rngs):
        self.fc = nnx.Linear(16, 8, rngs=rngs)
        self.norm = nnx.LayerNorm(8, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.fc(x))


def qwix_floats(tree):
    def is_wrapped(node):
        return isinstance(getattr(node, "array", None), qwix.QArray)

    return jax.tree.map(lambda x: qwix.dequantize(x.array) if is_wrapped(x) else x, tree, is_leaf=is_wrapped)


def qwix_linen(name, model, **rule):
    quantized = qwix.quantize_model(model, qwix.PtqProvider([qwix.QuantizationRule(**rule)]))
    variables = quantized.init(KEY, INPUTS)
    floats = qwix_floats(variables["params"])
    floats = {layer: {k: v for k, v in leaves.items() if "_lhs" not in k} for layer, leaves in floats.items()}
    save(name, variables, floats)


def qwix_nnx(name, **rule):
    model = qwix.quantize_model(NnxMlp(nnx.Rngs(0)), qwix.PtqProvider([qwix.QuantizationRule(**rule)]), INPUTS)
    kernel = jax.tree.map(lambda x: x[...], model.fc.kernel.array, is_leaf=lambda x: isinstance(x, nnx.Variable))
    floats = {
        "fc": {"kernel": qwix.dequantize(kernel), "bias": model.fc.bias[...]},
        "norm": {"scale": model.norm.scale[...], "bias": model.norm.bias[...]},
    }
    save(name, nnx.state(model), floats)


def qwix_padded(name):
    """Two tiles over 16 inputs. One weight has tiles of 12 and 4, and the other of 8 and 8."""
    rules = [
        qwix.QuantizationRule(module_path="padded", weight_qtype="int8", tile_size=12),
        qwix.QuantizationRule(module_path="equal", weight_qtype="int8", tile_size=8),
    ]
    save(name, qwix.quantize_model(Wide(), padded_ptq.PaddedPtqProvider(rules)).init(KEY, INPUTS))


def qwix_training(name):
    rule = qwix.QtRule(weight_qtype="int8", act_qtype="int8", act_static_scale=True)
    variables = qwix.quantize_model(Mlp(), qwix.QtProvider([rule])).init(KEY, INPUTS)
    save(name, variables, variables["params"])


def gemma_dense(name):
    params = Mlp().init(KEY, INPUTS)["params"]
    quantized = peft.quantize(params, method="int8", checkpoint_kernel_key="kernel", in_place_keys=True)
    layer = peft.IntDense(wrapped=nn.Dense(8, use_bias=False, dtype=jnp.float32), dtype=jnp.int8)
    kernel = layer.apply({"params": quantized["fc"]}, jnp.eye(16))
    save(name, {"params": quantized}, params | {"fc": params["fc"] | {"kernel": kernel}})


def aqt(name):
    def dot_general():
        return aqt_flax.AqtDotGeneral(
            aqt_config.config_v4(),
            rhs_quant_mode=aqt_flax.QuantMode.CONVERT,
            rhs_freeze_mode=aqt_flax.FreezerMode.CALIBRATION_AND_VALUE,
            use_legacy_freezer=False,
        )

    save(name, Mlp(dot_general).init(KEY, INPUTS))


qwix_linen("qwix-scanned-int4", Scanned(), weight_qtype="int4", tile_size=4)
qwix_linen("qwix-float8", Mlp(), weight_qtype=jnp.float8_e4m3fn)
qwix_linen("qwix-activations", Mlp(), weight_qtype="int8", act_qtype="int8", act_static_scale=True)
qwix_nnx("qwix-nnx-zero-point", weight_qtype="int4", tile_size=8, weight_calibration_method="minmax")
qwix_padded("qwix-padded")
qwix_training("qwix-training")
gemma_dense("gemma-in-place")
aqt("aqt")
