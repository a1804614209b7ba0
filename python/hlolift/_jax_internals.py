"""All that touches JAX's private names."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from . import _native
from ._arrays import Array, dense

TESTED_VERSION = "0.12.1"


@contextlib.contextmanager
def _private() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as fault:
        raise _native.Error(f"hlolift does not support JAX {jax.__version__}; install JAX {TESTED_VERSION}") from fault


def _on_arrays(callback: Callable[..., Sequence[Any]]) -> Callable[..., list[Array]]:
    """An ordered callback takes a token first and returns it first, and hlolift has no tokens."""
    if "token" in inspect.signature(callback).parameters:
        return lambda *arrays: [dense(result) for result in callback(None, *arrays)[1:]]
    return lambda *arrays: [dense(result) for result in callback(*arrays)]


@dataclass(frozen=True)
class Lowering:
    # What the function closes over, which are the first parameters.
    constants: Sequence[Any]
    # The leaves of the arguments that have a parameter.
    kept: frozenset[int]
    callbacks: list[Callable[..., list[Array]]]


def lowering_of(lowered: jax.stages.Lowered) -> Lowering:
    with _private():
        lowering: Any = lowered._lowering
        constants, known = lowering.const_args, lowering.compile_args
        kept = frozenset(index - len(constants) for index in known["kept_var_idx"] if index >= len(constants))
        return Lowering(constants, kept, [_on_arrays(callback) for callback in known["host_callbacks"]])


def _device_count() -> int:
    flag = re.search(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    count: int = jax.config.jax_num_cpu_devices
    return count if count > 0 else int(flag[1]) if flag else 1


def _optimised_text(lowered: jax.stages.Lowered) -> str:
    source = _native.Source(lowered.as_text().encode(), Path("program"), [], [], [], False)
    return source.optimised(["--cpu=native", "--annotations=split"])


def _show_own_text(name: str) -> None:
    """Has `as_text` of a compiled program give hlolift's HLO. The C API takes that only as XLA's protobuf."""
    compile_lowered = jax.stages.Lowered.compile

    @functools.wraps(compile_lowered)
    def compile_with_text(lowered: jax.stages.Lowered, *args: Any, **kwargs: Any) -> jax.stages.Compiled:
        compiled = compile_lowered(lowered, *args, **kwargs)
        executable: Any = compiled.runtime_executable()
        if name in executable.client.platform_version:
            vars(compiled)["as_text"] = functools.partial(_optimised_text, lowered)
        return compiled

    setattr(jax.stages.Lowered, compile_lowered.__name__, compile_with_text)


def register_plugin(name: str) -> None:
    with _private():
        from jax._src import compiler, xla_bridge

        compile_and_load, make_client = compiler.backend_compile_and_load, xla_bridge.make_pjrt_c_api_client
        backends: Callable[[], dict[str, Any]] = lambda: xla_bridge._backends

        def factory() -> Any:
            client = make_client(name, {"cpu_device_count": _device_count()})
            # Its platform is `cpu`, under which name JAX looks for it, as for a callback's arrays.
            backends().setdefault("cpu", client)
            return client

        def compile_with_callbacks(backend: Any, module: Any, devices: Any, options: Any, callbacks: Any) -> Any:
            if not callbacks or name not in backend.platform_version:
                return compile_and_load(backend, module, devices, options, callbacks)
            offer, overrides = _native.Offer([_on_arrays(f) for f in callbacks]), options.env_option_overrides
            options.env_option_overrides = [*overrides, offer.option]
            try:
                return compile_and_load(backend, module, devices, options, ())
            finally:
                options.env_option_overrides = overrides

        xla_bridge._nonexperimental_plugins.add(name)
        xla_bridge.register_plugin(name, library_path=_native.__file__, factory=factory)
        setattr(compiler, compile_and_load.__name__, compile_with_callbacks)
        _show_own_text(name)
