"""The named sets of trials that a list of cases can show beside each other, and the addresses of that list."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from evalclimb.core.records import Trial
from evalclimb.core.text import clean

TrialKey = tuple[str, str | None, str]


class Side(NamedTuple):
    """Some trials under a name, such as a variant's or a night's. Sides may share a variant, and trials too."""

    name: str
    trials: Sequence[Trial]
    borrowed: bool = False
    """The trials are another run's, shown only to compare with. They get no line in trials.jsonl."""


def trial_key(trial: Trial) -> TrialKey:
    """What tells graded trials apart. Two runs may use one trial with different grades, or for a renamed case."""
    return trial.trial_id, trial.grade_id, trial.case_id


def address(**filters: str | int) -> str:
    """The link to a page's list of cases with these filters, which docs/running/reading-cases.md lists."""
    query = urlencode({name: clean(str(value)) for name, value in filters.items()})
    return f"?{query}#cases"


def named_apart(sides: Sequence[Side]) -> list[Side]:
    """The sides, with a number after each name that is taken, since an address finds a side by its name."""
    found: dict[str, Side] = {}
    for side in sides:
        name, number = clean(side.name), 1
        while name in found:
            number += 1
            name = f"{clean(side.name)} ({number})"
        found[name] = side._replace(name=name)
    return list(found.values())


def judged_sides(trials: Sequence[Trial], compared: Mapping[str, str], others: Mapping[str, str]) -> list[Side]:
    """The sides of a climb or a verdict. Both mappings give variants their names.

    The `compared` variants come first, each with a case's verdict trials or else its search trials. A side for each
    of the `others` follows, with all of its search trials, unless one of the first has just those.
    """
    in_verdict = {trial.case_id for trial in trials if trial.fresh}
    by_variant = defaultdict[str, list[Trial]](list)
    for trial in trials:
        by_variant[trial.variant].append(trial)
    first = [
        Side(name, [one for one in by_variant[variant] if one.fresh == (one.case_id in in_verdict)])
        for variant, name in compared.items()
    ]
    rest = (
        Side(name, [one for one in by_variant[variant] if not (one.fresh and variant in compared)])
        for variant, name in others.items()
    )
    return [*first, *(side for side in rest if side.trials and all(side.trials != one.trials for one in first))]
