"""Where an eval's cases come from: logs, tickets and written cases, and then a model."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from evalclimb.core.default_models import JUDGES, beside
from evalclimb.core.errors import BadInput
from evalclimb.core.settings.cases import SampleSettings, Source
from evalclimb.core.text import plural
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft, carried_over, unwrapped
from evalclimb.datasets.importers import Importer, NoInputColumn
from evalclimb.datasets.redaction.personal import NOT_CAUGHT
from evalclimb.datasets.redaction.redact import Redactor
from evalclimb.datasets.sources import sample_sources, sources_stamp
from evalclimb.synthesis import synthesize

from ..runtime.console import Console
from ..runtime.orchestration.step import step
from ..runtime.run import Ref, run_by_id
from .app_choice import app_files, wrapper
from .progress import Interview, menu, picked
from .retention import why_private

_KINDS = {"traffic": "production traffic", "ticket": "tickets", "written": "written cases"}
_MOST_OFFERED = 9
_RETENTION = """
Cases outlive the logs and tickets that they come from.
  commit  keep them with the code
  local   keep them, out of git
  none    use no log or ticket
{}What does your retention policy allow?"""


def choose_sources(interview: Interview) -> SampleSettings | None:
    """Which files to draw on, and what may be kept of them. Nothing of them is stored before this returns."""
    found = interview.project.sources()[:_MOST_OFFERED] if interview.needs_menu("source") else []
    options = [(one.path, f"{_KINDS[one.origin]} ({one.format})") for one in found]
    if asked := interview.asks("source"):
        listed = f"These files look like sources of cases:\n{menu(options)}"
        told = listed if found else "No logs or cases were found here."
        interview.console.tell(f"\n{told}\nLogs come first, then bug reports and tickets, then cases that you wrote.")
    default = " ".join(str(number) for number in range(1, len(options) + 1)) or "none"
    text = "Which should the cases come from? Give numbers, paths or `none`."
    paths = interview.ask("source", text, default, lambda answer: _paths(interview, answer, options))
    interview.progress.answers["source"] = shlex.join(paths) or "none"
    if asked and not paths and not options:
        interview.forget("source")  # There was nothing to choose from, and next time there may be.
    interview.save()
    sources = [_with_columns(interview, path, several=len(paths) > 1) for path in paths]
    if not (sources and (allowed := _allowed(interview, sources))):
        return None
    text = "\nReplace emails, phone, card and account numbers and secrets, before anything is stored or sent?"
    redact = interview.choose("redact", text, "yes", "no") == "yes"
    size = int(interview.stated("size") or SampleSettings.model_fields["size"].default)
    return SampleSettings(sources=allowed, size=size, redact=redact)


def _allowed(interview: Interview, sources: Sequence[tuple[Source, bool]]) -> list[Source]:
    """The sources that the user's retention policy allows. Each is given with whether it holds what users wrote."""
    progress, allowed = interview.progress, [source for source, _ in sources]
    why = why_private(allowed, interview.folder)
    if why and why != progress.private and progress.answers.get("retention") == "commit":
        interview.forget("retention")  # That was said of other sources.
    progress.private = why
    choices = ("local", "commit") if why else ("commit", "local")
    asked = interview.given.retention or any(from_users for _, from_users in sources)
    text = _RETENTION.format(f"The default is `local`, since {why}.\n" if why else "")
    if asked and interview.choose("retention", text, *choices, "none") == "none":
        allowed = [source for source, from_users in sources if not from_users]
        progress.private = why_private(allowed, interview.folder)
    return allowed


def _paths(interview: Interview, answer: str, options: Sequence[tuple[str, str]]) -> list[str]:
    try:
        words = [answer] if answer and os.path.isfile(interview.folder / answer) else shlex.split(answer)  # noqa: PTH113
    except ValueError:
        raise BadInput("A quote is not closed. Put a path with spaces in double quotes.") from None
    paths: list[str] = []
    for word in words if words != ["none"] else ():
        parts = re.findall(r"\d+", word) if re.fullmatch(r"[\d, ]+", word) else word.split(",")
        for name in (picked(part, options) for part in parts if part) if word[:1].isdigit() else [word]:
            # A path is read from the app's folder, or else from where the command was typed.
            places = (interview.folder / Path(name).expanduser(), Path(name).absolute())
            if not (path := next((place for place in places if os.path.exists(place)), None)):  # noqa: PTH110
                raise BadInput(f"There is no file {name} in {interview.folder}.")
            paths.append(Path(os.path.relpath(path, interview.folder)).as_posix())
            _first(Source(path=paths[-1]), interview.folder)  # A file that cannot be read is refused here.
    return list(dict.fromkeys(paths))


def _first(source: Source, folder: Path) -> Candidate | NoInputColumn:
    try:
        return next(iter(Importer(source, folder)))
    except NoInputColumn as error:
        return error


def _with_columns(interview: Interview, path: str, several: bool) -> tuple[Source, bool]:
    """The source, and whether it holds what users wrote. A column flag applies to the tables with that column."""
    folder, source = interview.folder, Source(path=path, input=interview.stated("input_column"))
    if isinstance(first := _first(source, folder), NoInputColumn) and several:
        first = _first(source := Source(path=path), folder)
    if isinstance(first, NoInputColumn):
        interview.forget("input_column", "expected_column")  # Those were another table's.

        def read(answer: str) -> tuple[Source, Candidate]:
            if isinstance(one := _first(named := Source(path=path, input=answer or None), folder), NoInputColumn):
                raise one
            return named, one

        text = f"\nWhich column of {path} is the input? It has: {', '.join(first.columns)}."
        text += "" if interview.console.attended else " If one is the right answer, give --expected-column too."
        source, first = interview.ask("input_column", text, "", read)
        text = "Which column is the right answer? Leave it empty if none is."
        expected = interview.ask("expected_column", text, "", lambda answer: _column(interview, source, answer))
        source = source.model_copy(update={"expected": expected})
    elif (name := interview.stated("expected_column")) and (not several or Importer(source, folder).has_column(name)):
        source = source.model_copy(update={"expected": _column(interview, source, name)})
    return source, first.origin != "written"


def _column(interview: Interview, source: Source, name: str) -> str | None:
    if name and not Importer(source, interview.folder).has_column(name):
        raise BadInput(f"{source.path} has no column `{name}`.")
    return name or None


def draw_sample(interview: Interview, settings: SampleSettings | None) -> None:
    progress = interview.progress
    stamp = sources_stamp(settings, interview.folder) if settings else ""
    if stamp != progress.stamp:
        progress.sampled = sample_cases(interview.run.id, settings).get() if settings else Draft(candidates=[])
        if settings and len(progress.sampled.kept) == settings.size:
            interview.console.say("For more or fewer cases, run this again with --size.")
    progress.sample, progress.stamp = settings, stamp
    interview.save()


@step("sampling", retries=False)
def sample_cases(run_id: str, settings: SampleSettings) -> Ref[Draft]:
    """Draw a redacted sample from the sources."""
    run = run_by_id(run_id)
    return run.ref(read_sample(settings, run.store.folder, run.console))


def read_sample(settings: SampleSettings, folder: Path, console: Console, earlier: str = "") -> Draft:
    console.say(f"\nReading {', '.join(source.path for source in settings.sources)} ...")
    draft = sample_sources(settings, folder, earlier=earlier)
    for source in draft.sources:
        console.say("\n    Left out: ".join([f"  {source.path}: {plural(source.records, 'input')}.", *source.skipped]))
    removed = f", after removing {plural(draft.duplicates, 'input')} that another repeats, or nearly so"
    console.tell(f"Sampled {len(draft.kept):,}{removed if draft.duplicates else ''}.")
    if draft.redacted is None:
        return draft
    if with_files := sum(bool(one.attachments or one.media) for one in draft.kept):
        console.tell(f"Redaction does not look inside images and files. Check those of {plural(with_files, 'case')}.")
    console.tell(f"Replaced {plural(sum(draft.redacted.values()), 'private value')}. This does not catch {NOT_CAUGHT}.")
    if kept := sum(one.kept for one in draft.replacements):
        console.tell(f"Kept {plural(kept, 'value')} that only a right answer holds. The review lists them.")
    if draft.dependent:
        console.tell(
            f"In {plural(draft.dependent, 'case')} the answer depends on a private value. Each got a made-up one "
            "with the same domain, country or card brand. If your app looks such values up, it will not find them: "
            "build again with --redact no --retention local."
        )
    if dropped := len(draft.candidates) - len(draft.kept):
        console.tell(f"Left out {plural(dropped, 'case')} whose right answer is a secret.")
    return draft


def offer_sample(interview: Interview) -> None:
    """Start the draft from the sample, or bring the user's changes over if the sample is a new one."""
    progress, ends = interview.progress, wrapper(interview)
    offered = unwrapped(progress.sampled, ends)
    if progress.sample:
        progress.sample = progress.sample.model_copy(update={"unwrap": ends})
    if offered != progress.offered:
        if any(ends):
            interview.console.say(
                "Your app wraps each input in fixed text. It was taken off the logged ones, as the app adds it."
            )
        progress.draft, progress.offered = carried_over(progress.offered, progress.draft, offered), offered
    interview.save()


def add_synthetic(interview: Interview) -> None:
    progress, named = interview.progress, interview.named_models()
    writer = (beside(JUDGES, named) or named[::-1])[0]
    if interview.given.synthesize is None and (progress.app.get("recorded") or not interview.has_key(writer)):
        return

    def read(answer: str) -> int:
        if not answer.isdecimal() or int(answer) > 500:
            raise BadInput("Give a number from 0 to 500.")
        if int(answer) and progress.app.get("recorded"):
            raise BadInput("New cases have no recorded output. Name an app that can run, with --app.")
        return int(answer)

    text = (
        f"\n{writer} can write more cases, hard ones among them, from your app's prompt, its code and a dozen "
        "examples, which are sent to it. How many?"
    )
    count = interview.ask("synthesize", text, "0" if progress.draft.kept else "30", read)
    if count > progress.synthesized:
        interview.console.say(f"Writing {plural(count - progress.synthesized, 'case')} ...")
        new = _synthetic(interview, writer, count - progress.synthesized)
        progress.draft = progress.draft.with_candidates([*progress.draft.candidates, *new])
        progress.synthesized = count if new else progress.synthesized
        interview.save()


def _synthetic(interview: Interview, writer: str, count: int) -> list[Candidate]:
    run, real = interview.run, interview.progress.draft.kept
    files = {name: Redactor().text(text) for name, text in app_files(interview).items()}
    if not files and not real:
        raise BadInput(
            "There is no prompt, code or example to write cases from. Give --app a prompt, or give --source."
        )
    return write_cases(run.id, writer, count, run.ref((files, real))).get()


@step("synthesis: {count} cases")
def write_cases(
    run_id: str, model: str, count: int, material: Ref[tuple[dict[str, str], list[Candidate]]]
) -> Ref[list[Candidate]]:
    """Have a model write cases from the app's prompt and code, anchored in the real ones."""
    run = run_by_id(run_id)
    run.context.gateway.prepare(model)
    new, problems = run.context.consult(
        run_id, "synthesis", "cases", lambda client: synthesize(client, model, count, *material.get())
    )
    for problem in problems:
        run.console.say(problem)
    return run.ref(new)
