"""What the generic mappings say about layers that they cannot get right."""

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import support as s
from flax import nnx

import converters

ADVICE = "Give your PyTorch module as --like"
VECTORS, SEQUENCES, IMAGES = s.normal(2, 4), s.normal(2, 5, 4), s.normal(2, 6, 6, 3)


def linen(forward, inputs):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return forward(x)

    return lambda: Net().init(jax.random.key(0), inputs)


def in_nnx(layer):
    return lambda: nnx.state(nnx.Dict(part=layer(nnx.Rngs(0))))


def shaped(**shapes):
    """Another library's tree, by its names and shapes."""
    return lambda: {"net": {"part": {leaf: s.normal(*shape) for leaf, shape in shapes.items()}}}


def flatten(x):
    return x.reshape(len(x), -1)


def dense(x, *widths):
    for width in widths:
        x = nn.Dense(width)(x)
    return x


def notices(tree, folder, **options):
    ocp.PyTreeCheckpointer().save(folder / "ckpt", tree)
    return [notice for notice in converters.plan(folder / "ckpt", **options).notices if ADVICE in notice]


POINTED_OUT = {
    "haiku": (shaped(w=(4, 4), b=(4,)), "Haiku", "net.part"),
    "slim": (shaped(weights=(4, 4), biases=(4,)), "Slim", "net.part"),
    "equinox": (shaped(weight=(4, 4, 3), bias=(4, 1)), "Equinox", "net.part"),
    "lstm": (linen(lambda x: nn.RNN(nn.OptimizedLSTMCell(3))(x), SEQUENCES), "recurrent", "OptimizedLSTMCell_0"),
    "gru": (linen(lambda x: nn.RNN(nn.GRUCell(3, name="memory"))(x), SEQUENCES), "recurrent", "memory"),
    "nnx_gru": (in_nnx(lambda rngs: nnx.GRUCell(3, 4, rngs=rngs)), "recurrent", "part"),
    "keras_lstm": (shaped(kernel=(3, 8), recurrent_kernel=(2, 8)), "recurrent", "net.part"),
    "transposed": (linen(lambda x: nn.ConvTranspose(3, (3, 3))(x), IMAGES), "transposed", "ConvTranspose_0"),
    "flatten": (linen(lambda x: dense(flatten(nn.Conv(2, (3, 3))(x)), 8, 2), IMAGES), "flatten", "Dense_0"),
    "autoencoder": (linen(lambda x: dense(flatten(nn.Conv(2, (3, 3))(x)), 8, 72), IMAGES), "flatten", "Dense_0"),
    "weight_norm": (linen(lambda x: nn.WeightNorm(nn.Dense(3))(x), VECTORS), "weight norm", "WeightNorm_0.Dense_0"),
    "spectral_norm": (
        in_nnx(lambda rngs: nnx.SpectralNorm(nnx.Linear(3, 4, rngs=rngs), rngs=rngs)),
        "spectral",
        "part",
    ),
    "lora": (shaped(kernel=(3, 4), lora_down=(3, 2), lora_up=(2, 4)), "LoRA", "net.part"),
    "box": (lambda: {"fc": {"kernel": VECTORS}, "table": nn.Partitioned(VECTORS, ())}, "box", "table.value"),
    "numbered": (lambda: {"fc": {"weight": VECTORS}, "state": [VECTORS]}, "numbered", "state.0"),
}


@pytest.mark.parametrize("kind", POINTED_OUT)
def test_one_notice_names_the_cause_and_the_layer(kind, tmp_path):
    tree, cause, layer = POINTED_OUT[kind]
    [notice] = notices(tree(), tmp_path)
    assert cause in notice
    assert f": {layer}. {ADVICE}" in notice


def test_factors_that_can_be_merged_get_an_error_instead(tmp_path):
    tree = in_nnx(lambda rngs: nnx.LoRALinear(3, 4, lora_rank=2, rngs=rngs))
    with pytest.raises(converters.UsageError, match=r"has LoRA factors: part\.lora.*--lora merge"):
        notices(tree(), tmp_path)


RIGHT = {
    "mlp": linen(lambda x: dense(nn.LayerNorm()(x), 8, 8, 2), VECTORS),
    "equinox_mlp": shaped(weight=(4, 4), bias=(4,)),
    "pooled": linen(lambda x: dense(nn.Conv(4, (3, 3))(x).mean((1, 2)), 8, 2), IMAGES),
    "vit": linen(lambda x: dense(nn.MultiHeadAttention(2)(nn.Conv(4, (2, 2), 2)(x)), 16, 4), IMAGES),
}


@pytest.mark.parametrize("model", RIGHT)
def test_a_model_that_comes_out_right_gets_none(model, tmp_path):
    assert notices(RIGHT[model](), tmp_path) == []


@pytest.mark.parametrize("mapping", ["raw", "own"])
def test_other_mappings_give_none(mapping, tmp_path):
    if mapping == "own":
        mapping = s.write(tmp_path / "own.yaml", "version: 1\nextends: flax\n")
    assert notices(shaped(w=(4, 4))(), tmp_path, mapping=mapping) == []


def test_a_config_beside_the_checkpoint_is_mentioned_until_it_is_given(tmp_path):
    source = s.save(tmp_path / "model/params", {"fc.kernel": np.float32([[1]])})
    s.write(tmp_path / "model/config.json", '{"width": 1}')
    assert any(f"--config {tmp_path / 'model'}" in notice for notice in converters.plan(source).notices)
    assert not any("beside" in notice for notice in converters.plan(source, config=tmp_path / "model").notices)


def test_a_recurrent_cell_after_a_convolution_follows_no_flatten(tmp_path):
    cell = {"kernel": s.normal(6, 12), "recurrent_kernel": s.normal(3, 12)}
    [notice] = notices({"conv": {"kernel": s.normal(3, 3, 1, 2)}, "lstm": cell}, tmp_path)
    assert "recurrent cells" in notice
