"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

EvalPath = Annotated[Path, Parameter(name="EVAL", help="The eval.yaml, or its folder.")]
AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON value on standard output, and nothing else.")]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Take the default at each question.")]
ApproveFixes = Annotated[bool, Parameter(help="Make every fix to a case or the grader that triage proposes.")]
AllowUnsandboxed = Annotated[bool, Parameter(help="Run patched code even where it cannot be isolated.")]
PatchOnly = Annotated[bool, Parameter(help="Leave your files alone, and only save the patch.")]
