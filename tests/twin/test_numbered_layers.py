"""Layers and leaves that have only numbers to go by, and a twin that has no shapes yet."""

import numpy as np
import pytest
import torch
from support import normal
from torch import nn

import converters
from converters.errors import MappingError, UsageError


def dense_layers(folder, names):
    """Each layer's bias is its place in the model."""
    arrays = {f"{name}/kernel": normal(4, 4, seed=place) for place, name in enumerate(names)}
    arrays |= {f"{name}/bias": np.full(4, place, np.float32) for place, name in enumerate(names)}
    np.savez(folder / "weights.npz", **arrays)
    return folder / "weights.npz"


def linear_layers(names):
    return nn.ModuleDict({name: nn.Linear(4, 4) for name in names})


@pytest.mark.parametrize(
    ("stored", "in_twin"),
    [
        ("Dense_0 Dense_1", "dense1 dense2"),
        ("Dense_0 Dense_1 Dense_2", "dense_1 dense_2 dense_3"),
        ("dense dense_1", "dense1 last"),
        ("layers_0 layers_1 layers_2", "layers_0 layers_2 layers_4"),
    ],
)
def test_layers_that_are_counted_in_another_way_need_an_example(stored, in_twin, tmp_path):
    with pytest.raises(MappingError, match="Give --example"):
        converters.load_into(linear_layers(in_twin.split()), dense_layers(tmp_path, stored.split()))


def test_layers_that_are_counted_alike_need_none(tmp_path):
    twin = linear_layers(["dense2", "dense0", "dense1"])
    converters.load_into(twin, dense_layers(tmp_path, ["Dense_0", "Dense_1", "Dense_2"]))
    assert [twin[f"dense{place}"].bias[0] for place in range(3)] == [0, 1, 2]


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixing, self.shift = nn.Parameter(torch.zeros(4, 4)), nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return x @ self.mixing + self.shift


@pytest.mark.parametrize("build", [lambda: nn.Linear(4, 4), Affine], ids=["linear", "parameters"])
def test_a_kernel_and_bias_that_are_only_numbered(build, tmp_path):
    kernel, bias, x = normal(4, 4), normal(4, seed=1), normal(3, 4, seed=2)
    np.savez(tmp_path / "weights.npz", **{"fc/0": kernel, "fc/1": bias})
    twin = nn.Sequential(build())
    converters.load_into(twin, tmp_path / "weights.npz", example={"x": x, "output": x @ kernel + bias})
    np.testing.assert_allclose(twin(torch.eye(4)).detach(), kernel + bias, atol=1e-6)
    with pytest.raises(MappingError, match="Give --example"):
        converters.load_into(twin, tmp_path / "weights.npz")


def test_a_lazy_twin_is_told_to_run_once(tmp_path):
    with pytest.raises(UsageError, match="Call the twin once"):
        converters.load_into(nn.LazyLinear(4), dense_layers(tmp_path, ["fc"]))
