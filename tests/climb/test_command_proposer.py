import asyncio
import json
import sys

import pytest

from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.core.errors import BadInput, ProposalFailed
from evalclimb.core.evidence import Evidence, Library, LibraryEntry, Proposal
from support.apps import Scripted, make_eval

FILES = {"prompt.md": "old\r\n", "skills/a.md": "a", "skills/b.md": "b"}


def propose(tmp_path, script, command=("sh", "propose.sh"), model=None, timeout=30, remote=None, **evidence):
    climb = {"proposer": {"command": list(command), "timeout": timeout}}
    eval = make_eval(tmp_path, {"model": "m"}, {"propose.sh": script, **FILES}, hillclimb=climb, remote=remote)
    blank = {"aim": "", "grader": "", "failures": [], "passes": [], "rounds": [], "settings": {}}
    numbers = {"round": 4, "train_cases": 9, "train_score": 0.5, "noise": 0.1}
    given = Evidence(goal="quality", files=FILES, **(blank | numbers | evidence))
    return asyncio.run(CommandProposer(eval).propose(given, model or Scripted()))


def test_what_it_changes_is_the_patch_and_what_it_prints_is_the_reason(tmp_path):
    script = """
        grep -o '"round":4'; echo new > "$1"; rm skills/b.md; touch skills/a.md; printf x > stray.txt
        mkdir .agent __pycache__; echo x > .agent/state; echo x > __pycache__/x; echo x > .history
        echo x > agent.log; cp skills/a.md skills/a.md.bak
        ln -s "$(dirname "$0")/cases.jsonl" link.md
    """
    found = propose(tmp_path, script, ("sh", "propose.sh", str(tmp_path / "prompt.md")))
    assert found == Proposal(files={"prompt.md": "new\n", "skills/b.md": None, "stray.txt": "x"}, rationale='"round":4')
    assert (tmp_path / "prompt.md").read_bytes() == b"old\r\n"


def test_the_library_is_a_folder_that_is_no_part_of_the_patch(tmp_path):
    script = """
        import json, pathlib, sys
        evidence = json.load(sys.stdin)
        path = pathlib.Path(evidence["library"], "train/failing/a.md")
        pathlib.Path("prompt.md").write_text(path.read_text() + evidence["hint"])
        print(oct(path.stat().st_mode)[-3:])
    """
    library = Library({"train/failing/a.md": LibraryEntry("", "a")}, lambda paths: [(x, "Read. ") for x in paths])
    found = propose(tmp_path, script, (sys.executable, "propose.sh"), library=library, hint="Hinted.")
    assert (found, library.shown) == (Proposal(files={"prompt.md": "Read. Hinted."}, rationale="444"), {"a"})


def test_it_does_not_get_the_keys_of_the_remote(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    for remote, seen in (None, "dummy\n"), ("s3://bucket", "\n"):
        assert propose(tmp_path, "echo $AWS_ACCESS_KEY_ID > prompt.md", remote=remote).files == {"prompt.md": seen}


def test_changing_nothing_is_no_proposal(tmp_path):
    assert propose(tmp_path, "echo nothing to do", editable_settings=["effort"]) is None


def test_api_settings_are_a_file(tmp_path):
    script = "sed s/high/low/ api-settings.json > new && mv new api-settings.json"
    found = propose(tmp_path, script, settings={"model": "m", "effort": "high"}, editable_settings=["model", "effort"])
    assert (found.files, found.settings) == ({}, {"effort": "low"})


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo x > prompt.md; echo broke >&2; exit 2", "code 2: broke"),
        ("sleep 60", "time limit"),
        (r"printf '\377' > prompt.md", "no longer a UTF-8"),
        ("echo '{' > api-settings.json", "not valid JSON"),
    ],
)
def test_failures(tmp_path, script, said):
    with pytest.raises(ProposalFailed, match=said):
        propose(tmp_path, script, timeout=0.3 if "sleep" in script else 30, editable_settings=["effort"])


def test_a_missing_program_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="not found"):
        propose(tmp_path, "", ["no-such-agent"])


def test_its_calls_to_claude_are_metered(tmp_path):
    script = """
        import os, urllib.request
        body = b'{"model": "m", "max_tokens": 1, "messages": []}'
        reply = urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body)
        open("prompt.md", "wb").write(reply.read())
    """
    model = Scripted(lambda _: "better")
    found = propose(tmp_path, script, (sys.executable, "propose.sh"), model)
    assert json.loads(found.files["prompt.md"])["content"][0]["text"] == "better" and len(model.requests) == 1
