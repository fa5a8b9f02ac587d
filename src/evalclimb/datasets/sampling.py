"""Draws a sample from a stream of any length, in bounded memory.

It is a bottom-k sample: each distinct input is ranked by a salted hash of its text, and only the lowest are kept. So it
does not depend on the order of the log, changes little when the log grows, and is blind to how the app fared.
"""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from os.path import commonprefix

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.text import as_text, shorten
from evalclimb.datasets.candidates import Candidate, Origin
from evalclimb.datasets.redaction.redact import Redactor
from evalclimb.datasets.redaction.stand_ins import unnumbered
from evalclimb.datasets.similar import near_duplicates
from evalclimb.datasets.wording import essential_words

Facet = tuple[str, str]
"""Such as `("tag", "billing")`, `("answer", "refund")` or `("kind", "long")`."""
Stratum = tuple[Facet, ...]

_SALT = blake2b(b"0", digest_size=16).digest()
_MOST_VALUES = 200
"""More different tags or answers than this are not categories."""
_MOST_STRATA = 50_000
_MOST_CHARACTERS = 100_000_000
_ORIGIN_WEIGHTS: dict[Origin, float] = {"traffic": 3, "ticket": 1, "written": 1, "synthetic": 1}
_NOT_LATIN = re.compile("[\u0370-\u1dff\u2e80-\ud7af]{2}")


def _kind_of(candidate: Candidate, text: str) -> str:
    if isinstance(candidate.input, list) and len(candidate.input) > 1:
        return "conversation"
    if "```" in text or "Traceback (most" in text:
        return "with code"
    if not text.isascii() and _NOT_LATIN.search(text, 0, 500):
        return "non-Latin script"
    return "short" if len(text) < 80 else "medium" if len(text) < 600 else "long"


def facets_of(candidate: Candidate) -> Stratum:
    answer = candidate.suggested if candidate.expected is None else candidate.expected
    label = "" if answer is None else as_text(answer).strip()
    named = [("answer", label)] if 0 < len(label) <= 60 else []
    tags = [("tag", tag) for tag in sorted(candidate.tags)]
    return ("kind", candidate.kind or _kind_of(candidate, candidate.text)), *named, *tags


def _deliberate(candidate: Candidate) -> bool:
    """Whether this is a case that may differ from another by one character on purpose."""
    return bool(candidate.why_hard or candidate.must_pass or candidate.exact)


def _beside_text(one: Candidate) -> str:
    """A fingerprint of what tells two candidates with the same words apart."""
    return fingerprint(one.expected, one.files, *one.attachments, *one.media)


@dataclass(slots=True)
class Entry:
    rank: int
    candidate: Candidate
    facets: Stratum
    size: int


class Reservoir:
    """The lowest-ranked inputs of one origin, a few more for each rare tag, and exact counts of everything seen."""

    def __init__(self, size: int) -> None:
        self.records = self.duplicates = 0
        self.strata = Counter[Stratum]()
        self.values = defaultdict[str, Counter[str]](Counter)
        self._size, self._room = size, max(2000, 10 * size)
        self._kept: dict[int, Entry] = {}
        self._highest: list[int] = []
        self._characters = 0
        self._rare: dict[Facet, Entry] = {}

    def add(self, candidate: Candidate) -> None:
        text = candidate.text
        same = text if _deliberate(candidate) else " ".join(text.casefold().split())
        media = candidate.media
        if candidate.expected is not None or candidate.files or candidate.attachments or media:
            same += _beside_text(candidate)
        rank = int.from_bytes(blake2b(same.encode(), digest_size=8, salt=_SALT).digest())
        candidate.kind = _kind_of(candidate, text)
        facets = facets_of(candidate)
        if twin := self._kept.get(rank):
            self.duplicates += not candidate.follow_up
            if twin.candidate.suggested is None:
                twin.candidate.suggested, twin.facets = candidate.suggested, facets
                # A later request of the same turn repeats the calls so far.
                if candidate.suggested is not None or len(candidate.called) > len(twin.candidate.called):
                    twin.candidate.called = candidate.called
            entry = twin
        else:
            beside = sum(len(as_text(part)) for part in (media, candidate.called) if part)
            entry = Entry(rank, candidate, facets, len(text) + beside)
        self._count(entry, facets, 0 if candidate.follow_up else 1)
        if twin is None and (len(self._kept) < self._room or rank < -self._highest[0]):
            self._keep(entry)

    def _count(self, entry: Entry, facets: Stratum, weight: int) -> None:
        self.records += weight
        for facet in facets:
            seen = self.values[facet[0]]
            if facet[1] in seen or len(seen) <= _MOST_VALUES:
                seen[facet[1]] += weight
                if facet not in self._rare or entry.rank < self._rare[facet].rank:
                    self._rare[facet] = entry
        if len(self.strata) < _MOST_STRATA or facets in self.strata:
            self.strata[facets] += weight

    def _keep(self, entry: Entry) -> None:
        self._kept[entry.rank] = entry
        self._characters += entry.size
        heapq.heappush(self._highest, -entry.rank)
        if self._characters > _MOST_CHARACTERS:
            self._room = max(2 * self._size, len(self._kept) - 1)
        while len(self._kept) > self._room:
            self._characters -= self._kept.pop(-heapq.heappop(self._highest)).size

    def categories(self) -> dict[Facet, int]:
        """The count of each tag, kind and answer. Answers count only where they come from a small set."""
        answers = self.values["answer"]
        labels = len(answers) <= min(_MOST_VALUES, self.records / 2) and answers.total() >= self.records / 2
        return {
            (name, value): count
            for name, seen in self.values.items()
            for value, count in seen.items()
            if count and (labels if name == "answer" else count > 1 or len(seen) <= _MOST_VALUES)
        }

    def entries(self) -> list[Entry]:
        rare = {self._rare[facet].rank: self._rare[facet] for facet in self.categories()}
        return sorted((rare | self._kept).values(), key=lambda entry: entry.rank)

    def in_order(self, entries: Sequence[Entry], weight: float) -> list[tuple[float, Entry]]:
        """A place in the queue for each entry, by systematic sampling: any start of it has about the stream's mix."""
        categories = self.categories()
        counts, members = Counter[Stratum](), defaultdict[Stratum, list[Entry]](list)
        for facets, count in self.strata.items():
            counts[tuple(facet for facet in facets if facet in categories)] += count
        for entry in entries:
            members[tuple(facet for facet in entry.facets if facet in categories)].append(entry)
        placed: list[tuple[float, Entry]] = []
        for stratum, group in members.items():
            share = max(counts[stratum], 1) / max(counts.total(), 1)
            # A fixed start of one half would shut out all small strata, however much they add up to.
            start = int(fingerprint(stratum, _SALT.hex()), 16) / 2**64
            placed += [((place + start) / share / weight, entry) for place, entry in enumerate(group)]
        return placed


def shared_ends(texts: Sequence[str]) -> tuple[str, str]:
    """The whole words that every text starts with and ends with, as when a template wraps them."""
    if len(set(texts)) < 5:
        return "", ""
    start = re.match(r"(?s)(.*[\s>\"])?", commonprefix(texts))  # noqa: RUF071
    opening = start[0] if start else ""
    backwards = commonprefix([text[len(opening) :][::-1] for text in texts])  # noqa: RUF071
    end = re.search(r"(?s)[\s<\"].*", backwards[::-1])
    return opening, end[0] if end else ""


def _distinct(entries: list[Entry], redact: bool, has_room: bool) -> list[Entry]:
    """One of each cluster of near-duplicates. Inputs with different expected answers are no duplicates.

    A sample that `has_room` for everything keeps each input that somebody has answered, unless it has the same words.
    """
    texts = [entry.candidate.text for entry in entries]
    opening, closing = shared_ends(texts)
    cores = [shorten(text[len(opening) : len(text) - len(closing)], 2000) for text in texts]
    if redact:
        cores = [unnumbered(Redactor().text(core)) for core in cores]
    first: dict[object, Entry] = {}
    for entry, core, cluster in zip(entries, cores, near_duplicates(cores), strict=True):
        one = entry.candidate
        alike = essential_words(core) if has_room and one.expected is not None else cluster
        first.setdefault(entry.rank if _deliberate(one) else (alike, _beside_text(one)), entry)
    return list(first.values())


def _covering(queue: list[Entry], size: int, categories: dict[Facet, int]) -> list[Entry]:
    """The start of the queue, with up to a third of it given over to tags and kinds that it would miss."""
    chosen = queue[:size]
    have = Counter(facet for entry in chosen for facet in entry.facets)
    missing = sorted((facet for facet in categories if not have[facet]), key=lambda facet: (-categories[facet], facet))
    for facet in missing[: size // 3]:
        new = next((entry for entry in queue[size:] if facet in entry.facets), None)
        spare = (e for e in reversed(chosen) if all(have[one] > 1 for one in e.facets if one in categories))
        if new and not have[facet] and (old := next((e for e in spare if e.candidate.origin != "written"), None)):
            chosen = [*(entry for entry in chosen if entry is not old), new]
            have.subtract(old.facets)
            have.update(new.facets)
    return chosen


@dataclass(frozen=True)
class Drawn:
    candidates: list[Candidate]
    duplicates: int
    """How many duplicates and near-duplicates were removed from the reservoirs. A long log holds more."""
    production: dict[Facet, float]
    """The share of each tag, kind and answer in the traffic, or in all the sources if none of them is traffic."""


def draw(reservoirs: dict[Origin, Reservoir], size: int, redact: bool) -> Drawn:
    """A stratified sample, not yet redacted. `redact` only says that personal details do not tell two inputs apart."""
    placed: list[tuple[float, Entry]] = []
    categories, duplicates = Counter[Facet](), 0
    found = {origin: reservoir.entries() for origin, reservoir in reservoirs.items()}
    has_room = sum(map(len, found.values())) <= size
    for origin, reservoir in reservoirs.items():
        entries = found[origin]
        distinct = _distinct(entries, redact, has_room)
        duplicates += reservoir.duplicates + len(entries) - len(distinct)
        categories.update(reservoir.categories())
        if origin == "written" and len(distinct) <= size / 2:
            placed += [(0.0, entry) for entry in distinct]
        else:
            placed += reservoir.in_order(distinct, _ORIGIN_WEIGHTS[origin])
    queue: dict[str, Entry] = {}
    # The same input in two sources is kept once, with its expected answer if either has one.
    answered = {entry.candidate.text for _, entry in placed if entry.candidate.expected is not None}
    for _, entry in sorted(placed, key=lambda pair: (pair[0], pair[1].rank)):
        one = entry.candidate
        if one.expected is not None or one.text not in answered:
            queue.setdefault(fingerprint(one.input, _beside_text(one)), entry)
    chosen = _covering(list(queue.values()), size, categories)
    chosen.sort(key=lambda e: (e.candidate.origin, [f for f in e.facets[1:] if f in categories], e.rank))
    measured = [reservoirs["traffic"]] if "traffic" in reservoirs else list(reservoirs.values())
    total = sum(reservoir.records for reservoir in measured)
    counts = sum((Counter(reservoir.categories()) for reservoir in measured), Counter[Facet]())
    shares = {facet: count / total for facet, count in counts.items()}
    return Drawn([entry.candidate for entry in chosen], duplicates + len(placed) - len(queue), shares)
