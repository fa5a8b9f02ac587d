"""Questions of a run that has no terminal: the flow run pauses until someone answers in the Prefect UI."""

import math
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, cast

import httpx
from prefect.input import RunInput
from prefect.logging import get_run_logger
from pydantic import Field, create_model

from evalclimb.core.errors import Unfinished
from evalclimb.core.privacy import scrub
from evalclimb.core.text import printable
from evalclimb.loading import EvalSource
from evalclimb.providers import secret_values

from ....reports.summary import block, code, document, prose
from ..console import Console, Question, current_console, use_console, while_asking
from ..server.links import run_address
from .alerts import alert, last_known
from .pausing import POLL_SECONDS, Pause, pausing, waiting_at_terminal
from .reporter import deployed

WAITING = "Needs an answer"
"""The name of the paused state."""
PATIENCE_HOURS = 24
_PRESENT_SECONDS = 300
"""For this long after an answer, its giver is taken to be watching, and the next question's alert is held back."""
_SPENDS = ("--yes", "--baseline")
"""The flags of the questions whose yes goes on to spend money. Their form starts at no."""


@dataclass
class _Exchange:
    """What all the consoles of one flow run share."""

    source: EvalSource | None
    """The eval whose `nightly.notify` hears of a question. An interview has none."""
    told: list[str] = field(default_factory=list[str])
    """The notices since the last question."""
    asked: tuple[str, Sequence[str]] = ("", ())
    """The last question with the notices that led up to it, which are shown again if it is asked again."""
    answered_at: float = -math.inf


def _without_secrets(text: str) -> str:
    return scrub(text, (), os.environ, secret_values())


class UiConsole(Console):
    """What it only says may quote any case, so that goes to the worker's own output and not to Prefect."""

    attended = True

    def __init__(self, exchange: _Exchange, clean: Callable[[str], str] = _without_secrets) -> None:
        self._exchange, self._clean = exchange, clean

    def redacted(self, redact: Callable[[str], str]) -> Console:
        return UiConsole(self._exchange, redact)

    def tell(self, text: str) -> None:
        super().tell(text)
        self._exchange.told.append(text)

    def answer(self, question: Question) -> str:
        *lines, asked = self._clean("\n".join([*self._facts(question), question.text.strip()])).splitlines()
        default = "no" if question.flag in _SPENDS else self._clean(question.default)
        form = _form(question.choices, default, _description(asked, default, lines, question.page))
        how = "Choose Resume in this run's menu to answer."
        get_run_logger().warning(printable("\n".join([f"{WAITING}. {how}", *filter(None, lines), asked])))
        try:
            with pausing(WAITING, f"{asked} {how}", form, (PATIENCE_HOURS + 1) * 3600) as pause:
                answer = self._wait(pause, question, asked)
        except httpx.HTTPError:
            raise Unfinished("The Prefect server stopped answering while the run waited. Start it again.") from None
        self._exchange.answered_at = time.monotonic()
        get_run_logger().info(f"Answered: {answer}." if answer in question.choices else "Answered.")
        return answer

    def _facts(self, question: Question) -> Sequence[str]:
        exchange = self._exchange
        told, exchange.told = exchange.told, []
        if question.facts:
            return question.facts
        if exchange.asked[0] != question.text:
            exchange.asked = (question.text, told)
            return told
        return list(dict.fromkeys([*exchange.asked[1], *told]))

    def _wait(self, pause: Pause, question: Question, asked: str) -> str:
        deadline = time.monotonic() + PATIENCE_HOURS * 3600
        alert_at = self._exchange.answered_at + _PRESENT_SECONDS
        while not (question.settled and question.settled.done()):
            if run := pause.resumed():
                return cast("Any", pause.reply(run)).answer
            if time.monotonic() >= deadline:
                raise Unfinished(f"Nobody answered in {PATIENCE_HOURS} hours. Start the run again to resume it.")
            if time.monotonic() >= alert_at:
                alert_at = math.inf
                self._alert(asked, run_address(pause.runs[-1]))
            time.sleep(POLL_SECONDS)
        return question.settled.result()

    def _alert(self, asked: str, page: str | None) -> None:
        if self._exchange.source is not None:
            summary = f"A run needs an answer within {PATIENCE_HOURS} hours: {asked}"
            alert(last_known(self._exchange.source), "waiting", summary, {}, links={"run": page} if page else {})


def _description(asked: str, default: str, lines: Sequence[str], page: Path | None) -> str:
    """The Markdown above the form. Indented lines are a menu or a list of commands, whose columns must stay."""
    parts = [f"**{prose(asked)}**"]
    if lines:  # They may push the field out of sight, while the Resume button stays in it.
        parts.append("Answer in the field at the end." + (f" It starts as {code(default)}." if default else ""))
    for indented, group in groupby(lines, lambda line: line.startswith("  ")):
        run = list(group)
        parts += [block(dedent("\n".join(run)))] if indented else map(prose, run)
    if page:
        opening = f"To do all of this in a page, open {code(page.as_uri())} on the run's machine."
        parts.append(f"{opening} Approving there resumes the run.")
    return document(*parts)


def _form(choices: tuple[str, ...], default: str, description: str) -> type[RunInput]:
    kind = cast("Any", Literal)[choices] if choices else str
    form = create_model("Answer", __base__=RunInput, answer=(kind, Field(default, title="Your answer")))
    return form.with_initial_data(description=description)


@contextmanager
def flow_console(source: EvalSource | None) -> Generator[None]:
    """Put a flow's questions to the Prefect UI, when Prefect started the flow and no other console is set."""
    if type(console := current_console()) is Console and deployed():
        with use_console(UiConsole(_Exchange(source))):
            yield
    elif console.attended and not isinstance(console, UiConsole):
        token = while_asking.set(waiting_at_terminal)
        try:
            yield
        finally:
            while_asking.reset(token)
    else:
        yield
