"""Finds case text and answers in a patch. Label names and single keywords are not case text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from .records import Case, Side

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
COMMON_WORDS = frozenset(
    """a about all am an and any are as at be been but by can could did do does for from get had has have how i if in is
    it its know like m me my need no not of on or our please s so t that the their them then there they this to up us
    want was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)
_RUN = 6
"""This many words in a row, from one case, are a quotation."""
_SHARED = 3
"""Wording found in this many cases belongs to the eval and not to any one of them."""


def words(text: str) -> Words:
    """Without case, punctuation or escapes, which a paste may have changed."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from strings([v for k, v in cast("dict[str, Any]", value).items() if k not in ("role", "type")])
    elif isinstance(value, list):
        for item in cast("list[Any]", value):
            yield from strings(item)
    elif value is not None:
        yield str(value)


def _runs(text: Words) -> set[Words]:
    length = 2 * _RUN if sum(len(word) == 1 and not word.isascii() for word in text) > len(text) / 2 else _RUN
    runs = (text[start : start + length] for start in range(len(text) - length + 1))
    return {run for run in runs if sum(word not in COMMON_WORDS for word in run) >= 3}


class _Text:
    """Answers whether a run of words occurs in some files."""

    def __init__(self, texts: Iterable[str]) -> None:
        split = [words(text) for text in texts]
        self._joined = " | ".join(f" {' '.join(text)} " for text in split)
        self._pairs = {text[start : start + 2] for text in split for start in range(len(text))}

    def __contains__(self, run: Words) -> bool:
        return (len(run) < 2 or run[:2] in self._pairs) and f" {' '.join(run)} " in self._joined


class Paste(NamedTuple):
    case: Case
    side: Side
    part: str


class PasteFinder:
    def __init__(self, cases: Sequence[Case], sides: Sequence[Side]) -> None:
        self._cases = list(zip(cases, sides, strict=True))
        self._inputs = [[words(text) for text in strings([case.input, dict(case.files)])] for case in cases]
        self._answers = [[words(text) for text in strings(case.expected)] for case in cases]
        pieces = (
            {p for t in (*i, *a) for p in (t, *_runs(t))} for i, a in zip(self._inputs, self._answers, strict=True)
        )
        self._seen = Counter(piece for case in pieces for piece in case)
        self._labels = len({tuple(answer) for answer in self._answers}) <= 0.6 * len(cases)

    def find(self, before: Iterable[str], after: Iterable[str]) -> Paste | None:
        """The first case that `after` quotes and `before` does not, train cases first."""
        old, new = _Text(before), _Text(after)
        found: list[Paste] = []
        figures: dict[Words, Paste] = {}
        for (case, side), inputs, answers in zip(self._cases, self._inputs, self._answers, strict=True):
            # The proposer never saw a held-out case, so a short match there is more likely to be chance.
            shortest = 3 if side == "train" else 5
            for part, texts in (("text", inputs), ("answer", answers)):
                wholes = [t for t in texts if len(t) >= shortest and not (part == "answer" and self._labels)]
                if part == "text" and len(texts) == 1 and any(t in new and t not in old for t in wholes):
                    found.append(Paste(case, side, part))
                for piece in {*wholes, *(run for text in texts for run in _runs(text))}:
                    if self._seen[piece] < _SHARED and piece in new and piece not in old:
                        found.append(Paste(case, side, part))
            for answer in answers if side == "train" and not self._labels else ():
                if len(text := "".join(answer)) > 2 and re.search(r"\d", text) and answer in new and answer not in old:
                    figures[answer] = Paste(case, side, "answer")
        # One round number may be a rule's own. A long one, or a table of them, is not.
        found += (paste for answer, paste in figures.items() if len(figures) >= 3 or len("".join(answer)) >= 6)
        return min(found, key=lambda paste: paste.side != "train", default=None)

    def shared_wording(self, before: Iterable[str], after: Iterable[str]) -> int:
        """How many cases share the most common run of words that the patch took from the eval."""
        old, new = _Text(before), _Text(after)
        counts = (
            n for run, n in self._seen.items() if n >= _SHARED and len(run) >= _RUN and run in new and run not in old
        )
        return max(counts, default=0)
