"""Writes the binary files in tests/it/programs/bytecode, with jaxlib 0.12.1."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jaxlib import _jax

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "tests/it/programs/bytecode"
NEWEST = "1.25.3"
VERSIONS = {
    # One for each version of the container that StableHLO has had, and the newest.
    FOLDER / "attributes.mlir": ("0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", NEWEST),
    FOLDER / "recent.mlir": (NEWEST,),
    FOLDER / "old_lapack.mlir": ("0.9.0",),
    ROOT / "examples/classify.mlir": (NEWEST,),
}


def scaled(weights: dict[str, jax.Array], rows: jax.Array) -> jax.Array:
    return rows * weights["scale"] + rows.shape[0]


def main() -> None:
    for source, versions in VERSIONS.items():
        # Bytecode keeps a parameter's name only as its location.
        text = source.read_text().replace("%x: tensor<2x3xf32>", '%x: tensor<2x3xf32> loc("x")')
        for version in versions:
            artifact = _jax.mlir.serialize_portable_artifact(text, version, True)
            (FOLDER / f"{source.stem}-{version}.mlirbc").write_bytes(artifact)
    # Its locations then name files without their folders.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    scale = jax.ShapeDtypeStruct((2,), jnp.float32)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), jnp.float32)
    exported = jax.export.export(jax.jit(scaled), platforms=["cpu"])({"scale": scale}, rows)
    (FOLDER / "scaled.exported").write_bytes(exported.serialize())


if __name__ == "__main__":
    main()
