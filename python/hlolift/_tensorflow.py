"""`tf.function`s, and Keras models on TensorFlow."""

import itertools
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2

from ._arrays import as_numpy
from ._native import Error
from ._traced import CHANGES_A_VARIABLE, Examples, Traced


def signature(arguments: Any) -> Hashable:
    arrays = map(as_numpy, tf.nest.flatten(arguments))
    return repr(tf.nest.map_structure(lambda _: 0, arguments)), *((array.shape, array.dtype) for array in arrays)


def trace(function: Any, examples: Examples) -> Traced:
    structure = (examples.args, examples.kwargs)
    tensors = [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(structure)]
    owners = [position for position, arg in enumerate((*examples.args, examples.kwargs)) for _ in tf.nest.flatten(arg)]

    def call(*leaves: Any) -> Any:
        args, kwargs = tf.nest.pack_sequence_as(structure, leaves)
        return function(*args, **kwargs)

    # Given a tensor's type alone, TensorFlow cannot make a constant of an argument.
    jitted, types = tf.function(call, jit_compile=True, autograph=False), [tf.TensorSpec.from_tensor(x) for x in tensors]
    concrete = jitted.get_concrete_function(*types)
    compiler_ir = jitted.experimental_get_compiler_ir(*types)
    traced = Traced(compiler_ir(stage="stablehlo").encode(), argument_count=0)
    for owner, tensor in zip(owners, tensors):
        if owner in examples.bound:
            traced.add_weight(tensor)
        else:
            traced.add_argument(initial=tensor if owner in examples.state else None)
    variables = {id(variable.handle): variable for variable in concrete.variables}
    for captured in concrete.captured_inputs:
        traced.add_weight(variables.get(id(captured), captured).numpy())

    unbound = tf.nest.map_structure(lambda _: 0, (examples.unbound(examples.args), examples.kwargs))
    results = tf.nest.map_structure(lambda result: None if result is None else 0, concrete.structured_outputs)
    are_arrays = [result is not None for result in tf.nest.flatten(results)]
    # A variable's new value is one more result.
    returned = hlo_pb2.HloModuleProto.FromString(compiler_ir(stage="hlo_serialized")).host_program_shape.result
    if len(returned.tuple_shapes) > sum(are_arrays):
        raise Error(CHANGES_A_VARIABLE)
    paths = itertools.compress(tf.__internal__.nest.yield_flat_paths(results), are_arrays)
    traced.result_names = ["result" + "".join(f"[{step!r}]" for step in path) for path in paths]

    def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        try:
            tf.nest.assert_same_structure(unbound, (args, kwargs), check_types=False)
        except ValueError:
            raise Error(f"the arguments must have the structure of the examples: {unbound}") from None
        return list(tf.nest.flatten((args, kwargs)))

    def unflatten(arrays: tuple[Any, ...]) -> Any:
        remaining = iter(arrays)
        return tf.nest.pack_sequence_as(results, [next(remaining) if is_array else None for is_array in are_arrays])

    traced.flatten, traced.is_flat = flatten, not examples.kwargs and not any(map(tf.nest.is_nested, unbound[0]))
    traced.unflatten, traced.result_count = None if results == 0 else unflatten, sum(are_arrays)
    return traced
