"""Single calls through each real SDK client. `test_isolated.py` runs this file."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from evalclimb.core.errors import BadInput, BudgetSpent, CallFailed, Unfinished
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.relay import Relay
from evalclimb.providers.structured import strict_object
from support.provider import DROP, Error, Raw, reply
from support.services.obliging import obliging
from support.services.server import KEYS, MODELS, aws_frame

everywhere = pytest.mark.parametrize("model", MODELS.values())
whole_or_streamed = pytest.mark.parametrize("max_tokens", [100, 30_000])


def ask(model, times=1, budget=20, relay=None, **fields):
    gateway = Gateway(EvalSettings.model_construct(budget_usd=budget), budget and Budget(budget, min))
    request = {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]} | fields

    async def send():
        try:
            return [await gateway.send(request, {}, nullcontext, relay) for _ in range(times)][-1]
        finally:
            await gateway.close()

    return asyncio.run(send())


def in_turn(*outcomes):
    waiting = list(outcomes)
    return lambda request: waiting.pop(0)


@whole_or_streamed
@pytest.mark.parametrize(
    ("name", "usd"), [("bedrock", 3.52), ("mantle", 3.52), ("vertex", 3.2), ("foundry", 3.2), ("openai", 2.375)]
)
def test_a_call_is_signed_routed_and_priced(services, name, usd, max_tokens):
    services.behave = lambda _: reply("Hello", input_tokens=1000, cache_read_input_tokens=1000, output_tokens=100)
    call = ask(MODELS[name], max_tokens=max_tokens, cache_control={"type": "ephemeral"})
    assert call.text == "Hello" and call.cost_usd == pytest.approx(usd / 1000)
    assert {seen.url.split("/")[1] for seen in services.seen} == {name}


@everywhere
def test_the_budget_stops_a_call_before_it_is_sent(services, model):
    with pytest.raises(BudgetSpent):
        ask(model, budget=0.0001)
    assert not services.seen


@everywhere
@whole_or_streamed
def test_failures_that_may_pass_are_tried_again(services, model, max_tokens):
    services.behave = in_turn(Error(429), Error(500), DROP, Raw(b"<html>"), Raw(b"{}"), "At last")
    assert ask(model, max_tokens=max_tokens).text == "At last"


@everywhere
def test_whose_fault_a_failure_is(services, model):
    for error, fault in (Error(400, "messages: too long"), "app"), (Error(503), "provider"):
        services.behave = lambda _, error=error: error
        with pytest.raises(CallFailed) as failure:
            ask(model)
        assert failure.value.fault == fault
    services.behave = lambda _: Error(400, "Your account is not authorized in this region.")
    with pytest.raises(Unfinished, match="refuses this account"):
        ask(model)
    with pytest.raises(Unfinished, match="was not found") as missing:
        ask(f"{model}-no-such", budget=None)
    assert missing.value.model == f"{model}-no-such"


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK"),
        ("mantle", "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY"),
        ("openai", "OPENAI_API_KEY"),
    ],
)
def test_a_wrong_key_stops_the_run_and_is_not_quoted(services, monkeypatch, name, variable):
    monkeypatch.setenv(variable, "a-wrong-secret")
    with pytest.raises(BadInput, match="was refused") as failure:
        ask(MODELS[name])
    assert "a-wrong-secret" not in str(failure.value) and "ANTHROPIC_API_KEY" not in str(failure.value)


@everywhere
def test_the_claude_key_goes_to_no_other_provider(services, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-only-for-claude")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "sk-ant-only-for-claude")
    monkeypatch.delenv("ANTHROPIC_FOUNDRY_API_KEY")
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_AUTH_TOKEN", KEYS["foundry"])
    assert ask(model).text == "ok" and "only-for-claude" not in str(services.seen)


def test_a_second_endpoint_gets_nothing_of_the_firsts(services, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-first")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway: first\nauthorization: Bearer first")
    assert ask("openai-other:qwen3-32b", budget=None).cost_usd is None
    assert "first" not in str(services.seen) and KEYS["openai"] not in str(services.seen)
    monkeypatch.delenv("OPENAI_OTHER_BASE_URL")
    with pytest.raises(BadInput, match="OPENAI_OTHER_BASE_URL is not set"):
        ask("openai-other:qwen3-32b", budget=None)


@pytest.mark.parametrize("name", ["bedrock", "mantle", "vertex", "foundry"])
def test_a_refused_schema_goes_into_the_prompt_once_and_for_all(services, name):
    services.behave, services.enforces_schemas = obliging, False
    format = {"type": "json_schema", "schema": strict_object(ready={"type": "boolean"})}
    call = ask(MODELS[name], times=3, output_config={"format": format, "effort": "low"})
    assert json.loads(call.text) == {"ready": True} and len(services.seen) == 4
    assert services.requests[-1]["output_config"] == {"effort": "low"}


def test_the_limit_on_tokens_has_the_name_that_the_model_takes(services):
    ask("openai:gpt-5", times=2)
    ask("openai:gpt-4o")
    assert ["max_tokens" in chat for chat in services.chats] == [True, False, False, True]


def test_bedrocks_older_models_get_their_own_version(services, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEYS["bedrock"])
    assert ask("bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0").text == "ok"
    assert services.requests[0]["anthropic_version"] == "bedrock-2023-05-31"


def test_one_address_for_bedrock_takes_every_id(services, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
    ask(MODELS["mantle"])
    ask("bedrock:arn:aws:bedrock:us-east-1:1:application-inference-profile/x", budget=None)
    assert [seen.url.split("/")[1] for seen in services.seen] == ["bedrock"] * 2


def test_an_error_inside_bedrocks_stream_is_tried_again(services):
    frame = aws_frame({"message": "Too many tokens."}, message_type="exception", exception_type="throttlingException")
    services.behave = in_turn(Raw(frame), "At last")
    assert ask(MODELS["bedrock"], max_tokens=30_000).text == "At last"


def test_a_programs_betas_and_version_reach_the_cloud(services):
    headers = {"anthropic-beta": "a-beta", "anthropic-version": "2023-06-01", "x-other": "1"}
    ask(MODELS["bedrock"], relay=Relay("POST", "messages", "", headers, b"{}"))
    assert services.requests[0]["anthropic_beta"] == ["a-beta"] and "x-other" not in services.seen[0].headers
    assert services.requests[0]["anthropic_version"] == "bedrock-2023-05-31"


def test_vertex_signs_in_once_with_a_service_account(services, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "dummy-project", "client_email": "a@example.com"}
    account |= {"private_key": key.decode(), "token_uri": f"{services.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    monkeypatch.delenv("CLOUDSDK_AUTH_ACCESS_TOKEN")
    monkeypatch.delenv("ANTHROPIC_VERTEX_PROJECT_ID")
    services.behave = lambda _: reply("ok", input_tokens=1000, output_tokens=0)
    assert ask(MODELS["vertex"], times=2).cost_usd == pytest.approx(0.0022)
    assert [seen.url for seen in services.seen].count("/token") == 1


def test_missing_credentials_name_the_fix(services, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "CLOUDSDK_AUTH_ACCESS_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.delenv("ANTHROPIC_FOUNDRY_API_KEY")
    # Each library is told of one place to look, so that none asks a metadata address.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    for name, fix in ("bedrock", "aws sso login"), ("vertex", "gcloud auth"), ("foundry", "az login"):
        with pytest.raises(BadInput, match=fix):
            ask(MODELS[name])
    assert not services.seen
