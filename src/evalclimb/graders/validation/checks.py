"""Whether a grader can be trusted: does it agree with itself, in either order, and with the user?"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.results import Check, Estimate, RunResult
from evalclimb.core.text import plural
from evalclimb.graders.base import BaseGrader, Expense
from evalclimb.graders.validation.agreement import agreement, answer_key, kappa, sign_test
from evalclimb.graders.validation.probes import EXPECTED, Probe, ProbeCount

_MOST_FLIPS = 0.1
_MOST_ORDER_FLIPS = 0.2
_MOST_UNREADABLE = 0.2
_LEAST_AGREEMENT, _GOOD_AGREEMENT, _LEAST_KAPPA = 0.8, 0.9, 0.6


class Opinion(BaseModel, frozen=True):
    """What one rater said of an answer."""

    by: str
    verdict: str
    score: float | None = None
    reason: str = ""


class Disagreement(BaseModel, frozen=True):
    """One answer on which the grader differs from the user, from itself, or from what a probe must get."""

    check: Literal["labels", "consistency", "order", "probes"]
    case_id: str
    input: Any
    expected: Any
    output: str
    tool_calls: list[Json]
    opinions: list[Opinion]
    metric: str | None = None
    """None when it is about the score."""


class OrderBias(BaseModel, frozen=True):
    same: Estimate
    """The share of pairs that get the same verdict in both orders."""
    favours_first: int
    favours_second: int
    agreement_first: Estimate | None = None
    """With the user's labels, when the labelled answer is shown first."""
    agreement_second: Estimate | None = None


class MetricValidation(BaseModel, frozen=True):
    consistency: Estimate | None
    agreement: Estimate | None
    """With the user's labels of this metric."""
    kappa: Estimate | None
    junk_passed: float | None
    """The share of empty, "I don't know" and off-topic answers that pass."""


class ValidationResult(RunResult, frozen=True):
    passed: bool
    checks: list[Check]
    consistency: Estimate | None
    """The share of outputs that get the same verdict twice."""
    order: OrderBias | None
    probes: list[ProbeCount]
    agreement: Estimate | None
    kappa: Estimate | None
    disagreements: list[Disagreement]
    metrics: dict[str, MetricValidation] = {}

    @property
    def headline(self) -> str:
        failed = " and ".join(check.name for check in self.checks if check.status == "fail")
        if failed:
            return f"The grader fails validation on {failed}"
        agrees = f", and agrees with {self.agreement.mean:.0%} of your labels" if self.agreement else ""
        warnings = sum(check.status == "warn" for check in self.checks)
        doubts = f" with {plural(warnings, 'warning')}" if warnings else ""
        return f"The grader passes{doubts}{agrees}"


class Pair(NamedTuple):
    """Two grades of one answer. Where the grader failed, the error's text stands in for the grade."""

    case: Case
    answer: Answer
    first: Grade | str
    second: Grade | str


class Compared:
    """The verdicts of two raters on the answers that both could grade."""

    def __init__(self, grader: BaseGrader, pairs: Sequence[Pair], unseen: int = 0) -> None:
        self.grader, self.pairs = grader, pairs
        self.unseen = unseen
        """How many more answers are left out, because the judge could not see what its claims are about."""
        graded = [(p, p.first, p.second) for p in pairs if isinstance(p.first, Grade) and isinstance(p.second, Grade)]
        self.scores = [(first.score, second.score) for _, first, second in graded]
        self._first, self._second = ([grader.verdict(both[rater]) for both in self.scores] for rater in (0, 1))
        self._groups = [pair.case.group or f"case {pair.case.id}" for pair, _, _ in graded]
        self.count, self.unreadable = len(graded), len(pairs) - len(graded)
        self.differ = sum(a != b for a, b in zip(self._first, self._second, strict=True))

    @property
    def agreement(self) -> Estimate | None:
        return agreement(self._first, self._second, self._groups) if self.count else None

    @property
    def kappa(self) -> Estimate | None:
        return kappa(self._first, self._second, self._groups)

    def of_metric(self, metric: str) -> "Compared":
        """The same two raters on one metric, for the answers on which both gave it."""
        both = ((p, on_metric(p.first, metric), on_metric(p.second, metric)) for p in self.pairs)
        pairs = [Pair(p.case, p.answer, a, b) for p, a, b in both if isinstance(a, Grade) and isinstance(b, Grade)]
        return Compared(self.grader.grader_of(metric), pairs)

    def check(self, name: str, message: str, failed: bool, doubtful: bool) -> Check:
        if self.unreadable:
            message += f" It could not grade {self.unreadable:,} of {plural(len(self.pairs), 'output')}."
        failed |= self.unreadable > max(1, _MOST_UNREADABLE * len(self.pairs)) or not self.count
        status = "fail" if failed else "warn" if doubtful or self.unreadable else "pass"
        return Check(name=name, status=status, message=message.strip())

    def disagreements(self, check: Any, first: str, second: str, metric: str | None = None) -> list[Disagreement]:
        both = ((p, _opinion(self.grader, first, p.first), _opinion(self.grader, second, p.second)) for p in self.pairs)
        differing = ((p, a, b) for p, a, b in both if a.verdict != b.verdict or a.score is None)
        return [_about(check, p.case, p.answer, a, b, metric=metric) for p, a, b in differing]


def on_metric(grade: Grade | str, metric: str | None) -> Grade | str | None:
    """A grade or the grader's error, for one metric or for the score. None where the metric does not apply."""
    return grade.of_metric(metric) if metric and isinstance(grade, Grade) else grade


def _opinion(grader: BaseGrader, by: str, grade: Grade | str) -> Opinion:
    if isinstance(grade, str):
        return Opinion(by=by, verdict="no grade", reason=grade)
    return Opinion(by=by, verdict=grader.verdict(grade.score), score=grade.score, reason=grade.reason)


def _about(check: Any, case: Case, answer: Answer, *opinions: Opinion, metric: str | None = None) -> Disagreement:
    return Disagreement(
        check=check,
        case_id=case.id,
        input=case.input,
        expected=case.expected,
        output=answer.output,
        tool_calls=list(answer.tool_calls),
        opinions=list(opinions),
        metric=metric,
    )


def failed_probes(probes: Sequence[Probe], grades: Sequence[Grade | str]) -> list[Disagreement]:
    return [
        _about(
            "probes",
            probe.case,
            probe.answer,
            Opinion(by=f"Probe: {probe.kind}", verdict="pass" if probe.kind == EXPECTED else "fail"),
            _opinion(probe.grader, "Grader", grade),
        )
        for probe, grade in zip(probes, grades, strict=True)
        if not (probe.is_skipped(grade) if isinstance(grade, str) else probe.is_right(grade))
    ]


def consistency_check(twice: Compared) -> Check:
    outputs = plural(twice.count, "output")
    moved = sum(abs(first - second) > 1e-9 for first, second in twice.scores)
    message = f"Graded twice, {outputs} got the same grade both times." if twice.count else ""
    if moved:
        message = (
            f"Graded twice, {twice.differ:,} of {outputs} changed verdict and {moved:,} changed score. "
            "Make what it checks less open to opinion, or use a stronger judge."
        )
    return twice.check("consistency", message, twice.differ > max(1, _MOST_FLIPS * twice.count), bool(moved))


def order_bias(orders: Compared, labelled: Compared) -> OrderBias | None:
    """How far order sways the judge. Each pair of `orders` has the answer shown first, and then shown second.

    `labelled` has the user's scores for any of the same answers.
    """
    if not (same := orders.agreement):
        return None
    swapped = {(pair.case.id, answer_key(pair.answer)): pair for pair in orders.pairs}
    users = [(user, both) for user in labelled.pairs if (both := swapped.get((user.case.id, answer_key(user.answer))))]
    return OrderBias(
        same=same,
        favours_first=sum(a > b for a, b in orders.scores),
        favours_second=sum(a < b for a, b in orders.scores),
        agreement_first=Compared(orders.grader, [user._replace(second=both.first) for user, both in users]).agreement,
        agreement_second=Compared(orders.grader, [user._replace(second=both.second) for user, both in users]).agreement,
    )


def order_check(orders: Compared, bias: OrderBias | None) -> Check:
    if not bias:
        return orders.check("order", "", failed=True, doubtful=True)
    kept = orders.count - orders.differ
    message = f"With the two answers swapped, {kept:,} of {plural(orders.count, 'verdict')} stayed the same."
    if orders.differ:
        message += (
            f" Of the rest, {bias.favours_first:,} favoured the first place and {bias.favours_second:,} the second."
        )
    leans = sign_test(bias.favours_first, bias.favours_second) < 0.05
    if leans:
        message += " That is more than chance: sharpen the `criteria`, or use a stronger judge."
    failed = orders.differ > max(1, _MOST_ORDER_FLIPS * orders.count)
    return orders.check("order", message, failed, leans or orders.differ > _MOST_FLIPS * orders.count)


def labels_check(labelled: Compared, orphans: int) -> Check:
    """The check of the grader against the user's labels. In each pair, the user's score comes first."""
    agreed, cohens_kappa = labelled.agreement, labelled.kappa
    left_out = f" Left out: {plural(orphans, 'label')} whose case is gone or has changed." if orphans else ""
    if labelled.unseen:
        left_out += (
            f" Left out: {plural(labelled.unseen, 'label')} that the judge cannot check without the app's own calls. "
            "Labels that `build-eval` saves hold them."
        )
    if not labelled.pairs:
        message = left_out or "You have labelled no output, so nothing shows that the grader scores as you would."
        return Check(name="labels", status="warn", message=message.strip())
    if not agreed:
        return labelled.check("labels", left_out, failed=True, doubtful=True)
    message = f"The grader agrees with {labelled.count - labelled.differ:,} of your {plural(labelled.count, 'label')}"
    if cohens_kappa:
        message += f" (kappa {cohens_kappa.mean:.2f}, 95% interval {cohens_kappa.low:.2f} to {cohens_kappa.high:.2f})."
    else:
        message += ". They are all of one kind: label both good and bad outputs to get a kappa."
    weak = bool(cohens_kappa and cohens_kappa.mean < _LEAST_KAPPA)
    failed = agreed.mean < _LEAST_AGREEMENT - 1e-9 or (weak and labelled.differ > 1)
    bar = 1 if labelled.grader.expense == Expense.CODE else _GOOD_AGREEMENT
    doubtful = agreed.mean < bar - 1e-9 or weak or not cohens_kappa or bool(left_out)
    return labelled.check("labels", message + left_out, failed, doubtful)
