"""Each case's score and change, and the rows of the list of cases as a browser without JavaScript shows them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from evalclimb.core.records import Case, Split, Trial
from evalclimb.stats.frames import by_case, trial_frame

from ..formats import percent, points, preview
from .case_data import case_texts
from .sides import Side
from .trials import SIGNS, outcome

if TYPE_CHECKING:
    from polars import DataFrame

PlainRow = tuple[object, ...]
"""The values of one row, in the order that case_table.html unpacks them: that is faster than attributes."""


def report_frame(cases: Sequence[Case], trials: Sequence[Trial], climb: tuple[str, str] | None = None) -> "DataFrame":
    """The trials, marked `after` if they give their case's score and `before` if that is compared with them.

    `climb` is a climb's baseline and final variant. A case goes by its verdict trials, or else by its search trials.
    """
    import polars as pl

    frame = trial_frame((case.id for case in cases), trials)
    if climb is None:
        return frame.with_columns(before=False, after=True)
    baseline, final = (pl.col("variant") == variant for variant in climb)
    latest = pl.col("fresh") == pl.col("fresh").any().over("case")
    return frame.with_columns(before=latest & baseline & ~final, after=latest & final)


def case_rows(frame: "DataFrame", cases: int, climb: bool = False) -> "DataFrame":
    """Each case's trials, `score`, `start` (the score before), `change`, and `flags` (the filters that it passes).

    Losses come first, then gains, then the rest from the worst. Cases with no score lead, or in a climb come last.
    """
    import polars as pl

    trial, score, start, change, before, after = map(pl.col, ("trial", "score", "start", "change", "before", "after"))
    rows = by_case(
        frame,
        cases,
        before=trial.filter(before),
        after=trial.filter(after),
        others=trial.filter(~before & ~after),
        score=score.filter(after),
        start=score.filter(before),
        error=~pl.col("graded").all(),
    ).with_columns(
        pl.col("before", "after", "others").fill_null([]),
        pl.col("score", "start").list.mean(),
        change=(score.list.mean() - start.list.mean()).round(9),
        varies=score.list.min() < score.list.max(),
    )
    passes = {"f": score < 1, "e": "error", "v": "varies", "c": change != 0, "u": change > 0, "d": change < 0}
    flags = pl.concat_str([pl.when(test).then(pl.lit(letter)) for letter, test in passes.items()], ignore_nulls=True)
    kind = pl.when(change < 0).then(0).when(change > 0).then(1).otherwise(2)
    rank = pl.when(change != 0).then(-change.abs()).otherwise(score.round(9))
    return rows.with_columns(flags=flags).sort(kind, rank, "case", nulls_last=climb)


def plain_rows(
    cases: Sequence[Case],
    shown: Sequence[Side],
    others: Sequence[Side],
    splits: Mapping[str, Split],
    link: Callable[[Trial], str],
    gist: Callable[[Trial], tuple[str, str]],
) -> Iterator[PlainRow]:
    """A row for each case, in the order of `case_rows`. Each of the one or two `shown` sides has its worst answer."""
    import polars as pl

    paired, trials = len(shown) > 1, [trial for side in shown for trial in side.trials]
    before = pl.col("trial") < (len(shown[0].trials) if paired else 0)
    frame = trial_frame((case.id for case in cases), trials).with_columns(before=before, after=~before)
    elsewhere = defaultdict[str, dict[str, list[Trial]]](dict)
    for side in others:
        for trial in side.trials:
            elsewhere[trial.case_id].setdefault(side.name, []).append(trial)

    def squares(found: Sequence[Trial]) -> list[tuple[str, str, str, str]]:
        return [(link(one), tone, word, SIGNS[tone]) for one in found for tone, word in [outcome(one)]]

    def cell(numbers: Sequence[int]) -> tuple[object, str, str]:
        found = [trials[number] for number in numbers]
        return (squares(found), *gist(min(found, key=_badness))) if found else ((), "", "")

    rows = case_rows(frame, len(cases), paired).select("case", "before", "after", "score", "change")
    for number, old, new, score, change in rows.iter_rows():
        case = cases[int(number)]
        asked, expected, _ = case_texts(case)
        yield (
            case.id,
            " · ".join(filter(None, [splits.get(case.id), *case.tags])),
            preview(asked, 200),
            preview(expected, 60),
            [cell(old), cell(new)] if paired else [cell(new)],
            points(change) if paired else percent(score, 0),
            [(name, squares(found)) for name, found in elsewhere.get(case.id, {}).items()],
        )


def _badness(trial: Trial) -> float:
    """Lowest for the trial that is most worth reading: a failure, then one without a score, then a pass."""
    return 0.999 if (counted := trial.counted) is None else counted
