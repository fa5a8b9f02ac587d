"""The artifact of a pipeline run, which sums up each stage and the verdict."""

from collections.abc import Collection, Iterator, Mapping

from evalclimb.core.building import Sampling
from evalclimb.core.errors import Problem
from evalclimb.core.results import BaselineResult, ClimbResult, RunResult
from evalclimb.core.text import plural
from evalclimb.preflight import why_no_climb

from ..reports.formats import dollars, words
from ..reports.outcomes import outcome_of
from ..reports.pipeline import StageRow, pipeline_markdown
from ..reports.summary import code, prose
from ..reports.views.headlines import baseline_sentence, health_checks
from .announce import announce_outcome
from .offline.render import headline
from .runtime.orchestration.ending import CANCELLED, is_cancel
from .runtime.run import OpenRun

_STAGES = {"validation": "Grader validation", "baseline": "Baseline", "hillclimb": "Climb"}


def announce_pipeline(
    run: OpenRun,
    sampling: Sampling | None,
    finished: Mapping[str, RunResult],
    cached: Collection[str],
    error: BaseException | None,
) -> None:
    """`finished` has the results of the stages that the run came through, in order, and `error` is what stopped it."""
    rows = [StageRow("Sampling", sampling.summary if sampling else "The eval samples no logs.")]
    for name, title in _STAGES.items():
        if result := finished.get(name):
            work = f"Cached from {result.run_id}" if name in cached else _cost(result)
            rows.append(
                StageRow(title, " ".join(_found(result)), work, [run.context.reporter.link("Report", result.report)])
            )
        else:
            rows.append(StageRow(title, "Not finished." if error else why_no_climb(run.eval) or ""))
    notes = [prose(run.context.spending())]
    if error:
        outcome, summary = "Cancelled" if is_cancel(error) else "Failed", _why(error)
    else:
        name, last = [*finished.items()][-1]
        found = outcome_of(last, headline(last))
        outcome, summary = words(found.word.replace("-", " ")) or "Scored", found.summary
        if isinstance(last, ClimbResult) and last.patch:
            notes.insert(0, f"Patch: {code(last.patch)}")
        if name in cached:  # A stage that ran has announced its own outcome.
            announce_outcome(run, last, headline(last))
    markdown = pipeline_markdown(run.eval.name, outcome, summary, rows, *notes)
    run.context.reporter.post("pipeline", f"Pipeline: {outcome}", markdown)


def _cost(result: RunResult) -> str:
    return "Ran, at an unknown cost" if result.cost_usd is None else f"Ran, for {dollars(result.cost_usd)}"


def _found(result: RunResult) -> Iterator[str]:
    if isinstance(result, ClimbResult):
        kept = sum(one.decision == "kept" for one in result.rounds)
        line = outcome_of(result, headline(result)).line
        yield f"{line[:1].upper()}{line[1:]}. {plural(len(result.rounds), 'round')}, {kept} kept. {result.stopped}"
    elif isinstance(result, BaselineResult):
        yield baseline_sentence(result)
        if doubts := [check.name for check in health_checks(result) if check.status != "pass"]:
            yield f"Checks in doubt: {', '.join(doubts)}."
    else:
        yield f"{headline(result)}."


def _why(error: BaseException) -> str:
    """The message of an error that is no `Problem` may hold anything."""
    if isinstance(error, Problem):
        return str(error)
    return CANCELLED if is_cancel(error) else f"It crashed with {type(error).__name__}. The log has the traceback."
