"""The `number` grader: is the number that the output gives as its answer the expected one?"""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, Literal

from pydantic import NonNegativeFloat

from evalclimb.core.eval import Eval
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.text import as_text
from evalclimb.graders.answers.comparing import TextGrader, TextSettings, no_answer, quoted
from evalclimb.graders.answers.declared import (
    LONGEST,
    after_marker,
    boxed,
    find_answer,
    first_statement,
    marked_answer,
    sentences,
)
from evalclimb.graders.answers.numerals import Numeral, numerals, stands_alone, without_markup
from evalclimb.graders.base import require

Reading = Numeral | str
"""A number, or the text of an answer that is something else, such as an expression."""

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve"
_WORDS = {word: Decimal(value) for value, word in enumerate(_SMALL.split())}
_LEAD = re.compile(r"(?:[\W_]|\b(?:about|approximately|around|roughly|exactly|just|only|[A-Z]{3}|Rs)\b)*")
_COMES_TO = re.compile(r"(?:\\[a-z]+|[^,;:.A-Za-z=≈]|\.\d|,\d{3}|\b[A-Za-z]\b)*+(?<![<>!])[=≈]")
_ASIDE = re.compile(r"\b(?:because|since|which|from)\b|(?<=[\w%]) \(")
_AFTERTHOUGHT = re.compile(
    r"(\d[^\d=+×*/-]{0,20}(?<=[\w%])) (?:\([^()]*\)|\[\d+\])(?=\W*$)|\b[Cc]onfidence\w*\W{1,5}[\d.]+"
)
_ALTERNATIVE = re.compile(r"[^\d.=\n]{0,20}\b(?i:or(?: (?:maybe|perhaps|possibly|or))*)[^\w\n]{1,5}")
_LISTED = re.compile(r"[ *$]*(?:[,;]|,? ?and|to)[ *$]*(?:[a-z] ?= ?)?")
_EXPLAINED = re.compile(
    r"\s*([^\w\n]*\d.{0,20})\n\W*(?:explanation|reason(?:ing)?|rationale|because|here(?:['’]s| is) (?:how|why))\b",
    re.IGNORECASE,
)
_ACCOUNTING = re.compile(r"([$€£¥₹]?) *\(([^()]+)\)\.?")


def _chosen(text: str, numbers: list[Numeral], at: int) -> list[Reading]:
    """The chosen number if it stands alone, and its neighbour too in `8 or 9`."""
    if not stands_alone(text, numbers[at]):
        return [text[max(0, numbers[at].start - 40) : numbers[at].end + 40].strip()]
    for first, second in pairwise(numbers[max(0, at - 1) : at + 2]):
        restated = first.percent != second.percent or first.value == second.value
        if not restated and _ALTERNATIVE.fullmatch(text, first.end, second.start):
            return [first, second]
    return [numbers[at]]


def _in_sentence(text: str) -> list[Reading]:
    """The last bold number, or else the last number. An aside in brackets after it, or a confidence, is not it."""
    text = _AFTERTHOUGHT.sub(r"\1", text)
    if not (numbers := numerals(text)):
        return []
    bold = [match.span() for match in re.finditer(r"\*\*[^*]+\*\*", text)]
    stressed = [at for at, n in enumerate(numbers) if any(a + 2 <= n.start <= a + 4 and b - a < 40 for a, b in bold)]
    at = stressed[-1] if stressed else len(numbers) - 1
    in_brackets = at and re.search(r"[(\[] *$", text[: numbers[at - 1].start])
    if in_brackets and _LISTED.fullmatch(text, numbers[at - 1].end, numbers[at].start):
        return [text.strip()]
    return _chosen(text, numbers, at)


def _in_statement(statement: str) -> list[Reading]:
    """The number of a statement that is declared to be the answer."""
    text = without_markup(statement[:LONGEST]).strip()
    if (word := text.strip("*.! ").lower()) in _WORDS:
        return [Numeral(_WORDS[word], False)]
    # Accounts show a negative amount in brackets. A bare (3) is more likely an option.
    if (held := _ACCOUNTING.fullmatch(text)) and not (held[1] + held[2]).isdigit() and is_number(held[2]):
        text = f"-{held[2].strip()}"
    text = next(iter(sentences(text)), "") if re.search(r"\d[^.]*[.!?] [A-Z]", text[:200]) else text
    start = 0
    while sum_ := _COMES_TO.match(text, start):  # In `9 * 2 = 18`, the answer is what the sum comes to.
        start = sum_.end()
    if not (numbers := numerals(text[start:])):
        return [text] if re.search(r"[π√∞]|\\[a-z]", text) else []
    text = text[start:]
    if not _LEAD.fullmatch(text, 0, numbers[0].start):
        return _in_sentence(_ASIDE.split(text)[0]) or ([] if "because" in text else _in_sentence(text))
    if len(numbers) > 1 and _LISTED.fullmatch(text, numbers[0].end, numbers[1].start):
        return [text]
    return _chosen(text, numbers, 0)


def _in_prose(text: str) -> list[Reading]:
    """The number that stands above its explanation, or else that of the last line that has one."""
    if explained := _EXPLAINED.match(text):
        return _in_statement(explained[1])
    lines = text.strip().splitlines()
    if len(lines) == 1 and len(text) < 30 and not re.search(r"[A-Za-z]{2}|:", re.sub(r"\\[a-z]+", "", text)):
        return _in_statement(text)
    found = (_in_sentence(without_markup(line[-LONGEST:])) for line in reversed(lines))
    return next(filter(None, found), list[Reading]())


def is_number(text: str) -> bool:
    """Whether a text is one number and nothing else, give or take a currency sign."""
    text = without_markup(text).strip(" $€£¥₹")
    return len(found := numerals(text)) == 1 and (found[0].start, found[0].end) == (0, len(text))


def expected_number(expected: Any, after: str | None = None) -> Numeral | None:
    """The one number that an `expected` holds: alone, with its unit, or as the marked answer of a worked solution."""
    text = as_text(expected)
    if text.isascii() and text.isdigit():
        return Numeral(Decimal(text), False)
    if not isinstance(expected, str | int | float):
        return None
    marked = after_marker(text, after) if after else None
    text = first_statement(marked) if marked else marked_answer(text) or text
    if re.search(r"^\(\d+\)$|\d[-!]$", text.strip()):
        return None
    match _in_statement(text):
        case [Numeral() as number] if len(numerals(without_markup(text))) < 2:
            return number
        case _:
            return None


class Number(TextSettings):
    type: Literal["number"] = "number"
    after: str | None = None
    """Declared again because, unlike in the other graders, it is part of the fingerprint even when it is not set."""
    tolerance: NonNegativeFloat = 0
    relative_tolerance: NonNegativeFloat = 0


class NumberGrader(TextGrader):
    def __init__(self, settings: Number, eval: Eval) -> None:
        where = f"The number after `{settings.after}`" if settings.after else "The output's final number"
        slack = [(settings.tolerance, ""), (settings.relative_tolerance * 100, "%")]
        within = " or ".join(f"{amount:g}{unit}" for amount, unit in slack if amount)
        super().__init__(settings, f"{where} must {f'be within {within} of' if within else 'equal'} the expected one.")
        self._tolerance = Decimal(str(settings.tolerance))
        self._relative = Decimal(str(settings.relative_tolerance))
        needs = (
            "one number as its `expected`, with a space after any letters before it (the `math` grader compares "
            "expressions, tuples and intervals, and `exact` compares times, dates and other text)"
        )
        settings.require_readable(eval.cases, self._wanted, needs)
        self._require_one_notation(eval.cases)

    def _require_one_notation(self, cases: Sequence[Case]) -> None:
        """Refuse `1,250` and `1.250`, which are ambiguous once another case has a decimal comma, as in `2,5`."""
        texts = {case.id: [one for one in self.expected(case) if isinstance(one, str)] for case in cases}
        numbers = (self._wanted(text) for some in texts.values() for text in some if "," in text)
        if example := next((number for number in numbers if number and number.decimal_comma), None):
            unclear = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")
            needs = f"a number that cannot be misread: another case writes {example} with a decimal comma, so write "
            needs += "1,250 and 1.250 as 1250 or as 1,2500"
            require(cases, lambda case: not any(map(unclear.fullmatch, texts[case.id])), "number", needs)

    def _wanted(self, expected: Any) -> Numeral | None:
        return expected_number(expected, self.after)

    def _close(self, got: Numeral, wanted: Numeral) -> bool:
        values = [got.value]
        if got.percent != wanted.percent:
            values.append(got.value / 100 if got.percent else got.value * 100)
        slack = max(self._tolerance, self._relative * abs(wanted.value))
        return any(abs(value - wanted.value) <= slack for value in values)

    def compare(self, text: str, expected: list[Any]) -> Grade:
        wanted = [number for one in expected if (number := self._wanted(one))]
        shown = " or ".join(map(str, wanted))
        whole = not (self.after or self.field)
        match find_answer(text, _in_statement, _in_prose) if whole else _in_statement(first_statement(text)):
            case [Numeral() as got] if (boxed(text) or "").endswith(f"{got}!"):
                return Grade(0, f"Expected {shown}, got the factorial of {got}.")
            case [Numeral() as got] if any(self._close(got, one) for one in wanted):
                return Grade(1, f"Got {got}, as expected.", str(got))
            case [Numeral() as got]:
                return Grade(0, f"Expected {shown}, got {got}.", str(got))
            case [other]:
                return Grade(0, f"Expected {shown}, got {quoted(other)}, which is not one number.")
            case []:
                where = f" after {quoted(self.after)}" if self.after else " as its answer"
                return no_answer(f"expected {shown}, but the output gives no number{where}.")
            case several:
                return Grade(0, f"Expected {shown} alone, but got {' or '.join(map(str, several))}.")

    def ideal(self, case: Case) -> Answer | None:
        number = self._wanted(self.expected(case)[0])
        return number and self.answer_of(f"{number.value:f}" + "%" * number.percent)
