"""The `failures` command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from evalclimb.core.text import as_text, printable, shorten

from .options import COMMON, Common, EvalPath

if TYPE_CHECKING:
    from ..tasks.offline.failures import FailedCase

_LONGEST = 800
"""The characters of one text that a terminal gets. `--json` has them all."""


def failures(
    eval: EvalPath,
    run: Annotated[str | None, Parameter(help="A run's id or a git ref. By default, the last scored run.")] = None,
    /,
    *,
    all: Annotated[bool, Parameter(help="Show held-out cases too. Later verdicts say that they were read.")] = False,
    metric: Annotated[
        str | None, Parameter(help="The cases that failed on this metric. By default, on the score.")
    ] = None,
    common: Common = COMMON,
) -> None:
    """Show a run's failing train cases, each with the answer and the reason."""
    from ..tasks.offline.failures import failures

    common.show(failures(eval, run, all, metric), _show)


def _with_mean(one: FailedCase, metric: str) -> str:
    return f"{metric} ({one.metrics[metric]:.0%})" if one.metrics[metric] else metric


def _reason(one: FailedCase) -> str:
    """The grade's own reason, and then those of failed metrics that it leaves out."""
    more = (f"{name}: {why}" for name, why in one.failed_metrics.items() if why not in one.reason)
    return "\n".join([one.reason, *more]).strip()


def _show(failed: list[FailedCase]) -> None:
    """Only a case's first line starts at the margin, so no answer can pass for another case."""
    from evalclimb.core.messages.content import without_base64

    from ..reports.formats import percent

    for one in failed:
        tries = f"{one.failed_trials} of {one.trials} trials failed" if one.trials > 1 else None
        facts = [one.split, percent(one.score, 0), tries, None if one.status == "ok" else one.status, *one.tags]
        print("\n" + " ".join(printable(f"{one.case_id} ({', '.join(filter(None, facts))})").split()))
        texts = {
            "input": without_base64(one.input),
            "expected": one.expected,
            "said": "\n".join(f"{turn['role']}: {turn['content']}" for turn in one.conversation) or None,
            "answer": one.answer or "(empty)",
            "tools": one.tool_calls or None,
            "failed": ", ".join(_with_mean(one, name) for name in one.failed_metrics) or None,
            "reason": _reason(one) or None,
        }
        for name, value in texts.items():
            if value is not None:
                print(f"  {name:<10}" + f"\n{'':12}".join(printable(shorten(as_text(value), _LONGEST)).splitlines()))
