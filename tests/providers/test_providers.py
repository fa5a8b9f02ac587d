"""A provider of the user's own needs only `send`, and gets all that the gateway does."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest

from evalclimb import providers
from evalclimb.apps.isolation.environment import without_secrets
from evalclimb.core.errors import BadInput, BudgetSpent, CallFailed, TryAgain, Unfinished
from evalclimb.core.privacy import scrub
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers import has_prefix, identity, provider_of, register_provider, secret_values
from evalclimb.providers.budget import Budget
from evalclimb.providers.capabilities import efforts, overflow, rejection
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.provider import Provider, text_reply

SECRET = "correct-horse-battery-staple"
PRICES = {"echo:big": {"input": 1000, "output": 2000}}


class Echo(Provider):
    async def send(self, request):
        content = request["messages"][-1]["content"]
        text = content if isinstance(content, str) else content[-1]["text"]
        return text_reply(text, input_tokens=len(text) // 4, output_tokens=len(text) // 4)


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.setattr(providers, "_loaded", {})
    monkeypatch.setattr("evalclimb.providers.throttle.FIRST_BACKOFF", 0.001)
    monkeypatch.setenv("ECHO_PHRASE", SECRET)
    register_provider("echo", Echo)
    yield
    provider_of.cache_clear()


def answering(behave, **traits):
    """Register an `echo:` whose `send` is this plain function."""

    async def send(self, request):
        await asyncio.sleep(0)
        return behave(request)

    register_provider("echo", type("Scripted", (Provider,), {"send": send, "secrets": ("ECHO_PHRASE",), **traits}))


def gateway_of(**settings):
    settings = EvalSettings(cases="c", app={"model": "echo:big"}, grader={"type": "exact"}, **settings)
    return Gateway(settings, Budget(settings.budget_usd, min))


def ask(gateway, model="echo:big"):
    request = {"model": model, "max_tokens": 10, "messages": [{"role": "user", "content": "Say this"}]}

    async def send():
        try:
            return await gateway.send(request, {}, nullcontext)
        finally:
            await gateway.close()

    return asyncio.run(send())


def test_a_call_is_stored_and_priced_under_the_id_as_written():
    call = ask(gateway := gateway_of(prices=PRICES))
    assert (call.text, call.status) == ("Say this", "ok")
    assert (call.request["model"], call.response["model"]) == ("echo:big", "big")
    assert call.cost_usd == gateway.budget.spent == pytest.approx(0.006)
    assert ask(gateway, "echo:claude-sonnet-5").cost_usd is None


def test_a_limit_needs_a_price_and_then_holds():
    with pytest.raises(BadInput, match="price of echo:big is unknown"):
        gateway_of(budget_usd=1).prepare("echo:big")
    with pytest.raises(BudgetSpent):
        ask(gateway_of(budget_usd=0.01, prices=PRICES))


def test_a_local_provider_is_free_under_a_limit_of_nothing():
    answering(lambda request: text_reply("Hi", 5, 5), local=True, concurrency=3)
    gateway = gateway_of(budget_usd=0, prices=PRICES)
    gateway.prepare("echo:big")
    assert (ask(gateway).cost_usd, gateway.concurrency("echo:big"), gateway.concurrency("claude-x")) == (0, 3, 64)


@pytest.mark.parametrize("failures", [2, 99])
def test_it_is_tried_again_with_a_fresh_request(failures):
    seen = []

    def behave(request):
        seen.append(request["messages"].pop())
        if len(seen) <= failures:
            raise TryAgain(f"busy, {SECRET}")
        return text_reply(f"The phrase is {SECRET}", 1, 1)

    answering(behave)
    if failures == 2:
        call = ask(gateway_of())
        assert (call.text, len(seen), len(call.request["messages"])) == ("The phrase is [key]", 3, 1)
    else:
        with pytest.raises(CallFailed, match=r"busy, \[key\] \(6 tries\)"):
            ask(gateway_of())


@pytest.mark.parametrize("behave", [lambda request: {}[SECRET], lambda request: "Hi", lambda request: {"content": []}])
def test_a_bug_in_send_stops_the_run_and_shows_no_secret(behave):
    answering(behave)
    with pytest.raises(Unfinished, match=r"Scripted\.send failed") as caught:
        ask(gateway_of())
    assert caught.value.model == "echo:big" and "Traceback" in caught.value.detail
    assert SECRET not in f"{caught.value}{caught.value.detail}"


def test_its_secrets_are_kept_from_programs_and_from_prefect(monkeypatch):
    monkeypatch.setenv("A_COPY", f"Bearer {SECRET}")
    assert "ECHO_PHRASE" in without_secrets(())
    answering(print)
    assert not {"ECHO_PHRASE", "A_COPY", "ANTHROPIC_API_KEY"} & without_secrets(()).keys()
    assert scrub(f"It said {SECRET}.", (), os.environ, secret_values()) == "It said [key]."


def test_a_missing_key_is_found_before_any_call():
    def refuse(self):
        raise BadInput("Set ECHO_PHRASE.")

    answering(print, __init__=refuse)
    assert not gateway_of().has_credentials("echo:big") and rejection(ApiSettings(model="echo:big")) is None
    with pytest.raises(BadInput, match="Set ECHO_PHRASE"):
        gateway_of().prepare("echo:big")


def test_its_identity_follows_its_code_and_its_own_endpoint(monkeypatch):
    first = identity("echo:big")
    answering(print, endpoint_variables=("ECHO_URL",))
    second = identity("echo:big")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    assert first != second == identity("echo:big")
    monkeypatch.setenv("ECHO_URL", "http://127.0.0.1:1")
    assert identity("echo:big") != second


@pytest.mark.parametrize("has_file", [True, False])
def test_its_identity_follows_the_helpers_of_send(tmp_path, has_file):
    def identity_with(word):
        source = (
            "from evalclimb import Provider, text_reply\n"
            f"def helper(): return {word!r}\n"
            "class Mine(Provider):\n"
            "    async def send(self, request): return text_reply(helper(), 1, 1)\n"
            "print(Mine.identity('big'))"
        )
        (file := tmp_path / "mine.py").write_text(source)
        return subprocess.check_output([sys.executable, *([file] if has_file else ["-c", source])])

    assert identity_with("yes") == identity_with("yes") != identity_with("no")


def test_claudes_rules_are_not_applied_to_it():
    api = ApiSettings(model="echo:claude-haiku-4-5", effort="max", params={"temperature": 0})
    assert (rejection(api), efforts(api.model), overflow(api.model, 10**9)) == (None, (), None)
    answering(print, context_window=classmethod(lambda cls, model: {"big": 1000}[model]), takes_effort=True)
    assert "room for 900" in overflow("echo:big", 3500, 100) and "max" in efforts("echo:big")


@pytest.mark.parametrize("model", ["ecko:big", "aws:us.anthropic.claude-sonnet-5-v1:0"])
def test_an_unknown_prefix_is_refused_with_the_known_ones(model):
    assert "`anthropic:`, `bedrock:`, `echo:`" in rejection(ApiSettings(model=model))
    with pytest.raises(BadInput, match="`local:`"):
        gateway_of().prepare(model)


@pytest.mark.parametrize(
    "model",
    [
        "us.anthropic.claude-sonnet-5-v1:0",
        "arn:aws:bedrock:us-east-1:1:inference-profile/x",
        "anthropic/claude-sonnet-5:beta",
        "claude-sonnet-5:thinking",
        "qwen3:32b",
        "mistral:latest",
    ],
)
def test_other_ids_with_a_colon_go_whole_to_the_claude_api(model):
    assert rejection(ApiSettings(model=model)) is None and not has_prefix(model)
    assert provider_of(model) == (provider_of("claude-sonnet-5")[0], model)


def test_the_prefix_anthropic_sends_any_id_to_the_claude_api(provider):
    provider.behave = lambda request: request["model"]
    assert ask(gateway_of(), "anthropic:mistral:instruct").text == "mistral:instruct"
    assert ask(gateway_of(), "anthropic:claude-sonnet-5").cost_usd > 0


@pytest.mark.parametrize(
    ("prefix", "provider"),
    [
        ("local", Echo),
        ("My Own", Echo),
        ("own", Echo()),
        ("own", Provider),
        ("own", type("A", (Echo,), {"secrets": "K"})),
    ],
)
def test_a_wrong_registration_is_refused(prefix, provider):
    with pytest.raises(BadInput, match=prefix):
        register_provider(prefix, provider)


def test_an_entry_point_is_loaded_only_for_its_prefix(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[evalclimb.providers]\nmine = {__name__}:Echo\nbroken = absent:Echo\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert ask(gateway_of(), "mine:big").text == "Say this"
    assert "`broken:`" in rejection(ApiSettings(model="ecko:big"))
    with pytest.raises(BadInput, match="No module named 'absent'"):
        provider_of("broken:big")


def test_asking_about_claude_loads_no_sdk_and_no_local_runtime():
    code = (
        "import json, sys; from evalclimb.providers import *; identity('claude-sonnet-5'); secret_values()\n"
        "print(json.dumps([name for name in sys.modules if name in ('anthropic', 'evalclimb.providers.local')]))"
    )
    assert json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout) == []
