"""Gathers what the proposer and triage may read: the best variant's trials on the train cases."""

from collections import defaultdict
from random import Random

from evalclimb.climb.state import ClimbState
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Attempt, Evidence, Example
from evalclimb.core.messages.content import plain
from evalclimb.core.records import Json, Transcript
from evalclimb.core.text import clean, shorten

from .climb import Climb

_MOST_EXAMPLES = 300
"""Of failures, and of passes."""
_RESULT_CHARS = 1000


def with_hint(eval: Eval, hint: str | None) -> Eval:
    """The eval with this hint in place of its own. None leaves its own, and empty text removes it."""
    if hint is None:
        return eval
    climb = eval.settings.hillclimb.model_copy(update={"hint": clean(hint).strip() or None})
    return eval.changed(settings=eval.settings.model_copy(update={"hillclimb": climb}))


def gather_evidence(climb: Climb, state: ClimbState, for_triage: bool = False) -> Evidence:
    """The only place where cases are chosen for a proposer, and it takes them from train alone."""
    executor, settings, move = climb.run.executor, climb.settings, None if for_triage else state.move
    best, cases = executor.variant(state.best), executor.eval.cases
    train = {case.id: case for case, split in zip(cases, climb.splits, strict=True) if split == "train"}
    trials = [one for one in climb.trials(best.id, "train") if for_triage or one.counted is not None]
    scores = {case.id: float(score) for case, score in zip(cases, climb.search_at(state).train_scores(), strict=True)}
    ran = sorted({one.case_id for one in trials if for_triage or one.case_id not in state.aside})
    Random(f"{executor.eval.settings.seed} {best.id}").shuffle(ran)
    failed = {one.case_id for one in trials if (one.score or 0) < 1}
    failing = [name for name in ran if name in failed][:_MOST_EXAMPLES]
    passing = [name for name in ran if name not in failed][:_MOST_EXAMPLES]
    chosen, attempts = {*failing, *passing}, defaultdict[str, list[Attempt]](list)
    found = executor.transcripts([one for one in trials if one.case_id in chosen])
    for transcript in sorted(found, key=lambda one: (one.trial.score or 0, one.trial.repeat)):
        attempts[transcript.trial.case_id].append(_attempt(transcript))

    def example(name: str) -> Example:
        case, tried = train[name], attempts[name]
        shown = {"input": case.input, "expected": case.expected, "tags": case.tags, "why_hard": case.why_hard}
        shown["attachments"] = [one.name for one in case.attachments]
        if not for_triage and (diagnosis := state.diagnoses.get(name)) != tried[0].reason:
            shown["diagnosis"] = diagnosis
        return Example.model_validate(
            {"id": name, "score": sum(a.score or 0 for a in tried) / len(tried), "attempts": tried, **shown}
        )

    known = [scores[name] for name in train if scores[name] >= 0]
    editable = {name: text for name, text in best.files.items() if climb.surfaces.may_edit(name)}
    return Evidence(
        round=len(state.rounds) + 1,
        goal=settings.goal,
        aim=move.aim if move else "",
        hint=settings.hint,
        audit=bool(move and move.phase == "audit"),
        files=editable,
        settings=best.api.model_dump(exclude_defaults=True),
        editable_settings=settings.editable_settings,
        references=climb.references,
        context={name: text for name, text in best.files.items() if name not in editable},
        protected=settings.protected,
        grader=executor.grader.description,
        train_cases=len(train),
        train_score=sum(known) / max(len(known), 1),
        noise=state.noise.detectable_gain,
        failures=[example(name) for name in failing],
        passes=[example(name) for name in passing],
        rounds=list(state.told),
    )


def _attempt(transcript: Transcript) -> Attempt:
    trial, answer = transcript.trial, transcript.answer
    return Attempt(
        output=answer.output,
        status=trial.status,
        score=trial.score,
        reason=trial.error or transcript.reason,
        extracted=trial.extracted,
        tool_calls=_with_results(transcript),
    )


def _with_results(transcript: Transcript) -> list[Json]:
    """The tool calls and what each returned, which is where a fault of the harness shows. A skill's text is known."""
    turns = (turn["content"] for call in transcript.calls for turn in call.request["messages"][-1:])
    blocks: list[Json] = [block for turn in turns if not isinstance(turn, str) for block in turn]
    results = {block["tool_use_id"]: block.get("content", "") for block in blocks if "tool_use_id" in block}
    uses = [b for call in transcript.calls for b in call.response.get("content", ()) if b["type"].endswith("tool_use")]
    if len(uses) != len(transcript.answer.tool_calls):
        return list(transcript.answer.tool_calls)
    return [
        call | {"result": shorten(plain(results[use["id"]]), _RESULT_CHARS)}
        if use.get("id") in results and call["name"] != "skill"
        else call
        for call, use in zip(transcript.answer.tool_calls, uses, strict=True)
    ]
