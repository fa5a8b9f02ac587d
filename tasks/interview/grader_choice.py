"""Proposing a grader, and trying it on a handful of cases under the user's eye."""

import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from evalclimb.core.default_models import PROPOSER, beside, is_elsewhere, judge_for, plain_name
from evalclimb.core.errors import BadInput, CallFailed, GraderFailed, Unfinished
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object
from evalclimb.core.records import Answer, Case, Json, Trial
from evalclimb.core.text import plural
from evalclimb.datasets.redaction.redact import Redactor
from evalclimb.datasets.revising import revise
from evalclimb.graders.validation.suggest import Suggestion, draft_claims, suggest_grader

from ...reports.html.review.grades import Graded
from ..runtime.orchestration.step import step
from ..runtime.run import Ref, run_by_id
from ..runtime.runner import Slot, Subject
from .app_choice import app_files
from .case_review import settle_answers
from .eval_files import draft_eval
from .other_apps import is_about_triggers, skill_names
from .progress import Interview

_HANDFUL = 8
_JUDGES = ("rubric", "pairwise")
_ANY_ANSWER = {"type": "regex", "pattern": r"\S"}
"""The grader that stands in until one is chosen."""
_FORMS = (
    "exact, label, number, math, contains, regex, fields, tool_call, assertions, rubric, pairwise, "
    "file.py:function, or `command: ...`"
)


def use_grader(interview: Interview, grader: Json) -> None:
    interview.run.measure(Subject.of(draft_eval(interview, grader), "build-eval", interview.store))


@step("try the app and the grader")
def run_handful(run_id: str) -> Ref[list[Trial]]:
    """Run one trial each of a few cases from across the draft, which is ordered by origin, answer and tag."""
    run = run_by_id(run_id)
    pool, total = run.executor.pool(run.subject.baseline.id), len(run.eval.cases)
    slots = [Slot(pool, n * total // min(_HANDFUL, total), 0) for n in range(min(_HANDFUL, total))]
    return run.ref(run.executor.trials(slots, "trying out"))


def try_out(interview: Interview, grader: Json) -> list[Graded]:
    run = interview.run
    use_grader(interview, grader)
    trials, cases = run_handful(run.id).get(), {case.id: case for case in run.eval.cases}
    stored = {one.trial.case_id: one for one in run.executor.transcripts(trials)}
    if not any(trial.status in ("ok", "refused", "grader_error") for trial in trials):
        cause = f"The first error: {trials[0].error or trials[0].status}"
        if all(trial.fault == "provider" for trial in trials):
            raise Unfinished("The provider failed on every case. Run the same command again when it is back.", cause)
        interview.forget("app", "model")
        raise BadInput(f"The app answered none of {plural(len(trials), 'case')}. Fix it, and run this again.", cause)
    return [Graded(cases[trial.case_id], stored[trial.case_id]) for trial in trials]


def choose_grader(interview: Interview) -> None:
    progress, given = interview.progress, interview.given
    inputs = [progress.approved, progress.app]
    flags = fingerprint(given.grader, given.judge, given.claim) if given.grader or given.judge or given.claim else ""
    if progress.chosen == fingerprint(inputs) and flags in ("", progress.grader_flags):
        return
    if progress.chosen:
        interview.forget("grader")
    tried = try_out(interview, _ANY_ANSWER)
    proposal = _propose(interview, tried)
    interview.console.tell(f"\nProposed grader: {proposal.grader['type']}. {proposal.why}")

    def read(answer: str) -> Json | None:
        if answer == "accept" and progress.draft.unreviewed:
            return None
        return grader_section(interview, answer, tried)

    if interview.asks("grader") and not interview.yes:
        interview.console.tell(f"The graders are {_FORMS}.")
    if (grader := interview.ask("grader", "Which grader?", proposal.grader["type"], read)) is None:
        interview.forget("grader", "unanswered")
        progress.draft = revise(progress.draft, "accept")[0]
        settle_answers(interview)
        choose_grader(interview)
        return
    progress.grader, progress.proposer = grader, _proposer(interview, grader, tried)
    progress.chosen, progress.grader_flags = fingerprint(inputs), flags
    interview.save()


def _tested_model(interview: Interview, tried: Sequence[Graded]) -> str:
    first = tried[0].transcript
    called = next((model for call in first.calls if is_elsewhere(model := call.request.get("model", ""))), None)
    return interview.run.subject.baseline.api.model or called or first.trial.served_model or ""


def _proposer(interview: Interview, grader: Json, tried: Sequence[Graded]) -> str:
    """Without a Claude key, a model where the app's own code was seen to call one, unless the eval names a service."""
    in_eval = (interview.run.subject.baseline.api.model, *(one.get("model") for one in _each(grader)))
    if not interview.progress.editable or any(is_elsewhere(one or "") for one in in_eval) or interview.has_key():
        return ""
    named = list(filter(is_elsewhere, (*interview.named_models(), _tested_model(interview, tried))))
    if not named:
        interview.console.say("There is no Claude key. For a climb, set `hillclimb.proposer.model`, as in `openai:ID`.")
        return ""
    model = (beside([PROPOSER], named) or named)[0]
    interview.console.say(f"There is no Claude key, so the proposer is {model}. `hillclimb.proposer.model` changes it.")
    return model


def _propose(interview: Interview, tried: Sequence[Graded]) -> Suggestion:
    if is_about_triggers(interview) and all(case.expected is not None for case in interview.run.eval.cases):
        why = "The cases name skills, so code can check which triggered. The agent's other tools do not count."
        return Suggestion({"type": "tool_call", "only": skill_names(interview)}, why)
    answers, strict = [one.transcript.answer for one in tried], all(one.exact for one in interview.progress.draft.kept)
    return suggest_grader(interview.run.eval.cases, answers, _tested_model(interview, tried), strict)


def _each(grader: Json) -> list[Json]:
    """The graders of a section, which is one grader or has several under their names."""
    return [grader] if isinstance(grader.get("type"), str) else [as_object(one) or {} for one in grader.values()]


def _by_name(listed: list[Any]) -> Json:
    """A list of named graders, in the form that has each under its name."""
    graders = [as_object(one) or {} for one in listed]
    named = {str(one["name"]): {k: v for k, v in one.items() if k != "name"} for one in graders if one.get("name")}
    if not listed or len(named) < len(listed):
        raise BadInput("Give each grader in the list a `name` of its own, as in `[{name: queue, type: label}, ...]`.")
    return named


def _parse(answer: str) -> Json:
    try:
        if answer.startswith("command:"):
            return {"type": "command", "command": shlex.split(answer.removeprefix("command:"))}
        if answer.startswith("["):
            return _by_name(yaml.safe_load(answer))
        if answer.startswith("{"):
            return dict(yaml.safe_load(answer))
    except (ValueError, yaml.YAMLError):
        raise BadInput(f"`{answer}` cannot be read. Give one of: {_FORMS}.") from None
    return {"type": "python", "function": answer} if ".py:" in answer else {"type": answer.lower()}


def grader_section(interview: Interview, answer: str, tried: Sequence[Graded]) -> Json:
    """The `grader` section for what the user typed. Raises `BadInput` if it cannot grade these cases."""
    proposal = _propose(interview, tried)
    grader = proposal.grader if answer == proposal.grader["type"] else _parse(answer)
    if grader.get("type") in _JUDGES:
        grader = grader | {"model": _choose_judge(interview, grader.get("model"), _tested_model(interview, tried))}
    elif judges := [one for one in _each(grader) if one.get("type") in _JUDGES and "model" not in one]:
        model = _choose_judge(interview, None, _tested_model(interview, tried))
        for one in judges:
            one["model"] = model
    claims = shlex.split(interview.stated("claim") or "")
    own_claims = proposal.grader["type"] == "rubric" and not proposal.needs_claims
    if grader.get("type") == "rubric" and not grader.get("claims") and (claims or not own_claims):
        grader["claims"] = claims or _claims(interview, grader["model"], tried)
    use_grader(interview, grader)
    return grader


def _choose_judge(interview: Interview, named: str | None, tested: str) -> str:
    default = named or judge_for(tested, interview.named_models()) or ""
    if not (default and interview.has_key(default)):
        default = ""
    elsewhere = any(map(is_elsewhere, [tested, *interview.named_models()]))
    if not default and interview.asks("judge") and not (elsewhere and interview.interactive and not interview.yes):
        how = "type `accept`" if interview.interactive else "pass --logged-answers accept"
        other_way = f"check the suggested answers on the review page and {how}"
        if not interview.progress.draft.unreviewed:
            other_way = "give every case a short expected answer with --review"
        raise BadInput(
            "A judge is a model, and there is no key. Set ANTHROPIC_API_KEY, name another provider's model with "
            f"--judge, as in `openai:ID` or `bedrock:ID`, or {other_way}."
        )

    def usable(model: str) -> str:
        if not model:
            raise BadInput("Give a model's id, such as `openai:ID`.")
        if tested.startswith(model) or plain_name(tested) == plain_name(model):
            raise BadInput("Models favour their own answers. Name a judge other than the model under test.")
        interview.run.context.gateway.prepare(model)
        return model

    return interview.ask("judge", "Which model is the judge?", default, usable)


def _claims(interview: Interview, judge: str, tried: Sequence[Graded]) -> list[str]:
    run, prompt = interview.run, Redactor().text("\n\n".join(app_files(interview).values()))
    examples = [(one.case, one.transcript.answer) for one in tried]
    material = run.ref((examples, prompt), fingerprint([one.case.key for one in tried], prompt))
    return write_claims(run.id, judge, material)


@step("draft claims", cached_by=["judge", "material"])
def write_claims(run_id: str, judge: str, material: Ref[tuple[list[tuple[Case, Answer]], str]]) -> list[str]:
    """Have the judge's model draft a rubric from some answers and the app's prompt, for the user to edit."""
    executor, (examples, prompt) = run_by_id(run_id).executor, material.get()
    try:
        return executor.consult("judge", "draft claims", lambda client: draft_claims(client, judge, examples, prompt))
    except (GraderFailed, CallFailed) as error:
        advice = "Run this again, or give your own with --claim."
        raise Unfinished(f"No rubric could be drafted. {advice}", str(error)) from None
