"""A cart with a pole, and a controller that balances it from noisy sensors."""

from typing import Any, NamedTuple

import hlolift
import jax
import jax.numpy as jnp

DT, NOISE = 0.01, 0.002


class Loop(NamedTuple):
    plant: jax.Array  # The cart's position, the pole's angle, and their rates.
    estimate: jax.Array
    key: jax.Array


def advance(x: jax.Array, force: jax.Array) -> jax.Array:
    """A cart of 1 kg, and 0.1 kg at the end of a pole of 0.5 m."""
    sine, cosine = jnp.sin(x[1]), jnp.cos(x[1])
    push = (force + 0.1 * sine * (0.5 * x[3] ** 2 - 9.81 * cosine)) / (1 + 0.1 * sine**2)
    return x + DT * jnp.array([x[2], x[3], push, (9.81 * sine - push * cosine) / 0.5])


def riccati_gain(a: jax.Array, b: jax.Array, cost: float) -> jax.Array:
    def gain(p: jax.Array) -> jax.Array:
        return jnp.linalg.solve(cost * jnp.eye(b.shape[1]) + b.T @ p @ b, b.T @ p @ a)

    return gain(jax.lax.fori_loop(0, 2000, lambda _, p: jnp.eye(4) + a.T @ p @ (a - b @ gain(p)), jnp.eye(4)))


A, B = jax.jacobian(advance, (0, 1))(jnp.zeros(4), 0.0)
REGULATOR, OBSERVER = riccati_gain(A, B[:, None], 0.1)[0], riccati_gain(A.T, jnp.eye(4, 2), 1.0).T


def step(loop: Loop, target: jax.Array) -> dict[str, Any]:
    key, noise = jax.random.split(loop.key)
    sensed = loop.plant[:2] + NOISE * jax.random.normal(noise, (2,))
    force = jnp.clip(-REGULATOR @ loop.estimate.at[0].add(-target), -20, 20)
    estimate = advance(loop.estimate, force) + OBSERVER @ (sensed - loop.estimate[:2])
    return {"loop": Loop(advance(loop.plant, force), estimate, key), "force": force}


tilted = jnp.array([0.0, 0.2, 0.0, 0.0])
model = hlolift.compile(step, Loop(tilted, tilted, jax.random.key(0)), 0.0, state=0, name="cartpole")
model.save("cartpole.o", header="cartpole.h")
