"""A patch may edit the app anywhere in `root`, and nothing else."""

import asyncio
import sys

import pytest

from evalclimb.apps import freeze, read_variant
from evalclimb.apps.prompt import PromptFiles
from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.climb.surfaces import surfaces_of
from evalclimb.core.errors import BadInput
from evalclimb.core.evidence import Evidence
from evalclimb.loading import load_eval
from support.apps import Scripted, outputs, patch, write_files
from support.sandboxes import every_kind
from support.stories.repository import PROMPT_FILE, repository

kind = every_kind


def rule_of(path):
    eval = freeze(load_eval(path))
    return surfaces_of(eval, read_variant(eval)).may_edit


def test_the_whole_repository_is_editable_but_for_its_evals(tmp_path):
    top = tmp_path / "repo"
    path = repository(top, {"evals/router/notes.md": ""}, hillclimb={"editable": ["../.."]})
    (top / "out").symlink_to(tmp_path)
    assert sorted(read_variant(load_eval(path)).files) == [PROMPT_FILE, "../../src/rules.py", "notes.md"]
    may_edit = rule_of(path)
    allowed = [PROMPT_FILE, "../../src/new/one.py", "../shared.md", "new.md"]
    refused = ["../../../a.md", "../../out/a.md", "../../.git/hooks/pre-commit", "../../src/../../a.md", f"{top}/a.md"]
    refused += ["cases.jsonl", "../router/cases.jsonl", "labels.jsonl", "../../data/other.jsonl", "..", ""]
    refused += ["../../node_modules/a.js"]
    refused += [f"../other/{name}" for name in ("eval.yaml", "grade.py", "key.py", "corrections.jsonl", ".evalclimb/a")]
    assert [name for name in allowed + refused if may_edit(name)] == allowed


def test_a_pattern_reaches_only_below_its_own_start(tmp_path):
    app = {"model": "m", "instructions": ["**/*.md"], "skills": "../../skills"}
    files = {"evals/router/a.md": "a", "skills/one/SKILL.md": "---\ndescription: d\n---\n"}
    path = repository(tmp_path, files, app=app, hillclimb={"editable": [".", "../../prompts/*.md"]})
    names = ["b.md", "../../prompts/b.md", "../../prompts/in/b.md", "../../src/b.md", "../b.md"]
    assert list(filter(rule_of(path), names)) == names[:2]
    parsed = PromptFiles(eval := load_eval(path), read_variant(eval).files)
    assert list(parsed.skills) == ["one"] and len(parsed.appendix) == 2 and "a.md" in parsed.appendix[0]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"commit": False}, r"outside the eval's folder.*Add `root: \.\./\.\.`"),
        ({"root": ".."}, "outside `root`"),
        ({"root": "../../src"}, "holds the eval"),
        ({"root": "/"}, "holds the eval"),
        ({"hillclimb": {"editable": ["../../linked.md"]}}, "outside the git repository"),
        ({"hillclimb": {"editable": ["../../data/other.jsonl"]}}, "cases, grader or store"),
        ({"hillclimb": {"editable": ["../other/grade.py"]}}, "cases, grader or store"),
        ({"hillclimb": {"editable": ["../other"]}}, "matches no text file of the app"),
    ],
)
def test_what_may_not_be_edited_is_refused(tmp_path, settings, said):
    write_files(tmp_path, {"outside.md": "", "repo/pyproject.toml": ""})
    (tmp_path / "repo/linked.md").symlink_to("../outside.md")
    with pytest.raises(BadInput, match=said):
        rule_of(repository(tmp_path / "repo", **settings))


@pytest.mark.parametrize(
    "app",
    [
        {"python": "app:run"},
        pytest.param({"command": [sys.executable, "-S", "../../src/app.py"]}, marks=pytest.mark.slow),
    ],
)
def test_a_variant_runs_with_its_files_above_the_evals_folder(tmp_path, kind, app):
    source = """
        import os, pathlib, rules
        def run(text):
            prompt = (pathlib.Path(__file__).parent / "../prompts/router.md").read_text()
            return f"{os.path.basename(os.getcwd())} {prompt} {rules.RULES}"
        if __name__ == "__main__":
            print(run(""))
    """
    climb = {"editable": [PROMPT_FILE, "../../src/"]}
    path = repository(tmp_path, {"src/app.py": source}, commit=False, root="../..", app=app, hillclimb=climb)
    eval = freeze(load_eval(path))
    changes = {PROMPT_FILE: "new", "../../src/rules.py": "from more import *", "../../src/more.py": "RULES = 2"}
    assert outputs(eval, ["x"], variant=patch(read_variant(eval), changes)) == ["router new 2"]
    assert (tmp_path / "src/rules.py").read_text() == "RULES = {}\n"


def test_a_command_proposer_has_the_files_at_their_names_from_the_evals_folder(tmp_path):
    script = 'echo more >> "$0"; mv ../../src/rules.py ../../src/b.py; pwd | grep -o evals/router > ../router/c.md'
    script += "; touch ../../src/.state ../../src/b.py.bak"
    climb = {"editable": ["../.."], "proposer": {"command": ["sh", "-c", script, PROMPT_FILE]}}
    eval = freeze(load_eval(repository(tmp_path, {"prompts/router.md": "a\n"}, hillclimb=climb)))
    evidence = Evidence.model_construct(files=read_variant(eval).files, settings={}, editable_settings=[])
    assert asyncio.run(CommandProposer(eval).propose(evidence, Scripted())).files == {
        PROMPT_FILE: "a\nmore\n",
        "../../src/rules.py": None,
        "../../src/b.py": "RULES = {}\n",
        "c.md": "evals/router\n",
    }
