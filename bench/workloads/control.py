"""Small tensors and long loops: robotics, filtering, audio."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import Workload, normal


def mlp_policy() -> Workload:
    def policy(layers, x):
        for w, b in layers[:-1]:
            x = jax.nn.elu(x @ w + b)
        return jnp.tanh(x @ layers[-1][0] + layers[-1][1])

    sizes = [48, 256, 256, 128, 12]
    layers = [(normal(m, n, scale=m**-0.5), normal(n, scale=0.1)) for m, n in pairwise(sizes)]
    return Workload(policy, (normal(48),), layers)


def kalman_filter() -> Workload:
    f, h = np.eye(6) + 0.1 * np.eye(6, k=3), np.eye(3, 6)

    def step(state, z):
        x, p = f @ state[0], f @ state[1] @ f.T + 0.01 * jnp.eye(6)
        s = jax.scipy.linalg.cho_factor(h @ p @ h.T + 0.5 * jnp.eye(3))
        k = jax.scipy.linalg.cho_solve(s, h @ p).T
        x = x + k @ (z - h @ x)
        return (x, p - k @ h @ p), x

    def track(_, zs):
        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), zs)[1]

    return Workload(track, (normal(1000, 3, dtype=np.float64),), tolerance=1e-9, x64=True)


def cartpole_gradient() -> Workload:
    def dynamics(s, u):
        sin, cos = jnp.sin(s[1]), jnp.cos(s[1])
        accel = (u + 0.1 * sin * (0.5 * s[3] ** 2 + 9.81 * cos)) / (1 + 0.1 * sin**2)
        return jnp.stack([s[2], s[3], accel, -(accel * cos + 9.81 * sin) / 0.5])

    def step(s, u, dt=0.02):
        k1 = dynamics(s, u)
        k2 = dynamics(s + dt / 2 * k1, u)
        k3 = dynamics(s + dt / 2 * k2, u)
        s = s + dt / 6 * (k1 + 2 * k2 + 2 * k3 + dynamics(s + dt * k3, u))
        return s, s @ s + 0.01 * u * u

    def gradient(_, us, start):
        return jax.value_and_grad(lambda us: lax.scan(step, start, us)[1].sum())(us)

    inputs = (normal(200, dtype=np.float64), normal(4, scale=0.3, dtype=np.float64))
    return Workload(gradient, inputs, tolerance=1e-9, x64=True)


def gru_audio() -> Workload:
    def process(weights, samples):
        wx, wh, b, out = weights

        def step(h, x):
            (xr, xz, xn), (hr, hz, hn) = jnp.split(x * wx + b, 3), jnp.split(h @ wh, 3)
            z = jax.nn.sigmoid(xz + hz)
            h = (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h
            return h, h @ out

        return lax.scan(step, jnp.zeros(32), samples)[1]

    weights = (normal(96), normal(32, 96, scale=0.15), normal(96, scale=0.1, seed=1), normal(32))
    return Workload(process, (normal(512),), weights)


def biquad_cascade() -> Workload:
    def cascade(sections, samples):
        def step(state, x):
            rows = []
            for (b0, b1, b2, a1, a2), (s1, s2) in zip(sections, state):
                y = b0 * x + s1
                rows.append(jnp.stack([b1 * x - a1 * y + s2, b2 * x - a2 * y]))
                x = y
            return jnp.stack(rows), x

        return lax.scan(step, jnp.zeros((4, 2)), samples)[1]

    return Workload(cascade, (normal(48000),), np.tile(np.float32([0.2, 0.4, 0.2, -0.4, 0.2]), (4, 1)))


def conjugate_gradient() -> Workload:
    def solve(_, a, b):
        return jax.scipy.sparse.linalg.cg(a, b, tol=1e-12, maxiter=30)[0]

    m = normal(48, 48, dtype=np.float64)
    return Workload(solve, (m @ m.T + 20 * np.eye(48), normal(48, dtype=np.float64)), tolerance=1e-7, x64=True)
