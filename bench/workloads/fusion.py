"""Elementwise chains and reductions: the loops that the compiler itself generates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import Workload, normal


def bias_gelu() -> Workload:
    return Workload(lambda b, x: jax.nn.gelu(x + b), (normal(256, 1536),), normal(1536))


def softmax() -> Workload:
    return Workload(lambda _, x: jax.nn.softmax(x), (normal(1024, 1000),))


def layer_norm() -> Workload:
    def normalise(w, x):
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * w[0] + w[1]

    return Workload(normalise, (normal(1024, 768),), (normal(768), normal(768, seed=1)))


def black_scholes() -> Workload:
    def price(_, spot, strike, years, rate=0.02, sigma=0.3):
        spread = sigma * jnp.sqrt(years)
        d1 = (jnp.log(spot / strike) + (rate + sigma**2 / 2) * years) / spread
        cdf = lambda x: 0.5 + 0.5 * lax.erf(x * 0.5**0.5)
        return spot * cdf(d1) - strike * jnp.exp(-rate * years) * cdf(d1 - spread)

    return Workload(price, tuple(np.exp(normal(500_000, scale=0.3, seed=s)) for s in range(3)))


def n_body() -> Workload:
    def accelerations(_, position, mass):
        d = position[None] - position[:, None]
        return (d * (mass * lax.rsqrt((d * d).sum(-1) + 0.01) ** 3)[..., None]).sum(1)

    return Workload(accelerations, (normal(1024, 3), np.abs(normal(1024))))


def heat_stencil() -> Workload:
    def step(_, u):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (around + u[1:-1, 1:-1]))

    return Workload(lambda _, u: lax.fori_loop(0, 50, step, u), (normal(384, 384),))


def adam_update() -> Workload:
    def update(_, p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v

    return Workload(update, (*(normal(1 << 20, seed=s) for s in range(3)), np.abs(normal(1 << 20, seed=3))))


def random_normal() -> Workload:
    return Workload(lambda _, key: jax.random.normal(key, (500_000,)), (np.uint32([1, 2]),))
