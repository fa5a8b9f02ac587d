"""The steps of `validate-grader`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Answer, Case, Grade, Transcript
from evalclimb.core.text import plural
from evalclimb.graders.base import ComparisonJudge, Expense
from evalclimb.graders.judging.unseen import cannot_tell
from evalclimb.graders.validation import by_metric
from evalclimb.graders.validation import checks as validation
from evalclimb.graders.validation.agreement import answer_key
from evalclimb.graders.validation.by_metric import Labelled
from evalclimb.graders.validation.checks import Compared, OrderBias, Pair, ValidationResult
from evalclimb.graders.validation.probes import count_probes, plan_probes, probes_check, spread_sample

from .health import Probed, grade_labels, grade_probes, user_labels
from .publish import common_fields, publish
from .runtime.executor import Executor, GradeRequest
from .runtime.orchestration.step import step
from .runtime.run import Ref, run_by_id
from .runtime.runner import Slot

_TRIALS = 20
_GRADED_TWICE = 50


class GradedOutput(NamedTuple):
    case: Case
    answer: Answer
    grade: Grade | str


class FirstGrades(NamedTuple):
    probed: Probed
    labelled: Labelled
    orphans: int
    """How many labels name none of the cases."""
    outputs: list[GradedOutput]
    """The outputs that are to be graded again."""


@step("probes and labels")
def grade_once(run_id: str, labels_path: Path | None) -> Ref[FirstGrades]:
    """Say what the checks will take, and grade the sanity probes and the outputs that the user has labelled."""
    run = run_by_id(run_id)
    executor, grader, cases = run.executor, run.executor.grader, run.eval.cases
    labels, orphans = user_labels(executor, labels_path)
    if labels_path and not labels:
        found = f"Its ids, such as `{orphans[0]}`, name none of the cases" if orphans else "It has no scored rows"
        advice = "See the ids with `evalclimb check EVAL --cases`."
        raise BadInput(f"{labels_path} holds no label to use. {found}. {advice}")
    if grader.expense == Expense.JUDGE:
        outputs = len({(one.case.id, answer_key(one.answer)) for one in labels}) or min(_TRIALS, len(cases))
        orders = sum(isinstance(part, ComparisonJudge) for part in grader.parts)
        judges = sum(part.expense == Expense.JUDGE for part in grader.parts)
        probes = sum(one.grader.expense == Expense.JUDGE for one in plan_probes(grader, cases))
        grades = judges * (probes + outputs + min(outputs, _GRADED_TWICE)) + outputs * orders
        run.tell(f"Validating takes up to {plural(grades, 'grade')} by the judge. Stored ones are used again.")
    probed, labelled = grade_probes(executor), grade_labels(executor, labels)
    return run.ref(FirstGrades(probed, labelled, len(orphans), _sample_outputs(executor, labelled, probed)))


def _sample_outputs(executor: Executor, labelled: Labelled, probed: Probed) -> list[GradedOutput]:
    """Outputs that have one grade: the labelled ones, or else some of the app's, which a baseline will use again."""
    if outputs := _labelled_outputs(executor, labelled):
        return outputs
    if executor.grader.expense == Expense.CODE:  # Any output will do for code, so the app need not be paid for one.
        pairs = zip(*probed, strict=True)
        return [
            GradedOutput(probe.case, probe.answer, grade) for probe, grade in pairs if probe.grader is executor.grader
        ]
    chosen = {case.id: case for case in spread_sample(executor.eval.cases, _TRIALS)}
    pool = executor.pool(executor.subject.baseline.id)
    slots = [Slot(pool, number, 0) for number, case in enumerate(executor.eval.cases) if case.id in chosen]
    if missing := executor.to_run(slots):
        count = plural(len(missing), "case")
        executor.context.console.say(f"There are no labelled outputs to grade, so the app runs on {count}.")
    trials = [one for one in executor.trials(slots, "sample") if one.score is not None or one.status == "grader_error"]
    stored = sorted(executor.transcripts(trials), key=lambda one: one.trial.case_id)
    return [GradedOutput(chosen[one.trial.case_id], one.answer, _grade_of(one)) for one in stored]


def _labelled_outputs(executor: Executor, labelled: Labelled) -> list[GradedOutput]:
    """Those with a label for the whole answer, and some of the others, which need the whole grader's grade first."""
    outputs = [GradedOutput(pair.case, pair.answer, pair.second) for pair in labelled[None].pairs]
    others = {(pair.case.input_key, answer_key(pair.answer)): pair for one in labelled.values() for pair in one.pairs}
    for case, answer, _ in outputs:
        others.pop((case.input_key, answer_key(answer)), None)
    some = [others[key] for key in sorted(others)[: max(_GRADED_TWICE - len(outputs), 0)]]
    grades = executor.grades([GradeRequest(executor.grader, one.case, one.answer) for one in some], "labels")
    more = (GradedOutput(one.case, one.answer, grade) for one, grade in zip(some, grades, strict=True))
    return outputs + [one for one in more if not cannot_tell(one.grade)]


def _grade_of(transcript: Transcript) -> Grade | str:
    trial = transcript.trial
    if trial.score is None:
        return trial.error or ""
    return Grade(trial.score, transcript.reason, metrics=trial.metrics, reasons=transcript.reasons, zeroed=trial.zeroed)


@step("consistency")
def grade_again(run_id: str, first: Ref[FirstGrades]) -> Ref[Compared]:
    """Grade the same outputs a second time."""
    run = run_by_id(run_id)
    grader, sample = run.executor.grader, sorted(first.get().outputs, key=lambda o: o.case.input_key)[:_GRADED_TWICE]
    grades = run.executor.grades([GradeRequest(grader, case, answer, 1) for case, answer, _ in sample], "graded twice")
    return run.ref(Compared(grader, [Pair(*one, grade) for one, grade in zip(sample, grades, strict=True)]))


@step("order bias")
def swap_order(run_id: str, first: Ref[FirstGrades]) -> Ref[list[tuple[str | None, Compared]]]:
    """For each pairwise judge, with its metric's name, get its grade with the answer shown first and second."""
    run, outputs = run_by_id(run_id), first.get().outputs
    named = (
        (next(iter(one.metric_names), None), part) for one in run.executor.grader.named_parts for part in one.parts
    )
    judges = [(name, part) for name, part in named if isinstance(part, ComparisonJudge) and outputs]
    return run.ref([(name, _both_orders(run.executor, judge, outputs)) for name, judge in judges])


def _both_orders(executor: Executor, judge: ComparisonJudge, outputs: Sequence[GradedOutput]) -> Compared:
    def grades(grader: ComparisonJudge, label: str) -> Sequence[Grade | str]:
        return executor.grades([GradeRequest(grader, case, answer) for case, answer, _ in outputs], label)

    usual = [one.grade for one in outputs] if judge is executor.grader else grades(judge, "order")
    both_ways = zip(usual, grades(judge.swapped(), "order swapped"), strict=True)
    pairs = [
        Pair(case, answer, *(both if judge.position(case, answer) == "A" else both[::-1]))
        for (case, answer, _), both in zip(outputs, both_ways, strict=True)
    ]
    return Compared(judge, pairs)


@step("validation report")
def report_validation(
    run_id: str, first: Ref[FirstGrades], second: Ref[Compared], swapped: Ref[list[tuple[str | None, Compared]]]
) -> Ref[ValidationResult]:
    """Write the report, and mark the run finished."""
    run, (probed, labelled, orphans, outputs), twice = run_by_id(run_id), first.get(), second.get()
    grader, counts = run.executor.grader, count_probes(*probed)
    names = dict.fromkeys([*by_metric.names_in(grader, (one.grade for one in outputs)), *filter(None, labelled)])
    each_twice = {name: twice.of_metric(name) for name in names}
    passes_some = any(grader.passes(score) for score, _ in twice.scores)
    checks = [probes_check(grader, counts, passes_some), validation.consistency_check(twice)]
    checks += by_metric.target_checks(grader, run.eval.settings.hillclimb, *probed)
    checks += by_metric.consistency_checks(each_twice)
    found = [one for name, own in labelled.items() for one in own.disagreements("labels", "You", "Grader", name)]
    found += validation.failed_probes(*probed)
    for name, own in {None: twice, **each_twice}.items():
        found += own.disagreements("consistency", "First time", "Second time", name)
    biases: list[OrderBias | None] = []
    for name, orders in swapped.get():
        biases.append(validation.order_bias(orders, labelled.get(name, labelled[None])))
        checks.append(by_metric.about(name, validation.order_check(orders, biases[-1])))
        found += orders.disagreements("order", "Shown first", "Shown second", name)
    if any(one.pairs for one in labelled.values()) or orphans or grader.expense == Expense.JUDGE:
        checks += by_metric.label_checks(labelled, orphans) + by_metric.unlabelled_judges(grader, labelled)
    result = ValidationResult(
        **common_fields(run),
        passed=all(check.status != "fail" for check in checks),
        checks=checks,
        consistency=twice.agreement,
        order=next(iter(biases), None),
        probes=counts,
        agreement=labelled[None].agreement,
        kappa=labelled[None].kappa,
        disagreements=found,
        metrics={
            name: by_metric.summary(own, labelled.get(name), by_metric.junk_passed(grader, name, *probed))
            for name, own in each_twice.items()
        },
    )
    return publish(run, result)
