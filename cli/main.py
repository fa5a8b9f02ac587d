"""The `evalclimb` command. Command modules import what they need inside the function, so that `--help` is instant."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import TracebackType

from cyclopts import App, CycloptsError, Parameter

from evalclimb.core.errors import Problem, from_os
from evalclimb.core.text import printable

from . import browse, building, failures, grading, run, unattended, verdict


def _version() -> str:
    from importlib.metadata import version

    return version("evalclimb")


app = App(
    name="evalclimb",
    help="Build an eval for an LLM app, prove that it can be trusted, and hillclimb the app against it.",
    version=_version,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command in (
    building.demo,
    building.build_eval,
    browse.check,
    grading.validate_grader,
    run.baseline,
    failures.failures,
    grading.ladder,
    verdict.verdict,
    run.hillclimb,
    building.pipeline,
    browse.apply,
    browse.undo,
    grading.compare,
    grading.regrade,
    unattended.nightly,
    unattended.serve,
    browse.runs,
    browse.report,
    browse.sql,
    unattended.sync,
    unattended.tidy,
):
    app.command(command)


def _fail(code: int, message: str) -> int:
    print(printable(f"evalclimb: {message}"), file=sys.stderr)
    return code


def execute(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        return _fail(2, f"{error} See `evalclimb --help`.")
    except Problem as problem:
        return _fail(problem.exit_code, f"{problem}\n{problem.detail}".strip())
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. Finished work is kept; run the same command again to resume.")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(3, str(from_os(error)))
    return 0


def _show_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print a traceback without control characters, since it may quote a case."""
    from traceback import format_exception

    sys.stderr.write(printable("".join(format_exception(kind, error, trace))))


def main() -> None:
    sys.excepthook = _show_crash
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make very many objects that all stay, so the first collection waits. Trials make few cycles too.
    gc.set_threshold(1_500_000)
    gc.callbacks.append(lambda phase, counts: gc.set_threshold(100_000))
    code = execute(sys.argv[1:])
    gc.freeze()  # Nothing is gained by collecting on the way out.
    sys.exit(code)
