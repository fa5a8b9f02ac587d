"""The commands that check the grader and the eval, and compare runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

from evalclimb.core.errors import BadInput, GateFailed
from evalclimb.core.text import plural

from .options import COMMON, Common, EvalPath
from .output import line, show_baseline, show_checks, show_estimates, show_footer, table

if TYPE_CHECKING:
    from evalclimb.climb.ladder import LadderResult
    from evalclimb.core.settings.app import Effort
    from evalclimb.graders.validation.checks import ValidationResult
    from evalclimb.stats.comparison import Comparison

_SHOWN = 10
_RUN = "A run's id, part of it, or a git ref."


def validate_grader(
    eval: EvalPath,
    /,
    *,
    labels: Annotated[
        Path | None, Parameter(help="Rows of id, output and your score. By default, labels.jsonl.")
    ] = None,
    common: Common = COMMON,
) -> None:
    """Check the grader: sanity probes, consistency, order bias, and agreement with your labels."""
    with common.flows() as flows:
        result = flows.validate_grader(eval, labels)
    common.show(result, _show_validation)
    if not result.passed:
        raise GateFailed(f"{result.headline}. The report shows each disagreement: {result.report}")


def _show_validation(result: ValidationResult) -> None:
    from ..reports.formats import preview
    from ..reports.views.validation import METRIC_COLUMNS, metric_rows

    line((f"{result.headline}.", "bold green" if result.passed else "bold red"))
    show_checks(result.checks)
    if result.metrics:
        table(tuple(name.lower() for name in METRIC_COLUMNS), metric_rows(result))
    rows = [
        (
            one.case_id,
            preview(one.output, 40) or "(empty)",
            f"({one.metric}) " * bool(one.metric) + "; ".join(f"{o.by}: {o.verdict}" for o in one.opinions),
        )
        for one in result.disagreements
    ]
    if rows:
        table(("case", "output", "disagreement"), rows[:_SHOWN])
    if rows[_SHOWN:]:
        line(f"The report has {len(rows) - _SHOWN:,} more.")
    show_footer(result)


def regrade(
    eval: EvalPath,
    run: Annotated[str | None, Parameter(help=f"{_RUN} By default, the last run that scored the app.")] = None,
    /,
    *,
    common: Common = COMMON,
) -> None:
    """Grade stored trials with today's grader. The app is not called."""
    with common.flows() as flows:
        result = flows.regrade(eval, run)
    common.show(result, show_baseline)


def compare(
    eval: EvalPath,
    run_a: Annotated[str, Parameter(help=_RUN)],
    run_b: Annotated[str, Parameter(help=_RUN)],
    /,
    *,
    common: Common = COMMON,
) -> None:
    """Compare two runs case by case: B minus A. No model is called."""
    from ..tasks.offline.compare import compare

    common.show(compare(eval, run_a, run_b), _show_comparison)


def _show_comparison(result: Comparison) -> None:
    from ..reports.formats import interval, percent, points, ratio
    from ..reports.views.charts import figure
    from ..reports.views.metrics import mean

    line((result.summary, "bold"))
    for name, run, score in (("A", result.run_a, result.a), ("B", result.run_b, result.b)):
        line(f"  {name}  {run}  {percent(score.mean)} ({interval(score)})")
    gains = [(figure(name, one.gain, points), one) for name, one in result.metrics.items()]
    if rows := [(gain.name, mean(one.a), mean(one.b), *gain[1:]) for gain, one in gains]:
        table(("metric", "A", "B", "gain", "95% interval", "cases"), rows)
    better = sum(change.b > change.a for change in result.changes)
    cost = f" A trial of B costs {ratio(result.cost_ratio.mean)} one of A." if result.cost_ratio else ""
    line(f"{plural(better, 'case')} got better and {len(result.changes) - better:,} got worse.{cost}")
    line(f"The runs differ in: {', '.join(result.differs_in) or 'nothing that the store records'}.")
    for note in result.notes:
        line(f"Note: {note}")
    line(f"Report: {result.report}")


def ladder(
    eval: EvalPath,
    /,
    *,
    models: Annotated[
        list[str] | None,
        Parameter(consume_multiple=True, help="Weakest first. By default, the newest Haiku, Sonnet and Opus."),
    ] = None,
    efforts: Annotated[list[str] | None, Parameter(consume_multiple=True, help="By default low, medium, high.")] = None,
    common: Common = COMMON,
) -> None:
    """Run several models at several efforts: does the score rise, and is there headroom at the top?"""
    from evalclimb.providers.provider import EFFORTS

    models, efforts = (
        [x.strip() for word in words or () for x in word.split(",") if x.strip()] for words in (models, efforts)
    )
    if unknown := [effort for effort in efforts if effort not in EFFORTS]:
        raise BadInput(f"--efforts has `{unknown[0]}`. The efforts are: {', '.join(EFFORTS)}.")
    with common.flows() as flows:
        result = flows.ladder(eval, models or None, cast("list[Effort]", efforts) or None, common.yes)
    common.show(result, _show_ladder)


def _show_ladder(result: LadderResult) -> None:
    from evalclimb.climb.ladder import setup_of

    from ..reports.formats import count, dollars, interval, percent

    rows = [
        (c.model, c.effort, percent(c.score.mean), interval(c.score), count(c.output_tokens), dollars(c.cost_usd))
        for c in result.cells
    ]
    table(("model", "effort", "score", "95% interval", "tokens", "per trial"), rows)
    for name in result.metric_names:
        show_estimates(name, {setup_of(cell): cell.metrics[name] for cell in result.cells if name in cell.metrics})
    for one in result.skipped:
        line(f"Skipped {setup_of(one)}: {one.reason}")
    show_checks(result.checks)
    show_footer(result)
