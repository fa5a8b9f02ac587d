"""Grade stored trials with today's grader, without calling the app."""

from functools import partial

from evalclimb.loading import EvalSource, load_eval
from evalclimb.stats.comparison import RegradeResult

from ..tasks.baseline import check_health, estimate_noise
from ..tasks.regrade import choose_run, grade_stored, regrading, report_regrade
from ..tasks.runtime.orchestration.flow import redacted_flow
from ..tasks.runtime.run import open_run


@redacted_flow
def regrade(eval_path: EvalSource, run: str | None = None) -> RegradeResult:
    """`run` is a run's id, part of it, or a git ref. By default, the last run that scored the app."""
    earlier, pool = choose_run(eval_path, run)
    eval = load_eval(eval_path)
    with open_run(eval, "regrade", earlier.run_id, partial(regrading, earlier, pool)) as this:
        trials = grade_stored(this.id, earlier.run_id, pool)
        checks = check_health(this.id, trials)
        noise = estimate_noise(this.id, trials, eval.settings.hillclimb.min_gain, eval.settings.hillclimb.metric)
        return report_regrade(this.id, earlier.run_id, trials, checks, noise).get()
