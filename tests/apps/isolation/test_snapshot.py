"""A run sees the project as it was at the start, or stops."""

import asyncio
import gc
import pickle
import shutil
import subprocess
import venv

import pytest

from evalclimb.apps import check_snapshot, editable_files, freeze, read_variant
from evalclimb.apps.isolation import sandbox
from evalclimb.apps.isolation.workspaces import layout
from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.core.errors import Unfinished
from evalclimb.core.evidence import Evidence
from evalclimb.graders import build_grader
from evalclimb.loading import load_eval
from support.apps import Scripted, make_eval, outputs, tool_use, write_files
from support.grading import grade
from support.provider import reply
from support.sandboxes import every_kind, needs_supervisor

kind = every_kind
SHELL = {"command": ["sh"]}


def git(folder, *arguments):
    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@a", *arguments], cwd=folder, check=True, capture_output=True
    )


def branches(folder, files):
    """Commit all, and make the branch `other`, where these files say `new` for `old`."""
    for step in ("init -b main", "add .", "commit -m main", "checkout -b other"):
        git(folder, *step.split())
    for name in files:
        (folder / name).write_text((folder / name).read_text().replace("old", "new"))
    git(folder, "commit", "-am", "other")
    git(folder, "checkout", "main")


@needs_supervisor
@pytest.mark.slow
def test_a_checkout_reaches_no_app_grader_or_proposer_by_any_route(tmp_path, kind, monkeypatch):
    top, word = tmp_path / "repo", "WORD = 'old'"
    source = f"""
        import os, subprocess, sys
        import laid_out, installed, searched, outside
        def run(text):
            data = [open(path).read() for path in ("facts.txt", "../data/kb.txt", "{top}/data/kb.txt", "prompt.md")]
            child = subprocess.getoutput(sys.executable + " -c 'import installed; print(installed.WORD)'")
            return " ".join([laid_out.WORD, installed.WORD, searched.WORD, outside.WORD, *data, child.strip(), "old"])
    """
    files = {
        "router/app.py": source,
        **dict.fromkeys(("src/laid_out.py", "pkg/installed.py", "lib/searched.py", "evals/rule.py"), word),
        **dict.fromkeys(("evals/facts.txt", "data/kb.txt", "evals/prompt.md", "evals/r"), "old"),
        "evals/grade.py": "def grade(output):\n import rule\n return output == rule.WORD == open('r').read() == 'old'",
        "evals/check.sh": "grep -q old",
        "tools/check.sh": "grep -q old",
        "tools/propose.sh": 'echo old $(cat "$(dirname "$0")"/../data/kb.txt) > prompt.md',
    }
    graders = [{"type": "command", "command": ["sh", name]} for name in ("check.sh", "../tools/check.sh")]
    graders.append({"type": "python", "function": "grade.py:grade"})
    climb = {"editable": ["prompt.md"], "proposer": {"command": ["sh", "../tools/propose.sh"]}}
    write_files(top, {**files, ".gitignore": ".venv"})
    write_files(tmp_path, {"elsewhere/outside.py": word})
    venv.create(top / ".venv", symlinks=True)
    write_files(next(top.glob(".venv/lib/*/site-packages")), {"shop.pth": str(top / "pkg")})
    monkeypatch.setenv("PYTHONPATH", f"{top}/lib:{tmp_path}/elsewhere")
    make_eval(top / "evals", {"python": "../router/app.py:run"}, {"prompt.md": "old"}, grader=graders, hillclimb=climb)
    branches(top, files)
    eval = freeze(load_eval(top / "evals"))
    before = read_variant(eval), build_grader(eval).fingerprint

    git(top, "checkout", "other")
    write_files(tmp_path, {"elsewhere/outside.py": "WORD = 'new'"})
    grader = build_grader(eval)
    assert (read_variant(eval), grader.fingerprint) == before
    assert outputs(eval, ["x"]) == [" ".join(["old"] * 10)]
    assert grade(grader, eval.cases[0], "old").score == 1
    evidence = Evidence.model_construct(files={"prompt.md": ""}, settings={}, editable_settings=[])
    assert asyncio.run(CommandProposer(eval).propose(evidence, Scripted())).files == {"prompt.md": "old old\n"}
    assert outputs(freeze(load_eval(top / "evals")), ["x"]) == [" ".join(["new"] * 10)]


@needs_supervisor
def test_a_command_goes_on_when_a_tracked_file_beside_the_cases_is_deleted(tmp_path, kind):
    make_eval(tmp_path, SHELL, {"notes.md": "old"})
    branches(tmp_path, ["notes.md"])
    eval = freeze(load_eval(tmp_path))
    (tmp_path / "notes.md").unlink()
    assert outputs(eval, ["cat notes.md"]) == ["old"]


def test_a_model_apps_files_and_tools_may_be_deleted_in_mid_run(tmp_path):
    files = {"in/tools.yaml": "- {name: look, python: 'in/tools.py:look'}", "in/tools.py": "look = lambda: 'old'"}
    app = {"model": "m", "system_prompt": "in/p.md", "tools": "in/tools.yaml"}
    eval = freeze(make_eval(tmp_path, app, {**files, "in/p.md": "old"}, hillclimb={"editable": ["in/*.md"]}))
    shutil.rmtree(tmp_path / "in")

    def behave(request):
        last = request["messages"][-1]["content"]
        return reply([tool_use("look")], "tool_use") if last == "x" else last[0]["content"]

    if sandbox.supervised():
        assert outputs(eval, ["x"], Scripted(behave)) == ["old"]
    assert (editable_files(eval), read_variant(eval).files["in/p.md"]) == (["in/p.md"], "old")


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MOST_FILES", 10)
    files = {f"data/{n}.txt": "old" for n in range(20)} | {"node_modules/x.js": "old", "kb/a.txt": "old"}
    write_files(tmp_path, {".else/lib.sh": "", "beside/a.txt": "old"})
    return freeze(make_eval(tmp_path / "eval", SHELL, files))


@needs_supervisor
@pytest.mark.parametrize(
    ("script", "name", "text"),
    [
        ("cat data/1.txt", "eval/data/1.txt", "new"),
        ("cat data/1.txt || true", "eval/data/1.txt", None),
        ("ls data/", "eval/data/new.txt", "new"),
        ("echo >> data/1.txt", "eval/data/1.txt", "new"),
        ("cat node_modules/x.js", "eval/node_modules/x.js", "new"),
        ("cat ../beside/a.txt", "beside/a.txt", "new"),
        (". {top}/.else/lib.sh", ".else/lib.sh", ": new"),
        ("cat {top}/eval/kb/*", "eval/kb/b.txt", "new"),
        ("cat {top}/eval/kb/*; true", "eval/kb/a.txt", None),
    ],
)
@pytest.mark.slow
def test_a_change_that_cannot_be_hidden_stops_the_run_if_the_app_meets_it(tmp_path, large, script, name, text):
    outputs(large, [script.format(top=tmp_path)])
    if text:
        write_files(tmp_path, {name: text})
    else:
        (tmp_path / name).unlink()
    assert outputs(large, ["cat data/2.txt"]) == ["old"]
    with pytest.raises(Unfinished, match="changed during the run"):
        outputs(large, [script.format(top=tmp_path)])


def test_without_a_supervisor_any_change_to_code_or_linked_data_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_can_supervise", lambda: False)
    monkeypatch.setattr(layout, "MOST_BYTES", 1000)
    for name in ("lib.sh", "large.txt"):
        eval = freeze(make_eval(tmp_path, SHELL, {"lib.sh": "", "large.txt": "x" * 2000}))
        write_files(tmp_path, {"report.html": "saved"})
        assert outputs(eval, ["echo x > new.txt; ls new.txt", "ls new.txt; true"]) == ["new.txt", ""]
        write_files(tmp_path, {name: "new"})
        with pytest.raises(Unfinished, match=name):
            check_snapshot(eval)


def test_a_tracked_file_is_in_the_variants_id_unless_a_version_vouches_for_it(tmp_path):
    make_eval(tmp_path, SHELL, {"facts.txt": "old"})
    branches(tmp_path, ["facts.txt"])
    ids = []
    for branch in ("main", "other"):
        git(tmp_path, "checkout", "-f", branch)
        write_files(tmp_path, {f"{branch}.json": "saved", "out/answer.txt": branch})
        ids.append([read_variant(make_eval(tmp_path, SHELL | more)).id for more in ({}, {"version": "1"})])
    assert (ids[0][0] == ids[1][0], ids[0][1] == ids[1][1]) == (False, True)


def test_a_shard_elsewhere_takes_its_own_snapshot_and_refuses_another_version(tmp_path):
    eval = freeze(make_eval(tmp_path, SHELL, {"lib.sh": "old"}))
    sent, folder, variant = pickle.dumps(eval), eval.snapshot.folder, read_variant(eval)
    del eval
    gc.collect()
    assert not folder.exists()
    assert read_variant(freeze(pickle.loads(sent))) == variant
    write_files(tmp_path, {"lib.sh": "new"})
    with pytest.raises(Unfinished, match="has changed"):
        freeze(pickle.loads(sent))


def test_a_graders_folder_is_whole_even_where_the_app_ignores_it_or_it_has_links(tmp_path):
    write_files(tmp_path, {"tests/a.json": "a", "b.txt": "b", "tests/big.bin": "c" * 9_000_000})
    (tmp_path / "tests/b").symlink_to("../b.txt")
    grader = {"type": "command", "command": ["sh", "-c", "test $(cat tests/* | wc -c) = 9000002"], "files": "tests"}
    eval = freeze(make_eval(tmp_path, SHELL | {"ignore": "*.json"}, grader=grader))
    assert grade(build_grader(eval), eval.cases[0], "").score == 1
