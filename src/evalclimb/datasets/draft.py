"""Cases that await approval: what the review shows and warns of."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace

from pydantic import BaseModel

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json
from evalclimb.core.results import Check
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.redaction.redact import Replacement
from evalclimb.datasets.redaction.stand_ins import unnumbered
from evalclimb.datasets.sampling import facets_of


class SourceSummary(BaseModel, frozen=True):
    path: str
    formats: list[str]
    records: int
    skipped: list[str]
    """One sentence for each reason, with a count and the first place."""


class ProductionShare(BaseModel, frozen=True):
    facet: str
    value: str
    production: float


class Draft(BaseModel, frozen=True):
    candidates: list[Candidate]
    """Dropped ones stay, so that the numbers that the user sees never shift."""
    sources: list[SourceSummary] = []
    duplicates: int = 0
    production: list[ProductionShare] = []
    redacted: dict[str, int] | None = None
    """How many values of each kind were replaced. None when redaction is off."""
    replacements: list[Replacement] = []
    dependent: int = 0
    """How many cases have an answer that depends on a private value, and does not repeat it."""
    system: str | None = None
    """The usual system prompt in the logs."""
    system_share: float = 1
    model: str | None = None
    labels: list[str] = []
    """The labels that the review has offered. One stays here when its last case gets another."""

    @property
    def kept(self) -> list[Candidate]:
        return [one for one in self.candidates if not one.dropped]

    @property
    def unreviewed(self) -> list[Candidate]:
        return [one for one in self.kept if one.expected is None and one.suggested is not None and not one.declined]

    @property
    def rows(self) -> list[Json]:
        """The lines of the cases file. What a model answered is not among them."""
        rows: dict[str, Json] = {}
        for one in self.kept:
            name = base = one.id or identity(one)
            copies = 1
            while name in rows:
                name = f"{base}-{(copies := copies + 1)}"
            rows[name] = replace(one, id=name).case_fields()
        return list(rows.values())

    @property
    def content(self) -> str:
        """The fingerprint of the cases that an approval covers."""
        return fingerprint(self.rows)

    def differs_from(self, other: "Draft") -> bool:
        pairs = zip(self.candidates, other.candidates, strict=False)
        changed = any(one is not twin and _exactly(one) != _exactly(twin) for one, twin in pairs)
        return changed or len(self.candidates) != len(other.candidates)

    def with_candidates(self, candidates: Sequence[Candidate]) -> "Draft":
        return self.model_copy(update={"candidates": list(candidates)})


def identity(candidate: Candidate) -> str:
    """An id that is the same for an input in every sample, however its placeholders were numbered."""
    return fingerprint(unnumbered(as_text(candidate.input)), candidate.files, *candidate.attachments)[:12]


def _exactly(candidate: Candidate) -> str:
    """A fingerprint that tells 1 from 1.0 and from true, which Python takes for equal."""
    return fingerprint(astuple(candidate))


def _places(draft: Draft) -> list[tuple[str, int]]:
    """Each case's identity, and how many cases before it have the same one."""
    seen, places = Counter[str](), list[tuple[str, int]]()
    for name in map(identity, draft.candidates):
        places.append((name, seen[name]))
        seen[name] += 1
    return places


def unwrapped(draft: Draft, ends: tuple[str, str]) -> Draft:
    """The draft without the template that the app put around each logged input before it went to the model."""
    return draft.with_candidates(
        [
            replace(one, input=one.input.removeprefix(ends[0]).removesuffix(ends[1]) or one.input)
            if one.origin == "traffic" and isinstance(one.input, str)
            else one
            for one in draft.candidates
        ]
    )


def carried_over(old: Draft, revised: Draft, new: Draft) -> Draft:
    """A new sample, with the changes and additions that the user made to the old one."""
    if (old.redacted is None) != (new.redacted is None):
        return new  # or text that was never redacted could stay
    same_sources = {source.path for source in old.sources} <= {source.path for source in new.sources}
    pairs = zip(_places(old), old.candidates, revised.candidates, strict=False)
    changed = {place: after for place, before, after in pairs if _exactly(before) != _exactly(after)}
    cases = [changed.pop(place, one) for place, one in zip(_places(new), new.candidates, strict=True)]
    left = [one for one in changed.values() if same_sources and not one.dropped]
    new = new.model_copy(update={"labels": revised.labels}) if same_sources else new
    return new.with_candidates([*cases, *left, *revised.candidates[len(old.candidates) :]])


def mix(draft: Draft) -> list[tuple[ProductionShare, int]]:
    """Each tag, kind and answer with its number of cases, the most common first."""
    counts = Counter(facet for one in draft.kept for facet in facets_of(one))
    logged = {share.value for share in draft.production if share.facet == "answer"}
    new = [label for label in draft.labels if logged and label not in logged and counts["answer", label]]
    shares = [*draft.production, *(ProductionShare(facet="answer", value=label, production=0) for label in new)]
    ordered = sorted(shares, key=lambda share: (share.facet, -share.production, share.value))
    return [(share, counts[share.facet, share.value]) for share in ordered]


def _failed(one: Candidate) -> bool | None:
    plain = isinstance(one.expected, str | int | float)
    if one.failed is None and plain and one.suggested is not None and one.origin != "synthetic":
        wanted, given = (as_text(value).strip().casefold() for value in (one.expected, one.suggested))
        return not re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", given) if len(wanted) <= 60 else None
    return one.failed


def warnings(draft: Draft) -> list[Check]:
    kept, found = draft.kept, dict[str, str]()
    outcomes = [failed for one in kept if (failed := _failed(one)) is not None]
    known = len(outcomes) >= max(5, len(kept) / 2)
    named = [source.path for source in draft.sources if re.search(r"(?i)fail|wrong|mistake|thumbs.?down", source.path)]
    if (known and sum(outcomes) >= 0.8 * len(outcomes)) or (named and len(named) == len(draft.sources)):
        sign = f"The app failed {sum(outcomes)} of {len(outcomes)}" if known else f"They all come from {named[0]}"
        found["chosen_by_failure"] = (
            f"{sign}, so these cases look chosen because today's model fails them. Such a set measures that model's "
            "weak spots, and any other version looks better on it by chance. Add ordinary traffic."
        )
    elif known and sum(outcomes) <= 0.05 * len(outcomes):
        found["skews_easy"] = (
            f"The app's logged answer is the expected one in {len(outcomes) - sum(outcomes)} of {len(outcomes)} cases, "
            "which leaves little to improve. Correct any that are wrong, and add cases that you know to be hard."
        )
    elif kept and all(one.origin == "traffic" and not one.why_hard for one in kept):
        found["skews_easy"] = (
            "Every case is ordinary traffic, and users mostly try what they expect to work. "
            "Add bug reports, or a few cases that you can say are hard, and why."
        )
    if sum(one.origin == "synthetic" for one in kept) > len(kept) / 2:
        found["mostly_synthetic"] = "Most cases were written by a model, so the score may say little about real use."
    if draft.system and draft.system_share < 0.8:
        found["several_prompts"] = (
            f"The most common system prompt covers {draft.system_share:.0%} of the logged requests. "
            "If the log mixes several apps, drop the cases of the others."
        )
    if len(kept) < 30:
        found["few_cases"] = f"With {plural(len(kept), 'case')}, only a very large change will stand out from noise."
    return [Check(name=name, status="warn", message=message) for name, message in found.items()]
