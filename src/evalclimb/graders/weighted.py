"""Named metrics: one grader under its name, and a list of those whose score is their weighted mean."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from evalclimb.core.errors import BadInput, CallFailed, GraderFailed
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Case, Grade
from evalclimb.core.settings.grader import BaseGraderSettings
from evalclimb.core.settings.metrics import as_name
from evalclimb.graders.base import BaseGrader, Expense, GradePart, GraderOfParts


def weighted_mean(values: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """The mean of the metrics that apply to a case. One with no stated weight has the weight 1."""
    total = whole = 0.0
    for name, value in values.items():
        weight = weights.get(name, 1.0)
        total, whole = total + weight * value, whole + weight
    if not whole:
        raise GraderFailed("No metric with a weight above 0 applies to this case, so it has no score.")
    return total / whole


class Named(GraderOfParts):
    """One grader with the user's names and weights. These come after the grade, so changing them costs nothing."""

    def __init__(self, part: BaseGrader, name: str | None = None) -> None:
        self._part, self.name, self._prefix = part, name, f"{name}." if name else ""
        self._renamed, self._weights = part.given_names, part.settings.metric_weights
        self._check_weights([self._renamed.get(metric, metric) for metric in part.metric_names])
        self.metric_names = self._full_names(part.metric_names)
        self.expense, self.open_metrics = part.expense, part.open_metrics
        self.fingerprint = fingerprint(part.fingerprint, name, self._renamed, self._weights)
        listed = ", ".join(f"`{metric}` {weight:g}" for metric, weight in self._weights.items() if weight != 1)
        self.description = f"Its metrics have the weight 1, except {listed}. " * bool(listed) + part.description

    def _full_names(self, own: Sequence[str]) -> tuple[str, ...]:
        return (*filter(None, [self.name]), *(self._prefix + self._renamed.get(metric, metric) for metric in own))

    def _check_weights(self, own: Sequence[str]) -> None:
        if self._part.open_metrics or not self._weights:
            return
        for name in (name for name in self._weights if name not in own):
            near = get_close_matches(name, own, n=1)
            known = f"Its metrics are: {', '.join(own)}." if own else "It has only its score, so remove `weights`."
            raise BadInput(
                f"The `{self._part.settings.type}` grader's `weights` has `{name}`, which is none of its metrics. "
                + (f"Did you mean `{near[0]}`?" if near else known)
            )
        if not any(self._weights.get(name, 1) for name in own):
            raise BadInput("The grader's `weights` are all 0, which leaves no score. Give one metric a weight above 0.")

    @property
    def parts(self) -> Sequence[BaseGrader]:
        return [self._part]

    async def compose(self, case: Case, grade_part: GradePart) -> Grade:
        metrics, reasons = dict[str, float](), dict[str, str]()
        score, grade = await self.add_metrics(grade_part, metrics, reasons)
        return Grade(score, grade.reason, grade.extracted, grade.answered, metrics, reasons, tuple(self.zeroed(grade)))

    async def add_metrics(
        self, grade_part: GradePart, metrics: dict[str, float], reasons: dict[str, str]
    ) -> tuple[float, Grade]:
        """Add the metrics and their reasons under their full names. Returns the score, and the grade of the part."""
        try:
            own = (grade := await grade_part(self._part)).metrics
            if self._renamed:
                own = {self._renamed.get(name, name): value for name, value in own.items()}
            score = self._weighed(grade, own) if own and self._weights else grade.score
        except (GraderFailed, CallFailed) as error:
            if self.name:
                error.args = (f"{error} (metric `{self.name}`)",)
            raise
        if self.name:
            metrics[self.name] = score
            if score < 1 or self.expense > Expense.CODE:  # Code's reason for a pass only repeats the expected answer.
                reasons[self.name] = grade.reason
        if own:
            metrics.update((self._prefix + name, value) for name, value in own.items())
            reasons.update((self._prefix + self._renamed.get(name, name), why) for name, why in grade.reasons.items())
        return score, grade

    def _weighed(self, grade: Grade, own: Mapping[str, float]) -> float:
        # A program's metrics are not known before it runs, so this is where a misspelt weight shows.
        for name in self._weights if self.open_metrics else ():
            if name not in own and name not in grade.reasons:
                raise GraderFailed(
                    f"`weights` has `{name}`, but the grader gave only: {', '.join(own)}. Correct the name, or give "
                    "None for a metric that does not apply."
                )
        return weighted_mean(own, self._weights)

    def zeroed(self, grade: Grade) -> list[str]:
        return [self._prefix + start for start in grade.zeroed]

    def metric_fingerprint(self, metric: str) -> str:
        changes = self._weights if metric == self.name else self._renamed
        if not changes:
            return self._part.fingerprint
        return fingerprint(self._part.fingerprint, self._renamed, changes)

    def applies_to(self, case: Case) -> bool:
        return self._part.applies_to(case)

    def metrics_for(self, case: Case) -> Sequence[str]:
        return self._full_names(self._part.metrics_for(case)) if self.applies_to(case) else ()

    def passes(self, score: float) -> bool:
        return self._part.passes(score)

    def verdict(self, score: float) -> str:
        return self._part.verdict(score)


class Weighted(GraderOfParts):
    """A list of graders with names. If one of them fails, the trial has no score and no metric."""

    def __init__(self, parts: Sequence[BaseGrader]) -> None:
        names = _names([part.settings for part in parts])
        self._named = {name: Named(part, name) for name, part in zip(names, parts, strict=True)}
        stated = (part.settings.weight for part in parts)
        self.weights = {name: 1.0 if weight is None else weight for name, weight in zip(names, stated, strict=True)}
        self._counting = [one for name, one in self._named.items() if self.weights[name]]
        if not self._counting:
            raise BadInput("Every grader has `weight: 0`, which leaves no score. Give one a weight above 0.")
        self.metric_names = tuple(name for one in self._named.values() for name in one.metric_names)
        self.expense = max(part.expense for part in parts)
        self.open_metrics = any(part.open_metrics for part in parts)
        self.fingerprint = fingerprint([(one.fingerprint, self.weights[name]) for name, one in self._named.items()])
        self.description = "The score is the weighted mean of these metrics." + "".join(
            f"\n`{name}`, weight {self.weights[name]:g}: {one.description}" for name, one in self._named.items()
        )

    @property
    def parts(self) -> Sequence[BaseGrader]:
        return [part for one in self._named.values() for part in one.parts]

    @property
    def named_parts(self) -> Sequence[BaseGrader]:
        return list(self._named.values())

    async def compose(self, case: Case, grade_part: GradePart) -> Grade:
        metrics, reasons, scores = dict[str, float](), dict[str, str](), dict[str, float]()
        extracted, answered, zeroed = None, True, list[str]()
        for name, one in self._named.items():
            if one.applies_to(case):
                scores[name], grade = await one.add_metrics(grade_part, metrics, reasons)
                extracted, answered = grade.extracted if extracted is None else extracted, answered and grade.answered
                zeroed += one.zeroed(grade) if grade.zeroed else ()
        told = [name for name, score in scores.items() if score < 1] or [name for name in scores if name in reasons]
        reason = "\n".join([f"{name}: {reasons[name]}" for name in told]) or "Every metric has full marks."
        return Grade(weighted_mean(scores, self.weights), reason, extracted, answered, metrics, reasons, tuple(zeroed))

    def applies_to(self, case: Case) -> bool:
        return any(one.applies_to(case) for one in self._counting)

    def metrics_for(self, case: Case) -> Sequence[str]:
        return [name for one in self._named.values() for name in one.metrics_for(case)]

    def in_score(self, metric: str) -> bool:
        return self.grader_of(metric) in self._counting

    def grader_of(self, metric: str | None) -> BaseGrader:
        return self._named.get((metric or "").partition(".")[0], self)

    def metric_fingerprint(self, metric: str) -> str:
        return self.fingerprint if (one := self.grader_of(metric)) is self else one.metric_fingerprint(metric)

    def passes(self, score: float) -> bool:
        """A mean cannot say which metrics passed, so only full marks do."""
        return self._counting[0].passes(score) if len(self._counting) == 1 else score > 1 - 1e-9

    def verdict(self, score: float) -> str:
        return self._counting[0].verdict(score) if len(self._counting) == 1 else super().verdict(score)


def _names(listed: Sequence[BaseGraderSettings]) -> list[str]:
    names = [one.name or as_name(one.default_name.replace(".", "_")) for one in listed]
    for name, count in Counter(names).items():
        if count > 1:
            numbers = " and ".join(str(number) for number, other in enumerate(names, 1) if other == name)
            raise BadInput(f"Graders {numbers} of the list are both named `{name}`. Give each a `name` of its own.")
    return names
