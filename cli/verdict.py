"""The command that judges an edit made by hand."""

from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from .gates import NO_VERDICT_GATES, VerdictGateOptions, show_gated
from .options import COMMON, Common, EvalPath
from .output import show_checks, show_details, show_footer

if TYPE_CHECKING:
    from evalclimb.core.results import VerdictResult


def verdict(
    eval: EvalPath,
    /,
    *,
    against: Annotated[str | None, Parameter(help="A branch, tag or commit. By default, the default branch.")] = None,
    no_worse: Annotated[
        bool, Parameter(help="Prove only that the score fell by less than `hillclimb.margin`.")
    ] = False,
    goal: Annotated[
        Literal["quality", "cost", "latency"] | None, Parameter(help="What to prove. By default, `hillclimb.goal`.")
    ] = None,
    gates: VerdictGateOptions = NO_VERDICT_GATES,
    common: Common = COMMON,
) -> None:
    """Run the working tree and a git ref afresh on held-out cases, and say whether to merge."""
    gates.check_names(eval)
    always_score = gates.min_score is not None or bool(gates.min_metric)
    with common.flows() as flows:
        result = flows.verdict(eval, against, no_worse, goal, always_score=always_score)
    show_gated(eval, result, gates, common, _for_people)


def _for_people(result: "VerdictResult") -> None:
    show_details(result.details, bool(result.gain.cases), f"at {result.against.ref}", "in the working tree")
    show_checks(check for check in [*result.details.guardrails, *result.checks] if check.status != "pass")
    show_footer(result)
