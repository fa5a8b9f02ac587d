"""Questions of a run that has no terminal: the flow run pauses until someone answers in the Prefect UI."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, cast

from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import pause_flow_run
from prefect.input import RunInput
from pydantic import Field, create_model

from evalclimb.core.errors import Unfinished
from evalclimb.core.privacy import scrub
from evalclimb.providers import secret_values

from ....reports.summary import document, prose
from ..console import Console, Question, current_console, use_console
from .reporter import deployed

_PATIENCE_HOURS = 24
_PAGE = re.compile(r"file://\S+\.html")
_notices: list[str] = []
"""What was said since the last question. A deployed run has its process to itself."""


class UiConsole(Console):
    attended = True

    def __init__(self, clean: Callable[[str], str] = lambda text: scrub(text, (), os.environ, secret_values())) -> None:
        self._clean = clean

    def redacted(self, redact: Callable[[str], str]) -> Console:
        return UiConsole(redact)

    def say(self, text: str) -> None:
        """Notices may quote any case, so they go to the worker's own output and not to Prefect."""
        super().say(text)
        _notices.append(text)

    def answer(self, question: Question) -> str:
        kind = cast("Any", Literal)[question.choices] if question.choices else str
        form = create_model("Answer", __base__=RunInput, answer=(kind, Field(question.default, title="Answer")))
        pages = dict.fromkeys(_PAGE.findall("\n".join(_notices)))
        more = ["What led up to this is in the output of evalclimb serve, or of the worker."] if _notices else []
        text = "\n".join([question.text, *(f"Read this first: {page}" for page in pages), *more])
        described = form.with_initial_data(description=document(*map(prose, self._clean(text).splitlines())))
        _notices.clear()
        try:
            reply = pause_flow_run(wait_for_input=described, timeout=_PATIENCE_HOURS * 3600, poll_interval=1)
        except FlowPauseTimeout:
            raise Unfinished(f"Nobody answered in {_PATIENCE_HOURS} hours. Start the run again to resume it.") from None
        return cast("Any", reply).answer


def flow_console() -> AbstractContextManager[None]:
    """Puts a flow's questions to the Prefect UI, when Prefect started the flow and no other console is set."""
    return use_console(UiConsole()) if type(current_console()) is Console and deployed() else nullcontext()
