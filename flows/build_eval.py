"""From an app and its logs to approved cases, a checked grader, `eval.yaml` and a baseline."""

from pathlib import Path

from evalclimb.core.building import Answers
from evalclimb.loading import load_eval

from ..tasks.interview.app_choice import choose_app
from ..tasks.interview.case_review import review_cases, settle_answers
from ..tasks.interview.conversations import choose_tools, choose_user
from ..tasks.interview.eval_files import write_eval
from ..tasks.interview.finish import BuildResult, finish_interview, wants_baseline
from ..tasks.interview.grade_review import check_grades
from ..tasks.interview.grader_choice import choose_grader
from ..tasks.interview.progress import Interview
from ..tasks.interview.resampling import note_sample
from ..tasks.interview.sourcing import add_synthetic, choose_sources, draw_sample, offer_sample
from ..tasks.runtime.orchestration.flow import redacted_flow
from .baseline import baseline_steps
from .validate_grader import validation_steps


@redacted_flow
def build_eval(
    folder: str | Path = ".", answers: Answers | None = None, yes: bool = False, restart: bool = False
) -> BuildResult:
    """Interview the user and write an eval in `folder`. `answers` settles questions in advance."""
    with Interview(Path(folder).expanduser().resolve(), answers or Answers(), yes, restart).open() as interview:
        if not interview.path.exists():
            draw_sample(interview, choose_sources(interview))
            choose_app(interview)
            offer_sample(interview)
            add_synthetic(interview)
            review_cases(interview)
            settle_answers(interview)
            choose_user(interview)
            choose_tools(interview)
            choose_grader(interview)
            check_grades(interview)
            note_sample(interview)
            write_eval(interview)
        eval = load_eval(interview.path)
        if not wants_baseline(interview, eval):
            return finish_interview(interview)
        return finish_interview(interview, validation_steps(eval), baseline_steps(eval))
