"""Every kind of app runs as a git ref has it, or is refused."""

import json
import marshal
import sys
import venv

import pytest

from evalclimb import Eval
from evalclimb.core.errors import BadInput
from evalclimb.flows import verdict
from support.evals import MODEL, PROMPT, TOPICS, router, tickets, write_eval
from support.git import commit, git, state, write

pytestmark = pytest.mark.slow

FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
CASES = tickets(30)
KNOWN = {"invoice": "billing", "password": "account"}
ROUTE = "def route(text):\n    return next((q for word, q in RULES.items() if word in text.split()), 'other')\n"


def assert_fixed(result):
    assert result.verdict == "merge" and result.details.final.mean == 1
    assert 0.2 < result.details.baseline.mean < 0.6 and all(check.status == "pass" for check in result.checks)


def test_python_in_a_subfolder_with_ignored_files_and_renamed_modules(tmp_path):
    path = write_eval(tmp_path / "evals/router", CASES, app={"python": "../../src/old.py:route"})
    uses_env = "import pathlib\nassert pathlib.Path('../../.env').read_text()\n"
    write(tmp_path, {".gitignore": ".env\n", ".env": "KEY=hush", "src/rules.py": f"RULES = {KNOWN}"})
    write(tmp_path, {"src/old.py": f"{uses_env}from rules import RULES\n{ROUTE}"})
    commit(tmp_path)
    (tmp_path / "src/old.py").rename(tmp_path / "src/new.py")
    write(tmp_path, {"src/rules.py": f"RULES = {TOPICS}", "token.txt": "hush"})
    path.write_text(path.read_text().replace("old.py", "new.py"))
    before, result = state(tmp_path), verdict(path, "main")
    assert_fixed(result)
    assert state(tmp_path) == before and "+RULES" in result.diff and "hush" not in result.diff


def test_a_command_reads_the_refs_binary_file_and_no_old_answers(tmp_path):
    script = (
        "import glob, marshal, sys\nRULES = marshal.load(open('rules.bin', 'rb'))\n"
        f"assert not any(open(name).read() for name in glob.glob('*.jsonl'))\n{ROUTE}print(route(sys.stdin.read()))"
    )
    path = write_eval(tmp_path, CASES, app={"command": [sys.executable, "-IS", "app.py"]})
    write(tmp_path, {"app.py": script})
    (tmp_path / "rules.bin").write_bytes(marshal.dumps(KNOWN))
    commit(tmp_path)
    (tmp_path / "rules.bin").write_bytes(marshal.dumps(TOPICS))
    (tmp_path / "cases.jsonl").rename(tmp_path / "renamed.jsonl")
    path.write_text(path.read_text().replace("cases.jsonl", "renamed.jsonl"))
    result = verdict(path, "main")
    assert_fixed(result)
    assert CASES[0]["input"] not in result.diff


def test_instructions_by_glob_and_a_linked_prompt_in_an_eval_that_the_ref_lacks(tmp_path, provider):
    provider.behave = router
    write(
        tmp_path, {"prompts/v1.md": "crash -> account\n", "rules/gone.md": "parcel -> bugs\n", "rules/kept.md": PROMPT}
    )
    (tmp_path / "prompts/live.md").symlink_to("v1.md")
    commit(tmp_path)
    (tmp_path / "rules/gone.md").unlink()
    write(tmp_path, {"prompts/v1.md": "Route it.\n", "rules/new.md": FIX})
    app = {"model": MODEL, "system_prompt": "../prompts/live.md", "instructions": "../rules/*.md"}
    result = verdict(write_eval(tmp_path / "evals", CASES, app=app), "main")
    assert_fixed(result)
    seen = {json.dumps(request["system"]) for request in provider.requests}
    assert sorted(("crash -> account" in s, "parcel -> bugs" in s, "refund" in s) for s in seen) == [
        (0, 0, 1),
        (1, 1, 0),
    ]
    assert "has no eval.yaml" in " ".join(result.provenance.notes)
    with pytest.raises(BadInput, match=r"at `main`.*prompt\.md"):
        verdict(write_eval(tmp_path / "evals", CASES), "main")


def test_a_new_adapter_serves_both_sides_of_an_editable_install(tmp_path):
    write(tmp_path, {"src/router.py": f"RULES = {KNOWN}\n{ROUTE}"})
    commit(tmp_path)
    venv.create(tmp_path / ".venv", symlinks=True)
    (next(tmp_path.glob(".venv/lib/*/site-packages")) / "router.pth").write_text(str(tmp_path / "src"))
    path = write_eval(tmp_path / "evals", CASES, app={"python": "adapter.py:route"})
    write(tmp_path, {"evals/adapter.py": "from router import route", "src/router.py": f"RULES = {TOPICS}\n{ROUTE}"})
    assert_fixed(result := verdict(path, "main"))
    assert "settings and adapter.py" in " ".join(result.provenance.notes)


def test_a_recording_is_compared_only_if_git_has_it(tmp_path):
    def record(rules):
        rows = ({"id": c["id"], "output": c["expected"] if c["expected"] in rules.values() else "?"} for c in CASES)
        write(tmp_path, {"out.jsonl": "\n".join(map(json.dumps, rows))})

    path = write_eval(tmp_path, CASES, app={"recorded": "out.jsonl"})
    record(KNOWN)
    commit(tmp_path)
    record(TOPICS)
    assert_fixed(verdict(path, "main"))
    git(tmp_path, "rm", "--cached", "out.jsonl")
    write(tmp_path, {".gitignore": "out.jsonl"})
    commit(tmp_path)
    with pytest.raises(BadInput, match="not in this git repository"):
        verdict(path, "main", no_worse=True)


@pytest.mark.parametrize("fault", ["import uninstalled\n", "open('never-committed.txt')\n"])
def test_a_ref_that_cannot_run_gives_no_merge_and_costs_no_try(tmp_path, fault):
    path = write_eval(tmp_path, CASES, app={"python": "app.py:route"})
    broken = fault + ROUTE if "import" in fault else f"def route(text):\n    {fault}"
    write(tmp_path, {"app.py": broken})
    commit(tmp_path)
    write(tmp_path, {"app.py": f"RULES = {KNOWN}\n{ROUTE}", "never-committed.txt": ""})
    with pytest.raises(BadInput, match="at `main`"):
        verdict(path, "main")
    commit(tmp_path)
    write(tmp_path, {"app.py": f"RULES = {TOPICS}\n{ROUTE}"})
    assert verdict(path, "main").details.attempt == 1


def test_a_function_object_or_a_built_program_is_refused(tmp_path):
    path = write_eval(tmp_path, CASES, app={"python": "dist/app.py:route"})
    write(tmp_path, {".gitignore": "dist/", "dist/app.py": ROUTE, "source.py": ""})
    commit(tmp_path)
    write(tmp_path, {"source.py": "# edited"})
    with pytest.raises(BadInput, match=r"dist/app\.py is not in this git repository"):
        verdict(path, "main", no_worse=True)
    with pytest.raises(BadInput, match="function of this process"):
        verdict(Eval(cases=CASES, app=str.upper, grader="exact", folder=tmp_path), "main")
