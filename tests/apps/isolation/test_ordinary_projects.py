"""Projects that are built, installed into themselves, or edited while they run."""

import os
import shutil
import venv

import pytest

from evalclimb.apps import freeze, read_variant
from evalclimb.core.errors import GraderFailed, Unfinished
from evalclimb.graders import build_grader
from support.apps import make_eval, outputs, patch, write_files
from support.grading import grade
from support.sandboxes import every_kind, needs_supervisor

kind = every_kind
SHELL = {"command": ["sh"]}


@pytest.mark.parametrize(("built", "baseline"), [(2, "built"), (-2, "old")])
def test_a_build_that_goes_by_file_times_takes_up_a_patch_and_the_users_last_edit(tmp_path, built, baseline):
    files = {"source": "old", "product": "built", **{f"more/{n}": "" for n in range(250)}}
    eval = make_eval(tmp_path, SHELL, files, hillclimb={"editable": ["source"]})
    for name, age in {"source": 0, "product": built}.items():
        os.utime(tmp_path / name, (1_700_000_000 + age,) * 2)
    eval, script = freeze(eval), "[ source -nt product ] && cp source product; cat product; echo x >> source"
    assert outputs(eval, [script] * 2) == [baseline] * 2
    assert outputs(eval, [script] * 2, variant=patch(read_variant(eval), {"source": "new"})) == ["new"] * 2


@needs_supervisor
@pytest.mark.parametrize("record", ["shop.pth", "__editable___shop_finder.py"])
def test_a_command_imports_an_editable_install_from_its_workspace(tmp_path, kind, record):
    source = "with open(__file__ + '.cache', 'a+') as cache:\n cache.write('x'); cache.seek(0); print(cache.read())"
    write_files(tmp_path, {"src/shop.py": source})
    venv.create(tmp_path / ".venv", symlinks=True)
    text = f"{tmp_path}/src" if record == "shop.pth" else f"import sys; sys.path.append('{tmp_path}/src')"
    write_files(next(tmp_path.glob(".venv/lib/*/site-packages")), {"shop.pth": f"import {record[:-3]}", record: text})
    eval = freeze(make_eval(tmp_path, SHELL, hillclimb={"editable": ["src"]}))
    assert outputs(eval, ["python -c 'import shop'"] * 2) == ["x", "x"]
    assert not (tmp_path / "src/shop.py.cache").exists()
    added = patch(read_variant(eval), {"src/added.py": "print('new')"})
    shutil.rmtree(tmp_path / "src")
    assert outputs(eval, ["python -c 'import shop, added'"], variant=added) == ["x\nnew"]


def test_a_package_of_an_npm_workspace_is_the_workspaces_own(tmp_path):
    files = {"packages/a/index.js": "old", "node_modules/x/index.js": "x", "node_modules/@shop/y/index.js": "y"}
    eval = make_eval(tmp_path, SHELL, files, hillclimb={"editable": ["packages"]})
    (tmp_path / "node_modules/a").symlink_to("../packages/a")
    (tmp_path / "node_modules/@shop/a").symlink_to("../../packages/a")
    script = "cd node_modules; cat x/* @shop/y/* a/*; echo; realpath --relative-to=.. a @shop/a | xargs"
    variant = patch(read_variant(eval), {"packages/a/more.js": "new"})
    assert outputs(eval, [script] * 2, variant=variant) == ["xyoldnew\npackages/a packages/a"] * 2


@needs_supervisor
def test_a_python_grader_is_stopped_by_a_deleted_file_only_if_it_could_have_used_it(tmp_path):
    source = """
        import glob, importlib
        def grade(output):
            importlib.invalidate_caches()
            import colorsys
            return output == "plain" or len(glob.glob("*.md")) > 0
    """
    write_files(tmp_path, {"grade.py": source, "notes.md": ""})
    eval = make_eval(tmp_path, SHELL, grader={"type": "python", "function": "grade.py:grade"})
    eval = freeze(eval)
    eval.snapshot.sources.add(str(tmp_path / "notes.md"))  # As if git tracked it.
    (tmp_path / "notes.md").unlink()
    assert grade(build_grader(eval), eval.cases[0], "plain").score == 1
    with pytest.raises(Unfinished, match=r"notes\.md"):
        grade(build_grader(eval), eval.cases[0], "lists")


@needs_supervisor
def test_a_python_grader_may_write_its_own_files_but_not_the_prompt_or_the_cases(tmp_path):
    write_files(tmp_path, {"grade.py": "grade = lambda output: open(output, 'a').write('x')", "seen.txt": ""})
    grader = {"type": "python", "function": "grade.py:grade", "files": "seen.txt"}
    eval = freeze(make_eval(tmp_path, SHELL, {"prompt.md": ""}, grader=grader, hillclimb={"editable": ["prompt.md"]}))
    grader = build_grader(eval)
    assert [grade(grader, eval.cases[0], name).score for name in ("seen.txt", "new.txt")] == [1, 1]
    for name in ("prompt.md", "cases.jsonl"):
        with pytest.raises(GraderFailed, match="Permission denied"):
            grade(grader, eval.cases[0], name)
