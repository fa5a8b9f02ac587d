"""Score the app as it stands, and say how far the score can be trusted."""

from evalclimb.core.eval import Eval
from evalclimb.core.results import BaselineResult
from evalclimb.loading import EvalSource, load_eval

from ..tasks.baseline import check_health, estimate_noise, report_baseline, run_baseline
from ..tasks.level import hold_to_level, read_checkout
from ..tasks.partial import Names, partial_baseline
from ..tasks.runtime.orchestration.flow import redacted_flow
from ..tasks.runtime.run import open_run


@redacted_flow
def baseline(
    eval_path: EvalSource,
    fresh: bool = False,
    accept: bool = False,
    *,
    limit: int | None = None,
    case: Names = None,
    tag: Names = None,
) -> BaselineResult:
    """Score with its interval, health checks, noise estimate and report.

    `fresh` reuses no stored trial. `accept` makes this score the level that `--no-regression` holds later runs against.
    `limit`, `case` and `tag` make the run partial: it has so many cases, or those with one of these ids or tags.
    """
    if (limit, case, tag) != (None, None, None):
        return partial_baseline(eval_path, limit, case, tag, fresh, accept)
    return baseline_steps(load_eval(eval_path), fresh, accept)


def baseline_steps(eval: Eval, fresh: bool = False, accept: bool = False, after: object = None) -> BaselineResult:
    """`after` is the result of the task that these steps follow in a larger graph."""
    here = read_checkout(eval, accept)
    with open_run(eval, "baseline", fresh) as run:
        trials = run_baseline.after(after)(run.id, fresh)
        checks = check_health(run.id, trials)
        noise = estimate_noise(run.id, trials, eval.settings.hillclimb.min_gain, eval.settings.hillclimb.metric)
        report = report_baseline(run.id, trials, checks, noise)
        hold_to_level.after(report)(run.id, here, accept)
        return report.get()
