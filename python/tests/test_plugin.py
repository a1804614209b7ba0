"""Each program runs in a process of its own, as a process picks its back end once."""

import os
import subprocess
import sys

import pytest

START = """import jax, jax.numpy as jnp, numpy as np, pytest
from numpy.testing import assert_allclose, assert_array_equal
jax.config.update("jax_num_cpu_devices", 4)
assert "hlolift" in jax.devices()[0].client.platform_version
"""

PROGRAMS = {
    "arrays of any strides and type go there and back": """
x = np.arange(24).reshape(2, 3, 4)
for dtype in bool, jnp.int4, jnp.uint8, jnp.bfloat16, jnp.float8_e4m3fn, np.complex64:
    for view in x, x.T, x[:, ::-1, ::2], x[:0], x[1, 2, 3]:
        view = np.asarray(view).astype(dtype)
        assert_array_equal(jax.jit(jnp.flip)(jax.device_put(view)).astype(np.complex64), np.flip(view).astype(np.complex64))
assert_array_equal(np.from_dlpack(jnp.from_dlpack(np.float32([1, 2])) + 1), [2, 3])
""",
    "a donated buffer is reused only if nothing else has it": """
step = jax.jit(lambda state, x: state[::-1] + x, donate_argnums=0)
state = jnp.arange(100.0) + 0
address = state.unsafe_buffer_pointer()
new = step(state, 1.0)
assert state.is_deleted() and new.unsafe_buffer_pointer() == address
view = np.asarray(new)
assert_array_equal(step(new, 1.0), np.arange(100) + 2)
assert_array_equal(view, np.arange(100)[::-1] + 1)
state = jnp.arange(100.0) + 0
assert_array_equal(step(state, state), [99] * 100)
""",
    "faults are exceptions": """
with pytest.raises(jax.errors.JaxRuntimeError, match="someone_elses"):
    jax.ffi.ffi_call("someone_elses", jnp.ones(2))(jnp.ones(2))
with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
    jax.jit(lambda x: jax.pure_callback(lambda x: 1 // 0, x, x))(jnp.ones(2))
""",
    "ordered effects pass their tokens on": """
seen = []
note = jax.jit(lambda x: jax.debug.callback(lambda x: seen.append(int(x * 2)), x, ordered=True))
note(1), note(2), jax.effects_barrier()
jax.jit(lambda: jax.debug.callback(lambda: seen.append(0)))(), jax.effects_barrier()
assert seen == [2, 4, 0]
""",
    "a batch of solves stays on its devices": """
a = np.eye(12, dtype=np.float32) * np.arange(1, 9, dtype=np.float32)[:, None, None]
a = jax.device_put(a, jax.NamedSharding(jax.make_mesh((4,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P("i")))
eigenvalues = jax.jit(jnp.linalg.eigvalsh)
assert_allclose(eigenvalues(a)[:, 0], np.arange(1, 9))
assert "f32[2,12,12]" in (text := eigenvalues.lower(a).compile().as_text()) and "all-gather" not in text
""",
    "callbacks warn of nothing": """
import warnings
warnings.simplefilter("error")
assert_array_equal(jax.pure_callback(lambda x: np.asarray(x)[::-1], jnp.ones(2), jnp.arange(2.0)), [1, 0])
""",
    "shards lie on the right devices": """
mesh = jax.sharding.Mesh(np.array(jax.devices())[[2, 0, 3, 1]].reshape(2, 2), ("i", "j"))
whole = np.arange(16.0).reshape(4, 4)
for spec in jax.P("j"), jax.P("j", "i"), jax.P(None, ("j", "i")), jax.P():
    x = jax.device_put(whole, jax.NamedSharding(mesh, spec))
    assert_array_equal(x + 1, whole + 1)
    assert (x + 1).sharding.is_equivalent_to(x.sharding, 2)
    assert_array_equal(x @ x.T, whole @ whole.T)
assert_array_equal(jax.pmap(lambda x: x + jax.lax.psum(x, "i"), "i")(np.arange(4.0)), np.arange(4) + 6)
assert (jax.device_put(1.0, jax.devices()[3]) + 1).device == jax.devices()[3]
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_the_plugin(name):
    subprocess.run([sys.executable, "-c", START + PROGRAMS[name]], env={**os.environ, "JAX_PLATFORMS": "hlolift"}, check=True)
