"""Streams that run long are stopped before they pass the default limit, and what they had brought is stored."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from evalclimb.core.errors import BudgetSpent
from evalclimb.core.records import Answer
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers import budget, gateway
from evalclimb.providers.provider import Provider
from evalclimb.providers.recorder import Recorder
from evalclimb.stats.blame import blame
from support.provider import CUT_STREAM

REQUEST = {"model": "priced", "max_tokens": 128_000, "messages": [{"role": "user", "content": "Hello"}]}
PRICES = {"priced": {"input": 4, "output": 20}}
A_TOKEN, STEP = 20 / 1e6, 2


def event(kind, **data):
    return f"data: {json.dumps({'type': kind, **data})}\n\n".encode()


class Model:
    """Writes `pace` tokens a second, on a clock that moves two seconds at each turn of the event loop."""

    def __init__(self, monkeypatch, tokens, pace, shown):
        settings = EvalSettings(cases="c", app={"model": "priced"}, grader={"type": "exact"}, prices=PRICES)
        self.budget = budget.Budget(20, min)
        self.gateway = gateway.Gateway(settings, self.budget)
        provider = Mock(Provider, reply=self.reply)
        self.gateway.connect, self.tokens, self.pace, self.shown = lambda _: provider, tokens, pace, shown
        self.now = self.billed = self.sent = 0
        self.recorders = [Recorder(self.gateway) for _ in range(64)]
        monkeypatch.setattr(budget, "_CHECK_EVERY", 0)
        monkeypatch.setattr(budget, "_STOPPING", 3 * STEP)
        for module in gateway, budget:
            monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: self.now))

    async def reply(self, request, body, headers, relay, stream):
        self.sent += 1
        left = tokens = self.tokens(self.sent)
        usage = {"input_tokens": 0, "output_tokens": 0}
        list(stream.feed(event("message_start", message={"usage": usage})))
        list(stream.feed(event("content_block_start", index=0, content_block={"type": "text", "text": ""})))
        while (step := min(left, self.pace * STEP)) > 0:
            left, self.billed = left - step, self.billed + step * A_TOKEN
            if self.shown:
                list(stream.feed(event("content_block_delta", index=0, delta={"text": "the" * step})))
            await asyncio.sleep(0)
        return {"content": [], "usage": usage | {"output_tokens": tokens}}

    async def send(self, count):
        queue = [REQUEST] * count

        async def work(recorder):
            while queue:
                await recorder.send(queue.pop())

        working = asyncio.gather(*map(work, self.recorders), return_exceptions=True)
        while not working.done():
            self.now += STEP
            await asyncio.sleep(0)
        return [error for error in working.result() if error]


@pytest.mark.parametrize(("pace", "shown"), [(60, False), (200, False), (500, True)])
def test_the_default_limit_holds_when_every_reply_turns_long_at_once(monkeypatch, pace, shown):
    model = Model(monkeypatch, lambda sent: 100 if sent < 300 else 128_000, pace, shown)

    async def run():
        errors = await model.send(1000)
        assert {type(error) for error in errors} == {BudgetSpent} and "were stopped" in str(errors)
        assert 5 < model.billed <= model.budget.spent <= 20
        stored = sum(call.cost_usd for recorder in model.recorders for call in recorder.calls)
        assert not shown or stored == pytest.approx(model.billed)
        model.tokens = lambda sent: 100
        model.budget.raise_to(40)
        assert await model.send(10) == []

    asyncio.run(run())


def test_long_replies_that_fit_are_left_to_finish(monkeypatch):
    model = Model(monkeypatch, lambda sent: 60_000 if sent % 100 == 0 else 1000, 60, False)
    assert asyncio.run(model.send(400)) == [] and model.billed > 12


@pytest.mark.parametrize(("shown", "fault"), [(True, "app"), (False, "provider")])
def test_a_reply_that_is_still_being_written_at_the_timeout_is_the_apps_loss(monkeypatch, shown, fault):
    model = Model(monkeypatch, lambda sent: 128_000, 60, shown)
    recorder = model.recorders[0]

    async def run():
        sending = asyncio.ensure_future(recorder.send(REQUEST))
        while model.now < 300:
            model.now += STEP
            await asyncio.sleep(0)
        sending.cancel()
        await asyncio.wait([sending])

    asyncio.run(run())
    assert blame(Answer("", "timeout", "", "app"), recorder.calls, 300, recorder.unanswered_seconds).fault == fault


def test_a_broken_stream_that_is_tried_again_is_paid_for(provider):
    outcomes = [CUT_STREAM, "whole"]
    provider.behave = lambda request: outcomes.pop(0)
    settings = EvalSettings(cases="c", app={"model": "priced"}, grader={"type": "exact"}, prices=PRICES)
    sender = gateway.Gateway(settings, None)
    recorder = Recorder(sender)

    async def run():
        await recorder.send(REQUEST)
        await sender.close()

    asyncio.run(run())
    assert [(call.text, call.cost_usd > 0) for call in recorder.calls] == [("", True), ("whole", True)]
