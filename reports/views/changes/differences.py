"""What differs between two runs, apart from their answers."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.climb.patches import changed_files, unified_diff
from evalclimb.core.git.branches import Head
from evalclimb.core.privacy import scrub
from evalclimb.core.records import Case, Variant
from evalclimb.core.results import Provenance
from evalclimb.core.text import as_text, plural
from evalclimb.providers import secret_values

from ...formats import MISSING
from ..progress import diff_lines


class RunFacts(NamedTuple):
    """One of two runs that a page holds against each other."""

    run_id: str
    kind: str
    provenance: Provenance
    head: Head
    variant: Variant | None
    """The version of the app that stands for the run. None if the store lacks it."""
    cases: Sequence[Case]
    served_models: Sequence[str]
    has_report: bool


class Difference(NamedTuple):
    name: str
    a: str
    b: str


class Differences(NamedTuple):
    rows: list[Difference]
    same: list[tuple[str, str]]
    """The name and the value of all that both runs share."""
    files: list[str]
    diff: list[tuple[str, str]]
    notes: list[str]
    graded_alike: bool
    """Whether the grader and the expected answers are the same."""

    @property
    def names(self) -> list[str]:
        return [*self.files, *(row.name.lower() for row in self.rows)]


def settings_changes(old: Variant, new: Variant) -> list[Difference]:
    """The API settings that differ, such as the model."""
    a, b = (_settings(one) for one in (old, new))
    return [Difference(n, a.get(n, "not set"), b.get(n, "not set")) for n in {**a, **b} if a.get(n) != b.get(n)]


def _settings(variant: Variant) -> dict[str, str]:
    api = variant.api.model_dump(exclude_defaults=True)
    params = {f"params.{name}": value for name, value in api.pop("params", {}).items()}
    return {name: _without_secrets(as_text(value)) for name, value in (api | params).items()}


def files_diff(old: Variant, new: Variant) -> str:
    changes = {name: (old.files.get(name), new.files.get(name)) for name in changed_files(old, new)}
    return unified_diff(changes)


def _without_secrets(text: str) -> str:
    return scrub(text, (), os.environ, secret_values())


def differences(a: RunFacts, b: RunFacts) -> Differences:
    old, new, alike = a.variant, b.variant, _same_grader(a, b) and not _case_counts(a, b)["edited answer"]
    facts = [(name, *values) for (name, *values) in _facts(a, b) if any(values)]
    rows = [Difference(name, first or MISSING, second or MISSING) for name, first, second in facts if first != second]
    same = [(name, first) for name, first, second in facts if first == second]
    if not (old and new):
        return Differences(rows, same, [], [], ["The store lacks the app's files for one of these runs."], alike)
    files, notes = list(changed_files(old, new)), list[str]()
    if old.harness != new.harness:
        rows.append(Difference("Other code or settings", old.harness[:8], new.harness[:8]))
        commits = [one.head.commit for one in (a, b)]
        shown = f" `git diff {' '.join(one[:8] for one in commits if one)}` shows what was committed."
        notes.append(
            "The app's other code or settings differ, and the store keeps only their fingerprint."
            + shown * (all(commits) and len(set(commits)) > 1)
        )
    settings = settings_changes(old, new)
    kept = [(name, value) for name, value in _settings(new).items() if all(name != one.name for one in settings)]
    same = [*[("The app's files", "")] * (not files and not notes), *kept, *same]
    diff = diff_lines(_without_secrets(files_diff(old, new))) if files else []
    return Differences([*settings, *rows], same, files, diff, notes, alike)


def _same_grader(a: RunFacts, b: RunFacts) -> bool:
    return len({(one.provenance.grader, one.provenance.grading_rules) for one in (a, b)}) == 1


def _facts(a: RunFacts, b: RunFacts) -> list[tuple[str, str, str]]:
    graded_alike = _same_grader(a, b)
    edits = ", ".join(plural(count, noun) for noun, count in _case_counts(a, b).items() if count)

    def of(run: RunFacts) -> dict[str, str]:
        made, head = run.provenance, run.head
        return {
            "Served model": ", ".join(run.served_models),
            "Grader": made.grader_description
            + f" ({made.grader[:8]}, rules {made.grading_rules})" * (not graded_alike),
            "Simulated user": (made.simulated_user or "")[:8],
            "Cases": f"{len(run.cases):,}" + (f" ({edits})" if edits and run is b else ""),
            "Repeats": str(made.repeats),
            "Commit": (head.commit or "")[:8] + ", with uncommitted changes" * bool(head.dirty),
            "Branch": head.branch or "",
            "evalclimb": made.version,
        }

    first, second = of(a), of(b)
    return [(name, first[name], second[name]) for name in first]


def _case_counts(a: RunFacts, b: RunFacts) -> dict[str, int]:
    old, new = ({case.input_key: case.key for case in run.cases} for run in (a, b))
    edited = sum(old.get(key, graded) != graded for key, graded in new.items())
    return {"new input": len(new.keys() - old), "dropped input": len(old.keys() - new), "edited answer": edited}
