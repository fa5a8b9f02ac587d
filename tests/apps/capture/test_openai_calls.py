"""A program's calls to an OpenAI-compatible endpoint: passed on whole, priced, retried, blamed and overridden."""

import asyncio
import json
import threading

import pytest
from aiohttp import web

from evalclimb.apps.metered import with_calls
from evalclimb.core.errors import BadInput, BudgetSpent, Outage
from evalclimb.core.messages.transcript import seen_messages
from evalclimb.core.records import Answer, Usage
from support.capture.endpoints import AZURE_KEY, CHAT_USAGE, OPENAI_KEY, chunk, refusal, sse
from support.capture.trials import ask
from support.provider import DROP, Stream, reply

BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "oak"}]}
PRICE = (800 * 0.15 + 200 * 0.075 + 100 * 0.6) / 1e6
OPENING, END = chunk({"role": "assistant"}), [chunk({}, "stop"), b"data: [DONE]\n\n"]
COUNTS = sse({"choices": [], "usage": CHAT_USAGE})


def chat(**fields):
    return "chat/completions", BODY | fields


def completion(finish="stop", **fields):
    choice = {"message": {"role": "assistant", "content": "t"}, "finish_reason": finish}
    return web.json_response({"choices": [choice], **fields})


def test_the_bytes_go_both_ways_unchanged_with_the_real_key(endpoints):
    body = b'{"model":  "gpt-4o-mini", "novel": 1.10, "messages": [{"role": "user", "content": "oak"}]}'
    it = ask(lambda http: http.post("chat/completions?x=%2F", content=body, headers={"openai-project": "p"}))
    (seen,), (call,) = endpoints.seen, it.calls
    assert (seen.body, seen.url, seen.headers["openai-project"]) == (body, "/openai/v1/chat/completions?x=%2F", "p")
    assert it.reply.json()["novel"] == 1
    assert (call.request["model"], call.text, call.usage) == ("openai:gpt-4o-mini", "tree", Usage(800, 100, 200))
    assert call.cost_usd == it.spent == pytest.approx(PRICE)


@pytest.mark.parametrize("asked", [True, False])
def test_a_stream_is_counted_and_the_app_gets_only_what_it_asked_for(endpoints, asked):
    parts = [OPENING, b": keep alive\n\n", chunk({"content": "é"}), END[0], COUNTS, END[1]]
    endpoints.script = [Stream(parts)]
    it = ask(chat(stream=True, **({"stream_options": {"include_usage": True}} if asked else {})))
    assert it.reply.content == b"".join(part for part in parts if asked or part != COUNTS)
    assert endpoints.bodies[0]["stream_options"] == {"include_usage": True}
    assert (it.calls[0].text, it.calls[0].cost_usd) == ("é", pytest.approx(PRICE))


def test_a_stream_reaches_the_app_before_it_ends(endpoints):
    heard = threading.Event()
    endpoints.script = [Stream([chunk({"content": "a"}), lambda: asyncio.to_thread(heard.wait, 20), COUNTS, *END])]

    async def read(http):
        async with http.stream("POST", "chat/completions", json=chat(stream=True)[1]) as response:
            return [(heard.set(), part)[1] async for part in response.aiter_bytes()]

    assert ask(read).reply[0] == chunk({"content": "a"})


def test_failures_before_any_content_are_tried_again_unseen(endpoints):
    failing = sse({"error": {"message": "The server had an error", "type": "server_error"}})
    endpoints.script = [
        refusal(429, "Slow down"),
        refusal(503, "Down"),
        Stream([OPENING, failing]),
        Stream([OPENING, DROP]),
    ]
    it = ask(chat(stream=True))
    assert it.reply.text.count('"role"') == 1 and "error" not in it.reply.text
    assert (len(endpoints.seen), it.session.outages, it.calls[-1].text) == (5, {}, "tree")


def test_a_stream_that_breaks_midway_is_the_providers_and_is_not_free(endpoints):
    endpoints.script = [Stream([OPENING, chunk({"content": "half"}), lambda: asyncio.sleep(0.05), DROP])]
    it = ask(chat(stream=True))
    assert "half" in it.reply.text and '"error"' in it.reply.text
    assert with_calls(Answer("half"), it.session).fault == "provider"
    assert len(endpoints.seen) == 1 and it.calls[0].cost_usd > 0


def test_a_bad_request_is_the_apps_to_handle(endpoints):
    endpoints.script = [refusal(400, f"Too long for {OPENAI_KEY}", code="context_length_exceeded")]
    it = ask(chat())
    assert (it.reply.status_code, it.reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert not it.session.outages and OPENAI_KEY not in it.reply.text + it.calls[0].error


@pytest.mark.parametrize(
    ("status", "fields", "problem", "fix"),
    [(429, {"code": "insufficient_quota"}, Outage, "Add credit"), (401, {}, BadInput, "OPENAI_API_KEY")],
)
def test_trouble_with_the_account_stops_the_run(endpoints, status, fields, problem, fix):
    endpoints.script = [refusal(status, "No.", **fields)]
    with pytest.raises(problem, match=fix):
        ask(chat())


def test_the_budget_stops_a_call_before_it_is_sent(endpoints):
    with pytest.raises(BudgetSpent):
        ask(chat(max_tokens=16_000), budget=0.001)
    assert not endpoints.seen


def test_what_cannot_be_priced_works_and_is_never_free(endpoints):
    endpoints.script = [completion(usage=CHAT_USAGE), completion("a word of its own"), web.json_response({"data": []})]
    it = ask(chat(model="in-house"), chat(), ("images/generations", {"prompt": "oak"}), lambda http: http.get("models"))
    assert [one.status_code for one in it.replies] == [200] * 4
    assert [call.cost_usd for call in it.calls] == [None] * 3
    assert with_calls(Answer("t"), it.session).status == "ok"
    assert all(words in it.notes for words in ("no known price", "no token counts", "an image"))


def test_at_a_remote_service_what_has_no_price_is_held_to_the_budget(endpoints):
    def spent(request, answer, **options):
        endpoints.script = [answer]
        it = ask(request, **{"remote": True} | options)
        assert it.calls[-1].cost_usd is None or it.calls[0].cost_usd is None
        return it.spent

    unpriced, images = chat(model="in-house"), ("images/generations", {"prompt": "oak", "n": 2})
    assert spent(unpriced, completion(usage=CHAT_USAGE)) == pytest.approx((1000 * 5 + 100 * 25) / 1e6)
    assert spent(images, web.json_response({"data": []})) == 0.5
    drawn = {"output": [{"type": "image_generation_call"}], "usage": {"input_tokens": 0, "output_tokens": 0}}
    assert spent(("responses", {"model": "gpt-5", "input": "oak"}), web.json_response(drawn)) == 0.25
    assert spent(unpriced, completion(usage=CHAT_USAGE), remote=False) == 0
    endpoints.seen.clear()
    with pytest.raises(BudgetSpent, match="in-house has no known price"):
        ask(chat(model="in-house", max_tokens=50_000), budget=1, remote=True)
    with pytest.raises(BudgetSpent):
        ask(images, budget=0.4, remote=True)
    assert ask(("batches", {"input_file_id": "f"})).reply.status_code == 403 and not endpoints.seen


def test_an_endpoint_that_refuses_both_names_of_the_limit_is_not_asked_for_ever(endpoints):
    names = ("max_tokens", "max_completion_tokens") * 3
    endpoints.script = [refusal(400, f"Unsupported parameter: '{name}'.") for name in names]
    assert ask(chat(max_tokens=50), model="openai:gpt-5").reply.status_code == 400 and len(endpoints.seen) == 3


def test_embeddings_are_priced_and_never_overridden(endpoints):
    it = ask(("embeddings", {"model": "text-embedding-3-small", "input": ["oak"]}), model="claude-haiku-4-5")
    assert it.reply.json()["model"] == "text-embedding-3-small"
    assert it.calls[0].cost_usd == pytest.approx(1000 * 0.02 / 1e6)
    assert seen_messages(Answer("tree", calls=tuple(it.calls))) == []  # A judge must not take it for the conversation.


@pytest.mark.parametrize(("most", "status"), [(1, "ok"), (100, "truncated")])
def test_a_cut_off_loses_the_trial_unless_one_token_was_the_point(endpoints, most, status):
    endpoints.script = [completion("length", usage=CHAT_USAGE)]
    assert with_calls(Answer("t"), ask(chat(max_tokens=most)).session).status == status


def test_an_override_within_the_provider_changes_nothing_else(endpoints):
    asked = {"model": "gpt-4o-mini", "input": "oak", "reasoning": {"summary": "auto"}, "include": ["x"]}
    it = ask(chat(seed=3, logprobs=True), ("responses", asked), model="openai:gpt-5", effort="low", max_tokens=99)
    assert endpoints.bodies == [
        BODY | {"model": "gpt-5", "seed": 3, "logprobs": True, "reasoning_effort": "low", "max_completion_tokens": 99},
        asked | {"model": "gpt-5", "reasoning": {"summary": "auto", "effort": "low"}, "max_output_tokens": 99},
    ]
    assert [call.cost_usd for call in it.calls] == pytest.approx([(800 * 1.25 + 200 * 0.125 + 100 * 10) / 1e6] * 2)


def test_at_azure_an_override_picks_the_deployment(endpoints, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{endpoints.url}/azure")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", AZURE_KEY)
    asked = "openai/deployments/prod/chat/completions?api-version=1", BODY
    it = ask(asked, address="AZURE_OPENAI_ENDPOINT", model="openai:next")
    assert endpoints.seen[0].url == "/azure/openai/deployments/next/chat/completions?api-version=1"
    assert it.calls[0].cost_usd == pytest.approx(PRICE)


def test_what_the_new_model_refuses_is_adapted_once_and_reported(endpoints):
    endpoints.script = [
        refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", param="max_tokens"),
        refusal(400, "Unsupported value: 'temperature' does not support 0 with this model.", param="temperature"),
    ]
    it = ask(*[chat(temperature=0, max_tokens=50)] * 2, model="openai:gpt-5")
    assert endpoints.bodies[2:] == [BODY | {"model": "gpt-5", "max_completion_tokens": 50}] * 2
    assert it.notes.count("`temperature`, so that was left out") == 1


def test_the_apps_own_mistake_is_not_adapted(endpoints):
    endpoints.script = [refusal(400, "Unsupported value: 'temperature'.", param="temperature")]
    assert ask(chat(temperature=0)).reply.status_code == 400


def test_a_move_to_claude_keeps_images_thinking_and_the_wish_for_json(endpoints):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    endpoints.behave = lambda _: reply([thought, {"type": "tool_use", "id": "t", "name": "f", "input": {}}], "tool_use")
    image = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGg"}}],
    }
    used = {"role": "assistant", "tool_calls": [{"id": "t", "function": {"name": "f", "arguments": "{}"}}]}
    turns = [image, used, {"role": "tool", "tool_call_id": "t", "content": "4"}]
    second = chat(messages=turns, temperature=0.3, response_format={"type": "json_object"})
    it = ask(chat(messages=[image]), second, model="claude-opus-5-5")
    sent = endpoints.requests[1]
    assert sent["messages"][0]["content"][0]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": "iVBORw0KGg",
    }
    assert sent["messages"][1]["content"][0] == thought
    assert "temperature" not in sent and "JSON object" in json.dumps(sent["system"])
    assert it.reply.json()["choices"][0]["finish_reason"] == "tool_calls"


def test_a_request_that_cannot_move_stops_the_run_and_is_not_scored(endpoints):
    with pytest.raises(BadInput, match="`file_search`, which cannot be converted"):
        ask(("responses", {"model": "m", "input": "oak", "tools": [{"type": "file_search"}]}), model="claude-haiku-4-5")
    assert not endpoints.seen


@pytest.mark.parametrize("body", [{"model": "m"}, {"model": "m", "messages": [3]}, BODY | {"max_tokens": "x"}, []])
def test_a_malformed_request_gets_its_providers_own_answer(endpoints, body):
    endpoints.script = [refusal(400, "Malformed.")]
    assert ask(("chat/completions", body)).reply.json()["error"]["message"] == "Malformed."
