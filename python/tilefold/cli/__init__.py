"""The command line: `tilefold` and its commands."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import tilefold
from tilefold.cli._output import describe_error

__all__ = ["main"]

# Each is the module of its name, with `add_options` and `run`.
_COMMANDS = {
    "explain": "show the template and tiles that a call gets, and why",
    "run": "apply an operator to a .npy file or an image",
    "resize": "resize image files and folders, or make thumbnails of them",
    "fold": "make an ONNX model faster by taking its products before its resizes",
    "bench": "time calls against other libraries and the memory floor",
}


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tilefold", description="Pooling, resize and transposed convolution."
    )
    parser.add_argument("--version", action="version", version=f"tilefold {tilefold.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words and words[0] == name:  # The others' imports would only delay the start.
            module = importlib.import_module(f"tilefold.cli._{name}")
            command.set_defaults(command=name, run=module.run)
            module.add_options(command)
            # Only a command's own parser can take name=value words that follow an option.
            return command.parse_intermixed_args(words[1:])
    return parser.parse_args(words)


def _drop_unwritable_output() -> None:
    """Python flushes once more at exit, and a failure then would change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command in `arguments`, or else in `sys.argv`, and returns its exit status."""
    options = _parse(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is no reason to lose the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As after `| head`.
        _drop_unwritable_output()
        return 128 + signal.SIGPIPE
    except (
        ModuleNotFoundError,
        MemoryError,
        ValueError,
        TypeError,
        OverflowError,
        RuntimeError,
    ) as error:
        message = describe_error(error)
    except OSError as error:
        _drop_unwritable_output()
        message = describe_error(error)
    print(f"tilefold {options.command}: {message}", file=sys.stderr)
    return 1
