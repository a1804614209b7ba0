"""Times compiled objects beside XLA:CPU and the other peers, on the same programs in one run.

    bench/run [--only GLOB] [--threads N] [--iree] [--json FILE] [-- FLAGS FOR aot-compile]

Run directly and given no compiler, it times the peers alone. Every peer gets the same cores. The
cost of Python's dispatch is taken off XLA's and IREE's times, and XLA gets the
faster of weights as arguments and weights as constants. `speed-up` is the fastest
peer's time over ours; `compile` is XLA's compile time over our whole process's;
`arena` is our arena over XLA's temporary memory. Means are geometric.
"""

import argparse
import ctypes
import fnmatch
import importlib
import inspect
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("binary", nargs="?")
parser.add_argument("--only", default="*", help="GROUP/NAME, as a glob")
parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
parser.add_argument("--seconds", type=float, default=0.25, help="for each contender in each round")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--iree", action="store_true", help="add IREE, where it can compile the program")
parser.add_argument("--modules", nargs="+", help="Python modules of workloads to run instead")
parser.add_argument("--keep", type=Path, help="leave each program, its arrays and its library in this folder")
parser.add_argument("--json", type=Path)
parser.add_argument("--tolerance", type=float, help="in place of the workloads' own, for flags that lower precision")
split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
args, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]

# The peers size their thread pools as they load, so this comes before their imports.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
for pinned_kernel in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(pinned_kernel, None)

import jax
import numpy as np
from array_files import mismatch, save_workload
from time_library import median_seconds
from workloads import GROUPS, Workload

jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_embedded_constants_max_bytes", 1 << 30)  # Otherwise JAX passes them as arguments.
Timer = Callable[[], float]
LARGEST_CONSTANT_WEIGHTS = 100 << 20  # Past this, XLA's compile takes longer than the benchmark.


def workloads() -> Iterator[tuple[str, Workload]]:
    for module in map(importlib.import_module, args.modules or [f"workloads.{group}" for group in GROUPS]):
        for name, make in vars(module).items():
            if inspect.isfunction(make) and make.__module__ == module.__name__ and not name.startswith("_"):
                label = f"{module.__name__.split('.')[-1]}/{name}"
                if fnmatch.fnmatch(label, args.only):
                    yield label, make()


def net_timer(call: Callable[[], object], idle: Callable[[], object]) -> Timer:
    """Times `call` less `idle`, an empty call of the same kind, but never under half of it."""

    def timer() -> float:
        whole = median_seconds(call, args.seconds)
        return max(whole - median_seconds(idle, 0.01), whole / 2)

    return timer


def xla_timer(function: Callable[..., object], *operands: object) -> Timer:
    operands, compiled, empty = jax.device_put(operands), jax.jit(function), jax.jit(lambda *_: np.float32(0))
    return net_timer(lambda: jax.block_until_ready(compiled(*operands)), lambda: jax.block_until_ready(empty(*operands)))


def iree_timer(text: str, operands: list[np.ndarray], want: np.ndarray, tolerance: float) -> Timer:
    import iree.compiler
    import iree.runtime

    def load(source: str, arrays: list[np.ndarray]) -> Callable[[], object]:
        flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false", "--iree-opt-level=O3"]
        flags += ["--iree-llvmcpu-link-embedded=false"]
        blob = iree.compiler.compile_str(source, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags)
        driver = iree.runtime.get_driver("local-task" if args.threads > 1 else "local-sync")
        config = iree.runtime.Config(device=driver.create_default_device(allocators=["caching"]))
        module = iree.runtime.load_vm_module(iree.runtime.VmModule.copy_buffer(config.vm_instance, blob), config)
        resident = [iree.runtime.asdevicearray(config.device, a) for a in arrays]
        return lambda: module.main(*resident)

    call, one = load(text, operands), np.float32([1])
    first = call()
    if fault := mismatch(np.asarray(first[0] if isinstance(first, tuple) else first), want, tolerance):
        raise ValueError(fault)
    return net_timer(call, load(jax.jit(lambda x: x).lower(one).as_text(), [one]))


def finished(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, check=False)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[:200]}")
    return done.stdout


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(work: Workload, folder: Path) -> dict:
    jax.config.update("jax_enable_x64", work.x64)
    weights, inputs = ([np.asarray(a) for a in jax.tree.leaves(tree)] for tree in (work.weights, work.inputs))
    lowered = jax.jit(work.function, keep_unused=True).lower(work.weights, *work.inputs)
    row = {"xla_compile": seconds_of(lowered.compile)}
    row["xla_temporary_bytes"] = lowered.compile().memory_analysis().temp_size_in_bytes
    want = [np.asarray(a) for a in jax.tree.leaves(lowered.compile()(work.weights, *work.inputs))]
    tolerances = [(args.tolerance or work.tolerance) * float(np.abs(a).max()) for a in want]
    save_workload(folder, lowered.as_text(), weights, inputs, want, tolerances)

    timers = {"xla": xla_timer(work.function, work.weights, *work.inputs)}
    if 0 < sum(w.nbytes for w in weights) < LARGEST_CONSTANT_WEIGHTS:
        constants = jax.device_put(work.weights)
        timers["xla-constants"] = xla_timer(lambda *xs: work.function(constants, *xs), *work.inputs)
    for name, make in work.peers.items():
        call = make(args.threads)
        if fault := mismatch(call().reshape(want[0].shape), want[0], tolerances[0]):
            raise ValueError(f"{name} computes something else: {fault}")
        timers[name] = lambda call=call: median_seconds(call, args.seconds)
    if args.iree:
        try:
            timers["iree"] = iree_timer(lowered.as_text(), weights + inputs, want[0], tolerances[0])
        except Exception as error:  # noqa: BLE001  # IREE fails in many ways, and is then left out.
            row["iree_fault"] = str(error)[:300]
    try:
        if args.binary:
            compile_ = (args.binary, folder / "program.mlir", "--name", "model", *flags)
            compile_ += () if "--cpu" in flags else ("--cpu", "native")
            row["our_compile"] = seconds_of(lambda: finished(*compile_, "-o", folder / "model.o"))
            bound = ("--weights", folder / "weights.npz") if weights else ()
            finished(*compile_, *bound, "-o", folder / "model.so")
            row["arena_bytes"] = ctypes.c_size_t.in_dll(ctypes.CDLL(str(folder / "model.so")), "model_arena_bytes").value
            timing = (sys.executable, Path(__file__).with_name("time_library.py"), folder, args.threads, args.seconds)
            timers["ours"] = lambda: float(finished(*timing))
        row["seconds"] = interleaved(timers)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        row["fault"] = str(error)
    return row


def interleaved(timers: dict[str, Timer]) -> dict[str, float]:
    times = {name: [] for name in timers}
    for _ in range(args.rounds):
        for name, timer in timers.items():
            time.sleep(0.15)  # The last contender's workers stop spinning.
            times[name].append(timer())
    return {name: statistics.median(values) for name, values in times.items()}


def report(label: str, row: dict) -> None:
    if "fault" in row:
        print(f"{label:34} FAILED {row['fault']}", flush=True)
        return
    times = row["seconds"]
    line = f"{label:34} " + "  ".join(f"{name} {seconds * 1e6:,.1f} us" for name, seconds in times.items())
    if "ours" in times:
        row["speedup"] = min(seconds for name, seconds in times.items() if name != "ours") / times["ours"]
        row["compile_speedup"] = row["xla_compile"] / row["our_compile"]
        line += f"  | speed-up {row['speedup']:.2f}  compile {row['compile_speedup']:.1f}"
        line += f"  arena {row['arena_bytes'] / row['xla_temporary_bytes']:.2f}" if row["xla_temporary_bytes"] else ""
    else:
        line += f"  | xla compiles in {row['xla_compile']:.2f} s"
    print(line, flush=True)


def main() -> int:
    rows = {}
    for label, work in workloads():
        with tempfile.TemporaryDirectory() as scratch:
            rows[label] = measure(work, (args.keep or Path(scratch)).resolve() / label.replace("/", "-"))
        report(label, rows[label])
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    timed = {label: row for label, row in rows.items() if "speedup" in row}
    for group in [*dict.fromkeys(label.split("/")[0] for label in timed), ""] if timed else []:
        members = [row for label, row in timed.items() if label.startswith(group)]
        run, compile_ = (statistics.geometric_mean(row[key] for row in members) for key in ("speedup", "compile_speedup"))
        print(f"{group or 'all':12} speed-up {run:.2f} (worst {min(row['speedup'] for row in members):.2f})  compile {compile_:.1f}")
    failed = sum("fault" in row for row in rows.values())
    print(f"{len(rows) - failed} measured, {failed} failed")
    return 1 if failed or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
