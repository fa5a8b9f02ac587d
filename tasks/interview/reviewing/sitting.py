"""One review while the command waits. The prompt and any number of tabs change it, one change at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from threading import RLock
from typing import NamedTuple

from evalclimb.core.errors import BadInput, from_os
from evalclimb.core.records import Json
from evalclimb.datasets.label_set import NewLabel
from evalclimb.datasets.review_commands import Command

from ....reports.html.review.view import ReviewView
from .edits import Edit
from .review import Review, Sender

FROM_PAGE = "(answered in the page)"
"""What a question is settled with when the page has ended the review, or has work for the flow."""
_STOPPED = "The command has ended. Run it again to carry on: it has every change that was saved."
_ON_ALL = ("approve", "agree", "accept", "unclaim")
"""Commands that mean what the user saw, and so need a page that has seen every change."""


class _Change(NamedTuple):
    version: int
    author: str


class Sitting:
    def __init__(self, review: Review) -> None:
        self._review, self._lock, self._context = review, RLock(), copy_context()
        self._settled, self._handed_over = Future[str](), SimpleQueue[tuple[Edit, Future[Json | None]]]()
        self._view: ReviewView | None = None
        """None until a page asks for it, since many reviews are done at the prompt."""
        self._rows: list[tuple[int, Json]] = []
        """Each row as the page gets it, after the version in which it last changed."""
        self._authors: list[str] = []
        """Who made each version. The prompt, and a grader that graded again, are no tab."""
        self._fields: dict[tuple[int | None, str], _Change] = {}
        self._copied = 0
        self.ended = ""
        """How the review ended, as a sentence."""
        self.ended_in_page = False
        self.on_change: Callable[[], object] = lambda: None

    @property
    def version(self) -> int:
        return len(self._authors)

    def state(self, have: int = -1) -> Json:
        """What a page that shows the version `have` lacks."""
        with self._lock:
            view = self._view or self._draw("")
            rows = [row for version, row in self._rows if version > have]
            around = view.surroundings() if self.version > have else {}
            return {"version": self.version, "rows": rows, "ended": self.ended, **around}

    def page(self) -> str:
        with self._lock:
            return (self._view or self._draw("")).live_page(self.state() | {"parts": {}})

    def typed(self, given: Sequence[Command]) -> None:
        with self._lock:
            if not self.ended:
                self._obey(given, "prompt", "")
                self.write_copy()

    def edit(self, edit: Edit) -> Json | None:
        """Make a page's change, from the listener's thread. Returns why it was refused, or None once it is saved."""
        with self._lock:
            if self.ended or not self._review.runs_steps([edit.verb]):
                return self._context.run(self._try, edit)
            self._handed_over.put((edit, outcome := Future[Json | None]()))
            self._wake()
        return outcome.result()

    def next_question(self) -> Future[str] | None:
        """Do the work that pages have handed to the flow. Returns what settles the next question, if there is one."""
        with self._lock:
            while not self._handed_over.empty():
                edit, outcome = self._handed_over.get()
                refusal: Json | None = {"reason": _STOPPED}
                try:
                    refusal = self._try(edit)
                finally:
                    outcome.set_result(refusal)
            self._settled = Future[str]()
            return None if self.ended else self._settled

    def write_copy(self) -> None:
        with self._lock:
            if self._copied != self.version:
                (self._view or self._review.view()).write_copy(self._review.copy)
                self._copied = self.version

    def close(self) -> None:
        """Take no more changes, and refuse those that still wait."""
        with self._lock:
            self.ended = self.ended or _STOPPED
            self.next_question()

    def _try(self, edit: Edit) -> Json | None:
        if self.ended:
            return {"reason": "The review had ended."}
        if stale := self._staleness(edit):
            return stale
        try:
            self._obey([edit.command()], "page", edit.author)
        except NewLabel as error:
            return {"reason": error.reason, "label": error.label}
        except BadInput as error:
            return {"reason": f"{error} {error.detail}".strip()}
        except OSError as error:
            return {"reason": str(from_os(error)), "again": "Try again"}
        if self.ended:
            self.ended_in_page = True
            self._wake()
        return None

    def _staleness(self, edit: Edit) -> Json | None:
        """A refusal, if the change would approve or overwrite something that its page had not shown."""
        on_all = edit.verb in _ON_ALL and not (edit.verb == "accept" and edit.number)
        if on_all and set(self._authors[edit.since :]) - {edit.author}:
            return {"reason": "The review changed just now. The page shows it as it is: look again, and then go on."}
        last = self._fields.get((edit.number, edit.verb))
        if last and last.version > edit.since and last.author != edit.author:
            return {"reason": "This was changed in another tab or at the prompt.", "again": "Save mine over it"}
        return None

    def _obey(self, given: Sequence[Command], sender: Sender, author: str) -> None:
        ended = self._review.obey(given, sender)
        self._authors.append("" if self._review.runs_steps([one[0] for one in given]) else author)
        self.ended = ended or ""
        if self._view:
            self._draw(author)
        self.on_change()

    def _draw(self, author: str) -> ReviewView:
        """Draw the rows that changed, and note who changed which of their fields."""
        drawn, self._view = self._view.items if self._view else (), self._review.view()
        for at, item in enumerate(self._view.items):
            if at >= len(drawn):
                self._rows.append((self.version, self._view.row(at)))
            elif item is not drawn[at] and (row := self._view.row(at)) != (old := self._rows[at][1]):
                self._rows[at] = self.version, row
                changed = (verb for verb, value in row["fields"].items() if value != old["fields"][verb])
                self._fields |= {(at + 1, verb): _Change(self.version, author) for verb in changed}
        return self._view

    def _wake(self) -> None:
        if not self._settled.done():
            self._settled.set_result(FROM_PAGE)
