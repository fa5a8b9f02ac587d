"""The commands that chain the others: `build-eval`, `pipeline` and `demo`."""

from __future__ import annotations

import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from evalclimb.core.errors import BadInput

from .options import COMMON, AllowUnsandboxed, ApproveFixes, Common, EvalPath, PatchOnly
from .output import line, show_baseline, show_checks, show_climb

if TYPE_CHECKING:
    from evalclimb.core.results import BaselineResult, ClimbResult
    from evalclimb.graders.validation.checks import ValidationResult

    from ..tasks.interview.finish import BuildResult
    from ..tasks.pipeline import BaselineOnly, PipelineResult

Text = str | None
Texts = list[str] | None
YesOrNo = Literal["yes", "no"] | None
Review = Annotated[Text, Parameter(help="Commands for the review of cases, such as 'drop 3; approve'.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class InterviewFlags:
    source: Annotated[Texts, Parameter(help="A log, tickets, cases or a folder; repeat it. Or `none`.")] = None
    input_column: Annotated[Text, Parameter(help="The column of a table that is the input.")] = None
    expected_column: Annotated[Text, Parameter(help="The column of a table that is the right answer.")] = None
    retention: Annotated[
        Literal["commit", "local", "none"] | None, Parameter(help="Keep logged text in git, out of git, or not at all.")
    ] = None
    redact: Annotated[YesOrNo, Parameter(help="Replace private data. Default: yes.")] = None
    size: Annotated[int | None, Parameter(help="How many cases to sample. Default: 100.")] = None
    app: Annotated[
        Text, Parameter(help="FILE:function, a prompt file, a skill, a command, a URL, a file of outputs, or `logged`.")
    ] = None
    model: Annotated[Text, Parameter(help="The model that runs the app.")] = None
    simulated_user: Annotated[Text, Parameter(help="The model that plays cases with a scenario, or `none`.")] = None
    tools: Annotated[Text, Parameter(help="The file of tools for an app that is a prompt, or `none`.")] = None
    synthesize: Annotated[int | None, Parameter(help="How many cases a model should write.")] = None
    review: Review = None
    logged_answers: Annotated[
        Literal["accept", "ignore"] | None, Parameter(help="`accept` says that you have checked them. Default: ignore.")
    ] = None
    unanswered: Annotated[Literal["drop", "judge"] | None, Parameter(help="For cases with no expected answer.")] = None
    grader: Annotated[Text, Parameter(help="A type, file.py:function, or 'command: ...'. Default: the cheapest.")] = (
        None
    )
    judge: Annotated[Text, Parameter(help="The model that judges, if the grader needs one.")] = None
    claim: Annotated[Texts, Parameter(help="A claim of the rubric; repeat it. Default: drafted.")] = None
    grades: Annotated[Text, Parameter(help="Your word on the sample grades, such as 'fail 2; agree', or `skip`.")] = (
        None
    )
    baseline: Annotated[YesOrNo, Parameter(help="Run the baseline at the end. Default: yes.")] = None
    budget: Annotated[float | None, Parameter(help="The most US dollars for a run. Default: 20.")] = None
    name: Annotated[Text, Parameter(help="Write NAME.eval.yaml, for a second eval in one folder.")] = None


def build_eval(
    folder: Annotated[
        Path,
        Parameter(name="DIR", help="The eval's folder: your app's, or one in its repository. By default, this one."),
    ] = Path(),
    /,
    *,
    flags: InterviewFlags = InterviewFlags(),
    restart: Annotated[bool, Parameter(help="Forget the answers of an interrupted interview.")] = False,
    prefect_yaml: Annotated[
        bool, Parameter(help="Also write a prefect.yaml for your own Prefect server. For an existing eval, only that.")
    ] = False,
    common: Common = COMMON,
) -> None:
    """Build an eval from your logs, tickets and cases: an interview, two reviews and a baseline."""
    from pydantic import ValidationError

    from evalclimb.core.building import Answers
    from evalclimb.core.settings.base import explain

    try:
        answers = Answers(**asdict(flags))
    except ValidationError as error:
        raise BadInput(explain(error).replace("`", "`--", 1)) from None
    if prefect_yaml and (path := folder / answers.eval_file).exists():
        written = _write_prefect_yaml(path)
        return common.show({"prefect_yaml": written}, lambda _: None)
    with common.flows() as flows:
        result = flows.build_eval(folder, answers, common.yes, restart)
    if prefect_yaml:
        _write_prefect_yaml(Path(result.eval))
    return common.show(result, _show_build)


def _write_prefect_yaml(eval_path: Path) -> Path:
    from ..tasks.runtime.orchestration.deployments import write_prefect_yaml

    written = write_prefect_yaml(eval_path)
    print(f"Wrote {written}. Its first lines say how to deploy it.", file=sys.stderr)
    return written


def _show_grader_warnings(validation: ValidationResult, later: BaselineResult | ClimbResult | None) -> None:
    """Print the grader's warnings and failures, except those that the later result will print again."""
    repeated = {check.name for check in later.checks} if later else set[str]()
    show_checks(check for check in validation.checks if check.status != "pass" and check.name not in repeated)


def _show_build(result: BuildResult) -> None:
    path = Path(result.eval)
    name = shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
    line("")
    if result.validation:
        line((f"{result.validation.headline}.", "bold"), f" Details: {result.validation.report}")
        _show_grader_warnings(result.validation, result.baseline)
    if result.baseline:
        show_baseline(result.baseline)
    if result.validation and not result.validation.passed:
        line(("Next", "bold"), f": do not trust this score yet. Fix `grader`, and run evalclimb validate-grader {name}")
    else:
        line(("Next", "bold"), f": evalclimb {'pipeline' if result.baseline else 'baseline'} {name}")


def pipeline(
    eval: EvalPath,
    /,
    *,
    patch_only: PatchOnly = False,
    review: Review = None,
    approve_fixes: ApproveFixes = False,
    allow_unsandboxed: AllowUnsandboxed = False,
    common: Common = COMMON,
) -> None:
    """Sampling, grader validation, baseline, climb and report. Unchanged steps are not run again."""
    with common.flows() as flows:
        result = flows.pipeline(eval, not patch_only, common.yes, approve_fixes, allow_unsandboxed, review)
    common.show(result, _show_pipeline)


def demo(
    folder: Annotated[Path, Parameter(name="DIR", help="By default, ./evalclimb-demo.")] = Path("evalclimb-demo"),
    /,
    *,
    quick: Annotated[bool, Parameter(help="Stop after one round.")] = False,
    model: Annotated[str | None, Parameter(help="Take this model. Claude needs a key, and spends up to $5.")] = None,
    common: Common = COMMON,
) -> None:
    """Copy an example to DIR and hillclimb it on a local model, with no key."""
    with common.flows() as flows:
        result = flows.demo(folder, quick, model, common.yes)
    common.show(result, _show_pipeline)


def _show_pipeline(result: PipelineResult | BaselineOnly) -> None:
    from ..reports.formats import interval, percent

    _show_grader_warnings(result.validation, result)
    if result.verdict is None:
        show_baseline(result)
        line(result.stopped)
        return
    score = result.baseline.score
    line(f"Baseline on all {score.cases:,} cases: {percent(score.mean)} (95% interval {interval(score)}).")
    show_climb(result)
