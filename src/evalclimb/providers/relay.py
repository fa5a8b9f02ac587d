"""An app's own HTTP request to the API, and the way back for the reply's own bytes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from evalclimb.core.records import Call, Json
from evalclimb.providers.streams import MessageStream

RELAY = "evalclimb_relay"
"""The key under which a request to `Model.send` may carry its `Relay`."""


class Reply(NamedTuple):
    """An HTTP reply."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


@dataclass(kw_only=True)
class CallProgress:
    """How far a call that did not end had come. The gateway fills it in."""

    heard: float = 0.0
    """When the stream's last event other than a ping arrived, by `time.perf_counter`."""
    unfinished: Call | None = None
    """As much of the call as its stream had brought."""
    retried: list[Call] = field(default_factory=list[Call])
    """What the earlier tries were billed for."""


@dataclass
class Relay(CallProgress):
    """A request that goes to the provider as the app wrote it. The gateway fills in what comes back."""

    method: str
    path: str
    """What follows `/v1/`."""
    query: str
    headers: dict[str, str]
    """With lower-case names, and without the app's key."""
    body: bytes
    reply: Reply | None = None
    """What the last try brought. Of a stream, the body is only the end that is not in `events`."""
    events: asyncio.Queue[Reply | None] = field(default_factory=asyncio.Queue[Reply | None])
    """The parts of a stream as they arrive. Nothing waits for the app to read them."""
    upstream: Callable[[MessageStream], Awaitable[Json]] | None = None
    """Makes one try at the app's own endpoint, in place of the model's provider, and returns the message."""
    self_hosted: bool = False
    """That endpoint is on the user's own server, so that what has no price there is taken to be free."""
    extra_usd: float = 0.0
    """What it counts as against the budget beside its tokens, for an image or the like."""
    opened: bool = False
    """The app has been sent the start of a message."""
    committed: bool = False
    """The app has been sent content, so the request cannot be tried again."""
