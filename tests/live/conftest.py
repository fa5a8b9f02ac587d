"""The tests against real services. They spend money, so they run only as docs/development.md describes."""

import asyncio
import os

import pytest

from evalclimb.core.errors import BadInput
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder

MOST_USD = 5
"""For each model, where its price is known."""


def pytest_generate_tests(metafunc):
    if "live" in metafunc.fixturenames:
        models = os.environ.get("EVALCLIMB_LIVE_MODELS", "").replace(",", " ").split()
        metafunc.parametrize("live", models, indirect=True, scope="session")


class Live:
    """One model, behind the gateway that every run uses."""

    def __init__(self, model, runner):
        self.model, self.run = model, runner.run
        self.gateway = Gateway(EvalSettings.model_construct(), Budget(MOST_USD, min))
        self.client = Recorder(self.gateway)

    def ask(self, content, **fields):
        request = {"model": self.model, "max_tokens": 4096, "messages": [{"role": "user", "content": content}]}
        return self.run(self.client.send(request | fields))


@pytest.fixture(scope="session")
def live(request):
    with asyncio.Runner() as runner:
        one = Live(request.param, runner)
        try:
            one.gateway.prepare(one.model)
        except BadInput as error:
            pytest.fail(f"{one.model} was asked for, and cannot be called. {error}", pytrace=False)
        yield one
        runner.run(one.gateway.close())
