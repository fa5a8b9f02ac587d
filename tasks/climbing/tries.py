"""The store's record of the verdicts that have been given, and which of them a new one must share its level with."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from evalclimb.climb.split import families
from evalclimb.core.records import Case, Variant
from evalclimb.stats.tries import Try

from ...storage.notes import Use
from ...storage.runs import case_keys, load_cases, load_variant
from ...storage.store import Store


def on_these_cases(store: Store, uses: Sequence[Use], cases: Sequence[Case]) -> list[Use]:
    """The uses by climbs whose eval had at least half of these cases, in whichever split and in whichever wording."""

    @cache
    def had(version: str) -> bool:
        keys = {keys.input_key for keys in case_keys(store, version).values()}
        if 2 * sum(case.input_key in keys for case in cases) >= len(cases):
            return True
        earlier = load_cases(store, version)
        return 2 * sum(first < len(earlier) for first in families([*earlier, *cases])[len(earlier) :]) >= len(cases)

    return [use for use in uses if had(use.cases)]


class _Origin(NamedTuple):
    """Where a version of the app comes from."""

    proved: str = ""
    """The last variant in its ancestry that a verdict said to merge."""
    candidates: float = 1.0


def next_try(store: Store, uses: Sequence[Use], baseline: str, joined: bool) -> Try:
    """The try that a verdict on this baseline would be, after these uses of its cases.

    Nobody can tell whether an edit leaves an app in effect the same. So a baseline counts as the version that it is
    most like, and only a patch that was proved starts a new count. When the test cases are `joined` to the verdict,
    a climb that kept no patch has had its try on them too.
    """
    origins: dict[str, _Origin] = {}

    @cache
    def content(variant: str) -> set[tuple[str, str]]:
        return _content(load_variant(store, variant))

    def origin(variant: str) -> _Origin:
        if variant not in origins:
            nearest = min(origins, key=lambda known: len(content(known) ^ content(variant)), default="")
            origins[variant] = origins.get(nearest, _Origin())
        return origins[variant]

    for use in uses:
        start = origin(use.baseline)
        made = _Origin(use.final if use.merge else start.proved, start.candidates * use.candidates)
        origins.setdefault(use.final, made)
    here = origin(baseline)
    tries = [use for use in uses if use.tested or (joined and use.gated)]
    return Try(1 + sum(origins[use.baseline].proved == here.proved for use in tries), min(here.candidates, 1e100))


def _content(variant: Variant) -> set[tuple[str, str]]:
    """The pairs of neighbouring words in a variant's files and settings."""
    settings = json.dumps(variant.api.model_dump(mode="json", exclude_defaults=True))
    return {pair for text in (*variant.files.values(), settings) for pair in pairwise(["", *text.split(), ""])}
