"""`build-eval` with no terminal, as a coding agent drives it: each command answers the one question of the last."""

import re
import shlex

import pytest
import yaml

from evalclimb.cli.main import execute
from support.evals import MODEL, PROMPT, router, tickets
from support.interview import lines

pytestmark = pytest.mark.slow


@pytest.fixture
def sitting(tmp_path, provider, capsys):
    """Runs the command, and returns the flag that it then asks for with all that it said, or None when it is done."""
    provider.behave = router
    (tmp_path / "prompt.md").write_text(PROMPT)

    def run(flags):
        code, said = execute(["build-eval", str(tmp_path), *shlex.split(flags)]), capsys.readouterr().err
        asked = re.search(r"no terminal.*Pass (--[\w-]+)", said, re.S)
        assert code == (2 if asked else 0), said
        return asked and asked[1], said

    return run


def test_one_answer_at_a_time_and_nothing_is_spent_or_written_before_its_approval(tmp_path, provider, sitting):
    for name, cases in ("tickets.csv", tickets(30)), ("more_tickets.csv", tickets(30, seed=1)):
        rows = (f"{case['input']},{case['expected']}\n" for case in cases)
        (tmp_path / name).write_text("".join(["text,label\n", *rows]))
    asked, said = sitting("--budget 3 --size 20")
    assert asked == "--source" and "The default is `1 2`" in said
    asked, said = sitting("--source '1 2' --retention commit")
    assert asked == "--redact" and "The choices are yes, no" in said
    assert sitting("--redact yes")[0] == "--app"
    assert sitting("--app 1")[0] == "--model"
    assert sitting(f"--model {MODEL}")[0] == "--synthesize"
    asked, said = sitting("--synthesize 0")
    assert asked == "--review" and "review.html" in said and "drop" in said
    assert sitting("--review 'drop 1'")[0] == "--review" and not provider.requests
    assert sitting("--review approve")[0] == "--grader"
    asked, said = sitting("--grader label")
    assert asked == "--grades" and "grades.html" in said and not (tmp_path / "eval.yaml").exists()
    assert sitting("--grades agree")[0] == "--baseline" and len(provider.requests) < 19
    assert sitting("--baseline no")[0] is None
    assert yaml.safe_load((tmp_path / "eval.yaml").read_text())["budget_usd"] == 3
    assert len(lines(tmp_path / "cases.jsonl")) == 19 and len(lines(tmp_path / "labels.jsonl")) == 8


def test_a_grader_and_its_claims_are_kept_while_the_judge_is_asked_for(tmp_path, sitting):
    start = f"--source none --app prompt.md --model {MODEL} --synthesize 0 --review 'add parcel shipping; approve'"
    assert sitting(start)[0] == "--grader"
    assert sitting("--grader rubric --claim 'It names one queue.'")[0] == "--judge"
    asked, said = sitting("--judge claude-haiku-5-5")
    assert asked == "--grades" and "Claim 1: It names one queue." in said
