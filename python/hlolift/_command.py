"""`aot-compile`, as pip installs it."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only take note of Ctrl-C, until the command is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["aot-compile", *sys.argv[1:]])
