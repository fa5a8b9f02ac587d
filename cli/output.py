"""Results on standard output, written for a person."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from evalclimb.core.text import plural, printable

if TYPE_CHECKING:
    from evalclimb.core.results import BaselineResult, Check, ClimbResult, Estimate, RunResult, Verdict

_STATUS_LABELS = {"pass": ("ok  ", "green"), "warn": ("warn", "yellow"), "fail": ("FAIL", "red")}


def line(*parts: str | tuple[str, str]) -> None:
    """Print one line. Each part is text, or text and a style, and none of it is read as markup."""
    from rich.console import Console
    from rich.text import Text

    safe = [printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts]
    Console(soft_wrap=True).print(Text.assemble(*safe))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print plain columns that are never cut short, so that an id can be copied and the output can be piped."""
    cells = [
        [printable("" if cell is None else str(cell)).replace("\n", "\\n") for cell in row] for row in [headers, *rows]
    ]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    texts = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    line((texts[0], "bold"))
    if texts[1:]:
        print("\n".join(texts[1:]))


def show_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        line("  ", _STATUS_LABELS[check.status], f" {check.name}: {check.message}")


def show_footer(result: RunResult) -> None:
    from ..reports.formats import dollars

    for note in result.provenance.notes:
        line(f"Note: {note}")
    cost = "an unknown amount" if result.cost_usd is None else dollars(result.cost_usd)
    line(f"Run {result.run_id} spent {cost}.")
    line(f"Report: {result.report}")


def show_estimates(heading: str, estimates: Mapping[str, Estimate]) -> None:
    from ..reports.views.charts import figure

    if estimates:
        table((heading, "value", "95% interval", "cases"), (figure(*named) for named in estimates.items()))


def show_baseline(result: BaselineResult) -> None:
    from ..reports.formats import interval, percent
    from ..reports.views.metrics import reliability

    score = result.score
    name = "Partial score" if result.partial else "Score"
    line((f"{name} {percent(score.mean)}", "bold"), f" (95% interval {interval(score)}, {plural(score.cases, 'case')})")
    if finished := result.finished_score:
        line(f"Among the trials that the app finished: {percent(finished.mean)} ({interval(finished)})")
    show_estimates("metric", result.metrics)
    show_estimates("all of k tries pass", reliability(result))
    show_checks(result.checks)
    show_footer(result)


def show_details(details: Verdict, compared: bool, before: str = "before", after: str = "after") -> None:
    from ..reports.formats import interval, percent, points

    line(("Verdict: merge", "bold green") if details.merge else ("Verdict: do-not-merge", "bold yellow"))
    line(details.summary)
    if compared:
        name = details.metric or "score"
        line(f"Held-out {name}: {percent(details.baseline.mean)} {before}, {percent(details.final.mean)} {after}.")
    rows = [
        (
            name,
            one.standing,
            percent(one.baseline.mean),
            percent(one.final.mean),
            points(one.gain.mean),
            interval(one.gain, points),
        )
        for name, one in details.by_name.items()
        if one.baseline.cases or one.final.cases
    ]
    if rows and compared:
        table(["metric", "role", before, after, "gain", "interval"], rows)
    elif rows:
        table(["metric", "role", "score"], [row[:3] for row in rows])


def show_climb(result: ClimbResult) -> None:
    details = result.details
    kept = sum(one.decision == "kept" for one in result.rounds)
    line(f"{kept} of {plural(len(result.rounds), 'round')} kept. {result.stopped}")
    show_details(details, bool(kept))
    show_checks(
        check for check in [*details.guardrails, *result.checks] if check.status != "pass" and check.name != "noise"
    )
    if result.applied:
        unproved = details.gain.low > 0 and any(one.hold == "unproved" for one in details.by_name.values())
        advice = "" if details.merge else f" {'A hold' if unproved else 'The gain'} is not proven, so consider that."
        line(f"Changed {', '.join(result.applied)}. `evalclimb undo` takes the change back.{advice}")
    if result.patch:
        line(f"Patch: {result.patch}")
    show_footer(result)
