"""The pages of `validate-grader`, `ladder` and `compare`."""

from pathlib import Path

from evalclimb.climb.ladder import LadderResult, setup_of
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.stats.comparison import Comparison

from ..formats import count, dollars, duration, interval, percent, spread
from ..views.charts import SCORE, Axis, Point, Series, chart, ranges
from ..views.metrics import changes, levels
from ..views.validation import METRIC_COLUMNS, metric_rows
from .render import write_page

_SECTIONS = {
    "labels": "Where it differs from you",
    "probes": "Probes that it got wrong",
    "consistency": "Where it changed its mind",
    "order": "Where the order changed the verdict",
}
_MOST_PROBES = 30
"""A lax code grader fails hundreds of probes in the same way."""


def write_validation(folder: Path, result: ValidationResult) -> Path:
    order = result.order
    shares = [
        ("Same verdict twice", result.consistency),
        ("Same verdict in both orders", order and order.same),
        ("Agrees with you", result.agreement),
        ("… with your answer shown first", order and order.agreement_first),
        ("… with it shown second", order and order.agreement_second),
    ]
    sections = [
        (name, heading, found[: _MOST_PROBES if name == "probes" else None], len(found))
        for name, heading in _SECTIONS.items()
        if (found := [one for one in result.disagreements if one.check == name])
    ]
    measured = [(name, share) for name, share in shares if share]
    view = ranges(measured) if measured else None
    metrics = METRIC_COLUMNS, metric_rows(result)
    return write_page(
        folder / "index.html", "validation.html", result=result, shares=view, sections=sections, metrics=metrics
    )


def write_ladder(folder: Path, result: LadderResult) -> Path:
    cells = result.cells
    lines: dict[str, list[Point]] = {}
    for cell in cells:
        score = cell.score
        title = f"{setup_of(cell)}: {percent(score.mean)} ({interval(score)}), {count(cell.output_tokens)} tokens"
        point = Point(cell.output_tokens, score.mean, score.low, score.high, cell.effort or "", title)
        lines.setdefault(cell.model, []).append(point)
    across = Axis("Output tokens per trial" + ", log scale" * all(c.output_tokens for c in cells), count, log=True)
    series = [Series(model, plotted) for model, plotted in reversed(lines.items())]
    return write_page(
        folder / "index.html",
        "ladder.html",
        result=result,
        chart=chart("Score against tokens spent", series, x=across, y=SCORE._replace(include=(1,))),
        scores=ranges([(setup_of(cell), cell.score) for cell in cells]),
        metrics={
            name: levels({setup_of(cell): cell.metrics[name] for cell in cells if name in cell.metrics})
            for name in result.metric_names
        },
        extra={
            "Tokens": [count(cell.output_tokens) for cell in cells],
            "Cost": [dollars(cell.cost_usd) for cell in cells],
            "Time": [duration(cell.seconds) for cell in cells],
            "Rerun error": [spread(cell.run_to_run).removesuffix(" points") for cell in cells],
        },
        skipped=[(setup_of(one), one.reason) for one in result.skipped],
    )


def write_comparison(path: Path, result: Comparison) -> Path:
    scores = ranges([(f"A: {result.run_a}", result.a), (f"B: {result.run_b}", result.b)])
    worse, better = [c for c in result.changes if c.b < c.a], [c for c in reversed(result.changes) if c.b > c.a]
    metrics = changes({name: (one.a, one.b, one.gain) for name, one in result.metrics.items()}, ("A", "B"))
    return write_page(
        path, "comparison.html", result=result, scores=scores, metrics=metrics, worse=worse, better=better
    )
