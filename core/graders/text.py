"""The `exact`, `contains` and `regex` graders."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, cast
from unicodedata import normalize

from ..errors import BadInput, GraderFailed
from ..records import Answer, Case, Mark
from ..settings.grader import ContainsSettings, ExactSettings, RegexSettings
from ..text import as_text, shorten
from .base import TextGrader, as_list, parse_json, require, structured, unfenced

if TYPE_CHECKING:
    import regex

_PATTERN_SECONDS = 1.0
LETTER = r"[^\W\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af]"
"""A word character of a script that puts spaces around its words."""


def plain(text: str, ignore_case: bool) -> str:
    """Without the differences that nobody can see: outer space, line endings and composed accents."""
    text = normalize("NFC", text.strip().replace("\r\n", "\n"))
    return text.casefold() if ignore_case else text


def quoted(value: object) -> str:
    return f"`{shorten(as_text(value), 200)}`"


def same_json(a: Any, b: Any) -> bool:
    """Equality, except that `true` is not 1."""
    if a != b:
        return False
    if isinstance(a, dict):
        return all(same_json(value, b[key]) for key, value in cast("dict[str, Any]", a).items())
    if isinstance(a, list):
        return all(map(same_json, cast("list[Any]", a), b))
    return isinstance(a, bool) == isinstance(b, bool)


class Exact(TextGrader):
    def __init__(self, settings: ExactSettings, cases: Sequence[Case]) -> None:
        what = f"The output's `{settings.field}`" if settings.field else "The output"
        case_rule = ", in upper or lower case" if settings.ignore_case else ""
        super().__init__(settings, f"{what} must be exactly the expected answer{case_rule}, with nothing around it.")
        self.field = settings.field
        self._ignore_case = settings.ignore_case
        require(cases, lambda case: self.expected(case) is not None, "exact", "an `expected` answer")

    def compare(self, text: str, expected: Any) -> Mark:
        got, wanted = plain(text, self._ignore_case), plain(as_text(expected), self._ignore_case)
        if got == wanted:
            return Mark(1, "Matches the expected answer.")
        value = structured(wanted) if isinstance(expected, str) else parse_json(wanted)
        if not isinstance(value, str | None) and same_json(value, parse_json(unfenced(got))):
            return Mark(1, "The same JSON value as the expected answer.")
        return Mark(0, f"Expected {quoted(expected)}, got {quoted(text) if got else 'nothing'}.")

    def wants_nothing(self, case: Case) -> bool:
        return not as_text(self.expected(case)).strip()


@cache
def _phrase(text: str) -> re.Pattern[str]:
    """A phrase may be part of a longer word, but its digits may not be part of a longer number."""
    before = r"(?<!\d)(?<!\d[.,])" if text[0].isdigit() else ""
    after = r"(?![.,]?\d)" if text[-1].isdigit() else ""
    return re.compile(before + r"\s+".join(map(re.escape, text.split())) + after)


class Contains(TextGrader):
    def __init__(self, settings: ContainsSettings, cases: Sequence[Case]) -> None:
        self.field = settings.field
        self._settings = settings
        self._per_case = settings.text is None
        needed = (
            "the case's expected text, if any" if self._per_case else " and ".join(map(quoted, settings.text or ()))
        )
        banned = " or ".join(map(quoted, settings.never))
        rules = filter(None, [needed and f"contain {needed}", banned and f"not contain {banned}"])
        super().__init__(settings, f"The output must {', and '.join(rules)}.")
        if not all(text.strip() for text in (*(settings.text or ()), *settings.never)):
            raise BadInput("The `contains` grader has a blank `text` or `never`. Give it words to look for.")
        require(cases, self._gradable, "contains", "`expected` text to look for, unless the grader has `text`")

    def _gradable(self, case: Case) -> bool:
        needed = self._needed(self.expected(case))
        return bool(needed or self._settings.never) and all(text.strip() for text in needed)

    def _needed(self, expected: Any) -> list[str]:
        return [as_text(item) for item in as_list(expected)] if self._per_case else self._settings.text or []

    def compare(self, text: str, expected: Any) -> Mark:
        fold = self._settings.ignore_case
        text = plain(text, fold)
        if missing := [item for item in self._needed(expected) if not _phrase(plain(item, fold)).search(text)]:
            return Mark(0, f"The output lacks {' and '.join(map(quoted, missing))}.")
        if banned := [item for item in self._settings.never if _phrase(plain(item, fold)).search(text)]:
            return Mark(0, f"The output contains {' and '.join(map(quoted, banned))}.")
        return Mark(1, "The output has what it must, and nothing that it must not.")

    def ideal(self, case: Case) -> Answer | None:
        needed = self._needed(self.expected(case))
        return self.answer_of("\n".join(needed)) if self._per_case and needed else None


@cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # Unlike `re`, it can give up.

    return regex.compile(pattern)


def _check_pattern(pattern: str, where: str) -> None:
    import regex

    try:
        re.compile(pattern)
        _compiled(pattern)
    except (re.error, regex.error, OverflowError) as error:
        raise BadInput(
            f"{where}, {quoted(pattern)}, is not a regular expression: {error}. "
            "Put a backslash before a bracket or other sign that stands for itself."
        ) from None


def search(pattern: str, text: str) -> str | None:
    """The first match of a user's pattern. One that backtracks without end would otherwise hold up the whole run."""
    try:
        found = _compiled(pattern).search(text, timeout=_PATTERN_SECONDS)
    except TimeoutError:
        raise GraderFailed(
            f"The pattern {quoted(pattern)} took over {_PATTERN_SECONDS:g} s on this output. "
            "Rewrite any repeat inside a repeat, such as `(a+)+`, so that a text can match in only one way."
        ) from None
    return found[0] if found else None


class Regex(TextGrader):
    def __init__(self, settings: RegexSettings, cases: Sequence[Case]) -> None:
        what = f"`{settings.pattern}`" if settings.pattern else "that the case gives"
        super().__init__(settings, f"The output must match the regular expression {what}.")
        self.field = settings.field
        self._pattern = settings.pattern
        if settings.pattern:
            _check_pattern(settings.pattern, "The grader's `pattern`")
            return
        require(cases, self.expected, "regex", "a pattern as its `expected`, unless the grader has `pattern`")
        for case in cases:
            _check_pattern(as_text(self.expected(case)), f"The `expected` of case {case.id}")

    def compare(self, text: str, expected: Any) -> Mark:
        pattern = self._pattern or as_text(expected)
        if (found := search(pattern, text.strip())) is None:
            return Mark(0, f"Nothing in the output matches {quoted(pattern)}.")
        return Mark(1, f"{quoted(found)} matches {quoted(pattern)}.")

    def ideal(self, case: Case) -> Answer | None:
        return None
