"""Runs the `tilefold` command inside the test's process."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from tilefold.cli import main

ROOT = Path(__file__).parents[2]
MODEL_CASES = ROOT / "benchmarks" / "model_shapes.csv"


def run_command(line):
    """The exit status, the output and the error output."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        status = main(shlex.split(line))
    return status, output.getvalue(), errors.getvalue()


def output_of(line):
    status, output, errors = run_command(line)
    assert (status, errors) == (0, ""), errors
    return output


def error_of(line):
    status, output, errors = run_command(line)
    assert (status, output) == (1, ""), output
    return errors
