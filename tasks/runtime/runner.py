"""An eval's app and grader, set up for one run: single trials and grades, and what the store has of them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

from evalclimb.accepted import require_accepted_requests
from evalclimb.apps import freeze, open_app, read_variant, runs_code
from evalclimb.apps.conversation.cases import played_scenario
from evalclimb.apps.conversation.dialogue import Conversing, Dialogue
from evalclimb.apps.conversation.user import SimulatedUser
from evalclimb.core.errors import CallFailed, GraderFailed
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.messages.scenarios import app_fields
from evalclimb.core.protocols import App
from evalclimb.core.records import Answer, AppInput, Case, Grade, Role, Transcript, Trial, Variant
from evalclimb.graders import build_grader, judge_models
from evalclimb.graders.base import BaseGrader, Expense
from evalclimb.preflight import require_models
from evalclimb.providers import is_local
from evalclimb.providers.recorder import Recorder
from evalclimb.stats.blame import blame

from ...storage.attachments import keep_attachments
from ...storage.grades import PartGrade
from ...storage.runs import PARTIAL, load_variant, save_variant
from ...storage.store import Store
from ...storage.trials import Pool, Stored, Usable, look_up, paid_parts, transcripts
from .context import RunContext
from .reuse import PartGrading

T = TypeVar("T")

GATED = ("baseline", "nightly", PARTIAL)
"""The kinds of run that a gate can pass, and that may use Message Batches."""
CLIMBS = ("hillclimb", "pipeline")
"""The kinds of run that climb."""
_JUDGE_SECONDS = 900


class Slot(NamedTuple):
    """A request for one trial."""

    pool: Pool
    case: int
    """The case's number in the eval."""
    repeat: int


def as_run(variant: Variant, eval: Eval, kind: str) -> Variant:
    """The variant as this kind of run stores it. Batched trials take hours, so a climb must not reuse them."""
    batched = eval.settings.batch and kind in GATED
    return replace(variant, harness=fingerprint(variant.harness, "batch")) if batched else variant


class Subject(NamedTuple):
    """What a run measures."""

    kind: str
    """The kind of run."""
    eval: Eval
    """The eval, with a snapshot of its project."""
    baseline: Variant
    grader: BaseGrader
    regrading: str | None = None
    """The run whose trials are graded again, however old they are."""
    part: tuple[int, ...] = ()
    """The numbers of a partial run's cases. The app and the grader are still made for the whole eval."""

    @classmethod
    def of(cls, eval: Eval, kind: str, store: Store) -> "Subject":
        """The eval as its files are now. Raises `BadInput` for one that cannot run."""
        eval = freeze(eval)
        baseline = read_variant(eval)
        require_accepted_requests(eval, baseline, kind in CLIMBS)
        eval = eval.changed(cases=keep_attachments(store, eval.cases))
        return cls(kind, eval, as_run(baseline, eval, kind), build_grader(eval))

    @property
    def cases(self) -> tuple[Case, ...]:
        """The cases that the run tries."""
        return tuple(self.eval.cases[number] for number in self.part) or self.eval.cases

    @property
    def batched(self) -> bool:
        return self.eval.settings.batch and self.kind in GATED


class Runner:
    def __init__(self, context: RunContext, run_id: str, subject: Subject) -> None:
        self.context, self.run_id, self.subject = context, run_id, subject
        self.eval, self.grader, self.runs_code = subject.eval, subject.grader, runs_code(subject.eval)
        self._apps: dict[str, App] = {}
        self._variants: dict[str, Variant] = {}
        self._evals: dict[str, Eval] = {}
        self.warm: set[str] = set()
        """The variants whose first trial has gone ahead alone."""
        self.add_variant(subject.baseline)

    def add_variant(self, variant: Variant, eval: Eval | None = None) -> Variant:
        """`eval` is for a variant with `app` settings and a snapshot of its own, as a git ref's has."""
        self._evals[variant.id] = eval or self.eval
        save_variant(self.context.store, variant)
        return self._variants.setdefault(variant.id, variant)

    def variant(self, variant_id: str) -> Variant:
        if variant_id not in self._variants:
            self._variants[variant_id] = load_variant(self.context.store, variant_id)
        return self._variants[variant_id]

    def app(self, variant_id: str) -> App:
        if variant_id not in self._apps:
            self._apps[variant_id] = open_app(self._evals.get(variant_id, self.eval), self.variant(variant_id))
        return self._apps[variant_id]

    def close_apps(self, keep: Iterable[str] = ()) -> None:
        for variant_id in self._apps.keys() - set(keep):
            self.context.clean_up(self._apps.pop(variant_id).close)

    def prepare(self, *models: str | None) -> None:
        """Before anything is spent, make sure that these models and the judges can be used."""
        settings = self.eval.settings
        require_models(self.context.gateway, settings, filter(None, (*models, *judge_models(settings.grader))))

    def time_local(self, *models: str | None) -> None:
        """Load those of these models and the judges that run here. Their speed is measured then, for the forecast."""
        for model in filter(is_local, filter(None, (*models, *judge_models(self.eval.settings.grader)))):
            self.context.gateway.prepare(model)

    def consult(self, role: Role, label: str, work: Callable[[Recorder], Awaitable[T]]) -> T:
        return self.context.consult(self.run_id, role, label, work)

    async def ask_app(
        self, variant: str, case: Case, repeat: int, recorder: Recorder, trial_id: str | None = None
    ) -> Answer:
        """One trial under its time limit. One that did not finish is an answer too, which says whose fault it was.

        The calls of its simulated user are stored here, under `trial_id`, however it ends.
        """
        limit, user = self.eval.settings.timeout, self.user_for(case)
        dialogue = user and Dialogue(user, recorder.waiting)
        try:
            async with recorder.within(limit):
                app, given = self.app(variant), AppInput(case.input, case.files, case.id, repeat, case.attachments)
                if dialogue:
                    given = replace(given, input=app_fields(case.input))
                    answer = await cast("Conversing", app).converse(given, recorder, dialogue)
                else:
                    answer = await app.answer(given, recorder)
        except TimeoutError:
            answer = Answer("", "timeout", f"no answer within {limit:g} s", "app")
        except CallFailed as error:
            answer = Answer("", "error", str(error), error.fault)
        finally:
            if user:
                self.context.keep_calls_of(self.run_id, "simulated_user", case.id, user.calls, trial_id)
        answer = blame(answer, recorder.calls, recorder.seconds, recorder.unanswered_seconds)
        self.context.provider_failed |= answer.fault == "provider"
        return replace(answer, calls=tuple(recorder.calls), conversation=dialogue and dialogue.record(answer))

    def user_for(self, case: Case) -> SimulatedUser | None:
        """A new simulated user for one trial of the case, unless that goes to the app as it is."""
        settings, scenario = self.eval.settings.simulated_user, played_scenario(self.eval, case)
        if settings is None or scenario is None:
            return None
        return SimulatedUser(settings, scenario, lambda: Recorder(self.context.gateway))

    async def grade(
        self,
        case: Case,
        answer: Answer,
        recorder: Recorder,
        grader: BaseGrader | None = None,
        paid: PartGrading | None = None,
    ) -> Grade | str:
        """The grade of one answer, or why the grader could give none. `paid` has the parts' stored grades."""

        def grade_part(part: BaseGrader) -> Awaitable[Grade]:
            if paid and part.expense > Expense.CODE:
                return paid.grade(part, case, answer, recorder)
            return part.grade(case, answer, recorder)

        try:
            async with recorder.within(max(_JUDGE_SECONDS, self.eval.settings.timeout)):
                return await (grader or self.grader).compose(case, grade_part)
        except (GraderFailed, CallFailed, TimeoutError) as error:
            self.context.provider_failed |= isinstance(error, CallFailed) and error.fault == "provider"
            return str(error) or "the grader gave no answer in time"

    def usable(self, pool: Pool) -> Usable:
        """The keys under which this run finds and stores a pool's trials and grades."""
        reuse = self.context.reuse
        grade_key = reuse.grade_key(self.eval, self.grader.fingerprint)
        needs_metrics = self.grader.always_has_metrics
        if self.subject.regrading:
            return Usable(self.subject.regrading, None, grade_key, needs_metrics=needs_metrics)
        trial_key = reuse.trial_key(self.eval, self.variant(pool.variant), pool, self.runs_code)
        return Usable(self.run_id, trial_key, grade_key, self.eval.settings.timeout, not self.runs_code, needs_metrics)

    def all_stored(self, pool: Pool) -> dict[tuple[int, int], Stored]:
        """The pool's usable trials of the eval's cases, by the case's number and the repeat."""
        return look_up(self.context.store, pool, self.usable(pool), dict(enumerate(self.eval.cases)))

    def stored(self, slots: Sequence[Slot]) -> dict[Slot, Stored]:
        found: dict[Slot, Stored] = {}
        for pool in {slot.pool for slot in slots}:
            cases = {slot.case: self.eval.cases[slot.case] for slot in slots if slot.pool == pool}
            held = look_up(self.context.store, pool, self.usable(pool), cases)
            found.update((slot, held[slot[1:]]) for slot in slots if slot.pool == pool and slot[1:] in held)
        return found

    def stored_parts(self, trials: Mapping[Trial, Case]) -> dict[str, dict[str, PartGrade]]:
        """What the grader's judges and programs have said of these trials before, by trial id and fingerprint."""
        parts = {key: part for part, key in self.context.reuse.part_keys(self.grader).items()}
        if not (parts and trials):
            return {}
        found = paid_parts(self.context.store, self.subject.regrading or self.run_id, trials, parts)
        return {trial_id: {parts[key]: one for key, one in own.items()} for trial_id, own in found.items()}

    def to_run(self, slots: Sequence[Slot]) -> list[Slot]:
        """Those of the slots for which the app would be called."""
        held = self.stored(slots)
        return [slot for slot in slots if not ((one := held.get(slot)) and one.settled)]

    def transcripts(self, trials: Sequence[Trial]) -> Iterator[Transcript]:
        return transcripts(self.context.store, self.subject.regrading or self.run_id, trials)
