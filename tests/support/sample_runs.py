"""Invented runs for the tests and the benchmark of reports. Nothing here was measured on a model."""

import random
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from statistics import fmean

from evalclimb.core.records import Answer, Call, Case, Transcript, Trial, Usage
from evalclimb.core.results import (
    BaselineResult,
    Check,
    ClimbResult,
    Estimate,
    Finding,
    Level,
    Noise,
    Provenance,
    Round,
    Verdict,
)
from evalclimb.core.text import iso
from evalclimb.reports.html.runs import write_baseline, write_climb
from evalclimb.stats.alarms.regression import Conditions, Flip, Night, NightlyResult
from evalclimb.storage import runs
from evalclimb.storage.runs import save_cases, save_results, save_run

TICKETS = {
    "billing": "I was charged twice for order {n}, and the second payment is still pending.",
    "returns": "The jacket from order {n} is too small. Can I swap it for a large?",
    "shipping": "Tracking for {n} has said 'label created' for six days now. Where is it?",
    "account": "The reset link never arrives, so I cannot sign in to see order {n}.",
    "technical": "The app closes when I open order {n} on my tablet.",
    "none": "Thanks, order {n} came this morning and all is well.",
}
PROMPT = "You route support tickets for an online shop. Answer with one queue and nothing else.\n\n" + "\n".join(
    f"- {label}: tickets about {label}, including follow-ups and complaints on that subject" for label in TICKETS
)
DIFF = """--- a/prompt.md
+++ b/prompt.md
@@ -3,3 +3,5 @@
 - billing: tickets about billing
-- returns: tickets about returns
+- returns: sending an item back or exchanging it, even when the customer also asks for money back
+
+When a ticket raises two matters, route by the one that the customer asks us to act on.
 - shipping: tickets about shipping
"""
CHECKS = [
    Check(name="grader", status="pass", message="Grading 40 answers twice changed no grade."),
    Check(name="plumbing", status="warn", message="Some trials timed out. They are kept out of the score."),
    Check(name="headroom", status="pass", message="The score leaves room to improve."),
]
NOISE = Noise(
    run_to_run=0.012,
    case_to_case=0.031,
    detectable_gain=0.064,
    min_gain=0.05,
    repeats_needed=None,
    cases_needed=246,
    advice="A gain of 5 points could hide in the noise. More repeats cannot fix that; about 246 cases would.",
)
PROVENANCE = Provenance(
    eval="support-router",
    started="2027-01-02T09:30:00+00:00",
    seconds=252,
    cases="9f2c41d07be35a18",
    grader="51be07c2aa90d3f4",
    grader_description="The answer names the expected label.",
    variant="c0ffee0012ab34cd",
    setup="claude-sonnet-5, low effort",
    served_models=["claude-sonnet-5"],
    repeats=3,
    seed=0,
    version="0.1.0",
)


def estimate(mean, half, cases):
    return Estimate(mean=mean, low=mean - half, high=mean + half, cases=cases)


def make_cases(count):
    labels = list(TICKETS)
    tags = [("easy",), ("easy",), ("two-topics",), ("terse", "two-topics"), ("angry",)]
    return [
        Case(
            id=f"ticket-{n:03}",
            input=TICKETS[labels[n % 6]].format(n=48200 + n),
            expected=labels[n % 6],
            tags=tags[n % 5],
        )
        for n in range(count)
    ]


def make_result(case, score, *, variant=PROVENANCE.variant, repeat=0, fresh=False, output=None):
    wrong = "billing" if case.expected != "billing" else "returns"
    return Trial(
        trial_id=f"{variant}-{case.id}-{repeat}-{fresh}",
        grade_id=None if score is None else "g",
        case_id=case.id,
        variant=variant,
        repeat=repeat,
        fresh=fresh,
        status="timeout" if score is None else "ok",
        fault="provider" if score is None else None,
        score=score,
        extracted=None if score is None else output or (case.expected if score else wrong),
        cost_usd=0.0011,
        seconds=0.84,
        input_tokens=412,
        output_tokens=4,
        served_model="claude-sonnet-5",
        error="No answer within 120 s." if score is None else None,
    )


def make_call(messages, content, system=PROMPT, **request):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return Call(
        {"model": "claude-sonnet-5", "max_tokens": 256, "system": system, "messages": messages, **request},
        {"model": "claude-sonnet-5", "content": content, "stop_reason": "end_turn"},
        Usage(412, 4),
        0.0011,
        0.84,
    )


def make_transcript(case, result):
    output = result.extracted or ""
    call = make_call(case.input, output)
    if result.error:
        call = replace(call, response={}, error=result.error)
    reason = f"Expected {case.expected}, and the answer names {output}." if result.score == 0 else ""
    return Transcript(result, Answer(output, result.status, result.error), reason, (call,), ())


def run_trials(cases, skill, repeats=3, **options):
    """Each case has a fixed difficulty, so variants agree on most cases, as real ones do."""
    rng = random.Random(f"{skill}{options}")
    results = []
    for n, case in enumerate(cases):
        difficulty = hash((int(case.id.rpartition("-")[2]), 7)) % 1000 / 1000
        for repeat in range(repeats):
            score = None if (n, repeat) == (11, 1) else float(difficulty + rng.gauss(0, 0.05) < skill)
            results.append(make_result(case, score, repeat=repeat, **options))
    return results


@dataclass
class Run:
    result: BaselineResult | ClimbResult
    cases: list
    results: list
    splits: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)

    def transcripts(self):
        cases = {case.id: case for case in self.cases}
        return (make_transcript(cases[result.case_id], result) for result in self.results)

    def write(self, folder, transcripts=None):
        transcripts = self.transcripts() if transcripts is None else iter(transcripts)
        if isinstance(self.result, BaselineResult):
            return write_baseline(folder, self.result, self.cases, self.results, transcripts)
        return write_climb(folder, self.result, self.cases, self.splits, self.results, transcripts, iter(self.calls))


def _mean(results):
    return fmean([result.score for result in results if result.score is not None] or [0])


def baseline(count=150, repeats=3, cases=None, results=None):
    cases = make_cases(count) if cases is None else cases
    results = run_trials(cases, 0.72, repeats) if results is None else results
    timeouts = sum(result.score is None for result in results)
    result = BaselineResult(
        run_id="20270102-093000-4f1a",
        cost_usd=0.0011 * len(results),
        report="index.html",
        provenance=PROVENANCE,
        score=estimate(_mean(results), 0.068, len(cases)),
        trials={"ok": len(results) - timeouts, "timeout": timeouts},
        checks=CHECKS,
        noise=NOISE,
    )
    return Run(result, cases, results)


def _rounds(goal):
    quality = goal == "quality"
    setups = ["claude-opus-5-5, low effort", "claude-sonnet-5, low effort", "claude-haiku-4-5"]
    plan = [
        ("kept", "Train and test both rose.", 0.80, 0.77, 0.019, 0),
        ("reverted", "Train rose and test stayed flat, which suggests overfitting.", 0.86, 0.76, 0.017, 0),
        ("rejected", "The patch quotes the train case ticket-012.", None, None, None, 0),
        ("kept", "Train and test both rose.", 0.87, 0.85, 0.010, 1),
        ("reverted", "Train fell.", 0.69, None, 0.004, 2),
    ]
    rounds = [
        Round(
            number=number,
            decision=decision,
            reason=reason,
            rationale="Most train failures mention a refund and an exchange together, and go to billing. The prompt "
            "never says which matter decides, so this patch adds that rule.",
            diff=DIFF,
            variant=train and f"variant-{number}",
            setup=PROVENANCE.setup if quality else setups[setup],
            train_gain=train and estimate(train - 0.72, 0.06, 60),
            test_gain=test and estimate(test - 0.70, 0.07, 60),
            level=train and Level(train=train, test=test, cost_usd=cost, seconds=cost * 150),
            trials=148 if train else 0,
            flags=["The patch hard-codes a phrase that only the eval's cases use."] * (number == 2),
        )
        for number, (decision, reason, train, test, cost, setup) in enumerate(plan, 1)
    ]
    findings = [
        Finding(case_id="ticket-005", cause="app", reason="It routes a plain thank-you note to a queue."),
        Finding(
            case_id="ticket-021",
            cause="ambiguous_case",
            reason="The ticket fits both account and technical.",
            fix="Accept either queue.",
        ),
    ]
    return [*rounds, Round(number=6, decision="triage", reason="The score has stalled.", findings=findings)]


def climb(count=150, goal="quality", merge=True):
    cases = make_cases(count)
    splits = {
        case.id: ("train", "test", "train", "test", "sealed", "sealed", "train")[n % 7] for n, case in enumerate(cases)
    }
    searched = [case for case in cases if splits[case.id] != "sealed"]
    held = [case for case in cases if splits[case.id] != "train"]
    before = run_trials(held, 0.72, fresh=True)
    after = run_trials(held, 0.88 if merge else 0.74, variant="variant-4", fresh=True)
    results = [*run_trials(searched, 0.72), *before, *after]
    for number, step in ((1, 2), (2, 3), (4, 1), (5, 5)):
        results += run_trials(searched[::step][:-2], 0.84, 1, variant=f"variant-{number}")
    gain = estimate(_mean(after) - _mean(before), 0.066, len(held))
    figure = f"{gain.mean * 100:.1f} points on {len(held)} held-out cases"
    if goal == "cost":
        figure += ", at 22% of the cost"
    verdict = Verdict(
        merge=merge,
        summary=f"Merge: the patch gains {figure}." if merge else f"Do not merge: a gain of {figure} is within noise.",
        method="Both versions ran afresh on the test and sealed cases, with a correction for the test cases' part in "
        "choosing the patches.",
        gain=gain,
        baseline=estimate(_mean(before), 0.09, len(held)),
        final=estimate(_mean(after), 0.07, len(held)),
        cost_ratio=estimate(1.06 if goal == "quality" else 0.22, 0.02, len(held)),
        latency_ratio=estimate(0.98, 0.05, len(held)),
        guardrails=[Check(name="latency", status="pass", message="Latency is unchanged within noise.")],
    )
    setup = PROVENANCE.setup if goal == "quality" else "claude-opus-4-8, high effort"
    result = ClimbResult(
        run_id="20270102-093000-4f1a",
        cost_usd=3.42,
        report="index.html",
        provenance=PROVENANCE.model_copy(update={"setup": setup, "notes": ["The proposer's spend is not metered."]}),
        verdict="merge" if merge else "do-not-merge",
        gain=gain,
        details=verdict,
        goal=goal,
        start=Level(train=0.72, test=0.70, cost_usd=0.046, seconds=6.9),
        rounds=_rounds(goal),
        stopped="No train failure is left that the app could fix.",
        final_variant="variant-4",
        patch=".evalclimb/patches/20270102-093000-4f1a.patch",
        applied=["prompt.md"],
        audit=[
            Finding(
                case_id="ticket-014", cause="grader_error", reason="A full stop fails.", fix="Ignore it.", approved=True
            )
        ],
        checks=CHECKS,
        noise=NOISE,
        split={side: list(splits.values()).count(side) for side in ("train", "test", "sealed")},
        uses={"test": 7, "sealed": 2},
    )
    calls = [("proposer", "round 1", make_call("Here are the train failures.", "Add a rule for two matters."))]
    return Run(result, cases, results, splits, calls)


_FREE_TEXT = {"eval", "setup", "grader_description", "notes", "name", "message", "advice", "summary", "method"}
_FREE_TEXT |= {"reason", "rationale", "diff", "flags", "fix", "stopped", "patch", "applied", "served_models"}


def with_text(result, text):
    """The same result, with `text` wherever a user or a model can put words."""

    def fill(value, name=None):
        if isinstance(value, dict):
            return {key: fill(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [fill(item, name) for item in value]
        return text if name in _FREE_TEXT and value else value

    return type(result).model_validate(fill(result.model_dump()))


def nights(store, count, cases, flips):
    """Store so many nights, without transcripts. On each after the first, `flips` of the `cases` fail."""
    made, rng = make_cases(cases), random.Random(0)
    version, first = save_cases(store, made), baseline(cases=made, results=[]).result
    conditions = Conditions(cases=version, grader="", variant="", setup="", served_models=[])
    for number in range(count):
        run_id, started = f"night-{number:03}", datetime(2026, 1, 1) + timedelta(days=number)
        failing = {case.id for case in rng.sample(made, flips)} if number else set()
        reference = [f"night-{number - 1:03}"] if number else []
        night = Night(run_id=run_id, conditions=conditions, outcome="steady", summary="Steady.", reference=reference)
        provenance = PROVENANCE.model_copy(update={"cases": version, "started": iso(started)})
        result = NightlyResult(
            **dict(first) | {"run_id": run_id, "provenance": provenance, "score": estimate(0.8, 0.05, cases)},
            night=night,
            flipped=[Flip(case_id=name, before=1, now=0) for name in sorted(failing)],
            cost_per_trial=0.001,
            seconds_per_trial=0.8,
            trend="eval-trend.html",
        )
        save_results(store, run_id, [make_result(case, float(case.id not in failing)) for case in made])
        record = runs.Run("nightly", "eval.yaml", run_id, version, "", "", run_id, started, "finished")
        save_run(store, replace(record, result=result.model_dump_json()))
    return store
