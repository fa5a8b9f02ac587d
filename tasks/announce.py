"""What a run leaves in Prefect: its artifacts, log lines and outcome, and the event that ends a triggered climb."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from evalclimb.climb.ladder import LadderResult
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import write_whole
from evalclimb.core.results import BaselineResult, Check, ClimbResult, Level, Round, RunResult, VerdictResult
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.stats.alarms.regression import NightlyResult

from ..reports.formats import dollars, duration, percent
from ..reports.outcomes import outcome_of
from ..reports.summary import (
    baseline_markdown,
    checks_table,
    climb_markdown,
    code,
    document,
    nightly_markdown,
    prose,
    round_markdown,
    verdict_markdown,
)
from ..reports.views.headlines import gain_facts, health_checks
from ..storage.store import Store
from .offline.pages.index import write_index_page
from .runtime.run import OpenRun
from .runtime.server.links import ReportFolder, served_at


def serve_reports_of(eval: Eval) -> str | None:
    """Have `serve` serve this eval's reports, and return the URL of their index, whatever `reports_url` says."""
    with suppress(BadInput, OSError):  # A damaged store must not stop the night that will alert people to it.
        write_index_page(store := Store(eval.folder))
        return served_at(ReportFolder(store.reports_folder, eval.settings.reports_url))
    return None


def announce_start(run: OpenRun, start: Level, checks: Sequence[Check]) -> None:
    """Where a climb begins, so that the UI has a score and the health checks before round one."""
    reporter, score = run.context.reporter, f"Baseline: {percent(start.train)} on train, {percent(start.test)} on test"
    reporter.post("climb-start", score, document(f"**{score}**", checks_table("Health check", checks)))
    reporter.log(f"{score}.")


def announce_round(run: OpenRun, round: Round) -> None:
    """A rejected patch may have been rejected for quoting a case, so its text stays in the store."""
    reporter, title = run.context.reporter, f"Round {round.number}: {round.decision}"
    shown = round.model_copy(update={"diff": "", "rationale": ""}) if round.decision == "rejected" else round
    reporter.post(f"round-{round.number:02}", title, round_markdown(shown))
    gains = (f"{name}: {gain}." for name, gain in gain_facts(round))
    reporter.log("\n".join([f"{title}. {round.public_reason}", *gains]))
    for flag in round.flags:
        reporter.log(f"Round {round.number} is flagged: {flag}", logging.WARNING)


def announce_result(run: OpenRun, result: RunResult, headline: str) -> None:
    _post_result(run, result, headline)
    _log_doubts(run, result)
    if isinstance(result, ClimbResult):
        run.context.reporter.log(f"The climb ended. {result.stopped}{_next_step(result)}")
        _end_climb(run, result)
    spent = "an unknown amount" if result.cost_usd is None else dollars(result.cost_usd)
    run.context.reporter.log(f"Run {result.run_id} spent {spent} in {duration(result.provenance.seconds)}.")
    announce_outcome(run, result, headline)


def announce_outcome(run: OpenRun, result: RunResult, headline: str) -> None:
    """Log what the run found, with the links to its pages, and have the list of runs show it."""
    reporter, outcome = run.context.reporter, outcome_of(result, headline)
    links = (f"{name.capitalize()}: {address}" for name, address in addresses(run, result).items())
    reporter.log("\n".join([outcome.summary, *links]), logging.ERROR if outcome.bad else logging.INFO)
    reporter.conclude(outcome)


def addresses(run: OpenRun, result: RunResult) -> dict[str, str]:
    """Where to read more about a result, by name."""
    files = {"report": result.report} | ({"trend": result.trend} if isinstance(result, NightlyResult) else {})
    return {name: run.context.reporter.address(file) for name, file in files.items()}


def _post_result(run: OpenRun, result: RunResult, headline: str) -> None:
    """Each kind of run has a key of its own, and so a history of its own."""
    reporter, topic = run.context.reporter, run.record.kind
    links = [reporter.link("Report", result.report)]
    if isinstance(result, ClimbResult):
        patch = f"Patch: {code(result.patch)}" if result.patch else ""
        topic, markdown = "verdict", document(climb_markdown(result), patch)
    elif isinstance(result, VerdictResult):
        markdown = verdict_markdown(result)
    elif isinstance(result, NightlyResult):
        markdown = nightly_markdown(result)
        links.append(reporter.link("Trend", result.trend))
    elif isinstance(result, BaselineResult):
        topic, markdown = "score", baseline_markdown(result)
    else:
        markdown = prose(headline)
    links.append(reporter.link("All runs", run.store.index_page))
    reporter.post(topic, prose(outcome_of(result, headline).line), document(" · ".join(links), markdown))
    if isinstance(result, BaselineResult | ClimbResult):
        checks = health_checks(result)
        description = f"Health: {sum(check.status == 'pass' for check in checks)} of {len(checks)} checks pass"
        reporter.post("health", description, checks_table("Health check", checks))


def _log_doubts(run: OpenRun, result: RunResult) -> None:
    checks: list[Check] = []
    if isinstance(result, ClimbResult | VerdictResult):
        checks = [*result.checks, *result.details.guardrails]
    elif isinstance(result, BaselineResult):
        checks = health_checks(result)
    elif isinstance(result, ValidationResult | LadderResult):
        checks = result.checks
    for check in checks:
        if check.status != "pass":
            run.log_warning(check)
    for note in result.provenance.notes:
        run.context.reporter.log(f"Note: {note}", logging.WARNING)


def _next_step(result: ClimbResult) -> str:
    if not (result.details.merge and result.patch) or result.applied:
        return ""
    return f" The patch is not applied yet: run `evalclimb apply EVAL {result.run_id}`."


def _end_climb(run: OpenRun, result: ClimbResult) -> None:
    """Save the summary for a pull request, and tell people of a climb that nobody was watching."""
    from .runtime.orchestration.alerts import alert  # A partial run comes to this module too, and imports no Prefect.
    from .runtime.orchestration.reporter import deployed

    redact, summary = run.context.reporter.redact, run.store.patch_path(result.run_id).with_suffix(".md")
    write_whole(summary, redact(climb_markdown(result)))
    if deployed():
        details = {"run_id": result.run_id, "verdict": result.verdict, "patch": result.patch, "markdown": str(summary)}
        said = redact(result.details.summary) + _next_step(result)
        alert(run.eval, "climb_finished", said, details, links=addresses(run, result))
