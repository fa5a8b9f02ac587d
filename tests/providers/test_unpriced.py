"""Under the default limit, a model with no price cannot spend without bound, unless it is on the user's own server."""

import asyncio

import pytest

from evalclimb import Provider, register_provider, text_reply
from evalclimb.core.errors import BudgetSpent, Outage, TryAgain
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder
from evalclimb.providers.services.addresses import is_private


class Unlisted(Provider):
    endpoint_variables = ("UNLISTED_URL",)

    async def send(self, request):
        if request["model"] == "garbled":
            raise TryAgain("the reply cannot be read", billed=True, wait=0)
        return text_reply("ok", 100_000, 20_000)  # A dollar at the cautious price.


def ask(calls, model, times, size=1):
    register_provider("unlisted", Unlisted)
    recorder = Recorder(Gateway(EvalSettings.model_construct(), Budget(20, min)))
    request = {
        "model": f"unlisted:{model}",
        "max_tokens": 20_000,
        "messages": [{"role": "user", "content": "x" * size}],
    }

    async def run():
        for _ in range(times):
            calls.append(await recorder.send(request))

    asyncio.run(run())


def test_a_remote_model_stops_at_the_limit_and_its_cost_stays_unknown(monkeypatch):
    monkeypatch.setenv("UNLISTED_URL", "https://models.example/v1")
    with pytest.raises(BudgetSpent, match="unlisted:big has no known price"):
        ask(calls := [], "big", 30)
    assert [call.cost_usd for call in calls] == [None] * 20


def test_a_model_on_the_users_own_server_runs_on(monkeypatch):
    monkeypatch.setenv("UNLISTED_URL", "http://localhost:8080/v1")
    ask(calls := [], "big", 30)
    assert len(calls) == 30


def test_a_budget_that_went_on_failures_names_the_failure():
    with pytest.raises(Outage, match=r"has succeeded \(the reply cannot be read\)"):
        ask([], "garbled", 1, size=3_000_000)


def test_which_addresses_are_private():
    own = ["http://127.0.0.1:1", "http://[::1]", "http://10.1.2.3/v1", "http://ollama:11434", "http://mac.local"]
    assert all(map(is_private, own))
    assert not any(map(is_private, ["https://8.8.8.8", "https://localhost.example.com", "", "us-east-1", "http://["]))
