"""Messages to Chat Completions and back."""

import pytest

from evalclimb.core.errors import CallFailed, TryAgain
from evalclimb.providers.openai.replies import Chunks, from_completion
from evalclimb.providers.openai.requests import to_chat
from evalclimb.providers.prices import Prices, usage_of
from evalclimb.providers.structured import strict_object
from support.calls import assistant, result, use, user
from support.media import b64, media_block, pdf, picture

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q":"é"}'}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 7}


def chat(*messages, **fields):
    return to_chat({"model": "m", "max_tokens": 9, "messages": list(messages), **fields})


def message(said, finish="stop", usage=USAGE):
    return from_completion({"model": "m", "choices": [{"message": said, "finish_reason": finish}], "usage": usage})


def test_a_tool_loop_keeps_thinking_errors_and_images():
    signed = CALL | {"extra_content": {"google": {"thought_signature": "s"}}}
    said = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [signed]}
    first = message(said)
    failed = result("c1", [{"type": "text", "text": "Gone."}, media_block(picture())]) | {"is_error": True}
    _, back, tool, shown = chat(user("Find it."), assistant(first["content"]), user([failed]))["messages"]
    assert first["stop_reason"] == "tool_use" and back == said
    assert tool["tool_call_id"] == "c1" and tool["content"].startswith("Error: Gone.")
    assert shown == user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64(picture())}"}}])


def test_claudes_own_thinking_is_not_sent():
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}, use("c1", "find", q="é")]
    assert chat(assistant(blocks))["messages"] == [{"role": "assistant", "content": "", "tool_calls": [CALL]}]


def test_a_late_system_message_joins_the_users_turn():
    sent = chat(user("Hi"), {"role": "system", "content": "Be brief."}, assistant("Yes"))
    assert sent["messages"] == [user("Hi\n\nBe brief."), assistant("Yes")]


def test_a_malformed_request_is_the_apps_fault():
    with pytest.raises(CallFailed) as failure:
        chat(user([{"type": "tool_result"}]))
    assert failure.value.fault == "app"


def test_settings_get_their_other_names():
    system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in "ab"]
    fields = {"output_config": {"effort": "low"}, "stop_sequences": ["."], "seed": 1, "metadata": {"user_id": "u"}}
    assert chat(system=system, **fields) == {
        "model": "m",
        "max_tokens": 9,
        "messages": [{"role": "system", "content": "a\n\nb"}],
        "reasoning_effort": "low",
        "stop": ["."],
        "seed": 1,
    }
    assert chat(thinking={"type": "disabled"})["reasoning_effort"] == "none"
    forced = chat(tools=[{"name": "f"}], tool_choice={"type": "any", "disable_parallel_tool_use": True})
    assert (forced["tool_choice"], forced["parallel_tool_calls"]) == ("required", False)


def test_a_schema_is_strict_only_where_openai_can_enforce_it():
    closed = strict_object(properties={"type": "string"})
    optional = strict_object(rows={"type": "array", "items": closed | {"required": []}})
    for schema, strict in (closed, True), (optional, False):
        sent = chat(output_config={"format": {"schema": schema}})["response_format"]["json_schema"]
        assert (sent["schema"], sent["strict"]) == (schema, strict)


def test_a_pdf_is_sent_and_what_cannot_be_is_not_the_apps_fault():
    (part,) = chat(user([media_block(pdf(), "application/pdf")]))["messages"][0]["content"]
    assert part["file"]["file_data"].startswith("data:application/pdf;base64,JVBER")
    with pytest.raises(CallFailed) as failure:
        chat(user([{"type": "document", "source": {"type": "file", "file_id": "f"}}]))
    assert failure.value.fault == "provider"


@pytest.mark.parametrize(
    ("said", "finish", "stop_reason"),
    [
        ({"content": "a"}, "length", "max_tokens"),
        ({"content": None, "tool_calls": [CALL]}, "length", "max_tokens"),
        ({"content": None}, "content_filter", "refusal"),
        ({"content": None, "refusal": "No."}, "stop", "refusal"),
        ({"content": [{"type": "text", "text": "a"}]}, "eos", "end_turn"),
    ],
)
def test_stop_reasons(said, finish, stop_reason):
    assert message(said, finish)["stop_reason"] == stop_reason


@pytest.mark.parametrize("finish", [None, "error"])
def test_a_reply_that_did_not_end_is_no_answer(finish):
    with pytest.raises(TryAgain):
        message({"content": "half"}, finish)


def test_broken_arguments_reach_the_tool_as_such():
    broken = CALL | {"function": {"name": "find", "arguments": '{"q":'}}
    assert message({"tool_calls": [broken]})["content"][0]["input"] == {"invalid_json": '{"q":'}


def test_tokens_are_counted_apart_and_missing_ones_are_unknown():
    counts = USAGE | {"total_tokens": 150, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10}}
    usage = usage_of(message({"content": "a"}, usage=counts))
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (
        30,
        50,
        60,
        10,
    )
    assert Prices({}).actual("openai:gpt-5", message({"content": "a"}, usage=None)) is None


def test_chunks_add_up_to_the_whole_reply():
    chunks, halves = Chunks(), [CALL | {"function": {"name": "find", "arguments": '{"q"'}}]
    halves.append({"function": {"arguments": ':"é"}'}})
    deltas = [{"reasoning": "Hm."}, {"content": "a"}, {"content": "b"}]
    for delta in [*deltas, *({"tool_calls": [half | {"index": 0}]} for half in halves)]:
        chunks.add({"model": "m", "choices": [{"index": 0, "delta": delta}]})
    chunks.add({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
    chunks.add({"choices": [], "usage": USAGE})
    whole = message({"content": "ab", "reasoning": "Hm.", "tool_calls": [CALL]})
    assert from_completion(chunks.completion()) | {"id": ""} == whole | {"id": ""}
