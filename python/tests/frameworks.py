"""Needs torch, torchax, tensorflow and keras, so pytest runs it only when it is named."""

import os
import subprocess
import sys

import hlolift
import numpy as np
import pytest
from numpy.testing import assert_allclose

X = np.random.default_rng(0).standard_normal((2, 4), np.float32)


def test_a_torch_module_with_keywords_and_trees():
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))

        def forward(self, x, ids, twice=False):
            return {"y": self.layers(x) * (2 if twice else 1), "ids": ids + 2**40}

    module, x, ids = Network(), torch.tensor(X), torch.arange(3)
    with pytest.raises(hlolift.Error, match="eval"):
        hlolift.compile(module, x, ids)
    module.eval()
    by_keywords = hlolift.compile(module, {"x": x, "ids": ids, "twice": True})
    for got in by_keywords(ids=ids, twice=True, x=X), hlolift.jit(module)(x, ids, True):
        assert_allclose(got["y"], module(x, ids, True)["y"].detach(), rtol=1e-5, atol=1e-6)
        assert list(got["ids"]) == [2**40, 2**40 + 1, 2**40 + 2]
    with pytest.raises(hlolift.Error, match="constants"):
        by_keywords(x=x, ids=ids, twice=False)
    assert repr(hlolift.compile(module, x, ids, bind=1)) == "hlolift.Model(x: float32[2, 4])"


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_a_keras_model(backend):
    code = """import hlolift, keras, numpy as np
x = np.random.default_rng(0).standard_normal((2, 4), np.float32)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(300, "relu"), keras.layers.BatchNormalization(),
                          keras.layers.Dropout(0.5), keras.layers.Dense(2)])
for _ in range(2):
    model.set_weights([weight + 0.01 for weight in model.get_weights()])
    np.testing.assert_allclose(hlolift.compile(model, x)(x), model(x), rtol=1e-4, atol=1e-5)"""
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "KERAS_BACKEND": backend}, check=True)


def test_a_tf_function_with_variables():
    import tensorflow as tf

    late, early, table = tf.Variable(2.0), tf.Variable(3.0), tf.constant(np.arange(400.0, dtype=np.float32))
    function = tf.function(lambda p, x: {"y": x * early + late + p["b"] + table[7], "none": None})
    got = hlolift.compile(function, {"a": X, "b": 2 * X}, X, bind=0)(X)
    assert_allclose(got["y"], 5 * X + 9, rtol=1e-5)
    assert got["none"] is None
    with pytest.raises(hlolift.Error, match="changes a variable"):
        hlolift.compile(tf.function(lambda x: x + late.assign_add(1.0)), X)
    with pytest.raises(hlolift.Error, match="changes a variable"):
        hlolift.compile(tf.function(lambda x: (late.assign_add(tf.reduce_sum(x)), None)[1]), X)


def test_a_tf_functions_results_have_names_and_its_state_a_step(tmp_path):
    import tensorflow as tf

    function = tf.function(lambda state, x: {"state": {"sum": state["sum"] + x}, "peak": tf.reduce_max(x)})
    model = hlolift.compile(function, {"sum": X}, X, state=0, name="model")
    assert_allclose(model({"sum": X}, X)["state"]["sum"], 2 * X)
    model.save(tmp_path / "model.o", header=tmp_path / "model.h")
    header = (tmp_path / "model.h").read_text()
    assert "result['peak']" in header and "model_step(" in header
