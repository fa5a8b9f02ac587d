import json
from dataclasses import replace

import pytest

from evalclimb.core.records import Answer, Case, Conversation, Transcript
from evalclimb.reports.views.case_data import trial_texts
from evalclimb.reports.views.cases.readable import fields_text, indented
from evalclimb.reports.views.turns import conversation, input_turns, played_turns
from support.calls import assistant, call, result, use, user
from support.sample_runs import make_result


def tools(turns):
    return [(turn.label, turn.style, turn.result) for turn in turns if turn.kind == "tool"]


def test_parallel_calls_get_their_results_by_id():
    uses = [use("1", "a"), use("2", "b"), use("3", "c")]
    results = [result("2", "no") | {"is_error": True}, result("1", "yes"), result("9", "stray")]
    turns = conversation([call([user("Go")], uses), call([user("Go"), assistant(uses), user(results)], "Done")])
    unknown = ("Result of an unknown call", "done", "stray")
    assert tools(turns) == [("a", "done", "yes"), ("b", "failed", "no"), ("c", "missing", ""), unknown]


def test_a_reused_id_goes_to_the_latest_call():
    first, second = [use("0", "a")], [use("0", "b")]
    again = [user("Go"), assistant(first), user("Try another")]
    calls = [
        call(again[:1], first),
        call(again, second),
        call([*again, assistant(second), user([result("0", "x")])], ""),
    ]
    assert tools(conversation(calls)) == [("a", "missing", ""), ("b", "done", "x")]


def test_a_providers_own_tool_has_its_result_in_the_reply():
    error = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    reply = [use("s", "web_search") | {"type": "server_tool_use"}]
    reply.append({"type": "web_search_tool_result", "tool_use_id": "s", "content": error})
    ((name, style, text),) = tools(conversation([call([user("Go")], reply)]))
    assert (name, style) == ("web_search", "failed") and "max_uses_exceeded" in text


def test_an_input_in_openais_format_pairs_its_calls_too():
    asked = {"id": "7", "function": {"name": "track", "arguments": '{"order": 1}'}}
    given = [{"role": "assistant", "content": None, "tool_calls": [asked]}]
    given.append({"role": "tool", "tool_call_id": "7", "content": "in Leeds"})
    assert input_turns(given) == [("tool", "track", '{"order": 1}', "done", "in Leeds", "")]


def test_a_simulated_users_conversation_gets_results_from_the_apps_calls():
    uses = [use("1", "find", order=1), use("2", "find", order=2)]
    answered = [user("Hi"), assistant(uses), user([result("1", "one"), result("2", "two")])]
    seen = conversation([call([user("Hi")], uses), call(answered, "Both")])
    made = [{"name": "find", "input": {"order": n}} for n in (2, 1, 3)]
    held = Conversation((user("Hi"), {"role": "assistant", "content": "Both", "tool_calls": made}), "satisfied")
    turns = played_turns({"scenario": "Ask."}, held, seen)
    assert [turn.kind for turn in turns] == ["aside", "user", "tool", "tool", "tool", "reply", "aside"]
    assert tools(turns) == [("find", "done", "two"), ("find", "done", "one"), ("find", "", "")]


def test_a_subagent_reminders_and_inline_thinking_are_set_apart():
    asked = [user([{"type": "text", "text": text} for text in ("<system-reminder>Be good</system-reminder>", "Go")])]
    task = [use("t", "Task")]
    calls = [call(asked, task), call([user("Look")], "<think>Hm</think>Found")]
    calls.append(call([*asked, assistant(task), user([result("t", "Found")])], "Done"))
    turns = [turn for turn in conversation(calls) if turn.label != "Settings"]
    labels = ["Reminder", "User", "Task", "Conversation 2", "User", "Thinking", "Assistant"]
    assert [turn.label for turn in turns] == [*labels, "Conversation 1, continued", "Assistant"]
    assert (turns[2].result, turns[5].style, turns[6].text) == ("Found", "folded", "Found")


def test_json_is_laid_out_and_keeps_every_token_as_written():
    text = '{"price": 1.10, "id": 123456789012345678901, "a": {}, "a": [1, "]"], "b": [{"c": "x,{\\"y\\": \\u00e9"}]}'
    shown = indented(text)
    assert shown.splitlines()[:5] == [
        "{",
        '  "price": 1.10,',
        '  "id": 123456789012345678901,',
        '  "a": {},',
        '  "a": [1, "]"],',
    ]
    assert "".join(shown.split()) == "".join(text.split()) and json.loads(shown) == json.loads(text)
    assert fields_text({"code": "a\nb", "n": "1", "m": 1}) == 'code:\n  a\n  b\nn: "1"\nm: 1'


@pytest.mark.parametrize("text", ["[1] " + "is a note " * 9, '{"short": 1}', "{" * 99, ""])
def test_other_text_is_left_alone(text):
    assert indented(text) is text


def test_a_row_has_the_tool_calls_of_a_blank_answer_and_the_judges_own_words():
    trial = replace(make_result(Case(id="a", input="in"), 0.0), metrics={"cites": 0, "kind": 1})
    reasons = {"kind": "Holds: It is kind. (Yes.)", "cites": "Fails: It cites (by name) a source. (None is named.)"}
    answer = Answer("", tool_calls=({"name": "look", "input": {"q": 1}},))
    shown, _, reason, searched = trial_texts(Transcript(trial, answer, "whole", (), (), reasons))
    assert (shown, reason) == ('look({"q": 1})', "None is named.")
    assert "whole" in searched and "It is kind" in searched
