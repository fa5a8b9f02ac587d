"""Finding the answer that an output declares: in a JSON field, after a marker, in a box, or in its last statement."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

from evalclimb.core.json_values import json_objects, pick
from evalclimb.core.text import as_text

T = TypeVar("T")

LETTER = r"[^\W\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af]"
"""A word character of a script that puts spaces around its words."""
ANSWER_KEYS = ("final_answer", "answer", "result", "total", "value")
LONGEST = 2000
"""How much of a statement is read, so that a model stuck in a loop costs no time."""

_BOX = r"\\(?:boxed|fbox)\s*\{"
_ANSWER = "answer|antwort|r[ée]ponse|respuesta|resposta|risposta|答案"
_MARKER = re.compile(
    rf"""(?=[\\<\#答ACOR"'])(?:
      (?P<box>{_BOX})
    | <(?:final_)?answer>
    | (?P<key>["'](?:final_)?answer["']\s*:\s*)(?![\s{{])
    | (?<!\S)\#\#\#\#(?=[ ]*[-−$]*[\d.,/]+[ ]*$|[^\n]{{1,40}}\s*\Z)
    | ^(?P<short>(?-i:A:))
    | (?<![a-z])(?<!check\ our\ )(?<!check\ the\ )(?<!verify\ our\ )(?<!verify\ the\ )(?:{_ANSWER})(?:\ \([^()\n]*\))?
      [*_ ]{{0,4}}(?:[:：=]|(?<=\ )[-–—](?=\ )|(?<![a-z]\ answer)$|(?<=final\ answer)$)
    | (?P<prose>(?<![a-z])(?<!this\ )(?<!that\ )(?<!your\ )(?<!other\ )(?<!wrong\ )(?<!incorrect\ )
        (?:(?:{_ANSWER})(?:\ choice|\ \([^()\n]*\)|\ (?:to|among|from|for)\ [^.:\n]{{1,60}}?)?
          | (?:(?<=correct\ )|(?<=best\ )|(?<=right\ ))(?:option|choice))
        [*_]*\ (?:is|(?:would|should|must|will)\ be|est?|é|è|ist|lautet)\b
      | 答案[是为])
    )""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_KEY_VALUE = re.compile(r"""(["'])(.*?)\1(?=\s*(?:[,}]|$))|(\[.*?\]|.*?)(?=,\s*["']|,?\s*$|\})""", re.MULTILINE)
_READ_AS_AN_ESCAPE = re.compile(r"[\f\b](?=[a-z])|\t(?=imes|ext\{|frac|heta)|\r(?=ight\W)")
_BOX_START = re.compile(_BOX)
_BRACE = re.compile(r"\\.|[{}]")
_OPENING = re.compile(r"[*_]*[ \t]*[:：]?(?:[*_]+(?=\s))?(?:\s*(?:\$\$|\\\[|```\w*)[ \t]*\r?\n)?\s*")
_CLOSING_TAG = re.compile(r"</[\w-]+>")
_JOINED = re.compile(r"(?:[\W_]|\b(?:or|and|maybe|perhaps|json|text|q?quad)\b)*", re.IGNORECASE)
_SECOND_THOUGHT = re.compile(
    r"\W*(?:or|maybe|perhaps|possibly|alternatively|otherwise|actually|correction)\b", re.IGNORECASE
)
_REMARK = re.compile(
    r"(?:also )?(?:correct|right|valid|reasonable|consistent|plausible|supported|confirmed|based|rounded|given|because"
    r"|in(?! fact))\b"
)
_OR_ELSE = re.compile(r"\bor(?: (?:else|maybe|perhaps|the))* *$", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_MOST_MARKERS = 20


@lru_cache(maxsize=1)
def _objects(text: str) -> list[tuple[dict[str, Any], tuple[int, int]]]:
    """The graders of a list each read another field of the same text."""
    return list(json_objects(text))


def in_field(text: str, path: str, show: Callable[[Any], str] = as_text) -> str | None:
    """This key of the last JSON object that has it. Objects side by side are rivals, and give `a or b`."""
    found = [(value, span) for whole, span in _objects(text) if (value := pick(whole, path)) is not None]
    if len(found) == 1:
        return _with_latex(show(found[0][0]))
    return " or ".join(_last_run(text, [(_with_latex(show(value)), span) for value, span in found])) if found else None


def _with_latex(value: str) -> str:
    r"""Restore LaTeX in a JSON string. Models write `\frac` with one backslash, which JSON reads as a form feed."""
    return _READ_AS_AN_ESCAPE.sub(lambda control: json.dumps(control[0]).strip('"'), value)


def _last_run(text: str, found: Sequence[tuple[str, tuple[int, int]]]) -> list[str]:
    """The last of these values, with those that only a comma, an `or` or the like parts from it."""
    first = len(found) - 1
    while first and _JOINED.fullmatch(text, found[first - 1][1][1], found[first][1][0]):
        first -= 1
    return list(dict.fromkeys(value for value, _ in found[first:]))


@cache
def _typed_marker(marker: str) -> re.Pattern[str]:
    start = rf"(?<!(?!_){LETTER})" if re.match(LETTER, marker) else ""
    end = rf"(?!(?![\d_]){LETTER})" if re.match(LETTER, marker[-1]) else ""
    parts = re.findall(r"\s+|:|[^\s:]+", marker)
    return re.compile(start + "[*_]*".join(r"\s+" if p.isspace() else re.escape(p) for p in parts) + end, re.I)


def after_marker(text: str, marker: str) -> str | None:
    """All that follows the last occurrence of the user's marker, in any case and with or without emphasis."""
    marker = marker.strip() or marker
    found = list(_typed_marker(marker).finditer(text))
    if not found:
        return None
    if "\\boxed" in marker:
        return boxed(text)
    rest = text[found[-1].end() :]
    if tag := re.fullmatch(r"<([\w-]+)>", marker):
        return rest.partition(f"</{tag[1]}>")[0].strip()
    return _opened(rest).strip()


def _opened(rest: str) -> str:
    """What follows a marker, without the colon and the emphasis that belong to the marker."""
    return _OPENING.sub("", rest, count=1)


def boxed(text: str) -> str | None:
    r"""What the last `\boxed{...}` holds. Boxes side by side give a list."""
    found: list[tuple[str, tuple[int, int]]] = []
    for start in list(_BOX_START.finditer(text))[-_MOST_MARKERS:]:
        depth = 1
        for brace in _BRACE.finditer(text, start.end(), start.end() + LONGEST):
            depth += (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                if inside := text[start.end() : brace.start()].strip():
                    found.append((inside, (start.start(), brace.end())))
                break
    return ", ".join(_last_run(text, found)) if found else None


def first_statement(text: str) -> str:
    """The answer in what follows a marker: its box or its first line, with a second thought on the next line."""
    line, _, rest = text[:LONGEST].strip().partition("\n")
    line, following = _CLOSING_TAG.split(line)[0].strip(), rest.lstrip().partition("\n")[0]
    line = boxed(line) or line
    return f"{line.rstrip('.')} or {following}" if _SECOND_THOUGHT.match(following) else line


def sentences(text: str) -> list[str]:
    return [one for one in _SENTENCE_END.split(text) if one.strip()]


def _marked(text: str) -> Iterator[tuple[str, bool, int]]:
    """Each marker's statement, last first, with whether it is more than a remark on an answer, and where it ends."""
    markers = list(_MARKER.finditer(text))[-_MOST_MARKERS:]
    box = boxed(text) if any(marker["box"] for marker in markers) else None
    for marker in reversed(markers):
        if marker["box"]:
            if box:
                yield box, True, marker.end()
        elif marker["key"]:  # Its object is nested, or is not valid JSON.
            if value := _KEY_VALUE.match(text, marker.end(), marker.end() + LONGEST):
                yield re.sub(r"\\\\(?=\S)", r"\\", value[2] or value[3] or ""), True, value.end()
        elif marker["short"] and re.search(r"^[B-E]:", text, re.MULTILINE):
            continue  # It heads one option of a list.
        elif not (box and marker["prose"]):  # What is said about a box does not replace it.
            said = first_statement(_opened(text[marker.end() : marker.end() + LONGEST]))
            before = text[max(0, marker.start() - 200) : marker.start()]
            if _OR_ELSE.search(before):
                said = f"{sentences(before)[-1]} {said}"
            yield said, not (marker["prose"] and _REMARK.match(said)), marker.end()


def marked_answer(text: str) -> str | None:
    """The statement after the last marker, such as `Answer:`, or in the last box."""
    return next((said for said, _, _ in _marked(text)), None)


def _ends_in_a_loop(text: str) -> bool:
    """Whether the model repeated itself until it was cut off, and so made no last statement."""
    return len(text) > 400 and text.count(text[-60:], -LONGEST) > 2


def find_answer(
    text: str, read: Callable[[str], list[T]], read_prose: Callable[[str], list[T]], keys: Sequence[str] = ANSWER_KEYS
) -> list[T]:
    """The answers that an output puts forward: one when it commits, several when it hedges, or none.

    `read` takes a statement that is declared to be the answer, and `read_prose` a text that declares none. Nothing
    that comes before a declaration can stand in for it, so `Answer: unknown` is never read from the working above it.
    """
    objects = [(whole, end) for whole, (_, end) in json_objects(text) if whole.keys() & keys] if keys else []
    if objects and marked_answer(text[objects[-1][1] :]) is None:
        key = next(key for key in keys if key in objects[-1][0])
        return read(in_field(text, key) or "")
    for said, certain, end in sorted(_marked(text), key=lambda one: not one[1]):  # A remark replaces no answer.
        if found := read(said):
            return found
        if certain:
            text = text[end:]
            break
    return [] if _ends_in_a_loop(text) else read_prose(text)
