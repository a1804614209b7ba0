"""Keywords as the command's options, which the command's own parser then reads."""

from collections.abc import Mapping
from typing import Any


def _text(value: Any) -> str:
    """A shape is `8x128`, and several are `1x128,8x128`."""
    if isinstance(value, (tuple, list)):
        are_shapes = any(isinstance(item, (tuple, list)) for item in value)
        return ("," if are_shapes else "x").join(map(_text, value))
    return str(value)


def flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for keyword, value in options.items():
        flag = f"-{keyword}" if len(keyword) == 1 else f"--{keyword.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif isinstance(value, Mapping):
            words += [f"{flag}={key}={_text(item)}" for key, item in value.items()]
        elif isinstance(value, (tuple, list)):
            words += [f"{flag}={item}" for item in value]
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words
