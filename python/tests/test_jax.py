import ctypes
import signal
import subprocess
import sys
import threading
from pathlib import Path

import hlolift
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TABLE = np.arange(600, dtype=np.float32).reshape(200, 3)


def network(params, x):
    return {"y": x * params["scale"] + TABLE[:2] + jnp.asarray(TABLE).sum(), "count": jnp.sum(x > 1)}


PARAMS = {"scale": np.float32([1, 2, 3]), "a_spare": np.ones(4, np.float32)}


def assert_same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize(
    "form", [lambda: network, lambda: jax.jit(network).lower(PARAMS, X), lambda: jax.export.export(jax.jit(network))(PARAMS, X)]
)
def test_weights_bind_whatever_jax_drops_or_hoists(form):
    assert_same(hlolift.compile(form(), PARAMS, X, bind=0)(X + 1), network(PARAMS, X + 1))
    assert_same(hlolift.compile(form(), PARAMS, X)(PARAMS, X + 1), network(PARAMS, X + 1))


def test_an_export_for_several_platforms_and_sizes():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x.mean(0)), platforms=["tpu", "cpu"])(spec)
    assert_array_equal(hlolift.compile(exported, X)(X), [1.5, 2.5, 3.5])


def test_each_compile_takes_the_weights_of_its_time(tmp_path):
    weights = np.ones(3, np.float32)

    def scaled(x):
        return x * weights

    first = hlolift.compile(scaled, X)
    weights = weights * 2
    assert_array_equal(hlolift.compile(scaled, X)(X), 2 * X)
    assert_array_equal(first(X), X)


def test_any_form_of_an_array_gives_the_same_result():
    double = hlolift.compile(lambda x: x + x, X)
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)

    class Capsule:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    forms = np.asfortranarray(X), X.astype(">f4"), misaligned, memoryview(X), jnp.asarray(X), Capsule(), X.astype(float)
    for x in (*forms, X[::-1].copy()[::-1], X.tolist()):
        assert_array_equal(double(x), 2 * X)


def test_stray_bits_do_not_count():
    truths, nibbles = np.uint8([0, 2, 255]).view(bool), np.uint8([0xF1, 0x0F, 0x22]).view(ml_dtypes.int4)
    assert hlolift.jit(jnp.sum)(truths) == 2
    assert_array_equal(hlolift.jit(lambda x: x.astype(np.int32))(nibbles), [1, -1, 2])


def test_keys_numbers_and_empty_trees():
    draw = lambda key, scale, _: (jax.random.split(key)[0], scale * jax.random.normal(key, (3,)), None)
    key, values, nothing = hlolift.jit(draw)(jax.random.key(1), 2.0, ())
    wanted = draw(jax.random.key(1), 2.0, ())
    assert key == wanted[0] and nothing is None
    assert_allclose(values, wanted[1], rtol=1e-5)


def test_jit_has_static_arguments_and_can_be_traced():
    @hlolift.jit(static_argnames="axis")
    def total(x, axis, *, scale=1):
        return scale * x.sum(axis)

    assert_array_equal(total(X, 0), [3, 5, 7])
    assert_array_equal(total(X, axis=1, scale=2), [6, 24])
    assert_array_equal(jax.grad(lambda x: total(x, 0).sum())(X), np.ones_like(X))


def test_callbacks_run_in_order_and_their_exceptions_arrive():
    seen = []

    def sine(x):
        if x[0, 0] > 0:
            raise KeyError("too large")
        return np.sin(x)

    def function(x):
        jax.lax.fori_loop(0, 3, lambda i, _: jax.debug.callback(lambda i: seen.append(int(i)), i, ordered=True), None)
        return jax.pure_callback(sine, x, x) + jnp.asarray(TABLE).max()

    model = hlolift.compile(function, X)
    assert_allclose(model(X), np.sin(X) + 599)
    assert seen == [0, 1, 2]
    with pytest.raises(KeyError, match="too large"):
        model(X + 1)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: hlolift.compile(lambda image: image, X)(X.T), r"image: float32\[2, 3\], but is given float32\[3, 2\]"),
        (lambda: hlolift.compile(lambda image: image, X)("text"), "image.*not one of numbers"),
        (lambda: hlolift.compile(lambda n: n, 1)(1.5), "int32"),
        (lambda: hlolift.compile(network, PARAMS, X)({"scale": 1}, X), "structure"),
        (lambda: hlolift.compile(jnp.sin, X)(X, X), "structure"),
        (lambda: hlolift.compile(jnp.sin, X, bind=1), "`bind` names argument 1"),
        (lambda: hlolift.compile(jnp.sin, X, fast_maths=True), "--fast-maths"),
        (lambda: hlolift.compile(jnp.sin, X, cpu="z80"), "z80"),
        (lambda: hlolift.compile(jnp.sin, X, target="riscv64gc-unknown-linux-gnu")(X), "riscv64"),
        (lambda: hlolift.compile("no such.mlir"), "cannot read no such.mlir"),
        (lambda: hlolift.compile(X), "cannot compile a ndarray"),
    ],
)
def test_faults_say_what_is_wrong(act, message):
    with pytest.raises(hlolift.Error, match=message):
        act()


def test_a_saved_function_has_its_name_its_state_and_the_default_cpu(tmp_path):
    model = hlolift.compile(lambda total, x: total + x, X, X, state=0, name="accumulate")
    model.save(tmp_path / "libaccumulate.a", header=tmp_path / "accumulate.h")
    (tmp_path / "main.c").write_text("""#include "accumulate.h"
        int main(void) {
            float total[6] = {1}, x[6] = {2};
            return accumulate_call(total, x, total, 0, 0) || total[0] != 3;
        }""")
    subprocess.run("cc main.c libaccumulate.a -pthread -o main && ./main", shell=True, check=True, cwd=tmp_path)
    assert "total" in model.explain() and "native" not in (tmp_path / "accumulate.h").read_text()


def test_files_take_weights_by_key_and_bounded_arrays(tmp_path):
    path = tmp_path / "join.hlo"
    path.write_text("""ENTRY m { x = f32[<=4] parameter(0)  w = f32[] parameter(1)
        n = f32[<=4] negate(x)  ROOT t = (f32[<=4], f32[]) tuple(n, w) }""")
    negated, weight = hlolift.compile(path, weights={"w": np.float32(7)}, O=0)(np.float32([1, 2]))
    assert (list(negated), weight) == ([-1, -2], 7)


def test_the_profile_names_the_kernels():
    x = np.ones((64, 64), np.float32)
    report = hlolift.compile(lambda x: jnp.tanh(x @ x), x).profile(x, seconds=0.1)
    assert "dot" in report and "test_jax.py" in report and repr(report) == str(report).rstrip()


def test_other_threads_run_during_a_long_call():
    started, stop = threading.Event(), threading.Event()
    keeps_going = lambda: jax.pure_callback(lambda: started.set() or not stop.is_set(), np.True_)
    model = hlolift.compile(lambda: jax.lax.while_loop(lambda _: keeps_going(), lambda n: n + 1, 0))
    threading.Thread(target=lambda: started.wait() and stop.set()).start()
    assert model() >= 0 and stop.is_set()


def test_ctrl_c_ends_a_compile(tmp_path):
    lines = (f"v{i + 1} = f32[99] power(v{i}, v{i // 2})" for i in range(200_000))
    (tmp_path / "long.hlo").write_text("ENTRY m { v0 = f32[99] parameter(0)\n" + "\n".join(lines) + "}")
    code = """import hlolift, os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits SIG_IGN.
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
hlolift.compile('long.hlo'); os._exit(0)"""
    done = subprocess.run([sys.executable, "-c", code], check=False, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT and "KeyboardInterrupt" in done.stderr


def test_several_models_share_one_file_of_weights(tmp_path):
    w = np.arange(128 * 128, dtype=np.float32).reshape(128, 128) % 7
    rows = {"one": np.ones((1, 128), np.float32), "many": np.ones((20, 128), np.float32)}
    models = [hlolift.compile(lambda w, x: x @ w, w, x, bind=0, name=name) for name, x in rows.items()]
    library, weights = tmp_path / "libboth.so", tmp_path / "both.weights"
    hlolift.save(models, library, name="both", external_weights=weights)
    assert w.nbytes < weights.stat().st_size < 1.1 * w.nbytes
    with pytest.raises(hlolift.Error, match="overwrite"):
        hlolift.save(models, library, external_weights=library)

    loaded, file, y = ctypes.CDLL(str(library)), np.memmap(weights, mode="r"), np.zeros((20, 128), np.float32)
    assert loaded.both_set_weights(ctypes.c_void_p(file.ctypes.data), ctypes.c_size_t(file.size)) == 0
    arena = np.memmap(tmp_path / "arena", mode="w+", shape=ctypes.c_size_t.in_dll(loaded, "both_arena_bytes").value)
    lists = [(ctypes.c_void_p * 1)(array.ctypes.data) for array in (rows["many"], y)]
    assert loaded.many(*lists, ctypes.c_void_p(arena.ctypes.data), None) == 0
    assert_array_equal(y, rows["many"] @ w)


@pytest.mark.parametrize("dtype", [jnp.int2, jnp.int4, jnp.uint4, jnp.float4_e2m1fn, jnp.float8_e4m3fn])
def test_a_scan_over_quantised_layers_keeps_them_packed(dtype):
    random = np.random.default_rng(0)
    codes = random.integers(0 if dtype == jnp.uint4 else -2, 2, (3, 4, 32, 128)).astype(dtype)
    scales, x = random.random((3, 4, 1, 128), np.float32) / 32, random.random((2, 128), np.float32)

    def layers(weights, x):
        return jax.lax.scan(lambda x, w: (x @ (w[0].astype("f") * w[1]).reshape(128, 128), None), x, weights)[0]

    model = hlolift.compile(layers, (codes, scales), x, bind=0)
    assert "rhs quantised to" in model.explain()
    assert_allclose(model(x), layers((codes, scales), x), rtol=1e-4, atol=1e-6)


def test_the_controller_example_balances_its_pole(tmp_path):
    example = Path(__file__).parents[2] / "examples/controller"
    subprocess.run([sys.executable, example / "export.py"], check=True, cwd=tmp_path)
    subprocess.run(["cc", "-Wall", "-Werror", "-I.", example / "main.c", "cartpole.o"], check=True, cwd=tmp_path)
    last = subprocess.run(["./a.out"], check=True, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()[-1]
    words = last.split()
    assert_allclose([float(words[4]), float(words[8])], [1, 0], atol=0.05)


def test_state_is_saved_with_its_names_and_its_initial_value(tmp_path):
    def step(state, x):
        return {"echo": -state["total"], "state": {**state, "total": state["total"] + x}}

    state = {"total": np.float32([1, 2]), "none": np.zeros(0), "cache": jax.ShapeDtypeStruct((4,), np.int32)}
    hlolift.compile(step, state, np.float32([0, 0]), state=0).save(tmp_path / "model.o", header=tmp_path / "model.h")
    (tmp_path / "main.c").write_text("""#include "model.h"
        static _Alignas(64) char arena[MODEL_ARENA_BYTES];
        int main(void) {
            float x[] = {10, 20}, echo[2];
            model_state state;
            model_state_init(&state);
            for (int i = 0; i < 2; i++) model_step(&state, &(model_inputs){.x = x}, &(model_outputs){.echo = echo}, arena, 0);
            return state.total[1] != 42 || echo[0] != -11 || state.cache[3] != 0 || sizeof state != 24;
        }""")
    subprocess.run("cc main.c model.o -o main && ./main", shell=True, check=True, cwd=tmp_path)
    with pytest.warns(UserWarning, match="return it under the name `h`"):
        hlolift.compile(lambda h, x: (h * x, h + x), X, X, state=0)
    with pytest.raises(hlolift.Error, match="cannot be state"):
        hlolift.compile(lambda h: h.sum(), X, state=0)
