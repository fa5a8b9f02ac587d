"""The gateway in front of all providers, which adds the budget, throttling, retries and prices."""

import json
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from evalclimb.core.errors import BadInput, BudgetSpent, CallFailed, Outage, Problem, TryAgain
from evalclimb.core.records import Call, Json
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.text import to_json
from evalclimb.providers import provider_of, unknown_provider
from evalclimb.providers.budget import Budget, Meter, Quote, Reservation
from evalclimb.providers.prices import CAUTIOUS, TOKENS_A_SECOND, UNCOUNTED, Prices, open_ended, unpriced, usage_of
from evalclimb.providers.provider import Provider, read_message
from evalclimb.providers.relay import CallProgress, Relay
from evalclimb.providers.streams import STREAM_ABOVE, MessageStream
from evalclimb.providers.throttle import Throttle, Waiting

if TYPE_CHECKING:
    from evalclimb.providers.claude.client import Client
    from evalclimb.providers.claude.provider import Claude

_COST_SETTINGS = ("max_tokens", "thinking", "output_config", "speed")


class Gateway:
    """Sends one run's requests to their providers."""

    def __init__(self, settings: EvalSettings, budget: Budget | None) -> None:
        self.prices = Prices(settings.prices)
        self.held_prices = Prices(settings.prices, CAUTIOUS)
        """The prices by which the budget is kept."""
        self.budget = budget
        self._concurrency = settings.concurrency
        self._default_limit = "budget_usd" not in settings.model_fields_set
        self._providers: dict[type[Provider], Provider] = {}
        self._throttles: dict[str, Throttle] = {}
        self._paces = defaultdict[str, float](lambda: TOKENS_A_SECOND)
        self._answered: set[str] = set()
        self._lost: dict[str, str] = {}
        """By model, the last failure of a request that may have been billed."""
        self._fatal: dict[str | None, Problem] = {}
        """Each problem that has stopped calls, by the model that it rules out, or under None when it rules out all."""

    def connect(self, provider: type[Provider]) -> Provider:
        """This run's instance of a provider. Raises `BadInput` when it lacks a key."""
        return self._providers.get(provider) or self._providers.setdefault(provider, provider())

    @property
    def claude(self) -> "Client":
        """The client for the parts of the Claude API that ask for no message, such as files and batches."""
        return cast("Claude", self.connect(provider_of("")[0])).client

    def prepare(self, model: str) -> None:
        """Before anything is spent: load the model, and refuse an unknown provider, or a missing key or price."""
        self.vet(model)
        provider, name = provider_of(model)
        self.connect(provider).load(name)

    def vet(self, model: str) -> None:
        """The part of `prepare` that needs no key and loads nothing."""
        if why := unknown_provider(model):
            raise BadInput(why)
        provider, name = provider_of(model)
        provider.require_installed(name)
        self.quote({"model": model}, b"")

    def concurrency(self, model: str) -> int:
        """The most trials that are worth running at once."""
        return min(self._concurrency, provider_of(model)[0].concurrency or self._concurrency)

    def has_credentials(self, model: str) -> bool:
        try:
            self.connect(provider_of(model)[0])
        except BadInput:
            return False
        return True

    def quote(self, request: Json, body: bytes, batch: bool = False, own: Relay | None = None) -> Quote | None:
        """What a request may cost, or None when no limit holds it. A limit that the user set needs a price.

        A program's call to its `own` endpoint is not refused for want of one.
        """
        provider, name = provider_of(model := request["model"])
        if not self.budget or provider.local:
            return None
        if (worst := self.prices.worst(request, body, batch)) is None:
            if not (own or self._default_limit):
                raise BadInput(
                    f"{self.budget.setting} cannot be kept, because the price of {model} is unknown. Check the "
                    "model's id, or state its dollars per million tokens: "
                    f"`prices: {{{model}: {{input: 3, output: 15}}}}`."
                )
            if own.self_hosted if own else provider.self_hosted(name):
                return None
            worst, self.budget.caveat = self.held_prices.worst(request, body, batch) or 0.0, unpriced(model)
        unbounded, settings, size = open_ended(request, body), map(request.get, _COST_SETTINGS), len(body).bit_length()
        kind = (model, str(list(settings)), size // 2 if batch else size, unbounded, batch)
        if batch:  # Its measured calls have all ended, so the cheap ones are not favoured.
            return Quote(worst, kind, True, unbounded, half_after=1)
        return Quote(worst, kind, self._default_limit, unbounded)

    async def send(
        self, request: Json, headers: dict[str, str], waiting: Waiting, progress: CallProgress | None = None
    ) -> Call:
        """Ask for a message. A `Relay` has the bytes that are sent in the request's place, and gets the reply's."""
        body = progress.body if isinstance(progress, Relay) else to_json(request).encode()
        attempt = partial(self._try, request, body, headers, waiting, progress or CallProgress())
        return await self._throttle(request["model"]).run(attempt, waiting)

    async def forward(self, relay: Relay, waiting: Waiting) -> None:
        """Pass on an app's request that asks for no tokens. Such requests have a rate limit of their own."""
        reservation = await self._reserve(Quote(relay.extra_usd) if relay.extra_usd else None, waiting)

        async def attempt() -> None:
            try:
                if relay.upstream:
                    await relay.upstream(MessageStream())
                else:
                    await self.claude.fetch(relay.method, relay.path, None, {}, relay.body, relay)
            except TryAgain as failure:
                if failure.billed and relay.path == "files" and relay.body:  # The file may have been stored.
                    raise CallFailed(str(failure)) from None
                raise

        try:
            await self._throttle("").run(attempt, waiting)
        finally:
            if self.budget and reservation:
                refused = relay.reply and relay.reply.status >= 400
                self.budget.settle(reservation, 0.0 if refused else relay.extra_usd, reported=False)

    async def _reserve(self, quote: Quote | None, waiting: Waiting) -> Reservation | None:
        if not (self.budget and quote):
            return None
        if reservation := self.budget.try_reserve(quote):
            return reservation
        with waiting():
            return await self.budget.reserve(quote)

    def _throttle(self, model: str) -> Throttle:
        return self._throttles.get(model) or self._throttles.setdefault(model, Throttle(self.concurrency(model)))

    async def _try(
        self, request: Json, body: bytes, headers: dict[str, str], waiting: Waiting, progress: CallProgress
    ) -> Call:
        relay = progress if isinstance(progress, Relay) else None
        kind, name = provider_of(model := request["model"])
        own = relay if relay and relay.upstream else None
        upstream = (own and own.upstream) or self.connect(kind)
        if progress.unfinished:
            broken, progress.unfinished = progress.unfinished, None
            progress.retried.append(replace(broken, response={}, error="the stream broke, and was retried"))
        self._require_reachable(model)
        try:
            reservation = await self._reserve(self.quote(request, body, own=own), waiting)
        except BudgetSpent:
            if model in self._answered or model not in self._lost:
                raise
            raise Outage(
                f"No request to {model} has succeeded ({self._lost[model]}), and those that may have been billed "
                "have used up the budget. Put that right; `check --live` tries it with one small call."
            ) from None
        call, billed, stream, started = None, False, MessageStream(), time.perf_counter()
        meter = Meter(self.held_prices, request, stream, self._paces[model])
        may_stream = relay or request.get("max_tokens", 0) > STREAM_ABOVE
        try:
            self._require_reachable(model)
            billed = True
            if isinstance(upstream, Provider):
                sent = request if name == model else {**request, "model": name}
                written = body if sent is request else to_json(sent).encode()
                replying = upstream.reply(sent, written, headers, relay, stream)
            else:
                replying = upstream(stream)
            if self.budget and reservation and self._default_limit and may_stream:
                replying = self.budget.watch(replying, reservation, meter)
            response = await replying
            seconds, usage = time.perf_counter() - started, usage_of(response)
            self._answered.add(model)
            if seconds >= 1:  # A quicker reply may come from a cache.
                self._paces[model] = max(self._paces[model], usage.output_tokens / seconds)
            return (call := Call(request, response, usage, self.prices.actual(model, response), seconds))
        except (TryAgain, CallFailed, Problem) as failure:
            billed = (isinstance(failure, TryAgain) and failure.billed) or bool(stream.message())
            if billed and isinstance(failure, TryAgain):
                self._lost[model] = str(failure)
            if isinstance(failure, Problem) and not isinstance(failure, BudgetSpent):
                failure.model = failure.model and model  # The provider knows it without its prefix.
                self._fatal[failure.model] = failure
            if isinstance(failure, TryAgain) and relay and relay.committed:
                raise CallFailed(f"{failure} (part of the reply had reached the app)") from None
            raise
        finally:
            seconds = time.perf_counter() - started
            if not call:
                progress.heard = stream.heard or progress.heard
                progress.unfinished = self._unfinished(request, stream, seconds)
            if self.budget and reservation:
                cost = call and self._counted(call, body, reservation) + (own.extra_usd if own else 0)
                lost = reservation.worst if billed else 0.0  # A request that we lose sight of may be billed in full.
                if cost is None and self._default_limit:
                    lost = min(lost, meter.so_far() or self.held_prices.likely(request, body, seconds))
                self.budget.settle(reservation, lost if cost is None else cost, cost is not None)

    def _counted(self, call: Call, body: bytes, reservation: Reservation) -> float:
        """What a finished call counts as against the budget. One with no token counts goes by its size and time."""
        if call.cost_usd is not None:
            return call.cost_usd
        if not call.response["usage"].get(UNCOUNTED):
            return self.held_prices.actual(call.request["model"], call.response) or 0.0
        written = len(to_json(call.response["content"])) // 3
        likely = self.held_prices.likely(call.request, body, call.seconds, written)
        return likely if self._default_limit else max(likely, reservation.worst)

    def _require_reachable(self, model: str) -> None:
        if fatal := self._fatal.get(None) or self._fatal.get(model):
            raise fatal

    def _unfinished(self, request: Json, stream: MessageStream, seconds: float) -> Call | None:
        """What a stream had brought when it ended. The provider counts output only at the end, so that is estimated."""
        message = stream.message()
        try:
            response = read_message(json.dumps({**message, "stop_reason": ""}).encode())
        except TryAgain:
            return None
        response["stop_reason"] = ended = message.get("stop_reason")
        if not ended:
            response["usage"]["output_tokens"] = max(response["usage"]["output_tokens"], stream.tokens)
        cost, error = self.prices.actual(request["model"], response), None if ended else "the stream did not finish"
        return Call(request, response, usage_of(response), cost, seconds, error)

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()
