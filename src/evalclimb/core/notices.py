"""Notices about a file that was read, from code that has no terminal of its own."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache

from evalclimb.core.text import printable

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""The function that shows a notice. Without one, notices go to standard error."""


@lru_cache(maxsize=1024)
def notice(text: str, version: object = None) -> None:
    """Says the text once for each `version` of what it is about, however often that is read. It quotes no case."""
    say(text)


def say(text: str) -> None:
    """Says the text now, whether or not it was said before."""
    if show := listener.get():
        show(text)
    else:
        print(printable(text), file=sys.stderr, flush=True)
