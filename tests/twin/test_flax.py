"""Each of Flax's conventions, confirmed by running the real layer beside PyTorch's."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from support import normal
from torch import nn
from twins import Twin, channels_first, channels_last, images, linen_source, prove, randomised, saved, tokens

import converters


def model(compute):
    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            return compute(self, x)

    return Model()


def on_images(layer):
    return Twin(lambda self, x: channels_last(self.layer(channels_first(x))), layer=layer)


def prove_linen(tmp_path, compute, twin, inputs, **options):
    return prove(twin, *linen_source(tmp_path, model(compute), inputs), inputs, **options)


CONVOLUTIONS = {
    "1d": (lambda: linen.Conv(4, (3,), padding="VALID"), lambda: nn.Conv1d(4, 4, 3), (2, 7, 4)),
    "3d": (lambda: linen.Conv(3, (3, 3, 3)), lambda: nn.Conv3d(3, 3, 3, padding=1), (1, 4, 4, 4, 3)),
    "grouped": (
        lambda: linen.Conv(6, (3, 2), padding="VALID", feature_group_count=2),
        lambda: nn.Conv2d(4, 6, (3, 2), groups=2),
        (2, 5, 5, 4),
    ),
    "depthwise": (
        lambda: linen.Conv(8, (3, 3), feature_group_count=4),
        lambda: nn.Conv2d(4, 8, 3, padding=1, groups=4),
        (2, 5, 5, 4),
    ),
    "transposed": (
        lambda: linen.ConvTranspose(4, (3, 3), (2, 2), "VALID"),
        lambda: nn.ConvTranspose2d(4, 4, 3, 2),
        (2, 3, 3, 4),
    ),
    "transposed with transpose_kernel": (
        lambda: linen.ConvTranspose(4, (3, 3), (2, 2), "VALID", transpose_kernel=True),
        lambda: nn.ConvTranspose2d(4, 4, 3, 2),
        (2, 3, 3, 4),
    ),
    "dense as 1 x 1": (lambda: linen.Dense(4), lambda: nn.Conv2d(4, 4, 1), (2, 3, 3, 4)),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolutions(tmp_path, kind):
    layer, twin, shape = CONVOLUTIONS[kind]
    prove_linen(tmp_path, lambda _, x: layer()(x), on_images(twin()), images(*shape))


@pytest.mark.parametrize(
    ("cell", "kind"),
    [(linen.LSTMCell, nn.LSTM), (linen.GRUCell, nn.GRU), (linen.SimpleCell, nn.RNN)],
    ids=["lstm", "gru", "rnn"],
)
def test_stacked_bidirectional_cells(tmp_path, cell, kind):
    def compute(_, x):
        for _ in range(2):
            x = linen.Bidirectional(linen.RNN(cell(4)), linen.RNN(cell(4)))(x)
        return x

    twin = Twin(lambda self, x: self.rnn(x)[0], rnn=kind(8, 4, 2, batch_first=True, bidirectional=True))
    prove_linen(tmp_path, compute, twin, images(2, 5, 8))


@pytest.mark.parametrize(
    ("cell", "kind"),
    [(nnx.LSTMCell, nn.LSTM), (nnx.OptimizedLSTMCell, nn.LSTM), (nnx.GRUCell, nn.GRU), (nnx.SimpleCell, nn.RNN)],
    ids=["lstm", "optimized", "gru", "rnn"],
)
def test_nnx_cells_need_no_example(tmp_path, cell, kind):
    source = nnx.RNN(cell(4, 4, rngs=nnx.Rngs(0)))
    nnx.update(source, randomised(nnx.state(source, nnx.Param)))
    twin = Twin(lambda self, x: self.rnn(x)[0], rnn=kind(4, 4, batch_first=True))
    checkpoint = saved(tmp_path / "run", nnx.state(source, nnx.Param))
    prove(twin, checkpoint, source, images(2, 5, 4), with_example=False)


def attend(query, key, value, heads):
    parts = [part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value)]
    return F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)


ATTENTIONS = {
    "built in": lambda: Twin(lambda self, x: self.mix(x, x, x)[0], mix=nn.MultiheadAttention(12, 3, batch_first=True)),
    "four layers": lambda: Twin(
        lambda self, x: self.wo(attend(self.wq(x), self.wk(x), self.wv(x), 3)),
        **{name: nn.Linear(12, 12) for name in ("wq", "wk", "wv", "wo")},
    ),
    "fused by part": lambda: Twin(
        lambda self, x: self.proj(attend(*self.c_attn(x).chunk(3, -1), 3)),
        c_attn=nn.Linear(12, 36),
        proj=nn.Linear(12, 12),
    ),
    "fused by head": lambda: Twin(
        lambda self, x: self.proj(attend(*self.fused(x).unflatten(-1, (3, 3, 4)).movedim(-2, 0).flatten(-2), 3)),
        fused=nn.Linear(12, 36),
        proj=nn.Linear(12, 12),
    ),
}


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention(tmp_path, kind):
    prove_linen(tmp_path, lambda _, x: linen.MultiHeadAttention(3)(x), ATTENTIONS[kind](), images(2, 5, 12))


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention_from_one_fused_kernel(tmp_path, kind):
    def compute(_, x):
        query, key, value = jnp.split(linen.Dense(36)(x).reshape(2, 5, 3, 12), 3, -1)
        return linen.Dense(12)(linen.dot_product_attention(query, key, value).reshape(x.shape))

    prove_linen(tmp_path, compute, ATTENTIONS[kind](), images(2, 5, 12))


def test_cross_attention_with_keys_of_another_width(tmp_path):
    mix = nn.MultiheadAttention(12, 3, kdim=5, vdim=5, batch_first=True)
    twin = Twin(lambda self, x: self.mix(x, x[..., :5], x[..., :5])[0], mix=mix)
    prove_linen(tmp_path, lambda _, x: linen.MultiHeadAttention(3)(x, x[..., :5]), twin, images(2, 5, 12))


@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: channels_last(x).flatten(1)], ids=["chw", "hwc"])
def test_the_order_of_a_flatten(tmp_path, flatten):
    twin = Twin(
        lambda self, x: self.fc(flatten(self.conv(channels_first(x)))), conv=nn.Conv2d(2, 4, 3), fc=nn.Linear(48, 3)
    )

    def compute(_, x):
        return linen.Dense(3)(linen.Conv(4, (3, 3), padding="VALID")(x).reshape(2, -1))

    prove_linen(tmp_path, compute, twin, images(2, 5, 6, 2))


def test_a_decoder_that_reshapes_a_dense_output_into_an_image(tmp_path):
    twin = Twin(
        lambda self, x: channels_last(self.up(self.fc(x).view(-1, 4, 3, 3))),
        fc=nn.Linear(5, 36),
        up=nn.ConvTranspose2d(4, 2, 2, 2),
    )

    def compute(_, x):
        return linen.ConvTranspose(2, (2, 2), (2, 2))(linen.Dense(36)(x).reshape(-1, 3, 3, 4))

    prove_linen(tmp_path, compute, twin, images(2, 5))


def test_ties_and_raw_parameters(tmp_path):
    def compute(self, x):
        table = linen.Embed(11, 6)
        position = self.param("position", linen.initializers.zeros, (1, 5, 6))
        temperature = self.param("temperature", linen.initializers.zeros, ())
        return table.attend(linen.RMSNorm()(table(x) + position)) * temperature

    twin = Twin(
        lambda self, x: self.head(self.norm(self.words(x) + self.places)) * self.heat,
        head=nn.Linear(6, 11, bias=False),
        words=nn.Embedding(11, 6),
        places=nn.Parameter(torch.zeros(5, 6)),
        heat=nn.Parameter(torch.zeros(1)),
        norm=nn.RMSNorm(6, 1e-6),
    )
    twin.head.weight = twin.words.weight
    prove_linen(tmp_path, compute, twin, tokens(2, 5, vocabulary=11), with_example=False)
    assert twin.head.weight is twin.words.weight


class Gated(linen.Module):
    @linen.compact
    def __call__(self, x, _=None):
        normed = linen.LayerNorm()(x)
        first, second = linen.Dense(10)(normed), linen.Dense(10)(normed)
        return x + linen.Dense(6)(first * linen.silu(second)), None


def gated_twin():
    return Twin(
        lambda self, x: x + self.down(F.silu(self.gate(self.norm(x))) * self.up(self.norm(x))),
        norm=nn.LayerNorm(6, 1e-6),
        gate=nn.Linear(6, 10),
        up=nn.Linear(6, 10),
        down=nn.Linear(10, 6),
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_scanned_layers_with_gate_and_up_in_the_other_order(tmp_path, axis):
    scanned = linen.scan(Gated, variable_axes={"params": axis}, split_rngs={"params": True}, length=4)
    twin = nn.Sequential(*(gated_twin() for _ in range(4)))
    loaded = prove_linen(tmp_path, lambda _, x: scanned()(x, None)[0], twin, images(2, 6))
    assert len(loaded.mapping.splitlines()) < 25


def test_a_vmapped_ensemble(tmp_path):
    ensemble = linen.vmap(Gated, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=None, axis_size=3)
    twin = Twin(
        lambda self, x: torch.stack([member(x) for member in self.members]),
        members=nn.ModuleList(gated_twin() for _ in range(3)),
    )
    prove_linen(tmp_path, lambda _, x: ensemble()(x)[0], twin, images(2, 6))


@pytest.mark.parametrize("norm", [linen.WeightNorm, linen.SpectralNorm])
def test_a_normalised_kernel_is_refused_with_its_cause(tmp_path, norm):
    keywords = {"update_stats": False} if norm is linen.SpectralNorm else {}
    source = model(lambda _, x: norm(linen.Dense(4))(x, **keywords))
    checkpoint = saved(tmp_path / "run", source.init(jax.random.key(0), normal(2, 4)))
    with pytest.raises(converters.MappingError, match="weight or spectral norm"):
        converters.load_into(nn.Linear(4, 4), checkpoint)


def test_nested_calls_which_number_the_outer_layer_first(tmp_path):
    def compute(_, x):
        for _ in range(5):
            x += linen.Dense(6)(linen.relu(linen.Dense(6)(linen.LayerNorm(1e-5)(x))))
        return x

    branches = [nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)) for _ in range(5)]
    twin = nn.Sequential(*(Twin(lambda self, x: x + self.branch(x), branch=branch) for branch in branches))
    prove_linen(tmp_path, compute, twin, images(3, 6))


def test_towers_that_the_twin_runs_in_another_order(tmp_path):
    def tower(x):
        for _ in range(3):
            x = jnp.tanh(linen.Dense(6)(x))
        return x

    towers = {name: nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(6, 6), nn.Tanh()))) for name in "xyz"}
    twin = Twin(lambda self, x: -self.z(x) + self.x(x) * self.y(x), **towers)
    prove_linen(tmp_path, lambda _, x: tower(x) * tower(x) - tower(x), twin, images(3, 6))


def test_an_image_joined_with_a_vector_needs_an_example(tmp_path):
    def compute(_, x):
        image = linen.Conv(4, (3, 3))(x).reshape(2, -1)
        return linen.Dense(3)(jnp.concatenate([image, x[:, 0, 0, :1]], 1))

    checkpoint, _ = linen_source(tmp_path, model(compute), images(2, 3, 3, 2))
    with pytest.raises(converters.MappingError, match="whether fc takes a flattened image"):
        converters.load_into(Twin(None, conv=nn.Conv2d(2, 4, 3), fc=nn.Linear(37, 3)), checkpoint)
