import asyncio
import json
import sys
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput, Outage, Unfinished
from evalclimb.flows import baseline, nightly, regrade, report, runs, tidy
from evalclimb.reports.summary import nightly_markdown
from evalclimb.storage.store import now
from evalclimb.tasks.offline.gates import apply_gates
from support.browser import HOSTILE, check_page
from support.evals import MODEL, TOPICS, cli, rows, tickets, write_eval
from support.provider import Error, reply, user_of


def knowing(*unknown, model=None):
    """An app that routes every topic but these."""

    def behave(request):
        topic = next(word for word in user_of(request).split() if word in TOPICS)
        return reply("other" if topic in unknown else TOPICS[topic], model=model)

    return behave


@pytest.mark.slow
def test_a_regression_is_raised_once_stays_visible_and_ends_when_mended(tmp_path, provider):
    path, outcomes = write_eval(tmp_path, tickets(60)), []
    for behave in (knowing(), knowing("parcel"), knowing("parcel"), knowing()):
        provider.behave = behave
        outcomes.append(nightly(path))

    assert [one.night.outcome for one in outcomes] == ["first", "regression", "unresolved", "recovered"]
    assert len(provider.requests) == 4 * 60
    fall = outcomes[1]
    assert "20.0 points below" in fall.night.summary and "did not change" in fall.night.summary
    assert {flip.case_id for flip in fall.flipped} == {f"t{n}" for n in range(2, 60, 5)}
    assert [[c.status for c in apply_gates(path, one, no_regression=True)] for one in outcomes[1:]] == [
        ["fail"], ["fail"], ["pass"],
    ]  # fmt: skip
    assert all("Do not rely" not in text for text in (Path(fall.report).read_text(), nightly_markdown(fall)))
    page = Path(fall.trend).read_text()
    assert all(word in page for word in ("Recovered", "Unresolved", "Score by night", "Cost per trial", "Time per"))


@pytest.mark.slow
def test_an_outage_an_edit_and_a_new_served_model_are_no_regressions(tmp_path, provider):
    cases = tickets(60)
    path = write_eval(tmp_path, cases)
    provider.behave = knowing()
    first = nightly(path)

    provider.behave = lambda request: Error(500)
    with pytest.raises(Outage, match="Outage"):
        nightly(path)
    assert runs(path)[0]["headline"] == "outage" and "Outage" in Path(first.trend).read_text()

    provider.behave = knowing()
    assert nightly(path).night.outcome == "steady"

    write_eval(tmp_path, [case | {"expected": "nobody"} for case in cases[:20]] + cases[20:])
    edited = nightly(path)
    assert (edited.night.outcome, edited.night.compared, edited.night.low) == ("edited", 60, [])
    assert edited.score.mean == pytest.approx(2 / 3)

    provider.behave = knowing("parcel", "crash", model=f"{MODEL}-20270101")
    swapped = nightly(path).night
    assert swapped.outcome == "model_changed" and swapped.alarm and "20270101" in swapped.summary


def test_cut_off_answers_count_against_the_app_and_stored_trials_go_stale(tmp_path, provider):
    path = write_eval(tmp_path, tickets(40))
    provider.behave = knowing()
    assert (first := baseline(path)).score.mean == 1
    nightly(path)

    provider.behave = lambda r: reply("ship", "max_tokens") if "invoice" not in user_of(r) else "other"
    fall = nightly(path)
    assert fall.night.outcome == "regression" and "32 trials crashed, hung or ran over" in fall.night.summary
    assert "those that it finished score 0.0%" in nightly_markdown(fall)
    assert apply_gates(path, fall, min_score=0.01)[0].status == "fail"

    provider.behave, sent = knowing("parcel"), len(provider.requests)
    assert regrade(path, first.run_id).score.mean == 1 and len(provider.requests) == sent
    assert baseline(path).score.mean == pytest.approx(0.8)


@pytest.mark.slow
def test_an_app_that_hangs_is_a_regression_and_a_provider_that_hangs_is_an_outage(tmp_path, provider):
    path = write_eval(tmp_path / "code", tickets(60), app={"python": "app.py:route"}, timeout=5)
    route = f"import time\ndef route(text):\n    time.sleep(WAIT)\n    return {TOPICS}[text.split()[2]]\n"
    for wait, outcome in (("0", "first"), ("600 * ('parcel' in text)", "regression")):
        (path.parent / "app.py").write_text(route.replace("WAIT", wait))
        assert nightly(path).night.outcome == outcome

    async def hang(request):
        await asyncio.sleep(600)

    path, provider.behave = write_eval(tmp_path / "model", tickets(60), timeout=5), knowing()
    nightly(path)
    for provider.behave in (hang, lambda request: Error(400, "Your credit balance is too low.")):
        with pytest.raises(Unfinished, match=r"not a regression|account cannot spend"):
            nightly(path)


def test_a_clock_that_was_set_back_does_not_reorder_the_nights(tmp_path, provider, monkeypatch):
    path, provider.behave = write_eval(tmp_path, tickets(60)), knowing()
    nightly(path)
    monkeypatch.setattr("evalclimb.storage.runs.now", lambda: now() - timedelta(days=400))
    provider.behave = knowing("parcel")
    *_, last = nights = [nightly(path), nightly(path)]
    assert [one.night.outcome for one in nights] == ["regression", "unresolved"]
    assert "<h1>Still low" in Path(last.trend).read_text()


@pytest.mark.slow
def test_a_failed_gate_exits_with_1_and_still_writes_everything(tmp_path, provider):
    path, junit, summary = write_eval(tmp_path, tickets(10)), tmp_path / "out/junit.xml", tmp_path / "summary.md"
    provider.behave = knowing("parcel")
    done = cli("baseline", path, "--min-score", "0.9", "--junit", junit, "--markdown", summary, "--json")

    assert done.returncode == 1 and "80.00% is under 90.00%" in done.stderr
    assert [gate["status"] for gate in json.loads(done.stdout)["gates"]] == ["fail"]
    assert ElementTree.parse(junit).getroot().attrib["failures"] == "3"
    assert "**Fail**" in summary.read_text()


def test_a_bar_that_cannot_be_met_is_refused_before_spending(tmp_path, provider, capsys):
    assert execute(["nightly", str(write_eval(tmp_path, tickets(5))), "--min-score", "80"]) == 2
    assert "write 0.8" in capsys.readouterr().err and not provider.requests


@pytest.mark.slow
def test_pruning_is_opt_in_and_keeps_scores_and_history(tmp_path, provider, monkeypatch):
    cases = tickets(60)
    path = write_eval(tmp_path, cases)
    provider.behave = knowing()
    old, kept = nightly(path), baseline(path)
    other = tmp_path / "other.yaml"
    other.write_text(path.read_text())
    baseline(other)
    monkeypatch.setattr("evalclimb.tasks.offline.housekeeping.now", lambda: now() + timedelta(days=31))

    assert tidy(path).pruned_trials == 0
    write_eval(tmp_path, cases, keep_transcripts_days=30)
    done = tidy(path)

    assert (done.pruned_trials, done.pruned_reports) == (60, 2) and done.bytes < done.bytes_before
    assert rows(path, "SELECT DISTINCT run_id FROM trials") == [(kept.run_id,)], "the other eval still uses these"
    assert rows(path, "SELECT count(*) FROM grades") == [(60,)]
    assert rows(path, f"SELECT count(*), avg(score) FROM results WHERE run_id = '{old.run_id}'") == [(60, 1)]
    assert not Path(old.report).exists() and report(path, old.run_id).exists()
    monkeypatch.setattr("evalclimb.tasks.offline.housekeeping.now", now)
    provider.behave = knowing("parcel")
    assert nightly(path).night.outcome == "regression"


@pytest.mark.browser
def test_the_trend_page_keeps_text_as_text(tmp_path, provider):
    cases = [case | {"id": f"{HOSTILE} {case['id']}"} for case in tickets(60)]
    path = write_eval(tmp_path, cases, name=HOSTILE)
    for behave in (knowing(), knowing(), knowing("parcel")):
        provider.behave = behave
        last = nightly(path)
    check_page(Path(last.trend), shows=[f"{HOSTILE} t2", "Regression: 20.0 points below"])


def test_a_night_that_crashes_or_cannot_be_read_alerts_once(tmp_path, provider, monkeypatch):
    sent = []
    block = SimpleNamespace(notify=lambda body, subject: sent.append((subject, body)), raise_on_failure=nullcontext)
    monkeypatch.setattr(
        "evalclimb.tasks.runtime.orchestration.alerts.Block", SimpleNamespace(load={"slack-webhook/team": block}.get)
    )
    settings = {"name": "desk", "nightly": {"notify": "slack-webhook/team"}}

    path = write_eval(tmp_path, [{"input": "oak", "split": "my teal kettle"}], **settings)
    with pytest.raises(BadInput, match="my teal kettle"):
        nightly(path)

    write_eval(tmp_path, tickets(5), **settings)
    monkeypatch.setattr(sys.modules["evalclimb.flows.nightly"], "run_baseline", lambda *_, **__: {}["my teal kettle"])
    with pytest.raises(KeyError):
        nightly(path)

    path.write_text("cases: [")
    with pytest.raises(BadInput, match="YAML"):
        nightly(path)

    causes = ("cases.jsonl, line 1 cannot be read", "crashed with KeyError", "YAML")
    for (subject, body), cause in zip(sent, causes, strict=True):
        assert subject == "evalclimb: desk" and cause in body and "kettle" not in body
