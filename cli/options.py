"""The arguments that several commands share."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Parameter

T = TypeVar("T")

_FOR_CLAUDE = ("anthropic", "genai_prices.data")
_FOR_SCORES = ("scipy.optimize",)

EvalPath = Annotated[Path, Parameter(name="EVAL", help="The eval.yaml, or its folder.")]
ApproveFixes = Annotated[bool, Parameter(help="Make every fix to a case or the grader that triage proposes.")]
AllowUnsandboxed = Annotated[bool, Parameter(help="Run patched code even where it cannot be isolated.")]
PatchOnly = Annotated[bool, Parameter(help="Leave your files alone, and only save the patch.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Common:
    json: Annotated[bool, Parameter(help="Print one JSON value on standard output, and nothing else.")] = False
    yes: Annotated[bool, Parameter(name=["--yes", "-y"], help="Take the default at each question.")] = False

    def show(self, value: T, for_people: Callable[[T], None]) -> None:
        """Print a command's result on standard output: as JSON with --json, and otherwise for a person."""
        if not self.json:
            return for_people(value)
        from pydantic_core import to_json

        return print(to_json(value, ensure_ascii=True, inf_nan_mode="null", bytes_mode="base64", fallback=str).decode())

    @contextmanager
    def terminal(self) -> Generator[None]:
        """Give runs the terminal as their console. Whatever the user's own code prints stays off standard output."""
        from ..tasks.runtime.console import use_console
        from .terminal import Terminal

        with redirect_stdout(sys.stderr), use_console(Terminal(self.yes)):
            yield

    @contextmanager
    def flows(self):  # noqa: ANN201  # A module's type can be inferred, and cannot be written.
        """Yields `evalclimb.flows`, with the terminal and a Prefect server."""
        from ..tasks.runtime.server.command import early_server

        with early_server() as starting, self.terminal():
            from .. import flows

            # The wait for the server is long enough to load one of these sets too.
            slow = _FOR_CLAUDE if os.environ.get("ANTHROPIC_API_KEY") else _FOR_SCORES
            for module in slow if starting else ():
                import_module(module)
            yield flows


COMMON = Common()
