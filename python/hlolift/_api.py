"""`compile` and `jit`."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from ._model import Model, Weights, build
from ._native import Error
from ._traced import Examples, Traced, from_file

_MOST_THREADS = 1024


def _is(value: Any, module: str, *classes: str) -> bool:
    """Whether it is of one of a framework's classes. That has then been imported."""
    framework = sys.modules.get(module)
    found = (functools.reduce(getattr, name.split("."), framework) for name in classes)
    return framework is not None and isinstance(value, tuple(found))  # type: ignore[arg-type]


def _front_end(function: Any) -> ModuleType:
    """The module with `trace` and `signature` for a function's framework."""
    name = "jax"
    if _is(function, "torch", "nn.Module"):
        name = "torch"
    elif _is(function, "keras", "Layer"):
        name = sys.modules["keras"].backend.backend()
    elif _is(function, "tensorflow", "Module", "types.experimental.PolymorphicFunction"):
        name = "tensorflow"
    elif not callable(function) and not type(function).__module__.startswith("jax."):
        raise Error(f"cannot compile a {type(function).__name__}; give a function, a model, an export or a path")
    if name not in ("jax", "torch", "tensorflow"):
        raise Error(f"Keras must run on JAX, TensorFlow or PyTorch, not on {name}")
    try:
        return importlib.import_module(f"._{name}", __package__)
    except ModuleNotFoundError as fault:
        raise Error(f"compiling this needs `{fault.name}`; install it with pip") from fault


def _positions(keyword: str, given: int | Iterable[int], count: int) -> frozenset[int]:
    positions = [given] if isinstance(given, int) else list(given)
    for position in positions:
        if not -count <= position < count:
            raise Error(f"`{keyword}` names argument {position}, but there are {count} examples")
    return frozenset(position % count for position in positions)


def _trace(function: Any, examples: Examples) -> Traced:
    if isinstance(function, (str, os.PathLike)):
        return from_file(Path(function), examples)
    traced: Traced = _front_end(function).trace(function, examples)
    return traced


def _threads(count: int) -> int:
    if not 0 <= count <= _MOST_THREADS:
        raise Error(f"`threads` must be from 0, for one on each core, to {_MOST_THREADS}")
    return count


def compile(
    function: Any,
    /,
    *examples: Any,
    bind: int | Iterable[int] = (),
    state: int | Iterable[int] = (),
    threads: int = 0,
    weights: Weights = (),
    **options: Any,
) -> Model:
    """Compiles a function for arguments of the examples' shapes and types.

    Args:
        function: A JAX function, `Lowered` or `Exported`, a `torch.nn.Module`, a Keras model, a `tf.function`, or the
            path of a file that `aot-compile` reads. What it closes over, and a model's parameters, become weights.
        bind: The positions of examples that become weights too, and leave the arguments.
        state: The positions of arguments that a saved step updates in place. Their examples are its initial value.
        threads: For each call. 0 means one on each core.
        weights: For a file's parameters: files of arrays, or arrays by their keys.
        options: Those of `aot-compile`, as in `name="model"`, `cpu="x86-64-v3"` or `fast_math=True`.
    """
    bound, donated = _positions("bind", bind, len(examples)), _positions("state", state, len(examples))
    if bound & donated:
        raise Error(f"argument {min(bound & donated)} cannot be both bound and state")
    traced = _trace(function, Examples(examples, {}, bound, donated))
    return build(traced, threads=_threads(threads), weights=weights, options=options)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Callable[..., Any]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    threads: int = 0,
    **options: Any,
) -> Any:
    """As `jax.jit`: compiles for each new set of shapes and static arguments. The other keywords are `compile`'s."""
    if function is None:
        static = {"static_argnums": static_argnums, "static_argnames": static_argnames}
        return functools.partial(jit, threads=threads, **static, **options)
    front_end, models = _front_end(function), dict[Hashable, Model]()
    if static_argnums != () or static_argnames != ():
        if not hasattr(front_end, "with_static"):
            raise Error("only a JAX function can have static arguments")
        return front_end.with_static(function, static_argnums, static_argnames, jit(threads=threads, **options))

    def call(*args: Any, **kwargs: Any) -> Any:
        key = front_end.signature((args, kwargs))
        # A transformation, such as `jax.grad`, is tracing this call.
        if key is None:
            return function(*args, **kwargs)
        if key not in models:
            traced = _trace(function, Examples(args, kwargs))
            models[key] = build(traced, threads=_threads(threads), weights=(), options=options)
        return models[key](*args, **kwargs)

    return functools.update_wrapper(call, function, updated=())
