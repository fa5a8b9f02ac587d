"""A run that waits for an answer, as its owner sees it in the Prefect UI."""

import os
import pty
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import chromium
from support.evals import COMMAND, PROMPT, rows, tickets, write_eval
from support.prefect_server import wait_for
from support.proposers import append, failures, is_proposal, scripted
from support.serving import cancel, deployment, log_of, process, question, resume, serving_with_provider

pytestmark = pytest.mark.slow

FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
SETTINGS = {"triggered_climb": {"budget_usd": 5}, "hillclimb": {"rounds": 2}}
CASES = [case | {"expected": "wrong", "split": "train"} if case["id"] == "t0" else case for case in tickets(60)]
FINDING = {"case_id": "t0", "cause": "ambiguous_case", "reason": "Mislabelled.", "fix": "It is billing."}
OWN_FLOW = """
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from time import sleep

from evalclimb.flows import hillclimb
from evalclimb.tasks.runtime.console import Question, current_console
from evalclimb.tasks.runtime.orchestration import approvals
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow
from prefect import flow, task

path, what = Path(sys.argv[1]), sys.argv[2]

@redacted_flow
def review():
    def approve():
        while not path.with_name("approved").exists():
            sleep(0.1)
        settled.set_result("approve")

    settled = Future()
    Thread(target=approve, daemon=True).start()
    page = path.with_name("open.html")
    print(current_console().ask(Question("Approve?", "--review", "", page=page, settled=settled)))

@flow(name=what)
def mine():
    if what == "unanswered":
        approvals.PATIENCE_HOURS = 0
    review() if what == "in-a-page" else task(lambda: hillclimb(path), name="climb")()

mine()
"""


def triage(request):
    return [FINDING | {"new_expected": "billing"}] if any(case["id"] == "t0" for case in failures(request)) else []


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("waiting")
    desk = write_eval(root / "desk", CASES, nightly={"notify": "custom-webhook/team"}, **SETTINGS)
    plain = write_eval(root / "plain", tickets(60), **SETTINGS)
    with serving_with_provider(root / "home", desk, plain) as (api, provider, env):
        provider.behave = scripted(append(FIX), triage=triage)
        ui = str(api.http.base_url).removesuffix("/api/")
        secret = (root / "home" / "evalclimb" / "secret").read_text()
        yield SimpleNamespace(api=api, provider=provider, env=env, desk=desk, plain=plain, ui=ui, secret=secret)


def open_question(page):
    expect(page.get_by_text("Needs an answer", exact=True).first).to_be_visible()
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Resume").click()
    return page.get_by_role("dialog", name="Resume Flow Run")


def answer_yes(page, dialog):
    expect(dialog.get_by_text("Answer in the field at the end. It starts as no.")).to_be_in_viewport()
    choice = dialog.get_by_role("button", name="Select Your answer")
    expect(choice).to_have_text("no")
    choice.click()
    page.get_by_role("option", name="yes").click()
    dialog.get_by_role("button", name="Resume").click()
    expect(dialog).to_be_hidden()


@pytest.mark.browser
def test_a_pipeline_is_started_answered_and_read_in_the_ui(served):
    api, pipeline = served.api, deployment(served.api, "pipeline/desk")
    expect.set_options(timeout=120_000)
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(served.ui)
        page.locator("input[type=password]").fill(served.secret)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        page.goto(f"{page.url.split('/dashboard')[0]}/deployments/deployment/{pipeline}/run")
        expect(page.get_by_text("Make proposed fixes")).to_be_visible()
        assert not re.search(r"\bapply\b|eval_path|Property is type", page.get_by_role("main").inner_text())
        page.get_by_role("button", name="Submit").click()
        run = wait_for(lambda: api.runs(pipeline))[0]["id"]

        (alert,) = wait_for(lambda: served.provider.alerts)
        assert alert.startswith("A run needs an answer within 24 hours: Small gains will not show")
        page.goto(re.search(rf"Run: (\S+{run})", alert)[1])
        dialog = open_question(page)
        for figure in (r"scores \d+\.\d% on train", r"can prove a gain of \d", r"Roughly .* \$\d", r"limit is \$5\."):
            expect(dialog).to_contain_text(re.compile(figure))
        expect(dialog).to_contain_text("of its limit of $5, set by triggered_climb.budget_usd")
        assert not any(map(is_proposal, served.provider.requests))
        answer_yes(page, dialog)

        wait_for(lambda: "Make this fix?" in question(api, run))
        page.reload()
        dialog = open_question(page)
        for text in (CASES[0]["input"], "Mislabelled.", "before: wrong", "After: billing", "corrections.jsonl"):
            expect(dialog).to_contain_text(text)
        answer_yes(page, dialog)
        assert api.settled(run)["type"] == "COMPLETED"

    assert rows(served.desk, "SELECT expected FROM cases WHERE id = 't0'") == [("billing",)]
    assert (served.desk.parent / "prompt.md").read_text() == PROMPT
    assert len([one for one in served.provider.alerts if "needs an answer" in one]) == 1, "the owner was there"
    log, summary = str(log_of(api, run, "Answered: yes.")), api.artifacts(run)["desk-pipeline"]
    assert "The patch is not applied yet: run `evalclimb apply EVAL 2" in log and "state Completed" not in log
    assert "The limit is $5." in log and "$20" not in log + summary
    assert not [case["id"] for case in CASES[1:] if case["input"] in log + summary]
    assert summary.startswith("## Pipeline of `desk`: Merge") and "1 kept" in summary and "Patch: " in summary
    assert re.findall(r"^\| \*\*(.*?)\*\*", summary, re.M) == ["Sampling", "Grader validation", "Baseline", "Climb"]
    assert len(set(re.findall(r"\[Report\]\((http\S+index\.html)\)", summary))) == 3


def test_a_no_ends_the_pipeline_as_cancelled_with_what_it_found(served):
    api = served.api
    run = api.start(deployment(api, "pipeline/plain"))
    assert "Climb anyway?" in question(api, run)
    assert wait_for(lambda: "needs-attention" in api.get(f"/flow_runs/{run}")["tags"])
    assert api.get(f"/flow_runs/{run}")["name"].endswith("⚠️ needs an answer")
    resume(api, run)
    state = api.settled(run)
    assert not re.search("needs.a", "{name} {tags}".format(**api.get(f"/flow_runs/{run}")))
    assert state["type"] == "CANCELLED" and state["message"].startswith("Stopped before round one.")
    summary = api.artifacts(run)["plain-pipeline"]
    assert "`plain`: Cancelled" in summary and "The app scores 40.0%" in summary
    assert "| **Climb** | Not finished." in summary

    again = api.start(deployment(api, "pipeline/plain"))
    question(api, again)
    cancel(api, again)
    assert api.settled(again)["type"] == "CANCELLED"
    assert wait_for(lambda: api.artifacts(again).get("plain-pipeline")).count("Cached from") == 2
    log = log_of(api, again, "The run was cancelled.")
    assert not [text for level, text in log if level >= 40 or "Crash" in text]


def own_flow(served, tmp_path, what):
    """Start a user's flow around one of ours, as a worker would."""
    (tmp_path / "mine.py").write_text(OWN_FLOW)
    path = write_eval(tmp_path / "own", tickets(60), **SETTINGS)
    login = {"PREFECT_API_URL": f"{served.ui}/api", "PREFECT_API_AUTH_STRING": served.secret}
    env = served.env | login | {"PREFECT__FLOW_RUN_ID": "8c9f5a0e-1d2b-4c3d-9e4f-5a6b7c8d9e0f"}
    return process(sys.executable, tmp_path / "mine.py", path, what, env=env)


def outer_and_inner(api, name):
    (outer,) = wait_for(lambda: api.post("/flow_runs/filter", {"flows": {"name": {"any_": [name]}}}))
    (inner,) = wait_for(
        lambda: api.post("/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [outer["id"]]}}})
    )
    return outer["id"], inner["id"]


def test_a_flow_around_a_waiting_subflow_is_paused_too_and_takes_the_answer(served, tmp_path):
    api = served.api
    with own_flow(served, tmp_path, "around") as mine:
        outer, inner = outer_and_inner(api, "around")
        assert question(api, outer) == question(api, inner)
        assert api.get(f"/flow_runs/{outer}")["state_name"] == "Needs an answer"
        resume(api, outer, answer="yes")
        assert mine.wait(300) == 0
    assert [api.settled(run)["type"] for run in (outer, inner)] == ["COMPLETED", "COMPLETED"]


def test_an_approval_in_the_review_page_resumes_the_run(served, tmp_path):
    api = served.api
    with own_flow(served, tmp_path, "in-a-page") as mine:
        outer, inner = outer_and_inner(api, "in-a-page")
        assert (tmp_path / "own" / "open.html").as_uri() in question(api, outer)
        (tmp_path / "own" / "approved").touch()
        assert mine.wait(300) == 0 and mine.stdout.read() == "approve\n"
    assert [api.settled(run)["type"] for run in (outer, inner)] == ["COMPLETED", "COMPLETED"]


def test_a_question_that_nobody_answers_fails_in_one_sentence(served, tmp_path):
    with own_flow(served, tmp_path, "unanswered") as mine:
        assert mine.wait(300) == 1
    _, inner = outer_and_inner(served.api, "unanswered")
    state = served.api.settled(inner)
    assert state["type"] == "FAILED" and state["message"].startswith("Nobody answered in")
    assert [text for level, text in log_of(served.api, inner, "Nobody") if level >= 40] == [state["message"]]


def test_a_command_that_waits_at_its_terminal_is_paused_and_hears_cancel(served, tmp_path):
    api, path = served.api, write_eval(tmp_path / "attached", tickets(60))
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([COMMAND, "hillclimb", path], env=served.env | {"TERM": "dumb"}, **streams) as command:
        try:
            waiting = {"flow_runs": {"state": {"name": {"any_": ["Waiting at terminal"]}}}}
            (run,) = wait_for(lambda: api.post("/flow_runs/filter", waiting))
            assert run["state_type"] == "PAUSED" and not run["state"]["state_details"]["run_input_keyset"]
            cancel(api, run["id"])
            assert command.wait(120) == 130
        finally:
            command.kill()
            os.close(screen), os.close(terminal)
    assert api.settled(run["id"])["type"] == "CANCELLED"
    assert not [text for level, text in log_of(api, run["id"], "The run was cancelled.") if level >= 40]
