"""The conventions of Haiku and Equinox, confirmed by running the real layers beside PyTorch's."""

import equinox as eqx
import haiku as hk
import jax
import pytest
import torch.nn.functional as F
from torch import nn
from twins import Twin, channels_first, channels_last, haiku_source, images, prove, randomised, saved

import converters

KEY = jax.random.key(0)


def test_haiku_convolutions_and_batch_norm(tmp_path):
    def compute(x):
        x = hk.Conv2D(4, 3)(x)
        x = jax.nn.relu(hk.BatchNorm(True, True, 0.9)(x, is_training=hk.running_init()))
        x = hk.DepthwiseConv2D(2, 3)(x)
        x = hk.GroupNorm(2)(hk.Conv2DTranspose(8, 2, 2)(x))
        return hk.Linear(3)(hk.Flatten()(x))

    layers = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 8, 3, padding=1, groups=4),
        nn.ConvTranspose2d(8, 8, 2, 2),
        nn.GroupNorm(2, 8),
        nn.Flatten(),
        nn.Linear(8 * 6 * 6, 3),
    )
    inputs = images(2, 3, 3, 4)
    twin = Twin(lambda self, x: self.layers(channels_first(x)), layers=layers)
    prove(twin, *haiku_source(tmp_path, compute, inputs), inputs)


def test_haiku_attention(tmp_path):
    def compute(x):
        x = hk.LayerNorm(-1, True, True)(x)
        return hk.MultiHeadAttention(2, 4, w_init=hk.initializers.RandomNormal())(x, x, x)

    twin = Twin(
        lambda self, x: self.mix(*[self.norm(x)] * 3)[0],
        norm=nn.LayerNorm(8),
        mix=nn.MultiheadAttention(8, 2, batch_first=True),
    )
    inputs = images(2, 5, 8)
    prove(twin, *haiku_source(tmp_path, compute, inputs), inputs)


def unrolled(make_core):
    def compute(x):
        core = make_core()
        return hk.static_unroll(core, x, core.initial_state(x.shape[1]))[0]

    return compute


@pytest.mark.parametrize(
    ("core", "module"),
    [
        (lambda: hk.DeepRNN([hk.LSTM(4), hk.LSTM(4)]), lambda: nn.LSTM(4, 4, 2)),
        (lambda: hk.VanillaRNN(4), lambda: nn.RNN(4, 4, nonlinearity="relu")),
    ],
    ids=["lstm", "rnn"],
)
def test_haiku_cells(tmp_path, core, module):
    inputs = images(5, 2, 4)
    twin = Twin(lambda self, x: self.core(x)[0], core=module())
    prove(twin, *haiku_source(tmp_path, unrolled(core), inputs), inputs)


def test_haikus_gru_is_refused_with_its_cause(tmp_path):
    checkpoint, _ = haiku_source(tmp_path, unrolled(lambda: hk.GRU(4)), images(5, 2, 4))
    with pytest.raises(converters.MappingError, match="applies the reset gate before the matrix"):
        converters.load_into(nn.GRU(4, 4), checkpoint)


def equinox_source(path, model):
    """The model with random weights, and a checkpoint of them."""
    arrays, rest = eqx.partition(model, eqx.is_array)
    arrays = randomised(arrays)
    return eqx.combine(jax.tree.map(jax.numpy.asarray, arrays), rest), saved(path / "run", arrays)


def test_equinox_convolutions_norms_and_square_linear_layers(tmp_path):
    layers = [
        eqx.nn.Conv2d(4, 4, 3, padding=1, groups=2, key=KEY),
        eqx.nn.GroupNorm(2, 4),
        eqx.nn.ConvTranspose2d(4, 4, 2, 2, key=KEY),
        eqx.nn.Lambda(jax.numpy.ravel),
        eqx.nn.MLP(4 * 6 * 6, 5, 5, 2, key=KEY),
    ]
    model, checkpoint = equinox_source(tmp_path, eqx.nn.Sequential(layers))
    twin = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, groups=2),
        nn.GroupNorm(2, 4),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.Flatten(),
        *(nn.Linear(4 * 6 * 6, 5), nn.ReLU(), nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 5)),
    )
    prove(twin, checkpoint, jax.vmap(model), images(2, 4, 3, 3))


def test_equinox_attention_with_only_an_output_bias(tmp_path):
    model, checkpoint = equinox_source(
        tmp_path, {"mix": eqx.nn.MultiheadAttention(2, 8, use_output_bias=True, key=KEY)}
    )
    twin = Twin(lambda self, x: self.attn(x, x, x)[0], attn=nn.MultiheadAttention(8, 2, batch_first=True))
    prove(twin, checkpoint, jax.vmap(lambda x: model["mix"](x, x, x)), images(2, 5, 8))


def test_equinox_cells(tmp_path):
    cells = {"first": eqx.nn.LSTMCell(4, 4, key=KEY), "second": eqx.nn.GRUCell(4, 4, key=KEY)}
    model, checkpoint = equinox_source(tmp_path, cells)
    twin = Twin(
        lambda self, x: self.gru(self.lstm(x, (x, F.tanh(x)))[0], x), lstm=nn.LSTMCell(4, 4), gru=nn.GRUCell(4, 4)
    )
    function = jax.vmap(lambda x: model["second"](model["first"](x, (x, jax.numpy.tanh(x)))[0], x))
    prove(twin, checkpoint, function, images(3, 4), with_example=False)


def test_channels_last_examples_serve_a_channels_first_twin(tmp_path):
    inputs = images(2, 5, 6, 3)
    checkpoint, function = haiku_source(tmp_path, lambda x: hk.Conv2D(4, 3)(x), inputs)
    twin = nn.Conv2d(3, 4, 3, padding=1)
    converters.load_into(twin, checkpoint, example={"x": inputs(0), "output": function(inputs(0))})
    wrapped = Twin(lambda self, x: channels_last(self.conv(channels_first(x))), conv=nn.Conv2d(3, 4, 3, padding=1))
    prove(wrapped, checkpoint, function, inputs)
    assert twin.weight.equal(wrapped.conv.weight)


def test_equinox_batch_norm_with_its_numbered_state(tmp_path):
    def batched(model):
        return jax.vmap(model, (0, None), (0, None), axis_name="batch")

    def make():
        return eqx.nn.Sequential([eqx.nn.BatchNorm(4, "batch", mode="ema") for _ in range(2)])

    model, state = eqx.nn.make_with_state(make)()
    model, _ = equinox_source(tmp_path, model)
    inputs = images(6, 4)
    state = batched(model)(inputs(2), state)[1]
    checkpoint = saved(tmp_path / "both", {"model": eqx.filter(model, eqx.is_array), "state": state})
    twin = nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4))
    prove(twin, checkpoint, lambda x: batched(eqx.nn.inference_mode(model))(x, state)[0], inputs)
