"""The examples in the docs are run, or where they need a server or a key, parsed."""

import inspect
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml

import evalclimb
from evalclimb import Case, Eval, flows
from evalclimb.cli.main import app, execute
from evalclimb.core.eval import OtherSettings
from evalclimb.flows import baseline, check
from evalclimb.settings_file import parse_settings
from support.evals import MODEL, router, tickets, write_eval

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(language, page=None):
    pages = [next(path for path in PAGES if path.name == Path(page).name)] if page else PAGES
    return [text for path in pages for text in re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.S | re.M)]


def commands(page=None):
    lines = (line for text in blocks("sh", page) for line in text.replace("\\\n", " ").splitlines())
    plain = (re.sub(r" > \S+|\[--.*?\]", "", line) for line in lines if line.startswith("evalclimb "))
    return [shlex.split(line, comments=True)[1:] for line in plain]


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split()[0])
def test_yaml_examples_are_valid(tmp_path, text):
    if isinstance(example := yaml.safe_load(text), list):
        (tmp_path / "tools.yaml").write_text(text)
        (tmp_path / "tools.py").write_text("def save_note(text): ...")
        assert check(write_eval(tmp_path, tickets(5), app={"model": MODEL, "tools": "tools.yaml"})).cases == 5
    elif "expected" in example:
        assert check(write_eval(tmp_path, [example | {"input": "?"}], grader={"type": "assertions"})).cases == 1
    else:
        least = {"cases": "cases.jsonl", "app": {"model": MODEL}, "grader": {"type": "exact"}}
        assert example.keys() <= parse_settings(json.dumps(least | example), "example").model_fields_set


@pytest.mark.parametrize("arguments", commands(), ids=" ".join)
def test_command_lines_parse(arguments):
    command, _, _ = app.parse_args(arguments, exit_on_error=False)
    assert command.__name__ == arguments[0].replace("-", "_")


def test_python_and_sql_examples_run(tmp_path, provider, monkeypatch, capsys):
    """The documented proposer and grader, in the documented Python session, and then the documented queries."""
    monkeypatch.chdir(tmp_path)
    provider.behave = lambda request: (
        "shipping"
        if "parcels go" in str(request["system"]) and "parcel" in str(request["messages"])
        else router(request)
    )
    Path("propose.py").write_text(blocks("python", "proposers.md")[0])
    Path("grade.py").write_text(blocks("python", "program-graders.md")[0])
    climb = {"proposer": {"command": [sys.executable, "propose.py"]}}
    cases = [case | {"tags": ["easy"]} for case in tickets(100)]
    path = write_eval(tmp_path, cases, grader={"type": "python", "function": "grade.py:grade"}, hillclimb=climb)
    exec(blocks("python", "commands.md")[0], {})
    printed = capsys.readouterr().out
    assert printed.startswith("40% (") and "Merge" in printed and "kept" in printed

    for arguments in commands("store.md"):
        assert execute([*arguments, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)
    export = next(arguments for arguments in commands("judges.md") if arguments[0] == "sql")
    run_id = baseline(path).run_id
    assert execute([part.replace("RUN", run_id) for part in export]) == 0
    assert len(json.loads(capsys.readouterr().out)) == 100


@pytest.fixture
def keyless(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANTHROPIC_API_KEY")


def run_script(texts):
    exec("\n".join(texts), names := {"__name__": "__main__"})
    return names


def test_the_readme_opens_with_an_example_that_runs(keyless):
    assert run_script(blocks("python", "../README.md"))["result"].score.mean == 0.5


def test_the_reference_examples_run(keyless):
    assert run_script(blocks("python", "python.md"))["eval"].name == "router"


def test_the_extending_examples_run(keyless):
    assert run_script(blocks("python", "extending.md"))["climb"].applied == ["prompt.md"]


def test_the_tutorial_prints_what_it_says_and_its_yaml_gives_the_same_verdict(keyless, capsys):
    *script, app_file, proposer_file = blocks("python", "tutorial.md")
    climb, printed = run_script(script)["climb"], capsys.readouterr().out
    assert [text for text in blocks("text", "tutorial.md") if text not in printed] == []

    Path("router.py").write_text(app_file)
    Path("propose.py").write_text(proposer_file)
    Path("eval.yaml").write_text(blocks("yaml", "tutorial.md")[0])
    results = []
    for arguments in commands("tutorial.md"):
        assert execute([*arguments, "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[1]["verdict"] == climb.verdict == "merge"


def first_column(title):
    """What the tables under a heading of the API reference have in code type in their first column."""
    section = re.search(rf"^#+ {title}\n(.*?)^#", (ROOT / "docs" / "python.md").read_text(), re.S | re.M)[1]
    return sorted(name for cell in re.findall(r"^\| (.*?) \|", section, re.M) for name in re.findall("`(.*?)`", cell))


def test_the_reference_has_every_export_argument_and_flow():
    assert first_column("Exports") == evalclimb.__all__
    assert first_column("Eval") == sorted(
        {*inspect.signature(Eval).parameters, *OtherSettings.__annotations__} - {"settings"}
    )
    assert first_column("Case") == sorted({*inspect.signature(Case).parameters} - {"copy"})
    functions = {name: getattr(flows, name) for name in flows.__all__}
    signatures = {name: inspect.signature(getattr(one, "fn", one)) for name, one in functions.items()}
    assert first_column("Flows") == sorted(f"{name}({', '.join(one.parameters)})" for name, one in signatures.items())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}, anchor
