"""Models of real depth, under automatic names, must take few forward passes. They are narrow, to keep this quick."""

import flax.linen as linen
import haiku as hk
import jax
import jax.numpy as jnp
import keras
import pytest
import transformers
from torch import nn
from twins import Twin, channels_first, haiku_source, images, keras_source, linen_source, prove, tokens

MOST_FORWARD_PASSES = 20
DEPTHS = [3, 4, 6, 3]


def normed_convolution(x, width, size, stride=1):
    x = linen.Conv(width, (size, size), stride, size // 2, use_bias=False)(x)
    return linen.BatchNorm(use_running_average=True)(x)


class Bottleneck(linen.Module):
    width: int
    stride: int

    @linen.compact
    def __call__(self, x):
        y = linen.relu(normed_convolution(x, self.width, 1))
        y = linen.relu(normed_convolution(y, self.width, 3, self.stride))
        y = normed_convolution(y, 4 * self.width, 1)
        if x.shape != y.shape:
            x = normed_convolution(x, 4 * self.width, 1, self.stride)
        return linen.relu(x + y)


class ResNet50(linen.Module):
    width: int

    @linen.compact
    def __call__(self, x):
        x = linen.relu(normed_convolution(x, self.width, 7, 2))
        x = linen.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, depth in enumerate(DEPTHS):
            for block in range(depth):
                x = Bottleneck(self.width << stage, 2 if stage and not block else 1)(x)
        return linen.Dense(10)(x.mean((1, 2)))


def keras_resnet_50(x):
    """All its layers are numbered in one row, and a shortcut is made before the layers that it bypasses."""
    layers = keras.layers

    def normed(x, width, size, stride=1):
        x = layers.Conv2D(width, size, stride, use_bias=False)(layers.ZeroPadding2D(size // 2)(x))
        return layers.BatchNormalization(epsilon=1e-5)(x)

    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(normed(x, 8, 7, 2))))
    for stage, depth in enumerate(DEPTHS):
        for block in range(depth):
            width, stride = 8 << stage, 2 if stage and not block else 1
            shortcut = x if block else normed(x, 4 * width, 1, stride)
            x = layers.ReLU()(normed(x, width, 1))
            x = layers.ReLU()(normed(x, width, 3, stride))
            x = layers.ReLU()(normed(x, 4 * width, 1) + shortcut)
    return layers.Dense(10)(layers.GlobalAveragePooling2D()(x))


@pytest.mark.parametrize(("make", "model"), [(linen_source, ResNet50(8)), (keras_source, keras_resnet_50)])
def test_resnet_50_into_the_class_of_transformers(tmp_path, make, model):
    sizes = [32, 64, 128, 256]
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=sizes, depths=DEPTHS, num_labels=10)
    net = transformers.ResNetForImageClassification(config)
    twin = Twin(lambda self, x: self.net(channels_first(x)).logits, net=net)
    inputs = images(2, 32, 32, 3)
    loaded = prove(twin, *make(tmp_path, model, inputs), inputs)
    assert loaded.forward_passes <= MOST_FORWARD_PASSES
    assert len(loaded.mapping.splitlines()) < 120


class Block(linen.Module):
    mask: bool

    @linen.compact
    def __call__(self, x):
        mask = linen.make_causal_mask(x[..., 0]) if self.mask else None
        x += linen.MultiHeadAttention(4)(linen.LayerNorm(1e-5)(x), mask=mask)
        hidden = linen.Dense(4 * x.shape[-1])(linen.LayerNorm(1e-5)(x))
        return x + linen.Dense(x.shape[-1])(linen.gelu(hidden, approximate=self.mask))


class Transformer(linen.Module):
    width: int
    is_causal: bool

    @linen.compact
    def __call__(self, ids):
        words = linen.Embed(50, self.width)
        x = words(ids) + linen.Embed(16, self.width)(jnp.arange(ids.shape[1]))
        for _ in range(12):
            x = Block(self.is_causal)(x)
        return words.attend(linen.LayerNorm(1e-5)(x))


def test_twelve_layers_into_gpt2(tmp_path):
    width = 32
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=width, n_layer=12, n_head=4)
    twin = Twin(lambda self, x: self.gpt(x).logits, gpt=transformers.GPT2LMHeadModel(config))
    inputs = tokens(2, 16, vocabulary=50)
    loaded = prove(twin, *linen_source(tmp_path, Transformer(width, True), inputs), inputs)
    assert loaded.forward_passes <= MOST_FORWARD_PASSES
    assert len(loaded.mapping.splitlines()) < 80


def test_twelve_layers_into_pytorchs_encoder(tmp_path):
    width = 32
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True, norm_first=True)
    twin = Twin(
        lambda self, x: self.body(self.words(x) + self.places.weight) @ self.words.weight.T,
        words=nn.Embedding(50, width),
        places=nn.Embedding(16, width),
        body=nn.TransformerEncoder(block, 12, nn.LayerNorm(width), enable_nested_tensor=False),
    )
    inputs = tokens(2, 16, vocabulary=50)
    loaded = prove(twin, *linen_source(tmp_path, Transformer(width, False), inputs), inputs)
    assert loaded.forward_passes <= MOST_FORWARD_PASSES


def test_twelve_layers_that_haiku_numbers_in_one_row(tmp_path):
    def compute(x):
        for _ in range(12):
            normed = hk.LayerNorm(-1, True, True)(x)
            x += hk.MultiHeadAttention(2, 4, w_init=hk.initializers.RandomNormal())(normed, normed, normed)
            x += hk.Sequential([hk.Linear(16), jax.nn.relu, hk.Linear(8)])(hk.LayerNorm(-1, True, True)(x))
        return x

    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
    twin, inputs = nn.TransformerEncoder(block, 12, enable_nested_tensor=False), images(2, 5, 8)
    assert prove(twin, *haiku_source(tmp_path, compute, inputs), inputs).forward_passes <= MOST_FORWARD_PASSES
