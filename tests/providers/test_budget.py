"""The budget's promises, on a gateway whose provider is a function."""

import asyncio
import random
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from evalclimb.core.errors import BadInput, BudgetSpent
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.provider import Provider

REQUEST = {"model": "priced", "max_tokens": 64_000, "messages": [{"role": "user", "content": "Hello"}]}
A_TOKEN = 20 / 1e6


class Run:
    """64 workers send requests until `count` are answered or the budget is spent."""

    def __init__(self, tokens, spent_before=0.0, **limit):
        prices = {"priced": {"input": 4, "output": 20}}
        settings = EvalSettings(cases="c", app={"model": "priced"}, grader={"type": "exact"}, prices=prices, **limit)
        self.budget = Budget(limit.get("budget_usd", 20), self.claim)
        self.gateway = Gateway(settings, self.budget)
        provider = Mock(Provider, reply=self.reply)
        self.gateway.connect = lambda _: provider
        self.tokens, self.billed, self.claimed, self.spent_before = tokens, spent_before, 0.0, spent_before
        self.sent = self.answered = self.in_flight = 0
        self.crowds = []

    def claim(self, wanted, limit):
        self.claimed = max(0.0, min(wanted, limit - self.spent_before))
        return self.claimed

    async def reply(self, request, *_):
        self.sent, self.in_flight = self.sent + 1, self.in_flight + 1
        self.crowds.append(self.in_flight)
        tokens = self.tokens(self.sent)
        self.billed += tokens * A_TOKEN
        for _ in range(20 + tokens // 1000):
            await asyncio.sleep(0)
        self.in_flight, self.answered = self.in_flight - 1, self.answered + 1
        return {"content": [], "usage": {"input_tokens": 0, "output_tokens": tokens}}

    async def send(self, count, request=REQUEST):
        queue = [request] * count

        async def work():
            while queue:
                await self.gateway.send(queue.pop(), {}, nullcontext)

        await asyncio.gather(*(work() for _ in range(64)))


def finish(run, count, request=REQUEST):
    asyncio.run(run.send(count, request))
    return run


def stop(run, request=REQUEST):
    with pytest.raises(BudgetSpent):
        finish(run, 100_000, request)
    return run


@pytest.mark.parametrize("more", [{}, {"max_tokens": 4096, "system": "word " * 10_000}])
def test_the_default_limit_does_not_slow_an_ordinary_run(more):
    run = finish(Run(lambda _: 300), 400, REQUEST | more)
    assert run.crowds.index(64) < 150 and run.crowds[-100:].count(64) > 0


def test_a_run_that_costs_three_quarters_of_the_default_limit_finishes():
    assert finish(Run(lambda _: 1500), 500).billed == pytest.approx(15)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("spent_before", [0, 17])
def test_skewed_costs_stay_under_the_default_limit(seed, spent_before):
    rng = random.Random(seed)
    run = stop(Run(lambda _: min(64_000, int(rng.lognormvariate(7 + seed / 3, 1.5))), spent_before))
    assert 18 < run.billed <= 20 and run.answered == run.sent


def test_a_limit_that_the_user_set_holds_when_every_call_turns_dear_at_once():
    assert stop(Run(lambda sent: 10 if sent < 300 else 64_000, budget_usd=20)).billed <= 20


def test_searches_that_cost_more_than_their_request_shows_stay_under_the_limit():
    request = REQUEST | {"max_tokens": 100, "tools": [{"type": "web_search_20260209", "name": "web_search"}]}
    assert 3 < stop(Run(lambda _: 20_000, budget_usd=5), request).billed <= 5


def test_a_large_image_is_not_reserved_by_its_bytes():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 4_000_000}}
    request = REQUEST | {"max_tokens": 100, "messages": [{"role": "user", "content": [image]}]}
    assert finish(Run(lambda _: 10, budget_usd=0.1), 1, request).answered == 1


def test_only_a_limit_that_the_user_set_refuses_a_model_with_no_price():
    assert finish(Run(lambda _: 10), 3, REQUEST | {"model": "unpriced"}).answered == 3
    with pytest.raises(BadInput, match="price of unpriced"):
        finish(Run(lambda _: 10, budget_usd=20), 3, REQUEST | {"model": "unpriced"})


def test_a_raised_limit_lets_the_run_go_on():
    async def twice(run):
        for limit in 20, 40:
            run.budget.raise_to(limit)
            with pytest.raises(BudgetSpent, match=f"budget of \\${limit}"):
                await run.send(1000)
            assert limit - 1.3 < run.billed <= limit

    asyncio.run(twice(Run(lambda _: 6000)))


def test_a_stop_or_a_kill_leaves_the_default_limit_for_the_resumed_run():
    async def interrupted(run, after):
        sending = asyncio.ensure_future(run.send(1000))
        while run.sent < after and not sending.done():
            await asyncio.sleep(0)
        killed = run.claimed
        sending.cancel()
        await asyncio.wait([sending])
        await asyncio.sleep(0)
        run.budget.release()
        return killed, run.claimed

    assert asyncio.run(interrupted(Run(lambda _: 10), 5))[1] < 1
    assert max(asyncio.run(interrupted(Run(lambda _: 10), 500))) < 3
