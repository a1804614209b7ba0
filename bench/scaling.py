"""Checks that ten times the work costs about ten times the time and memory.

    bench/run scaling [--only GLOB] [--skip GLOB]

A quadratic cost shows as a factor near 100. The limits leave room for caches. Needs GNU time.
"""

import argparse
import contextlib
import fnmatch
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from array_files import save_workload
from jax import lax
from workloads import integers, normal

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("binary", type=lambda name: Path(shutil.which(name) or name).resolve())
parser.add_argument("--only", default="*", help="checks to run, as a glob")
parser.add_argument("--skip", default="", help="checks to leave out, as a glob")
args = parser.parse_args()

jax.config.update("jax_embedded_constants_max_bytes", 1 << 30)
Sized = Callable[[int], tuple]  # A size, to a function and its inputs.
CHECKS: dict[str, Callable[[], None]] = {}


def check(function: Callable[[], None]) -> Callable[[], None]:
    CHECKS[function.__name__] = function
    return function


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, check=False)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[:200]}")
    return done.stdout


def grows(what: str, cost: Callable[[int], tuple[float, ...]], size: int, limit: float) -> None:
    factors = [large / small for small, large in zip(cost(size), cost(10 * size))]
    print(f"{what}: " + ", ".join(f"x{factor:.1f}" for factor in factors), flush=True)
    if max(factors) > limit:
        raise RuntimeError(f"grows by {max(factors):.1f}, want at most {limit}")


def compiling(what: str, make: Sized, size: int) -> None:
    def cost(size: int) -> tuple[float, float]:
        function, *inputs = make(size)
        Path("program.mlir").write_text(jax.jit(function).lower(*inputs).as_text())
        times = []
        for _ in range(3):
            start = time.perf_counter()
            output_of("/usr/bin/time", "-f%M", "-o", "peak", args.binary, "program.mlir", "--cpu", "native", "-o", "model.o")
            times.append(time.perf_counter() - start)
        return min(times), float(Path("peak").read_text())

    grows(f"compile time and memory, {what}", cost, size, limit=18)


def running(what: str, make: Sized, size: int) -> None:
    def cost(size: int) -> tuple[float]:
        function, *inputs = make(size)
        want = np.asarray(jax.jit(function)(*inputs))
        tolerance = 1e-3 * float(np.abs(want).max())
        save_workload(Path.cwd(), jax.jit(function).lower(*inputs).as_text(), [], inputs, [want], [tolerance])
        output_of(args.binary, "program.mlir", "--name", "model", "--cpu", "native", "-o", "model.so")
        return (float(output_of(sys.executable, Path(__file__).resolve().with_name("time_library.py"), Path.cwd(), 1, 0.5)),)

    grows(f"run time, {what}", cost, size, limit=25)


def repeated(step: Callable[[jax.Array, int], jax.Array], x: np.ndarray) -> Sized:
    def make(size: int) -> tuple:
        def function(x: jax.Array) -> jax.Array:
            for i in range(size):
                x = step(x, i)
            return x

        return function, x

    return make


@check
def compile_elementwise_chain() -> None:
    compiling("a chain that reuses each value", repeated(lambda x, i: x * x + jnp.abs(x) * (i + 0.5), normal(4096)), 500)


@check
def compile_scalar_code() -> None:
    compiling("unrolled small steps", repeated(lambda x, i: x.at[i % 7].add(x[(i + 3) % 7] * (i + 0.5)), normal(7)), 200)


@check
def compile_stencil_steps() -> None:
    compiling("unrolled stencils", repeated(lambda x, i: jnp.roll(x, 1) + jnp.roll(x, -1) - x, normal(4096)), 40)


@check
def compile_layers() -> None:
    def layer(x: jax.Array, i: int) -> jax.Array:
        return x + jax.nn.softmax(x @ normal(32, 32, seed=i))

    compiling("layers", repeated(layer, normal(16, 32)), 40)


@check
def compile_constants() -> None:
    compiling("weights in the text", lambda n: (lambda x: x @ normal(1024, n), normal(4, 1024)), 2048)


@check
def compile_unrolled_gradient() -> None:
    def make(depth: int) -> tuple:
        def loss(w: jax.Array, x: jax.Array) -> jax.Array:
            for _ in range(depth):
                x = x + jnp.tanh(x @ w) / depth
            return x.sum()

        return jax.grad(loss), normal(256, 256), normal(128, 256)

    compiling("an unrolled gradient", make, 120)


@check
def compile_many_carried_arrays() -> None:
    def make(count: int) -> tuple:
        def step(_: jax.Array, xs: list[jax.Array]) -> list[jax.Array]:
            return [x + xs[i - 1] for i, x in enumerate(xs)]

        return lambda n, xs: lax.fori_loop(0, n, step, xs), np.int32(5), [normal(100)] * count

    compiling("a loop that carries many arrays", make, 200)


@check
def run_gradient_of_rows_read_in_a_loop() -> None:
    def energy(table: jax.Array) -> jax.Array:
        return lax.fori_loop(0, len(table), lambda i, total: total + table[i] @ table[i], 0.0)

    running("the gradient of rows that a loop reads", lambda n: (jax.grad(energy), normal(n, 4)), 2000)


@check
def run_update_under_where() -> None:
    def fill(history: jax.Array) -> jax.Array:
        return lax.fori_loop(1, len(history), lambda i, h: jnp.where(h[i - 1, 0] > -9, h.at[i].set(h[i - 1] + 1), h), history)

    running("an update under `where` in a loop", lambda n: (fill, normal(n, 4)), 2000)


@check
def run_cumulative_sum() -> None:
    running("cumulative sum", lambda n: (jnp.cumsum, normal(n)), 10_000)


@check
def run_sort() -> None:
    running("sort of sorted halves", lambda n: (jnp.sort, np.tile(np.arange(n // 2, dtype=np.float32), 2)), 10_000)


@check
def run_scan() -> None:
    def stack(xs: jax.Array) -> jax.Array:
        return lax.scan(lambda s, x: (jnp.tanh(s / 2 + x),) * 2, xs[0], xs)[1]

    running("a scan that stacks its rows", lambda n: (stack, normal(n, 16)), 1000)


@check
def run_scatter_in_a_loop() -> None:
    def count(keys: jax.Array) -> jax.Array:
        def step(i: jax.Array, seen: jax.Array) -> jax.Array:
            return lax.cond(keys[i] % 3 > 0, lambda s: s.at[keys[i]].add(1.0), lambda s: s, seen)

        return lax.fori_loop(0, len(keys), step, jnp.zeros(len(keys)))

    running("a scatter under a branch in a loop", lambda n: (count, integers(n, n)), 3000)


def main() -> int:
    """Runs each check in a scratch folder of its own, which a failure leaves behind."""
    names = [name for name in CHECKS if fnmatch.fnmatch(name, args.only) and not fnmatch.fnmatch(name, args.skip)]
    failed = 0
    for name in names:
        folder = tempfile.mkdtemp(prefix=f"{name}-")
        try:
            with contextlib.chdir(folder):
                CHECKS[name]()
            shutil.rmtree(folder)
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            failed += 1
            print(f"FAILED {name} (files in {folder}): {error}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
