"""From anything that holds an array to a dense one of NumPy's."""

import sys
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._native import Error

Array = NDArray[Any]

_FLOAT8 = ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = {
    "pred": "bool",
    **{f"s{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    "f4e2m1fn": "float4_e2m1fn",
    **{f"f6{form}": f"float6_{form}" for form in ("e2m3fn", "e3m2fn")},
    **{f"f8{form}": f"float8_{form}" for form in _FLOAT8},
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}
DTYPES = {element: np.dtype(getattr(ml_dtypes, name, name)) for element, name in _NAMES.items()}
_ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
_MASKS = {"s2": 3, "u2": 3, "s4": 15, "u4": 15, "f4e2m1fn": 15, "f6e2m3fn": 63, "f6e3m2fn": 63}

# What JAX makes of an argument unless 64-bit types are on.
_NARROWED = {"s64": "s32", "u64": "u32", "f64": "f32", "c128": "c64"}
# The first letters of the element types that a number of Python's can become.
_TAKERS = {bool: "psufbc", int: "sufbc", float: "fbc", complex: "c"}


def element_of(dtype: np.dtype[Any]) -> str:
    if dtype not in _ELEMENTS:
        raise Error(f"an array of {dtype} is not one of numbers")
    return _ELEMENTS[dtype]


def as_numpy(value: Any) -> Array:
    """A view of the value's memory, wherever it can have one."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    elif torch and isinstance(value, torch.Tensor):
        value, name = value.detach().cpu().resolve_conj().resolve_neg(), str(value.dtype).removeprefix("torch.")
        if hasattr(ml_dtypes, name):
            bits = value.view(torch.int16 if value.element_size() == 2 else torch.int8)
            return np.asarray(bits).view(np.dtype(name))
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def dense(value: Any) -> Array:
    """As compiled code reads an array: row-major, aligned, in this machine's byte order, and with no stray bits."""
    array = as_numpy(value)
    array = np.require(array, array.dtype.newbyteorder("=") if array.dtype.kind in "iufc" else None, ["C", "A", "E"])
    element = element_of(array.dtype)
    if element == "pred":
        return np.asarray(array.view(np.uint8).astype(bool))
    if element in _MASKS:
        return np.asarray(array.view(np.uint8) & _MASKS[element]).view(array.dtype)
    return array


@dataclass(frozen=True)
class Parameter:
    name: str
    element: str
    shape: tuple[int, ...]
    # The dimensions along which an argument may be shorter.
    bounded: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: {DTYPES[self.element]}{list(self.shape)}"

    def take(self, value: Any, *, narrows: bool) -> Array:
        """The argument, which is converted only if it is a number of Python's, or where JAX too would narrow it."""
        dtype = DTYPES[self.element]
        try:
            is_number = self.element[0] in _TAKERS.get(type(value), "")
            array = dense(np.asarray(value, dtype) if is_number else value)
            if narrows and _NARROWED.get(element_of(array.dtype)) == self.element:
                array = array.astype(dtype)
        except (Error, ValueError, OverflowError) as fault:
            raise Error(f"the function takes {self}, but its argument does not suit: {fault}") from None
        sizes = enumerate(zip(array.shape, self.shape))
        fits = all(given == size or given < size and d in self.bounded for d, (given, size) in sizes)
        if array.dtype != dtype or array.ndim != len(self.shape) or not fits:
            raise Error(f"the function takes {self}, but is given {array.dtype}{list(array.shape)}")
        return array
