"""A program's calls to Claude, through the loopback endpoint."""

import asyncio
import json

import pytest

from evalclimb.core.errors import BadInput, BudgetSpent, CallFailed
from support.apps import Scripted, answers, make_eval, outputs, tool_use
from support.provider import KEY, reply, user_of

APP = {"python": "app.py:run"}
SDK = """
    import anthropic, json, os
    client = anthropic.Anthropic()
    def run(text):
        request = {"model": "claude-opus-5", "max_tokens": 50, "messages": [{"role": "user", "content": text}]}
        if text == "stream":
            with client.messages.stream(**request) as stream:
                return ["".join(stream.text_stream), stream.get_final_message().to_dict()]
        if text == "environment":
            return dict(os.environ)
        try:
            return client.messages.create(**request).content[0].text
        except anthropic.APIStatusError as error:
            return f"fallback after {error.status_code}"
"""
PLAIN = """
    import json, os, urllib.error, urllib.request
    def run(given):
        url = given.get("url", os.environ["ANTHROPIC_BASE_URL"])
        body = given.get("body", '{"model": "m", "max_tokens": 1, "messages": []}').encode()
        try:
            return [url, urllib.request.urlopen(url + given.get("path", "/v1/messages"), body).status]
        except urllib.error.HTTPError as error:
            return [url, error.code]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sdk")


@pytest.fixture
def eval(folder):
    return make_eval(folder, APP | {"override": {"model": "claude-haiku-5-5", "effort": "low"}}, {"app.py": SDK})


@pytest.mark.slow
def test_a_client_made_at_import_is_overridden_and_each_call_goes_to_its_own_trial(eval):
    texts, everyone = [f"text {n}" for n in range(12)], asyncio.Barrier(6)

    async def behave(request):
        await everyone.wait()  # Only a pool that grows gets past this.
        return user_of(request).upper()

    models = [Scripted(behave) for _ in texts]
    assert outputs(eval, texts, models, together=True) == [text.upper() for text in texts]
    assert [[user_of(request) for request in model.requests] for model in models] == [[text] for text in texts]
    request = models[0].requests[0]
    assert (request["model"], request["output_config"]) == ("claude-haiku-5-5", {"effort": "low"})


@pytest.mark.slow
def test_a_stream_rebuilds_the_whole_reply(eval):
    content = [
        {"type": "thinking", "thinking": "hmm", "signature": "signed"},
        {"type": "text", "text": "line\n\ndata: é\u2028"},
        tool_use("order", id={"n": [2**70]}),
    ]
    [answer] = answers(eval, ["stream"], Scripted(lambda _: reply(content, "tool_use", output_tokens=31)))
    text, message = json.loads(answer.output)
    assert text == content[1]["text"]
    assert [
        {key: block[key] for key in sent} for block, sent in zip(message["content"], content, strict=True)
    ] == content
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("tool_use", 31)
    assert answer.tool_calls == ({"name": "order", "input": {"id": {"n": [2**70]}}},)


@pytest.mark.slow
def test_failures_are_blamed_on_the_right_side_even_when_the_app_hides_them(eval):
    def behave(request):
        if user_of(request) == "cut":
            return reply("half", "max_tokens")
        raise CallFailed("down") if user_of(request) == "down" else CallFailed("bad", "app", 400)

    model = Scripted(behave)
    down, bad, cut = answers(eval, ["down", "bad", "cut"], model)
    assert (down.status, down.fault, down.error) == ("error", "provider", "down")
    assert (bad.status, bad.output) == ("ok", "fallback after 400")
    assert (cut.status, cut.fault) == ("truncated", "app")
    assert len(model.requests) == 3


@pytest.mark.slow
def test_a_problem_stops_the_run(eval):
    def behave(request):
        raise BudgetSpent("no money")

    with pytest.raises(BudgetSpent):
        answers(eval, ["x"], Scripted(behave))


@pytest.mark.slow
def test_the_app_never_gets_the_key(folder, monkeypatch):
    monkeypatch.setenv("COPY_OF_IT", f"Bearer {KEY}")
    [output] = outputs(make_eval(folder, APP, {"app.py": SDK}), ["environment"])
    assert KEY not in output and "[key]" not in output and "ANTHROPIC_API_KEY" in output


@pytest.mark.slow
def test_an_override_that_reaches_no_call_is_refused(eval):
    with pytest.raises(BadInput, match="none of its calls"):
        answers(eval, ["environment"])


def test_the_endpoint_is_open_to_one_trial_and_to_the_api_alone(tmp_path):
    source = (
        PLAIN
        + f"""
    first, before = run, {str(tmp_path / "before")!r}
    def run(given):
        if given.get("stale"):
            given["url"] = open(before).read()
        open(before, "w").write(os.environ["ANTHROPIC_BASE_URL"])
        return first(given)
    """
    )
    eval, model = make_eval(tmp_path / "eval", APP | {"warm": False}, {"app.py": source}), Scripted()
    local = '{"model": "local:x", "max_tokens": 1, "messages": []}'
    inputs = [{}, {"stale": True}, {"path": "/health"}, {"body": "[1"}, {"body": '{"model": 3}'}, {"body": local}]
    assert [json.loads(output)[1] for output in outputs(eval, inputs, model)] == [200, 401, 404, 400, 400, 400]
    assert len(model.requests) == 1
