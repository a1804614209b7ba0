"""A compiled function."""

import html
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._arrays import Array, Parameter, dense
from ._flags import flags
from ._native import Error
from ._traced import CHANGES_A_VARIABLE, Flatten, Traced

File = str | os.PathLike[str]
Weights = File | Sequence[File] | Mapping[str, Any]


class Report(str):
    """Text that shows as it is laid out, at a prompt and in a notebook too."""

    def __repr__(self) -> str:
        return self.rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


@dataclass(frozen=True)
class Convention:
    """How a call's values become the function's arrays, and back. The native call reads these fields."""

    is_flat: bool
    # Gives a tuple with one value for each parameter.
    flatten: Flatten
    # Makes a dense array of the value for a parameter, or raises.
    convert: Callable[[Any, int], Array]
    # None for a result that is one array.
    unflatten: Callable[[tuple[Array, ...]], Any] | None
    callbacks: list[Callable[..., list[Array]]]


class Model(_native.Function):
    """A compiled function, from `hlolift.compile`. Any thread may call it, and it returns NumPy arrays."""

    _called: _native.Compiled
    # The program with its flags, and whether those choose the CPU.
    _source: tuple[_native.Source, list[str]]
    _is_chosen: bool
    _parameters: list[Parameter]

    def save(self, path: File, *, header: File | None = None, external_weights: File | None = None) -> None:
        """Writes an object (`.o`) or a library (`.a`, `.so`), a header for C and C++, and perhaps the weights apart.

        Unless `cpu` or `target` was given, the code is for the command's default CPU, and not only for this one.
        """
        files, is_external = _outputs(path, header, external_weights), external_weights is not None
        is_ready = self._is_chosen and not is_external
        (self._called if is_ready else _native.Source.compile([self._source], None, is_external)).write(*files)

    def explain(self) -> Report:
        """The signature, the memory and the kernels."""
        return Report(self._called.explain())

    def profile(self, *args: Any, seconds: float = 0.5, **kwargs: Any) -> Report:
        """Calls the function for about so long, and gives each kernel's share of the time."""
        return Report(self._profile(args, kwargs, seconds))

    def __repr__(self) -> str:
        shown = [*map(str, self._parameters[:8]), *["..."] * (len(self._parameters) > 8)]
        return f"hlolift.Model({', '.join(shown)})"


def _outputs(path: File, *others: File | None) -> tuple[Path, Path | None, Path | None]:
    header, weights = (None if other is None else Path(other) for other in others)
    given = [file.resolve() for file in (Path(path), header, weights) if file is not None]
    for file in given:
        if given.count(file) > 1:
            raise Error(f"two outputs would overwrite each other in {file}")
    return Path(path), header, weights


def save(
    models: Sequence[Model],
    path: File,
    *,
    name: str = "model",
    header: File | None = None,
    external_weights: File | None = None,
) -> None:
    """As `Model.save`, for several models with names of their own, which then share equal weights and one arena.

    `name` starts the symbols that they share, such as `model_arena_bytes`.
    """
    files = _outputs(path, header, external_weights)
    _native.Source.compile([model._source for model in models], name, external_weights is not None).write(*files)


def _source(traced: Traced, weights: Weights) -> _native.Source:
    arrays, files = list(traced.weights.items()), list[Path]()
    if isinstance(weights, Mapping):
        arrays += [(key, dense(value)) for key, value in weights.items()]
    else:
        files += [Path(weights)] if isinstance(weights, (str, os.PathLike)) else map(Path, weights)
    state = list(traced.state.items())
    return _native.Source(traced.program, traced.origin, arrays, files, state, traced.argument_count is not None)


def _convention(traced: Traced, parameters: list[Parameter], result_count: int) -> Convention:
    # The closures must not keep the weights.
    own_flatten, narrows = traced.flatten, traced.narrows

    def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if own_flatten:
            return tuple(own_flatten(args, kwargs))
        if kwargs or len(args) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise Error(f"the function takes {len(parameters)} arrays by position ({names})")
        return args

    def convert(value: Any, position: int) -> Array:
        return parameters[position].take(value, narrows=narrows)

    unflatten = traced.unflatten or (None if result_count == 1 else tuple)
    return Convention(traced.is_flat, flatten, convert, unflatten, traced.callbacks)


def build(traced: Traced, *, threads: int, weights: Weights, options: Mapping[str, Any]) -> Model:
    source, words = _source(traced, weights), traced.flags + flags({"result_name": traced.result_names, **options})
    is_chosen = options.get("cpu") is not None or options.get("target") is not None
    compiled = _native.Source.compile([(source, words if is_chosen else [*words, "--cpu=native"])], None, False)
    for warning in compiled.warnings:
        warnings.warn(warning, stacklevel=3)
    parameters = [
        Parameter(name or f"argument {position}", element, tuple(shape), tuple(bounded))
        for position, (name, element, shape, bounded) in enumerate(compiled.parameters)
    ]
    if traced.argument_count not in (None, len(parameters)):
        raise Error(
            f"the program has {len(parameters)} parameters for the {traced.argument_count} arrays of its arguments; "
            "make whatever else it reads or changes an argument, and any that decides a shape a constant"
        )
    if traced.result_count not in (None, compiled.result_count):
        raise Error(CHANGES_A_VARIABLE)
    model = Model(compiled, _convention(traced, parameters, compiled.result_count), threads)
    model._called, model._parameters = compiled, parameters
    model._source, model._is_chosen = (source, words), is_chosen
    return model
