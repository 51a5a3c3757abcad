"""Writes tests/data/listed-twice with Keras 3.12, whose model.export() stores each variable twice."""

import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np

FOLDER = Path(__file__).resolve().parent / "listed-twice"

keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(4, name="fc"), keras.layers.BatchNormalization(name="norm"), keras.layers.Dropout(0.1)]
model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(4, name="head")], name="net")
inputs = np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)
shutil.rmtree(FOLDER, ignore_errors=True)
with tempfile.TemporaryDirectory() as exported:
    model.export(exported)
    shutil.copytree(Path(exported) / "variables", FOLDER)
np.savez(FOLDER / "outputs.npz", inputs=inputs, outputs=model(inputs))
