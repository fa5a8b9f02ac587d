"""The commands that a user types in a review, read so that every value arrives as it was meant."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from evalclimb.core.errors import BadInput
from evalclimb.core.text import clean, shorten

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
_BARE = r"""(?:\\["'\\; ]|[^\s;])"""
_WORD = re.compile(rf"""(?s)({_QUOTED}*+)(?!["'])({_BARE}*)""")
_NEXT = re.compile(r"[\S\n]")
_MEANT_AS_JSON = re.compile(r'\{\s*"|\[\s*["{]')


class Word(str):
    """One word of a command, without its quotes."""

    kind: Literal["bare", "quoted", "json"]
    typed: str
    """With its quotes, and the spaces before it."""

    def __new__(cls, text: str, kind: Literal["bare", "quoted", "json"], typed: str) -> Self:
        word = super().__new__(cls, text)
        word.kind, word.typed = kind, typed
        return word


Command = list[Word]
"""A verb, and the words after it."""


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _json_end(line: str, start: int) -> int | None:
    """Where the JSON value that starts here ends, if one does, and can be saved."""
    try:
        value, end = _JSON.raw_decode(line, start)
    except (ValueError, RecursionError):
        return None
    whole = clean(saved := json.dumps(value, ensure_ascii=False)) == saved
    return end if whole and line[end : end + 1].strip() in ("", ";") else None


def _not_json(text: str) -> BadInput:
    advice = 'That value is not valid JSON. Mend it, or give it as text, as in: expect 3 := "{ text"'
    return BadInput(advice, f"  {shorten(text, 200)}")


def json_word(text: str) -> Word:
    """One whole JSON value as a word, so that nothing in it can be read as a further command."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"This is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}.") from None
    except (ValueError, RecursionError):
        pass  # It is refused below.
    if _json_end(text := text.strip(), 0) != len(text):
        raise BadInput("This cannot be saved: it is nested too deeply, or has an infinite number or half a character.")
    return Word(text, "json", f" {text}")


def _word(line: str, at: int, start: int) -> Word:
    """The word at `start`. The spaces before it begin at `at`."""
    marked = line.startswith(":=", start)
    start = len(line) - len(line[start + 2 :].lstrip()) if marked else start
    if (marked or line[start] in "{[") and (end := _json_end(line, start)):
        return Word(line[start:end], "json", line[at:end])
    if marked or _MEANT_AS_JSON.match(line, start):
        raise _not_json(line[start:])
    if not (found := _WORD.match(line, start)):
        raise BadInput('A quote is not closed. Put text in double quotes, as in: add "it\'s late"')
    parts = re.findall(f"(?s){_QUOTED}", found[1])
    inside = "".join(part[1:-1] if part[0] == "'" else re.sub(r'\\(["\\])', r"\1", part[1:-1]) for part in parts)
    after = re.sub(r"""\\(["'\\; ])""", r"\1", found[2])
    return Word(inside + after, "quoted" if parts else "bare", line[at : found.end()])


def commands(line: str) -> list[Command]:
    """`drop 3; add "a; b"` as lists of words. A quote opens only at the start of a word, so `it's` needs none."""
    at = 0
    found: list[Command] = [[]]
    while first := _NEXT.search(line, at):
        if first[0] in ";\n":
            found.append([])
            at = first.end()
        else:
            found[-1].append(word := _word(line, at, first.start()))
            at += len(word.typed)
    return [words for words in found if words]


def as_typed(words: Sequence[Word]) -> str:
    return "".join(word.typed for word in words).strip()


def text_of(words: Sequence[Word]) -> str:
    """Words in quotes, without them. Any other words as they were typed, with their spaces and quotes."""
    if len(words) == 1 and words[0].kind == "json" and words[0][0] == '"':
        return json.loads(words[0])
    return " ".join(words) if len(words) == 1 or all(word.kind == "quoted" for word in words) else as_typed(words)


def value_of(words: Sequence[Word], old: Any = None) -> Any:
    """The JSON value or the text that the words give. What replaces an object, a list or a number may stay one."""
    if len(words) == 1 and words[0].kind == "json":
        return json.loads(words[0])
    text = text_of(words)
    is_json = _json_end(text.strip(), 0) == len(text.strip())
    if isinstance(old, dict | list) and text.lstrip().startswith(("{", "[")):
        if not is_json:
            raise _not_json(text)
        return json.loads(text)
    if isinstance(old, int | float) and is_json and words[0].kind == "bare" and text != "null":
        return value if json.dumps(value := json.loads(text)) == text else text
    return text


def numbers(words: Sequence[str], count: int) -> list[int]:
    """`3 5-9` as positions from 0."""
    positions: list[int] = []
    for word in " ".join(words).replace(",", " ").split():
        found = re.fullmatch(r"#?(\d{1,9})(?:-(\d{1,9}))?", word)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= count:
            raise BadInput(f"That is not the number of a case. They run from 1 to {count}.", f"You gave `{word}`.")
        positions += range(int(found[1]) - 1, int(found[2] or found[1]))
    return positions


def unknown(words: Sequence[Word], known: str) -> BadInput:
    return BadInput("That is not a command:", f"  {shorten(as_typed(words), 200)}\nThese are:\n{known}")
