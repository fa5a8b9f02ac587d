"""What the proxy keeps about one trial's calls."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect
from evalclimb.apps.isolation.proxy.overrides import Overrides
from evalclimb.core.errors import CallFailed
from evalclimb.core.protocols import Model
from evalclimb.core.records import Call, Json, Usage
from evalclimb.providers.relay import RELAY, Relay, Reply


@dataclass
class ProxySession:
    """The model calls that one trial's program makes through the proxy."""

    model: Model
    abort: Callable[[], None]
    """A function that stops the program."""
    overrides: Overrides
    calls: list[Call] = field(default_factory=list[Call])
    """The calls that asked for a turn of a conversation."""
    outages: dict[bytes, CallFailed] = field(default_factory=dict[bytes, CallFailed])
    """Requests that failed at the provider, and were not tried again with success."""
    problem: Exception | None = None
    sending: set[asyncio.Task[Reply]] = field(default_factory=set[asyncio.Task[Reply]])
    dialects: dict[type[Dialect], Dialect] = field(default_factory=dict[type[Dialect], Dialect])
    thoughts: dict[str, list[Json]] = field(default_factory=dict[str, list[Json]])
    """The thinking before each tool call, by the call's id, for a program whose dialect cannot send it back."""

    def note(self, *notes: str) -> None:
        """Tell the run's report what was done to the program's requests."""
        getattr(self.model, "notes", set[str]()).update(notes)

    async def send(self, request: Json, relay: Relay | None) -> Call:
        """Ask the trial's model for a turn, and keep the call."""
        try:
            call = await self.model.send({**request, RELAY: relay} if relay else request)
        except asyncio.CancelledError:
            if relay and relay.unfinished and not relay.unfinished.error:  # The app left after the stop reason.
                self.calls.append(relay.unfinished)
            raise
        self.calls.append(call)
        return call

    def discard_calls(self) -> None:
        """Keep the calls so far for their cost alone, since the program is to start over."""
        calls: list[Call] = getattr(self.model, "calls", [])
        dropped = set(map(id, self.calls))
        calls[:] = (
            replace(x, response={}, error="the app was started again") if id(x) in dropped else x for x in calls
        )

    def spent_unknown(self, why: str) -> None:
        """Record that the program may have spent money that was not measured, so that the trial's cost is unknown."""
        unseen = Call({"messages": []}, {}, Usage(), None, 0.0, why)
        getattr(self.model, "calls", list[Call]()).append(unseen)
