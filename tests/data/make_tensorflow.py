"""Writes tests/data/tensorflow with real TensorFlow (2.22)."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

HERE = Path(__file__).resolve().parent
RANDOM = np.random.default_rng(0)
v1 = tf.compat.v1


def normal(*shape):
    return RANDOM.normal(0, 0.3, shape).astype(np.float32)


def keras_model():
    """A model with every kind of layer that the generic mapping reorders, trained a little, with moving averages."""
    layers = keras.layers
    image = keras.Input((9, 9, 3))
    x = layers.Conv2D(4, (3, 2), name="conv")(image)
    x = layers.BatchNormalization(name="bn")(x)
    x = layers.DepthwiseConv2D(3, depth_multiplier=2)(x)
    x = layers.Reshape((-1, 8))(x)
    x = layers.MultiHeadAttention(2, 3, name="attention")(x, x)
    model = keras.Model(image, layers.Dense(5, name="head")(layers.Dropout(0.1)(x)))
    model.compile(keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5), "mse")
    inputs = normal(4, 9, 9, 3)
    for _ in range(3):
        model.train_on_batch(inputs, normal(4, 30, 5))
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write("keras/ckpt")
    plain = model(inputs)
    model.optimizer.finalize_variable_values(model.trainable_variables)
    np.savez("keras/outputs.npz", inputs=inputs, plain=plain, averaged=model(inputs))


class Listed(keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [keras.layers.Dense(4), keras.layers.Dense(5)]
        self.opt, self.dropout = keras.layers.Dense(2), keras.layers.Dropout(0.1)

    def call(self, x):
        return self.opt(self.dropout(self.blocks[1](self.blocks[0](x))))


def keras_list():
    """Layers in a Python list, which a checkpoint reaches only through the optimizer."""
    model, inputs = Listed(), normal(4, 3)
    model.compile("adam", "mse")
    model.train_on_batch(inputs, normal(4, 2))
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write("keras-list/checkpoint/ckpt")
    model.export("exported")
    shutil.move("exported/variables", "keras-list/exported")
    shutil.rmtree("exported")
    np.savez("keras-list/outputs.npz", inputs=inputs, outputs=model(inputs))


def keras_twins():
    """1-D convolutions, and a second model as the moving average of the first."""
    layers = keras.layers
    convolutions = [
        layers.DepthwiseConv1D(2, depth_multiplier=2, name="a_dwconv"),
        layers.SeparableConv1D(5, 3, name="b"),
    ]
    model = keras.Sequential([keras.Input((8, 3)), *convolutions], name="net")
    twin, inputs = keras.models.clone_model(model), normal(4, 8, 3)
    tf.train.Checkpoint(model=model, ema_model=twin).write("keras-twins/ckpt")
    np.savez("keras-twins/outputs.npz", inputs=inputs, plain=model(inputs), averaged=twin(inputs))


def averaged_v1():
    with v1.Graph().as_default(), v1.Session() as session:
        kernel = v1.get_variable("dense/kernel", initializer=normal(3, 4))
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(kernel**2), v1.train.get_or_create_global_step())
        average = v1.train.ExponentialMovingAverage(0.5)
        update = average.apply([kernel])
        session.run(v1.global_variables_initializer())
        session.run(step)
        session.run(update)
        os.mkdir("averaged")
        v1.train.Saver().save(session, "averaged/model", write_meta_graph=False, write_state=False)
        np.savez("averaged/values.npz", plain=session.run(kernel), averaged=session.run(average.average(kernel)))


def bert_heads():
    """The golden BERT's encoder under each fine-tuning head."""
    reader = tf.train.load_checkpoint(str(HERE / "goldens/tf-bert/checkpoint"))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("bert/") and "adam" not in name]
    for head, scope, labels in (("classifier", "", 3), ("squad", "cls/squad/", 2)):
        values = {name: reader.get_tensor(name) for name in names}
        values |= {f"{scope}output_weights": normal(labels, 30), f"{scope}output_bias": normal(labels)}
        tf.raw_ops.SaveV2(
            prefix=f"bert-{head}/model.ckpt",
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=list(values.values()),
        )


shutil.rmtree(HERE / "tensorflow", ignore_errors=True)
(HERE / "tensorflow").mkdir()
os.chdir(HERE / "tensorflow")
keras.utils.set_random_seed(0)
keras_model()
averaged_v1()
bert_heads()
keras_list()
keras_twins()
