"""A baseline on a part of the cases. It is for a quick look, so it runs in this process and needs no Prefect."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from evalclimb.climb.split import SPLITS
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.results import BaselineResult
from evalclimb.loading import EvalSource, load_eval

from ..storage.runs import PARTIAL
from ..storage.store import Store
from .offline.splits import note_read, splits_for_reading
from .offline.syncing import connect
from .runtime.run import OpenRun, open_run
from .scoring import check_health, report_baseline, run_baseline

Names = str | list[str] | None


def partial_baseline(
    source: EvalSource, limit: int | None, case: Names, tag: Names, fresh: bool = False, accept: bool = False
) -> BaselineResult:
    """Score the cases that have one of these ids or tags, or else any cases, and at most `limit` of them."""
    if accept:
        raise BadInput("A part of the cases cannot be the accepted level. Accept a run with no limit, case or tag.")
    if limit is not None and limit < 1:
        raise BadInput(f"The limit is {limit}, which leaves no case to run. Give 1 or more.")
    eval = load_eval(source)
    # A batch may take hours, and a cluster is reached through Prefect.
    eval = eval.changed(settings=eval.settings.model_copy(update={"batch": False, "dask": None}))
    part = _first(eval, _matching(eval, case, tag), limit)
    with open_run(eval, PARTIAL, [fresh, part], lambda subject: subject._replace(part=part)) as run:
        if len(part) < len(eval.cases):  # All of the cases together show no more than a full run does.
            _note_read(run)
        trials = run_baseline(run.id, fresh)
        return report_baseline(run.id, trials, check_health(run.id, trials), noise=None).get()


def _note_read(run: OpenRun) -> None:
    if said := note_read(run.store, splits_for_reading(run.store, run.eval), run.subject.cases):
        run.console.say(said)


def _matching(eval: Eval, case: Names, tag: Names) -> list[int]:
    """The numbers of the cases that have one of the ids or tags."""
    if case is None and tag is None:
        return list(range(len(eval.cases)))
    ids = _known(case, "id", {one.id for one in eval.cases})
    tags = _known(tag, "tag", {name for one in eval.cases for name in one.tags})
    if not (ids or tags):
        raise BadInput("The list of cases or tags is empty. Name one, or leave it out to run every case.")
    return [number for number, one in enumerate(eval.cases) if one.id in ids or tags.intersection(one.tags)]


def _known(given: Names, noun: str, known: Collection[str]) -> set[str]:
    names = [given] if isinstance(given, str | int) else given or ()
    for name in map(str, names):
        if name not in known:
            near = get_close_matches(name, known, 1)
            some = f"Some that exist: {', '.join(sorted(known)[:8])}." if known else f"Give some cases that {noun}."
            raise BadInput(f"No case has the {noun} `{name}`. " + (f"Did you mean `{near[0]}`?" if near else some))
    return set(map(str, names))


def _first(eval: Eval, numbers: Sequence[int], limit: int | None) -> tuple[int, ...]:
    """So many of these cases, train ones first. The choice goes by their inputs, so every run makes the same one."""
    if limit is None or limit >= len(numbers):
        return tuple(numbers)
    connect(store := Store(eval.folder), eval.path, eval.settings)
    splits = splits_for_reading(store, eval)

    def rank(number: int) -> tuple[int, str]:
        case = eval.cases[number]
        return SPLITS.index(splits.get(case.input_key, "train")), fingerprint(eval.settings.seed, case.input_key)

    return tuple(sorted(sorted(numbers, key=rank)[:limit]))
