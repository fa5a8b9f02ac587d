"""Where a run shows itself besides the console. In a flow that is Prefect's UI, and otherwise nowhere."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from evalclimb.core.errors import Problem
from evalclimb.core.records import Case

from ...storage.store import Store


class Reporter:
    """The reporter of a run outside Prefect, which shows nothing and so has nothing to withhold."""

    def __init__(self, name: str, store: Store) -> None:
        self._name, self._store = name, store

    def protect(self, cases: Sequence[Case]) -> None:
        """Name the eval's cases, whose text is kept from Prefect unless they are in train."""

    def redact(self, text: str) -> str:
        return text

    def post(self, topic: str, description: str, markdown: str) -> None:
        """Show a document about the run."""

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


def new_reporter(name: str, store: Store) -> Reporter:
    return _current.get()(name, store)


@contextmanager
def use_reporter(kind: type[Reporter]) -> Generator[None]:
    token = _current.set(kind)
    try:
        yield
    finally:
        _current.reset(token)
