"""The reports of `compare` and `ladder`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evalclimb.climb.ladder import Cell, LadderResult, setup_of
from evalclimb.core.records import Case, Transcript, Trial, Variant
from evalclimb.stats.comparison import Comparison

from ..formats import count, dollars, duration, interval, percent, spread
from ..views.changes.differences import Differences, RunFacts
from ..views.changes.losses import losses, metric_gains
from ..views.charts import SCORE, Axis, Chart, Point, Series, chart, ranges
from ..views.metrics import changes, levels
from ..views.sides import Side
from .cases import write_cases
from .folders import replacing_report
from .render import write_page


def write_comparison(
    folder: Path,
    result: Comparison,
    runs: tuple[RunFacts, RunFacts],
    differences: Differences,
    cases: Sequence[Case],
    trials: tuple[Sequence[Trial], Sequence[Trial]],
    transcripts: Iterable[Transcript],
) -> Path:
    """`trials` has A's and B's, under the ids of `cases`."""
    name, a, b = runs[1].provenance.eval, Side("A", trials[0]), Side("B", trials[1])
    gains = {metric: one.gain for metric, one in result.metrics.items()}
    with replacing_report(folder) as scratch:
        case_list = write_cases(scratch, name, cases, [a, b], transcripts)
        write_page(
            scratch / "index.html",
            "comparison.html",
            name=name,
            result=result,
            runs=runs,
            differences=differences,
            scores=ranges([("A", result.a), ("B", result.b)]),
            metrics=changes({metric: (one.a, one.b, one.gain) for metric, one in result.metrics.items()}, ("A", "B")),
            losses=losses(cases, a, b, gains, case_list.written.gist),
            case_list=case_list,
        )
    return folder / "index.html"


def write_ladder(
    folder: Path,
    result: LadderResult,
    cases: Sequence[Case],
    trials: Sequence[Trial],
    transcripts: Iterable[Transcript],
    variants: Mapping[str, Variant],
) -> Path:
    """The cases open on the step that fell furthest, or else on the weakest setup beside the strongest."""
    cells, names = result.cells, [setup_of(cell) for cell in result.cells]
    by_variant = defaultdict[str, list[Trial]](list)
    for trial in trials:
        by_variant[trial.variant].append(trial)
    sides = [Side(setup_of(cell), by_variant.pop(cell.variant, [])) for cell in cells]
    sides += [Side(f"{variants[one].api.setup} (skipped)", by_variant[one]) for one in by_variant if one in variants]
    fall = result.falls[0] if result.falls else None
    against, shown = (names.index(fall.before), names.index(fall.after)) if fall else (0, len(cells) - 1)
    with replacing_report(folder) as scratch:
        pair = None if against == shown else against, shown
        case_list = write_cases(scratch, result.provenance.eval, cases, sides, transcripts, pair=pair)
        before, after = sides[against], sides[shown]
        write_page(
            scratch / "index.html",
            "ladder.html",
            result=result,
            chart=_ladder_chart(cells),
            names=names,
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
            losses=fall and losses(cases, before, after, metric_gains(cases, before, after), case_list.written.gist),
            case_list=case_list,
        )
    return folder / "index.html"


def _ladder_chart(cells: Sequence[Cell]) -> Chart | None:
    lines: dict[str, list[Point]] = {}
    for cell in cells:
        score = cell.score
        title = f"{setup_of(cell)}: {percent(score.mean)} ({interval(score)}), {count(cell.output_tokens)} tokens"
        point = Point(cell.output_tokens, score.mean, score.low, score.high, cell.effort or "", title)
        lines.setdefault(cell.model, []).append(point)
    across = Axis("Output tokens per trial" + ", log scale" * all(c.output_tokens for c in cells), count, log=True)
    series = [Series(model, plotted) for model, plotted in reversed(lines.items())]
    return chart("Score against tokens spent", series, x=across, y=SCORE._replace(include=(1,)))
