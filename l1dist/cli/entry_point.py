"""The `l1dist` program: it runs a command, and turns signals and errors into exit codes."""

import atexit
import gc
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

from l1dist.cli.commands import cli
from l1dist.cli.console import tell
from l1dist.errors import L1DistError


class _Interrupted(BaseException):
    """A signal arrived. Unlike KeyboardInterrupt, this is not caught by click."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    # Garbage collection would add seconds to loading the libraries, and to unloading them at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        cli(prog_name="l1dist")
    except _Interrupted as interruption:
        # Not through `tell`, which imports modules, and the signal may have broken off an import.
        print("interrupted: the same command resumes", file=sys.stderr, flush=True)
        sys.exit(interruption.exit_code)
    except Exception as error:
        _exit_for(error)


def _interrupt(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # so that a second signal ends the process at once
    raise _Interrupted(number)


def _exit_for(error: Exception) -> NoReturn:
    """Print one line for an error whose cause is known, or else a traceback, and exit."""
    from l1dist.store.outages import storage_error

    known = error if isinstance(error, L1DistError) else storage_error(error)
    if known is None:
        tell(f"{traceback.format_exc()}error: this is a bug in l1dist")
        sys.exit(1)
    tell(f"error: {known}")
    sys.exit(known.exit_code)
