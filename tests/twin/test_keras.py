"""The conventions of Keras 3, confirmed by running the real layers beside PyTorch's."""

import pytest
import torch
from keras import layers
from torch import nn
from twins import Twin, channels_first, channels_last, images, keras_source, prove, tokens

import converters


@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5"])
def test_convolutions(tmp_path, file):
    def compute(x):
        x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", groups=2)(x))
        x = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(x)
        x = layers.SeparableConv2D(4, 3, padding="same", depth_multiplier=2)(x)
        return layers.Conv2DTranspose(4, 2, 2)(x)

    body = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, groups=2),
        nn.BatchNorm2d(4, 1e-3),
        nn.Conv2d(4, 8, 3, padding=1, groups=4),
        nn.Conv2d(8, 16, 3, padding=1, groups=8, bias=False),
        nn.Conv2d(16, 4, 1),
        nn.ConvTranspose2d(4, 4, 2, 2),
    )
    inputs = images(2, 4, 4, 4)
    twin = Twin(lambda self, x: channels_last(self.body(channels_first(x))), body=body)
    prove(twin, *keras_source(tmp_path, compute, inputs, file), inputs)


@pytest.mark.parametrize(
    ("cell", "kind"), [(layers.LSTM, nn.LSTM), (layers.GRU, nn.GRU), (layers.SimpleRNN, nn.RNN)], ids=repr
)
def test_stacked_bidirectional_cells(tmp_path, cell, kind):
    def compute(x):
        x = layers.Embedding(9, 8)(x)
        for _ in range(2):
            x = layers.Bidirectional(cell(4, return_sequences=True))(x)
        return x

    rnn = kind(8, 4, 2, batch_first=True, bidirectional=True)
    twin = Twin(lambda self, x: self.rnn(self.words(x))[0], words=nn.Embedding(9, 8), rnn=rnn)
    inputs = tokens(2, 5, vocabulary=9)
    prove(twin, *keras_source(tmp_path, compute, inputs), inputs)


def test_an_encoder_block(tmp_path):
    def compute(x):
        for _ in range(2):
            x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
            x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(8, "relu")(x)))
        return x

    block = nn.TransformerEncoderLayer(8, 2, 8, layer_norm_eps=1e-3, batch_first=True)
    inputs = images(2, 5, 8)
    prove(nn.TransformerEncoder(block, 2), *keras_source(tmp_path, compute, inputs), inputs)


def test_a_gru_that_resets_first_is_refused_with_its_cause(tmp_path):
    file, _ = keras_source(tmp_path, layers.GRU(4, reset_after=False), images(2, 5, 4))
    with pytest.raises(converters.MappingError, match="reset_after=False"):
        converters.load_into(nn.GRU(4, 4), file)


def test_a_normalization_fills_buffers_of_other_names(tmp_path):
    def compute(x):
        x = layers.Normalization()(x)
        return layers.MultiHeadAttention(2, 2)(x, x)

    inputs = images(2, 5, 4)
    file, model = keras_source(tmp_path, compute, inputs)
    model.layers[1].finalize_state()
    twin = Twin(
        lambda self, x: self.mix(*[(x - self.centre) / self.spread.sqrt()] * 3)[0],
        centre=nn.Buffer(torch.zeros(4)),
        spread=nn.Buffer(torch.ones(4)),
        mix=nn.MultiheadAttention(4, 2, batch_first=True),
    )
    prove(twin, file, model, inputs)
