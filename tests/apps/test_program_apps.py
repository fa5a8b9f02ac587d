"""`python` and `command` apps: their entry points, workspaces and processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv

import pytest

from evalclimb.apps import freeze, read_variant
from evalclimb.core.errors import BadInput
from evalclimb.graders import build_grader
from support.apps import alive, answers, make_eval, outputs, patch, write_files

PYTHON = {"python": "app.py:run"}
SHELL = {"command": ["sh", "app.sh"]}


def test_python_app_may_print_be_async_and_have_modules_named_like_ours(tmp_path):
    source = """
        import asyncio, os, sys
        import storage, tasks, model
        print("loading")
        async def run(text):
            print('{"output": "forged"}'); os.write(1, b"raw\\n"); assert sys.stdin.read() == ""
            await asyncio.sleep(0)
            return {"queue": storage.QUEUE + tasks.MARK + model.MARK, "text": text}
    """
    files = {"storage/__init__.py": "QUEUE = 'returns'", "tasks.py": "MARK = '!'", "model.py": "MARK = '?'"}
    text = "badge {{ qty }} {# é\r\n\0\u2028 "
    [output] = outputs(make_eval(tmp_path, PYTHON, {"app.py": source, **files}), [text])
    assert output == json.dumps({"queue": "returns!?", "text": text}, ensure_ascii=False)


def test_what_a_function_returns_becomes_text(tmp_path):
    source = """
        import dataclasses, enum
        Row = dataclasses.make_dataclass("Row", ["n"])
        class Queue(str, enum.Enum):
            BILLING = "billing"
        def run(kind):
            return {"none": None, "row": Row(1), "enum": Queue.BILLING, "stream": (x for x in "ab"), "flag": True,
                    "broken": "\\ud800", "object": object()}[kind]
    """
    found = answers(
        make_eval(tmp_path, PYTHON, {"app.py": source}), ["none", "row", "enum", "stream", "flag", "broken", "object"]
    )
    assert [answer.output for answer in found] == ["", '{"n": 1}', "billing", "ab", "true", "\ufffd", ""]
    assert "neither text nor JSON" in found[-1].error


def test_an_object_fills_a_function_of_several_parameters(tmp_path):
    files = {"src/shop/__init__.py": "", "src/shop/api.py": "def run(a, b): return a - b"}
    assert outputs(make_eval(tmp_path, {"python": "shop.api:run"}, files), [{"b": 1, "a": 3}]) == ["2"]


def test_three_repeats_of_an_app_that_counts_its_calls_differ(tmp_path):
    eval = make_eval(tmp_path, PYTHON, {"app.py": "n = []\ndef run(text):\n n.append(1)\n return len(n)"})
    assert sorted(outputs(eval, ["oak"] * 3, together=True)) == ["1", "2", "3"]
    cold = make_eval(tmp_path, {**PYTHON, "warm": False})
    assert outputs(cold, ["oak"] * 3) == ["1", "1", "1"]


@pytest.mark.parametrize(
    ("failure", "said"),
    [("raise KeyError('b')", "KeyError: 'b' (app.py, line 4)"), ("os._exit(3)", "code 3"), ("exit(2)", "SystemExit")],
)
def test_a_crash_costs_its_own_trial(tmp_path, failure, said):
    source = f"import os\nfrom sys import exit\ndef run(text):\n  if text == 'b': {failure}\n  return text.upper()"
    a, b, c = answers(make_eval(tmp_path, PYTHON, {"app.py": source}), ["a", "b", "c"], together=True)
    assert (a.output, c.output, b.status, b.fault) == ("A", "C", "error", "app")
    assert said in b.error


def test_code_that_does_not_load_is_bad_input_unless_a_patch_broke_it(tmp_path):
    eval = make_eval(tmp_path, PYTHON, {"app.py": "import absent_package"}, hillclimb={"editable": ["app.py"]})
    with pytest.raises(BadInput, match=r"absent_package.*app\.interpreter"):
        answers(eval, ["a"])
    found = answers(eval, ["a"] * 5, variant=patch(read_variant(eval), {"app.py": "def run(:"}))
    assert {(answer.status, answer.fault, "SyntaxError" in answer.error) for answer in found} == {
        ("error", "app", True)
    }


def test_command_gets_its_input_byte_for_byte_and_loses_one_newline(tmp_path):
    eval = make_eval(tmp_path, {"command": ["cat"]})
    big = "é" * 300_000
    assert outputs(eval, [" a\r\nb \n\n", "c", {"k": "é"}, big]) == [" a\r\nb \n", "c", '{"k": "é"}', big]


def test_a_command_that_fails_or_floods_is_an_error(tmp_path):
    script = 'read x; case $x in fail) echo no luck >&2; exit 4;; flood) yes;; *) echo "$x";; esac'
    fail, flood, fine = answers(make_eval(tmp_path, SHELL, {"app.sh": script}), ["fail", "flood", "fine"])
    assert fail.error == "The command exited with code 4: no luck"
    assert (flood.error, flood.output, fine.output) == ("The command printed more than 16 MB", "", "fine")


@pytest.mark.parametrize(
    ("app", "said"),
    [
        ({"command": ["no-such-program"]}, "was not found"),
        ({"command": ["sh app.sh"]}, "each argument"),
        ({"command": ["sh", "missing.sh"]}, "not a file"),
        ({"command": ["./app.sh"]}, "not executable"),
        ({"command": ["sh", "grade.sh"]}, "hidden"),
        ({"python": "missing.py:run"}, "not a file"),
        ({"python": "app.py"}, "router.py:route"),
    ],
)
def test_a_wrong_entry_point_is_named_before_anything_runs(tmp_path, app, said):
    with pytest.raises(BadInput, match=said):
        files, grader = (
            {"app.sh": "cat", "app.py": "", "grade.sh": ""},
            {"type": "command", "command": ["sh", "grade.sh"]},
        )
        read_variant(make_eval(tmp_path, app, files, grader=grader))


@pytest.mark.parametrize("form", ["relative", "absolute", "direct"])
def test_a_variant_runs_from_its_own_files(tmp_path, form):
    command = {"relative": ["sh", "app.sh"], "absolute": ["sh", str(tmp_path / "app.sh")], "direct": ["./app.sh"]}[form]
    files = {"app.sh": '#!/bin/sh\ncat "$(dirname "$0")"/notes/*', "notes/a.md": "A", "notes/b.md": "B"}
    eval = make_eval(tmp_path, {"command": command}, files, hillclimb={"editable": ["notes", "app.sh"]})
    (tmp_path / "app.sh").chmod(0o755)
    variant = patch(read_variant(eval), {"notes/a.md": "patched ", "notes/b.md": None, "notes/c.md": "C"})
    assert outputs(eval, ["x"], variant=variant) == ["patched C"]
    assert outputs(eval, ["x"]) == ["AB"]


def test_the_projects_own_python_runs_the_patched_copy_of_an_editable_install(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    [packages] = tmp_path.glob(".venv/lib/*/site-packages")
    write_files(packages, {"only_here.py": "NAME = 'venv'", "shop.pth": str(tmp_path / "lib")})
    source = "import only_here, shop\ndef run(text): return only_here.NAME + shop.WORD"
    files = {"app.py": source, "lib/shop.py": "WORD = ' old'"}
    eval = make_eval(tmp_path, PYTHON, files, hillclimb={"editable": ["lib/shop.py"]})
    assert outputs(eval, ["x"], variant=patch(read_variant(eval), {"lib/shop.py": "WORD = ' new'"})) == ["venv new"]


def test_an_eval_in_a_subfolder_reaches_the_project_and_notices_its_changes(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "", "shop/__init__.py": "", "shop/rules.py": "WORD = 'one'"})
    eval = make_eval(tmp_path / "evals", PYTHON, {"app.py": "from shop.rules import WORD\ndef run(text): return WORD"})
    before = read_variant(eval)
    assert outputs(eval, ["x"]) == ["one"]
    write_files(tmp_path, {"report.html": "saved"})
    assert read_variant(eval) == before
    write_files(tmp_path, {"shop/rules.py": "WORD = 'three'"})
    assert read_variant(eval) != before


MESSY = """
    import json, os, pathlib, shutil, sys, tempfile
    def run(text):
        here = pathlib.Path()
        seen = {str(p): p.read_text() for p in here.rglob("*") if p.is_file() and p.suffix not in (".py", ".pyc")}
        seen["elsewhere"] = [*os.listdir(tempfile.gettempdir()), *(p.name for p in pathlib.Path("..").glob("*.txt"))]
        if text == "mess":
            for name in ("new.txt", "../above.txt", tempfile.gettempdir() + "/temp.txt", "facts.txt"):
                pathlib.Path(name).write_text("mess")
            shutil.rmtree("docs")
            os.makedirs(".git/objects"); (here / ".git/HEAD").write_text("mess")
            (here / "photo.bin").write_bytes(b"\\xff\\0")
            os.makedirs("locked/in"); os.chmod("locked", 0)
        return json.dumps(seen)
    if __name__ == "__main__":
        print(run(sys.stdin.read()))
"""


@pytest.mark.parametrize("app", [PYTHON, {"command": [sys.executable, "-S", "app.py"]}])
def test_each_trial_starts_clean_and_its_end_state_comes_back(tmp_path, app):
    eval = make_eval(tmp_path, app, {"app.py": MESSY, "facts.txt": "fact", "docs/a.txt": "a", ".git/HEAD": "old"})
    first, messy, last = answers(eval, ["look", "mess", "look"], files={1: {"in/case.txt": "given"}})
    assert json.loads(first.output).keys() == {"facts.txt", "docs/a.txt", "prompt.md", "elsewhere"}
    assert json.loads(messy.output)["in/case.txt"] == "given"
    assert messy.files == {"in/case.txt": "given", "new.txt": "mess", "facts.txt": "mess"}
    assert (json.loads(last.output), last.files) == (json.loads(first.output), {})
    assert (tmp_path / "facts.txt").read_text() == "fact"


def test_a_warm_process_keeps_neither_a_database_row_nor_a_cases_module(tmp_path):
    source = """
        import sqlite3
        db = sqlite3.connect("state.db"); db.execute("create table if not exists t (x)")
        def run(text):
            if text == "module":
                import solution
                return solution.N
            db.execute("insert into t values (1)"); db.commit()
            return db.execute("select count(*) from t").fetchone()[0]
    """
    files = {2: {"solution.py": "N = 7"}, 3: {"solution.py": "N = 8"}}
    found = outputs(make_eval(tmp_path, PYTHON, {"app.py": source}), ["row", "row", "module", "module"], files=files)
    assert found == ["1", "1", "7", "8"]


DAEMON = """
    import os, subprocess, sys, time
    def run(text):
        if text == "fine":
            return "fine"
        subprocess.run(["sh", "-c", "env -i setsid sleep 600 >/dev/null 2>&1 & echo $! >> " + text.split()[1]])
        with open(text.split()[1], "a") as file:
            print(os.getpid(), file=file)
        time.sleep(600 if text.startswith("hang") else 0)
        return "left"
    if __name__ == "__main__":
        print(run(sys.stdin.read()))
"""
needs_linux = pytest.mark.skipif(not shutil.which("setsid"), reason="only Linux lets a daemon be caught")


@needs_linux
@pytest.mark.parametrize("app", [PYTHON, {"command": [sys.executable, "-S", "app.py"]}])
def test_a_hung_app_costs_one_trial_and_leaves_no_daemon(tmp_path, app):
    eval, pids = make_eval(tmp_path / "eval", app, {"app.py": DAEMON}), tmp_path / "pids"
    inputs = [f"leave {pids}", "fine", f"hang {pids}", "fine"]
    found = answers(eval, inputs, timeout=lambda text: 1 if text.startswith("hang") else 60)
    assert [answer and answer.output for answer in found] == ["left", "fine", None, "fine"]
    assert [alive(pid) for pid in pids.read_text().split()] == [False] * 4


@needs_linux
@pytest.mark.slow
def test_killing_evalclimb_leaves_no_process(tmp_path):
    eval, pids = make_eval(tmp_path / "eval", PYTHON, {"app.py": DAEMON}), tmp_path / "pids"
    pids.touch()
    script = f"from support.apps import *; answers(load_eval({str(eval.path)!r}), ['hang {pids}'])"
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": ":".join(sys.path)}) as ours:
        while len(pids.read_text().split()) < 2:
            assert ours.poll() is None
            time.sleep(0.02)
        assert all(map(alive, pids.read_text().split()))
        ours.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 10
    while any(map(alive, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.02)


STALE = {
    "app.py": """
        import helper
        def run(text):
            hits = LOG
            open(hits, "a").write(open("facts.txt").read() + os.environ.get("SHOP_MODEL", ""))
            return open("facts.txt").read() + open("kb/" + text).read()
    """,
    "helper.py": "",
    "facts.txt": "1",
    "kb/oak": "1",
}


@pytest.mark.parametrize(
    ("name", "matters"),
    [(name, True) for name in ("app.py", "helper.py", "cache/new.py", "uv.lock", ".env")]
    + [(name, False) for name in ("hits.txt", "app.log", "result.json", "README.md", "__pycache__/x.pyc")]
    + [(name, False) for name in ("cases.jsonl", "eval.yaml", ".evalclimb/x", ".git/HEAD", "prompt.md")],
)
def test_the_harness_changes_with_the_code_and_not_with_outputs(tmp_path, name, matters):
    files = STALE | {"app.py": STALE["app.py"].replace("LOG", repr(str(tmp_path / "hits.txt")))}
    eval = make_eval(tmp_path, PYTHON, files, hillclimb={"editable": ["prompt.md"]})
    before = read_variant(eval).harness
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("\n# more\n")
    assert (read_variant(eval).harness != before) == matters


def test_a_module_that_only_the_grader_imports_is_hidden_too(tmp_path):
    files = {
        "grade.py": "import app, solutions\ndef grade(output): return True",
        "app.py": "import os, shared\ndef run(text): return sorted(x for x in os.listdir() if x.endswith('.py'))",
        "shared.py": "",
        "solutions.py": "import shared",
    }
    eval = make_eval(tmp_path, PYTHON, files, grader={"type": "python", "function": "grade.py:grade"})
    assert outputs(eval, ["x"]) == ['["app.py", "shared.py"]']


def test_a_module_that_the_grader_loads_by_a_computed_name_is_hidden_too(tmp_path):
    files = {
        "grade.py": "__import__('solu' + 'tions')\ndef grade(output): import later",
        "app.py": "import os\ndef run(text): return [x for x in os.listdir() if x.endswith('.py')]",
        **dict.fromkeys(("solutions.py", "later.py"), ""),
    }
    eval = freeze(make_eval(tmp_path, PYTHON, files, grader={"type": "python", "function": "grade.py:grade"}))
    build_grader(eval)
    assert outputs(eval, ["x"]) == ['["app.py"]']


def test_a_module_that_was_wrongly_hidden_is_named_with_the_way_out(tmp_path):
    files = {"grade.py": "import shared", "shared.py": "", "app.py": "__import__('shared')\nrun = str"}
    grader = {"type": "python", "function": "grade.py:grade"}
    with pytest.raises(BadInput, match=r"add `!shared\.py` to `app\.ignore`"):
        outputs(make_eval(tmp_path, PYTHON, files, grader=grader), ["x"])
    assert outputs(make_eval(tmp_path, PYTHON | {"ignore": "!shared.py"}, grader=grader), ["x"]) == ["x"]
