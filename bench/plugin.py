#!/usr/bin/env python3
"""Times plain `jax.jit` on the plugin and on XLA: the first call, and the later ones. It needs the package installed.

    plugin.py [GROUP ...]
"""

import importlib
import inspect
import json
import os
import statistics
import subprocess
import sys
import time


def seconds_of(function, operands):
    import jax

    start = time.perf_counter()
    jax.block_until_ready(function(*operands))
    return time.perf_counter() - start


def measure(group):
    import jax

    module, times = importlib.import_module(f"workloads.{group}"), {}
    jax.jit(lambda x: x + 1)(1.0)
    for name, make in inspect.getmembers(module, inspect.isfunction):
        if make.__module__ == module.__name__ and not name.startswith("_"):
            work = make()
            with jax.enable_x64(work.x64):
                function, operands = jax.jit(work.function), jax.device_put((work.weights, *work.inputs))
                first, later, end = seconds_of(function, operands), [], time.perf_counter() + 0.5
                while time.perf_counter() < end:
                    later.append(seconds_of(function, operands))
            times[name] = first, statistics.median(later)
    return times


def on(platform, group):
    environment = {**os.environ, "JAX_PLATFORMS": platform}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--measure", group], env=environment))


if sys.argv[1:2] == ["--measure"]:
    print(json.dumps(measure(sys.argv[2])))
else:
    for group in sys.argv[1:] or ["control", "science"]:
        ours, theirs = on("hlolift", group), on("cpu", group)
        ratios = {name: [b / a for a, b in zip(ours[name], theirs[name])] for name in ours}
        ratios["mean"] = [statistics.geometric_mean(column) for column in zip(*ratios.values())]
        for name, (first, later) in ratios.items():
            print(f"{group + '/' + name:40} first call {first:6.2f}  later calls {later:6.2f}")
