"""The health checks that say whether a baseline's score can be believed."""

from collections.abc import Sequence
from pathlib import Path

from evalclimb.apps.conversation.endings import endings_check
from evalclimb.core.records import Grade, Trial
from evalclimb.core.results import Check, Noise
from evalclimb.core.text import plural
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.judging.unseen import ForProbes, cannot_tell
from evalclimb.graders.validation.agreement import UserLabel
from evalclimb.graders.validation.by_metric import Labelled, label_checks, names_in, target_checks
from evalclimb.graders.validation.checks import Compared, Pair, on_metric
from evalclimb.graders.validation.fit import fit_checks
from evalclimb.graders.validation.labels import LABELS_FILE, read_labels
from evalclimb.graders.validation.probes import Probe, count_probes, plan_probes, probes_check
from evalclimb.stats import health

from .runtime.executor import Executor, GradeRequest

_GRADED_TWICE = 20
_READ_FOR_FIT = 200
_PROBE = -1
"""The take of probes, whose grades may rest on only some of a rubric's claims."""

Probed = tuple[list[Probe], list[Grade | str]]


def health_checks(executor: Executor, trials: Sequence[Trial]) -> list[Check]:
    """A partial run gets only the checks of its own trials. The others are about the whole eval, and may cost calls."""
    cases, whole = {case.id: case for case in executor.subject.cases}, not executor.subject.part
    outputs = ((cases[one.trial.case_id], one.answer) for one in executor.transcripts(trials[:_READ_FOR_FIT]))
    return [
        *(_grader_checks(executor, trials) if whole else ()),
        *fit_checks(executor.grader, trials, outputs),
        health.plumbing(trials),
        *endings_check(trials),
        *([health.headroom(health.score_of(executor.eval.cases, trials))] if whole else ()),
        *health.must_pass(executor.subject.cases, trials),
    ]


def _grader_checks(executor: Executor, trials: Sequence[Trial]) -> list[Check]:
    """The part of `validate-grader` that is cheap to repeat: second grades, the probes, and any labels."""
    grader = executor.grader
    passes_some = any(trial.score is not None and grader.passes(trial.score) for trial in trials)
    twice, probed = _grade_twice(executor, trials), grade_probes(executor)
    checks = [twice, probes_check(grader, count_probes(*probed), passes_some)]
    checks += target_checks(grader, executor.eval.settings.hillclimb, *probed)
    labels, orphans = user_labels(executor)
    if labels or orphans:
        checks += label_checks(grade_labels(executor, labels), len(orphans))
    return checks


def _grade_twice(executor: Executor, trials: Sequence[Trial]) -> Check:
    """Grade some outputs a second time. They span the range of scores, since a judge wavers on the doubtful ones."""
    graded = sorted({one.case_id: one for one in trials if one.score is not None}.values(), key=lambda t: t.score or 0)
    count, cases = min(_GRADED_TWICE, len(graded)), {case.id: case for case in executor.eval.cases}
    sample = list(executor.transcripts([graded[number * len(graded) // count] for number in range(count)]))
    requests = [GradeRequest(executor.grader, cases[one.trial.case_id], one.answer, take=1) for one in sample]
    same = [
        None if isinstance(grade, str) else _same_grade(grade, one.trial)
        for one, grade in zip(sample, executor.grades(requests, "graded twice"), strict=True)
    ]
    outputs = plural(len(same), "output")
    if all(same):
        return Check(name="grader", status="pass", message=f"Graded twice, {outputs} got the same grade both times.")
    message = (
        f"Graded twice, {same.count(False)} of {outputs} got another grade and {same.count(None)} got none. "
        "Tighten the grader, and see `evalclimb validate-grader`."
    )
    return Check(name="grader", status="warn", message=message)


def _same_grade(grade: Grade, trial: Trial) -> bool:
    metrics = ((value, trial.metrics.get(name, value)) for name, value in grade.metrics.items())
    return all(abs(now - before) < 1e-9 for now, before in ((grade.score, trial.score or 0), *metrics))


def user_labels(executor: Executor, path: Path | None = None) -> tuple[list[UserLabel], list[str]]:
    """The labels in this file or else in the one beside the eval, and the ids of those that name no case."""
    grader, cases, usual = executor.grader, executor.eval.cases, executor.eval.folder / LABELS_FILE
    if not (path or usual.exists()):
        return [], []
    labels, orphans = read_labels(path or usual, cases, grader.metric_names, grader.open_metrics)
    if not (grader.open_metrics and labels):
        return labels, orphans
    # Only a program's grades show which columns are its metrics. They are stored, and so not given twice.
    programs = [one for one in grader.named_parts if one.open_metrics]
    requests = [GradeRequest(program, one.case, one.answer) for program in programs for one in labels]
    return read_labels(path or usual, cases, names_in(grader, executor.grades(requests, "labels")))


def grade_probes(executor: Executor) -> Probed:
    """Grade expected, empty, "I don't know" and off-topic answers."""
    probes = plan_probes(executor.grader, executor.eval.cases, bool(executor.eval.settings.simulated_user))
    requests = [GradeRequest(ForProbes(one.grader), one.case, one.answer, _PROBE) for one in probes]
    grades = executor.grades(requests, "probes")
    told = [number for number, grade in enumerate(grades) if not cannot_tell(grade)]
    return [probes[number] for number in told], [grades[number] for number in told]


def grade_labels(executor: Executor, labels: Sequence[UserLabel]) -> Labelled:
    """Grade the outputs that the user has scored. A label of one metric needs only that metric's grader."""
    by_grader: dict[BaseGrader, list[UserLabel]] = {executor.grader: []}
    for label in labels:
        by_grader.setdefault(executor.grader.grader_of(label.metric), []).append(label)
    pairs: dict[str | None, list[Pair]] = {None: []}
    for grader, own in by_grader.items():  # One at a time, so that a later one finds the parts that it shares.
        grades = executor.grades([GradeRequest(grader, one.case, one.answer) for one in own], "labels")
        for one, whole in zip(own, grades, strict=True):
            if (grade := on_metric(whole, one.metric)) is not None:
                pairs.setdefault(one.metric, []).append(Pair(one.case, one.answer, Grade(one.score), grade))
    told = {metric: [pair for pair in own if not cannot_tell(pair.second)] for metric, own in pairs.items()}
    return {
        metric: Compared(executor.grader.grader_of(metric), own, unseen=len(pairs[metric]) - len(own))
        for metric, own in told.items()
    }


def noise_check(measured: Noise) -> Check:
    enough = measured.detectable_gain <= measured.min_gain
    return Check(name="noise", status="pass" if enough else "warn", message=measured.advice)
