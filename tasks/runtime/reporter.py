"""Where a run shows itself besides the console. In a flow that is Prefect's UI, and otherwise nowhere."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from evalclimb.core.errors import Problem
from evalclimb.core.records import Case

from ...reports.outcomes import Outcome
from ...reports.summary import link
from ...storage.store import Store


class Reporter:
    """The reporter of a run outside Prefect, which shows nothing and so has nothing to withhold."""

    def __init__(self, name: str, store: Store, reports_url: str | None = None) -> None:
        self._name, self._store, self._reports_url = name, store, reports_url

    def protect(self, cases: Sequence[Case]) -> None:
        """Name the eval's cases, whose text is kept from Prefect unless they are in train."""

    def redact(self, text: str) -> str:
        return text

    def post(self, topic: str, description: str, markdown: str) -> None:
        """Show a document about the run."""

    def log(self, text: str, level: int = logging.INFO) -> None:
        """Add a line to the run's log. It must not be built from a case or an answer, as `redact` finds only quotes."""

    def conclude(self, outcome: Outcome) -> None:
        """Show this outcome in the list of runs, if the flow completes. The last one given holds."""

    def address(self, file: str | Path) -> str:
        """The URL of a report's file, or its path if nothing serves it."""
        return str(file)

    def link(self, label: str, file: str | Path) -> str:
        """The `address` in Markdown."""
        return link(label, self.address(file))

    def counting(self, label: str, total: int, advance: Callable[[], None]) -> Callable[[], None]:
        """Wraps a progress bar's `advance`, so that the reporter's own bar moves with it."""
        return advance

    @contextmanager
    def redacting(self) -> Generator[None]:
        """Keep held-out cases out of the message of whatever the block raises."""
        yield

    @contextmanager
    def open(self, title: str, stop: Callable[[Problem], None]) -> Generator[None]:
        """Show the run under this title for the block, and call `stop` if someone cancels it there."""
        yield


_current: ContextVar[type[Reporter]] = ContextVar("reporter", default=Reporter)


def new_reporter(name: str, store: Store, reports_url: str | None = None) -> Reporter:
    return _current.get()(name, store, reports_url)


@contextmanager
def use_reporter(kind: type[Reporter]) -> Generator[None]:
    token = _current.set(kind)
    try:
        yield
    finally:
        _current.reset(token)
