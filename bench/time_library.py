"""Times a compiled shared library through its C interface, in a process of its own.

    time_library.py WORKLOAD_FOLDER THREADS SECONDS

Prints the median seconds of one call, after checking the results before and after timing.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from array_files import load_expected, mismatch


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    for _ in range(2):
        call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def aligned(like: np.ndarray, copy: bool = False) -> np.ndarray:
    """An array on a 64-byte boundary, as XLA's are. Unless copied, it holds garbage."""
    raw = np.full(like.nbytes + 64, 0xFF, np.uint8)
    array = raw[-raw.ctypes.data % 64 :][: like.nbytes].view(like.dtype).reshape(like.shape)
    if copy:
        array[...] = like
    return array


def pointers(arrays: list[np.ndarray]) -> ctypes.Array:
    return (ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays))


def main() -> None:
    folder, threads, seconds = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    library = ctypes.CDLL(str(folder / "model.so"))
    inputs = [aligned(a, copy=True) for a in np.load(folder / "inputs.npz").values()]
    results = [aligned(want) for want, _ in load_expected(folder)]
    arena = aligned(np.empty(ctypes.c_size_t.in_dll(library, "model_arena_bytes").value, np.uint8))
    context = None
    if threads > 1:
        library.hlolift_context_new.restype = ctypes.c_void_p
        context = library.hlolift_context_new(threads)
    arguments = (pointers(inputs), pointers(results), ctypes.c_void_p(arena.ctypes.data), ctypes.c_void_p(context))

    def check() -> None:
        if status := library.model(*arguments):
            sys.exit(f"status {status}")
        for i, (want, tolerance) in enumerate(load_expected(folder)):
            if fault := mismatch(results[i], want, tolerance):
                sys.exit(f"result {i}: {fault}")

    check()
    median = median_seconds(lambda: library.model(*arguments), seconds)
    check()
    print(median)


if __name__ == "__main__":
    main()
