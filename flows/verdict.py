"""Judge the working tree against a git ref, and say whether to merge."""

from evalclimb.against import comparing
from evalclimb.apps import freeze
from evalclimb.core.results import VerdictResult
from evalclimb.core.settings.climb import Goal
from evalclimb.loading import EvalSource, load_eval

from ..tasks.runtime.orchestration.flow import redacted_flow
from ..tasks.verdict import judge_edit, open_verdict, report_verdict, start_both_sides, tell_plan


@redacted_flow
def verdict(
    eval_path: EvalSource,
    against: str | None = None,
    no_worse: bool = False,
    goal: Goal | None = None,
    always_score: bool = False,
) -> VerdictResult:
    """Run both versions afresh on held-out cases. `against` is a git ref, by default the default branch.

    `no_worse` asks only for proof that the score fell by less than `hillclimb.margin`. `goal` stands in for
    `hillclimb.goal`. Where the two versions are the same nothing runs, unless `always_score` asks for their score.
    """
    eval = freeze(load_eval(eval_path))
    with comparing(eval, against) as sides, open_verdict(sides, no_worse, goal) as (run_id, edit):
        edit = tell_plan(run_id, edit)
        edit = start_both_sides(run_id, edit)
        given = judge_edit(run_id, edit, always_score)
        return report_verdict(run_id, edit, given).get()
