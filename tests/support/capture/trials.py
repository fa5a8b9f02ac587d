"""Trials whose model calls go through the real gateway to the loopback endpoints."""

import asyncio
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace
from unittest.mock import patch

import httpx2

from evalclimb.apps import open_app, read_variant
from evalclimb.apps.isolation.environment import without_secrets
from evalclimb.apps.isolation.proxy.server import Proxy
from evalclimb.core.records import AppInput
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder

_KEYS = {
    "AZURE_OPENAI_ENDPOINT": "AZURE_OPENAI_API_KEY",
    "OPENAI_BASE_URL": "OPENAI_API_KEY",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "AWS_BEARER_TOKEN_BEDROCK",
}


def trials(eval, inputs):
    """For each input, the app's answer and the recorder of its calls."""

    async def run():
        gateway, app = Gateway(eval.settings, Budget(20, min)), open_app(eval, read_variant(eval))
        models = [Recorder(gateway) for _ in inputs]
        try:
            return [
                (await app.answer(AppInput(x, {}, x, 0), model), model) for x, model in zip(inputs, models, strict=True)
            ]
        finally:
            await app.close()
            await gateway.close()

    return asyncio.run(run())


def ask(*requests, address="OPENAI_BASE_URL", budget=20, remote=False, **override):
    """Make each request in one trial, as a program would. One is a path and a body, or a function of the client.

    With `remote`, the loopback server is taken for somebody else's.
    """

    async def run():
        settings = EvalSettings(cases="c", app={"model": "any"}, grader={"type": "exact"}, budget_usd=budget)
        async with _closing(Gateway(settings, Budget(budget, min)), Proxy(ApiSettings(**override))) as (gateway, proxy):
            env, model = await proxy.environment("token", without_secrets(())), Recorder(gateway)
            headers = {"authorization": f"Bearer {env[_KEYS[address]]}"}
            stack.enter_context(patch("evalclimb.apps.isolation.proxy.exchange.is_private", lambda _: not remote))
            async with (
                httpx2.AsyncClient(
                    base_url=env[address], headers=headers, verify=False, trust_env=False, timeout=60
                ) as http,
                proxy.open("token", model, lambda: None) as session,
            ):
                replies = [await (x(http) if callable(x) else http.post(x[0], json=x[1])) for x in requests]
        found = {"calls": model.calls, "notes": " ".join(model.notes), "spent": gateway.budget.spent}
        return SimpleNamespace(replies=replies, reply=replies[-1], session=session, **found)

    with ExitStack() as stack:
        return asyncio.run(run())


@asynccontextmanager
async def _closing(*things):
    try:
        yield things
    finally:
        for thing in reversed(things):
            await thing.close()
