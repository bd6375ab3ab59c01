"""Saves a small Keras model for spotting keywords as net.keras. With --int8, TensorFlow also makes net.tflite.

The weights are random: train the model, and calibrate it on real recordings, before you ship it.
"""

import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("KERAS_BACKEND", "tensorflow" if "--int8" in sys.argv else "torch")

import keras

model = keras.Sequential(
    [
        keras.Input((49, 10, 1), batch_size=1, name="features"),
        keras.layers.Conv2D(32, (10, 4), strides=2, padding="same", activation="relu", name="stem"),
        keras.layers.DepthwiseConv2D(3, padding="same", activation="relu", name="spatial"),
        keras.layers.Conv2D(32, 1, activation="relu", name="mix"),
        keras.layers.GlobalAveragePooling2D(name="pool"),
        keras.layers.Dense(12, activation="softmax", name="words"),
    ]
)
model.save("net.keras")

if "--int8" in sys.argv:
    import tensorflow as tf

    samples = np.random.default_rng(0).normal(size=(16, 1, 49, 10, 1)).astype(np.float32)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("net.tflite").write_bytes(converter.convert())
