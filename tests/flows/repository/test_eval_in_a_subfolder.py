"""An eval in `evals/router/` goes from `build-eval` to an applied patch of `../../prompts/` and `../../src/`."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from evalclimb import Eval
from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput
from evalclimb.flows import apply, baseline, build_eval, hillclimb, undo, verdict
from evalclimb.tasks.offline.check import check
from support.apps import write_files
from support.evals import PROMPT, router, tickets
from support.git import git
from support.proposers import rewrite, scripted
from support.stories.repository import PROMPT_FILE, other_eval, repository

FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
APP = """
    import pathlib
    from rules import RULES
    def route(text):
        lines = (pathlib.Path(__file__).parents[1] / "prompts" / "router.md").read_text().splitlines()
        rules = RULES | dict(line.split(" -> ") for line in lines if " -> " in line)
        return next((queue for word, queue in rules.items() if word in text), "other")
"""
EDITS = f"""
    grep -q parcel {PROMPT_FILE} && exit
    printf '{FIX}' >> {PROMPT_FILE}
    echo 'from more import RULES' > ../../src/rules.py
    echo 'RULES = dict(invoice="billing")' > ../../src/more.py
"""


def changed(top):
    return sorted(line.split()[-1] for line in git(top, "status", "--porcelain", "prompts", "src").splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("start", ["cd ../.. && exec {python} src/main.py", None])
def test_a_command_app_above_the_eval_is_climbed_and_then_judged_against_git(tmp_path, start):
    command = ["sh", "-c", start.format(python=sys.executable)] if start else [sys.executable, "../../src/main.py"]
    files = {"src/app.py": APP, "src/main.py": "import app\nprint(app.route(input()))\n"}
    climb = {"editable": [PROMPT_FILE, "../../src/"], "rounds": 1, "proposer": {"command": ["sh", "-c", EDITS]}}
    path = repository(tmp_path, files, tickets(20), app={"command": command}, hillclimb=climb)
    assert hillclimb(path).applied == [PROMPT_FILE, "../../src/more.py", "../../src/rules.py"]
    judged = verdict(path, "HEAD").details
    assert judged.baseline.mean == 0 and judged.final.mean > 0.7


@pytest.mark.slow
def test_a_command_proposer_climbs_the_prompt_and_the_code(tmp_path):
    climb = {"editable": [PROMPT_FILE, "../../src/"], "rounds": 1, "proposer": {"command": ["sh", "-c", EDITS]}}
    path = repository(tmp_path, {"src/app.py": APP}, tickets(30), app={"python": "app:route"}, hillclimb=climb)
    check(path)
    result, every = hillclimb(path), ["prompts/router.md", "src/more.py", "src/rules.py"]
    assert (result.verdict, changed(tmp_path)) == ("merge", every)
    assert result.applied == [f"../../{name}" for name in every]
    assert "../../src/more.py" in Path(result.report).read_text()
    assert undo(path) == result.applied and changed(tmp_path) == []
    git(path.parent, "apply", "--unsafe-paths", result.patch)
    assert changed(tmp_path) == every and apply(path).applied == []
    git(tmp_path, "apply", "-R", "--unsafe-paths", "--directory=evals/router", result.patch)
    assert changed(tmp_path) == [] and apply(path).applied == result.applied


@pytest.mark.slow
def test_a_saved_patch_is_held_to_the_root_and_the_evals_as_they_are_now(tmp_path, provider):
    provider.behave = scripted(lambda request: rewrite(PROMPT + FIX, PROMPT_FILE))
    path = repository(top := tmp_path / "repo", cases=tickets(30), hillclimb={"rounds": 1})
    result, prompt = hillclimb(path, apply=False), top / "prompts/router.md"
    git(path.parent, "apply", "--unsafe-paths", result.patch)
    assert prompt.read_text() == PROMPT + FIX
    git(top, "checkout", ".")
    for target in (tmp_path / "outside.md", top / "data/other.jsonl", path.with_name("cases.jsonl")):
        target.write_text(PROMPT)
        prompt.unlink()
        prompt.symlink_to(target)
        with pytest.raises(BadInput, match=r"outside|no patch may edit"):
            apply(path)
        assert target.read_text() == PROMPT
    git(top, "checkout", ".")
    assert apply(path).applied == [PROMPT_FILE]
    prompt.replace(tmp_path / "outside.md")
    prompt.symlink_to(tmp_path / "outside.md")
    with pytest.raises(BadInput, match="outside"):
        undo(path)
    (tmp_path / "outside.md").replace(prompt)
    assert undo(path) == [PROMPT_FILE] and changed(top) == []


@pytest.mark.slow
def test_a_function_proposer_climbs_a_function_app(tmp_path):
    def app(text, files):
        return router({"system": files[PROMPT_FILE], "messages": [{"role": "user", "content": text}]})

    folder = repository(tmp_path, commit=False).parent
    roles = {"app": app, "grader": "exact", "proposer": lambda evidence: {PROMPT_FILE: PROMPT + FIX}}
    climb = {"editable": [PROMPT_FILE], "rounds": 1}
    eval = Eval(cases=tickets(30), **roles, folder=folder, root=tmp_path, repeats=1, hillclimb=climb)
    assert hillclimb(eval).applied == [PROMPT_FILE] and baseline(eval).score.mean == 1
    assert undo(eval) == [PROMPT_FILE] and apply(eval).applied == [PROMPT_FILE]


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.slow
def test_build_eval_finds_the_app_above_the_evals_folder(tmp_path, monkeypatch, in_git):
    rows = "".join(json.dumps(case) + "\n" for case in tickets(10))
    files = {"src/app.py": APP, "src/rules.py": "RULES = {}", "prompts/router.md": PROMPT, "data/tickets.jsonl": rows}
    other_eval(tmp_path / "evals/other")
    write_files(tmp_path, files | {"data/other.jsonl": rows, "sales/router.md": ""})
    monkeypatch.chdir(tmp_path)
    given = {} if in_git else {"source": ["data/tickets.jsonl"], "app": "src/app.py:route"}
    git(tmp_path, "init") if in_git else (tmp_path / "evals/router").mkdir()
    result = build_eval("evals/router", Answers(baseline="no", **given), yes=True)
    written = yaml.safe_load(Path(result.eval).read_text())
    assert written["app"] == {"python": "../../src/app.py:route"}
    assert written["cases"]["sample"]["sources"] == ["../../data/tickets.jsonl"]
    assert (written.get("root"), written["hillclimb"]["editable"]) == (None if in_git else "../..", [PROMPT_FILE])
    assert check(result.eval).cases == 10
