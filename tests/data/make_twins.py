"""Writes tests/data/twins with TensorFlow (2.22), tf-keras, Sonnet and Slim: each checkpoint with two examples."""

import os
import shutil
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Slim needs Keras 2's layers.

import numpy as np
import sonnet as snt
import tensorflow as tf
import tf_keras as keras
import tf_slim as slim
from tf_keras.src import legacy_tf_layers

HERE = Path(__file__).resolve().parent / "twins"
RANDOM = np.random.default_rng(0)
v1 = tf.compat.v1
sys.modules["tf_keras.legacy_tf_layers"] = legacy_tf_layers  # Where TensorFlow looks for them.


def normal(*shape):
    return RANDOM.normal(0, 0.4, shape).astype(np.float32)


def random_like(variable):
    values = normal(*variable.shape)
    return 0.5 + abs(values) if "variance" in variable.name or "gamma" in variable.name else values


def randomise(variables):
    for variable in variables:
        if variable.dtype == tf.float32:
            variable.assign(random_like(variable))


def save_examples(name, function, *shape):
    for file in ("example", "check"):
        x = normal(*shape)
        np.savez(HERE / name / file, x=x, output=function(x))


def sonnet():
    model = snt.Module()
    model.conv, model.norm, model.up = snt.Conv2D(3, 3), snt.BatchNorm(True, True), snt.Conv2DTranspose(3, 2, stride=2)
    model.core, model.head = snt.LSTM(3), snt.Linear(3)

    def function(x, is_training=False):
        rows = tf.reduce_mean(model.up(model.norm(model.conv(x), is_training)), 2)
        states = snt.static_unroll(model.core, tf.transpose(rows, (1, 0, 2)), model.core.initial_state(2))[0]
        return model.head(states[-1])

    function(normal(2, 3, 3, 3), is_training=True)
    randomise(model.variables)
    tf.train.Checkpoint(model=model).write(str(HERE / "sonnet/ckpt"))
    save_examples("sonnet", function, 2, 3, 3, 3)


def keras_2():
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.SeparableConv1D(4, 3, input_shape=(7, 4)),
            layers.BatchNormalization(),
            layers.Bidirectional(layers.GRU(2, return_sequences=True)),
            layers.Dense(4),
        ]
    )
    randomise(model.weights)
    (HERE / "keras-2").mkdir()
    model.save(HERE / "keras-2/model.h5")
    save_examples("keras-2", model, 2, 7, 4)


def slim_model():
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (2, 4, 4, 3))
        with slim.arg_scope([slim.batch_norm], is_training=False):
            y = slim.conv2d(x, 3, 3, normalizer_fn=slim.batch_norm)
            y = slim.separable_conv2d(y, 4, 3, activation_fn=None)
            y = slim.fully_connected(slim.flatten(y), 5, activation_fn=None)
        session.run([variable.assign(random_like(variable)) for variable in v1.global_variables()])
        v1.train.Saver().save(session, str(HERE / "slim/ckpt"), write_meta_graph=False, write_state=False)
        save_examples("slim", lambda values: session.run(y, {x: values}), 2, 4, 4, 3)


if __name__ == "__main__":
    shutil.rmtree(HERE, ignore_errors=True)
    sonnet()
    keras_2()
    slim_model()
