"""What a `claude_code` app refuses and depends on. A shell script stands in for the binary."""

import re

import pytest

from evalclimb.apps import read_variant
from evalclimb.apps.repository.editable import edit_rule
from evalclimb.core.errors import BadInput
from evalclimb.flows import check
from support.apps import answers, make_eval, write_files

SKILL = ".claude/skills/parcels/SKILL.md"


@pytest.fixture
def binary(tmp_path, monkeypatch):
    monkeypatch.setattr("evalclimb.apps.claude_code.agent.find_spec", lambda _: None)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    write_files(tmp_path, {"bin/claude": "#!/bin/sh\necho \"error: unknown option '$1'\" >&2; exit 1\n"})
    (path := tmp_path / "bin" / "claude").chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("section", "given", "message"),
    [
        ({"skills": "nowhere"}, "hi", "names nowhere, which is no file or folder"),
        ({"skills": "."}, "hi", "has no SKILL.md"),
        ({"plugins": ".."}, "hi", "outside the project"),
        ({"program": "./absent"}, "hi", "`app.claude_code.program` names"),
        ({}, [{"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}], "not the user's text"),
    ],
)
def test_check_refuses(tmp_path, binary, section, given, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        check(make_eval(tmp_path / "eval", {"claude_code": section}, cases=[{"input": given, "expected": "x"}]))


def test_a_binary_that_is_old_or_missing_stops_the_run(tmp_path, binary, monkeypatch):
    eval = make_eval(tmp_path / "eval", {"claude_code": {}})
    with pytest.raises(BadInput, match="too old"):
        answers(eval, ["hi"])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BadInput, match=re.escape("evalclimb[claude-code]")):
        read_variant(eval)


def test_with_a_version_trials_are_not_reused_after_an_edit_of_what_the_agent_reads(tmp_path, binary):
    app, seen = {"claude_code": {}, "version": "1"}, []
    for name in ("CLAUDE.md", SKILL, ".claude/settings.json", "run.log"):
        seen.append(read_variant(make_eval(tmp_path / "eval", app, {name: "{}"})).id)
    assert len(set(seen)) == 3 and seen[-1] == seen[-2]


def test_a_patch_may_add_a_skill_and_no_settings(tmp_path, binary):
    eval = make_eval(tmp_path / "eval", {"claude_code": {}}, {SKILL: "x"}, hillclimb={"editable": [".claude/skills"]})
    names = (".claude/skills/new/SKILL.md", ".claude/settings.json", ".claude/skills/new/.env")
    assert list(map(edit_rule(eval), names)) == [True, False, False]
