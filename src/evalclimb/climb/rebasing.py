"""Applies a patch again, on top of another that was kept while this one was being written or raced."""

import re
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from evalclimb.climb.patches import Rejected, changed_files, changed_settings, patched
from evalclimb.core.evidence import Proposal
from evalclimb.core.records import Variant

_LINES = re.compile(r".*\n")
_SENTENCES = re.compile(r"\s*\S.*?(?:[.!?](?=\s)|(?=\r?\n))|\s+")
"""Each with the space before it, so that one which is added never runs into its neighbour."""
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
        # A prompt's paragraph is often one line. In code, two edits of one line are left to the proposer.
        for cut in (_LINES, _SENTENCES) if name.endswith((".md", ".txt")) else (_LINES,):
            # With a line's end in front, the first sentence has space before it like any other.
            if (text := _merge(*(cut.findall("\n" + _ended(one)) for one in (base, kept, own)))) is not None:
                text = text.removeprefix("\n")
                return text if kept.endswith("\n") or own.endswith("\n") else text.removesuffix("\n").removesuffix("\r")
    raise Rejected(_OVERLAP.format(f"passage of {name}"))


def _ended(text: str) -> str:
    """The text with a line's end after its last line."""
    return text if not text or text.endswith("\n") else text + ("\r\n" if "\r\n" in text else "\n")


def _merge(pieces: list[str], kept: list[str], own: list[str]) -> str | None:
    """The text with the edits of both, or None if two overlap. Of two additions in one place, the kept one is first."""
    edits = list(dict.fromkeys([*_edits(pieces, kept), *_edits(pieces, own)]))
    edits.sort(key=lambda edit: (edit.start, edit.end))
    if any(later.start < earlier.end for earlier, later in pairwise(edits)):
        return None
    for edit in reversed(edits):
        pieces[edit.start : edit.end] = [edit.text]
    return "".join(pieces)


def _edits(old: list[str], new: list[str]) -> list[_Edit]:
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [_Edit(start, end, "".join(new[a:b])) for kind, start, end, a, b in steps if kind != "equal"]
