"""What runs conclude. These are stored as JSON, returned by the flows and printed by `--json`."""

from typing import Literal

from pydantic import BaseModel

from evalclimb.core.records import Split, Status
from evalclimb.core.settings.climb import Goal

Decision = Literal["kept", "reverted", "rejected", "triage"]
Cause = Literal["app", "ambiguous_case", "grader_error", "harness_error", "variance"]
MetricRole = Literal["target", "held", "other"]
HoldStatus = Literal["held", "unproved", "broken"]
THE_SCORE = "(the score)"
"""What the score is called where it stands among metrics."""


class Estimate(BaseModel, frozen=True):
    """A mean or a paired difference, with its 95% interval."""

    mean: float
    low: float
    high: float
    cases: int


class Check(BaseModel, frozen=True):
    """The outcome of one health check or guardrail."""

    name: str
    status: Literal["pass", "warn", "fail"]
    message: str


class Noise(BaseModel, frozen=True):
    """How uncertain a score is, and what it would take to prove a gain of `min_gain`."""

    run_to_run: float | None
    """The standard error of the score that comes from rerunning the same cases. None with one repeat."""
    case_to_case: float
    """The standard error of the score that comes from which cases are in the eval."""
    detectable_gain: float
    min_gain: float
    repeats_needed: int | None
    """None when no number of repeats would do."""
    cases_needed: int
    advice: str


class Finding(BaseModel, frozen=True):
    """Why one train case fails."""

    case_id: str
    cause: Cause
    reason: str
    fix: str | None = None
    """A proposed change to the case or the grader, in words."""
    approved: bool = False


class Level(BaseModel, frozen=True):
    """Where one variant stood during the search. Selection inflates these, so they are never the headline."""

    train: float
    test: float | None
    cost_usd: float | None = None
    """The mean cost of a trial."""
    seconds: float | None = None


class Round(BaseModel, frozen=True):
    number: int
    decision: Decision
    reason: str
    rationale: str = ""
    diff: str = ""
    variant: str | None = None
    setup: str = ""
    """The variant's model and effort."""
    train_gain: Estimate | None = None
    test_gain: Estimate | None = None
    level: Level | None = None
    """None when the patch was dropped before it had run on enough cases to have one."""
    trials: int = 0
    flags: list[str] = []
    findings: list[Finding] = []
    held: dict[str, Estimate] = {}
    """Each held metric's change from the original baseline, on the train and test cases that the patch ran on."""

    @property
    def public_reason(self) -> str:
        """The reason without the line of the patch that a rejection quotes, which may hold a case's text."""
        return self.reason.partition("\n")[0] if self.decision == "rejected" else self.reason


class MetricChange(BaseModel, frozen=True):
    """One metric in a verdict."""

    role: MetricRole
    baseline: Estimate
    final: Estimate
    gain: Estimate
    hold: HoldStatus | None = None
    """What the verdict proved of a held metric. None for the others, and when nothing was tested."""

    @property
    def standing(self) -> str:
        """Its role and what became of its hold, for a table."""
        return f"hold {'proved' if self.hold == 'held' else self.hold}" if self.hold else self.role.replace("other", "")


class Verdict(BaseModel, frozen=True):
    """The final variant against the baseline, on fresh trials of held-out cases."""

    merge: bool
    summary: str
    """The verdict in one plain sentence."""
    method: str
    """Which cases it used, which test at which level, and what so many cases can and cannot prove."""
    gain: Estimate
    """Its interval is the verdict's own, so it is wider than 95% when `level` is under 2.5%."""
    baseline: Estimate
    final: Estimate
    cost_ratio: Estimate | None = None
    """The final variant's cost divided by the baseline's."""
    latency_ratio: Estimate | None = None
    guardrails: list[Check] = []
    attempt: int | None = None
    """Which try this is on this baseline and these cases, counted from 1. None when nothing was tested."""
    level: float | None = None
    """The most that the chance of a wrong "merge" was on this try."""
    metric: str | None = None
    """The metric that `gain`, `baseline` and `final` are of. None for the score."""
    score: MetricChange | None = None
    """The score, when those are of a metric."""
    metrics: dict[str, MetricChange] = {}
    margin: float | None = None
    """The most that a held metric may fall. None when none is held."""

    @property
    def by_name(self) -> dict[str, MetricChange]:
        """The rows of a table: each metric, and then the score if it is not the headline."""
        return self.metrics | ({THE_SCORE: self.score} if self.score else {})


class Provenance(BaseModel, frozen=True):
    """What exactly a run measured, and when."""

    eval: str
    started: str
    """ISO 8601, UTC."""
    seconds: float
    cases: str
    """A fingerprint of the cases."""
    grader: str
    grader_description: str
    grading_rules: int = 1
    """The version of the built-in graders' rules that scored this run."""
    metric_graders: dict[str, str] = {}
    """For each metric, the fingerprint of the part of the grader that gave it."""
    simulated_user: str | None = None
    """A fingerprint of who played the scenarios."""
    variant: str
    setup: str
    served_models: list[str]
    repeats: int
    seed: int
    version: str
    notes: list[str] = []
    """What the reader must know: spend that is not metered, isolation that was missing."""


class RunResult(BaseModel, frozen=True):
    run_id: str
    cost_usd: float | None
    """What this run spent on app, judge and proposer together. None when a price is unknown."""
    report: str
    provenance: Provenance


class BaselineResult(RunResult, frozen=True):
    score: Estimate
    finished_score: Estimate | None = None
    """The score among the trials that the app finished. None when it lost none of them, or all."""
    metrics: dict[str, Estimate] = {}
    """Each named metric, over the cases that it applies to."""
    pass_k: list[Estimate] = []
    """The chance that k tries of a case all pass, for k from 1 to `repeats`."""
    trials: dict[Status, int]
    checks: list[Check]
    noise: Noise | None
    """None in a partial run, since it describes a climb on the whole eval."""
    partial: bool = False
    """Whether only a chosen part of the cases ran. Nothing is held against such a run."""


class ClimbResult(RunResult, frozen=True):
    verdict: Literal["merge", "do-not-merge"]
    gain: Estimate
    metrics: dict[str, MetricChange] = {}
    details: Verdict
    goal: Goal
    hint: str | None = None
    """What the user told the proposer."""
    start: Level
    rounds: list[Round]
    stopped: str
    """Why there was no further round."""
    final_variant: str
    patch: str | None
    applied: list[str]
    """The user's files that were changed."""
    audit: list[Finding] = []
    """What triage found before round one."""
    checks: list[Check]
    noise: Noise
    split: dict[Split, int]
    uses: dict[Split, int]
    """Over all climbs on this store: patches gated by the test cases, and verdicts that opened the sealed ones."""
    continues: str | None = None
    """The id of the climb that this one added rounds to. `rounds` begins with that climb's."""

    @property
    def versions(self) -> list[str]:
        """The baseline, and each variant that was kept."""
        kept = (round.variant for round in self.rounds if round.decision == "kept" and round.variant)
        return [self.provenance.variant, *kept]


class Against(BaseModel, frozen=True):
    """The version that a working tree was judged against."""

    ref: str
    commit: str
    variant: str
    setup: str


class VerdictResult(RunResult, frozen=True):
    """The working tree against a git ref. `provenance` describes the working tree's app."""

    verdict: Literal["merge", "do-not-merge"]
    gain: Estimate
    metrics: dict[str, MetricChange] = {}
    details: Verdict
    goal: Goal
    no_worse: bool
    """Whether a merge means only that the score fell by less than the margin."""
    against: Against
    diff: str
    """From the ref's app to the working tree's. It is empty when they are the same."""
    checks: list[Check]
    split: dict[Split, int]
