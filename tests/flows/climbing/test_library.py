"""What a proposer can look up in a real climb, and what it cannot."""

import json
from pathlib import Path

import pytest

from evalclimb import Proposal
from evalclimb.flows import hillclimb
from evalclimb.loading import load_eval
from support.evals import PROMPT, rows, tickets, write_eval
from support.proposers import NOTHING, brief_of, is_proposal, rewrite, scripted
from support.provider import reply

pytestmark = pytest.mark.slow

FIX = "parcel -> shipping\ncrash -> bugs\n"
APP = """
from pathlib import Path
from helpers import clean

def route(text):
    rules = [line.split(" -> ") for line in Path("prompt.md").read_text().splitlines() if " -> " in line]
    return next((queue for word, queue in rules if word in clean(text)), "other")
"""


def pinned():
    return [case | {"split": ("train", "test", "sealed")[n // 5 % 3]} for n, case in enumerate(tickets(120))]


def calls(*uses):
    blocks = [{"type": "tool_use", "id": f"u{n}", "name": name, "input": given} for n, (name, given) in enumerate(uses)]
    return reply(blocks, "tool_use")


def test_tools_reach_train_alone_and_every_turn_is_stored(tmp_path, provider):
    cases = pinned()
    held = [case for case in cases if case["split"] != "train"]
    overlap = f"For instance {held[0]['input']}.\n"

    def look_then_fix(request):
        if len(request["messages"]) > 1:
            return rewrite(PROMPT + FIX + overlap)
        return calls(
            ("list_files", {"folder": "", "offset": 0}),
            ("search", {"texts": ["## Expected"], "folder": ""}),
            *(("read_file", {"path": path, "offset": 0}) for path in (cases[0]["id"], held[1]["id"], "cases.jsonl")),
        )

    provider.behave = scripted(look_then_fix)
    path = write_eval(tmp_path, cases, hillclimb={"rounds": 2, "hint": "Unused."})
    result = hillclimb(path, hint="Mind the <parcels>.")

    asked = [request for request in provider.requests if is_proposal(request)]
    listed, searched, read, *refused = asked[1]["messages"][-1]["content"]
    assert (
        "40 of " in searched["content"]
        and cases[0]["input"] in read["content"]
        and "app/prompt.md" in listed["content"]
    )
    assert [one["is_error"] for one in refused] == [True, True]
    sent = json.dumps(asked)
    assert not [case["id"] for case in held[1:] if case["input"].split()[0] in sent]
    assert result.rounds[0].decision == "kept" and "was not shown" in result.rounds[0].flags[0]
    assert "was not shown" not in sent and held[0]["id"] not in result.rounds[0].flags[0]
    assert rows(path, "SELECT count(*) FROM calls WHERE role = 'proposer'") == [(len(asked),)]
    assert "Mind the <parcels>." in brief_of(asked[0]) and "Unused." not in sent
    assert "Mind the &lt;parcels&gt;." in Path(result.report).read_text()


def test_a_function_reads_the_apps_code_and_past_patches_but_no_answers(tmp_path, provider, capsys):
    cases, seen = pinned(), []
    held = [case for case in cases if case["split"] != "train"]
    files = {"router.py": APP, "helpers.py": "def clean(text):\n    return text\n", "NOTES.md": cases[0]["input"]}
    files |= {"grade.py": "def grade(output, expected):\n    return output == expected\n", ".env": "A=private"}
    files |= {"make_cases.py": f"CASES = [{held[3]['input']!r}]", "old.json": "[]", "secrets.py": "A = 'private'"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def propose(evidence):
        seen.append((evidence, dict(evidence.library.read(evidence.library))))
        patches = ["invoice -> bugs\n" + FIX + PROMPT, f"{PROMPT}Note.\nLike {cases[1]['input']}!\n"]
        return Proposal(files={"prompt.md": patches[len(seen) - 1]}) if len(seen) < 3 else None

    provider.behave = lambda request: NOTHING
    settings = {"app": {"python": "router.py:route"}, "grader": {"type": "python", "function": "grade.py:grade"}}
    eval = load_eval(write_eval(tmp_path, cases, hillclimb={"editable": ["prompt.md"], "rounds": 3}, **settings))
    own = eval.settings.hillclimb.proposer.model_validate({"function": propose})
    climb = eval.settings.hillclimb.model_copy(update={"proposer": own})
    result = hillclimb(eval.changed(settings=eval.settings.model_copy(update={"hillclimb": climb})), hint="Hinted.")

    assert capsys.readouterr().err.count("cannot read make_cases.py (quotes a held-out case).") == 1
    evidence, texts = seen[-1]
    shown = {path.removeprefix("app/") for path in texts if path.startswith("app/")}
    assert shown == {"router.py", "helpers.py", "NOTES.md", "prompt.md"} and evidence.hint == "Hinted."
    assert not [case["id"] for case in held if case["input"].split()[0] in json.dumps([texts, evidence.model_dump()])]
    assert sum(path.startswith("train/") for path in texts) == evidence.train_cases == 40
    assert "+invoice -> bugs" in texts["rounds/1/patch.diff"]
    for verb in ("fixed", "broke"):
        ids = getattr(evidence.rounds[0], verb)
        assert {path for path in texts if f"/{verb}/" in path} == {f"rounds/1/{verb}/{name}.md" for name in ids}
    assert "Attempt 1: score 1" in texts[f"rounds/1/fixed/{evidence.rounds[0].fixed[0]}.md"]
    for case in (*evidence.failures, *evidence.passes):
        text = texts[f"train/{'passing' if case.score == 1 else 'failing'}/{case.id}.md"]
        assert case.input in text
    line = len(PROMPT.splitlines()) + 2
    pasted = next(one for one in result.rounds if one.decision == "rejected")
    assert f"case {cases[1]['id']}, in line {line} of prompt.md" in pasted.public_reason
    assert f"The line: Like {cases[1]['input']}!" in evidence.rounds[1].reason
    assert cases[1]["input"] not in pasted.public_reason
