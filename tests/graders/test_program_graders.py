import asyncio
import sys
import time
from contextlib import suppress

import psutil
import pytest

from evalclimb.apps.isolation.sandbox import isolation
from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.records import Answer, Case
from evalclimb.graders import build_grader
from evalclimb.loading import load_eval
from support.evals import tickets, write_eval
from support.grading import cases_of, grade, grader_for
from support.prefect_server import wait_for

CASE = Case(id="c", input="$(touch owned); `touch owned`", expected="oak")


def function(folder, source, **settings):
    (folder / "grade.py").write_text(source)
    return grader_for({"type": "python", "function": "grade.py:grade"} | settings, [CASE], folder)


def command(folder, source, **settings):
    (folder / "check.py").write_text(source)
    return grader_for({"type": "command", "command": [sys.executable, "-S", "check.py"]} | settings, [CASE], folder)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def outcomes(grader, outputs):
    async def run():
        grades = [grader.grade(CASE, Answer(output), None) for output in outputs]
        return await asyncio.gather(*grades, return_exceptions=True)

    return asyncio.run(run())


def test_a_function_gets_what_it_names_and_may_have_its_own_tasks_and_storage(tmp_path, capfd):
    (tmp_path / "tasks.py").write_text("from storage import same")
    (tmp_path / "storage.py").write_text("def same(a, b): return a == b")
    source = (
        "import tasks\nasync def grade(case, output):\n print('hi')\n return tasks.same(output, case.expected), 'why'"
    )
    grader = function(tmp_path, source)
    assert [(mark.score, mark.reason) for mark in outcomes(grader, ["oak", "elm"])] == [(1, "why"), (0, "why")]
    assert grade(grader, CASE, "oak").score == 1
    assert capfd.readouterr().out == ""
    (tmp_path / "storage.py").write_text("def same(a, b): return a != b")
    changed = function(tmp_path, source)
    assert changed.fingerprint != grader.fingerprint
    assert grade(changed, CASE, "oak").score == 0


def test_a_crash_hang_or_bad_value_costs_one_grade_and_leaves_no_process(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    grader = function(tmp_path, "import os, sys, time\ndef grade(output): return eval(output)", timeout=1)
    bad = ["1/0", "None", "'pass'", "5", "float('nan')", "{'ok': 'x'}", "sys.exit(0)", "os._exit(3)", "time.sleep(60)"]
    *failures, first, second = outcomes(grader, [*bad, "True", "{'score': 0.25, 'reason': 'r'}"])
    assert all(isinstance(failure, GraderFailed) for failure in failures)
    assert "ZeroDivisionError" in str(failures[0])
    assert (first.score, second.score) == (1, 0.25)
    wait_for(lambda: set(filter(alive, psutil.Process().children(recursive=True))) <= before, seconds=10)


def test_a_slow_function_gets_several_processes_and_at_most_eight(tmp_path):
    source = "import os, time\ndef grade(output):\n time.sleep(float(output))\n return True, str(os.getpid())"
    grader = function(tmp_path, source)
    assert 1 < len({one.reason for one in outcomes(grader, ["0.3"] * 32)}) <= 8


def test_a_functions_process_outlives_an_exception_but_not_a_cancelled_grade(tmp_path):
    source = "import os, time\ndef grade(output):\n time.sleep(float(output))\n return True, str(os.getpid())"
    grader = function(tmp_path, source)

    async def run():
        first = psutil.Process(int((await grader.grade(CASE, Answer("0"), None)).reason))
        with pytest.raises(GraderFailed, match="ValueError"):
            await grader.grade(CASE, Answer("no number"), None)
        assert alive(first)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(grader.grade(CASE, Answer("60"), None), 0.1)
        assert not alive(first)
        return await grader.grade(CASE, Answer("0"), None)

    assert asyncio.run(run()).score == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(output): ...", "no function named `grade`"),
        ("def grade(reply): ...", "takes `reply`. Name its parameters from: output"),
        ("import no_such_thing", r"no_such_thing.*grade\.py, line 1"),
        ("def grade(:", "SyntaxError"),
    ],
)
def test_a_function_that_cannot_work_is_refused_at_once(tmp_path, source, message):
    with pytest.raises(BadInput, match=message):
        function(tmp_path, source)


def test_a_command_gets_the_trial_as_data_in_the_end_state(tmp_path):
    source = (
        "import json, os, sys, solution\ndata = json.load(sys.stdin)\n"
        f"assert data['input'] == {CASE.input!r} and not os.path.exists('owned') and not os.path.exists('left')\n"
        "open('left', 'w')\nassert solution.tree == data['expected'], 'wrong tree'"
    )
    grader = command(tmp_path, source)
    for _ in range(2):
        assert grade(grader, CASE, Answer("", files={"solution.py": "tree = 'oak'"})).score == 1
    mark = grade(grader, CASE, Answer("", files={"solution.py": "tree = 'elm'", "check.py": "pass"}))
    assert (mark.score, "wrong tree" in mark.reason) == (0, True)
    assert command(tmp_path, source + "\n").fingerprint != grader.fingerprint


def test_a_fenced_answer_is_saved_and_the_graders_folder_replaces_the_apps(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "real").write_text("")
    source = "import os, solution\nassert os.listdir('tests') == ['real']\nprint('{\"score\": %s}' % solution.n)"
    grader = command(tmp_path, source, output_file="solution.py", files="tests")
    assert grade(grader, CASE, Answer("Here:\n```python\nn = 0.5\n```", files={"tests/conftest.py": ""})).score == 0.5


def test_a_cases_own_tests_are_not_replaced_by_the_projects(tmp_path):
    (tmp_path / "check.py").write_text("pass")
    case = Case(id="c", input="x", files={"check.py": "assert False"})
    settings = {"type": "command", "command": [sys.executable, "-S", "check.py"]}
    assert grade(grader_for(settings, [case], tmp_path), case, Answer("", files=case.files)).score == 0
    listed = grader_for(settings | {"files": "check.py"}, [case], tmp_path)
    assert grade(listed, case, Answer("", files=case.files)).score == 1


def test_code_that_hangs_fails_and_its_children_die(tmp_path):
    source = (
        "import subprocess, time\nchild = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
        f"open({str(tmp_path / 'pid')!r}, 'w').write(str(child.pid))\ntime.sleep(60)"
    )
    mark = grade(command(tmp_path, source, timeout=2), CASE, "")
    assert (mark.score, "time limit" in mark.reason) == (0, True)
    time.sleep(0.1)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.skipif(not isolation(), reason="needs bubblewrap or Landlock")
def test_graded_code_gets_neither_the_cases_nor_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    (tmp_path / "cases.jsonl").write_text("the answers")
    source = f"import os\nprint(dict(os.environ))\nprint(open({str(tmp_path / 'cases.jsonl')!r}).read())"
    reason = grade(command(tmp_path, source), CASE, "").reason
    assert "the answers" not in reason
    assert grade(command(tmp_path, "import os\nassert 'made-up' not in str(os.environ)"), CASE, "").score == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["pytest -q"]}, "each argument as an item"),
        ({"command": ["true"], "files": "gone"}, "gone, which cannot be read"),
        ({"command": ["true"], "output_file": "../x"}, "not inside"),
    ],
)
def test_a_command_that_cannot_work_is_refused_at_once(tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        grader_for({"type": "command"} | settings, cases_of(None), tmp_path)


def test_an_end_state_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(GraderFailed, match="outside"):
        grade(command(tmp_path, ""), CASE, Answer("", files={str(tmp_path / "x"): ""}))
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("word", ["{top}/check.py", "{top}/eval/check.py", "../check.py", "check.py"])
def test_a_script_works_wherever_it_is_and_an_edit_to_it_or_its_module_counts(tmp_path, word):
    folder, word = tmp_path / "eval", word.format(top=tmp_path)
    path = write_eval(folder, tickets(1), grader={"type": "command", "command": [sys.executable, "-BS", word]})
    script, seen = (folder / word).resolve(), set()
    for source, module, score in (("import rule", "", 1), ("import rule", "1/0", 0), ("import rule\n", "1/0", 0)):
        script.write_text(source)
        script.with_name("rule.py").write_text(module)
        eval = load_eval(path)
        grader = build_grader(eval)
        assert script in eval.hidden and grade(grader, CASE, "").score == score
        seen.add(grader.fingerprint)
    assert len(seen) == 3


def test_data_that_a_function_loads_counts_and_what_it_writes_does_not(tmp_path):
    source = (
        "R = open('right.txt').read()\ndef grade(output):\n open('graded.txt', 'a').write(output)\n return output in R"
    )
    (tmp_path / "right.txt").write_text("oak")
    before = function(tmp_path, source)
    assert grade(before, CASE, "oak").score == 1
    assert function(tmp_path, source).fingerprint == before.fingerprint
    (tmp_path / "right.txt").write_text("elm")
    assert function(tmp_path, source).fingerprint != before.fingerprint
