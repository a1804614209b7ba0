"""Saves a workload for another process, and compares results.

A workload's folder holds:
    program.mlir    the program, whose parameters are the weights and then the inputs
    weights.npz     arr_0, arr_1, ...: the parameters that are bound when compiling
    inputs.npz      the other parameters, numbered on from the weights
    expected.npz    XLA's results
    results.json    each result's element type and absolute tolerance

Element types that NumPy lacks, such as bf16 and int4, are saved as void of the same width.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

Arrays = Sequence[np.ndarray]


def save_arrays(path: Path, arrays: Arrays, first: int = 0) -> None:
    def portable(array: np.ndarray) -> np.ndarray:
        array = np.asarray(array, order="C")
        return array.view(f"V{array.itemsize}") if hasattr(ml_dtypes, array.dtype.name) else array

    np.savez(path, **{f"arr_{first + i}": portable(array) for i, array in enumerate(arrays)})


def save_workload(folder: Path, program: str, weights: Arrays, inputs: Arrays, want: Arrays, tolerances: list[float]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(program)
    save_arrays(folder / "weights.npz", weights)
    save_arrays(folder / "inputs.npz", inputs, first=len(weights))
    save_arrays(folder / "expected.npz", want)
    results = [{"dtype": array.dtype.name, "tolerance": t} for array, t in zip(want, tolerances, strict=True)]
    (folder / "results.json").write_text(json.dumps(results) + "\n")


def load_expected(folder: Path) -> list[tuple[np.ndarray, float]]:
    """Each result, with its tolerance."""
    results = json.loads((folder / "results.json").read_text())
    with np.load(folder / "expected.npz") as archive:
        return [
            (array.view(getattr(ml_dtypes, result["dtype"], result["dtype"])), result["tolerance"])
            for array, result in zip(archive.values(), results, strict=True)
        ]


def mismatch(got: np.ndarray, want: np.ndarray, tolerance: float) -> str | None:
    """What is wrong with `got`, or None. Finite floats may be off by `tolerance`, and all else must be equal."""

    def near(got: np.ndarray, want: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            got, want = got.astype(np.float64), want.astype(np.float64)
            same = (got == want) | (np.isnan(got) & np.isnan(want))
            return np.where(np.isfinite(want), np.abs(got - want) <= tolerance, same)

    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "c":
        close = near(got.real, want.real) & near(got.imag, want.imag)
    elif "float" in want.dtype.name:
        close = near(got, want)
    else:
        close = got == want
    if np.all(close):
        return None
    at = tuple(int(i) for i in np.argwhere(~np.asarray(close))[0])
    return f"{want.size - np.count_nonzero(close)} of {want.size} differ; at {list(at)} got {got[at]}, want {want[at]}"
