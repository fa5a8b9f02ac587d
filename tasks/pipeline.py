"""What the stages of `pipeline` depend on, when a cached one may be used, and what the pipeline returns."""

from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel

from evalclimb.apps import runs_code
from evalclimb.climb.surfaces import read_references
from evalclimb.core.building import Sampling
from evalclimb.core.errors import BadInput, GateFailed
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json
from evalclimb.core.results import BaselineResult, ClimbResult, Round, RunResult
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.graders.validation.labels import LABELS_FILE
from evalclimb.preflight import require_climbable, why_no_climb

from ..storage.runs import find_run
from ..storage.trials import Pool, total_cost
from .offline.apply import apply_changes, changes_of, why_not_applied
from .offline.browse import require_result
from .offline.render import headline
from .pipeline_summary import announce_pipeline
from .publish import finish, paid
from .runtime.live_check import check_stored
from .runtime.orchestration.step import Step, step
from .runtime.run import OpenRun, run_by_id
from .runtime.runner import as_run

R = TypeVar("R", bound=RunResult)


class EarlierSteps(BaseModel, frozen=True):
    sampling: Sampling | None
    """None when the eval records no sources."""
    validation: ValidationResult
    baseline: BaselineResult
    cached: list[str]
    """The steps whose inputs were unchanged."""


class PipelineResult(EarlierSteps, ClimbResult, frozen=True):
    """`cost_usd` is what all the steps spent this time."""


class BaselineOnly(EarlierSteps, BaselineResult, frozen=True):
    """The pipeline of an eval with nothing to climb."""

    stopped: str
    verdict: None = None
    gain: None = None
    rounds: list[Round] = []
    patch: None = None


def _content(path: Path) -> str:
    try:
        return fingerprint(path.read_bytes().decode("latin-1"))
    except (OSError, ValueError):  # Most words of a command are no file.
        return ""


@dataclass(frozen=True)
class Inputs:
    """Fingerprints of all that a stage's result depends on. They are its cache key."""

    eval: str
    cases: str
    grader: str
    app: str = ""
    """The variant and the key of its trials, so that a result is reused for as long as those are."""
    settings: str = ""


class StageRun(BaseModel, frozen=True):
    """A stage's result. The store has the rest, under the run's id."""

    run_id: str


Stage = Step[..., StageRun]


@step("live check")
def check_reuse(run_id: str) -> None:
    """Make sure that the app and its judge still answer as they did, before any cached stage is trusted."""
    run = run_by_id(run_id)
    if not why_no_climb(run.eval):  # A proposer that cannot be called must not be found out after the baseline.
        run.executor.prepare(*require_climbable(run.eval, run.subject.baseline))
    check_stored(run.executor, Pool(run.subject.baseline.id))


class Pipeline:
    """One pipeline run. Each method gives a stage's result, from Prefect's cache or by running the stage."""

    def __init__(self, run: OpenRun, sampling: Sampling | None, sampling_cached: bool) -> None:
        self._run, self._sampling, self._cached = run, sampling, ["sampling"] * sampling_cached
        self._finished: dict[str, RunResult] = {}
        """Each stage's result, by its name."""
        eval, settings, baseline = run.eval, run.eval.settings, run.subject.baseline.id
        noise = settings.hillclimb.min_gain, *filter(None, [settings.hillclimb.metric])
        self._scoring = fingerprint(settings.repeats, settings.timeout, settings.seed, *noise)
        proposer = [_content(eval.folder / word) for word in settings.hillclimb.proposer.command or ()]
        climbing = (
            self._scoring,
            settings.hillclimb.model_dump(),
            settings.budget_usd,
            proposer,
            read_references(eval),
        )
        self._climbing = fingerprint(climbing)
        self._inputs = self._inputs_of(run.record.cases, run.record.grader, baseline)
        self._before_climb, self._climbed = self._inputs, None
        # Once a climb's patch is in the files, the stages that go with its verdict are those from before it.
        earlier = run.store.notes.before_climb(fingerprint(asdict(self._inputs))).read()
        if earlier and self._is_usable(climbed := self._load(ClimbResult, earlier[1])):
            self._before_climb, self._climbed = Inputs(**earlier[0]), climbed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """However the run ends, it gets an artifact that says how far it came."""
        with suppress(Exception) if error else nullcontext():  # What broke the run may break this, and must show.
            announce_pipeline(self._run, self._sampling, self._finished, self._cached, error)

    def validation(self, stage: Stage, after: object) -> tuple[StageRun, ValidationResult]:
        """Raises `GateFailed` for a grader that cannot be trusted: no score under it is worth paying for."""
        inputs = replace(self._inputs, app="", settings=_content(self._run.eval.folder / LABELS_FILE))
        finished, result = self._stage("validation", ValidationResult, stage, inputs, after)
        if failed := [check for check in result.checks if check.status == "fail"]:
            finish(self._run, result, "the grader failed validation", paid(self._run))
            names = ", ".join(check.name for check in failed)
            message = f"The grader failed validation ({names}). Fix it first, or go on with `evalclimb hillclimb`."
            raise GateFailed(message, "\n".join([*(check.message for check in failed), f"Report: {result.report}"]))
        return finished, result

    def baseline(self, stage: Stage, after: StageRun) -> tuple[StageRun, BaselineResult]:
        inputs, eval = replace(self._before_climb, settings=self._scoring), self._run.eval
        if runs_code(eval) and eval.settings.app.version is None:
            self._run.tell("Your code may have changed unseen, so it is scored afresh. `app.version` allows reuse.")
        scored = self._stage("baseline", BaselineResult, stage, inputs, after)
        if "baseline" not in self._cached:  # It scored the files as they are now, so the climb starts from those.
            self._before_climb = self._inputs
        return scored

    def climb(self, stage: Stage, after: StageRun, apply: bool, *options: bool) -> ClimbResult:
        _, result = self._stage("hillclimb", ClimbResult, stage, self._before_climb, after, apply, *options)
        if "hillclimb" in self._cached:
            result = result.model_copy(update={"applied": self._apply_again(result) if apply else []})
        ended = result.provenance
        for variant in {ended.variant, result.final_variant if result.applied else ended.variant}:
            left = fingerprint(asdict(self._inputs_of(ended.cases, ended.grader, variant)))
            self._run.store.notes.before_climb(left).write((asdict(self._before_climb), result.run_id))
        return result

    def result(self, validation: ValidationResult, baseline: BaselineResult, last: RunResult) -> Json:
        """Finish the run. Returns the fields of the last stage's result and of `EarlierSteps`."""
        finish(self._run, last, headline(last), cost := paid(self._run))
        steps = {"sampling": self._sampling, "validation": validation, "baseline": baseline, "cached": self._cached}
        costs = (result.cost_usd for name, result in self._finished.items() if name not in self._cached)
        return dict(last) | steps | {"cost_usd": total_cost([*costs, cost])}

    def _inputs_of(self, cases: str, grader: str, variant: str) -> Inputs:
        run = self._run
        app = fingerprint(variant, run.executor.usable(Pool(variant)).trial_key)
        return Inputs(run.record.eval, cases, run.context.reuse.grade_key(run.eval, grader), app, self._climbing)

    def _stage(self, name: str, kind: type[R], stage: Stage, inputs: Inputs, *more: object) -> tuple[StageRun, R]:
        def usable(finished: StageRun) -> bool:
            return self._is_usable(self._load(kind, finished.run_id))

        finished, cached = stage.recall(self._run.store, usable, self._run.id, inputs, *more)
        result = self._finished[name] = self._load(kind, finished.run_id)
        if cached:
            self._cached.append(name)
            self._run.tell(f"{name.capitalize()}: its inputs are unchanged since run {result.run_id}.")
        return finished, result

    def _load(self, kind: type[R], run_id: str) -> R:
        return kind.model_validate_json(require_result(find_run(self._run.store, self._run.record.eval, run_id)))

    def _is_usable(self, result: RunResult) -> bool:
        """Whether a cached result may stand. One that had errors is worth another try."""
        now, then, report = self._run.record, result.provenance, Path(result.report)
        if not report.exists() or report.parent != self._run.store.report_folder(result.run_id):
            return False  # The report was deleted, or the folder has moved.
        if isinstance(result, ValidationResult):
            ungraded = any(opinion.verdict == "no grade" for one in result.disagreements for opinion in one.opinions)
            return result.passed and not ungraded
        if isinstance(result, ClimbResult):
            failed = any(one.decision == "rejected" and not (one.diff or one.rationale) for one in result.rounds[-1:])
            same = (then.cases, then.grader) == (now.cases, now.grader) and now.variant in (
                then.variant,
                result.final_variant,
            )
            return same and bool(result.patch or not failed)
        began_with = self._run.executor.variant(self._climbed.provenance.variant if self._climbed else now.variant)
        if then.variant != as_run(began_with, self._run.eval, "baseline").id:
            return False
        assert isinstance(result, BaselineResult)
        errors = any(result.trials.get(status) for status in ("error", "timeout", "grader_error"))
        return bool(self._climbed) or ((then.cases, then.grader) == (now.cases, now.grader) and not errors)

    def _apply_again(self, result: ClimbResult) -> list[str]:
        """Leave the files as the climb itself would, had it run again. Returns those that were changed."""
        run, baseline = self._run, self._run.subject.baseline
        if baseline.id == result.final_variant or why_not_applied(result.details):
            return []
        try:
            changes = changes_of(run.eval, baseline, run.executor.variant(result.final_variant))
        except BadInput:  # The patch changes API settings that are in the user's code. The result's notes say so.
            return []
        return [] if apply_changes(run.store, run.eval, baseline, changes, result.run_id) else list(changes)
