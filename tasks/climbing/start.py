"""The start of a climb: the split, the forecast, the baseline and its checks."""

from collections.abc import Sequence

from evalclimb.apps import edits_code
from evalclimb.apps.isolation.sandbox import isolation
from evalclimb.climb.search.wording import named
from evalclimb.climb.state import ClimbState
from evalclimb.climb.targets import power_to_hold, too_few_to_hold
from evalclimb.core.errors import BadInput, Declined
from evalclimb.core.eval import Eval
from evalclimb.core.records import Split, Usage
from evalclimb.core.results import Check, Level
from evalclimb.core.text import as_text, plural
from evalclimb.preflight import require_climbable
from evalclimb.providers import has_prefix
from evalclimb.providers.capabilities import capabilities
from evalclimb.stats.health import headroom, require_scores, score_of

from ...reports.formats import percent
from ..announce import announce_start
from ..health import health_checks, noise_check
from ..offline.splits import deal
from ..runtime import forecast
from ..runtime.console import Question, current_console
from ..runtime.orchestration.step import step
from ..runtime.run import OpenRun, Ref, run_by_id, warning
from .climb import Climb, climb_by_id
from .verdict import coming_try

_PROPOSAL = Usage(input_tokens=1000, cache_write_tokens=9000, cache_read_tokens=20_000, output_tokens=3500)
"""A guess: the opening brief, and two turns of looking."""

Start = tuple[Level, list[Check]]


def require_consent(eval: Eval, given: bool) -> None:
    """Patched code is model-written code. Running it with no isolation is never a default, so `--yes` does not do."""
    if given or not edits_code(eval) or isolation():
        return
    text = "This machine has neither Landlock nor bubblewrap, so patched code would run with all your rights."
    question = Question(f"{text} Go on?", "--allow-unsandboxed", "no", ("yes", "no"))
    if not current_console().attended or current_console().ask(question) != "yes":
        raise BadInput(f"{text} Install bubblewrap, or pass --allow-unsandboxed.")


@step("split", retries=False)
def split_cases(run_id: str, yes: bool = False) -> Ref[list[Split]]:
    """Deal new cases to train, test and sealed, and say what the climb may take."""
    run = run_by_id(run_id)
    _deal(run)
    _tell_plan(climb := climb_by_id(run_id))
    _warn_of_holds(climb, yes)
    return run.ref(climb.splits)


def _warn_of_holds(climb: Climb, yes: bool) -> None:
    """Say before the first trial that a hold cannot be proved. The user may stop."""
    if not (check := too_few_to_hold(climb.search.design, coming_try(climb))):
        return
    climb.run.warn(check)
    if not _goes_on(climb, "Climb anyway?", yes, [warning(check)]):
        raise Declined("Stopped before the first trial.")


def _goes_on(climb: Climb, question: str, yes: bool, facts: Sequence[str]) -> bool:
    """Ask whether to climb despite a warning, if someone can answer. A resumed climb has been asked already."""
    run = climb.run
    if yes or climb.history.events or not run.console.attended:
        return True
    costs = [_plan(climb, _forecast(climb)), run.context.spending()]
    return run.console.confirm(question, "--yes", True, facts=[*facts, *costs])


def _deal(run: OpenRun) -> None:
    run.store.notes.splits(run.id).write(deal(run.store, run.eval))


def _forecast(climb: Climb) -> forecast.Forecast:
    run, proposer = climb.run, climb.settings.proposer.called_model
    trials = climb.search.expected_trials(climb.most_rounds)
    proposals = {proposer: (climb.most_rounds, _PROPOSAL)} if proposer else {}
    return forecast.forecast(run.eval, run.subject.baseline, trials, run.executor.grader.fingerprint, proposals)


def _plan(climb: Climb, expected: forecast.Forecast) -> str:
    eval, baseline = climb.run.eval, climb.run.subject.baseline
    counts = ", ".join(f"{climb.splits.count(name)} {name}" for name in ("train", "test", "sealed"))
    unseen = " The proposer's command is metered only where it takes its address from the environment."
    return (
        f"{plural(len(eval.cases), 'case')} ({counts}) × up to {plural(eval.settings.repeats, 'repeat')} × "
        f"{baseline.api.setup or 'your app'}, for up to {plural(climb.most_rounds, 'round')}: about "
        f"{plural(climb.search.expected_trials(climb.most_rounds), 'trial')}. "
        + forecast.describe(eval, baseline, expected)
        + (unseen if climb.settings.proposer.command else "")
    )


def _tell_plan(climb: Climb) -> None:
    """Say what the climb may take, and stop here if a model that it needs cannot be used."""
    run, settings, eval, baseline = climb.run, climb.settings, climb.run.eval, climb.run.subject.baseline
    proposer = settings.proposer.called_model
    run.executor.time_local(baseline.api.model, proposer)
    expected, trials = _forecast(climb), climb.search.expected_trials(climb.most_rounds)
    each = run.context.gateway.prices.cost(proposer, _PROPOSAL) if proposer else 0
    run.context.outlook.expect(trials, expected, climb.most_rounds, each or 0)
    run.tell(_plan(climb, expected))
    if settings.goal != "quality" and not {"model", "effort"} & {*settings.editable_settings}:
        run.console.say(
            "To let the climb try other models and efforts, add `model` and `effort` to `hillclimb.editable`."
        )
    run.executor.prepare(*require_climbable(eval, baseline))


@step("baseline on train and test")
def measure_start(run_id: str) -> Ref[Start]:
    """Run the baseline on the train and test cases, and check that it can be believed."""
    return run_by_id(run_id).ref(_measure(climb_by_id(run_id)))


@step("noise of the verdict", retries=False)
def estimate_verdict_noise(run_id: str, start: Ref[Start], yes: bool) -> Ref[ClimbState]:
    """Find the smallest gain that the verdict can prove. The user may stop if it is too large."""
    climb = climb_by_id(run_id)
    state = _first_state(climb, *start.get())
    announce_start(climb.run, state.start, state.checks)
    warnings = [check for check in state.checks if check.status != "pass"]
    said = too_few_to_hold(climb.search.design, coming_try(climb))
    for check in [check for check in warnings if check != said]:
        climb.run.warn(check)
    score = f"The app scores {percent(state.start.train)} on train and {percent(state.start.test)} on test."
    failing = any(one.name == "plumbing" for one in warnings)
    question = f"{'Some trials failed, and small' if failing else 'Small'} gains will not show above this noise."
    question += " Climb anyway?"
    noisy = any(one.name == "noise" for one in warnings)
    if noisy and not _goes_on(climb, question, yes, [score, *map(warning, warnings)]):
        raise Declined("Stopped before round one. The baseline's trials are kept for the next run.")
    return climb.hand_on(state)


@step("baseline under the fixed eval")
def start_again(run_id: str) -> Ref[ClimbState]:
    """Go back to the first state after a fix to the eval. The rounds that follow replay the history."""
    run = run_by_id(run_id)
    _deal(run)
    climb = climb_by_id(run.id)
    return climb.hand_on(_first_state(climb, *_measure(climb)))


def _measure(climb: Climb) -> Start:
    climb.keep_back()
    level, trials = climb.begin(), list(climb.run.executor.used.values())
    require_scores(trials)
    checks = health_checks(climb.run.executor, trials)
    if target := climb.rules.metric:
        room = headroom(score_of(climb.run.eval.cases, trials, target))
        room = room.model_copy(update={"message": f"On `{target}`: {room.message}"})
        checks = [room if check.name == room.name else check for check in checks]
    climb.source.watch_for_outages()
    return level, checks


def _first_state(climb: Climb, level: Level, checks: list[Check]) -> ClimbState:
    noise = climb.search.noise(coming_try(climb))
    if climb.settings.goal == "quality":
        checks = [*checks, noise_check(noise)]
    else:
        checks = [check for check in checks if check.name != "headroom"] + _caching(climb)
    state = ClimbState(start=level, checks=(*checks, *_hold_checks(climb)), noise=noise, best=climb.search.best)
    return state.continuing(climb.history.earlier) if climb.history.earlier else state


def _hold_checks(climb: Climb) -> list[Check]:
    """Whether the verdict can prove each hold, and whether the climb that this one continues has broken one."""
    search, attempt = climb.search, coming_try(climb)
    too_few = too_few_to_hold(search.design, attempt)
    power = (power_to_hold(search.design, attempt, name, first) for name, first in search.holds.first.items())
    fallen = (
        f"The climb that this one continues left {named(name)} further below its baseline than the margin, so a merge "
        "is unlikely. To hold it from the start, run `evalclimb undo` and begin a new climb."
        for name in search.holds.beyond(search.design, search.best)
    )
    return [*([too_few] if too_few else power), *(Check(name="hold", status="warn", message=one) for one in fallen)]


def _caching(climb: Climb) -> list[Check]:
    """Whether the baseline reads its prompt from the cache, and what to do if it does not."""
    executor = climb.run.executor
    stored = executor.transcripts(list(executor.used.values()))
    calls = [call for transcript in stored for call in transcript.calls if call.response]
    sizes = [c.usage.input_tokens + c.usage.cache_read_tokens + c.usage.cache_write_tokens for c in calls]
    if not sum(sizes) or (has_prefix(model := calls[0].request["model"]) and not capabilities(model)):
        return []
    share = sum(call.usage.cache_read_tokens for call in calls) / sum(sizes)
    if share > 0.2:
        return [Check(name="caching", status="pass", message=f"{share:.0%} of input tokens are read from the cache.")]
    known = capabilities(model)
    if known and known.min_cached_tokens and min(sizes) < known.min_cached_tokens:
        # What all calls share is no longer than the shortest of them.
        message = f"The shared prompt is under {known.min_cached_tokens:,} tokens, too short for {model} to cache."
        return [Check(name="caching", status="pass", message=message)]
    marked = any('"cache_control"' in as_text(call.request) for call in calls[:10])
    fix = (
        "Caching is on, so keep whatever varies by case out of the system prompt and the tools."
        if marked
        else "List `cache` under `hillclimb.editable`, and the climb will try switching it on."
    )
    if not marked and "cache" in climb.settings.editable_settings:
        return [Check(name="caching", status="pass", message="The baseline has caching off. The climb tries it first.")]
    return [Check(name="caching", status="warn", message=f"{share:.0%} of input tokens are read from the cache. {fix}")]
