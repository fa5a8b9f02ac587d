"""Gathers what the proposer and triage may read: the trials on the train cases, and the app's files."""

from collections import defaultdict
from dataclasses import replace
from random import Random

import numpy as np

from evalclimb.climb.proposers.app_files import other_files
from evalclimb.climb.proposers.library import CaseFile, LibraryBuilder, own_reason
from evalclimb.climb.state import ClimbState
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Attempt, Evidence, Example, MetricGrade, MetricLevel
from evalclimb.core.messages.content import plain
from evalclimb.core.records import Json, Transcript, Trial
from evalclimb.core.results import THE_SCORE
from evalclimb.core.text import clean, shorten
from evalclimb.stats.metrics import metric_names

from ..runtime.run import OpenRun
from .climb import Climb, climb_by_id
from .vetting import paste_finder

_MOST_EXAMPLES = 300
"""Of failures, and of passes."""
_MOST_CASE_FILES, _MOST_CHANGED_FILES = 1000, 100
"""In the library: of train cases, and of the cases that one patch fixed or broke."""
_RESULT_CHARS = 1000
_MOST_NAMED = 5
_PLAYED = (
    "\n\nA case with a `scenario` is played by a simulated user, who cannot be changed. The app never sees the "
    "scenario: it knows only what that user says in the `conversation`, and its `output` is only its last reply."
)


def with_hint(eval: Eval, hint: str | None) -> Eval:
    """The eval with this hint in place of its own. None leaves its own, and empty text removes it."""
    if hint is None:
        return eval
    climb = eval.settings.hillclimb.model_copy(update={"hint": clean(hint).strip() or None})
    return eval.changed(settings=eval.settings.model_copy(update={"hillclimb": climb}))


def gather_evidence(climb: Climb, state: ClimbState, for_triage: bool = False) -> Evidence:
    """What the proposer or triage is given for this state. Its library may be read later, and on any thread."""
    executor, settings, move = climb.run.executor, climb.settings, None if for_triage else state.move
    best, train = executor.variant(state.best), _Train(climb, state, for_triage)
    own = train.trials_of(state.best)
    ran = sorted(own)
    Random(f"{executor.eval.settings.seed} {best.id}").shuffle(ran)
    failed = {name for name in ran if any(map(climb.fails, own[name]))}
    failing, passing = [name for name in ran if name in failed], [name for name in ran if name not in failed]
    chosen, attempts = [*failing[:_MOST_EXAMPLES], *passing[:_MOST_EXAMPLES]], defaultdict[str, list[Attempt]](list)
    found = executor.transcripts([trial for name in chosen for trial in own[name]])
    for transcript in sorted(found, key=lambda one: (one.trial.score or 0, one.trial.repeat)):
        attempts[transcript.trial.case_id].append(_attempt(transcript, climb.rules.metric))

    def example(name: str) -> Example:
        case, tried = train.cases[name], attempts[name]
        shown = {"input": case.input, "expected": case.expected, "tags": case.tags, "why_hard": case.why_hard}
        shown |= {"attachments": [one.name for one in case.attachments]}
        if not for_triage and (diagnosis := state.diagnoses.get(name)) != tried[0].reason:
            shown["diagnosis"] = diagnosis
        return Example.model_validate(
            {"id": name, "score": sum(a.score or 0 for a in tried) / len(tried), "attempts": tried, **shown}
        )

    editable = {name: text for name, text in best.files.items() if climb.surfaces.may_edit(name)}
    library = LibraryBuilder(executor.transcripts)
    if not for_triage:
        for name in list(dict.fromkeys([*chosen, *failing, *passing]))[:_MOST_CASE_FILES]:
            file = train.file(own[name], "")._replace(output=attempts[name][0].output if name in attempts else "")
            library.add_case(f"train/{'failing' if name in failed else 'passing'}", file)
        _add_rounds(library, train, state)
        library.add_files("app", executor.eval.folder, climb.run.once(_other_files) | {**best.files}, editable)
        library.add_files("references", executor.eval.folder, climb.references)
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
        grader=executor.grader.description + _PLAYED * bool(executor.eval.settings.simulated_user),
        train_cases=len(train.cases),
        train_score=float(np.nanmean(climb.search_at(state).train_scores())),
        metrics=_metric_levels(climb, state),
        margin=settings.margin if climb.rules.hold else None,
        noise=state.noise.detectable_gain,
        failures=[example(name) for name in failing[:_MOST_EXAMPLES]],
        passes=[example(name) for name in passing[:_MOST_EXAMPLES]],
        rounds=list(state.told),
        library=library.build(),
    )


def _metric_levels(climb: Climb, state: ClimbState) -> dict[str, MetricLevel]:
    """The names come from the settings and from train trials alone: a held-out case may have its own."""
    search, rules = climb.search_at(state), climb.rules
    names = dict.fromkeys([rules.metric, *rules.hold, *metric_names(climb.trials(state.best, "train"))])

    def mean(variant: str, name: str | None) -> float | None:
        exact = search.train_mean(variant, name)
        return exact and round(exact, 3)

    return {
        name or THE_SCORE: MetricLevel(
            role=rules.role(name),
            train_score=mean(state.best, name),
            baseline_train_score=mean(climb.run.subject.baseline.id, name) if name in rules.hold else None,
        )
        for name in (names if any(names) else ())
    }


class _Train:
    """The only place where cases are chosen for a proposer, and it takes them from train alone.

    Its trials have the climb's target as their score, where that applies.
    """

    def __init__(self, climb: Climb, state: ClimbState, for_triage: bool) -> None:
        self._executor = executor = climb.run.executor
        self.cases = {c.id: c for c, split in zip(executor.eval.cases, climb.splits, strict=True) if split == "train"}
        self._trials = defaultdict[str, defaultdict[str, list[Trial]]](lambda: defaultdict(list))
        for trial in [trial for trial in list(executor.used.values()) if trial.case_id in self.cases]:
            if for_triage or (trial.counted is not None and trial.case_id not in state.aside):
                self._trials[trial.variant][trial.case_id].append(_on_target(trial, climb))

    def trials_of(self, variant: str) -> dict[str, list[Trial]]:
        return dict(self._trials[variant])

    def file(self, trials: list[Trial], note: str) -> CaseFile:
        return CaseFile(self.cases[trials[0].case_id], trials, self._executor.variant(trials[0].variant).files, note)


def _on_target(trial: Trial, climb: Climb) -> Trial:
    target, hold = climb.rules.metric, climb.rules.hold
    if trial.score is None or not (target or hold):
        return trial
    values = {name or THE_SCORE: trial.counted_for(name) for name in (*trial.metrics, *filter(None, [target]), *hold)}
    metrics = {name: value for name, value in values.items() if value is not None}
    return replace(trial, score=metrics.get(target or "", trial.score), metrics=metrics)


def _add_rounds(library: LibraryBuilder, train: _Train, state: ClimbState) -> None:
    variants = {round.number: round.variant for round in state.rounds}
    for past in state.told:
        if past.diff:
            library.add_text(f"rounds/{past.number}/patch.diff", past.diff)
        trials = train.trials_of(variants[past.number] or "")
        for verb, names in (("fixed", past.fixed), ("broke", past.broke)):
            note = f"These attempts are under the patch of round {past.number}, which {verb} this case."
            for name in [name for name in names if name in trials][:_MOST_CHANGED_FILES]:
                library.add_case(f"rounds/{past.number}/{verb}", train.file(trials[name], note))


def _other_files(run: OpenRun) -> dict[str, str]:
    climb = climb_by_id(run.id)
    finder, own = paste_finder(climb), run.subject.baseline.files
    found, left_out = other_files(run.eval, finder.gives_away)
    if named := [f"{name} ({why})" for name, why in left_out.items() if name not in {*own, *climb.references}]:
        more = f", and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
        run.console.say(
            f"The proposer cannot read {', '.join(named[:_MOST_NAMED])}{more}. To show it a file all the same, name "
            "that under `hillclimb.references`."
        )
    return {name: text for name, text in found.items() if name not in own}


def _attempt(transcript: Transcript, target: str | None) -> Attempt:
    trial, answer = transcript.trial, transcript.answer
    said = answer.conversation.messages if answer.conversation else ()
    return Attempt(
        output=answer.output,
        status=trial.status,
        score=trial.score,
        reason=trial.error or own_reason(transcript) or _weakest_reason(transcript, target),
        extracted=trial.extracted,
        tool_calls=_with_results(transcript),
        conversation=[{"role": one["role"], "content": one["content"]} for one in said],
        ended=trial.ended,
        metrics={
            name: MetricGrade(score=value, reason=transcript.reasons.get(name, ""))
            for name, value in trial.metrics.items()
        },
    )


def _weakest_reason(transcript: Transcript, target: str | None) -> str:
    """The reason for the target, or else for the lowest metric that has one."""
    metrics, reasons = transcript.trial.metrics, transcript.reasons
    return reasons.get(min(reasons, key=lambda name: (name != target, metrics.get(name, 1)), default=""), "")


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
