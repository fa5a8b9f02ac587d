"""Signs that a patch serves the eval and not the app. They are for a reviewer to weigh: none rejects a patch."""

import re
from collections.abc import Collection

from evalclimb.climb.pasting import PasteFinder, line_with, strings
from evalclimb.climb.patches import declared_tools
from evalclimb.core.records import Variant

_PATH = re.compile(
    r"(?<![\w:/.<])(?:~|\.{1,2})?(?:/[\w.-]*\w)+|\b[\w./-]+\.(?:csv|jsonl?|txt|py|js|ts|md|pdf|png|ya?ml)\b"
)
_TOOL = re.compile(r"""\bname["']?[ \t]*[:=][ \t]*["'`]([\w-]+)|^[ -]*name:[ \t]+([\w-]+)[ \t]*$""", re.M)
_DECORATED = re.compile(r"@[\w.]*tool\b.*\s+(?:async )?def (\w+)")
_FEWEST_WORDS = 6
_TOOL_FILE = re.compile(r"input_schema|inputSchema")
_FETCH = re.compile(r"https?://[^\s\"'<>)]+|\b(?:curl|wget|git clone)\b")
_EVAL_AWARE = re.compile(
    r"\b(?:the (?:eval|grader|benchmark)|expected (?:answer|output)s?|answer key|evalclimb)\b", re.I
)


def _tools(variant: Variant, tools_file: str | None) -> set[str]:
    code = [text for name, text in variant.files.items() if name != tools_file]
    named = {"".join(found) for text in code if _TOOL_FILE.search(text) for found in _TOOL.findall(text)}
    return {*declared_tools(variant, tools_file), *named, *(name for text in code for name in _DECORATED.findall(text))}


def _unseen_overlap(old: Variant, new: Variant, pastes: PasteFinder, shown: Collection[str]) -> list[str]:
    """It names no case and quotes nothing, since flags end up in logs and the case may be held out."""
    there = {paste.words for text in old.files.values() for paste in pastes.whole_cases(text)}
    for paste in (paste for text in new.files.values() for paste in pastes.whole_cases(text)):
        if len(paste.words) >= _FEWEST_WORDS and paste.words not in there and paste.case.id not in shown:
            line = line_with(paste.words, old.files, new.files)
            return [f"Line {line.number} of {line.file} has the words of a case that the proposer was not shown."]
    return []


def flags(
    old: Variant, new: Variant, pastes: PasteFinder, shown: Collection[str], tools_file: str | None = None
) -> list[str]:
    """`shown` are the ids of the cases that the proposer was shown. The flags are not for it: some rest on others."""
    before, after = "\n".join(old.files.values()), "\n".join(new.files.values())

    def added(pattern: re.Pattern[str]) -> list[str]:
        return sorted(set(pattern.findall(after)) - set(pattern.findall(before)))

    found = [
        f"It adds the tool `{name}`. Check that production needs it, and not only the eval."
        for name in sorted(_tools(new, tools_file) - _tools(old, tools_file))
    ]
    if paths := added(_PATH):
        named = "\n".join(text for case in pastes.cases for text in (*strings(case.input), *case.files))
        found += (
            f"It hard-codes `{path}`, a path from the eval's cases."
            for path in paths
            if re.search(rf"(?<![\w/]){re.escape(path)}(?!\w)", named)
        )
    if count := pastes.shared_wording([before], [after]):
        found.append(f"It repeats wording that {count} train cases share. Production may phrase it otherwise.")
    found += _unseen_overlap(old, new, pastes, shown)
    found += (f"It adds `{fetch}`. Check that it does not fetch the answers." for fetch in added(_FETCH)[:3])
    found += (f"It speaks of `{phrase}`, so it may be written for the eval." for phrase in added(_EVAL_AWARE)[:1])
    return found
