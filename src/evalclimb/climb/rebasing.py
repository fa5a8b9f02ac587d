"""Applies a patch again, on top of another that was kept while this one was being written or raced."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from evalclimb.climb.patches import Rejected, changed_files, changed_settings, patched
from evalclimb.core.evidence import Proposal
from evalclimb.core.records import Variant

_WORDS = re.compile(r"\s+|\S+")
_MOST_WORDS = 20_000
"""Comparing texts word by word takes time that grows with the square of their length."""
_OVERLAP = "It changes the same {} as a patch that was kept meanwhile. It may be proposed again on the new version."


class _Edit(NamedTuple):
    """The parent's pieces from `start` up to `end` become `text`."""

    start: int
    end: int
    text: str


def rebased(parent: Variant, variant: Variant, onto: Variant) -> Variant:
    """The change from `parent` to `variant`, made to `onto`. Raises `Rejected` where both changed the same thing."""
    if parent.id == onto.id:
        return variant
    settings, kept = changed_settings(parent, variant), changed_settings(parent, onto)
    if clash := next((name for name, value in settings.items() if kept.get(name, value) != value), None):
        raise Rejected(_OVERLAP.format(f"setting `{clash}`"))
    files = {
        name: _merged(name, parent.files.get(name), onto.files.get(name), variant.files.get(name))
        for name in changed_files(parent, variant)
    }
    return patched(onto, Proposal(files=files, settings=settings))


def _merged(name: str, base: str | None, kept: str | None, own: str | None) -> str | None:
    if kept in (base, own):
        return own
    if base is not None and kept is not None and own is not None:
        if (text := _merge(base, kept, own, _lines)) is not None:
            return text
        # A prompt's paragraph is often one line. In code, two edits of one line are left to the proposer.
        is_prose = name.endswith((".md", ".txt")) and len(_WORDS.findall(base)) <= _MOST_WORDS
        if is_prose and (text := _merge(base, kept, own, _WORDS.findall)) is not None:
            return text
    raise Rejected(_OVERLAP.format(f"passage of {name}"))


def _lines(text: str) -> list[str]:
    """Each line, and each line's end apart from it, so that adding to a file that lacks its last one edits no line."""
    return re.findall(r"\r?\n|[^\r\n]+|\r", text)


def _merge(base: str, kept: str, own: str, cut: Callable[[str], list[str]]) -> str | None:
    """The text with the edits of both, or None if two overlap. Of two additions in one place, the kept one is first."""
    pieces = cut(base)
    edits = list(dict.fromkeys([*_edits(pieces, cut(kept)), *_edits(pieces, cut(own))]))
    edits.sort(key=lambda edit: (edit.start, edit.end))
    if any(later.start < earlier.end for earlier, later in pairwise(edits)):
        return None
    for edit in reversed(edits):
        pieces[edit.start : edit.end] = [edit.text]
    return "".join(pieces)


def _edits(old: list[str], new: list[str]) -> list[_Edit]:
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [_Edit(start, end, "".join(new[a:b])) for kind, start, end, a, b in steps if kind != "equal"]
