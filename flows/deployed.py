"""The flows as deployments run them. Their parameters are the Run form: each is described, and each has an effect."""

from inspect import unwrap
from typing import Annotated, Any

from pydantic import Field, ValidationError

from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput
from evalclimb.core.results import ClimbResult
from evalclimb.stats.alarms.regression import NightlyResult

from ..tasks.interview.finish import BuildResult
from ..tasks.pipeline import BaselineOnly, PipelineResult
from ..tasks.runtime.orchestration.flow import redacted_flow
from .build_eval import build_eval as build_eval_flow
from .hillclimb import hillclimb as hillclimb_flow
from .nightly import nightly as nightly_flow
from .pipeline import pipeline as pipeline_flow


def _field(title: str, description: str, pattern: str | None = None) -> Any:
    """Prefect replaces a field's `title` with the parameter's name, but keeps its extras."""
    return Field(description=description, pattern=pattern, json_schema_extra={"title": title})


EvalFile = Annotated[str, _field("Eval file", "The eval's settings, on the machine that does the run.")]
TakeDefaults = Annotated[
    bool,
    _field(
        "Do not ask",
        "Off, the run pauses at each question. On, it climbs despite any warning, adds no new cases to an eval that "
        "has some, and makes no fix unless that is switched on below.",
    ),
]
ApproveFixes = Annotated[
    bool,
    _field(
        "Make proposed fixes",
        "When triage finds a train case or the grader's wording at fault, edit the eval's files without asking.",
    ),
]
AllowUnsandboxed = Annotated[
    bool,
    _field(
        "Allow code outside a sandbox",
        "On a machine with neither Landlock nor bubblewrap, run model-written code with all of the worker's rights.",
    ),
]
Accept = Annotated[
    bool,
    _field("Accept this score", "Make this run's score the level that later nights are held to, even if it is lower."),
]
Hint = Annotated[str, _field("Hint", "Advice for the proposer. Left empty, `hillclimb.hint` of the eval holds.")]
Continued = Annotated[
    bool, _field("Continue the last climb", "Add rounds to the last climb, with one verdict against its baseline.")
]
Review = Annotated[
    str,
    _field(
        "Review of new cases",
        "For an eval that samples its logs: `approve` adds the new inputs, and `skip` leaves them for later. Left "
        "empty, the run asks when the logs have changed.",
    ),
]
Folder = Annotated[str, _field("Folder", "The app's folder, on the machine that does the run. The eval goes there.")]
Name = Annotated[
    str, _field("Name", "For a folder that has an `eval.yaml` already. The new eval is `NAME.eval.yaml`.", r"^[\w-]*$")
]
Size = Annotated[str, _field("Cases to sample", "The most cases to take from logs. Left empty, 100.", r"^\d*$")]
Budget = Annotated[
    str,
    _field(
        "Budget in dollars", "The most that this run, and each run of the eval, may spend. Left empty, 20.", r"^[\d.]*$"
    ),
]
Tools = Annotated[str, _field("File of tools", "For an app that is a prompt with tools: the file that defines them.")]
TakeAllDefaults = Annotated[
    bool, _field("Do not ask", "Take every default: approve the cases unread, and pay for a baseline.")
]
Restart = Annotated[bool, _field("Start afresh", "Forget the answers of an earlier, unfinished interview.")]


@redacted_flow
def nightly(eval_path: EvalFile, accept: Accept = False) -> NightlyResult:
    """Run every case afresh and compare with earlier nights."""
    return unwrap(nightly_flow.fn)(eval_path, accept)


@redacted_flow
def hillclimb(
    eval_path: EvalFile,
    hint: Hint = "",
    continued: Continued = False,
    yes: TakeDefaults = False,
    approve_fixes: ApproveFixes = False,
    allow_unsandboxed: AllowUnsandboxed = False,
) -> ClimbResult:
    """Improve the app one patch at a time, and say whether to merge. The patch is saved, and never applied."""
    return unwrap(hillclimb_flow.fn)(eval_path, False, yes, approve_fixes, allow_unsandboxed, hint or None, continued)


@redacted_flow
def pipeline(
    eval_path: EvalFile,
    review: Review = "",
    yes: TakeDefaults = False,
    approve_fixes: ApproveFixes = False,
    allow_unsandboxed: AllowUnsandboxed = False,
) -> PipelineResult | BaselineOnly:
    """Sample, validate the grader, score the app and climb. The patch is saved, and never applied."""
    return unwrap(pipeline_flow.fn)(eval_path, False, yes, approve_fixes, allow_unsandboxed, review or None)


@redacted_flow
def build_eval(
    folder: Folder,
    name: Name = "",
    size: Size = "",
    budget: Budget = "",
    tools: Tools = "",
    yes: TakeAllDefaults = False,
    restart: Restart = False,
) -> BuildResult:
    """Interview the user and write an eval."""
    given = {"name": name, "size": size, "budget": budget, "tools": tools}
    try:
        answers = Answers.model_validate({field: text for field, text in given.items() if text})
    except ValidationError as error:
        raise BadInput(" ".join(f"`{one['loc'][0]}`: {one['msg']}." for one in error.errors())) from None
    return unwrap(build_eval_flow.fn)(folder, answers, yes, restart)
