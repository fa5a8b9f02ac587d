"""The whole chain as one graph: sampling, grader validation, baseline, noise, each round and the report."""

from evalclimb.loading import EvalSource, load_eval
from evalclimb.preflight import why_no_climb

from ..tasks.interview.resampling import sample_again
from ..tasks.offline.apply import restore_interrupted
from ..tasks.pipeline import BaselineOnly, Inputs, Pipeline, PipelineResult, StageRun, check_reuse
from ..tasks.runtime.orchestration.flow import redacted_flow
from ..tasks.runtime.orchestration.reporter import deployed
from ..tasks.runtime.orchestration.step import step
from ..tasks.runtime.run import open_run, run_by_id
from .baseline import baseline_steps
from .hillclimb import climb_steps
from .validate_grader import validation_steps


@redacted_flow
def pipeline(
    eval_path: EvalSource,
    apply: bool = True,
    yes: bool = False,
    approve_fixes: bool = False,
    allow_unsandboxed: bool = False,
    review: str | None = None,
) -> PipelineResult | BaselineOnly:
    """Run again, it redoes only the stages whose inputs changed. All stages share one budget."""
    if not deployed():
        restore_interrupted(eval_path)
    sampled, sampling, unchanged = sample_again(eval_path, review, yes)
    with open_run(load_eval(eval_path), "pipeline") as run:
        check_reuse.after(sampled)(run.id)
        with Pipeline(run, sampling, unchanged) as stages:
            validated, validation = stages.validation(validation_stage, sampled)
            scored, baseline = stages.baseline(baseline_stage, validated)
            if why := why_no_climb(run.eval):
                return BaselineOnly.model_validate(stages.result(validation, baseline, baseline) | {"stopped": why})
            climb = stages.climb(climb_stage, scored, apply and not deployed(), yes, approve_fixes, allow_unsandboxed)
            return PipelineResult.model_validate(stages.result(validation, baseline, climb))


@step("grader validation", cached_by=["inputs"], retries=False)
def validation_stage(run_id: str, inputs: Inputs, after: object) -> StageRun:
    return StageRun(run_id=validation_steps(run_by_id(run_id).eval, after=after).run_id)


@step("baseline", cached_by=["inputs"], retries=False)
def baseline_stage(run_id: str, inputs: Inputs, after: StageRun) -> StageRun:
    return StageRun(run_id=baseline_steps(run_by_id(run_id).eval, after=after).run_id)


@step("hillclimb", cached_by=["inputs"], retries=False)
def climb_stage(
    run_id: str, inputs: Inputs, after: StageRun, apply: bool, yes: bool, approve_fixes: bool, allow_unsandboxed: bool
) -> StageRun:
    eval = run_by_id(run_id).eval
    return StageRun(run_id=climb_steps(eval, apply, yes, approve_fixes, allow_unsandboxed, after).run_id)
