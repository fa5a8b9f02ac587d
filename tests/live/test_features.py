"""Each feature of the Messages API that evalclimb relies on, at each real service."""

import json
from io import BytesIO

import pytest
from PIL import Image

from evalclimb.core.errors import CallFailed, Problem
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers import has_prefix
from evalclimb.providers.capabilities import efforts
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder
from evalclimb.providers.requests import apply
from evalclimb.providers.streams import STREAM_ABOVE
from evalclimb.providers.structured import strict_object
from support.calls import assistant, result, user
from support.media import media_block

pytestmark = pytest.mark.live
PING = "Reply with the word pong, and nothing else."


def test_a_reply_has_its_text_and_its_tokens(live):
    call = live.ask(PING)
    assert "pong" in call.text.lower() and call.status == "ok"
    assert call.usage.input_tokens > 0 and call.usage.output_tokens > 0
    assert call.cost_usd == live.gateway.prices.cost(live.model, call.usage)


def test_a_long_reply_is_streamed(live):
    call = live.ask(PING, max_tokens=STREAM_ABOVE + 1)
    assert "pong" in call.text.lower() and call.usage.output_tokens > 0


def test_a_cut_off_reply_is_known_as_one(live):
    assert live.ask("Count from 1 to 500.", max_tokens=32).status == "truncated"


def test_a_schema_is_kept(live):
    schema = strict_object(queue={"type": "string", "enum": ["shipping", "billing"]})
    call = live.ask("Where is my parcel?", output_config={"format": {"type": "json_schema", "schema": schema}})
    assert json.loads(call.text) == {"queue": "shipping"}


def test_a_tool_is_called_and_its_result_is_read(live):
    schema = strict_object(name={"type": "string"})
    tools = [{"name": "locker", "description": "Gives a person's locker code.", "input_schema": schema, "strict": True}]
    first = live.ask(question := "What is Ada's locker code?", tools=tools, cache_control={"type": "ephemeral"})
    (use,) = (block for block in first.response["content"] if block["type"] == "tool_use")
    messages = [user(question), assistant(first.response["content"]), user([result(use["id"], "4417")])]
    assert "4417" in live.ask("", tools=tools, messages=messages).text


def test_an_image_is_seen(live):
    Image.new("RGB", (200, 200), "red").save(file := BytesIO(), "PNG")
    call = live.ask([media_block(file.getvalue()), {"type": "text", "text": "Name the colour in one word."}])
    assert "red" in call.text.lower()


def test_each_effort_is_taken(live):
    if not efforts(live.model):
        pytest.skip("it takes no effort")
    for effort in efforts(live.model):
        assert "pong" in live.ask(PING, **apply(ApiSettings(effort=effort, max_tokens=4096), {})).text.lower()


def test_a_model_that_does_not_exist_is_not_the_apps_fault(live):
    prefix = f"{live.model.partition(':')[0]}:" if has_prefix(live.model) else ""
    gateway = Gateway(EvalSettings.model_construct(), None)  # Its refusal may stop all of a gateway's later calls.
    request = {"model": f"{prefix}claude-no-such-model", "max_tokens": 16, "messages": [user(PING)]}
    with pytest.raises((Problem, CallFailed)) as failure:
        live.run(Recorder(gateway).send(request))
    live.run(gateway.close())
    assert getattr(failure.value, "fault", "provider") == "provider"
