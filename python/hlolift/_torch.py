"""PyTorch's modules, which `torch.export` and torchax turn into JAX functions."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import torch
import torchax.export
from torch.utils import _pytree as pytree

from . import _jax
from ._arrays import as_numpy
from ._native import Error
from ._traced import Examples, Traced


def signature(arguments: Any) -> Hashable:
    """Whatever is no array becomes a constant of the program."""
    leaves, tree = pytree.tree_flatten(_spread(*arguments))
    types: list[Any] = [(x.shape, x.dtype) if _is_array(x) else (type(x), x) for x in leaves]
    return str(tree), tuple(types)


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape")


def _spread(args: tuple[Any, ...], kwargs: dict[str, Any], module: Any = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """One mapping of `forward`'s own parameters, as a tokenizer makes, stands for keyword arguments."""
    is_one_mapping = len(args) == 1 and isinstance(args[0], Mapping) and not kwargs
    if is_one_mapping and (module is None or args[0].keys() <= inspect.signature(module.forward).parameters.keys()):
        return (), dict(args[0])
    return args, kwargs


def _tensor(leaf: Any) -> Any:
    return leaf if isinstance(leaf, torch.Tensor) or not _is_array(leaf) else torch.tensor(as_numpy(leaf))


def trace(module: torch.nn.Module, examples: Examples) -> Traced:
    given_args, given_kwargs = _spread(examples.args, examples.kwargs, module)
    spreads = len(given_args) < len(examples.args)
    if spreads and (examples.bound or examples.state):
        raise Error("keyword arguments can be neither bound nor state")
    args, kwargs = pytree.tree_map(_tensor, (given_args, given_kwargs))
    program = torch.export.export(module, args, kwargs)
    # Only a functional program lists what it changes.
    functional = program.run_decompositions({}).graph_signature
    if functional.buffers_to_mutate or functional.user_inputs_to_mutate:
        raise Error("the module changes a buffer or an argument, which a call would lose; call its `eval()` first")
    leaves = pytree.tree_leaves((args, kwargs))
    owners = [position for position, arg in enumerate((*args, kwargs)) for _ in pytree.tree_leaves(arg)]
    arrays = [number for number, leaf in enumerate(leaves) if _is_array(leaf)]
    names, are_arrays = program.graph_signature.user_inputs, list[bool]()

    with jax.enable_x64(True):
        weights, run = torchax.export.exported_program_to_jax(program)

        def function(*tensors: Any) -> Any:
            given = dict(zip(arrays, tensors))
            results = tuple(run(weights, [given.get(number, leaf) for number, leaf in enumerate(leaves)]))
            are_arrays[:] = [result is not None for result in results]
            return results

        parameters = [inspect.Parameter(names[number], inspect.Parameter.POSITIONAL_ONLY) for number in arrays]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        bound, state = (
            frozenset(i for i, number in enumerate(arrays) if owners[number] in chosen)
            for chosen in (examples.bound, examples.state)
        )
        traced = _jax.trace(function, Examples(tuple(as_numpy(leaves[number]) for number in arrays), {}, bound, state))

    keywords, unbound = list(kwargs), examples.unbound(args)
    wanted, tree = pytree.tree_flatten((unbound, kwargs))
    constants = {number: leaf for number, leaf in enumerate(wanted) if not _is_array(leaf)}
    unflatten, result_tree = traced.unflatten or tuple, program.call_spec.out_spec
    paths = pytree.tree_leaves_with_path(pytree.tree_unflatten(are_arrays, result_tree))
    traced.result_names = [f"result{pytree.keystr(path)}" for path, is_array in paths if is_array]

    def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if spreads:
            args, kwargs = _spread(args, kwargs)
        kwargs = {key: kwargs[key] for key in keywords} if kwargs.keys() == {*keywords} else kwargs
        given, structure = pytree.tree_flatten((args, kwargs))
        if structure != tree or any(given[number] != constant for number, constant in constants.items()):
            raise Error(f"the arguments must have the structure and the constants of the examples: {tree}")
        return [leaf for number, leaf in enumerate(given) if number not in constants]

    traced.flatten, traced.is_flat = flatten, not kwargs and all(map(_is_array, unbound))
    traced.unflatten = lambda results: pytree.tree_unflatten(unflatten(results), result_tree)
    return traced
