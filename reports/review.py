"""The two pages of `build-eval`: every case, and a handful of grades."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.draft import REVIEW_HELP, Draft, mix, warnings
from ..core.records import Case, Transcript
from ..core.redact import NOT_CAUGHT
from ..core.text import plural
from .render import write_page

_PRIVATE = {
    "EMAIL": "email",
    "PHONE": "phone number",
    "CARD": "card number",
    "ACCOUNT": "account number",
    "NUMBER": "other long number",
    "SECRET": "secret",
}
_ORIGINS = {"traffic": "From traffic", "ticket": "From tickets", "written": "Written", "synthetic": "Synthetic"}


@dataclass(frozen=True)
class Graded:
    case: Case
    transcript: Transcript
    yours: float | None = None

    @property
    def score(self) -> float | None:
        return self.transcript.result.score

    @property
    def verdict(self) -> str:
        if self.score is None:
            return self.transcript.result.status.replace("_", " ")
        return {0.0: "fail", 1.0: "pass"}.get(self.score, f"{self.score:.0%}")


def write_review(path: Path, name: str, draft: Draft) -> Path:
    origins = {label: sum(one.origin == origin for one in draft.kept) for origin, label in _ORIGINS.items()}
    return write_page(
        path,
        "review.html",
        name=name,
        draft=draft,
        total=len(draft.kept),
        origins={label: count for label, count in origins.items() if count},
        checks=warnings(draft),
        mix=mix(draft),
        replaced=[plural(count, _PRIVATE[kind]) for kind, count in (draft.redacted or {}).items()],
        not_caught=NOT_CAUGHT,
        commands=REVIEW_HELP,
    )


def write_graded(path: Path, name: str, grader: str, claims: Sequence[str], graded: Sequence[Graded]) -> Path:
    return write_page(path, "graded.html", name=name, grader=grader, claims=claims, graded=graded)
