"""Opens a climb's run: a new one, or with `--continue` more rounds on top of the last one."""

from collections.abc import Generator
from contextlib import contextmanager

from evalclimb.climb.history import Earlier, Ending
from evalclimb.climb.search.wording import named
from evalclimb.climb.targets import target_of
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.results import ClimbResult
from evalclimb.stats.tries import GateResult

from ...storage.runs import command, list_runs, load_variant
from ...storage.sharing.uses import load_uses
from ...storage.store import Store
from ..runtime.run import OpenRun, open_run
from ..runtime.runner import Subject


@contextmanager
def open_climb(eval: Eval, continued: bool) -> Generator[OpenRun]:
    """Start or resume a climb. One that is `continued` has the last climb's baseline, and begins at its result."""
    options = eval.settings.hillclimb.model_dump(exclude={"rounds", "parallel"})
    earlier: list[ClimbResult] = []

    def from_first_baseline(subject: Subject) -> Subject:
        if not continued:
            return subject
        store = Store(eval.folder)
        earlier.append(last := _last_climb(store, subject))
        options["continues"] = last.run_id  # The run is named by its options after this has returned.
        return subject._replace(baseline=load_variant(store, last.provenance.variant))

    with open_run(eval, "hillclimb", options, from_first_baseline) as run:
        if earlier:
            _hand_over(run, earlier[0])
        yield run


def _last_climb(store: Store, subject: Subject) -> ClimbResult:
    """The last finished climb that passed through the app as it is on disk."""
    name, goal = subject.eval.path.name, subject.eval.settings.hillclimb.goal
    runs = [run for run in list_runs(store, name, "hillclimb") if run.result]
    start = f"{command('hillclimb', name)} starts a new one from here."
    if not runs:
        raise BadInput(f"There is no finished climb to continue. {start}")
    climbs = (ClimbResult.model_validate_json(run.result or "") for run in reversed(runs))
    fetched = store.notes.fetched_runs().read()
    # Another machine's climb counts only once its patch is here: many may have begun at this baseline.
    found = (climb for climb in climbs if subject.baseline.id in climb.versions[climb.run_id in fetched :])
    if not (last := next(found, None)):
        raise BadInput(f"The app has changed since climb {runs[-1].run_id}, so that cannot be continued. {start}")
    if last.goal != goal:
        raise BadInput(f"Climb {last.run_id} had the goal {last.goal}, so it cannot be continued for {goal}. {start}")
    if last.details.metric != (target := target_of(subject.eval.settings.hillclimb, subject.grader)):
        raise BadInput(
            f"Climb {last.run_id} went by {named(last.details.metric)}, so it cannot be continued for {named(target)}. "
            f"{start}"
        )
    return last


def _hand_over(run: OpenRun, result: ClimbResult) -> None:
    """Begin the new climb's history with what it inherits."""
    note, old = run.store.notes.history(run.id), run.store.notes.history(result.run_id).read()
    gated = max((use.gated for use in load_uses(run.store) if use.run_id == result.run_id), default=0)
    # Where a climb did not record what its test cases said, each result counts as the dearest kind.
    unknown: list[GateResult] = ["other"] * gated
    ending = old.ending or Ending(gates=[*unknown, "kept"] if gated else [])
    train = [name for name, split in run.store.notes.splits(result.run_id).read().items() if split == "train"]
    earlier = Earlier(result=result, ending=ending, shown=sorted(old.shown(train)))
    note.write(note.read().model_copy(update={"earlier": earlier}))
