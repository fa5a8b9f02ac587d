"""What a finished run leaves in Prefect: its artifacts, and the event that ends a triggered climb."""

import logging
from collections.abc import Sequence

from evalclimb.core.files import write_whole
from evalclimb.core.results import BaselineResult, Check, ClimbResult, Level, Round, RunResult, VerdictResult
from evalclimb.stats.alarms.regression import NightlyResult

from ..reports.formats import percent
from ..reports.outcomes import outcome_of
from ..reports.summary import (
    baseline_markdown,
    checks_table,
    climb_markdown,
    code,
    document,
    nightly_markdown,
    round_markdown,
    verdict_markdown,
)
from ..reports.views.headlines import health_checks
from .runtime.run import OpenRun


def announce_start(run: OpenRun, start: Level, checks: Sequence[Check]) -> None:
    """Where a climb begins, so that the UI has a score and the health checks before round one."""
    score = f"Baseline: {percent(start.train)} on train, {percent(start.test)} on test"
    run.context.reporter.post("score", score, document(f"**{score}**", checks_table("Health check", checks)))


def announce_round(run: OpenRun, round: Round) -> None:
    """A rejected patch may have been rejected for quoting a case, so its text stays in the store."""
    shown = round.model_copy(update={"diff": "", "rationale": ""}) if round.decision == "rejected" else round
    run.context.reporter.post(
        f"round-{round.number:02}", f"Round {round.number}: {round.decision}", round_markdown(shown)
    )


def announce_outcome(run: OpenRun, result: RunResult, headline: str) -> None:
    """Log what the run found, with the link to its report, and have the list of runs show it."""
    reporter, outcome = run.context.reporter, outcome_of(result, headline)
    reporter.log(outcome.summary, logging.ERROR if outcome.bad else logging.INFO)
    reporter.log(f"Report: {reporter.address(result.report)}")
    reporter.conclude(outcome)


def announce_result(run: OpenRun, result: RunResult, headline: str) -> None:
    reporter, where = run.context.reporter, f"Report: {code(result.report)}"
    if isinstance(result, ClimbResult):
        from .runtime.orchestration.alerts import alert  # A partial run comes here too, and imports no Prefect.
        from .runtime.orchestration.reporter import deployed

        summary = run.store.patch_path(result.run_id).with_suffix(".md")
        write_whole(summary, reporter.redact(climb_markdown(result)))
        patch = f"Patch: {code(result.patch)}" if result.patch else ""
        reporter.post("verdict", headline, document(climb_markdown(result), patch, where))
        if deployed():
            details = {
                "run_id": result.run_id,
                "verdict": result.verdict,
                "patch": result.patch,
                "markdown": str(summary),
            }
            alert(run.eval, "climb_finished", reporter.redact(result.details.summary), details)
    elif isinstance(result, VerdictResult):
        reporter.post("verdict", headline, document(verdict_markdown(result), where))
    elif isinstance(result, BaselineResult):
        markdown = nightly_markdown(result) if isinstance(result, NightlyResult) else baseline_markdown(result)
        reporter.post("score", headline, document(markdown, where))
    else:
        reporter.post(run.record.kind, headline, document(code(headline), where))
    if isinstance(result, BaselineResult | ClimbResult):
        checks = health_checks(result)
        description = f"Health: {sum(check.status == 'pass' for check in checks)} of {len(checks)} checks pass"
        reporter.post("health", description, checks_table("Health check", checks))
    announce_outcome(run, result, headline)
