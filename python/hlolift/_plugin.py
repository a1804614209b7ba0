"""The entry point by which JAX finds the plugin."""

import jax

NAME = "hlolift"


def initialize() -> None:
    """JAX calls this in every process. Nothing changes unless `JAX_PLATFORMS` or `jax_platforms` names hlolift."""
    if NAME in (jax.config.jax_platforms or "").split(","):
        from ._jax_internals import register_plugin

        register_plugin(NAME)
