"""The start of a climb: the split, the estimate, the baseline and its checks."""

from ..core import split
from ..core.capabilities import capabilities
from ..core.errors import Unfinished
from ..core.records import Side, Usage
from ..core.results import Check
from ..core.text import plural
from ..storage.runs import load_sides, save_sides
from ..storage.trials import transcripts
from . import plan
from .climb import Climb
from .health import check_health, noise_check
from .session import Session
from .step import step
from .watcher import confirm, watcher

_PROPOSAL = Usage(input_tokens=12_000, output_tokens=3000)


@step("split")
def split_cases(session: Session) -> list[Side]:
    """Deal new cases to train, test and sealed. The store remembers the sides, so no case changes its own."""
    with session.store.parts.filling("splits"):
        known = load_sides(session.store)
        sides = split.assign(session.cases, known, session.settings.seed)
        dealt: dict[str, Side] = {case.input_key: side for case, side in zip(session.cases, sides, strict=True)}
        save_sides(session.store, {key: side for key, side in dealt.items() if known.get(key) != side})
    session.store.save_note(f"{session.run_id}-sides", {case.id: dealt[case.input_key] for case in session.cases})
    return sides


def announce(climb: Climb) -> None:
    """Say what the climb may take, and stop here if a model that it needs cannot be used."""
    session, settings = climb.session, climb.session.settings.hillclimb
    proposer = settings.proposer.model or settings.proposer.glossary
    walked = climb.planner.models if settings.goal != "quality" else ()
    trials = climb.search.expected_trials(climb.most_rounds)
    proposals = {proposer: (climb.most_rounds, _PROPOSAL)} if proposer else {}
    expected = plan.forecast(session.eval, session.baseline, trials, proposals)
    counts = ", ".join(f"{climb.sides.count(side)} {side}" for side in ("train", "test", "sealed"))
    watcher().say(
        f"{plural(len(session.cases), 'case')} ({counts}) × up to {plural(session.settings.repeats, 'repeat')} × "
        f"{session.baseline.api.setup or 'your app'}, for up to {plural(climb.most_rounds, 'round')}: about "
        f"{plural(trials, 'trial')}. {plan.describe(session.eval, session.baseline, expected)}"
        + (" What the proposer's command spends is not metered." if settings.proposer.command else "")
    )
    session.prepare(session.baseline.api.model, proposer, settings.triage_model, *walked)


def measure_start(climb: Climb) -> None:
    """Run the baseline on train and test, and check that it can be believed."""
    session = climb.session
    if budget := session.engine.budget:
        budget.keep_back = 0
    climb.start = climb.search.start()
    climb.checks = check_health(session, list(session.results.values()))
    climb.noise = climb.search.noise()
    climb.checks.append(noise_check(climb.noise))
    if session.settings.hillclimb.goal != "quality":
        climb.checks = [check for check in climb.checks if check.name not in ("headroom", "noise")] + _caching(climb)
    climb.lab.watch_for_outages()


def warn(climb: Climb, yes: bool) -> None:
    """At a terminal the user may stop here. Everywhere else the climb goes on."""
    warnings = [check for check in climb.checks if check.status != "pass"]
    for check in warnings:
        watcher().say(f"Warning ({check.name}): {check.message}")
    asks = watcher().attended and not climb.history.events and any(check.name == "noise" for check in warnings)
    if asks and not confirm("Small gains will not show above this noise. Climb anyway?", "--yes", True, yes):
        raise Unfinished("Stopped before round one. The baseline's trials are kept for the next run.")


def _caching(climb: Climb) -> list[Check]:
    session = climb.session
    results = list(session.results.values())
    if not (tokens := sum(result.input_tokens for result in results)):
        return []
    calls = (call for transcript in transcripts(session.store, session.run_id, results) for call in transcript.calls)
    share = sum(call.usage.cache_read_tokens for call in calls) / tokens
    model = session.baseline.api.model
    if share > 0.2:
        return [Check(name="caching", status="pass", message=f"{share:.0%} of input tokens are read from the cache.")]
    known = capabilities(model)
    shortest = known.min_cached_tokens if known else None
    longest = max(result.input_tokens for result in results)
    if shortest and longest < shortest:
        message = f"The prompts are under {shortest:,} tokens, which is too short for {model} to cache."
        return [Check(name="caching", status="pass", message=message)]
    message = (
        f"Only {share:.0%} of input tokens are read from the cache. Set `cache: true`, and keep whatever varies by "
        "case out of the system prompt."
    )
    return [Check(name="caching", status="warn", message=message)]
