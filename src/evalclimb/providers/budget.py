"""Keeps a run under `budget_usd` by reserving money for each request before it is sent.

A request may always be sent when it and every request in flight could cost their worst case without passing the limit.
One that is `lenient` may also be sent on what requests of its kind have cost, while a fifth of the limit stays unused.
Should those in flight then turn out expensive, their streams are stopped before they reach the limit.
"""

import asyncio
import math
import time
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar, cast

from evalclimb.core.errors import BudgetSpent
from evalclimb.core.records import Json
from evalclimb.providers.prices import Prices
from evalclimb.providers.streams import MessageStream

T = TypeVar("T")

_CLAIM_AHEAD = 0.01
"""The share of the limit that is claimed beyond need, so that the ledger is not written for every request."""
_MARGIN = 0.2
"""The share of the limit that only worst cases may be reserved against."""
_CHECK_EVERY = 0.1
"""Seconds between two checks of what the streams in flight have cost."""
_STOPPING = 3.0
"""Seconds that a stream may go on after it was last found to fit, on a busy machine."""


class Quote(NamedTuple):
    """What is known of a request's cost before it is sent."""

    worst: float
    kind: Hashable = None
    """Requests of one kind are expected to cost about the same."""
    lenient: bool = False
    """It may be sent on the measured cost of its kind."""
    open_ended: bool = False
    """The provider adds input of its own, such as search results, so `worst` is no bound."""
    half_after: int = 4
    """After this many replies of its kind, half of its worst case is still reserved."""


class Reservation(NamedTuple):
    """Money that is set aside for one request in flight."""

    quote: Quote
    worst: float
    number: int
    """How many requests of its kind were sent before it."""


@dataclass
class _KindCosts:
    """What the requests of one kind have cost, and what those in flight may cost."""

    count: int = 0
    total: float = 0.0
    highest: float = 0.0
    sent: int = 0
    in_flight: OrderedDict[int, None] = field(default_factory=OrderedDict[int, None])
    """The numbers of the requests in flight, oldest first."""
    worst: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def generous(self) -> float:
        return max(self.highest, 3 * self.mean)

    def reserved(self, quote: Quote, more: float | None = None) -> float:
        """The dollars to reserve for the requests in flight, and for one more whose worst case is `more`."""
        count, worst = len(self.in_flight) + (more is not None), self.worst + (more or 0)
        # Cheap replies come back first, so only those count that were sent before the oldest request in flight.
        measured = min(self.count, next(iter(self.in_flight), self.count))
        unproven = worst * quote.half_after / (measured + quote.half_after)
        return min(worst, count * self.generous + unproven) if quote.lenient else worst

    def add(self, cost: float) -> None:
        self.count, self.total, self.highest = self.count + 1, self.total + cost, max(self.highest, cost)


class Meter:
    """The most that a streamed reply can have cost so far.

    The API counts output only at the end, and may not show thinking, so this goes by the clock as well as the text.
    """

    def __init__(self, prices: Prices, request: Json, stream: MessageStream, pace: float) -> None:
        """`pace` is the most tokens that the model writes in a second."""
        self._prices, self._request, self._stream, self._pace = prices, request, stream, pace
        self._started = time.perf_counter()
        self._range: list[float] = []

    def so_far(self, ahead: float = 0.0) -> float | None:
        """The cost after `ahead` more seconds of writing. None unless a stream is under way."""
        usage, most = self._stream.head.get("usage"), self._request.get("max_tokens")
        if not (isinstance(usage, dict) and most) or self._stream.head.get("stop_reason"):
            return None
        if not self._range:
            ends = ({"usage": cast("Json", usage) | {"output_tokens": tokens}} for tokens in (0, most))
            self._range = [self._prices.actual(self._request["model"], end) or 0.0 for end in ends]
        seen, seconds = self._stream.tokens, time.perf_counter() - self._started
        tokens = max(seen, self._pace * seconds) + max(self._pace, seen / max(seconds, 1)) * ahead
        least, highest = self._range
        return least + (highest - least) * min(1, tokens / most)


class Budget:
    """The money that one run may still spend."""

    def __init__(self, limit: float, claim: Callable[[float, float], float], setting: str = "`budget_usd`") -> None:
        """`claim(wanted, limit)` durably takes up to `wanted` dollars in all for this process, and returns them."""
        self.limit = limit
        self.setting = setting
        """Where the limit is set, as a message names it."""
        self.keep_back = 0.0
        """Dollars that requests may not touch for now."""
        self.spent = 0.0
        """Dollars that this process has spent, or must assume that it has."""
        self.caveat = ""
        """Why what is counted as spent may be too high, as sentences that end the message at the limit."""
        self._claim = claim
        self._reserved = self._worst = self._granted = 0.0
        self._available = 0.0
        """The ledger had at least this much for this process when it was last asked."""
        self._in_flight = 0
        self._kinds = defaultdict[Hashable, _KindCosts](_KindCosts)
        self._turn, self._settled = asyncio.Lock(), asyncio.Event()
        self._watched: dict[asyncio.Timeout, tuple[_KindCosts, Meter]] = {}
        self._next_check: asyncio.TimerHandle | None = None
        self._accrued = 0.0
        """What the requests in flight had cost at the last check."""

    def raise_to(self, limit: float) -> None:
        """Let the run go on under a higher limit. Call it between requests, as after `BudgetSpent`."""
        self.limit = max(self.limit, limit)

    def try_reserve(self, quote: Quote) -> Reservation | None:
        """Reserve money for a request, or return None when it may not be sent now."""
        kind = self._kinds[quote.kind]
        if quote.open_ended and kind.in_flight and not kind.count:
            return None
        worst = max(quote.worst, kind.generous if quote.open_ended else kind.highest)
        reserved = self._reserved + kind.reserved(quote, worst) - kind.reserved(quote)
        margin = max(self.keep_back, _MARGIN * self.limit, worst)
        likely_fits = quote.lenient and self._covers(max(reserved, self._accrued), margin)
        if not (likely_fits or self._covers(self._worst + worst, self.keep_back)):
            return None
        self._count(reservation := Reservation(quote, worst, kind.sent), 1)
        kind.sent += 1
        return reservation

    async def reserve(self, quote: Quote) -> Reservation:
        """Reserve money, waiting for requests in flight to return theirs. Raises `BudgetSpent` once none is left."""
        async with self._turn:
            while not (reservation := self.try_reserve(quote)):
                if not self._in_flight:
                    raise BudgetSpent(
                        f"The budget of ${self.limit:g} has ${self.left():.4f} left, and the next request could cost "
                        f"${max(quote.worst, self._kinds[quote.kind].highest):.4f}. Raise {self.setting} and run the "
                        f"same command again; finished trials are kept. {self.caveat}".rstrip()
                    )
                self._settled.clear()
                await self._settled.wait()
            return reservation

    async def watch(self, reply: Awaitable[T], reservation: Reservation, meter: Meter) -> T:
        """Wait for a reply, or stop it with `BudgetSpent`.

        Only a stream is stopped, since any other reply may be billed in full after its connection is closed.
        """
        stop = asyncio.timeout(None)
        self._watched[stop] = self._kinds[reservation.quote.kind], meter
        self._next_check = self._next_check or asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check_streams)
        try:
            async with stop:
                return await reply
        except TimeoutError:
            raise BudgetSpent(
                f"Long replies were about to pass the budget of ${self.limit:g}, so they were stopped. Raise "
                f"{self.setting} and run the same command again; finished trials are kept. {self.caveat}".rstrip()
            ) from None
        finally:
            del self._watched[stop]
            if not self._watched:
                self._next_check.cancel()
                self._next_check, self._accrued = None, 0.0

    def _check_streams(self) -> None:
        """Stop the streams if the requests in flight no longer fit, each at its kind's mean or its cost so far."""
        self._next_check = asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check_streams)
        running = ((stop, kind, meter) for stop, (kind, meter) in self._watched.items() if not stop.expired())
        costs = [(stop, kind, cost) for stop, kind, meter in running if (cost := meter.so_far(_STOPPING))]
        self._accrued = sum(kind.mean * len(kind.in_flight) for kind in self._kinds.values())
        self._accrued += sum(max(0, cost - kind.mean) for _, kind, cost in costs)
        if not self._covers(min(self._accrued + _CLAIM_AHEAD * self.limit, self._worst), self.keep_back):
            for stop, _, _ in costs:
                stop.reschedule(0)

    def settle(self, reservation: Reservation, cost: float, reported: bool) -> None:
        """Replace a reservation with its cost, which the provider `reported` or which is assumed."""
        self._count(reservation, -1, cost if reported else None)
        self.correct(cost)

    def correct(self, dollars: float) -> None:
        """Add to what is spent, or take from it when less was spent than an earlier process assumed."""
        self.spent += dollars
        # If this process is killed, its claim counts as spent, so the claim must stay near the truth.
        held, ahead = self.spent + self._reserved, _CLAIM_AHEAD * self.limit
        if not held <= self._granted <= max(held, 0) + self._reserved + 5 * ahead:
            self._granted = self._claim(held + ahead, math.inf)
            self._available = min(self._available, self._granted)
        self._settled.set()

    def measure(self, quote: Quote, cost: float) -> None:
        """Learn what a request of this kind costs, from one that was paid for as another kind. None is in flight."""
        kind = self._kinds[quote.kind]
        kind.add(cost)
        kind.sent += 1

    def abandon(self, reservations: Sequence[Reservation]) -> float:
        """Count as spent what is reserved for requests whose cost will be known only much later, and return that."""
        before = self._reserved
        for reservation in reservations:
            self._count(reservation, -1)
        self.correct(assumed := before - self._reserved)
        return assumed

    def left(self) -> float:
        """Dollars that no process of the run has spent, reserved or kept back."""
        available = self._claim(self.limit, self.limit)
        self._granted = self._claim(self._granted, math.inf)
        return max(0.0, available - self.spent - self._reserved - self.keep_back)

    def release(self) -> None:
        """Give back what was claimed and not spent."""
        if self._granted:
            self._granted = self._available = self._claim(self.spent + self._reserved, math.inf)

    def _count(self, reservation: Reservation, step: int, cost: float | None = None) -> None:
        """Add a request to those in flight, or take it off. A cost changes what is reserved for all of its kind."""
        quote, worst, number = reservation
        kind = self._kinds[quote.kind]
        before = kind.reserved(quote)
        if cost is not None:
            kind.add(cost)
        if step > 0:
            kind.in_flight[number] = None
        else:
            del kind.in_flight[number]
        kind.worst = kind.worst + step * worst if kind.in_flight else 0.0
        self._in_flight += step
        self._worst = self._worst + step * worst if self._in_flight else 0.0
        self._reserved = self._reserved + kind.reserved(quote) - before if self._in_flight else 0.0

    def _covers(self, reserved: float, margin: float) -> bool:
        """Whether the limit has room for a reservation and a margin. If so, the reservation has been claimed."""
        need, ahead = self.spent + reserved, _CLAIM_AHEAD * self.limit
        if max(need, reserved) + margin > self.limit:
            return False
        if need <= self._granted and need + margin <= self._available:
            return True
        self._available = granted = self._claim(need + margin + ahead, self.limit)
        fits = need + margin <= granted
        keep = max(granted - margin if fits else 0, self._granted)
        self._granted = granted if keep == granted else self._claim(keep, math.inf)
        return fits
