"""Sends the app's calls through Message Batches, at half the price.

Calls wait here until no more arrive, and are then sent together. An app with tools takes a batch each turn.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from statistics import fmean

from evalclimb.core.errors import CallFailed, Problem, TryAgain, Unfinished
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Call, Json
from evalclimb.core.text import plural, to_json
from evalclimb.providers.budget import Budget, Quote, Reservation
from evalclimb.providers.claude.failures import error_of
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.prices import usage_of
from evalclimb.providers.provider import read_message
from evalclimb.providers.recorder import Recorder
from evalclimb.providers.relay import CallProgress, Relay
from evalclimb.providers.throttle import Waiting

FIRST_POLL = 1.0
_LONGEST_POLL = 60.0
_QUIET = 0.25
_MOST_REQUESTS, _MOST_BYTES = 100_000, 200_000_000
_TRIES = 8
_CLOCK_SLACK = 300
_FIRST_SAMPLE = 8
_BATCHES, _NAME = "messages/batches", "Message Batches"

Submission = Json
"""What is written down about a batch before it is created. Its `id` is added after.

It has `count` requests to `model`, of which one is named `first`, and was `sent` at so many epoch seconds. `assumed` is
what the budget counts for it until its results are known.
"""


@dataclass(eq=False)
class _Waiter:
    """A call that waits for its batch."""

    name: str
    request: Json
    headers: dict[str, str]
    body: bytes
    quote: Quote | None
    started: float
    result: asyncio.Future[Call]
    reservation: Reservation | None = None

    def end(self, outcome: Call | Exception) -> None:
        if not self.result.done():
            self.result.set_exception(outcome) if isinstance(outcome, Exception) else self.result.set_result(outcome)


class Batcher:
    """Gathers one run's calls into batches, and collects those that an earlier process had sent."""

    def __init__(
        self,
        gateway: Gateway,
        submitted: list[Submission],
        save: Callable[[list[Submission]], None],
        say: Callable[[str], None],
    ) -> None:
        """`submitted` is what `save` was last given for this run, by this process or one that was killed."""
        self._gateway, self._submitted, self._save, self._say = gateway, submitted, save, say
        self._queue: list[_Waiter] = []
        self._earlier: asyncio.Future[dict[str, Json]] | None = None
        self._sender: asyncio.Future[None] | None = None

    def recorder(self, trial: str) -> Recorder:
        """The `Model` of one trial, whose requests for a message go into the batches."""
        turns = count()

        async def send(request: Json, headers: dict[str, str], waiting: Waiting, progress: CallProgress) -> Call:
            if isinstance(progress, Relay):  # A tool's own call, whose other headers could split the batch.
                headers = {name: value for name, value in progress.headers.items() if name.startswith("anthropic-")}
            with waiting():
                return await self._call(trial + fingerprint(next(turns), request), request, headers)

        return Recorder(self._gateway, send)

    async def _call(self, name: str, request: Json, headers: dict[str, str]) -> Call:
        """Answer a request through a batch. A resumed run finds the result by `name`, so that must not change."""
        started = time.perf_counter()
        self._earlier = self._earlier or asyncio.ensure_future(self._collect_earlier())
        if result := (await asyncio.shield(self._earlier)).pop(name, None):
            with suppress(Problem):  # The account was at fault then, and may have been put right.
                return self._as_call(request, result, started)
        body = to_json({"custom_id": name, "params": request}).encode()
        quote, future = self._gateway.quote(request, body, batch=True), asyncio.get_running_loop().create_future()
        self._queue.append(_Waiter(name, request, headers, body, quote, started, future))
        if not self._sender or self._sender.done():
            self._sender = asyncio.ensure_future(self._send_all())
        return await future

    async def close(self) -> None:
        for task in filter(None, (self._earlier, self._sender)):
            task.cancel()
            await asyncio.wait([task])

    def _as_call(self, request: Json, result: Json, started: float) -> Call:
        if result.get("type") == "succeeded":
            try:
                response = read_message(json.dumps(result.get("message")).encode())
            except TryAgain as failure:
                raise CallFailed(str(failure)) from None
            cost = self._gateway.prices.actual(request["model"], response, batch=True)
            return Call(request, response, usage_of(response), cost, time.perf_counter() - started)
        if not (error := error_of(result.get("error"))):
            raise CallFailed(f"in the batch, the request {result.get('type')}.")
        failure = self._gateway.claude.failure(200, error, request["model"], {})
        raise CallFailed(str(failure)) if isinstance(failure, TryAgain) else failure

    async def _send_all(self) -> None:
        while self._queue:
            size = 0
            while size != len(self._queue):
                size = len(self._queue)
                await asyncio.sleep(_QUIET)
            waiters, self._queue = [waiter for waiter in self._queue if not waiter.result.done()], []
            try:
                leaving = await self._afford(self._gateway.budget, waiters) if self._gateway.budget else waiters
            except Exception as error:  # Each waiter must hear of it, or it would wait for ever.
                for waiter in waiters:
                    waiter.end(error)
            else:
                await asyncio.gather(*map(self._answer, _in_batches(leaving)))

    async def _afford(self, budget: Budget, waiters: list[_Waiter]) -> list[_Waiter]:
        """Reserve for as many as the budget covers, and return them. The others are queued for the next batch.

        Each batch may take a day. So when the worst cases do not fit, a few calls go directly, to measure the cost.
        """
        size, spare, room = _FIRST_SAMPLE, len(waiters) // 3, budget.left()
        while (held := _reserve(budget, waiters)) < len(waiters):
            priced = sorted(((x.quote.worst, x) for x in waiters if x.quote), key=lambda pair: -pair[0])
            # A direct call costs twice as much, and the sample may use half of what is left at its worst.
            size = min(size, spare, len(priced), int(room / 4 / (priced[0][0] or 1)))
            if not size:
                break
            for waiter in waiters:
                if reservation := waiter.reservation:
                    waiter.reservation = None
                    budget.settle(reservation, 0.0, reported=False)
            sample = [priced[number * len(priced) // size][1] for number in range(size)]
            self._say(f"Sending {plural(size, 'request')} directly, to measure what the batch will cost.")
            costs = await asyncio.gather(*(self._measure(budget, waiter) for waiter in sample))
            waiters = [waiter for waiter in waiters if not waiter.result.done()]
            room = budget.left()
            affordable = any(costs) and 4 * fmean(costs) * len(waiters) < room
            size, spare = 2 * size, (spare - size) * affordable
        if waiters and not held and waiters[0].quote:
            waiters[0].reservation = await budget.reserve(waiters[0].quote)
            held = _reserve(budget, waiters)
        self._queue[:0] = waiters[held:]
        return waiters[:held]

    async def _measure(self, budget: Budget, waiter: _Waiter) -> float:
        """Answer a call directly, and return what it would have cost in a batch."""
        try:
            call = await self._gateway.send(waiter.request, waiter.headers, nullcontext)
        except (CallFailed, Problem) as failure:
            waiter.end(failure)
            return 0.0
        waiter.end(call)
        if waiter.quote and (cost := self._counted(call)):
            budget.measure(waiter.quote, cost)
            return cost
        return 0.0

    async def _answer(self, batch: list[_Waiter]) -> None:
        budget, held = self._gateway.budget, [waiter.reservation for waiter in batch if waiter.reservation]
        # From here on the batch may be billed, whatever becomes of this process.
        submission: Submission = {"count": len(batch), "sent": time.time(), "id": None, "first": batch[0].name}
        submission |= {"model": batch[0].request["model"], "assumed": budget and budget.abandon(held)}
        self._submitted.append(submission)
        pending = budget and budget.try_reserve(Quote(0.0))  # Other calls wait for what the batch does not use.
        try:
            self._save(self._submitted)
            results = await self._results(await self._create(batch, submission))
            self._account(submission, results)
        except Exception as error:
            for waiter in batch:
                waiter.end(error)
            return
        finally:
            if budget and pending:
                budget.settle(pending, 0.0, reported=False)
        for waiter in batch:
            try:
                result = results.get(waiter.name, {"type": "got no result"})
                waiter.end(call := self._as_call(waiter.request, result, waiter.started))
            except (CallFailed, Problem) as failure:
                waiter.end(failure)
            else:
                if budget and waiter.quote and (cost := self._counted(call)):
                    budget.measure(waiter.quote, cost)

    def _counted(self, call: Call) -> float:
        """What the call counts as against the budget, in a batch."""
        return self._gateway.held_prices.actual(call.request["model"], call.response, batch=True) or 0.0

    def _account(self, submission: Submission, results: dict[str, Json]) -> None:
        """Replace what the budget assumed for a batch with what it cost. That happens once, in whichever process."""
        if (budget := self._gateway.budget) and (assumed := submission.get("assumed")) is not None:
            cost = 0.0
            for result in results.values():
                with suppress(CallFailed, Problem):
                    cost += self._counted(self._as_call({"model": submission["model"]}, result, 0))
            budget.correct(cost - assumed)
            submission["assumed"] = None
            self._save(self._submitted)

    async def _create(self, batch: list[_Waiter], submission: Submission) -> str:
        """Create a batch, in one try: the API takes no idempotency key, so a second try could be a second batch."""
        body = b'{"requests":[' + b",".join(waiter.body for waiter in batch) + b"]}"
        try:
            receipt = await self._gateway.claude.fetch("POST", _BATCHES, _NAME, batch[0].headers, body)
        except (TryAgain, CallFailed, Problem) as failure:
            if not (isinstance(failure, TryAgain) and failure.billed):
                self._account(submission, {})
            raise failure if isinstance(failure, Problem) else _unfinished(failure) from None
        try:
            submission["id"] = batch_id = json.loads(receipt)["id"]
        except (ValueError, LookupError, TypeError):
            raise _unfinished("the reply names no batch") from None
        self._save(self._submitted)
        self._say(f"Sent {plural(len(batch), 'request')} as batch {batch_id}. It may take up to 24 hours.")
        return batch_id

    async def _collect_earlier(self) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for submission in list(self._submitted):
            for batch_id in [submission["id"]] if submission["id"] else await self._possible_ids(submission):
                self._say(f"Collecting batch {batch_id}.")
                found |= (results := await self._results(batch_id))  # A later batch may hold a second try.
                if submission["id"] or submission.get("first") in results:
                    self._account(submission, results)
        return found

    async def _possible_ids(self, submission: Submission) -> list[str]:
        """The batches that a killed process may have created. Someone else's does no harm: no name will match."""
        ids, after = list[str](), ""
        while True:
            [page] = await self._read(f"{_BATCHES}?limit=100{after}")
            for batch in page["data"]:
                late = datetime.fromisoformat(batch["created_at"]).timestamp() - submission["sent"]
                if late < -_CLOCK_SLACK:
                    return ids
                if late < 2 * _CLOCK_SLACK and sum(batch["request_counts"].values()) == submission["count"]:
                    ids.append(batch["id"])
            if not (page.get("has_more") and page["data"]):
                return ids
            after = f"&after_id={page['data'][-1]['id']}"

    async def _results(self, batch_id: str) -> dict[str, Json]:
        pause = FIRST_POLL
        while (await self._read(f"{_BATCHES}/{batch_id}"))[0].get("processing_status") != "ended":
            await asyncio.sleep(pause)
            pause = min(_LONGEST_POLL, pause * 1.5)
        return {line["custom_id"]: line["result"] for line in await self._read(f"{_BATCHES}/{batch_id}/results")}

    async def _read(self, path: str) -> list[Json]:
        """The objects in a reply: a batch's results have one on each line, and anything else is one."""
        tries = 0
        while True:
            try:
                body = await self._gateway.claude.fetch("GET", path, _NAME, {}, b"")
                lines = filter(None, body.splitlines()) if path.endswith("/results") else [body]
                return [json.loads(line) for line in lines]
            except CallFailed as failure:
                raise _unfinished(failure) from None
            except (TryAgain, ValueError) as failure:
                if (tries := tries + 1) == _TRIES:
                    raise _unfinished(failure if isinstance(failure, TryAgain) else "a reply was cut short") from None
            await asyncio.sleep(FIRST_POLL * tries)


def _reserve(budget: Budget, waiters: list[_Waiter]) -> int:
    """Reserve for each in turn, and return how many the budget covers."""
    for number, waiter in enumerate(waiters):
        if waiter.quote and not waiter.reservation:
            waiter.reservation = budget.try_reserve(waiter.quote)
            if not waiter.reservation:
                return number
    return len(waiters)


def _in_batches(waiters: list[_Waiter]) -> list[list[_Waiter]]:
    """A batch has one set of headers and one model, and a limit on its size."""
    alike = defaultdict[str, list[_Waiter]](list)
    for waiter in waiters:
        alike[to_json([waiter.request["model"], waiter.headers])].append(waiter)
    batches: list[list[_Waiter]] = []
    for group in alike.values():
        room = 0
        for waiter in group:
            if len(waiter.body) > room or len(batches[-1]) == _MOST_REQUESTS:
                batches.append([])
                room = _MOST_BYTES
            batches[-1].append(waiter)
            room -= len(waiter.body) + 1
    return batches


def _unfinished(failure: Exception | str) -> Unfinished:
    return Unfinished(f"Message Batches failed: {failure}. Run the same command again; no batch is sent twice.")
