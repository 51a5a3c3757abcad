"""Keras 3's own LoRA on a model of no family, in the saves that keep the factors apart from the weights."""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import cases
import keras
import tensorflow as tf

RANK, ALPHA = 3, 5
INPUT_IDS = cases.RANDOM.integers(12, size=(2, 4, 4))


def new_model():
    ids = keras.Input((4, 4), dtype="int32")
    x = keras.layers.Embedding(12, 6, name="embed")(ids)
    x = keras.layers.Conv2D(8, (3, 2), activation="tanh", name="conv")(x)
    x = keras.layers.Reshape((6, 8))(x)
    x = keras.layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    x = keras.layers.EinsumDense("btd,dnh->btnh", (6, 2, 7), activation="tanh", name="einsum")(x)
    return keras.Model(ids, keras.layers.Dense(5, name="dense")(x), name="model")


def adaptable_layers(model):
    attention = model.get_layer("attention")
    named = [model.get_layer(name) for name in ("embed", "conv", "einsum", "dense")]
    return [*named, attention.query_dense, attention.output_dense]


def tuned_model():
    model = new_model()
    for layer in adaptable_layers(model):
        layer.enable_lora(RANK, lora_alpha=ALPHA)
    for variable in model.weights:
        variable.assign(cases.normal(*variable.shape))
    return model


def merged_by_keras(model):
    """Keras merges the factors itself when it hands a layer's variables to one of its own files."""
    merged = new_model()
    for tuned, plain in zip(model._flatten_layers(), merged._flatten_layers(), strict=True):
        store = {}
        tuned.save_own_variables(store)
        plain.load_own_variables(store)
    return merged


def save_with_tensorflow(path, model):
    tf.train.Checkpoint(model=model).write(str(path / "ckpt"))


def save_with_orbax(path, model, save_weights_only=False):
    model.compile(optimizer="sgd")  # The callback needs an optimizer.
    callback = keras.callbacks.OrbaxCheckpoint(path, save_on_background=False, save_weights_only=save_weights_only)
    callback.set_model(model)
    callback.on_epoch_end(0)
    callback.on_train_end()


def save_weights_with_orbax(path, model):
    save_with_orbax(path, model, save_weights_only=True)


def fine_tune(name, save, command, flags, about):
    folder = cases.new_folder(name)
    model = tuned_model()
    merged = merged_by_keras(model)
    save(folder / "checkpoint", model)
    save(folder / "merged", merged)
    cases.finish_plain_model(
        folder,
        {"input_ids": INPUT_IDS},
        model(INPUT_IDS),
        merged(INPUT_IDS),
        command=command,
        mapping="tensorflow",
        flags=flags,
        libraries=["keras", "tensorflow-cpu", "orbax-checkpoint"],
        about=f"Rank 3 and alpha 5 on Embedding, Conv2D, EinsumDense, Dense, and attention's query and output; {about}",
    )


if __name__ == "__main__":
    alpha = ["--lora-alpha", str(ALPHA)]
    fine_tune("plain/keras-tensorflow", save_with_tensorflow, "tf2hf", alpha, "saved by tf.train.Checkpoint")
    fine_tune("plain/keras-orbax", save_with_orbax, "orbax2hf", alpha, "saved by OrbaxCheckpoint with its config")
    fine_tune("plain/keras-orbax-weights", save_weights_with_orbax, "orbax2hf", alpha, "OrbaxCheckpoint, weights only")
