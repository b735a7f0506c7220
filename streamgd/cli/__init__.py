"""The command `streamgd`. Start at `run` here, which parses with `arguments.py` and calls one of `commands.py`.

Errors become one line and an exit status. The other modules format and display results, or serve `streamgd learn`.
"""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from streamgd.cli.arguments import overview, parse
from streamgd.cli.commands import COMMANDS
from streamgd.cli.terminal import prepare_streams, result, say
from streamgd.core.errors import Interrupted, StreamgdError, UsageError
from streamgd.core.files import STANDARD_INPUT, STANDARD_OUTPUT, local_path, protect_inputs
from streamgd.core.messages import command_line, log
from streamgd.engine.signals import STOP_SIGNALS, exception_for


class _LogHandler(logging.Handler):
    """Writes the package's log as the command's messages."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def _stop(number: int, _frame: object) -> NoReturn:
    """Handle any request to stop as Ctrl-C is handled."""
    raise exception_for(number)


def _check_paths(given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments, once it is sure that their paths are local, and that no result is printed into an input."""
    paths = {name: local_path(value) for name, value in given.items() if isinstance(value, Path)}
    names = [given["stream"]] if "stream" in given else given.get("data", ())
    data = [STANDARD_INPUT if name == "-" else Path(name) for name in names]
    protect_inputs(STANDARD_OUTPUT, [*data, *(path for name, path in paths.items() if name != "output")])
    return given | paths


@command_line()
def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        match arguments:
            case []:
                say(*overview())
                return 2
            case ["-h" | "--help" | "help", *_]:
                result(*overview())
            case ["--version"]:
                from importlib.metadata import version

                result(f"streamgd {version('streamgd')}")
            case [command, *rest]:
                given = _check_paths(parse(command, rest))
                if "threads" in given:  # Arrow's own pool, which is not loaded yet
                    os.environ["OMP_NUM_THREADS"] = str(given["threads"])
                COMMANDS[command](**given)
    except KeyboardInterrupt as stop:
        say(str(stop) or "Stopped.")
        return 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
    except BrokenPipeError:
        return 128 + 13  # SIGPIPE, which Windows has no name for
    except (StreamgdError, OSError, MemoryError) as error:
        say(f"error: {error}" if str(error) else "error: Out of memory.")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def main() -> NoReturn:
    """Set up the process, run the command that it was started with, and exit."""
    # The work is spread over batches, and idle BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    for number in {*STOP_SIGNALS} - {signal.SIGINT}:
        signal.signal(number, _stop)
    prepare_streams()
    log.addHandler(_LogHandler())
    log.setLevel(logging.INFO)
    status = run(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # a reader may be stuck on a pipe
