"""Compiles JAX, PyTorch, Keras and TensorFlow programs to plain native functions.

    fast = hlolift.jit(f)
    model = hlolift.compile(f, params, x, bind=0, name="model")
    model.save("libmodel.a", header="model.h")
"""

from ._api import compile, jit
from ._model import Model, Report, save
from ._native import Error, __version__

__all__ = ["Error", "Model", "Report", "__version__", "compile", "jit", "save"]
