"""The console: where a run says what it does, shows its progress and asks its questions."""

import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from evalclimb.core import notices
from evalclimb.core.errors import BadInput
from evalclimb.core.text import printable


@dataclass(frozen=True)
class Question:
    text: str
    """It may be shown in the Prefect UI, so it never quotes a held-out case."""
    flag: str
    """The option that answers it in advance."""
    default: str
    choices: tuple[str, ...] = ()
    page: Path | None = None
    """A file that opens the page on which it can be answered too. The file holds a secret, and its path does not."""
    settled: Future[str] | None = None
    """Gets its result, from another thread, when the page answers. `Console.answer` then returns that result."""
    facts: Sequence[str] = ()
    """What one must know to answer, with no held-out text. It is for the Prefect UI, as a terminal has it above."""


while_asking: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar("while asking", default=nullcontext)
"""Surrounds the wait for each answer."""


class Unanswered(BadInput):
    """A question had nobody to answer it. Nothing that the user gave was wrong."""


class Console:
    """The default console writes to standard error and cannot ask. The terminal and the Prefect UI have their own."""

    attended = False
    """Whether someone can answer. Optional questions are put only then."""
    may_raise_limit = False
    """Whether to ask, at the budget's limit, if the run should go on. Only a terminal does."""
    shows_result = False
    """Whether a run's result is printed after it. If not, the run says the checks that put its score in doubt."""

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def tell(self, text: str) -> None:
        """Say something that quotes no case and that the next question needs, so the Prefect UI may show it too."""
        self.say(text)

    def confide(self, text: str) -> None:
        """Say something that holds a secret. Only a terminal with a person at it does, as other output may be kept."""

    @contextmanager
    def progress(self, label: str, total: int) -> Generator[Callable[[], None]]:
        """Yields a function to call after each unit of work, from any thread."""
        yield lambda: None

    def redacted(self, redact: Callable[[str], str]) -> "Console":
        """The console for one run. One that shows its questions to Prefect passes them through `redact`."""
        return self

    def answer(self, question: Question) -> str:
        choices = f" The choices are {', '.join(question.choices)}." if question.choices else ""
        default = f" The default is `{question.default}`." if question.default else ""
        raise Unanswered(
            f"This question needs an answer, and there is no terminal: {question.text.strip()}{choices}{default} "
            f"Pass {question.flag}, or --yes to take the defaults."
        )

    def ask(self, question: Question, yes: bool = False) -> str:
        """The user's answer or, with `yes`, the default."""
        if yes:
            return question.default
        with while_asking.get()():
            return self.answer(question)

    def confirm(self, text: str, flag: str, default: bool, yes: bool = False, facts: Sequence[str] = ()) -> bool:
        return self.ask(Question(text, flag, "yes" if default else "no", ("yes", "no"), facts=facts), yes) == "yes"


_current: ContextVar[Console] = ContextVar("console", default=Console())  # noqa: B039  # It has no state.


def current_console() -> Console:
    """The console that the caller of a flow has chosen. Once a run is open, its context has it."""
    return _current.get()


@contextmanager
def use_console(console: Console) -> Generator[None]:
    token, listener = _current.set(console), notices.listener.set(console.say)
    try:
        yield
    finally:
        notices.listener.reset(listener)
        _current.reset(token)
