"""The other evals of a repository are out of reach of an eval's app and proposer."""

import asyncio

import pytest

from evalclimb.apps import freeze, read_variant
from evalclimb.apps.isolation.workspaces import layout
from evalclimb.apps.repository.other_evals import OtherEvals
from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.core.evidence import Evidence
from evalclimb.loading import load_eval
from support.apps import Scripted, answers, outputs, write_files
from support.sandboxes import every_kind
from support.stories.repository import PROMPT_FILE, SECRET, other_eval, repository

kind = every_kind
SHELL = {"command": ["sh"]}


@pytest.mark.parametrize(
    "size", ["copied", *(pytest.param(x, marks=pytest.mark.slow) for x in ("linked", "narrow root"))]
)
def test_neither_the_app_nor_the_proposer_can_read_them(tmp_path, kind, size, monkeypatch):
    in_copy = "grep -Rl zebra-answe[r] ../.. 2>/dev/null | wc -l" if size != "narrow root" else "cat ../other/* | wc -w"
    by_path = f"grep -rl zebra-answe[r] {tmp_path} 2>/dev/null | wc -l; git -C {tmp_path} show HEAD 2>/dev/null | wc -l"
    settings = {"root": "."} if size == "narrow root" else {}
    climb = {"proposer": {"command": ["sh", "-c", f"({by_path}) > seen.md"]}}
    files = {"evals/other/README.md": "", "data/facts.txt": "fact", ".gitignore": "evals/private"}
    hidden = other_eval(tmp_path / "evals/private", "nightly.yml")
    path = repository(tmp_path, files, app=SHELL, hillclimb=climb, **settings)
    if size == "linked":
        monkeypatch.setattr(layout, "MOST_FILES", 4)
    eval = freeze(load_eval(path))
    assert bool(eval.snapshot.data) == (size == "linked")
    copy, seen, fact = outputs(eval, [f"{in_copy}; true", by_path, f"cat {tmp_path}/data/facts.txt"])
    evidence = Evidence.model_construct(files={}, settings={}, editable_settings=[])
    proposed = asyncio.run(CommandProposer(eval).propose(evidence, Scripted())).files["seen.md"]
    assert (copy, fact, proposed.split()) == ("0", "fact", seen.split())
    found, history = map(int, seen.split())
    assert (found, history > 0) == ((2 * len(hidden), True) if kind == "none" else (0, False))


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_a_store_or_cases_that_are_written_in_mid_run_are_hidden_too(tmp_path, kind):
    source = f"""
        import urllib.request, os
        def run(name):
            body = b'{{"model": "m", "max_tokens": 1, "messages": []}}'
            if name == "call":
                return urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body).status
            return open({str(tmp_path)!r} + "/" + name).read()
    """
    files = {"src/app.py": source, "evals/new/README.md": "", "evals/new/eval.yaml": "{cases: c.csv, app: {}}"}
    eval = load_eval(repository(tmp_path, files, app={"python": "app:run"}))
    late = dict.fromkeys(("evals/new/.evalclimb/a", "evals/new/c.csv"), SECRET)
    call, *looks = answers(eval, ["call", *late], Scripted(lambda _: write_files(tmp_path, late) or "ok"))
    assert call.output == "200" and [(one.status, one.output) for one in looks] == [("error", "")] * 2


def test_the_app_may_write_in_its_copy_of_a_folder_that_holds_only_their_files(tmp_path):
    script = "echo mine >> ../../data/other.jsonl; cat ../../data/*"
    assert outputs(load_eval(repository(tmp_path, app=SHELL)), [script]) == ["mine"]


def test_what_the_app_shares_with_another_eval_stays_in_reach(tmp_path):
    judged = "cases: c.csv\napp: {model: m}\ngrader: [{type: python, function: '../../src/app.py:run'}, %s]"
    files = {
        "evals/judged/eval.yaml": judged % "{type: json_schema, schema: ../../shape.json}",
        "src/app.py": "import rules\nrun = lambda name: open(name).read() + str(rules.RULES)",
        "shape.json": "shape",
        "configs/eval.yaml": "batch: 8",
    }
    app = {"python": "../../src/app.py:run"}
    path = repository(tmp_path, files, app=app)
    config, shape = answers(load_eval(path), ["../../configs/eval.yaml", "../../shape.json"])
    assert config.output == "batch: 8{}" and "add `!../../shape.json` to `app.ignore`" in shape.error
    path = repository(tmp_path, files, commit=False, app=app | {"ignore": "!../../shape.json"})
    assert outputs(load_eval(path), ["../../shape.json"]) == ["shape{}"]


@pytest.mark.parametrize(
    "text",
    [
        "cases: mine.csv\napp: {model: m\ngrader:\n  function: grade.py:grade\n",
        "cases:\n  path: mine.csv\napp: 1\ngrader: {type: pyhton, function: 'grade.py:grade'}\n",
        '{"cases": "mine.csv", "app": {}, "grader": {"type": "command", "command": ["python", "grade.py"]}}',
    ],
)
def test_an_eval_with_a_mistake_in_it_is_still_found(tmp_path, text):
    files = {"qa/mine.eval.yaml": text, "qa/mine.csv": "", "qa/grade.py": "", "qa/notes.md": ""}
    others = OtherEvals.of(load_eval(repository(tmp_path, files)))
    assert [others.owns(tmp_path / name) for name in files] == [True, True, True, False]


def test_hiding_them_changes_no_variants_id(tmp_path, monkeypatch):
    path = repository(tmp_path, app=SHELL, hillclimb={"editable": [PROMPT_FILE]})
    for most in (3000, 4):
        monkeypatch.setattr(layout, "MOST_FILES", most)
        hiding = read_variant(load_eval(path)).id
        with monkeypatch.context() as unaware:
            unaware.setattr("evalclimb.apps.repository.other_evals._candidates", lambda *_: ())
            assert read_variant(load_eval(path)).id == hiding
