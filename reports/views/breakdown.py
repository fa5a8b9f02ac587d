"""Where a score comes from: by tag and, for an eval with labels, by label."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evalclimb.core.records import Case, Trial
from evalclimb.core.text import as_text, clean
from evalclimb.graders.answers.mentions import Labels
from evalclimb.stats.intervals import estimate, paired

from ..formats import percent, points, preview
from .charts import GAIN, Ranges, ranges
from .sides import address

if TYPE_CHECKING:
    from polars import DataFrame

_TAGS_SHOWN = 15
_TAGS_LIMIT = 500
_MATRIX_LIMIT = 16
"""More labels than this are listed, each with its most common mistakes."""
_LABELS_LIMIT = 300
_NO_LABEL = "(anything else)"
_NUMBER = re.compile(r"[-+$]?[\d.,]+%?")


def fair_trials(frame: "DataFrame", compare: bool) -> tuple["DataFrame", str]:
    """The trials of a climb that can be broken down without bias, and a sentence that says which they are."""
    import polars as pl

    if compare:  # The search picked the final version for its scores.
        return frame.filter("fresh", pl.col("after").any().over("case")), "From the verdict's fresh trials."
    # The search repeats failing cases more often than others, which would tilt a count of trials.
    first = frame.filter("after").filter(pl.col("case").is_first_distinct())
    return first, "From the baseline's first trial of each train and test case."


class Tags(NamedTuple):
    tables: list[tuple[Ranges, dict[str, list[str]]]]
    """The most common tags, then the rarer ones if there are any. Each table has its further columns, by heading."""
    left_out: int
    links: list[list[str]]
    """For each table, the address of each tag's cases."""


def by_tag(
    cases: Sequence[Case], rows: "DataFrame", compare: tuple[str, str] | None = None, filters: Mapping[str, str] = {}
) -> Tags:
    """Each tag's score from `case_rows`, or its gain if `compare` has the names of two versions. Lowest first.

    `filters` go into each link to the list of cases, so that the list has the cases that the table counts.
    """
    import polars as pl

    tagged = ((number, clean(tag)) for number, case in enumerate(cases) for tag in dict.fromkeys(case.tags))
    tags = pl.DataFrame(tagged, schema={"case": pl.UInt32, "tag": pl.String}, orient="row")
    scored = rows.drop_nulls("change" if compare else "score").select("case", "start", "score")
    common = scored.join(tags, on="case", maintain_order="left").group_by("tag").all()
    scores = pl.col("score").list
    common = common.sort(scores.len(), scores.sum().round(9), "tag", descending=[True, False, False])
    parts = [common[:_TAGS_SHOWN], common[_TAGS_SHOWN:_TAGS_LIMIT]]
    tables = [_tag_table(cases, part, compare) for part in parts if len(part)]
    links = [[address(tag=figure.name, **filters) for figure, *_ in table.rows] for table, _ in tables]
    return Tags(tables, max(len(common) - _TAGS_LIMIT, 0), links)


def _tag_table(
    cases: Sequence[Case], tags: "DataFrame", compare: tuple[str, str] | None
) -> tuple[Ranges, dict[str, list[str]]]:
    after = {tag: np.array(scores) for tag, scores in tags["tag", "score"].iter_rows()}
    groups = {tag: [cases[int(n)].group for n in members] for tag, members in tags["tag", "case"].iter_rows()}
    if not compare:
        rows = sorted(((tag, estimate(after[tag], groups[tag])) for tag in after), key=lambda row: row[1].mean)
        return ranges(rows), {}
    before = {tag: np.array(scores) for tag, scores in tags["tag", "start"].iter_rows()}
    rows = sorted(((tag, paired(before[tag], after[tag], groups[tag])) for tag in after), key=lambda row: row[1].mean)
    versions = dict(zip(compare, (before, after), strict=True))
    extra = {name: [percent(float(scored[tag].mean())) for tag, _ in rows] for name, scored in versions.items()}
    return ranges(rows, GAIN, points, reference=0), extra


class LabelRow(NamedTuple):
    label: str
    trials: int
    recall: float | None
    precision: float | None
    link: str
    mistakes: list[tuple[str, int, str]]
    """The three most common wrong answers, each with its count and the address of its cases."""
    cells: list[tuple[int, str, float, str]]
    """The count, tone, share of the row and address for each column of the matrix."""


class Confusion(NamedTuple):
    rows: list[LabelRow]
    columns: list[str]
    """Empty when there are too many labels for a matrix."""


def _find_labels(cases: Sequence[Case]) -> Labels | None:
    """The expected answers, when they are a small set that the cases share."""
    if not all(isinstance(case.expected, str | int | float) for case in cases):
        return None
    counts = Counter(as_text(case.expected) for case in cases)
    names = list(counts)
    few = 2 <= len(names) <= min(_LABELS_LIMIT, max(len(cases) * 2 // 3, 2))
    return Labels(names) if few and all(name.strip() for name in names) and not _are_quantities(counts) else None


def _are_quantities(counts: Counter[str]) -> bool:
    """Whether these are the results of sums, which repeat only by chance, and not the numbers of classes."""
    numbers = len(counts) > _MATRIX_LIMIT and all(_NUMBER.fullmatch(name) for name in counts)
    return numbers and median(counts.values()) <= 2


def _reader(labels: Labels) -> Callable[[str | None], str | None]:
    @cache
    def label(text: str | None) -> str | None:
        found = None if text is None else labels.whole(text)
        return found and clean(found)

    return label


def label_reader(cases: Sequence[Case]) -> Callable[[str | None], str | None] | None:
    """What says which label a text is, as the confusion matrix counts it. None for an eval without labels."""
    labels = _find_labels(cases)
    return None if labels is None else _reader(labels)


def confusion(
    cases: Sequence[Case], trials: Sequence[Trial], frame: "DataFrame", filters: Mapping[str, str] = {}
) -> Confusion | None:
    """The confusion matrix of the frame's scored trials, or None unless the grader passes only the expected label.

    `filters` are as in `by_tag`.
    """
    import polars as pl

    if frame.is_empty() or (labels := _find_labels(cases)) is None:
        return None
    scored, label = frame.drop_nulls("score"), _reader(labels)
    pairs = scored.select(
        "score",
        expected=pl.Series([label(as_text(cases[int(n)].expected)) for n in scored["case"]], dtype=pl.String),
        answered=pl.Series([label(trials[int(n)].extracted) for n in scored["trial"]], dtype=pl.String),
    )
    if len(pairs.filter(pl.col("score") >= 1, pl.col("answered").ne_missing(pl.col("expected")))):
        return None
    cells = pairs.group_by("expected", "answered").len().rows()
    counts = Counter({(expected, answered): count for expected, answered, count in cells})
    if not any(answered for _, answered in counts):
        return None
    names = list(map(clean, labels.names))
    columns: list[str | None] = [*names, None] if any(answered is None for _, answered in counts) else [*names]
    rows = [_label_row(name, columns, counts, filters) for name in names]
    if len(names) > _MATRIX_LIMIT:
        return Confusion(sorted(rows, key=lambda row: 2 if row.recall is None else row.recall), [])
    return Confusion(rows, list(map(_column_name, columns)))


def _column_name(label: str | None) -> str:
    return _NO_LABEL if label is None else preview(label, 32)


def _label_row(
    label: str, columns: list[str | None], counts: Counter[tuple[str | None, str | None]], filters: Mapping[str, str]
) -> LabelRow:
    row = {column: counts[label, column] for column in columns}
    asked, given = sum(row.values()), sum(counts[other, label] for other in columns)
    wrong = Counter({column: n for column, n in row.items() if n and column != label})
    links = {column: address(expected=label, answered=column or _NO_LABEL, **filters) for column, n in row.items() if n}
    return LabelRow(
        preview(label, 48),
        asked,
        row[label] / asked if asked else None,
        row[label] / given if given else None,
        address(expected=label, **filters),
        [(_column_name(column), n, links[column]) for column, n in wrong.most_common(3)],
        [
            (n, "green" if column == label else "red", round(n / (asked or 1), 2), links.get(column, ""))
            for column, n in row.items()
        ],
    )
