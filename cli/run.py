"""The commands that run the app."""

from typing import Annotated

from cyclopts import Parameter

from evalclimb.core.errors import BadInput

from .gates import NO_GATES, Accept, GateOptions, show_gated
from .options import COMMON, AllowUnsandboxed, ApproveFixes, Common, EvalPath, PatchOnly
from .output import show_baseline, show_climb


def baseline(
    eval: EvalPath,
    /,
    *,
    fresh: Annotated[bool, Parameter(help="Reuse no stored trial.")] = False,
    limit: Annotated[int | None, Parameter(help="Run only so many cases, train ones first.")] = None,
    case: Annotated[list[str] | None, Parameter(help="Run only the case with this id; repeat it.")] = None,
    tag: Annotated[list[str] | None, Parameter(help="Run only the cases with this tag; repeat it.")] = None,
    accept: Accept = False,
    gates: GateOptions = NO_GATES,
    common: Common = COMMON,
) -> None:
    """Score the app, with an interval, health checks, a noise estimate and a report."""
    gates.check_names(eval)
    if (limit, case, tag) == (None, None, None):
        with common.flows() as flows:
            result = flows.baseline(eval, fresh, accept)
    elif gates.no_regression:
        raise BadInput("--no-regression needs every case. Drop --limit, --case and --tag, or gate with --min-score.")
    else:
        from ..tasks.partial import partial_baseline

        with common.terminal():
            result = partial_baseline(eval, limit, case, tag, fresh, accept)
    show_gated(eval, result, gates, common, show_baseline)


def hillclimb(
    eval: EvalPath,
    /,
    *,
    hint: Annotated[str | None, Parameter(help="Words for the proposer, such as where to look first.")] = None,
    continued: Annotated[
        bool, Parameter(name="--continue", help="Add rounds to the last climb, with one verdict for the whole way.")
    ] = False,
    patch_only: PatchOnly = False,
    approve_fixes: ApproveFixes = False,
    allow_unsandboxed: AllowUnsandboxed = False,
    common: Common = COMMON,
) -> None:
    """Improve the app one patch at a time against held-out cases, and say whether to merge."""
    with common.flows() as flows:
        result = flows.hillclimb(eval, not patch_only, common.yes, approve_fixes, allow_unsandboxed, hint, continued)
    common.show(result, show_climb)
