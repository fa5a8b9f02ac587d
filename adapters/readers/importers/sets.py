"""Sets of cases made for promptfoo and Inspect. Nothing in them is ever run."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ....core.candidates import Candidate, Skipped
from ....core.records import Json
from ....core.text import as_text
from ..cases import parse_tags
from .messages import dig, fields, items
from .traces import Found

_ANSWERS = ("equals", "contains", "icontains", "starts-with", "similar", "factuality", "contains-all", "icontains-all")
_ASSERTION = re.compile(
    r"(?s)((?:not-)?(?:i?contains|is|model-graded|llm|context|answer|starts|rouge|perplexity)(?:-[a-z]+){0,2}"
    r"|(?:not-)?(?:equals|regex|similar|factuality|javascript|python|ruby|fn|eval|grade|webhook|cost|latency|levenshtein"
    r"|bleu|classifier|moderation|file))(?:\([\d.]+\))?(?::\s*(.*))?"
)


def promptfoo(data: Json, source: str) -> Found:
    if "tests" in data and data.keys() <= {"tests", "defaultTest"} | _CONFIG:
        shared = fields(data.get("defaultTest"))
        tests = [fields(test) for test in items(data["tests"]) if not isinstance(test, str)]
        return [one for n, test in enumerate(tests, 1) for one in _test(test, shared, f"{source} test {n}")]
    if "vars" in data:
        return list(_test(data, {}, source))
    if not any(name.startswith("__expected") for name in data):
        return None
    checks = [_cell(as_text(cell)) for name, cell in data.items() if name.startswith("__expected") and cell is not None]
    notes = {name[11:].removesuffix("[]"): cell for name, cell in data.items() if name.startswith("__metadata:")}
    variables = {name: cell for name, cell in data.items() if not name.startswith("__")}
    return list(_test({"vars": variables, "assert": checks, "metadata": notes}, {}, source))


_CONFIG = {"description", "prompts", "providers", "targets", "env", "outputPath", "sharing", "evaluateOptions", "tags"}


def linked_tests(data: Json, folder: Path) -> list[Path]:
    """The files that a promptfoo config keeps its tests in."""
    tests = data.get("tests") if data.keys() & {"prompts", "providers"} else None
    names = [name for name in ([tests] if isinstance(tests, str) else items(tests)) if isinstance(name, str)]
    return [folder / name.removeprefix("file://") for name in names]


def _cell(text: str) -> Json:
    found = _ASSERTION.fullmatch(text.strip())
    if not found or (found[2] is None and "-" not in found[1]):
        return {"type": "equals", "value": text}
    return {"type": found[1], "value": (found[2] or "").split(",") if found[1].endswith("-all") else found[2]}


def _test(test: Json, shared: Json, source: str) -> Iterator[Candidate | Skipped]:
    variables = fields(shared.get("vars")) | fields(test.get("vars"))
    if any(as_text(value).startswith(("file://", "package:")) for value in variables.values()):
        yield Skipped("with a variable from a file or from code, which is unsupported", source)
        return
    if not any(value not in (None, "") for value in variables.values()):
        yield Skipped("with no variables", source)
        return
    expected: Any = None
    for check in map(fields, [*items(test.get("assert")), *items(shared.get("assert"))]):
        kind, value = str(check.get("type")), check.get("value")
        if kind not in _ANSWERS or as_text(value).startswith("file://"):
            yield Skipped(f"of the unsupported type `{kind[:40]}`, never run", source, "assertion")
        elif expected is None:
            expected = value
        else:
            yield Skipped("after the first of a test", source, "assertion")
    only = next(iter(variables.values()))
    given = only if len(variables) == 1 and isinstance(only, str) else variables
    yield Candidate(given, expected=expected, tags=_tags(test.get("metadata")), source=source)


def _tags(metadata: Any) -> tuple[str, ...]:
    notes = fields(metadata)
    names = ("tags", "tag", "category", "topic", "subject", "type", "difficulty")
    return tuple(dict.fromkeys(tag for name in names for tag in parse_tags(notes.get(name))))


def inspect(data: Json, source: str) -> Found:
    if "input" not in data or "target" not in data:
        return None
    given, target = data["input"], data["target"]
    if not given:
        return [Skipped("with no input", source)]
    if data.get("sandbox") or data.get("setup") or data.get("files"):
        return [Skipped("with a sandbox, files or a setup script, which is unsupported", source)]
    if choices := items(data.get("choices")):
        options = "\n".join(f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))
        question = given if isinstance(given, str) else dig(given, -1, "content")
        text = f"{as_text(question)}\n\n{options}"
        given = text if isinstance(given, str) else [*items(given)[:-1], {"role": "user", "content": text}]
    target = items(target)[0] if not isinstance(target, str) and len(items(target)) == 1 else target
    name = None if data.get("id") is None else as_text(data["id"])
    given = given if isinstance(given, str) else items(given) or fields(given) or as_text(given)
    return [
        Candidate(
            given, expected=None if target == "" else target, tags=_tags(data.get("metadata")), source=source, id=name
        )
    ]
