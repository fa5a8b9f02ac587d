"""The end of `build-eval`: the baseline, and what the user is left with."""

from pydantic import BaseModel

from evalclimb.apps import read_variant
from evalclimb.core.eval import Eval
from evalclimb.core.records import Json
from evalclimb.core.results import BaselineResult, Check
from evalclimb.datasets.draft import SourceSummary, warnings
from evalclimb.datasets.progress import InterviewProgress
from evalclimb.graders.validation.checks import ValidationResult

from ...reports.html.review.cases import CasesView
from ...storage.trials import total_cost
from ..offline.render import headline
from ..publish import finish, paid
from ..runtime import forecast
from .progress import Interview


class BuildResult(BaseModel, frozen=True):
    eval: str
    """The path of the settings."""
    files: list[str]
    cases: int
    sources: list[SourceSummary]
    warnings: list[Check]
    review: str
    """The page that shows the cases."""
    grader: Json
    validation: ValidationResult | None
    baseline: BaselineResult | None
    cost_usd: float | None


def wants_baseline(interview: Interview, eval: Eval) -> bool:
    variant = read_variant(eval)
    if interview.asks("baseline") and not interview.yes:
        expected = forecast.forecast(eval, variant, len(eval.cases) * eval.settings.repeats)
        interview.console.tell(f"{forecast.size(eval, variant)}. {forecast.describe(eval, variant, expected)}")
    return interview.choose("baseline", "Validate the grader and run the baseline?", "yes", "no") == "yes"


def finish_interview(
    interview: Interview, validation: ValidationResult | None = None, baseline: BaselineResult | None = None
) -> BuildResult:
    run, progress, draft = interview.run, interview.progress, interview.progress.draft
    finish(run, baseline, headline(baseline) if baseline else f"wrote {interview.path.name}", cost := paid(run))
    # A case may have been dropped or edited for what it held, so no draft outlasts the interview.
    CasesView(interview.folder.name, draft.with_candidates(draft.kept)).write_copy(interview.review_page)
    interview.progress = InterviewProgress(finished=True)
    interview.save()
    costs = [cost, *(one.cost_usd for one in (validation, baseline) if one)]
    return BuildResult(
        eval=str(interview.path),
        files=list(progress.files.values()),
        cases=len(draft.kept),
        sources=draft.sources,
        warnings=warnings(draft),
        review=str(interview.review_page),
        grader=progress.grader,
        validation=validation,
        baseline=baseline,
        cost_usd=total_cost(costs),
    )
