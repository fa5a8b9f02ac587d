"""The last checks on text that is stored, and on text that goes to Prefect, where more people can read it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from evalclimb.core.json_values import texts_in
from evalclimb.core.records import Case
from evalclimb.core.settings.service import CREDENTIAL

_SHORTEST = 12
"""Shorter text, such as a label, gives no case away."""
SHORTEST_KEY = 16
"""A shorter key is a gateway's placeholder, and may be a word that an answer has good reason to hold."""
SHORTEST_QUOTED_KEY = 8
"""An error or an environment variable has no such reason, so shorter keys are looked for there."""
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|AUTH|CREDENTIAL", re.IGNORECASE)
_ESCAPED = re.compile(r"""[\r\n"'\\]""")
"""Text is compared in the pieces between these, since quoting it in JSON or a traceback changes them."""


def values_of(names: Iterable[str], shortest: int = SHORTEST_KEY) -> list[str]:
    """The keys that these environment variables hold, longest first, since one may contain another."""
    keys = (os.environ.get(name, "").strip() for name in names)
    return sorted((key for key in keys if len(key) >= shortest), key=len, reverse=True)


def keys_in_headers(headers: Mapping[str, str]) -> list[str]:
    """The credentials that a request carries, which an error may quote."""
    sent = (value.rpartition(" ")[2] for name, value in headers.items() if CREDENTIAL.search(name))
    return [key for key in sent if len(key) >= SHORTEST_QUOTED_KEY]


def without_keys(text: str, keys: Iterable[str]) -> str:
    """The text with each key masked. A program that is not given a key can still read it from `.env`, and repeat it."""
    for key in keys:
        text = text.replace(key, "[key]")
    return text


def scrub(text: str, held_out: Iterable[Case], environment: Mapping[str, str], keys: Iterable[str]) -> str:
    """Take out the values of variables that seem secret, the providers' `keys`, and whatever quotes these cases."""
    for name, value in environment.items():
        if len(value) >= _SHORTEST and _SECRET_NAME.search(name):
            text = text.replace(value, "(secret)")
    text = without_keys(text, keys)
    starts = _starts(text)
    quoted = {piece for case in held_out for piece in _pieces(case) if piece[:_SHORTEST] in starts and piece in text}
    for piece in sorted(quoted, key=len, reverse=True):
        text = text.replace(piece, "(held-out case)")
    return text


class QuotableCases:
    """Finds the few cases that a text may quote, in a time that does not grow with the number of cases."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._by_start: dict[str, list[Case]] = {}
        for case in cases:
            for start in {piece[:_SHORTEST] for piece in _pieces(case)}:
                self._by_start.setdefault(start, []).append(case)

    def suspects(self, text: str) -> list[Case]:
        return list({id(case): case for start in _starts(text) for case in self._by_start.get(start, ())}.values())


def _starts(text: str) -> set[str]:
    return {text[n : n + _SHORTEST] for n in range(len(text) - _SHORTEST + 1)}


def _pieces(case: Case) -> Iterator[str]:
    """The texts that would give the case away."""
    for value in texts_in([case.input, dict(case.files), case.expected if _is_prose(case.expected) else None]):
        yield from (piece for piece in map(str.strip, _ESCAPED.split(value)) if len(piece) >= _SHORTEST)


def _is_prose(expected: object) -> bool:
    return isinstance(expected, str) and len(expected.split()) > 4
