"""Finds case text and answers in a patch. Label names, single keywords and common phrases are not case text."""

import re
import unicodedata
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, islice
from sys import intern
from typing import Any, NamedTuple, cast

from evalclimb.core.records import Case, Split
from evalclimb.core.text import shorten
from evalclimb.datasets.wording import UNSPACED, Words

_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
COMMON_WORDS = frozenset(
    """a about all am an and any are as at be been but by can could did do does for from get had has have how i if in is
    it its know like m me my need no not of on or our please s so t that the their them then there they this to up us
    want was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)
_BREAK = re.compile(r"""[\n"“”«»`|:;?!=→\[\](){}<>]|[.](?!\S)|(?<!\w)['‘]|['’](?!\w)|\s[-–—]\s""")
"""What sets a quotation off from the words around it."""
_RUN = 6
"""The fewest words in a row that can be a quotation of part of a case."""
_TELLING = 14
"""Within a sentence of the patch, a run is a quotation when it has this many words, a rare word counting as three."""
_OFTEN = 0.05
"""A word in this share of the train cases is not rare."""
_SHARED = 3
"""Wording found in this many cases belongs to the eval and not to any one of them."""
_SAMPLE = 2000
"""So many train cases tell which wording is common."""
_OPENING = 3
"""Whole cases are looked up by their first words. A shorter case can stand in any text by chance."""


def words(text: str) -> Words:
    """The text's words, without case, punctuation or escapes, which a paste may have changed."""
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


def _runs(text: Words, length: int) -> Iterator[Words]:
    return zip(*(islice(text, start, None) for start in range(length)), strict=False)


def _is_unspaced(text: Words) -> bool:
    """Whether each character was taken for a word, as in Chinese. A quotation then needs twice as many."""
    return sum(len(word) == 1 and not word.isascii() for word in text) > len(text) / 2


def _length(text: Words) -> int:
    return len(text) // 2 if _is_unspaced(text) else len(text)


def _spaced(text: Words) -> str:
    return f" {' '.join(text)} "


def _case_texts(case: Case) -> Iterator[str]:
    return strings([case.input, dict(case.files)]) if case.files else strings(case.input)


class _Added:
    """The wording that some files have gained. A patch is small and the cases are many, so the patch is indexed."""

    def __init__(self, before: Iterable[str], after: Iterable[str]) -> None:
        self._texts = list(after)
        old, new = [words(text) for text in before], [words(text) for text in self._texts]
        self._old, self._new = (" | ".join(map(_spaced, texts)) for texts in (old, new))
        self._starts = {text[start : start + 2] for text in new for start in range(len(text))}
        self._runs = {run for text in new for run in _runs(text, _RUN)}.difference(*(_runs(t, _RUN) for t in old))

    def holds(self, text: Words) -> bool:
        if not text or (len(text) > 1 and text[:2] not in self._starts):
            return False
        return (spaced := _spaced(text)) in self._new and spaced not in self._old

    def copies(self, text: str) -> bool:
        """Whether a text of some length was added with its very punctuation."""
        parts = text.casefold().split()
        return len(parts) >= _RUN and " ".join(parts) in self._squeezed

    @cached_property
    def _squeezed(self) -> str:
        return "\n".join(" ".join(text.casefold().split()) for text in self._texts)

    def sets_off(self, text: Words) -> bool:
        """Whether the words stand by themselves, as in quotes or a table, and not within a longer sentence."""
        return text in self._phrases

    @cached_property
    def _phrases(self) -> set[Words]:
        parts = [[*filter(None, map(words, _BREAK.split(text)))] for text in self._texts]
        return {sum(own[at : at + count], ()) for own in parts for at in range(len(own)) for count in (1, 2, 3)}

    def passages_of(self, text: Words) -> Iterator[Words]:
        """Each stretch of the text that was added, at its full length."""
        if self._runs.isdisjoint(_runs(text, _RUN)):
            return
        start = None
        for at, run in enumerate((*_runs(text, _RUN), ())):
            if run in self._runs:
                start = at if start is None else start
            elif start is not None:
                yield text[start : at + _RUN - 1]
                start = None


class Paste(NamedTuple):
    case: Case
    split: Split
    part: str
    """`text` or `answer`."""
    words: Words
    """The wording that was taken."""


class PasteFinder:
    """Splits a case into words only when it has to look at that case."""

    def __init__(self, cases: Sequence[Case], splits: Sequence[Split]) -> None:
        self.cases, self.splits = cases, list[Split](splits)
        self._words: dict[int, dict[str, list[Words]]] = {}

    def use_splits(self, splits: Sequence[Split]) -> None:
        """Train may grow during a climb, and with it what counts as common."""
        if list(splits) != self.splits:
            self.splits = list(splits)
            for name in ("_train", "_train_text", "_spread"):
                vars(self).pop(name, None)

    def find(self, before: Iterable[str], after: Iterable[str], shown: Collection[str] | None = None) -> Paste | None:
        """The longest quotation that `after` has and `before` lacks, of the cases whose ids are `shown`, or of any.

        Held-out cases do not decide what is common, so with `shown` the result tells nothing of their text.
        """
        added = _Added(before, after)
        numbers = [number for number, case in enumerate(self.cases) if shown is None or case.id in shown]
        found = [paste for number in numbers for paste in self._quotations(number, added)]
        return max([*found, *self._figures(numbers, added)], key=lambda paste: len(paste.words), default=None)

    def _quotations(self, number: int, added: _Added) -> Iterator[Paste]:
        case, split = self.cases[number], self.splits[number]
        for part, texts in self._words_of(number).items():
            for text in texts:
                if not added.holds(text):
                    pieces = (piece for piece in added.passages_of(text) if self._is_telling(piece, added))
                    yield from (Paste(case, split, part, piece) for piece in pieces)
                elif part == "text" or not self._has_labels:
                    long_enough = _length(text) >= _RUN or (_length(text) >= _OPENING and added.sets_off(text))
                    # A case that is mostly symbols has the same words as many others.
                    exact = part == "text" and len(texts) == 1 and added.copies(next(_case_texts(case)))
                    if exact or (long_enough and self._cases_with(text) < _SHARED):
                        yield Paste(case, split, part, text)

    def _is_telling(self, piece: Words, added: _Added) -> bool:
        """Whether this part of a case is more than two writers on one subject have in common."""
        if _length(piece) < _RUN:
            return False
        often = max(_SHARED, _OFTEN * len(self._train))
        rare = sum(word not in COMMON_WORDS and self._spread[word] < often for word in piece)
        return (len(piece) + 2 * rare >= _TELLING or added.sets_off(piece)) and self._cases_with(piece) < _SHARED

    def _figures(self, numbers: Iterable[int], added: _Added) -> list[Paste]:
        """Answers that are numbers. One round number may be a rule's own. A long one, or a table of them, is not."""
        found = {
            text: Paste(self.cases[number], "train", "answer", text)
            for number in numbers
            for text in (self._words_of(number)["answer"] if self.splits[number] == "train" else ())
            if added.holds(text) and re.search(r"(?=.*\d)...", "".join(text)) and not self._has_labels
        }
        return [paste for text, paste in found.items() if len(found) >= 3 or len("".join(text)) >= 6]

    def shared_wording(self, before: Iterable[str], after: Iterable[str]) -> int:
        """How many train cases share the most common run of words that the patch took from the eval."""
        added = _Added(before, after)
        counts = Counter(
            run
            for texts in self._train
            for run in {run for text in texts for piece in added.passages_of(text) for run in _runs(piece, _RUN)}
            if sum(word not in COMMON_WORDS for word in run) >= 3 and not _is_unspaced(run)
        )
        return max((count for count in counts.values() if count >= _SHARED), default=0)

    def whole_cases(self, text: str) -> Iterator[Paste]:
        """Every case whose input, or one message of it, stands whole in the text. It is cheap for any number."""
        own = words(text)
        spaced = _spaced(own)
        for opening in sorted(self._openings.keys() & set(_runs(own, _OPENING))):
            for number in self._openings[opening]:
                for whole in self._words_of(number)["text"]:
                    if whole[:_OPENING] == opening and _spaced(whole) in spaced and self._cases_with(whole) < _SHARED:
                        yield Paste(self.cases[number], self.splits[number], "text", whole)

    def gives_away(self, text: str) -> bool:
        """Whether the text has a held-out case whole, or a very short one with its answer on the same line.

        An input that is just the name of a label does not count, since an app's code names its labels.
        """
        if any(paste.split != "train" and paste.words not in self._labels for paste in self.whole_cases(text)):
            return True
        for line in map(words, text.splitlines() if self._short else ()):
            runs = (run for size in range(1, _OPENING) for run in _runs(line, size) if run not in self._labels)
            for run, number in ((one, number) for one in runs for number in self._short.get(one, ())):
                answers, rest = self._words_of(number)["answer"], _spaced(line).replace(_spaced(run), " | ", 1)
                if self.splits[number] != "train" and any(_spaced(one) in rest for one in answers):
                    return True
        return False

    @cached_property
    def _labels(self) -> set[Words]:
        """The answers that several different inputs have, in an eval whose answers are labels."""
        pairs = {(case.input_key, text) for case in self.cases if self._has_labels for text in strings(case.expected)}
        return {words(text) for text, count in Counter(text for _, text in pairs).items() if count > 1}

    @cached_property
    def _short(self) -> dict[Words, list[int]]:
        """The cases whose whole input is too short for `whole_cases`, such as a word to translate or a sum."""
        found = defaultdict[Words, list[int]](list)
        for opening in [opening for opening in self._openings if 0 < len(opening) < _OPENING]:
            found[opening] += (n for n in self._openings[opening] if self._is_short(n))
        return found

    def _is_short(self, number: int) -> bool:
        return all(len(text) < _OPENING for text in self._words_of(number)["text"])

    def _words_of(self, number: int) -> dict[str, list[Words]]:
        if number not in self._words:
            parts = {"text": _case_texts(case := self.cases[number]), "answer": strings(case.expected)}
            self._words[number] = {part: [tuple(map(intern, words(x))) for x in own] for part, own in parts.items()}
        return self._words[number]

    def _cases_with(self, piece: Words) -> int:
        spaced = _spaced(piece)
        return sum(spaced in text for text in self._train_text)

    @cached_property
    def _train(self) -> list[list[Words]]:
        """The texts and answers of some train cases, or of any before there is a split. Copies count once."""
        wanted = "train" if "train" in self.splits else "test"
        numbers = (n for n, split in enumerate(self.splits) if split == wanted and not self.cases[n].copy)
        return [[text for own in self._words_of(n).values() for text in own] for n in islice(numbers, _SAMPLE)]

    @cached_property
    def _train_text(self) -> list[str]:
        return ["|".join(map(_spaced, texts)) for texts in self._train]

    @cached_property
    def _spread(self) -> Counter[str]:
        """How many train cases have each word."""
        return Counter(word for texts in self._train for word in {word for text in texts for word in text})

    @cached_property
    def _has_labels(self) -> bool:
        return len({str(case.expected) for case in self.cases}) <= 0.6 * len(self.cases)

    @cached_property
    def _openings(self) -> dict[Words, list[int]]:
        found = defaultdict[Words, list[int]](list)
        for number, case in enumerate(self.cases):
            for opening in {words(text[:200])[:_OPENING] for text in _case_texts(case)}:
                found[opening].append(number)
        return found


class Line(NamedTuple):
    file: str
    number: int
    text: str


def line_with(piece: Words, before: Mapping[str, str], after: Mapping[str, str]) -> Line:
    """The line on which the wording starts. A line that the patch wrote is preferred to one that was there."""
    found: list[tuple[bool, Line]] = []
    for name, text in after.items():
        lines, old = text.split("\n"), set(before.get(name, "").split("\n"))
        each = [words(line) for line in lines]
        ends, start = list(accumulate(map(len, each))), piece[:_RUN]
        for at, run in enumerate(_runs(tuple(word for line in each for word in line), len(start))):
            if run == start:
                number = bisect(ends, at)
                found.append((lines[number] in old, Line(name, number + 1, lines[number].strip())))
    return min(found)[1]


def quoted(line: Line, piece: Words) -> str:
    """The line, and the words that are the case's, for the proposer to mend."""
    taken = ("" if _is_unspaced(piece) else " ").join(piece)
    return f"The line: {shorten(line.text, 400)}\nThe case's words: {shorten(taken, 200)}"
