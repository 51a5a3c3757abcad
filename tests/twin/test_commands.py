"""--like on each command, the forms of an example, and what is said when nothing fits."""

import numpy as np
import pytest
import torch
from support import assert_same, fail, load, normal, read_json, save, succeed, write
from torch import nn
from twins import Twin

import converters

TWIN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))

    def forward(self, x):
        return self.body(x)
"""
X = normal(3, 4)


def weights(seed=0):
    shapes = {"kernel": (4, 4), "bias": (4,)}
    return {
        f"Dense_{layer}.{leaf}": normal(*shape, seed=2 * seed + layer)
        for layer in range(2)
        for leaf, shape in shapes.items()
    }


def dense(arrays, layer, x):
    return x @ arrays[f"Dense_{layer}.kernel"] + arrays[f"Dense_{layer}.bias"]


def output(arrays):
    return dense(arrays, 1, np.tanh(dense(arrays, 0, X)))


def tensors(arrays):
    return {
        f"body.{2 * layer}.{name}": arrays[f"Dense_{layer}.{leaf}"].T
        for layer in range(2)
        for leaf, name in (("kernel", "weight"), ("bias", "bias"))
    }


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "run/1", weights())


@pytest.fixture
def like(tmp_path):
    np.savez(tmp_path / "example.npz", x=X, output=output(weights()))
    return ["--like", f"{write(tmp_path / 'twin.py', TWIN)}:Net", "--example", tmp_path / "example.npz"]


def test_an_export_is_verified_without_the_twin(tmp_path, source, like, out):
    assert "reproduces the example" in succeed("export", source, out, *like).stderr
    assert_same(load(out), tensors(weights()))
    assert "body.{" in str(read_json(out / "conversion.json")["mapping"])
    (tmp_path / "twin.py").unlink()
    succeed("verify", out, "--source", source)


def test_a_draft_serves_as_the_mapping_of_another_step(tmp_path, source, like, out):
    mapping = write(tmp_path / "mine.yaml", succeed("mapping", "draft", source, *like).stdout)
    succeed("export", save(tmp_path / "later", weights(1)), out, "--mapping", mapping)
    assert_same(load(out), tensors(weights(1)))


def test_a_batch_finds_the_step_that_made_the_example(tmp_path, source, like, out):
    save(tmp_path / "run/2", weights(1))
    succeed("batch", source.parent, out / "{step}", *like)
    assert_same(load(out / "1"), tensors(weights()))
    assert_same(load(out / "2"), tensors(weights(1)))


def test_nothing_is_written_if_the_twin_computes_something_else(tmp_path, source, like, out):
    write(tmp_path / "twin.py", TWIN.replace("Tanh", "ReLU"))
    fail(2, ["export", source, out, *like], "No mapping reproduces the example", "an activation")
    assert not out.exists()


def test_without_an_example_the_open_choices_are_listed(source, like, out):
    fail(2, ["export", source, out, *like[:2]], "Give --example", r"Dense_\{0,1\} is which of the twin's body\.\{0,2\}")


def test_a_module_is_unchanged_by_a_failure(source):
    twin = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    before = {name: tensor.clone() for name, tensor in twin.state_dict().items()}
    with pytest.raises(converters.MappingError):
        converters.load_into(twin, source, example={"x": X, "output": output(weights())})
    assert_same(twin.state_dict(), before)


@pytest.mark.parametrize(
    ("keys", "pack"),
    [
        (("output_0", "output_1"), tuple),
        (("output_1", "output_2"), list),
        (("output.mean", "output.value"), lambda pair: dict(zip(("mean", "value"), pair, strict=True))),
    ],
)
def test_several_outputs_of_one_shape(source, keys, pack):
    twin = Twin(lambda self, x: pack((self.one(x), self.other(x))), one=nn.Linear(4, 4), other=nn.Linear(4, 4))
    outputs = dict(zip(keys, (dense(weights(), 1, X), dense(weights(), 0, X)), strict=True))
    converters.load_into(twin, source, example={"x": X, **outputs})
    assert twin.one.bias.equal(torch.tensor(weights()["Dense_1.bias"]))


def test_an_example_that_cannot_tell_two_mappings_apart_says_so(source):
    twin = Twin(lambda self, x: self.one(x) + self.other(x), one=nn.Linear(4, 4), other=nn.Linear(4, 4))
    example = {"x": X, "output": dense(weights(), 0, X) + dense(weights(), 1, X)}
    assert "cannot tell this mapping from one" in str(converters.load_into(twin, source, example=example))


def test_a_stack_with_a_layer_too_many_is_counted(tmp_path):
    stack = save(tmp_path / "stack", {"blocks.kernel": normal(3, 4, 4), "blocks.bias": normal(3, 4)})
    with pytest.raises(converters.MappingError, match=r"blocks.kernel \[4, 4\] in 1 of the 3 layers that are stacked"):
        converters.load_into(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), stack)


def test_a_draft_that_is_too_large_to_read_back_says_so(tmp_path, source, like):
    buffer = 'self.register_buffer("table", torch.rand(1_000_000))\n        self.body ='
    write(tmp_path / "twin.py", TWIN.replace("self.body =", buffer))
    assert "persistent=False" in succeed("mapping", "draft", source, *like).stderr
