"""JAX's functions, `Lowered` and `Exported`."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from . import _jax_internals
from ._arrays import Array, as_numpy
from ._native import Error
from ._traced import Examples, Traced

_KNOWN = (jax.Array, jax.ShapeDtypeStruct, np.ndarray, np.generic, bool, int, float, complex)


def signature(arguments: Any) -> Hashable | None:
    """What a compile depends on, or None while JAX is tracing the arguments."""
    leaves, tree = jax.tree.flatten(arguments)
    key: list[Any] = [tree, jax.config.jax_enable_x64]
    for leaf in leaves:
        if isinstance(leaf, jax.core.Tracer):
            return None
        leaf = _known(leaf)
        # Python's numbers are weakly typed, so their class counts.
        is_array = hasattr(leaf, "shape")
        key.append((leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)) if is_array else type(leaf))
    return tuple(key)


def _known(leaf: Any) -> Any:
    return leaf if isinstance(leaf, _KNOWN) else as_numpy(leaf)


def trace(function: Any, examples: Examples) -> Traced:
    if isinstance(function, jax.export.Exported):
        return _from_exported(function, examples)
    if not isinstance(function, jax.stages.Lowered):
        args, kwargs = jax.tree.map(_known, (examples.args, examples.kwargs))
        # A jitted function may have options of its own. Any other is wrapped anew, as JAX would remember an earlier
        # trace of it, with the weights of that time.
        is_jitted = isinstance(function, jax.stages.Wrapped)
        jitted = function if is_jitted else jax.jit(functools.partial(function), keep_unused=True)
        function = jitted.trace(*args, **kwargs).lower(lowering_platforms=("cpu",))
    return _from_lowered(function, examples)


def _from_lowered(lowered: jax.stages.Lowered, examples: Examples) -> Traced:
    lowering = _jax_internals.lowering_of(lowered)
    traced = Traced(lowered.as_text(debug_info=True).encode(), callbacks=lowering.callbacks)
    for constant in lowering.constants:
        traced.add_weight(constant)
    arguments = jax.tree.leaves(lowered.args_info)
    _add_arguments(traced, lowered.in_tree, arguments, lowering.kept, examples)
    _add_results(traced, lowered.out_tree, jax.tree.leaves(lowered.out_info))
    return traced


def _from_exported(exported: jax.export.Exported, examples: Examples) -> Traced:
    traced = Traced(bytes(exported.mlir_module_serialized))
    if len(exported.platforms) > 1:
        traced.add_weight(np.int32(exported.platforms.index("cpu") if "cpu" in exported.platforms else 0))
    _add_arguments(traced, exported.in_tree, exported.in_avals, exported.module_kept_var_idx, examples)
    _add_results(traced, exported.out_tree, exported.out_avals)
    return traced


def _add_arguments(traced: Traced, tree: Any, types: Sequence[Any], kept: Collection[int], examples: Examples) -> None:
    """`tree` is that of `(args, kwargs)`. It has a type for each leaf, and the program a parameter for the kept ones."""
    args, kwargs = tree.unflatten(range(tree.num_leaves))
    if examples.args and len(examples.args) != len(args):
        raise Error(f"the program takes {len(args)} arguments, not {len(examples.args)}; close over any static one")
    values = tree.flatten_up_to((examples.args, examples.kwargs or kwargs)) if examples.args else None
    bound, state = ({*jax.tree.leaves([args[i] for i in chosen])} for chosen in (examples.bound, examples.state))
    traced.argument_count, traced.narrows = 0, not jax.config.jax_enable_x64

    def example(leaf: int) -> Any:
        assert values
        if jax.dtypes.issubdtype(types[leaf].dtype, jax.dtypes.prng_key):
            return values[leaf]
        if leaf in state and isinstance(values[leaf], jax.ShapeDtypeStruct):
            return np.zeros(values[leaf].shape, types[leaf].dtype)
        return as_numpy(values[leaf]).astype(types[leaf].dtype, copy=False)

    for leaf in sorted(kept):
        if values and leaf in bound:
            traced.add_weight(example(leaf))
        else:
            is_symbolic = not all(isinstance(size, int) for size in types[leaf].shape)
            shape = np.shape(values[leaf]) if values and is_symbolic else None
            traced.add_argument(initial=example(leaf) if leaf in state else None, shape=shape)

    args = examples.unbound(args)
    leaves, remaining = jax.tree.flatten((args, kwargs))
    is_kept = [leaf in kept for leaf in leaves]
    traced.is_flat = all(is_kept) and not kwargs and all(isinstance(arg, int) for arg in args)

    def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        try:
            return [leaf for leaf, keeps in zip(remaining.flatten_up_to((args, kwargs)), is_kept) if keeps]
        except (ValueError, TypeError) as fault:
            raise Error(f"the arguments do not have the structure of the examples: {str(fault)[:500]}") from None

    traced.flatten = flatten


def _add_results(traced: Traced, tree: Any, types: Sequence[Any]) -> None:
    def restorer(dtype: Any) -> Callable[[Array], Any] | None:
        if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
            return functools.partial(jax.random.wrap_key_data, dtype=dtype)
        return (lambda array: np.zeros(array.shape, dtype)) if dtype == jax.dtypes.float0 else None

    restorers, traced.result_count = [restorer(result.dtype) for result in types], len(types)
    if any(restorers):
        traced.unflatten = lambda arrays: tree.unflatten(f(x) if f else x for f, x in zip(restorers, arrays))
    elif tree != jax.tree.structure(0):
        traced.unflatten = tree.unflatten


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """A value that is part of its tree's structure. 1 and 1.0 are equal, so its class counts too."""

    value: Hashable
    kind: type


def with_static(
    function: Callable[..., Any],
    numbers: int | Iterable[int],
    names: str | Iterable[str],
    jit: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> Callable[..., Any]:
    """Jits a function whose static arguments may be given by position or by name."""
    parameters = inspect.signature(function).parameters.values()
    ordered = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    static: set[int | str] = {numbers} if isinstance(numbers, int) else {*numbers}
    static |= {names} if isinstance(names, str) else {*names}
    for position, name in enumerate(ordered):
        if static & {position, position - len(ordered), name}:
            static |= {position, name}

    def mapped(change: Callable[[Any], Any], then: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            args = tuple(change(value) if i in static else value for i, value in enumerate(args))
            return then(*args, **{key: change(value) if key in static else value for key, value in kwargs.items()})

        return call

    return mapped(lambda value: _Static(value, type(value)), jit(mapped(lambda held: held.value, function)))
