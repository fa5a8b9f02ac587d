"""A program's calls to Bedrock with an API key. Signed calls are tried with boto3, in `sdks/checks.py`."""

from functools import partial

import pytest
from aiohttp import web

from evalclimb.apps.metered import with_calls
from evalclimb.core.records import Answer
from support.capture import trials
from support.capture.endpoints import BEDROCK_KEY, frame, frames

ask = partial(trials.ask, address="AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
PATH = "model/global.anthropic.claude-haiku-4-5-20251001-v1%3A0"
BODY = {"messages": [{"role": "user", "content": [{"text": "oak"}]}]}
START = frame("messageStart", {"role": "assistant"})


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", BEDROCK_KEY)


def failure(status, kind, message):
    return web.json_response({"message": message}, status=status, headers={"x-amzn-errortype": kind})


def test_throttling_is_tried_again_also_inside_a_stream(endpoints):
    slow = {"message": "Too many requests"}
    endpoints.script = [
        failure(429, "ThrottlingException", "Wait"),
        frames(START, frame("throttlingException", slow, True)),
    ]
    it = ask((f"{PATH}/converse-stream", BODY))
    assert it.reply.content.count(START) == 1 and b"throttling" not in it.reply.content
    assert (it.calls[-1].text, it.calls[-1].cost_usd) == ("tree", pytest.approx(0.00132))
    assert it.calls[-1].response["model"] == "global.anthropic.claude-haiku-4-5-20251001-v1:0"


def test_an_exception_after_content_reaches_the_app_and_is_the_providers(endpoints):
    text = frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "half"}})
    parts = START, text, frame("modelStreamErrorException", {"message": "Broke"}, True)
    endpoints.script = [frames(*parts)]
    it = ask((f"{PATH}/converse-stream", BODY))
    assert it.reply.content == b"".join(parts)
    assert with_calls(Answer("half"), it.session).fault == "provider"


def test_an_invalid_request_is_the_apps(endpoints):
    endpoints.script = [failure(400, "ValidationException", "Input is too long for requested model.")]
    it = ask((f"{PATH}/converse", BODY))
    assert (it.reply.headers["x-amzn-errortype"], it.session.outages) == ("ValidationException", {})


def test_an_override_is_written_into_converse_and_the_rest_stays(endpoints):
    body = BODY | {"guardrailConfig": {"guardrailIdentifier": "g"}, "system": [{"text": "Classify."}]}
    asked = body | {"inferenceConfig": {"temperature": 0, "maxTokens": 500}}
    ask((f"{PATH}/converse", asked), model="bedrock:global.anthropic.claude-opus-5-5", effort="low", cache=True)
    assert endpoints.seen[0].url == "/bedrock/model/global.anthropic.claude-opus-5-5/converse"
    assert endpoints.bodies[0] == body | {
        "inferenceConfig": {"maxTokens": 500},
        "additionalModelRequestFields": {"output_config": {"effort": "low"}},
        "system": [{"text": "Classify."}, {"cachePoint": {"type": "default"}}],
    }


def test_another_makers_own_format_is_priced_by_bedrocks_count(endpoints):
    counts = {"x-amzn-bedrock-input-token-count": "1000", "x-amzn-bedrock-output-token-count": "100"}
    endpoints.script = [web.json_response({"output": {"text": "tree"}}, headers=counts)]
    it = ask(("model/amazon.nova-micro-v1%3A0/invoke", BODY))
    assert it.calls[0].cost_usd == pytest.approx((1000 * 0.035 + 100 * 0.14) / 1e6)
