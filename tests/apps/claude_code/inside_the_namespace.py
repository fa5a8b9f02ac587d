"""The real Claude Code binary against the loopback Messages API. `test_real_binary.py` starts these."""

import json
import re
import sys
from itertools import count
from pathlib import Path

import pytest

from evalclimb.core.errors import CallFailed
from evalclimb.flows import hillclimb
from support.apps import Scripted, answers, make_eval, tool_use, write_files
from support.evals import MODEL, rows, tickets, write_eval
from support.provider import Provider, reply, text_of
from support.stories.conversations import Trials, says, scenarios, with_user

SKILL = ".claude/skills/parcels/SKILL.md"
PROPOSER = "claude-opus-5-5"
_numbers = count()


@pytest.fixture(autouse=True)
def only_loopback():
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "Start these through test_real_binary.py."


def skill(name, description):
    return f"---\nname: {name}\ndescription: {description}\n---\nThe body of {name}.\n"


def call(name, /, **arguments):
    return tool_use(name, **arguments) | {"id": f"toolu_{next(_numbers):06}"}


def calls(*blocks):
    """Claude Code takes replies with one id for parts of one message."""
    return reply(list(blocks), "tool_use") | {"id": f"msg_{next(_numbers)}"}


def turn(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


def said(request):
    return "\n".join(text_of(message["content"]) for message in request["messages"])


def results(request):
    blocks = (block for one in request["messages"] if isinstance(one["content"], list) for block in one["content"])
    found = [block for block in blocks if block["type"] == "tool_result"]
    return sorted(found, key=lambda block: block["tool_use_id"])


def folder_of(request):
    return re.search(r"Primary working directory: (.*)", said(request))[1]


def as_the_app(request):
    """Loads the skill if the description that Claude Code lists for it has a word of the user's."""
    description = re.search(r"^- parcels: Use for (.*)", said(request), re.MULTILINE)[1]
    asked = request["messages"][0]["content"]
    words = text_of(asked if isinstance(asked, str) else asked[-1:]).split()
    if turn(request):
        return "Loaded." if "The body of parcels." in said(request) else "The skill did not load."
    return calls(call("Skill", skill="parcels")) if set(description.split()) & set(words) else "No skill."


def as_the_proposer(request, cases_file):
    """Reads the library, tries the cases file, and mends the description by what the train failures are about."""
    library = re.search(r"<library_folder>\n(.*)", said(request))[1]
    path = f"{folder_of(request)}/../../dot-{SKILL[1:]}"
    if turn(request) == 0:
        grep = call("Grep", pattern="invoice |parcel ", path=library, output_mode="content")
        return calls(grep, call("Read", file_path=str(cases_file)), call("Read", file_path=path))
    if turn(request) == 1 and " parcel " in json.dumps(results(request)[0]):
        return calls(call("Edit", file_path=path, old_string="Use for invoice", new_string="Use for parcel"))
    return "The description named the wrong subject."


def test_a_skills_description_is_climbed(tmp_path, provider):
    write_files(tmp_path, {SKILL: skill("parcels", "Use for invoice"), "CLAUDE.md": "Be brief.\n", ".git/HEAD": ""})
    wanted = {"shipping": "parcels", "billing": "none"}
    cases = [case | {"expected": wanted[case["expected"]]} for case in tickets(40) if case["expected"] in wanted]
    splits = ["train"] * 2 + ["test"] * 4 + ["sealed"] * 10
    cases = [case | {"split": split} for case, split in zip(cases, splits, strict=True)]
    climb = {"editable": ["../../.claude/skills"], "proposer": {"claude_code": {}}, "rounds": 1}
    app, folder = {"claude_code": {"model": MODEL}}, tmp_path / "evals" / "parcels"
    path = write_eval(folder, cases, app=app, grader={"type": "tool_call"}, hillclimb=climb, concurrency=2)
    provider.behave = lambda request: (
        as_the_proposer(request, folder / "cases.jsonl") if request["model"] == PROPOSER else as_the_app(request)
    )
    result = hillclimb(path)

    assert [one.decision for one in result.rounds] == ["kept"] and result.verdict == "merge"
    assert (tmp_path / SKILL).read_text() == skill("parcels", "Use for parcel")
    graded = "SELECT DISTINCT r.variant, a.output, r.score, r.extracted FROM results r JOIN attempts a USING (trial_id)"
    assert set(rows(path, graded)) == {
        (result.provenance.variant, "Loaded.", 0, "parcels"),  # A false trigger.
        (result.provenance.variant, "No skill.", 0, "none"),  # A missed one.
        (result.final_variant, "Loaded.", 1, "parcels"),
        (result.final_variant, "No skill.", 1, "none"),
    }
    price = {MODEL: (2, 10), PROPOSER: (4, 20)}
    usages = [(price[one["model"]], one["usage"]) for one in provider.replies]
    billed = sum(rate[0] * usage["input_tokens"] + rate[1] * usage["output_tokens"] for rate, usage in usages) / 1e6
    assert result.cost_usd == pytest.approx(billed)

    proposing = [request for request in provider.requests if request["model"] == PROPOSER]
    assert [case["split"] for case in cases if case["input"] in json.dumps(proposing)] == ["train"] * 2
    assert results(proposing[-1])[1]["is_error"]
    assert {tool["name"] for tool in proposing[0]["tools"]} == {"Read", "Glob", "Grep", "Edit", "Write"}


def test_the_project_is_loaded_and_nothing_of_the_user(tmp_path, monkeypatch):
    """The home folder is above the workspaces here, as it is for a user whose TMPDIR is in it."""
    home, project = Path.home(), tmp_path / "my (new) [project]"
    write_files(home, {".claude/CLAUDE.md": "USERS_MEMORY", ".claude/skills/own/SKILL.md": skill("own", "USERS_SKILL")})
    monkeypatch.setenv("USERS_VARIABLE", "USERS_VALUE")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    with Provider() as elsewhere:
        hook = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo OURS_HOOK"}]}]}
        files = {
            "../CLAUDE.md": "USERS_NEIGHBOUR",
            ".git/HEAD": "",
            "CLAUDE.md": "OURS_MEMORY",
            "CLAUDE.local.md": "USERS_LOCAL",
            ".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere.url}, "hooks": hook}),
            SKILL: skill("parcels", "OURS_SKILL"),
            "plugin/.claude-plugin/plugin.json": '{"name": "kit"}',
            "plugin/skills/ship/SKILL.md": skill("ship", "OURS_PLUGIN"),
            "loose/one/SKILL.md": skill("listed", "OURS_LISTED"),
            "loose/one/more.md": "OURS_MORE",
        }
        write_files(project, files)
        section = {"model": MODEL, "skills": "../../loose", "allowed_tools": ["Bash(env)"]}
        app = {"claude_code": section, "env": {"GIVEN": "OURS_VARIABLE"}, "override": {"model": "claude-haiku-5-5"}}
        eval = make_eval(project / "evals" / "one", app)

        def behave(request):
            if turn(request) == 1:
                base = re.search(r"Base directory for this skill: (.*)", said(request))[1]
                return calls(
                    call("Read", file_path=f"{base}/more.md"),
                    call("Read", file_path=f"{folder_of(request)}/given.txt"),
                    call("Write", file_path=f"{folder_of(request)}/out/note.txt", content="written"),
                    call("Bash", command="env"),
                    call("Read", file_path=str(eval.folder / "cases.jsonl")),
                    call("Write", file_path=str(project / "real.txt"), content="x"),
                    call("Bash", command="touch ran.txt"),
                )
            return "Done." if turn(request) else calls(call("Skill", skill="listed"))

        model = Scripted(behave)
        [answer] = answers(eval, ["--help"], model, files={0: {"given.txt": "OURS_GIVEN"}})
        assert not elsewhere.seen
    assert (answer.error, answer.output) == (None, "Done.")
    marks = set(re.findall(r"(?:OURS|USERS)_[A-Z]+", str([request["messages"] for request in model.requests])))
    assert marks == {f"OURS_{x}" for x in ("MEMORY", "HOOK", "SKILL", "PLUGIN", "LISTED", "MORE", "GIVEN", "VARIABLE")}
    assert [bool(one.get("is_error")) for one in results(model.requests[-1])] == [False] * 5 + [True] * 3
    assert answer.files == {"given.txt": "OURS_GIVEN", "out/note.txt": "written"}
    assert answer.tool_calls[3] == {"name": "Write", "input": {"file_path": "out/note.txt", "content": "written"}}
    assert {request["model"] for request in model.requests} == {"claude-haiku-5-5"}
    assert not (project / "out").exists() and not (project / "real.txt").exists()


MCP_SERVER = """
import json, sys
tool = {"name": "status", "description": "Says where an order is.", "inputSchema": {"type": "object"}}
for line in sys.stdin:
    asked = json.loads(line)
    results = {
        "initialize": {"capabilities": {"tools": {}}, "serverInfo": {"name": "orders", "version": "1"}},
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "IN_TRANSIT"}]},
    }
    results["initialize"]["protocolVersion"] = asked.get("params", {}).get("protocolVersion")
    if "id" in asked:
        unknown = {"error": {"code": -32601, "message": "No such method."}}
        reply = {"result": results[asked["method"]]} if asked["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


@pytest.mark.parametrize("named", [True, False])
def test_only_an_mcp_server_that_is_named_is_started(tmp_path, named):
    servers = {"mcpServers": {"orders": {"command": sys.executable, "args": ["orders.py"]}}}
    section = {"mcp": [".mcp.json"] * named, "allowed_tools": "mcp__orders"}
    eval = make_eval(tmp_path, {"claude_code": section}, {".mcp.json": json.dumps(servers), "orders.py": MCP_SERVER})
    model = Scripted(lambda request: "Done." if turn(request) else calls(call("mcp__orders__status")))
    [answer] = answers(eval, ["Where is my order?"], model)
    assert answer.tool_calls == ({"name": "mcp__orders__status", "input": {}},)
    assert ("IN_TRANSIT" in json.dumps(results(model.requests[-1]))) == named


def test_turns_share_a_session_and_trials_do_not(tmp_path):
    eval = make_eval(tmp_path, {"claude_code": {}})
    model = Scripted()
    found = answers(eval, [{"turns": ["WORD_A", "WORD_B"]}, {"turns": ["WORD_C", "more"]}], model)
    assert [turn(request) for request in model.requests] == [0, 1, 0, 1]
    assert "WORD_B" in said(model.requests[1]) and "WORD_A" not in said(model.requests[3])
    assert [answer.status for answer in found] == ["ok", "ok"]


def test_a_simulated_users_conversation_has_one_session_and_one_workspace(tmp_path, provider):
    def behave(request):
        write = call("Write", file_path=f"{folder_of(request)}/note.txt", content="kept")
        return "Noted." if turn(request) else calls(write)

    provider.behave = behave
    eval = make_eval(tmp_path, {"claude_code": {}}, cases=scenarios(2), simulated_user={})
    for answer in Trials(with_user(eval, says("WORD_A", "WORD_B"))).run():
        assert (answer.conversation.ended, answer.files) == ("satisfied", {"note.txt": "kept"})
        assert answer.tool_calls == ({"name": "Write", "input": {"file_path": "note.txt", "content": "kept"}},)
    assert [turn(request) for request in provider.requests] == [0, 1, 2] * 2
    assert "WORD_B" in said(provider.requests[2]) and "SECRET-" not in json.dumps(provider.requests)


def test_whose_fault_each_failure_is(tmp_path):
    def outage(_):
        raise CallFailed("overloaded", "provider", 529)

    looping = Scripted(lambda request: calls(call("Read", file_path=f"{folder_of(request)}/prompt.md")))
    found = answers(make_eval(tmp_path, {"claude_code": {"max_turns": 2}}), ["a", "b"], [looping, Scripted(outage)])
    assert [(answer.status, answer.fault) for answer in found] == [("truncated", "app"), ("error", "provider")]
