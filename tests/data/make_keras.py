"""Writes keras/ with the real libraries: `python make_keras.py keras`, and then `python make_keras.py tf_keras`.

It needs keras, tf-keras, tensorflow-cpu, jax and orbax-checkpoint. Beside each model's files lies `MODEL.expected.npz`:
every weight as Keras loads it back, under the path that it should get, and each moving average under `average/PATH`.
"""

import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np

LIBRARY = sys.argv[1]
IS_KERAS_3 = LIBRARY == "keras"
os.environ["KERAS_BACKEND"] = "jax"
keras = importlib.import_module(LIBRARY)
layers = keras.layers
FOLDER = Path(__file__).parent / "keras" / ("3" if IS_KERAS_3 else "2")
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def randomised(model):
    """No two weights are then alike. They are positive, as variances must be."""
    for weight in model.weights:
        weight.assign(np.abs(normal(*weight.shape)).astype(np.asarray(weight.numpy()).dtype))
    return model


def own(path, layer, *names):
    """Keras 3 calls a depthwise kernel `kernel`."""
    return {f"{path}/{name}": getattr(layer, name if hasattr(layer, name) else "kernel") for name in names}


def expect(name, weights, optimizer=None):
    arrays = {path: weight.numpy() for path, weight in weights.items()}
    if optimizer:
        trained, averages = optimizer
        by_weight = {id(weight): average for weight, average in zip(trained, averages, strict=True)}
        arrays |= {f"average/{path}": by_weight[id(w)].numpy() for path, w in weights.items() if id(w) in by_weight}
    np.savez(FOLDER / f"{name}.expected.npz", **arrays)


def zoo():
    """One of each kind of layer, with settings that change its variables. One layer is used twice."""
    images, tokens = keras.Input((6, 6, 2)), keras.Input((3,), dtype="int32")
    x = layers.Conv2D(3, 2, use_bias=False, name="conv")(images)
    x = layers.BatchNormalization(name="bn", trainable=False)(x)
    x = layers.DepthwiseConv2D(2, depth_multiplier=2, name="spatial")(x)
    x = layers.SeparableConv2D(2, 2, name="separable")(x)
    x = layers.Conv2DTranspose(4, 2, name="up")(x)
    x = layers.GlobalAveragePooling2D()(layers.PReLU(shared_axes=[1, 2], name="prelu")(x))
    y = layers.Embedding(7, 4, name="embed")(tokens)
    y = layers.LayerNormalization(name="norm")(layers.MultiHeadAttention(2, 2, name="mha")(y, y))
    y = layers.Bidirectional(layers.GRU(2, return_sequences=True, name="gru"), name="both")(y)
    y = layers.LSTM(4, use_bias=False, name="lstm")(layers.Dropout(0.1)(y))
    shared = layers.Dense(4, name="shared")
    inner = keras.Sequential([layers.Dense(4, name="first"), layers.Dense(4, name="second")], name="inner")
    return keras.Model([images, tokens], inner(layers.Add()([shared(x), shared(y)])), name="zoo")


def zoo_weights(model):
    get = model.get_layer
    weights = own("conv", get("conv"), "kernel") | own("prelu", get("prelu"), "alpha")
    weights |= own("bn", get("bn"), "gamma", "beta", "moving_mean", "moving_variance")
    weights |= own("spatial", get("spatial"), "depthwise_kernel", "bias")
    weights |= own("separable", get("separable"), "depthwise_kernel", "pointwise_kernel", "bias")
    weights |= own("embed", get("embed"), "embeddings") | own("norm", get("norm"), "gamma", "beta")
    weights |= own("lstm/lstm_cell", get("lstm").cell, "kernel", "recurrent_kernel")
    for side in (get("both").forward_layer, get("both").backward_layer):
        weights |= own(f"both/{side.name}/gru_cell", side.cell, "kernel", "recurrent_kernel", "bias")
    dense = {"up": get("up"), "shared": get("shared")}
    dense |= {f"inner/{layer.name}": layer for layer in get("inner").layers}
    for attribute in ("_query_dense", "_key_dense", "_value_dense", "_output_dense"):
        projection = getattr(get("mha"), attribute)
        dense[f"mha/{projection.name}"] = projection
    for path, layer in dense.items():
        weights |= own(path, layer, "kernel", "bias")
    assert len(weights) == len(model.weights)
    return weights


def write_zoo():
    model = randomised(zoo())
    model.compile(keras.optimizers.SGD(0.1, use_ema=True), "mse", metrics=["mae"])
    model.train_on_batch([normal(2, 6, 6, 2), np.ones((2, 3), "int32")], normal(2, 4))
    averages = model.optimizer._model_variables_moving_average
    for average in averages:
        average.assign(normal(*average.shape))
    model.save(FOLDER / "zoo.keras")
    model.save(FOLDER / "zoo.h5")
    loaded = keras.models.load_model(FOLDER / "zoo.keras")
    expect("zoo", zoo_weights(loaded), (loaded.trainable_variables, averages))

    untrained = zoo()
    untrained.set_weights(model.get_weights())
    if IS_KERAS_3:
        untrained.save_weights(FOLDER / "sharded.weights.json", max_shard_size=700 / 2**30)
    else:
        untrained.save_weights(FOLDER / "zoo-weights.h5")
    untrained.save_weights(FOLDER / "zoo.weights.h5")


def write_norms():
    """Without the config, the first variable of each could be its scale or its offset."""
    stack = [layers.BatchNormalization(scale=False, name="bn"), layers.LayerNormalization(center=False, name="ln")]
    model = randomised(keras.Sequential([keras.Input((3,)), *stack]))
    model.save(FOLDER / "norms.keras")
    model.save_weights(FOLDER / "norms.weights.h5")
    expect("norms", own("bn", stack[0], "beta", "moving_mean", "moving_variance") | own("ln", stack[1], "gamma"))


class Scale(layers.Layer):
    """Its variables have the shapes of a dense layer's."""

    def build(self, shape):
        self.mix, self.shift = self.add_weight(shape=(3, 3)), self.add_weight(shape=(3,))

    def call(self, x):
        return x @ self.mix + self.shift


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [layers.Dense(3, name="a"), [layers.Dense(3, name="b")]]
        self.by_task = {"x": layers.Dense(3, name="task")}
        self.custom = Scale(name="scale")
        self.head = layers.Dense(3)
        self.same_head = self.head

    def call(self, x):
        return self.head(self.custom(self.by_task["x"](self.blocks[1][0](self.blocks[0](x)))))


def write_subclassed():
    model = Subclassed()
    model(normal(1, 3))
    randomised(model).save(FOLDER / "subclassed.keras")
    weights = {"scale/0": model.custom.mix, "scale/1": model.custom.shift}
    dense = {"blocks/a": model.blocks[0], "blocks/container/b": model.blocks[1][0], "by_task/task": model.by_task["x"]}
    for path, layer in (dense | {"head": model.head}).items():
        weights |= own(path, layer, "kernel", "bias")
    expect("subclassed", weights)


def write_adapters():
    """Also bfloat16, and the unzipped form."""
    stack = [layers.Dense(4, lora_rank=2, name="fc"), layers.Dense(2, dtype="bfloat16", name="half")]
    randomised(keras.Sequential([keras.Input((3,)), *stack])).save(FOLDER / "adapters", zipped=False)
    loaded = keras.models.load_model(FOLDER / "adapters")
    arrays = {f"{layer.name}/{name}": getattr(layer, name) for layer in loaded.layers for name in ("kernel", "bias")}
    np.savez(FOLDER / "adapters.expected.npz", **{path: np.asarray(x, np.float32) for path, x in arrays.items()})


def write_callback():
    stack = [layers.DepthwiseConv1D(2, name="spatial"), layers.BatchNormalization(name="bn"), layers.Dropout(0.1)]
    model = randomised(keras.Sequential([keras.Input((3, 2)), *stack, layers.Dense(2, name="fc")], name="net"))
    model.compile(keras.optimizers.Adam(0.1, use_ema=True), "mse")
    weights = own("net/spatial", stack[0], "depthwise_kernel", "bias") | own(
        "net/fc", model.layers[3], "kernel", "bias"
    )
    weights |= own("net/bn", stack[1], "gamma", "beta", "moving_mean", "moving_variance")

    def note_weights(*_):
        """As `fit` ends, it overwrites the weights with their averages."""
        expect("callback", weights, (model.trainable_variables, model.optimizer._model_variables_moving_average))

    saver = keras.callbacks.OrbaxCheckpoint(str(FOLDER.absolute() / "callback"), save_on_background=False)
    noter = keras.callbacks.LambdaCallback(on_epoch_end=note_weights)
    model.fit(normal(8, 3, 2), normal(8, 2, 2), batch_size=2, callbacks=[saver, noter], verbose=0)


shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
write_zoo()
write_norms()
if IS_KERAS_3:
    write_subclassed()
    write_adapters()
    write_callback()
