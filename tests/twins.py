"""What the tests of --like share: random weights, a twin of few lines, and the proof on inputs of another seed."""

import haiku as hk
import jax
import keras
import numpy as np
import orbax.checkpoint as ocp
import torch
from support import error, normal
from torch import nn

import converters


class Twin(nn.Module):
    """A module with these members, whose forward is `compute(self, x)`."""

    def __init__(self, compute, **members):
        super().__init__()
        self.compute = compute
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.compute(self, x)


def images(*shape):
    return lambda seed: normal(*shape, seed=seed) * 3


def tokens(*shape, vocabulary):
    return lambda seed: np.random.default_rng(seed).integers(0, vocabulary, shape)


def random_values(name, shape, random):
    """Like trained weights: no two alike, variances positive, and kernels that keep a signal's size."""
    name = name.lower()
    if any(word in name for word in ("var", "scale", "gamma")):
        return random.uniform(0.5, 1.5, shape).astype(np.float32)
    long_dims = [size for size in shape if size > 1]
    spread = np.prod(long_dims[:-1]) ** -0.5 if long_dims[1:] else 0.3
    return random.normal(0, spread, shape).astype(np.float32)


def randomised(tree):
    """The tree with new float arrays. It may hold only their shapes, as `jax.eval_shape` gives them."""
    random = np.random.default_rng(0)

    def replaced(path, leaf):
        if not hasattr(leaf, "dtype") or leaf.dtype != np.float32:
            return leaf
        return random_values(jax.tree_util.keystr(path).replace(".value", ""), leaf.shape, random)

    return jax.tree.map_with_path(replaced, tree)


def saved(path, tree):
    ocp.PyTreeCheckpointer().save(path, tree)
    return path


def linen_source(path, model, inputs):
    """A checkpoint of the model with random weights, and the function that it computes."""
    variables = randomised(jax.eval_shape(model.init, jax.random.key(0), inputs(0)))
    apply = jax.jit(model.apply)
    return saved(path / "run", variables), lambda x: apply(variables, x)


def haiku_source(path, compute, inputs):
    model = hk.transform_with_state(compute)
    params, state = randomised(model.init(jax.random.key(0), inputs(0)))
    checkpoint = saved(path / "run", {"params": params, "state": state} if state else params)
    return checkpoint, lambda x: model.apply(params, state, None, x)[0]


def keras_source(path, compute, inputs, file="model.keras"):
    """A file of the model with random weights, and the model."""
    sample = inputs(0)
    start = keras.Input(sample.shape[1:], dtype="float32" if sample.dtype == np.float32 else "int32")
    model = keras.Model(start, compute(start))
    random = np.random.default_rng(0)
    for variable in model.weights:
        variable.assign(random_values(variable.name, variable.shape, random))
    (model.save_weights if file.endswith(".h5") else model.save)(path / file)
    return path / file, model


def example_of(function, inputs, name="x"):
    return {name: inputs(0), "output": np.asarray(function(inputs(0)))}


def channels_first(x):
    return x.movedim(-1, 1)


def channels_last(x):
    return x.movedim(1, -1)


def prove(twin, source, function, inputs, *, with_example=True, tolerance=2e-5):
    """Loads the twin, and checks it on inputs that the search has not seen."""
    example = example_of(function, inputs) if with_example else None
    loaded = converters.load_into(twin, source, example=example)
    with torch.no_grad():
        assert error(twin.eval()(torch.tensor(inputs(1))), function(inputs(1))) < tolerance
    return loaded
