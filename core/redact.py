"""Replaces personal data and secrets with placeholders such as `[EMAIL_1]`.

Placeholders are numbered in order of appearance. A hash would be as consistent, but a phone number can be found again
from its hash by trying them all.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

NOT_CAUGHT = (
    "names, street addresses, dates of birth, IP addresses, health or money matters told in words, "
    "short order or customer numbers, and secrets with no known prefix or label"
)

_PLACEHOLDER = re.compile(r"\[(EMAIL|PHONE|CARD|ACCOUNT|NUMBER|SECRET)_(\d{1,9})\]")
_SECRET_NAME = r"pass(?:word|wd|code|phrase)|pwd|secret(?:[ _-]?(?:access[ _-]?)?key)?|api[ _-]?key|token|pin|cvv|cvc"
_ACCOUNT_NAME = r"account|acct|a/c|iban|routing|sort[ _]code|ssn|passport"
_PHONE_NAME = r"phone|mobile|cell|tel|fax|whatsapp"
_LINK = r"""(?:[ _-]?(?:number|num|no|nr|id)\b)?\.?(?:\s{1,3}(?:is|was|me|us|at|on)\b){0,2}[\s:=#"']{0,6}"""
_START, _END = r"(?<![\w+])(?<!\d[.,-])", r"(?![.,-]?\d)"


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_card(text: str) -> bool:
    digits = [int(digit) for digit in reversed(_digits(text))]
    return 13 <= len(digits) <= 19 and sum(sum(divmod(d * (1 + i % 2), 10)) for i, d in enumerate(digits)) % 10 == 0


def _is_iban(text: str) -> bool:
    return len(_digits(text)) >= 10


def _is_long(text: str) -> bool:
    return len(_digits(text)) >= 6 and not re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4}", text)


def _is_phone(text: str) -> bool:
    return 9 <= len(_digits(text)) <= 15 and not re.match(r"\d\d[ .-]\d\d[ .-](19|20)\d\d\b", text)


def _looks_random(text: str) -> bool:
    """Tells `my password is hunter2` from `my password is wrong`."""
    return not re.fullmatch(r"[^\W\d_]+(?:['’-][^\W\d_]+)*", text)


# Each pattern's group is what goes. Earlier rules win. All repeats are bounded or start at a word's edge, so that
# time stays linear in the text.
_RULES: list[tuple[str, re.Pattern[str], Callable[[str], bool] | None]] = [
    (kind, re.compile(pattern), test)
    for kind, pattern, test in [
        ("SECRET", r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,30}PRIVATE KEY-----)?)", None),
        (
            "SECRET",
            r"(?<![\w-])((?:[spr]k[-_](?=[\w-]{0,60}[\dA-Z])|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|whsec_|AIza)"
            r"[\w-]{16,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
            None,
        ),
        ("SECRET", r"(?i)\b(?:bearer|basic) ([\w.~+/-]{16,}=*)", _looks_random),
        ("SECRET", r"://[^\s:/@]{0,100}:([^\s/@]{1,200})@", None),
        ("SECRET", rf"""(?i)(?:{_SECRET_NAME})["']?\s?[:=]\s?["']([^"'\n]{{3,200}})["']""", None),
        ("SECRET", r"(?i)(?:password|passwd|pwd|api_key|secret)=([^\s\"'&,;]{3,200})", None),
        ("SECRET", r"(?i)\bpass(?:word|code): ?(\w{4,200})[.,]?(?=\n|$)", None),
        (
            "SECRET",
            rf"""(?i)(?<![a-z])(?:{_SECRET_NAME})(?: is:?| was|\s?[:=])\s?["']?([^\s"']{{2,200}}[^\s"'.,;:?)])""",
            _looks_random,
        ),
        ("EMAIL", r"(?<![\w.%+-])(\w[\w.%+'-]{0,80}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){0,6}\.[^\W\d_]{2,24})", None),
        ("ACCOUNT", r"\b([A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?)\b", _is_iban),
        ("CARD", rf"{_START}(\d{{4}}[ -]\d{{4}}[ -]\d{{4}}[ -]\d{{4}}|3\d{{3}}[ -]\d{{6}}[ -]\d{{4,5}})(?!\d)", None),
        ("CARD", rf"{_START}([2-6]\d{{12,18}}|[2-6]\d{{3}}(?:[ .-]\d{{3,4}}){{3}})(?!\d)", _is_card),
        ("ACCOUNT", rf"(?i)(?<![a-z])(?:{_ACCOUNT_NAME}){_LINK}((?:[a-z]{{1,4}}-?)?\d(?:[ -]?\d){{5,24}})", _is_long),
        ("ACCOUNT", rf"{_START}(\d{{3}}-\d\d-\d{{4}}){_END}", None),
        ("PHONE", r"(?<![\w+])(\+\d(?:[ .()-]{0,2}\d){7,14})(?!\d)", None),
        ("PHONE", rf"{_START}((?:1[ .-]?)?(?:\(\d{{3}}\) ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}){_END}", None),
        ("PHONE", rf"{_START}(\(?0\d{{1,4}}\)?(?:[ .-]\d{{2,8}}){{1,4}}){_END}", _is_phone),
        (
            "PHONE",
            rf"(?i)(?<![a-z])(?:{_PHONE_NAME}|call|text){_LINK}(\(?\d(?:[ .()-]{{0,2}}\d){{6,14}})(?!\d)",
            _is_long,
        ),
        ("NUMBER", r"(?<!\d)(?<!\d\.)(\d{10,})", None),
    ]
]
_KEYS = [
    (kind, re.compile(rf"(?i)(?:.*[ _-])?(?:{names})(?:[ _-]?(?:number|no|id))?"))
    for kind, names in (("SECRET", _SECRET_NAME), ("ACCOUNT", _ACCOUNT_NAME), ("PHONE", _PHONE_NAME))
]


class Redactor:
    """One value gets one placeholder, wherever and however it is written."""

    def __init__(self, earlier: str = "") -> None:
        """`earlier` is text whose placeholders are taken."""
        self.counts = Counter[str]()
        self._names: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._known: re.Pattern[str] | None = None
        self._last = Counter[str]()
        for kind, number in _PLACEHOLDER.findall(earlier):
            self._last[kind] = max(self._last[kind], int(number))

    def text(self, text: str) -> str:
        for kind, pattern, test in _RULES:

            def replace(found: re.Match[str], kind: str = kind, test: Callable[[str], bool] | None = test) -> str:
                if _PLACEHOLDER.search(found[1]) or (test and not test(found[1])):
                    return found[0]
                before, after = found.string[found.start() : found.start(1)], found.string[found.end(1) : found.end()]
                return before + self._name(kind, found[1]) + after

            text = pattern.sub(replace, text)
        return self._known.sub(lambda found: self._spellings[found[0]], text) if self._known else text

    def value(self, value: Any, key: str = "") -> Any:
        """Any JSON value. In an object, a key such as `password` gives its value away."""
        if isinstance(value, dict):
            return {self.text(name): self.value(item, name) for name, item in cast("dict[str, Any]", value).items()}
        if isinstance(value, list):
            return [self.value(item, key) for item in cast("list[Any]", value)]
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        text = str(value)
        for kind, pattern in _KEYS if 0 < len(key) < 60 and text and not _PLACEHOLDER.fullmatch(text) else ():
            if pattern.fullmatch(key) and (kind == "SECRET" or (len(text) < 40 and _is_long(text))):
                return self._name(kind, text)
        return value if (redacted := self.text(text)) == text else redacted

    def _name(self, kind: str, text: str) -> str:
        if kind == "EMAIL":
            same = text.casefold().replace("%40", "@")
        else:
            same = text if kind == "SECRET" else re.sub(r"^1(?=\d{10}$)", "", re.sub(r"\W", "", text).upper())
        if same not in self._names:
            self.counts[kind] += 1
            self._last[kind] += 1
            self._names[same] = f"[{kind}_{self._last[kind]}]"
        if len(text) >= 5 and _looks_random(text):
            self._spellings[text] = self._names[same]
        return self._names[same]

    def sweep(self) -> None:
        """From now on, a value that its label gave away is also replaced where it stands bare, as in an answer."""
        if self._spellings:
            known = "|".join(map(re.escape, sorted(self._spellings, key=len, reverse=True)))
            self._known = re.compile(rf"(?<!\w)(?:{known})(?!\w)")


def unnumbered(text: str) -> str:
    """Two texts that differ only in whose details they held become equal."""
    return _PLACEHOLDER.sub(r"[\1]", text)
