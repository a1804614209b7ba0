"""Dense linear algebra, for which XLA calls LAPACK."""

import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np

from . import Workload, normal

f64 = np.float64


def _spd(*s, dtype=np.float32):
    a = normal(*s, dtype=dtype)
    return a @ np.swapaxes(a, -1, -2) / s[-1] + np.eye(s[-1], dtype=dtype)


def cholesky_1000() -> Workload:
    return Workload(lambda _, a: jnp.linalg.cholesky(a), (_spd(1000, 1000, dtype=f64),), x64=True, tolerance=1e-9)


def cholesky_30() -> Workload:
    return Workload(lambda _, a: jnp.linalg.cholesky(a), (_spd(30, 30, dtype=f64),), x64=True, tolerance=1e-9)


def solve_500() -> Workload:
    return Workload(lambda _, a, b: jnp.linalg.solve(a, b), (_spd(500, 500), normal(500, 20)), tolerance=1e-3)


def batched_solve_12() -> Workload:
    return Workload(lambda _, a, b: jnp.linalg.solve(a, b), (_spd(2000, 12, 12), normal(2000, 12, 1)), tolerance=1e-3)


def batched_inv_4() -> Workload:
    return Workload(lambda _, a: jnp.linalg.inv(a), (_spd(20000, 4, 4),), tolerance=1e-3)


def qr_tall() -> Workload:
    return Workload(lambda _, a: jnp.abs(jnp.linalg.qr(a)[0]), (normal(2000, 200),), tolerance=1e-3)


def eigh_400() -> Workload:
    def square_root(_, a):
        w, v = jnp.linalg.eigh(a)
        return (v * jnp.sqrt(w)) @ v.T

    return Workload(
        square_root,
        (_spd(400, 400, dtype=f64),),
        x64=True,
        tolerance=1e-8,
    )


def svd_300() -> Workload:
    def polar_factor(_, a):
        u, _, v = jnp.linalg.svd(a, full_matrices=False)
        return u @ v

    return Workload(
        polar_factor,
        (normal(500, 300, dtype=f64),),
        x64=True,
        tolerance=1e-8,
    )


def expm_100() -> Workload:
    return Workload(lambda _, a: jsl.expm(a), (normal(100, 100, scale=0.2, dtype=f64),), x64=True, tolerance=1e-8)


def complex_matmul() -> Workload:
    return Workload(
        lambda _, a, b: a @ b,
        tuple((normal(300, 300, seed=s) + 1j * normal(300, 300, seed=s + 5)).astype(np.complex64) for s in (0, 1)),
    )


def transposed_matmul() -> Workload:
    a, b = normal(701, 290), normal(701, 555)
    return Workload(lambda _, a, b: a.T @ b, (a, b), peers={"numpy": lambda threads: lambda: a.T @ b})
