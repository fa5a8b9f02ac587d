"""Notices, progress bars and questions, all on standard error."""

import os
import select
import sys
import termios
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import contextmanager
from textwrap import TextWrapper

from rich.console import Console as RichConsole
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.prompt import Prompt
from rich.text import Text

from evalclimb.core.text import printable

from ..tasks.runtime.console import Console, Question

_LOG_EVERY = 15
"""Seconds between progress lines, where there is no terminal to draw a bar on."""
_LOOK_EVERY = 0.05
"""Seconds between looks at whether a page has answered the question at the prompt."""


class Terminal(Console):
    """The console of a command. It asks questions only when a person is at the terminal."""

    shows_result = True

    def __init__(self, yes: bool = False) -> None:
        self._console = RichConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.attended = bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
        self.may_raise_limit = self.attended and not yes

    def say(self, text: str) -> None:
        self._console.print(self._wrapped(text))

    def confide(self, text: str) -> None:
        if self.attended:
            self.say(text)

    def _wrapped(self, text: str) -> str:
        """At a terminal, lines break between words. A path or a link stays whole, so that it can be clicked."""
        if not self._console.is_terminal:
            return printable(text)
        wrapper = TextWrapper(self._console.width, break_long_words=False, break_on_hyphens=False)
        return "\n".join(map(wrapper.fill, printable(text).split("\n")))

    @contextmanager
    def progress(self, label: str, total: int) -> Generator[Callable[[], None]]:
        if not self._console.is_terminal:
            yield self._logger(label, total)
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        with Progress(*columns, console=self._console, transient=True, refresh_per_second=5) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)

    def _logger(self, label: str, total: int) -> Callable[[], None]:
        done, due = 0, time.monotonic() + _LOG_EVERY

        def advance() -> None:
            nonlocal done, due
            done += 1
            if time.monotonic() > due:
                due = time.monotonic() + _LOG_EVERY
                self.say(f"{label}: {done:,} of {total:,}")

        return advance

    def answer(self, question: Question) -> str:
        if not self.attended:
            return super().answer(question)
        choices = {choice: choice for choice in question.choices}
        choices |= {"y": "yes", "n": "no"} if {"yes", "no"} <= choices.keys() else {}
        text = Text(self._wrapped(question.text + (f" [{'/'.join(question.choices)}]" if choices else "")), "bold")
        try:
            if question.settled:
                self._console.print(Prompt(text, console=self._console).make_prompt(question.default), end="")
                return self._line_unless(question.settled) or question.default
            said = Prompt.ask(
                text,
                console=self._console,
                choices=list(choices) or None,
                show_choices=False,
                case_sensitive=False,
                default=question.default,
                show_default=bool(question.default),
            )
        except EOFError:
            raise KeyboardInterrupt from None
        return choices.get(said, said)

    def _line_unless(self, settled: Future[str]) -> str:
        """The next line that is typed, or the result of `settled` if that comes first. No read is left pending."""
        keys, typed = sys.stdin.fileno(), b""
        while not settled.done():
            if select.select([keys], [], [], _LOOK_EVERY)[0]:
                if not (more := os.read(keys, 65536)):
                    raise EOFError
                if (typed := typed + more).endswith(b"\n"):
                    return typed.decode(sys.stdin.encoding, "replace").strip()
        termios.tcflush(keys, termios.TCIFLUSH)  # A half-typed line would become the start of the next answer.
        self._console.print()
        return settled.result()
