"""Before stored trials are reused, a live one shows whether they still describe the app and its judge."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from evalclimb.apps.conversation.cases import played
from evalclimb.apps.conversation.user import SimulatedUser, UserFailed
from evalclimb.core.errors import Outage, UserOutage
from evalclimb.core.records import Answer, Call, Case, Grade, Trial, served_by
from evalclimb.graders import judge_models
from evalclimb.providers import is_local
from evalclimb.providers.recorder import Recorder

from ...storage.trials import Pool, mark_stale, measure, served_models, user_models
from .reuse import JUDGE
from .runner import GATED, Runner, Slot
from .shard import Shard

_LABEL = "live check"
_STRIKES = 3
"""The user's code has changed when it fails this many cases in a row on which it always did better."""


def check_stored(runner: Runner, pool: Pool, wanted: Sequence[Slot] = ()) -> None:
    """Put a pool's trials or grades out of use if the app or the judge now answers otherwise.

    A flow checks each pool once. If one of the `wanted` trials has yet to run, it may serve as the check.
    """
    reuse = runner.context.reuse
    if reuse.current_grades.isdisjoint((JUDGE, pool.name)):
        _check_judge(runner, pool, [slot for slot in wanted if slot.pool == pool])
        reuse.current_grades.add(pool.name)
    if pool.name not in reuse.current_trials and not (runner.eval.settings.app.recorded or runner.subject.regrading):
        _check_user(runner, pool)
        if served := served_models(runner.context.store, pool, runner.usable(pool)):
            _check_app(runner, pool, served - {None}, runner.to_run([slot for slot in wanted if slot.pool == pool]))
        reuse.current_trials.add(pool.name)


def _check_app(runner: Runner, pool: Pool, served: set[str | None], to_run: list[Slot]) -> None:
    if not runner.runs_code:
        change, stale = served and _model_change(runner, pool, served, to_run[:1]), [pool.name]
    elif _may_have_changed(runner, pool, all_stored=not to_run):
        change, stale = _code_change(runner, pool), [pool.name, ""]  # What changed is common to all variants.
    else:
        return
    if change:
        _put_out_of_use(runner, stale, f"{change}, so the stored trials run again.")


def _check_user(runner: Runner, pool: Pool) -> None:
    """Have the simulated user open one conversation, and see which model answers."""
    context, model = runner.context, runner.eval.settings.user_model
    if not model or is_local(model) or not (before := user_models(context.store, pool, runner.usable(pool))):
        return
    known, name = context.reuse.served, f"{model} as the user"
    if name not in known and (user := runner.user_for(played(runner.eval)[0])):
        try:
            context.afford(lambda: context.wait(partial(_open, user)))
        finally:
            context.keep_calls_of(runner.run_id, "simulated_user", _LABEL, user.calls)
        known[name] = served_by(user.calls)
    if (now := known[name]) and before != {now}:
        _put_out_of_use(runner, [pool.name], f"The simulated user is now played by {now}, so the trials run again.")


async def _open(user: SimulatedUser) -> None:
    with suppress(UserFailed):
        await user.move([])


def _check_judge(runner: Runner, pool: Pool, wanted: Sequence[Slot]) -> None:
    """Give one stored grade again, and see which model answers."""
    if all(map(is_local, judge_models(runner.eval.settings.grader))):
        return
    graded = _graded(runner, pool)
    if not graded and (slot := _with_stored_verdict(runner, pool, wanted)):
        runner.context.afford(lambda: Shard(runner, [slot]).run(_LABEL, 1))
        graded = _graded(runner, pool)
    best = sorted(graded, key=lambda trial: -(trial.score or 0))[:1]  # A 0 may be from code, with no judge asked.
    for one in list(runner.transcripts(best)):
        if before := _served(one.judge_calls):
            now = runner.consult("judge", _LABEL, partial(_judged_by, runner, graded[one.trial], one.answer))
            runner.context.reuse.current_grades.add(JUDGE)
            if changed := [served for model, served in now.items() if before.get(model, served) != served]:
                why = f"The judge is now answered by {changed[0]}, so the stored trials are graded again."
                _put_out_of_use(runner, [JUDGE], why)


def _graded(runner: Runner, pool: Pool) -> dict[Trial, Case]:
    return {one: case for case, trials in _stored_by_case(runner, pool) for one in trials if one.score is not None}


def _with_stored_verdict(runner: Runner, pool: Pool, wanted: Sequence[Slot]) -> Slot | None:
    """A trial whose new grade will reuse a judge's verdict, if that judge is due a check.

    It is not when the user has just changed the grader, and no new verdict of that judge will stand beside the old.
    """
    held = {Slot(pool, *at): one for at, one in runner.all_stored(pool).items() if one.settled}
    parts = runner.stored_parts({one.trial: runner.eval.cases[slot.case] for slot, one in held.items()})
    have = {slot: frozenset(parts.get(one.trial.trial_id, ())) for slot, one in held.items() if not one.trial.lost}
    if not any(have.values()):
        return None
    alike = len({have.get(slot, frozenset[str]()) for slot in wanted if slot in have or slot not in held}) == 1
    measured = measure(runner.context.store, [pool.name], runner.grader.fingerprint)
    if alike and runner.subject.kind in (*GATED, "regrade") and not (measured and measured.grading_usd is not None):
        return None
    return max(have, key=lambda slot: len(have[slot]))


def _served(calls: Sequence[Call]) -> dict[object, str]:
    """The model that answered, by the model that was asked for."""
    return {call.request.get("model"): served for call in calls if (served := call.response.get("model"))}


async def _judged_by(runner: Runner, case: Case, answer: Answer, recorder: Recorder) -> dict[object, str]:
    await runner.grade(case, answer, recorder)
    return _served(recorder.calls)


def _put_out_of_use(runner: Runner, names: list[str], why: str) -> None:
    runner.context.console.say(why)
    runner.context.reporter.log(why)
    runner.context.reuse.generations |= {name: mark_stale(runner.context.store, name) for name in names}


def _may_have_changed(runner: Runner, pool: Pool, all_stored: bool) -> bool:
    """A resumed run goes on with its own trials, but no gate passes without a live one."""
    if runner.eval.settings.app.version is not None and not pool.run_id:
        return pool.variant == runner.subject.baseline.id or all_stored
    return all_stored and runner.subject.kind in GATED


def _stored_by_case(runner: Runner, pool: Pool) -> list[tuple[Case, list[Trial]]]:
    """Each case with its stored trials, the cheapest case first."""
    trials = defaultdict[int, list[Trial]](list)
    for (number, _), one in runner.all_stored(pool).items():
        if one.settled:
            trials[number].append(one.trial)
    order = sorted(trials, key=lambda number: (trials[number][0].cost_usd or 0, number))
    return [(runner.eval.cases[number], trials[number]) for number in order]


def _model_change(runner: Runner, pool: Pool, before: set[str | None], first: list[Slot]) -> str | None:
    """A request and its endpoint are in a trial's key, which leaves only the model behind the name to check."""
    model, known = runner.variant(pool.variant).api.model or "", runner.context.reuse.served
    if model not in known and first and not runner.subject.batched:
        runner.context.afford(lambda: Shard(runner, first).run(_LABEL, 1))
        if served := runner.stored(first)[first[0]].trial.served_model:
            known[model] = served
    if model not in known:
        if not (stored := _stored_by_case(runner, pool)):
            return None
        answer = _ask(runner, pool, stored[0][0])
        if answer.status == "error":
            return "The provider now refuses a request that it used to answer"
        known[model] = served_by(answer.calls)
    return None if before == {known[model]} else f"The provider now serves {known[model]} for {model}"


def _code_change(runner: Runner, pool: Pool) -> str | None:
    stored = _stored_by_case(runner, pool)
    lost = [case for case, trials in stored if all(trial.lost for trial in trials)]
    if lost and not _ask(runner, pool, lost[0]).fault:
        return "The app now finishes a case that it lost before"
    finished = [(case, trials) for case, trials in stored if not any(trial.lost for trial in trials)]
    finished.sort(key=lambda one: (-min(trial.score or 0 for trial in one[1]), one[1][0].served_model is None))
    tried = finished[:_STRIKES] or ([] if lost else stored[:1])
    for case, trials in tried:
        answer = _ask(runner, pool, case)
        served, before = served_by(answer.calls), {trial.served_model for trial in trials} - {None}
        if served and before and served not in before:
            return f"The app's calls are now answered by {served}"
        if not (answer.fault or _scores_lower(runner, case, answer, min(trial.score or 0 for trial in trials))):
            return None
    return "The app now fails cases that it passed before" if tried else None


def _ask(runner: Runner, pool: Pool, case: Case) -> Answer:
    """Run a trial that counts in no score, since its case was chosen by its earlier results."""
    runner.prepare(runner.variant(pool.variant).api.model)
    answer = runner.consult("app", f"{case.id} ({_LABEL})", partial(runner.ask_app, pool.variant, case, 0))
    if answer.conversation and answer.conversation.ended == "user_failed":
        what = "The simulated user failed in the live trial that checks the stored ones."
        raise UserOutage(
            f"{what} Check `simulated_user`, then run the same command again.", f"The error: {answer.error}"
        )
    if answer.fault == "provider":
        raise Outage(
            "The provider failed on the live trial that checks the stored ones. Check that it is up and that "
            "its address (for Claude, ANTHROPIC_BASE_URL) is right, then run the same command again; "
            "finished trials are kept.",
            f"The error: {answer.error}",
        )
    return answer


def _scores_lower(runner: Runner, case: Case, answer: Answer, before: float) -> bool:
    grade = before and runner.consult("judge", f"{case.id} ({_LABEL})", partial(runner.grade, case, answer))
    return isinstance(grade, Grade) and grade.score < before - 1e-9
