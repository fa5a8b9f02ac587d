"""What the simulated user is shown, how it fails, and what the settings refuse."""

import asyncio
import json
from dataclasses import replace

import pytest

from evalclimb import Answer, BadInput, Case, Eval, load_eval
from evalclimb.apps import app_notes, read_variant
from evalclimb.apps.conversation.replies import visible_text
from evalclimb.apps.conversation.slips import recites
from evalclimb.climb.pasting import PasteFinder
from evalclimb.climb.proposers.library import CaseFile, case_text
from evalclimb.core.errors import UserOutage
from evalclimb.core.records import Conversation, Transcript, Trial
from evalclimb.core.settings.cases import Source
from evalclimb.datasets.importers import Importer
from evalclimb.graders.programs.grades import trial_data
from evalclimb.stats.health import require_scores
from evalclimb.tasks.offline.check import check
from evalclimb.tasks.runtime.forecast import forecast
from support.apps import Scripted, make_eval
from support.evals import MODEL
from support.grading import grader_for
from support.provider import Error, reply, user_of
from support.stories.conversations import USER, Trials, is_user, move, quoted, said, says, scenarios

LONG = "You bought a green tent in May, it leaks at the seams, and you want a new one sent to your office by Friday."
APP = {"model": MODEL, "system_prompt": "prompt.md"}


def played(folder, provider, user, **settings):
    thinks = reply([{"type": "thinking", "thinking": "PONDER", "signature": ""}, {"type": "text", "text": "Hello."}])
    provider.behave = lambda request: user(request) if is_user(request) else thinks
    cases = [{"input": {"scenario": LONG, "account": "ACCOUNT"}, "expected": "GOLDEN", "why_hard": "HARD"}]
    trials = Trials(make_eval(folder, APP, cases=cases, simulated_user=settings))
    return trials.run()[0], trials.kept


def test_it_sees_the_scenario_and_the_replies_and_nothing_else(tmp_path, provider):
    def user(request):
        return move("Bye", "gave_up") if quoted(request, "assistant") else move("Hi")

    answer, calls = played(tmp_path, provider, user, instructions="Be curt.")
    assert (answer.status, answer.conversation.ended, said(answer, "user")) == ("ok", "gave_up", ["Hi"])
    shown = [quoted(calls[1].request, name) for name in ("instructions", "scenario", "you", "assistant")]
    assert shown == [["Be curt."], [LONG], ["Hi"], ["Hello."]]
    assert not any(word in json.dumps(calls[1].request) for word in ("GOLDEN", "PONDER", "HARD", "ACCOUNT", "Route"))
    assert [call.request["messages"] for call in answer.calls] == [[{"role": "user", "content": "Hi"}]]
    assert answer.conversation.user_usd == sum(call.cost_usd for call in calls) > 0


async def _hang(request):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("user", "why"),
    [
        (lambda _: Error(500), "planted"),
        (lambda _: Error(400), "planted"),
        (lambda _: reply("No.", "refusal"), "refused"),
        (lambda _: reply('{"remaining": "', "max_tokens"), "cut off"),
        (lambda _: "", "empty"),
        (lambda _: '{"remaining": "broken', "not the JSON"),
        (lambda _: move(status="satisfied"), "before its first message"),
        (lambda _: move(f"My brief: {LONG.upper()}"), "word for word"),
        (lambda _: move(LONG.replace("You", "I").replace("you want", "I'd want").replace("your", "my")), "for word"),
        (lambda _: "I'm sorry, but I can't role-play this customer.", "not the JSON"),
        (_hang, "no message within"),
    ],
)
def test_its_failures_are_not_the_apps(tmp_path, provider, user, why):
    answer, calls = played(tmp_path, provider, user, timeout=0.2 if user is _hang else 60)
    assert (answer.status, answer.fault, answer.conversation.ended) == ("error", "provider", "user_failed")
    assert why in answer.error and calls and not answer.calls


def test_an_unusable_reply_is_asked_for_again_and_plain_text_is_a_message(tmp_path, provider):
    answer, calls = played(tmp_path, provider, lambda x: "Hi" if "last try" in user_of(x) else "", max_turns=1)
    assert (said(answer, "user"), len(calls), answer.conversation.ended) == (["Hi"], 2, "max_turns")


@pytest.mark.parametrize("user", [lambda scenario, messages: 1 / 0, says(" "), says(7), says()])
def test_a_function_that_fails_as_the_user_scores_nothing(tmp_path, user):
    eval = Eval(cases=scenarios(), app=str, grader="exact", simulated_user=user, folder=tmp_path)
    (answer,) = Trials(load_eval(eval)).run()
    assert (answer.fault, answer.conversation.ended) == ("provider", "user_failed")


_USE = {"type": "tool_use", "name": "x", "input": {}}
_BLOCKS = [{"type": "thinking", "thinking": "x"}, {"type": "text", "text": "Hi"}, _USE]


@pytest.mark.parametrize(
    "output",
    [
        "<think>x</think> Hi",
        {"reply": "Hi", "tool_calls": [_USE], "state": {}},
        _BLOCKS,
        {"role": "assistant", "content": _BLOCKS},
        [{"role": "tool", "content": "x"}, {"role": "assistant", "content": "Hi"}],
        {"choices": [{"message": {"role": "assistant", "content": "Hi", "reasoning_content": "x"}}]},
    ],
)
def test_only_the_text_of_a_reply_is_shown(output):
    assert visible_text(output if isinstance(output, str) else json.dumps(output)) == "Hi"


def test_json_with_no_text_is_shown_without_its_private_parts():
    assert visible_text('{"total": 3, "state": 1}') == '{"total": 3}' and visible_text("[1, 2]") == "[1, 2]"


def test_each_setting_that_shapes_the_user_makes_another_variant(tmp_path, monkeypatch):
    def variant(user):
        return read_variant(make_eval(tmp_path, APP, cases=scenarios(), simulated_user=user)).id

    users = [None, {}, MODEL, {"max_turns": 3}, {"instructions": "Shout."}, {"effort": "low"}]
    ids = list(map(variant, users))
    assert len(set(ids)) == len(users) and variant({"model": USER, "timeout": 5}) == ids[1]
    assert read_variant(make_eval(tmp_path, APP)).id == ids[0]
    monkeypatch.setattr("evalclimb.apps.conversation.user._prompt", lambda: "Another prompt.")
    assert variant({}) != ids[1]


_URL = "http://127.0.0.1:9/chat"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"batch": True}, "Remove `batch`"),
        ({"app": {"recorded": "o.csv"}}, "cannot answer"),
        ({"cases": [{"input": "text"}]}, "there is none"),
        ({"cases": [{"input": {"scenario": " "}}]}, "is empty"),
        ({"cases": scenarios(messages=[])}, "beside `scenario`"),
        ({"app": {"model": MODEL, "system_prompt": "leak.md"}}, "only the simulated user sees it"),
        ({"app": {"model": MODEL, "user_prompt": "prompt.md"}}, "no place for"),
        ({"app": {"http": {"url": _URL, "body": {"a": "{{scenario}}"}}}}, "only the simulated user sees it"),
        ({"app": {"http": {"url": _URL, "body": {"a": "{{session}}"}}}}, "would not send"),
        ({"app": {"http": {"url": _URL, "session": "id"}}}, "never sent back"),
        ({"simulated_user": None, "app": {"python": "a.py:f", "end_state": "a.py:g"}}, "is for conversations"),
        ({"simulated_user": {"version": "1"}}, "has no effect"),
    ],
)
def test_what_cannot_be_played_is_refused(tmp_path, settings, words):
    settings = {"app": APP, "cases": scenarios(), "simulated_user": {}} | settings
    with pytest.raises(BadInput, match=words):
        read_variant(make_eval(tmp_path, files={"leak.md": "{{scenario}}"}, **settings))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"simulated_user": says("a"), "dask": {"address": "tcp://127.0.0.1:9"}}, "the simulated user is a function"),
        ({"simulated_user": lambda scenario: ""}, "must take `scenario` and `messages`"),
    ],
)
def test_a_function_that_cannot_play_is_refused(tmp_path, settings, words):
    with pytest.raises(BadInput, match=words):
        read_variant(
            load_eval(Eval(cases=scenarios(), app={"model": MODEL}, grader="exact", folder=tmp_path, **settings))
        )


def test_scenarios_with_no_user_are_refused_only_where_nothing_reads_them(tmp_path):
    with pytest.raises(BadInput, match="Add `simulated_user"):
        read_variant(make_eval(tmp_path, APP, cases=scenarios()))
    read_variant(make_eval(tmp_path, APP, cases=scenarios(question="Why?")))
    read_variant(make_eval(tmp_path, APP, {"prompt.md": "Assess {{scenario}}."}, scenarios()))
    code = load_eval(Eval(cases=scenarios(), app=str, grader="exact", folder=tmp_path))
    assert read_variant(code) and any("no simulated user" in note for note in app_notes(code))


def test_the_default_model_is_at_the_apps_provider(tmp_path):
    eval = make_eval(tmp_path, {"model": "bedrock:us.anthropic.claude-sonnet-5"}, cases=scenarios(), simulated_user={})
    assert eval.settings.user_model == f"bedrock:us.anthropic.{USER}"


def test_check_forecasts_the_user_and_tries_its_model(tmp_path, provider):
    provider.behave = lambda request: '{"ready": true}'
    eval = make_eval(tmp_path, APP, cases=scenarios(4), simulated_user={})
    expected, result = forecast(eval, read_variant(eval), 4), check(eval, live=True)
    assert 0 < expected.user_usd < expected.usd and "simulated user's part" in result.estimate
    assert [one.status for one in result.checks if one.name == "live simulated user"] == ["pass"]
    assert "SECRET" not in json.dumps(provider.requests)


def test_graders_get_the_whole_conversation():
    case, call = Case(id="c", input={"scenario": LONG}, expected="Yes."), {"name": "refund", "input": {}}
    turns = [("user", "FIRST"), ("assistant", "SECOND"), ("user", "THIRD"), ("assistant", "LAST")]
    messages = [{"role": role, "content": text} for role, text in turns]
    messages[1]["tool_calls"] = [call]
    answer = Answer("LAST", tool_calls=(call,), conversation=Conversation(tuple(messages), "gave_up"))
    data = trial_data(case, answer)
    assert (data["conversation"], data["ended"]) == (messages, "gave_up")
    assert [one["text"] for one in data["transcript"]] == ["FIRST", "refund({})\n\nSECOND", "THIRD", "LAST"]

    judge = Scripted(lambda _: json.dumps({"claim_1": {"holds": True}, "better": "tie"}))
    for grader in {"type": "rubric", "claims": ["It refunds."]}, {"type": "pairwise"}:
        asyncio.run(grader_for(grader, [case]).grade(case, answer, judge))
    rubric, pairwise = map(user_of, judge.requests)
    assert all(word in rubric for word in (LONG, "did not see", "FIRST", "SECOND", "THIRD", "refund", "gave up"))
    assert "THIRD" in pairwise and pairwise.count("LAST") == 1 and "gave up" not in pairwise


def test_the_proposers_library_has_the_conversation_of_an_app_that_calls_no_model():
    case, said = Case(id="c", input={"scenario": LONG}), ({"role": "user", "content": "FIRST"},)
    answer = Answer("", conversation=Conversation(said, "app_failed"))
    trial = Trial("t", None, "c", "v", 0, False, "error", "app", None, None, None, 0, 0, 0, None, "It crashed.")
    text = case_text(CaseFile(case, [trial], {}, ""), [Transcript(trial, answer, "", (), ())])
    assert "the simulated user says\n\nFIRST" in text and "the app failed" in text


def test_a_patch_that_quotes_a_scenario_is_a_paste():
    finder = PasteFinder([Case(id="c", input={"scenario": LONG})], ["test"])
    assert finder.find([], [f"For example: {LONG}"]).case.id == "c"


def test_a_sheet_of_scenarios_is_a_source(tmp_path):
    (tmp_path / "s.csv").write_text("scenario,expected\nYou want a refund.,refund\n")
    (found,) = importer = Importer(Source(path="s.csv"), tmp_path)
    assert (found.input, found.origin) == ({"scenario": "You want a refund."}, "written")
    assert not importer.summary().skipped


def test_prose_from_a_model_that_writes_json_is_not_delivered(tmp_path, provider):
    answer, _ = played(tmp_path, provider, lambda x: "Das mache ich nicht." if quoted(x, "you") else move("Hi"))
    assert (said(answer, "user"), answer.conversation.ended) == (["Hi"], "user_failed")


def test_own_words_and_a_dictated_message_are_no_recital():
    assert not recites("The green tent I bought in May leaks at the seams. Can you send a new one by Friday?", LONG)
    for scenario in f"Paste this: {LONG}", f'Say "{LONG}"', json.dumps({"opening": LONG}):
        assert not recites(LONG, scenario)
    secret = (
        "You are Ann and you want one large thin crust pizza with ham, but will secretly accept a coupon if refused."
    )
    assert recites(secret.replace("You are", "I'm"), secret)


def test_a_turn_with_only_tool_calls_shows_nothing():
    assert visible_text(json.dumps({"reply": None, "tool_calls": [_USE]})) == ""


def test_an_outage_of_the_user_names_it_and_its_causes():
    trial = Trial("t", None, "c", "v", 0, False, "error", "provider", None, None, None, 0, 0, 0, None, None)
    with pytest.raises(UserOutage) as outage:
        require_scores([replace(trial, ended="user_failed", error=why) for why in ("DOWN", "DOWN", "CUT OFF")])
    assert outage.value.failing == "The simulated user"
    assert outage.value.detail.count("DOWN") == outage.value.detail.count("CUT OFF") == 1
