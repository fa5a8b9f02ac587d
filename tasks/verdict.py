"""The steps of `verdict`: the working tree against a git ref, on fresh trials of held-out cases."""

from collections.abc import Generator
from contextlib import contextmanager

from evalclimb.against import Sides, naming
from evalclimb.climb.edits import climbs_choices, edit_design, quoted_cases, try_on_branch
from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.gains import metric_changes
from evalclimb.climb.search.totals import VariantTotals
from evalclimb.climb.search.verdict import decide, with_metrics
from evalclimb.climb.targets import lacks_metrics, require_metrics, too_few_to_hold, with_targets
from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.branches import checkout, read_head
from evalclimb.core.records import Case, Split, Trial
from evalclimb.core.results import Against, Check, Estimate, Verdict, VerdictResult
from evalclimb.core.settings.climb import Goal
from evalclimb.core.text import plural
from evalclimb.stats import health
from evalclimb.stats.intervals import estimate
from evalclimb.stats.tries import Try

from ..storage.notes import Use
from ..storage.sharing.uses import enter_use
from ..storage.trials import total_cost
from .climbing.trial_source import StoredTrials
from .climbing.tries import climbs_on_test, noting_reads, on_these_cases
from .level import doubt_empty_remote
from .offline.splits import deal
from .publish import common_fields, publish
from .runtime import forecast
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, Ref, open_run, run_by_id
from .runtime.runner import Slot

_FIRST_CASES = (1, 4, 32)
"""Both sides run on so many cases, in turn, until the ref's app has got through one."""
_CASES_FOR_NAMES = (1, 4, 32, 256)
"""Likewise, until every metric that the settings name has come up."""


class Edit:
    """What stays fixed through one verdict."""

    def __init__(self, run: OpenRun, sides: Sides, rules: Rules) -> None:
        self.run, self.sides, self.ref = run, sides, f"`{sides.revision.ref}`"
        self.splits = deal(run.store, run.eval)
        cases, climbs = run.eval.cases, climbs_on_test(run.store)
        dealt: list[Split] = [self.splits[case.id] for case in cases]
        self.quoted = quoted_cases(cases, dealt, sides.texts, sides.own_files)
        splits: list[Split] = ["train" if case.id in self.quoted else self.splits[case.id] for case in cases]
        self.design: Design = edit_design(cases, splits, set[str]().union(*(climb.keys for climb in climbs)), rules)
        self.judged: list[Case] = [cases[number] for number in self.design.judged.tolist()]
        used = {cases[number].input_key for number in self.design.test.tolist()}
        self.choices = climbs_choices(climb.patches for climb in climbs if not used.isdisjoint(climb.keys))
        """What the level is divided by, if test cases that climbs have used join the verdict."""
        self.source = StoredTrials(run.executor, rules.metric)
        self.source.label = "verdict"

    def first_trials(self, variant: str, count: int) -> list[Trial]:
        """Run a variant once on the first cases. The verdict uses these trials if it comes to their cases."""
        pool = self.run.executor.pool(variant, fresh=True)
        return self.run.executor.trials([Slot(pool, n, 0) for n in self.design.judged[:count].tolist()], "first trials")

    def trials(self, variant: str) -> list[Trial]:
        return [trial for trial in self.run.executor.used.values() if trial.variant == variant]


@contextmanager
def open_verdict(sides: Sides, no_worse: bool, goal: Goal | None) -> Generator[tuple[str, Ref[Edit]]]:
    """Start the run, or resume the unfinished one that asked the same of the same two versions on this branch.

    Yields the run's id, and what its steps share.
    """
    eval, climb = sides.new_eval, sides.new_eval.settings.hillclimb
    if no_worse and goal not in (None, "quality"):
        raise BadInput(f"A {goal} goal asks for a saving as well as no loss. Give either --goal or --no-worse.")
    goal = "quality" if no_worse else goal or climb.goal
    rules = Rules(
        goal,
        eval.settings.repeats,
        climb.min_gain,
        climb.margin,
        eval.settings.seed,
        no_worse=no_worse,
        settle_loss=True,
    )
    options = [sides.old.id, goal, no_worse, climb.margin, read_head(eval.folder).branch]
    with open_run(eval, "verdict", [*options, *climb.model_dump(include={"metric", "hold"}).items()]) as run:
        rules = with_targets(rules, climb, run.executor.grader)
        if not sides.same:
            run.executor.add_variant(sides.old, sides.old_eval)
        yield run.id, run.ref(Edit(run, sides, rules))


@step("forecast", retries=False)
def tell_plan(run_id: str, shared: Ref[Edit]) -> Ref[Edit]:
    """Say which cases give the verdict and what it may cost, and stop here if it cannot be given."""
    run, edit = run_by_id(run_id), shared.get()
    sides = edit.sides
    run.store.notes.splits(run_id).write(edit.splits)
    if sides.same:
        return run.ref(edit)
    if not edit.judged:
        raise BadInput(
            "No case is left that cannot have shaped the edit: each held-out one is quoted by it, or is nearly the "
            "same as a train case. Take their text out of the app's files, or add different cases."
        )
    each = len(edit.judged) * edit.design.rules.repeats
    old, new = (
        forecast.forecast(eval, variant, each, run.executor.grader.fingerprint)
        for eval, variant in ((sides.old_eval, sides.old), (run.eval, sides.new))
    )
    both = forecast.Forecast(
        total_cost([old.usd, new.usd]),
        old.seconds + new.seconds,
        old.measured and new.measured,
        total_cost([old.longest_usd or old.usd, new.longest_usd or new.usd]) if new.longest_usd else None,
    )
    run.context.outlook.expect(2 * each, both)
    run.tell(
        f"The working tree against {edit.ref} ({sides.revision.commit[:8]}), on {_counted(edit)} × up to "
        f"{plural(edit.design.rules.repeats, 'repeat')}: at most {plural(2 * each, 'trial')}, and fewer if the answer "
        f"is known sooner. {forecast.describe(run.eval, sides.new, both)}"
    )
    if too_few := too_few_to_hold(edit.design, Try(1, edit.choices), chosen=False):
        run.warn(too_few)
    run.executor.prepare(sides.old.api.model, sides.new.api.model)
    return run.ref(edit)


def _counted(edit: Edit) -> str:
    sides = [edit.splits[case.id] for case in edit.judged]
    return " and ".join(plural(sides.count(split), f"{split} case") for split in ("sealed", "test") if split in sides)


@step("first trials")
def start_both_sides(run_id: str, shared: Ref[Edit]) -> Ref[Edit]:
    """See that both versions start, before a try is counted. One that beats an app that cannot run proves nothing."""
    run, edit = run_by_id(run_id), shared.get()
    sides = edit.sides
    for count in () if sides.same else _FIRST_CASES:
        new = edit.first_trials(sides.new.id, count)
        with naming(sides.revision):
            old = edit.first_trials(sides.old.id, count)
        if not all(map(_crashed, old)) and any(trial.counted is not None for trial in new):
            break
        if count == _FIRST_CASES[-1]:
            health.require_scores([*old, *new], fewest=1)
            raise BadInput(
                f"The app as it is at {edit.ref} failed on each of the first {plural(len(old), 'case')}, so there is "
                "nothing to compare with. It runs with the packages that are installed now and the files that git "
                "ignores, and without new files. Commit or ignore those that it needs, or name another ref.",
                f"The last error: {old[-1].error}",
            )
    if not sides.same:
        _require_metrics(edit)
    run.forget_unscored(0)
    return run.ref(edit)


def _require_metrics(edit: Edit) -> None:
    """A metric may apply to only some cases, so a name is looked for in more and more of them."""
    rules, used = edit.design.rules, edit.run.executor.used
    for count in _CASES_FOR_NAMES:
        for side in edit.sides.old, edit.sides.new:
            if lacks_metrics(rules, list(used.values())):
                edit.first_trials(side.id, count)
    require_metrics(rules, list(used.values()))


def _crashed(trial: Trial) -> bool:
    """A cut-off or a timeout is not that: an edit may well be the cure for those."""
    return trial.status == "error" or trial.counted is None


@step("verdict")
def judge_edit(run_id: str, shared: Ref[Edit], always_score: bool) -> Ref[Verdict]:
    """The try is counted before the cases are opened, so that stopping a verdict that looks bad keeps it counted."""
    run, edit = run_by_id(run_id), shared.get()
    sides = edit.sides
    edit.source.watch_for_outages()
    if sides.same:
        return run.ref(_unchanged(edit, always_score))
    verdict = decide(edit.design, edit.source, sides.old.id, sides.new.id, _record(edit))
    if verdict.merge:
        _record(edit, merge=True)
    where = f"the branch `{run.record.branch}`" if run.record.branch else "commits that are on no branch"
    method = f"{verdict.method} Tries are counted for {where}."
    if any(edit.splits[run.eval.cases[number].id] == "test" for number in edit.design.sealed.tolist()):
        method += " The test cases that no climb has used count as sealed here."
    return run.ref(noting_reads(run.store, verdict.model_copy(update={"method": method}), edit.judged))


def _unchanged(edit: Edit, always_score: bool) -> Verdict:
    """An app is no worse than itself, and no better. That needs no trial, and uses up no try."""
    design, variant = edit.design, edit.sides.new.id
    totals = VariantTotals(edit.source, design.size, fresh=True)
    totals.fill([variant], design.judged[: len(design.judged) * always_score])
    score, merge = estimate(totals[variant].mean, design.clusters), design.rules.no_worse
    advice = "Merge: it is no worse, since" if merge else "Do not merge: there is no gain, since"
    verdict = Verdict(
        merge=merge,
        summary=f"{advice} the app in the working tree is the same as at {edit.ref}.",
        method="No file or setting of the app differs, so no comparison ran and no try was counted. Files that git "
        "ignores, and services that the app calls, are not compared.",
        gain=Estimate(mean=0, low=0, high=0, cases=0),
        baseline=score,
        final=score,
    )
    if not always_score:
        return with_metrics(verdict, design, {})
    require_metrics(design.rules, edit.trials(variant))
    changes = metric_changes(design, totals[variant], totals[variant])
    return with_metrics(
        verdict, design, {n: one.model_copy(update={"gain": verdict.gain}) for n, one in changes.items()}
    )


def _record(edit: Edit, merge: bool = False) -> Try:
    run, old, new = edit.run, edit.sides.old.id, edit.sides.new.id
    use = Use(
        run_id=run.id,
        cases=run.record.cases,
        baseline=old,
        final=new,
        gated=0,
        candidates=1,
        tested=True,
        opened=any(edit.splits[case.id] == "sealed" for case in edit.judged),
        merge=merge,
        branch=run.record.branch,
        by_hand=True,
    )

    def number(others: list[Use]) -> Try:
        earlier = on_these_cases(run.store, [one for one in others if one.tested], edit.judged)
        return try_on_branch(earlier, use.branch, old, new)._replace(inherited=edit.choices)

    return enter_use(run.store, use, number)


@step("verdict report", retries=False)
def report_verdict(run_id: str, shared: Ref[Edit], given: Ref[Verdict]) -> Ref[VerdictResult]:
    """Write the report, and mark the run finished."""
    run, edit, verdict = run_by_id(run_id), shared.get(), given.get()
    sides, rules = edit.sides, edit.design.rules
    revision, splits = sides.revision, list(edit.splits.values())
    left_out = f"The edit quotes {plural(len(edit.quoted), 'held-out case')}, which had no part in the verdict."
    if run.store.has_remote:
        doubt_empty_remote(run, checkout(run.eval.folder))
    result = VerdictResult(
        **common_fields(run, [*sides.notes, *[left_out] * bool(edit.quoted)]),
        verdict="merge" if verdict.merge else "do-not-merge",
        gain=verdict.gain,
        metrics=verdict.metrics,
        details=verdict,
        goal=rules.goal,
        no_worse=rules.no_worse,
        against=Against(ref=revision.ref, commit=revision.commit, variant=sides.old.id, setup=sides.old.api.setup),
        diff=sides.diff(case for case in run.eval.cases if edit.splits[case.id] != "train"),
        checks=[] if sides.same else _health(edit),
        split={split: splits.count(split) for split in ("train", "test", "sealed")},
    )
    return publish(run, result)


def _health(edit: Edit) -> list[Check]:
    old, new = edit.trials(edit.sides.old.id), edit.trials(edit.sides.new.id)
    checks = [
        health.plumbing(old).model_copy(update={"name": "plumbing of the ref"}),
        health.plumbing(new).model_copy(update={"name": "plumbing of the working tree"}),
    ]
    if _answers(edit.run, old) == _answers(edit.run, new):
        message = (
            "Both versions gave the same answer in every trial. If the edit should show, check that the app runs from "
            "the repository's files, and not from a server, an installed copy or a build that git ignores."
        )
        rules = edit.design.rules  # A refactor and a saving are meant to leave the answers as they are.
        status = "pass" if rules.no_worse or rules.goal != "quality" else "warn"
        checks.append(Check(name="same answers", status=status, message=message))
    return checks


def _answers(run: OpenRun, trials: list[Trial]) -> set[str]:
    return {
        fingerprint(one.trial.case_id, one.answer.output, one.answer.tool_calls, one.answer.files)
        for one in run.executor.transcripts(trials)
    }
