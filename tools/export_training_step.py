"""Writes the data-parallel training step that docs/devices.md times, for any number of devices.

export_training_step.py DEVICES OUT.mlir
"""

import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

WIDTHS = (256, 512, 512, 16)
BATCH = 2048
RATE = 0.01


def loss(weights: list[jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    for layer in weights[:-1]:
        x = jnp.tanh(x @ layer)
    return jnp.sum(jnp.square(x @ weights[-1] - y)) / BATCH


def step(weights: list[jax.Array], x: jax.Array, y: jax.Array) -> list[jax.Array]:
    gradients = jax.lax.psum(jax.grad(loss)(weights, x, y), "batch")
    return [layer - RATE * gradient for layer, gradient in zip(weights, gradients, strict=True)]


def main() -> None:
    devices, path = int(sys.argv[1]), Path(sys.argv[2])
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
    whole, rows = PartitionSpec(), PartitionSpec("batch")
    sharded = jax.shard_map(step, mesh=mesh, in_specs=(whole, rows, rows), out_specs=whole, check_vma=False)
    weights = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in itertools.pairwise(WIDTHS)]
    x, y = (jax.ShapeDtypeStruct((BATCH, width), jnp.float32) for width in (WIDTHS[0], WIDTHS[-1]))
    path.write_text(jax.jit(sharded).lower(weights, x, y).as_text())


if __name__ == "__main__":
    main()
