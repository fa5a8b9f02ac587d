"""The eval that an interview describes: in memory while it is tried out, and at last as files."""

import json
from collections.abc import Iterable
from pathlib import Path

import yaml

from evalclimb.core.eval import Eval
from evalclimb.core.files import CORRECTIONS, LABELS_FILE, write_whole
from evalclimb.core.records import Case, Json, Usage
from evalclimb.core.settings.cases import Source
from evalclimb.datasets.cases import cases_of
from evalclimb.datasets.readers.base import Row
from evalclimb.graders.validation.suggest import beside_assertions
from evalclimb.loading import eval_of
from evalclimb.providers.prices import Prices
from evalclimb.settings_file import parse_settings

from .app_choice import needed_root
from .conversations import user_section
from .progress import Interview


def json_lines(rows: Iterable[Json]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_cases(rows: Iterable[Json], path: Path, folder: Path) -> list[Case]:
    return cases_of((Row(path, number, row) for number, row in enumerate(rows, 1)), Source(path=path.name), folder)


def _settings_text(interview: Interview, grader: Json, cases: str, outputs: str) -> str:
    progress = interview.progress
    app = {"recorded": outputs} if interview.grades_logs else progress.app
    both = beside_assertions(grader, (one.expected for one in progress.draft.kept))
    data: Json = {"name": interview.given.name or interview.folder.name}
    data |= {"root": root} if (root := needed_root(interview)) else {}
    data |= {"cases": cases, "app": app, "grader": both}
    data |= user_section(interview)
    if progress.sample:
        sample = progress.sample.model_dump(mode="json", exclude_defaults=True)
        sample["sources"] = [one["path"] if len(one) == 1 else one for one in sample["sources"]]
        data["cases"] = {"path": cases, "sample": sample}
    data |= {"repeats": 1 if "recorded" in app else 3}
    # A limit that is written out refuses a model with no price, while the same limit as a default lets it run.
    models = filter(None, (*interview.named_models(), progress.proposer))
    if interview.stated("budget") or all(Prices({}).cost(model, Usage()) is not None for model in models):
        data["budget_usd"] = interview.budget
    if progress.editable:
        proposer = {"proposer": {"model": progress.proposer}} if progress.proposer else {}
        data["hillclimb"] = {"editable": progress.editable, **proposer}
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000)


def _outputs(interview: Interview) -> str:
    draft = interview.progress.draft
    has_calls = any(one.called for one in draft.kept)
    return json_lines(
        {"id": row["id"], "output": "" if one.suggested is None else one.suggested}
        | ({"tool_calls": one.called} if has_calls else {})
        for row, one in zip(draft.rows, draft.kept, strict=True)
        if one.has_logged_answer
    )


def draft_eval(interview: Interview, grader: Json) -> Eval:
    """The eval as it stands. The finished eval will ask for the same trials, so none is paid for twice."""
    outputs, name = interview.pages / "outputs.jsonl", interview.free_name("cases", "cases.jsonl")
    if interview.grades_logs:
        write_whole(outputs, _outputs(interview))
    settings = parse_settings(_settings_text(interview, grader, name, str(outputs)), interview.path.name)
    cases = as_cases(interview.progress.draft.rows, interview.folder / name, interview.folder)
    return eval_of(interview.path, settings, cases)


def write_eval(interview: Interview) -> None:
    progress = interview.progress
    assert progress.approved == progress.draft.content
    texts = {"cases": json_lines(progress.draft.rows)} | (
        {"outputs": _outputs(interview)} if interview.grades_logs else {}
    )
    names = [interview.free_name(role, f"{role}.jsonl") for role in texts]
    names += [name for name in (LABELS_FILE, CORRECTIONS) if not (interview.folder / name).exists()]
    claims = progress.grader.get("type") == "rubric" and progress.grader.get("claims")
    if claims and not interview.given.claim:  # A model drafted them from the cases.
        names.append(interview.path.name)
    interview.keep_local(*names)
    written = {role: interview.write(role, f"{role}.jsonl", text) for role, text in texts.items()}
    progress.files["eval"] = interview.path.name
    interview.save()
    with interview.path.open("x", encoding="utf-8") as file:
        file.write(_settings_text(interview, progress.grader, written["cases"], written.get("outputs", "")))
    interview.console.say(f"\nWrote {', '.join(progress.files.values())} in {interview.folder}.")
