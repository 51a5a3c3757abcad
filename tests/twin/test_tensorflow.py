"""The conventions of Sonnet, Slim and Keras 2, on the files that tests/data/make_twins.py wrote with them."""

import numpy as np
import pytest
import torch
from support import DATA, error
from torch import nn
from twins import Twin, channels_first

import converters


def sonnet():
    def compute(self, x):
        rows = self.image(channels_first(x)).mean(3)
        return self.last(self.rnn(rows.permute(2, 0, 1))[0][-1])

    image = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ConvTranspose2d(3, 3, 2, 2))
    return Twin(compute, image=image, rnn=nn.LSTM(3, 3), last=nn.Linear(3, 3))


def keras_2():
    return Twin(
        lambda self, x: self.last(self.rnn(self.front(x.mT).mT)[0]),
        front=nn.Sequential(nn.Conv1d(4, 4, 3, groups=4, bias=False), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4, 1e-3)),
        rnn=nn.GRU(4, 2, batch_first=True, bidirectional=True),
        last=nn.Linear(4, 4),
    )


def slim():
    layers = nn.Sequential(
        *(nn.Conv2d(3, 3, 3, padding=1, bias=False), nn.BatchNorm2d(3, 1e-3), nn.ReLU()),
        *(nn.Conv2d(3, 3, 3, padding=1, groups=3, bias=False), nn.Conv2d(3, 4, 1)),
        *(nn.Flatten(), nn.Linear(64, 5)),
    )
    return Twin(lambda self, x: self.layers(channels_first(x)), layers=layers)


@pytest.mark.parametrize(
    ("build", "path"), [(sonnet, "sonnet/ckpt"), (keras_2, "keras-2/model.h5"), (slim, "slim/ckpt")]
)
def test_a_twin_computes_what_the_source_did(build, path):
    twin, source = build().eval(), DATA / "twins" / path
    converters.load_into(twin, source, example=source.parent / "example.npz")
    with np.load(source.parent / "check.npz") as check, torch.no_grad():
        assert error(twin(torch.tensor(check["x"])), check["output"]) < 2e-5
