"""A logged reply that calls tools, as each provider and framework writes it."""

import json

import pytest

from evalclimb.core.settings.cases import Source
from evalclimb.datasets.importers import Importer
from evalclimb.datasets.importers.calls import logged_calls
from evalclimb.datasets.redaction.redact import Redactor
from evalclimb.datasets.sampling import Reservoir

ARGS = {"order": 7}
CALL = {"name": "find", "input": ARGS}
USE = {"type": "tool_use", "id": "1", **CALL}
FUNCTION = {"name": "find", "arguments": json.dumps(ARGS)}
CHAT = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": FUNCTION}]}
ASKED = {"role": "user", "content": "Where is order 7?"}
RESULT = {"role": "tool", "content": json.dumps({"tool_calls": [{"name": "data, and no call"}]})}
DIALECTS = {
    "Messages": {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "One moment."}, USE]},
    "bare blocks": [USE],
    "Chat Completions": {"choices": [{"message": CHAT}, {"message": CHAT}]},
    "older Chat Completions": {"role": "assistant", "content": "Looking.", "function_call": FUNCTION},
    "Responses": {"object": "response", "output": [{"type": "reasoning"}, {"type": "function_call", **FUNCTION}]},
    "Gemini": {
        "candidates": [{"content": {"role": "model", "parts": [{"functionCall": {"name": "find", "args": ARGS}}]}}]
    },
    "Converse": {"output": {"message": {"role": "assistant", "content": [{"toolUse": CALL}]}}},
    "LangChain": {"generations": [[{"message": {"kwargs": {"content": [USE], "tool_calls": [CALL]}}}]]},
    "LangGraph": {"messages": [ASKED, CHAT, RESULT, ASKED, CHAT, RESULT, {"role": "assistant", "content": "Sent."}]},
    "Vercel": [{"type": "tool-call", "toolCallId": "1", "toolName": "find", "args": ARGS}],
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("held", [lambda value: value, json.dumps])
def test_each_call_is_read_once(dialect, held):
    assert logged_calls(held(DIALECTS[dialect])) == [CALL]


@pytest.mark.parametrize("reply", [None, "find", 7, [], {"name": "Ann", "input": {}}, {"choices": []}, [["a"]]])
def test_an_answer_is_no_call(reply):
    assert logged_calls(reply) == []


def imported(folder, *pairs):
    rows = [json.dumps({"request": {"model": "m", "messages": sent}, "response": got}) for sent, got in pairs]
    (folder / "log.jsonl").write_text("\n".join(rows))
    return list(Importer(Source(path="log.jsonl"), folder))


@pytest.mark.parametrize("order", [1, -1])
def test_the_steps_of_one_turn_give_its_calls_once_and_its_last_answer(tmp_path, order):
    steps = [([ASKED], CHAT), ([ASKED, CHAT, RESULT], CHAT), ([ASKED, CHAT, RESULT, CHAT, RESULT], "Sent.")]
    reservoir = Reservoir(5)
    for one in imported(tmp_path, *steps[::order]):
        reservoir.add(one)
    [entry] = reservoir.entries()
    assert (entry.candidate.called, entry.candidate.suggested) == ((CALL, CALL), "Sent.")


def test_private_values_in_a_call_are_replaced(tmp_path):
    asked = {"role": "user", "content": "I am jo@gmail.com"}
    found = imported(tmp_path, ([asked], [USE | {"input": {"to": "jo@gmail.com", "cc": "al@gmail.com"}}]))
    [one] = Redactor().cases(found)
    assert (one.input, one.called[0]["input"]) == ("I am [EMAIL_1]", {"to": "[EMAIL_1]", "cc": "[EMAIL_2]"})
