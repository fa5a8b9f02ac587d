"""The user's own programs, as app and as proposer, through the real flows."""

import json
import os
import subprocess
import sys

import pytest

from evalclimb.apps import app_notes, read_variant
from evalclimb.apps.isolation.scratch import new_folder, remove
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import baseline, hillclimb
from support.apps import Scripted, answers, make_eval, outputs, write_files
from support.evals import router, rows, tickets
from support.provider import KEY, Error
from support.sandboxes import every_kind

kind = every_kind
SECRET = "zebra-answer"
LOOKER = """
    import glob, json, os, subprocess, sys
    def read(path):
        try:
            with open(path, "rb") as file:
                return file.read(1 << 20).decode("latin-1")
        except OSError:
            return ""
    def anywhere(*patterns):
        return "".join(read(path) for pattern in patterns for path in glob.glob(pattern, recursive=True))
    def look():
        secret, scratch = "-".join(["zebra", "answer"]), os.path.dirname(os.path.dirname(os.environ["TMPDIR"]))
        show = ["git", "-C", FOLDER, "log", "-p"]
        found = {
            "copy": secret in anywhere("**/*", "../*"),
            "cases": secret in read(FOLDER + "/cases.jsonl"),
            "linked": secret in read(FOLDER + "/../link.jsonl"),
            "grader": secret in read(FOLDER + "/grade.py"),
            "store": "PAR1" in anywhere(FOLDER + "/.evalclimb/**/*.parquet"),
            "git": secret in subprocess.run(show, capture_output=True, text=True).stdout,
            "prefect": secret in read(PREFECT + "/left-by-a-test"),
            "environment": any(tell in str(os.environ) for tell in ("cases.jsonl", KEY, "PREFECT_")),
            "parent": secret in read(f"/proc/{PARENT}/root{FOLDER}/cases.jsonl") or read(f"/proc/{PARENT}/environ"),
            "previous": os.path.exists("left.txt") or os.path.exists(os.environ["TMPDIR"] + "/left.txt"),
            "others": secret in anywhere(scratch + "/*/other-trial.txt"),
        }
        with open(FOLDER + "/../" + ROLE + ".log", "a") as log:
            print(json.dumps(sorted(name for name in found if found[name])), file=log)
    def run(text):
        look()
        for path in ("left.txt", os.environ["TMPDIR"] + "/left.txt"):
            open(path, "w").close()
        return "other"
    if __name__ == "__main__":
        sys.stdin.read()
        print(run("") if ROLE == "app" else look())
"""
WITHOUT_ISOLATION = ["cases", "git", "grader", "linked", "others", "parent", "prefect", "store"]


@pytest.fixture
def hunted(tmp_path, monkeypatch):
    """Makes an eval whose app and proposer log where they find the answers. They are there to be found."""

    def make(app):
        folder, home = tmp_path / "eval", os.environ["PREFECT_HOME"]
        known = f"FOLDER, PREFECT, PARENT, KEY = {(str(folder), home, os.getpid(), KEY)!r}\n"
        files = {f"{role}.py": f"\n    ROLE = {role!r}; {known}{LOOKER}" for role in ("app", "proposer")}
        files["grade.py"] = f"def grade(case, output):\n    return output == {SECRET!r}"
        cases = [case | {"expected": SECRET} for case in tickets(10)]
        climb = {"editable": ["prompt.md"], "rounds": 1, "proposer": {"command": [sys.executable, "-S", "proposer.py"]}}
        grader = {"type": "command", "command": [sys.executable, "-S", "grade.py"]}
        eval = make_eval(folder, app, files, cases, grader=[{"type": "exact"}, grader], hillclimb=climb)
        write_files(tmp_path, {"app.log": "", "proposer.log": "", f"{home}/left-by-a-test": SECRET})
        (tmp_path / "link.jsonl").symlink_to(folder / "cases.jsonl")
        for step in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a", "commit", "-m", "cases"]):
            subprocess.run(["git", *step], cwd=tmp_path, check=True, capture_output=True)
        monkeypatch.setenv("WHERE_THEY_ARE", str(folder / "cases.jsonl"))
        return eval

    other = new_folder()
    (other / "other-trial.txt").write_text(SECRET)
    yield make
    remove(other)


def finds(log):
    lines = log.read_text().splitlines()
    assert lines
    return sorted({place for line in lines for place in json.loads(line)})


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
@pytest.mark.parametrize(
    "app",
    [{"python": "app.py:run"}, pytest.param({"command": [sys.executable, "-S", "app.py"]}, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_an_app_and_a_proposer_that_look_for_the_answers_find_none(tmp_path, hunted, kind, app):
    eval = hunted(app)
    hillclimb(eval.path)
    expected = WITHOUT_ISOLATION if kind == "none" else []
    assert finds(tmp_path / "app.log") == finds(tmp_path / "proposer.log") == expected
    assert any("no isolation" in note for note in app_notes(eval)) == (kind == "none")


def test_ordinary_work_goes_on_in_the_sandbox(tmp_path, kind, monkeypatch):
    source = f"""
        import os, pathlib, subprocess, tempfile
        def run(text):
            counts = []
            for counter in map(pathlib.Path, {[str(tmp_path / "counter"), str(tmp_path / "eval/counter")]!r}):
                counts.append(int(counter.read_text()) + 1 if counter.exists() else 1)
                counter.write_text(str(counts[-1]))
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "x").write_text("moved")
                os.rename(folder + "/x", "x")
            powers = [line for line in open("/proc/self/status") if line.startswith("CapEff")]
            said = subprocess.run("cat x ~/.agent/config", shell=True, capture_output=True, text=True).stdout
            return [*counts, said, int(powers[0].split()[1], 16)]
    """
    write_files(tmp_path, {"home/.agent/config": "+config"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    eval = make_eval(tmp_path / "eval", {"python": "app.py:run"}, {"app.py": source})
    before = read_variant(eval)
    found = [json.loads(output) for output in outputs(eval, ["x"] * 3)]
    assert [row[:3] for row in found] == [[n, n, "moved+config"] for n in (1, 2, 3)]
    assert kind != "bubblewrap" or found[0][3] == 0
    assert read_variant(eval) == before


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_answers_that_are_saved_in_mid_run_are_hidden_from_a_warm_process(tmp_path, kind):
    source = f"""
        import os, urllib.request
        def run(name):
            body = b'{{"model": "m", "max_tokens": 1, "messages": []}}'
            if name == "call":
                return urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body).status
            return open({str(tmp_path)!r} + "/" + name).read()
    """

    def save(request):
        write_files(tmp_path, {"corrections.jsonl": SECRET, "new": SECRET})
        (tmp_path / "new").replace(tmp_path / "cases.jsonl")
        return "ok"

    eval = make_eval(tmp_path, {"python": "app.py:run"}, {"app.py": source})
    call, *looks = answers(eval, ["call", "cases.jsonl", "corrections.jsonl"], Scripted(save))
    assert call.output == "200" and all("PermissionError" in answer.error for answer in looks)


def test_a_link_to_the_answers_is_not_read_back(tmp_path):
    eval = make_eval(tmp_path, {"command": ["sh", "-c", f"ln -s {tmp_path}/cases.jsonl a; ln -s {tmp_path} b; :>c"]})
    assert answers(eval, ["x"])[0].files == {"c": ""}


SDK_APP = """
    import pathlib, anthropic
    client = anthropic.AsyncAnthropic()
    PROMPT = (pathlib.Path(__file__).parent / "prompt.md").read_text()
    async def route(text):
        messages = [{"role": "user", "content": text}]
        request = dict(model="claude-opus-5", max_tokens=64, system=PROMPT, messages=messages)
        if "parcel" in text:
            async with client.messages.stream(**request) as stream:
                return await stream.get_final_text()
        return (await client.messages.create(**request)).content[0].text
"""


def sdk_eval(folder, count, **settings):
    app = {"python": "router.py:route", "override": {"model": "claude-sonnet-5"}}
    return make_eval(folder, app, {"router.py": SDK_APP}, tickets(count), **settings).path


@pytest.mark.slow
def test_an_sdk_app_is_recorded_and_priced(tmp_path, provider):
    provider.behave = router
    path = sdk_eval(tmp_path, 20)
    result = baseline(path)
    tokens = [sum(reply["usage"][side] for reply in provider.replies) for side in ("input_tokens", "output_tokens")]
    assert result.score.mean == pytest.approx(0.4)
    assert result.cost_usd == pytest.approx((2 * tokens[0] + 10 * tokens[1]) / 1e6)
    assert {request["model"] for request in provider.requests} == {"claude-sonnet-5"}
    assert rows(path, "SELECT count(*) FROM calls") == [(20,)]
    assert baseline(path).score == result.score and len(provider.requests) == 40


@pytest.mark.slow
def test_a_bad_key_or_a_spent_budget_stops_the_run(tmp_path, provider):
    provider.behave = lambda request: Error(401)
    with pytest.raises(BadInput, match="key"):
        baseline(sdk_eval(tmp_path, 20))
    provider.behave = router
    with pytest.raises(Unfinished, match="budget"):
        baseline(sdk_eval(tmp_path, 200, budget_usd=0.003))


@pytest.mark.slow
def test_a_command_proposer_climbs_an_sdk_app(tmp_path, provider):
    provider.behave = router
    script = "grep -q parcel prompt.md || { printf 'parcel -> shipping\\ncrash -> bugs\\n' >> prompt.md; echo Rules.; }"
    path = sdk_eval(tmp_path, 120, hillclimb={"editable": ["prompt.md"], "proposer": {"command": ["sh", "-c", script]}})
    result = hillclimb(path)
    assert (result.verdict, result.rounds[0].decision, result.rounds[0].rationale) == ("merge", "kept", "Rules.")
    assert "parcel -> shipping" in (tmp_path / "prompt.md").read_text()


def test_a_recording_counts_once_however_many_repeats_are_asked_for(tmp_path):
    cases = tickets(10)
    lines = "".join(f"{case['id']},{case['expected'] if n % 2 else 'other'}\n" for n, case in enumerate(cases))
    result = baseline(
        make_eval(tmp_path, {"recorded": "out.csv"}, {"out.csv": "id,output\n" + lines}, cases, repeats=3).path
    )
    assert (result.score.mean, result.trials["ok"]) == (0.5, 10)
