"""The steps of a baseline as Prefect tasks. A nightly run and a regrade use some of them too."""

from . import scoring
from .runtime.orchestration.step import step

run_baseline = step("baseline trials")(scoring.run_baseline)
check_health = step("health checks")(scoring.check_health)
estimate_noise = step("noise estimate", cached_by=["trials", "min_gain", "metric"])(scoring.estimate_noise)
report_baseline = step("baseline report")(scoring.report_baseline)
