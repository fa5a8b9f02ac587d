"""The app of another commit runs beside the working tree's, with the same hiding and the same ignored files."""

import pickle
import shutil

import pytest

from evalclimb.apps import freeze, read_variant
from evalclimb.apps.repository.versions import at_version
from evalclimb.core.errors import BadInput
from evalclimb.core.settings.app import AppSettings
from evalclimb.loading import load_eval
from support.apps import outputs, write_files
from support.git import git
from support.sandboxes import every_kind, needs_supervisor
from support.stories.repository import PROMPT_FILE, repository

kind = every_kind


def both_sides(top, app=None):
    """The working tree's eval, and that of the last commit."""
    git(top, "clone", ".", export := top.with_name("export"))
    changed = (
        git(top, "diff", "--name-only", "HEAD") + "\n" + git(top, "ls-files", "-o", "--exclude-standard")
    ).split()
    eval = freeze(load_eval(top / "evals/router"))
    earlier = at_version(eval, export, changed, app and AppSettings(**app))
    shutil.rmtree(export)
    return eval, earlier


@needs_supervisor
def test_a_program_gets_the_commits_files_by_every_route(tmp_path, kind):
    top = tmp_path / "repo"
    files = {"prompts/router.md": "old ", "src/gone/a.txt": "gone ", ".gitignore": ".env", ".env": "env "}
    repository(top, files, app={"command": ["sh"]}, hillclimb={"editable": ["../../src", "../../added.md"]})
    shutil.rmtree(top / "src/gone")
    write_files(top, {"prompts/router.md": "new ", "added.md": "added ", "data/other.jsonl": "edited"})
    now, earlier = both_sides(top)
    names = f"{PROMPT_FILE} {top}/prompts/router.md ../../src/gone/a.txt ../../added.md ../../.env ../../data/*"
    script = [f"cat {names} 2>/dev/null; true"]
    assert outputs(earlier, script) == outputs(pickle.loads(pickle.dumps(earlier)), script) == ["old old gone env "]
    assert outputs(now, script) == ["new new added env "]
    assert read_variant(now).harness != read_variant(earlier).harness


def test_a_model_app_gets_the_commits_prompt_and_instructions(tmp_path):
    app = {"model": "m", "system_prompt": PROMPT_FILE, "instructions": "../../rules"}
    repository(top := tmp_path / "repo", {"prompts/router.md": "old", "rules/a.md": "a", "rules/b.md": "b"}, app=app)
    (top / "rules/a.md").rename(top / "rules/c.md")
    write_files(top, {"prompts/router.md": "new"})
    files = read_variant(both_sides(top)[1]).files
    assert files == {PROMPT_FILE: "old", "../../rules/a.md": "a", "../../rules/b.md": "b"}


def test_an_entry_point_may_have_moved_since(tmp_path):
    top, before = tmp_path / "repo", {"python": "../../lib/old.py:run"}
    repository(top, {"lib/old.py": "run = lambda text: 'old'"}, app=before)
    shutil.rmtree(top / "lib")
    repository(top, {"src/new.py": "run = lambda text: 'new'"}, commit=False, app={"python": "../../src/new.py:run"})
    assert [outputs(side, ["x"]) for side in both_sides(top, before)] == [["new"], ["old"]]
    with pytest.raises(BadInput, match=r"new\.py, which is not a file"):
        both_sides(top)


def test_a_recording_is_the_commits_and_a_change_to_the_cases_alone_is_no_other_variant(tmp_path):
    top, cases = tmp_path / "repo", [{"id": "case-0", "input": "x", "expected": "y"}]
    repository(top, {"out.csv": "id,output\ncase-0,old"}, cases, app={"recorded": "../../out.csv"})
    write_files(top, {"out.csv": "id,output\ncase-0,new"})
    assert [outputs(side, ["x"]) for side in both_sides(top)] == [["new"], ["old"]]
    git(top, "checkout", "out.csv")
    repository(top, commit=False, app={"command": ["sh"]})
    assert len({read_variant(side).id for side in both_sides(top)}) == 1
