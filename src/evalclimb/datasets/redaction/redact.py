"""Replaces personal data and secrets with placeholders such as `[EMAIL_1]`, and never changes what the right answer is.

Placeholders are numbered in order of appearance. A hash would be as consistent, but a phone number can be found again
from its hash by trying them all.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, cast

from pydantic import BaseModel

from evalclimb.core.json_values import structured
from evalclimb.core.text import as_text
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.redaction.personal import PLACEHOLDER, PrivateKind, digits_of, find_private, is_word
from evalclimb.datasets.redaction.stand_ins import digits_for, email_for, spelled_like

_SHORT = 60
"""A plain answer that is longer than this is prose, such as a reply that someone sent."""
_NUMBERS = (re.compile(r"(?<![\w.,])\+?\(?\d(?:[ .()-]{0,2}\d){2,24}(?!\w|[.,]\d)"), re.compile(r"(?<![\w.,])\d{3,}\b"))
_TOKENS = re.compile(r"""[^\s"'`=:(]{7,200}[^\s"'`.,;:?)]""")
_ASKS_OF_A_VALUE = re.compile(r"(?i)\b(?:domains?|country|area code|brand|issuer|(?:in)?valid|validate)\b")
_REDACTED = ("input", "files", "expected", "suggested", "called", "source", "why_hard", "group", "id", "tags")


class Replacement(BaseModel, frozen=True):
    """What the review shows of one private value. The value cannot be worked out from it."""

    kind: PrivateKind
    was: str
    """The value's form, with all but two or three of its letters and digits hidden."""
    now: str
    kept: bool = False
    """It was left as it is, since it is the right answer to a case whose input does not hold it."""


@dataclass(eq=False)
class _Value:
    """One private value, however it is written."""

    kind: PrivateKind
    text: str
    digits: str
    """The value's digits without leading zeros, if it is a number."""
    number: int = 0
    quoted: set[str] | None = None
    """Set if it needs a stand-in: the words of right answers that only this value could have given."""


@dataclass
class _Scope:
    """What holds within one case."""

    own: dict[_Value, set[str]] = field(default_factory=dict[_Value, set[str]])
    """The values in its input, with their spellings."""
    spared: set[_Value] = field(default_factory=set[_Value])


def _mapped(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """A JSON value with `change` applied to each text and whole number, and to its key. Files are passed over."""
    if isinstance(value, dict):
        fields = cast("dict[str, Any]", value)
        if fields.get("type") == "base64":
            return fields
        return {change(name, ""): _mapped(item, change, name) for name, item in fields.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, change, key) for item in cast("Sequence[Any]", value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, str):
        if (held := structured(value)) is value:
            return change(value, key)
        # JSON that is held as text stays valid, and its escapes hide nothing.
        return value if (new := _mapped(held, change, key)) == held else json.dumps(new, ensure_ascii=value.isascii())
    if type(value) is not int:
        return value
    return int(text) if (text := change(str(value), key)).removeprefix("-").isdecimal() else text


def _texts(value: Any) -> list[tuple[str, str]]:
    """Each text of a JSON value, with its key."""
    found: list[tuple[str, str]] = []
    _mapped(value, lambda text, key: found.append((text, key)) or text)
    return found


def private_values(value: Any) -> list[str]:
    """Each private value in a JSON value."""
    return [text[start:end] for text, key in _texts(value) for start, end, _ in find_private(text, key)]


def _checked(one: Candidate) -> list[tuple[str, str]]:
    """The texts of a case's answer that an output is held to. That is all of them, but for prose."""
    answer = structured(one.suggested if one.expected is None else one.expected)
    strict = one.expected is not None and (one.exact or not isinstance(answer, str))
    return [(text, key) for text, key in _texts(answer) if strict or len(text) <= _SHORT]


def _without_values(one: Candidate, scope: _Scope) -> str:
    """All that a case gives the app, in lower case and less its private values."""
    rest = "\n".join(text for text, _ in _texts([one.input, one.files])).casefold()
    for spelling in sorted(set[str]().union(*scope.own.values()), key=len, reverse=True):
        rest = rest.replace(spelling.casefold(), " ")
    return rest


def _masked(kind: PrivateKind, text: str) -> str:
    hidden = re.sub(r"[^\W_]", "•", text)
    if kind == "SECRET":
        return f"{len(text)} characters"
    if kind == "EMAIL":
        return text[0] + hidden[1 : text.rindex(".")] + text[text.rindex(".") :]
    return hidden[:-2] + text[-2:]


class Redactor:
    """One value gets one placeholder, wherever and however it is written."""

    def __init__(self, earlier: str = "") -> None:
        """`earlier` is text whose placeholders are taken."""
        self.counts = Counter[str]()
        self.replacements: dict[str, Replacement] = {}
        self.dependent = 0
        """How many cases have an answer that depends on a private value, and does not repeat it."""
        self._values = defaultdict[str, list[_Value]](list)
        self._labels: set[str] = set()
        self._last = Counter[str]()
        for kind, number in PLACEHOLDER.findall(earlier):
            self._last[kind] = max(self._last[kind], int(number))

    def text(self, text: str) -> str:
        return text if text.casefold() in self._labels else self._redacted(_Scope(), text, "")

    def cases(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The cases without private values, each with an answer that is still right for its input.

        A value that the answer takes from the input gets a made-up stand-in of the same form, in both, and so does
        one that the answer depends on. One that the answer holds and the input does not is left, as no app could answer
        with its placeholder.
        """
        scopes = [_Scope() for _ in candidates]
        for one, scope in zip(candidates, scopes, strict=True):
            for text, key in _texts([one.input, one.files]):
                for start, end, value in self._found(scope, text, key):
                    scope.own.setdefault(value, set()).add(text[start:end])
        answers = defaultdict[str, set[str]](set)
        for one, scope in zip(candidates, scopes, strict=True):
            if scope.own and one.expected is not None and (_checked(one) or not isinstance(one.expected, str)):
                answers[_without_values(one, scope)].add(as_text(one.expected).strip().casefold())
        for one, scope in zip(candidates, scopes, strict=True):
            # Where only the values differ between two inputs, they are why the answers differ.
            alike = answers.get(_without_values(one, scope), ()) if scope.own and one.expected is not None else ()
            asked = bool(alike) and bool(_ASKS_OF_A_VALUE.search(one.text))
            self._read_answer(one, scope, depends=len(alike) > 1 or asked)
        # What several expected replies give out, and no input of theirs holds, is the app's own address or number.
        given = [self._given_out(one, scope) for one, scope in zip(candidates, scopes, strict=True)]
        uses = Counter(value for values in given for value in values)
        for values, scope in zip(given, scopes, strict=True):
            scope.spared |= {value for value in values if uses[value] > 1}
        return [self._case(one, scope) for one, scope in zip(candidates, scopes, strict=True)]

    def _given_out(self, one: Candidate, scope: _Scope) -> set[_Value]:
        found = (value for text, key in _texts(one.expected) for _, _, value in self._found(scope, text, key))
        return {value for value in found if value.kind in ("EMAIL", "PHONE") and value not in scope.own}

    def _read_answer(self, one: Candidate, scope: _Scope, depends: bool) -> None:
        """Note what the answer takes from the input, and what it brings itself."""
        asked, rest = _without_values(one, _Scope()), _without_values(one, scope)
        taken, quoted = set[_Value](), set[str]()
        for text, key in _checked(one):
            text = text.replace("\\", "") if scope.own else text  # A regular expression escapes the value.
            found = self._found(scope, text, key)
            own = {value for _, _, value in found if value in scope.own}
            for start, end, value in found:
                # A model's sentence is nobody's word on what is right, and may repeat what a tool told it.
                stated = one.expected is not None or end - start == len(text.strip())
                if stated and value in own:
                    taken.add(value)
                elif stated and not (value.kind == "SECRET" and end - start >= 16):
                    scope.spared.add(value)
            if not own:
                quoted |= set(re.findall(r"\d{3,}|[^\W\d][\w.-]+\w", text.casefold()))
                if text.casefold() not in asked and scope.spared >= {value for _, _, value in found}:
                    self._labels.add(text.casefold())
        quoted = {word for word in quoted if scope.own and not re.search(rf"(?<!\w){re.escape(word)}(?!\w)", rest)}
        taken |= {value for value in scope.own if any(word in (value.digits or value.text) for word in quoted)}
        if depends and not taken:
            taken = {value for value in scope.own if value.kind != "SECRET"}
            quoted |= {re.split("@|%40", value.text)[-1] for value in taken if value.kind == "EMAIL"}
            self.dependent += bool(taken)
        for value in scope.own:  # With placeholders for the others of its kind, the right one would stand out.
            if any(value.kind == other.kind for other in taken):
                value.quoted = (value.quoted or set()) | quoted

    def _case(self, one: Candidate, scope: _Scope) -> Candidate:
        labels = {text.casefold() for text, _ in _checked(one)} & self._labels
        scope.spared |= {value for value, spellings in scope.own.items() if labels & set(map(str.casefold, spellings))}
        new = replace(one, **{name: _mapped(getattr(one, name), partial(self._redacted, scope)) for name in _REDACTED})
        # Only a key can be in such an answer, not in the input, and still be replaced. No app can give that answer.
        held = {value for text, key in _checked(one) for _, _, value in self._found(scope, text, key)}
        new.dropped |= one.expected is not None and bool(held - scope.own.keys() - scope.spared)
        return new

    def _found(self, scope: _Scope, text: str, key: str) -> list[tuple[int, int, _Value]]:
        found = find_private(text, key, self._seen_before(scope, text))
        return [(start, end, self._value(text[start:end], kind)) for start, end, kind in found]

    def _seen_before(self, scope: _Scope, text: str) -> Iterator[tuple[int, int]]:
        """Where values stand that were given away elsewhere. A short one counts only within its own case."""
        for pattern in (*_NUMBERS, _TOKENS) if self._values else ():
            for match in pattern.finditer(text):
                if (value := self._known(match[0])) and (value in scope.own or _is_rare(value)):
                    yield match.span()
        for value, spellings in scope.own.items():
            for spelling in spellings if value.kind != "EMAIL" and not value.digits else ():
                yield from (one.span() for one in re.finditer(rf"(?<!\w){re.escape(spelling)}(?!\w)", text))

    def _known(self, text: str) -> _Value | None:
        """The value that this text spells, if it was seen. A number may differ by a prefix, as of a country."""
        key, digits = _key(text)
        same = (v for v in self._values.get(key, ()) if v.digits.endswith(digits) or digits.endswith(v.digits))
        return next(same, None)

    def _value(self, text: str, kind: PrivateKind | None) -> _Value:
        if not (value := self._known(text)):
            assert kind
            key, digits = _key(text)
            self._values[key].append(value := _Value(kind, text.casefold() if kind == "EMAIL" else text, digits))
        return value

    def _redacted(self, scope: _Scope, text: str, key: str) -> str:
        parts, at = list[str](), 0
        for start, end, value in self._found(scope, text, key):
            spelling, kept = text[start:end], value in scope.spared
            now = spelling if kept else self._substitute(value, spelling)
            self.replacements.setdefault(
                now, Replacement(kind=value.kind, was=_masked(value.kind, spelling), now=now, kept=kept)
            )
            parts += text[at:start], now
            at = end
        text = "".join(parts) + text[at:]
        for value, spellings in scope.own.items() if "\\" in text else ():  # As a regular expression spells it.
            for spelling in spellings if value not in scope.spared else ():
                for escaped in {re.escape(spelling), re.sub(r"[.+()]", r"\\\g<0>", spelling)} - {spelling}:
                    text = text.replace(escaped, re.escape(self._substitute(value, spelling)))
        return text

    def _substitute(self, value: _Value, spelling: str) -> str:
        if not value.number:
            self.counts[value.kind] += 1
            numbers = count(self._last[value.kind] + 1)
            # A stand-in must not happen to be someone's real value.
            value.number = next(n for n in numbers if not self._known(_stand_in(value, value.text, n) or ""))
            self._last[value.kind] = value.number
        return _stand_in(value, spelling, value.number) or f"[{value.kind}_{value.number}]"


def _key(text: str) -> tuple[str, str]:
    """What all spellings of a value share, and its digits if it is a number."""
    if re.fullmatch(r"(?:[A-Z]{1,4}-?)?[\d +().-]+|[A-Z]{2}\d\d[A-Z\d ]{11,}", text):
        digits = digits_of(text).lstrip("0")
        if len(digits) >= 3:
            return digits[-7:], digits
    return (text.casefold().replace("%40", "@") if re.search("@|%40", text) else text), ""


def _is_rare(value: _Value) -> bool:
    """Whether another case could not hold the same by chance."""
    return len(value.digits) >= 8 if value.digits else len(value.text) >= 8 and not is_word(value.text)


def _stand_in(value: _Value, spelling: str, number: int) -> str | None:
    if (quoted := value.quoted) is None:
        return None
    if value.kind == "EMAIL":
        return email_for(spelling, number, quoted)
    return spelled_like(spelling, digits_for(value.digits, value.kind, number, quoted)) if value.digits else None
