"""The model that proposes: its tools, its limits, what is cached, and where parallel proposals are aimed."""

import asyncio
import json

import pytest

from evalclimb.climb.proposers import ClaudeProposer, aimed, shown_to
from evalclimb.climb.proposers.claude import MOST_LOOKING_TURNS, MOST_MISTAKES
from evalclimb.climb.proposers.library import CaseFile, LibraryBuilder
from evalclimb.climb.proposers.looking import ToolError, look
from evalclimb.climb.proposers.triage import triage_requests
from evalclimb.core.errors import CallFailed, ProposalFailed
from evalclimb.core.evidence import Attempt, Evidence, Example, PastRound
from evalclimb.core.records import Answer, Call, Case, Transcript, Trial, Usage
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.capabilities import schema_rejection
from support.apps import Scripted
from support.proposers import NOTHING, PROPOSER, brief_of, failures, rewrite
from support.provider import reply

API = ApiSettings(model=PROPOSER, max_tokens=16_000)
PROMPT = "Route each message to its queue. " * 10
THOUGHT = {"type": "thinking", "thinking": "", "signature": "sig"}


def use(name, id="u", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def proposing(find, replace="x", file="prompt.md"):
    edits = [{"file": file, "find": find, "replace": replace}]
    return reply([use("propose", causes=[], rationale="Why.", edits=edits, settings=[])], "tool_use")


def example(number, expected="shipping", got="other", **more):
    attempt = Attempt(output=got, status="ok", score=0, reason="Wrong.")
    return Example(id=f"c{number}", input=f"Message {number}", expected=expected, score=0, attempts=[attempt], **more)


def with_a_tool(trials):
    for trial in trials:
        asked = {"system": PROMPT, "messages": [{"role": "user", "content": f"Message {trial.case_id}"}]}
        called = [use("stock", "t1", sku=trial.case_id)]
        result = {"type": "tool_result", "tool_use_id": "t1", "content": "x" * 30_000 + f" needle-{trial.case_id}."}
        turns = [{"role": "assistant", "content": called}, {"role": "user", "content": [result]}]
        said = [{"type": "text", "text": "other"}]
        calls = (
            Call(asked, {"content": called}, Usage(), 0, 0),
            Call(asked | {"messages": asked["messages"] + turns}, {"content": said}, Usage(), 0, 0),
        )
        yield Transcript(trial, Answer("other", calls=calls), "Wrong.", calls, ())


def evidence(tmp_path, count=200, **fields):
    builder = LibraryBuilder(with_a_tool)
    for name in [*(f"c{number}" for number in range(count)), "../odd id"]:
        trial = Trial(name, None, name, "v", 0, False, "ok", None, 0.0, None, 0, 0, 0, 0, None, None)
        builder.add_case(
            "train/failing", CaseFile(Case(id=name, input="Hi"), [trial], {"prompt.md": PROMPT}, "", "other")
        )
    builder.add_files("app", tmp_path / "evals", {"prompt.md": "Route. Be kind.", "../src/app.py": "x = 1"})
    given = {"round": 1, "goal": "quality", "aim": "Fix it.", "files": {"prompt.md": "Route. Be kind."}}
    given |= {"settings": {}, "grader": "", "train_cases": count, "train_score": 0, "noise": 0.1, "rounds": []}
    given |= {"failures": [example(number) for number in range(count)], "passes": [], "library": builder.build()}
    return Evidence(**given | fields)


def propose(given, *replies, api=API):
    """The last reply is repeated. Returns the proposal and the requests."""
    model = Scripted(lambda request: replies[min(len(request["messages"]) // 2, len(replies) - 1)])
    return asyncio.run(ClaudeProposer(api).propose(given, model)), model.requests


def results(request):
    return [block for block in request["messages"][-1]["content"] if block["type"] == "tool_result"]


def test_it_reads_what_the_brief_leaves_out_and_only_that_counts_as_shown(tmp_path):
    given = evidence(tmp_path)
    turn = [THOUGHT, use("search", "a", texts=["NEEDLE-c199."], folder="train"), use("read_file", "b", path="c198")]
    found, (first, second) = propose(given, reply(turn, "tool_use"), proposing("kind", "brief"))

    assert found.files == {"prompt.md": "Route. Be brief."}
    assert len(brief_of(first)) < 16_000
    assert second["messages"][:2] == [*first["messages"], {"role": "assistant", "content": turn}]
    assert second | {"messages": []} == first | {"messages": []}
    searched, read = (block["content"] for block in results(second))
    assert searched.startswith("1 of 201 files match.\ntrain/failing/c199.md at ")
    assert 'stock({"sku": "c198"})' in read and "(the text of prompt.md)" in read and "go on at offset 20000" in read
    in_brief = {case["id"] for case in failures(first)}
    assert set(shown_to(ClaudeProposer(API), given)) - in_brief == {"c198", "c199"} and len(in_brief) < 150
    assert "needle-c198" in look(given.library, "read_file", {"path": "c198", "offset": 20_000})
    assert not any(schema_rejection(tool["input_schema"], PROPOSER) for tool in first["tools"])


def test_files_are_listed_in_pages_and_read_by_either_name(tmp_path):
    library = evidence(tmp_path).library
    page = look(library, "list_files", {"folder": "train/failing/", "offset": 60})
    assert "\ntrain/failing/c60.md  input: Hi | got: other | score: 0\n" in page and page.endswith("at offset 120.")
    assert library.shown == {f"c{number}" for number in range(60, 120)}
    for path in ("app/src/app.py", "../src/app.py"):
        assert look(library, "read_file", {"path": path}) == "x = 1"
    assert [path for path in library if "odd" in path] == ["train/failing/..%2Fodd%20id.md"]


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("read_file", {"path": "../cases.jsonl"}, "no file"),
        ("read_file", {"path": "c1", "offset": -1}, "offset"),
        ("list_files", {"folder": "test"}, "Its folders: train, app"),
        ("search", {"texts": [" "]}, "at least one"),
        ("search", {}, "texts"),
        ("bash", {}, "no tool"),
    ],
)
def test_a_wrong_call_says_how_to_mend_it(tmp_path, tool, arguments, says):
    with pytest.raises(ToolError, match=says):
        look(evidence(tmp_path, 2).library, tool, arguments)


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (proposing("Be nice."), "occurs 0 times"),
        (proposing("e"), "occurs 2 times"),
        (proposing("", file="app/evals/prompt.md"), "Editable files: prompt.md"),
        (reply([use("propose", edits=3)], "tool_use"), "not valid"),
    ],
)
def test_an_edit_that_cannot_be_applied_is_a_tool_error(tmp_path, wrong, says):
    found, requests = propose(evidence(tmp_path, 2), wrong, proposing("kind", "brief"))
    (error,) = results(requests[1])
    assert error["is_error"] and says in error["content"] and found.files == {"prompt.md": "Route. Be brief."}
    with pytest.raises(ProposalFailed, match=says):
        propose(evidence(tmp_path, 2), wrong)


def test_json_as_text_also_finishes_and_prose_is_asked_again(tmp_path):
    found, requests = propose(evidence(tmp_path, 2), "I would reword it.", rewrite("New."))
    assert (
        found.files == {"prompt.md": "New."} and "Call `propose`" in requests[1]["messages"][-1]["content"][0]["text"]
    )


@pytest.mark.parametrize(
    ("path", "model"), [("app/src/app.py", PROPOSER), ("c1", PROPOSER), ("c1", "claude-haiku-4-5")]
)
def test_looking_ends_at_a_number_of_turns_a_size_or_the_context_window(tmp_path, path, model):
    tight = model != PROPOSER
    given = evidence(tmp_path, 2, references={"manual.md": "word " * 39_000}, hint="word " * 70_000 * tight)
    looking = reply([use("read_file", name, path=path) for name in "ab"], "tool_use")
    scripted = Scripted(lambda _: looking)
    with pytest.raises(ProposalFailed, match="went on looking"):
        asyncio.run(ClaudeProposer(API.model_copy(update={"model": model})).propose(given, scripted))
    turns = 1 if tight else 5 if path == "c1" else MOST_LOOKING_TURNS
    assert len(scripted.requests) == turns + MOST_MISTAKES
    assert "Call `propose` now" in scripted.requests[turns]["messages"][-1]["content"][-1]["text"]


def test_a_model_that_cannot_call_tools_gets_one_request_with_a_schema(tmp_path):
    def behave(request):
        if request.get("tools"):
            raise CallFailed("It cannot call tools.", "app", 400)
        return rewrite("New.")

    model, given = Scripted(behave), evidence(tmp_path, 2)
    found = asyncio.run(ClaudeProposer(ApiSettings(model="local:small")).propose(given, model))
    assert found.files == {"prompt.md": "New."} and model.requests[-1]["output_config"]["format"]
    with pytest.raises(CallFailed):
        asyncio.run(ClaudeProposer(API).propose(given, model))


def test_the_cached_prefix_holds_across_rounds_and_parallel_proposals(tmp_path):
    references = {"manual.md": "Refunds take five days. " * 1000, "huge.md": "x" * 300_000}
    past = PastRound(number=1, decision="reverted", reason="", rationale="", diff="", fixed=["c1"], broke=["c7", "c9"])
    first = evidence(tmp_path, 20, references=references)
    later = evidence(tmp_path, 30, references=references, round=2, files={"prompt.md": "Other."}, rounds=[past])
    requests = [propose(one, NOTHING)[1][0] for one in (first, *aimed(later, 3))]
    blocks = [request["messages"][0]["content"] for request in requests]

    assert len({json.dumps([request["tools"], request["system"]]) for request in requests}) == 1
    assert [len({json.dumps(own[place]) for own in blocks[1:]}) for place in range(3)] == [1, 1, 3]
    lasting = blocks[0][0]
    assert lasting == blocks[1][0] and lasting["cache_control"]["ttl"] == "1h" and "cache_control" in blocks[1][1]
    assert references["manual.md"] in lasting["text"] and "huge.md (300,000 characters)" in lasting["text"]
    assert "It broke 2 train cases: c7, c9" in blocks[1][1]["text"]
    assert all(json.dumps(request).count('"cache_control"') <= 4 for request in requests)
    triages = [request["messages"][0]["content"] for one in (first, later) for request in triage_requests(API, one, {})]
    assert triages[0][0] == triages[1][0] and triages[0][0]["cache_control"]["ttl"] == "1h"


def test_proposals_are_aimed_at_different_causes(tmp_path):
    lacks = ("The prompt lacks the refund deadline.", "Prompt lacks a refund deadline")
    given = [example(n, got=f"label {n}", expected=f"queue {n}", diagnosis=lacks[n % 2]) for n in range(6)]
    given += [example(n, "bugs") for n in range(10, 15)] + [example(n, "sales", f"a{n}") for n in range(20, 24)]
    given += [example(n, "x" * 99, tags=["long"]) for n in range(30, 33)]
    whole = evidence(tmp_path, 0, failures=given[::-1])
    assert aimed(whole, 1)[0] is whole
    briefs = aimed(whole, 4)
    assert [{int(name[1:]) // 10 for name in one.focus} for one in briefs] == [{0}, {1}, {2}, {3}]
    assert [len(one.focus) for one in briefs] == [6, 5, 4, 3] and 'expected "bugs", got "other"' in briefs[1].aim
    assert all(one.failures[0].id in one.focus and len(one.failures) == len(given) for one in briefs)
    assert aimed(whole, 1, start=1)[0].focus == briefs[1].focus


@pytest.mark.parametrize("count", [1, 3, 40])
def test_failures_that_nothing_tells_apart_are_dealt_out(tmp_path, count):
    whole = evidence(tmp_path, count)
    first, second = aimed(whole, 4), aimed(whole, 4, start=4)
    assert sorted(name for one in first[:count] for name in one.focus) == sorted(one.id for one in whole.failures)
    aims = [(one.aim, *one.focus) for one in (*first, *second)]
    assert len(set(aims[:4])) == 4 and len(set(aims)) >= 5
