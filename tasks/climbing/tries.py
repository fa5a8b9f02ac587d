"""The store's record of the verdicts that have been given, and which of them a new one must share its level with."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from evalclimb.climb.split import families
from evalclimb.core.records import Case, Variant
from evalclimb.core.results import Check, Verdict
from evalclimb.core.text import plural
from evalclimb.stats.tries import Try

from ...storage.notes import Use
from ...storage.runs import case_keys, list_runs, load_cases, load_reads, load_variant
from ...storage.sharing.uses import load_uses
from ...storage.store import Store


def on_these_cases(store: Store, uses: Sequence[Use], cases: Sequence[Case]) -> list[Use]:
    """The uses by runs whose eval had at least half of these cases, in whichever split and in whichever wording."""

    @cache
    def had(version: str) -> bool:
        keys = {keys.input_key for keys in case_keys(store, version).values()}
        if 2 * sum(case.input_key in keys for case in cases) >= len(cases):
            return True
        earlier = load_cases(store, version)
        return 2 * sum(first < len(earlier) for first in families([*earlier, *cases])[len(earlier) :]) >= len(cases)

    return [use for use in uses if had(use.cases)]


class Climbed(NamedTuple):
    """A climb that may have run patches on its test cases."""

    keys: set[str]
    """The input keys of all its cases."""
    patches: int
    """At most so many."""


def climbs_on_test(store: Store) -> list[Climbed]:
    """A patch can be copied, rebased or squashed, so git cannot rule out that a working tree descends from any."""
    found = {use.run_id: (use.cases, use.gated) for use in load_uses(store) if not use.by_hand}
    for run in [run for run in list_runs(store, kind="hillclimb") if run.run_id not in found]:
        found[run.run_id] = run.cases, len(store.notes.history(run.run_id).read().events)

    @cache
    def keys_of(version: str) -> set[str]:
        return {keys.input_key for keys in case_keys(store, version).values()}

    return [Climbed(keys_of(version), patches) for version, patches in found.values() if patches]


def noting_reads(store: Store, verdict: Verdict, judged: Sequence[Case]) -> Verdict:
    """The verdict, with a warning if someone has asked to see any of the cases that gave it."""
    keys = load_reads(store)
    if not (verdict.attempt and (read := sum(case.input_key in keys for case in judged))):
        return verdict
    said = f"{read:,} of the {plural(len(judged), 'held-out case')} {'was' if read == 1 else 'were'} read"
    message = (
        f"{said}, as with `failures --all`. A change that was made to fit them scores better here than on new "
        "inputs, and the error rate does not hold for it. New cases would settle that."
    )
    guardrails = [*verdict.guardrails, Check(name="read cases", status="warn", message=message)]
    return verdict.model_copy(update={"summary": f"{verdict.summary} {said} before.", "guardrails": guardrails})


class _Origin(NamedTuple):
    """Where a version of the app comes from."""

    proved: str = ""
    """The last variant in its ancestry that a verdict said to merge."""
    candidates: float = 1.0


def next_try(store: Store, uses: Sequence[Use], baseline: str, joined: bool, branch: str | None = None) -> Try:
    """The try that a verdict on this baseline would be, after these uses of its cases.

    Nobody can tell whether an edit leaves an app in effect the same. So a baseline counts as the version that it is
    most like, and only a patch that was proved starts a new count. When the test cases are `joined` to the verdict,
    a climb that kept no patch has had its try on them too. A verdict on an edit made by hand is a try only on its
    own branch.
    """
    elsewhere = {use.run_id for use in uses if use.by_hand and use.branch != branch}
    uses = [use for use in uses if use.merge or use.run_id not in elsewhere]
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
    tries = [use for use in uses if (use.tested or (joined and use.gated)) and use.run_id not in elsewhere]
    return Try(1 + sum(origins[use.baseline].proved == here.proved for use in tries), min(here.candidates, 1e100))


def _content(variant: Variant) -> set[tuple[str, str]]:
    """The pairs of neighbouring words in a variant's files and settings."""
    settings = json.dumps(variant.api.model_dump(mode="json", exclude_defaults=True))
    return {pair for text in (*variant.files.values(), settings) for pair in pairwise(["", *text.split(), ""])}
