import json
import re
from pathlib import Path

import pytest

from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput, Outage, Problem
from evalclimb.flows import baseline, compare, hillclimb, ladder, regrade, report, validate_grader
from support.browser import HOSTILE, check_page
from support.evals import MODEL, PROMPT, TOPICS, cli, router, tickets, write_eval
from support.grading import block
from support.proposers import append, scripted
from support.provider import Error, reply, user_of

JUDGE = "claude-opus-5-5"
RUBRIC = {"type": "rubric", "claims": ["The answer names the right queue."]}


def verdict(holds):
    return json.dumps({"claim_1": {"reason": "so I find", "holds": holds}})


def fair(request):
    return verdict(block(request, "answer") == block(request, "expected"))


def judged_by(judge):
    return lambda request: judge(request) if request["model"] == JUDGE else router(request)


def calls(provider, model):
    return sum(request["model"] == model for request in provider.requests)


def statuses(result):
    return {check.name: check.status for check in result.checks}


def write_labels(folder, rows):
    lines = (json.dumps({"id": case, "output": output, "score": score}) + "\n" for case, output, score in rows)
    (folder / "labels.jsonl").write_text("".join(lines))


def true_labels(cases):
    return [(c["id"], *((c["expected"], "pass") if n % 2 else ("other", "fail"))) for n, c in enumerate(cases)]


def test_a_fair_judge_passes_and_only_what_is_new_is_paid_for(tmp_path, provider):
    provider.behave = judged_by(fair)
    cases = tickets(20)
    path, labels = write_eval(tmp_path, cases, grader=RUBRIC), true_labels(cases)
    write_labels(tmp_path, [*labels[:-1], ("t19", "other", "pass")])
    result = validate_grader(path)
    assert statuses(result) == {"probes": "pass", "consistency": "pass", "labels": "pass"}
    assert (result.agreement.mean, result.kappa.mean) == pytest.approx((0.95, 0.9))
    assert [(one.case_id, [o.verdict for o in one.opinions]) for one in result.disagreements] == [
        ("t19", ["pass", "fail"])
    ]
    paid = len(provider.requests)
    assert paid == calls(provider, JUDGE) and 55 <= paid <= 60 and result.cost_usd > 0
    assert (validate_grader(path).cost_usd, len(provider.requests)) == (0, paid)
    page = Path(result.report).read_text()
    assert report(path, result.run_id).read_text() == page and "so I find" in page
    assert statuses(baseline(path)).items() >= {"probes": "pass", "labels": "pass"}.items()
    assert calls(provider, JUDGE) == paid + 20 + 20  # Each trial, and each graded twice.


@pytest.mark.slow
def test_a_judge_that_wavers_fails_on_the_apps_own_outputs(tmp_path, provider):
    seen = set()

    def wavering(request):
        again = user_of(request) in seen
        seen.add(user_of(request))
        return verdict(True) if again else fair(request)

    provider.behave = judged_by(wavering)
    result = validate_grader(write_eval(tmp_path, tickets(30), grader=RUBRIC))
    assert (result.passed, statuses(result)["consistency"], calls(provider, MODEL)) == (False, "fail", 20)


def test_a_judge_that_prefers_the_first_place_fails_on_order(tmp_path, provider):
    provider.behave = judged_by(lambda request: '{"reason": "", "better": "A"}')
    cases = tickets(12)
    path = write_eval(tmp_path, cases, grader={"type": "pairwise"})
    write_labels(tmp_path, [(case["id"], "better", "win") for case in cases])
    result = validate_grader(path)
    order = result.order
    assert (statuses(result)["order"], order.same.mean, order.favours_first, order.favours_second) == ("fail", 0, 12, 0)
    assert (order.agreement_first.mean, order.agreement_second.mean) == (1, 0)


@pytest.mark.slow
def test_a_grader_that_passes_an_empty_answer_is_exit_code_1_and_needs_no_key(tmp_path):
    path = write_eval(tmp_path, [{"input": "hi"}], grader={"type": "contains", "never": "refund"})
    done = cli("validate-grader", path, "--json", env={"ANTHROPIC_API_KEY": ""})
    assert (done.returncode, json.loads(done.stdout)["passed"]) == (1, False)
    assert "fails validation on probes" in done.stderr


@pytest.mark.parametrize(
    ("answer", "error", "message", "most_calls"),
    [(Error(404, "model: no such"), Problem, JUDGE, 1), (Error(401), BadInput, "ANTHROPIC_API_KEY", 1)],
)
def test_a_missing_judge_or_a_bad_key_stops_at_the_first_probe(tmp_path, provider, answer, error, message, most_calls):
    provider.behave = lambda request: answer
    with pytest.raises(error, match=message):
        validate_grader(write_eval(tmp_path, tickets(20), grader=RUBRIC))
    assert len(provider.requests) == most_calls


@pytest.mark.slow
def test_an_outage_is_no_verdict_on_the_grader(tmp_path, provider):
    provider.behave = lambda request: Error(500)
    path = write_eval(tmp_path, tickets(5), grader=RUBRIC)
    with pytest.raises(Outage):
        validate_grader(path)
    provider.behave = judged_by(fair)
    assert validate_grader(path).passed


@pytest.mark.slow
def test_regrade_and_compare_keep_like_with_like_and_never_call_the_app(tmp_path, provider):
    provider.behave = lambda request: fair(request) if request["model"] == JUDGE else router(request).title()
    cases = tickets(40)
    path = write_eval(tmp_path, cases)
    first = baseline(path, fresh=True)
    write_eval(tmp_path, cases, PROMPT + "parcel -> shipping\n", grader="label")
    second = baseline(path)
    assert (first.score.mean, second.score.mean) == (0, 0.6)
    assert '<table class="matrix' in Path(second.report).read_text()

    compared = compare(path, first.run_id, second.run_id)
    assert (compared.a.mean, compared.gain.mean, len(compared.changes)) == pytest.approx((0.4, 0.2, 8))
    assert compared.gain.low > 0 and "today's" in compared.notes[0]

    again = regrade(path, first.run_id)
    assert (again.score.mean, again.changed, again.provenance.variant) == (0.4, 16, first.provenance.variant)
    assert "Billing" in report(path, again.run_id).with_name("trials.jsonl").read_text()
    assert compare(path, again.run_id, second.run_id).gain == compared.gain

    write_eval(tmp_path, [*cases, {"id": "new", "input": "new", "expected": "x"}], grader=RUBRIC)
    with pytest.raises(BadInput, match=f"regrade eval.yaml {first.run_id}.*regrade eval.yaml {second.run_id}"):
        compare(path, first.run_id, second.run_id)
    for run in (again, second):
        assert "Left out: 1 case" in regrade(path, run.run_id).provenance.notes[-1]
    assert compare(path, first.run_id, second.run_id).gain.mean == 0
    assert calls(provider, MODEL) == 80


def test_regrade_rescues_a_run_whose_grader_was_broken(tmp_path, provider):
    provider.behave = judged_by(lambda request: "Looks fine to me")
    path = write_eval(tmp_path, tickets(10), grader=RUBRIC)
    with pytest.raises(BadInput, match="no stored trials"):
        regrade(path)
    with pytest.raises(Problem, match="10 could not be graded"):
        baseline(path)
    write_eval(tmp_path, tickets(10))
    assert (regrade(path).score.mean, calls(provider, MODEL)) == (0.4, 10)


def test_a_run_cannot_win_a_comparison_by_losing_cases(tmp_path, provider, capsys):
    provider.behave = router
    path = write_eval(tmp_path, tickets(20))
    first = baseline(path)
    provider.behave = lambda request: reply("bi", "max_tokens") if "invoice" in user_of(request) else router(request)
    second = baseline(path, fresh=True)
    capsys.readouterr()
    assert execute(["compare", str(path), first.run_id, second.run_id[-9:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gain"]["mean"] == pytest.approx(-0.2)


@pytest.mark.slow
def test_a_climb_is_compared_and_regraded_on_its_verdicts_trials(tmp_path, provider):
    provider.behave = scripted(append("parcel -> shipping\ncrash -> bugs\n"))
    path = write_eval(tmp_path, tickets(100))
    first, climb = baseline(path), hillclimb(path)
    paid = len(provider.requests)
    compared = compare(path, first.run_id, climb.run_id)
    assert compared.gain.low > 0 and compared.gain.cases < 100 and "climb" in compared.notes[0]
    assert regrade(path, climb.run_id).score.mean == pytest.approx(compared.b.mean)
    with pytest.raises(BadInput, match="does not score one version"):
        compare(path, first.run_id, validate_grader(path).run_id)
    assert len(provider.requests) == paid


def by_strength(strength):
    """Each setup knows as many topics as its strength, and none knows the last."""

    def behave(request):
        effort = ["low", "medium", "high"].index(request.get("output_config", {}).get("effort", "low"))
        known = list(TOPICS)[: min(strength[request["model"]] + effort, 4)]
        answer = next((TOPICS[word] for word in user_of(request).split() if word in known), "other")
        return reply(answer, output_tokens=40 * 3**effort + 10 * strength[request["model"]])

    return behave


def test_a_ladder_reads_the_marks_of_a_good_eval(tmp_path, provider, capsys):
    provider.behave = by_strength({"claude-haiku-4-5": 0, "claude-sonnet-4-6": 1, JUDGE: 2})
    path = write_eval(tmp_path, tickets(40), repeats=2)
    result = ladder(path, [JUDGE, "claude-haiku-4-5", "claude-sonnet-4-6"], ["low", "high"])
    assert [(c.model.split("-")[1], c.effort, c.score.mean, c.output_tokens) for c in result.cells] == [
        ("haiku", None, 0, 40),
        ("sonnet", "low", 0.2, 50),
        ("sonnet", "high", 0.6, 370),
        ("opus", "low", 0.4, 60),
        ("opus", "high", 0.8, 380),
    ]
    passing = dict.fromkeys(["models", "efforts", "headroom", "variance", "plumbing"], "pass")
    assert statuses(result) == passing | {"passable": "warn"}
    assert {one.expected for one in result.always_failing} == {"returns"}
    assert len(provider.requests) == 400
    assert re.search(r"400 trials, 400 still to run\. Roughly .*\$.*max_tokens", capsys.readouterr().err)
    sent = len(provider.requests)
    ladder(path, [JUDGE], ["high"])
    assert len(provider.requests) == sent + 1
    assert report(path, result.run_id).read_text().count("<circle") == 10


@pytest.mark.slow
def test_a_ladder_skips_what_cannot_work_and_flags_a_score_that_falls(tmp_path, provider):
    answers = by_strength({"claude-haiku-5-5": 3, "claude-sonnet-4-6": 1})

    def behave(request):
        if request["model"] == JUDGE:
            return fair(request)
        return reply("", "max_tokens") if request["output_config"]["effort"] == "xhigh" else answers(request)

    provider.behave = behave
    path = write_eval(tmp_path, tickets(30), grader=RUBRIC)
    result = ladder(path, ["claude-haiku-5-5", "claude-sonnet-4-6", JUDGE], ["low", "xhigh"])
    reasons = {(one.model.split("-")[1], one.effort): one.reason for one in result.skipped}
    assert "does not accept" in reasons["sonnet", "xhigh"] and "judge" in reasons["opus", "low"]
    assert "max_tokens" in reasons["haiku", "xhigh"]
    assert (calls(provider, "claude-haiku-5-5"), calls(provider, "claude-sonnet-4-6")) == (30 + 8, 30)
    assert (statuses(result)["models"], statuses(result)["variance"]) == ("fail", "warn")


@pytest.mark.browser
def test_the_pages_keep_text_as_text(tmp_path, provider):
    provider.behave = lambda request: HOSTILE
    path = write_eval(tmp_path, [{"id": HOSTILE, "input": HOSTILE, "expected": "x"}, {"input": "b", "expected": "y"}])
    write_labels(tmp_path, [(HOSTILE, HOSTILE, "pass")])
    first = baseline(path)
    pages = [validate_grader(path).report, ladder(path).report]
    provider.behave = lambda request: "x"
    pages.append(compare(path, first.run_id, baseline(path, fresh=True).run_id).report)
    for page in pages:
        check_page(Path(page), shows=[HOSTILE])
