"""The review of every case."""

import re
from collections import defaultdict
from collections.abc import Iterator

from evalclimb.core.records import Json
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.draft import Draft, mix, warnings
from evalclimb.datasets.label_set import label_set
from evalclimb.datasets.redaction.personal import NOT_CAUGHT
from evalclimb.datasets.redaction.redact import Replacement
from evalclimb.datasets.revising import REVIEW_HELP, holds_private

from .values import box, boxes, sections
from .view import ReviewView

_PRIVATE = {
    "EMAIL": "email",
    "PHONE": "phone number",
    "CARD": "card number",
    "ACCOUNT": "account number",
    "NUMBER": "other long number",
    "SECRET": "secret",
}
_ORIGINS = {"traffic": "From traffic", "ticket": "From tickets", "written": "Written", "synthetic": "Synthetic"}
_LONG_NUMBER = re.compile(r"(?<![\w.-])\d{10,}(?![\w-]|\.\d)")


class _Replaced:
    """Where in the cases each replacement stands."""

    def __init__(self, draft: Draft) -> None:
        self._by_text = {one.now: one for one in draft.replacements}
        longest_first = sorted(self._by_text, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.rows = defaultdict[Replacement, list[str]](list)
        self.long_numbers: list[int] = []
        for number, one in enumerate(draft.candidates, 1):
            fields = [one.input, one.expected, one.suggested, one.called, one.files, one.tags, one.source, one.why_hard]
            text = as_text([*fields, one.id, one.group])
            self._note(text, str(number))
            if draft.redacted is not None and _LONG_NUMBER.search(self._pattern.sub("", one.text)):
                self.long_numbers.append(number)
        self._note(draft.system or "", "the system prompt")

    def _note(self, text: str, place: str) -> None:
        for now in dict.fromkeys(self._pattern.findall(text)):
            self.rows[self._by_text[now]].append(place)

    def split(self, text: str) -> Iterator[tuple[str, Replacement | None]]:
        return ((part, self._by_text[part] if n % 2 else None) for n, part in enumerate(self._pattern.split(text)))


class CasesView(ReviewView):
    template, parts = "review.html", ("summary", "suggestions", "tables")
    sections, box = staticmethod(sections), staticmethod(box)
    nouns, not_caught, commands = _PRIVATE, NOT_CAUGHT, REVIEW_HELP

    def __init__(self, name: str, draft: Draft, may_skip: bool = False, grades_logs: bool = False) -> None:
        """With `may_skip` the cases are additions to an eval, which can wait."""
        super().__init__(name, draft.candidates, label_set(draft))
        origins = {label: sum(one.origin == origin for one in draft.kept) for origin, label in _ORIGINS.items()}
        self.draft, self.may_skip, self.total = draft, may_skip, len(draft.kept)
        self.grades_logs = grades_logs
        self.origins = {label: count for label, count in origins.items() if count}
        self.checks, self.mix, self.replaced = warnings(draft), mix(draft), _Replaced(draft)
        self.counts = [plural(count, _PRIVATE[kind]) for kind, count in (draft.redacted or {}).items()]

    def fields(self, at: int) -> dict[str, Json]:
        one = self.draft.candidates[at]
        tags = list(one.tags) if re.search("[,;|]", "".join(one.tags)) else ", ".join(one.tags) or None
        return {"edit": boxes(one.input), "expect": box(one.answer), "tag": box(tags), "hard": box(one.why_hard)}

    def flags(self, at: int) -> list[str]:
        one = self.draft.candidates[at]
        state = "expected" if one.expected is not None else "unanswered" if one.answer is None else "suggested"
        return [*(["dropped"] if one.dropped else ["kept", state]), *["private"] * holds_private(self.draft, one)]
