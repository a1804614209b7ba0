"""What every framework's program comes down to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._arrays import Array, dense
from ._native import Error

Flatten = Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]]

CHANGES_A_VARIABLE = "the function changes a variable, which a call would lose; pass it as `state` and return it"


@dataclass(frozen=True)
class Examples:
    """The arguments that a function is compiled for."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # The positions of those that become weights, and of those that are donated.
    bound: frozenset[int] = frozenset()
    state: frozenset[int] = frozenset()

    def unbound(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(value for position, value in enumerate(args) if position not in self.bound)


@dataclass
class Traced:
    """A program, and how Python's values reach it."""

    program: bytes
    # What errors call it, and the function's default name.
    origin: Path = Path("model")
    weights: dict[str, Array] = field(default_factory=dict)
    # The initial values of the donated arguments.
    state: dict[str, Array] = field(default_factory=dict)
    # If the program does not hold them itself.
    result_names: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    # How many parameters have been accounted for, and how many of those are left to each call.
    numbered: int = 0
    argument_count: int | None = None
    result_count: int | None = None
    # From a call's arguments to their arrays, and from the results to their tree. By default they are the arrays.
    flatten: Flatten | None = None
    unflatten: Callable[[tuple[Array, ...]], Any] | None = None
    # Whether positional arrays need no flattening.
    is_flat: bool = True
    # Whether 64-bit arguments are narrowed, as in JAX by default.
    narrows: bool = False
    callbacks: list[Callable[..., list[Array]]] = field(default_factory=list)

    def add_weight(self, value: Any) -> None:
        """Binds the next parameter."""
        self.weights[f"arr_{self.numbered}"] = dense(value)
        self.numbered += 1

    def add_argument(self, *, initial: Any = None, shape: Sequence[int] | None = None) -> None:
        """Leaves the next parameter to each call. An `initial` value makes it state, and `shape` fixes its open sizes."""
        if initial is not None:
            self.state[f"arr_{self.numbered}"] = dense(initial)
        if shape is not None:
            self.flags.append(f"--shape=arr_{self.numbered}={'x'.join(map(str, shape))}")
        self.numbered += 1
        self.argument_count = (self.argument_count or 0) + 1


def from_file(path: Path, examples: Examples) -> Traced:
    """Each example is one parameter's array."""
    try:
        traced = Traced(path.read_bytes(), path)
    except OSError as fault:
        raise Error(f"cannot read {path}: {fault.strerror}") from None
    for position, value in enumerate(examples.args):
        if position in examples.bound:
            traced.add_weight(value)
        else:
            traced.add_argument(initial=value if position in examples.state else None, shape=dense(value).shape)
    # Other parameters may follow, or be bound by name.
    traced.argument_count = None
    return traced
