"""An app cannot gain by losing trials, and the provider's and the grader's failures are never the app's."""

import asyncio
import json
from pathlib import Path

import pytest

from evalclimb.core.errors import Outage
from evalclimb.core.records import Answer, Call, Usage
from evalclimb.flows import baseline, compare, hillclimb, ladder
from evalclimb.stats.blame import blame
from support.evals import MODEL, TOPICS, cli, router, rows, tickets, write_eval
from support.proposers import append, scripted
from support.provider import Error, reply, system_of, user_of

FIX = "".join(f"{word} -> {queue}\n" for word, queue in TOPICS.items())


def answered(count, seconds, tokens=10, error=None):
    return [Call({}, {}, Usage(0, tokens), 0.0, seconds, error)] * count


@pytest.mark.parametrize(
    ("status", "calls", "seconds", "waited", "fault"),
    [
        ("timeout", [], 300, None, "app"),
        ("timeout", answered(2, 1), 300, None, "app"),
        ("timeout", [], 300, 300, "provider"),
        ("timeout", answered(1, 200), 300, 20, "provider"),
        ("timeout", answered(99, 3), 300, 2, "app"),
        ("timeout", answered(40, 3), 300, 180, "provider"),
        ("timeout", [], 300, 2, "app"),
        ("timeout", [], 300, 60, "provider"),
        ("timeout", answered(3, 2), 300, 1, "app"),
        ("timeout", answered(5, 55, 3000), 300, 25, "app"),
        ("timeout", answered(5, 55, 300), 300, 25, "provider"),
        ("timeout", answered(1, 100, 6000), 300, 200, "provider"),
        ("timeout", answered(1, 300, 15_000, "unfinished"), 300, 0.1, "app"),
        ("timeout", answered(1, 300, 15_000, "unfinished"), 300, 100, "provider"),
        ("timeout", answered(1, 300, 600, "unfinished"), 300, 0.5, "provider"),
        ("error", [], 10.1, 10, "provider"),
        ("error", [], 0.01, 0.01, "app"),
        ("error", [], 30, 1, "app"),
        ("ok", [], 10.1, 10, "provider"),
        ("ok", answered(1, 2), 2.1, 2, "app"),
        ("truncated", [], 300, 300, "app"),
    ],
)
def test_only_a_stalled_provider_takes_the_blame(status, calls, seconds, waited, fault):
    assert blame(Answer("", status, "failed", "app"), calls, seconds, waited).fault == fault


def test_every_command_gives_a_cut_off_trial_0(tmp_path, provider):
    path = write_eval(tmp_path, [case | {"tags": ["all"]} for case in tickets(20)], prompt=FIX)
    provider.behave = router
    whole = baseline(path)
    provider.behave = lambda request: reply("", "max_tokens") if "parcel" in user_of(request) else router(request)
    cut = baseline(path, fresh=True)
    assert (cut.score.mean, cut.score.cases, cut.finished_score.mean) == (0.8, 20, 1)
    assert "4 cut off" in next(check.message for check in cut.checks if check.name == "plumbing")
    assert compare(path, whole.run_id, cut.run_id).gain.mean == pytest.approx(-0.2)
    for view in ("trials", "results"):
        assert rows(path, f"SELECT avg(score) FROM {view} WHERE run_id = '{cut.run_id}'") == [(0.8,)]
    lines = Path(cut.report).with_name("trials.jsonl").read_text().splitlines()
    assert sum(json.loads(line)["score"] for line in lines) == 16
    assert [cell.score.mean for cell in ladder(path, [MODEL], ["low"]).cells] == [0.8]


def test_an_app_that_always_crashes_scores_0_and_its_error_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "app.py").write_text("def route(text):\n    raise ValueError(text)\n")
    cases = [{"input": f"{n} \x1b]0;TITLE\x07\x1b[2J\x9b\u202e", "expected": "x"} for n in range(12)]
    done = cli("baseline", write_eval(tmp_path, cases, app={"python": "app.py:route"}), "--min-score", "0.5")
    assert done.returncode == 1 and "Score 0.0%" in done.stdout and "12 crashed" in done.stdout
    assert "TITLE" in done.stderr and not set("\x1b\x07\x9b\u202e") & set(done.stdout + done.stderr)


@pytest.mark.parametrize("fault", ["hang", "error", "grader"])
@pytest.mark.slow
def test_no_patch_is_reverted_for_an_outage(tmp_path, provider, fault):
    async def app(request):
        if "parcel ->" in system_of(request):
            await asyncio.sleep(30 * (fault == "hang"))
            return "?" if fault == "grader" else Error(500)
        return router(request)

    (tmp_path / "grade.py").write_text(
        "def grade(output, expected):\n    assert output != '?'\n    return output == expected"
    )
    grader = {"type": "python", "function": "grade.py:grade"} if fault == "grader" else {"type": "exact"}
    path = write_eval(tmp_path, tickets(20), grader=grader, timeout=0.5 if fault == "hang" else 60)
    provider.behave = scripted(append(FIX), app=app)
    with pytest.raises(Outage):
        hillclimb(path)
    assert rows(path, "FROM rounds") == []
    if fault != "grader":
        provider.behave = scripted(append(FIX))
        assert hillclimb(write_eval(tmp_path, tickets(20))).rounds[0].decision == "kept"
