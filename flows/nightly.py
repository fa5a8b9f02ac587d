"""Fresh trials against the history, with an alarm only for a real fall."""

from evalclimb.loading import EvalSource, load_eval
from evalclimb.stats.alarms.regression import NightlyResult

from ..tasks.baseline import estimate_noise, run_baseline
from ..tasks.level import hold_to_level, read_checkout
from ..tasks.nightly import announce_night, compare_with_history, open_night, report_night
from ..tasks.offline.housekeeping import tidy
from ..tasks.runtime.orchestration.flow import redacted_flow


@redacted_flow
def nightly(eval_path: EvalSource, accept: bool = False) -> NightlyResult:
    """Run every case afresh and compare with earlier nights. `accept` makes tonight's score the new level."""
    eval = load_eval(eval_path)
    here = read_checkout(eval)
    with open_night(eval) as run:
        trials = run_baseline(run.id, fresh=True)
        compared = compare_with_history(run.id, trials, here.branch, accept)
        noise = estimate_noise(run.id, trials, eval.settings.hillclimb.min_gain, eval.settings.hillclimb.metric)
        report = report_night(run.id, trials, compared, noise)
        hold_to_level.after(report)(run.id, here, accept)
        announce_night(run.id, report)
        result = report.get()
    if eval.settings.keep_transcripts_days:
        tidy(eval_path)
    return result
