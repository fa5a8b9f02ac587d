"""The user's app, of any kind: reading it from disk, and running a variant of it."""

from evalclimb.apps.claude_code.project import AgentProject
from evalclimb.apps.conversation.cases import check_scenarios, missing_user, played, unplayed
from evalclimb.apps.conversation.user import user_fingerprint
from evalclimb.apps.entry import functions, snapshot_of, take_snapshot
from evalclimb.apps.entry import starts_program as starts_program
from evalclimb.apps.files import editable_files as editable_files
from evalclimb.apps.files import expand, listed_files, name_in, read_text
from evalclimb.apps.frozen import FrozenEval, overlay_of
from evalclimb.apps.function import AppFunction, FunctionApp
from evalclimb.apps.isolation.file_kinds import is_code
from evalclimb.apps.isolation.sandbox import isolation, supervised
from evalclimb.apps.prompt import ModelApp, PromptFiles, check_cases
from evalclimb.apps.recorded import RecordedApp
from evalclimb.apps.repository.other_evals import OtherEvals
from evalclimb.apps.repository.overlay import Overlay
from evalclimb.apps.service.request import RequestTemplate
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.protocols import App, Model
from evalclimb.core.records import Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.grader import ProgramSettings, each_grader
from evalclimb.core.settings.version import expand_version
from evalclimb.core.text import plural


def freeze(eval: Eval) -> Eval:
    """The eval with a snapshot of its project as it is now. One that has a snapshot keeps it."""
    assert eval.loaded, "The cases of an eval have no ids until `load_eval` has read them."
    earlier = eval.snapshot if isinstance(eval, FrozenEval) else None
    if isinstance(eval, FrozenEval) and (earlier is None or earlier.folder.is_dir()):
        return eval
    settings = eval.settings
    if not isinstance(eval, FrozenEval):
        eval = FrozenEval(
            **vars(eval), texts={}, listed=None, snapshot=None, others=OtherEvals.of(eval), overlay=Overlay({})
        )
        eval = eval.changed(listed=tuple(listed_files(eval)))
        eval = eval.changed(texts=read_files(eval))
    grades = any(isinstance(one, ProgramSettings) and not one.in_process for one in each_grader(settings.grader))
    starts_programs = grades or settings.hillclimb.proposer.is_program or starts_program(eval)
    snapshot = take_snapshot(eval.changed(snapshot=None)) if starts_programs else None
    if earlier and snapshot and earlier.state != snapshot.state:  # A shard, on a machine that has no copy yet.
        raise Unfinished(f"{snapshot.root} has changed since the run began. Run the command again.")
    user = settings.simulated_user and settings.simulated_user.for_new_run()
    anew = {"app": settings.app.for_new_run()} | ({"simulated_user": user} if user else {})
    settings = settings.model_copy(update=anew)
    return eval.changed(settings=settings, snapshot=snapshot)


def check_snapshot(eval: Eval) -> None:
    """Raises `Unfinished` if the run may have met a change that its snapshot could not hide."""
    if isinstance(eval, FrozenEval) and eval.snapshot:
        eval.snapshot.check(now=True)


def read_variant(eval: Eval) -> Variant:
    """The baseline variant: the app as it is on disk. Raises `BadInput` for one that cannot run these cases."""
    app, files = eval.settings.app, dict(eval.texts) if isinstance(eval, FrozenEval) else read_files(eval)
    rest = app.model_dump(exclude_defaults=True, exclude={*ApiSettings.model_fields, "override", "ignore", "function"})
    if app.version is not None:
        rest["version"] = expand_version(app.version, "app.version")
    if user := eval.settings.simulated_user:
        check_scenarios(eval)
        rest["simulated_user"] = user_fingerprint(user)
    if app.recorded:
        return Variant(files, app.api, fingerprint(rest, RecordedApp(eval).fingerprint()))
    if app.http:
        (template := RequestTemplate(app.http)).check_cases(unplayed(eval), played(eval))
        return Variant(files, app.api, fingerprint(rest, template.address))
    if app.claude_code:
        from evalclimb.apps.claude_code import app as claude_code

        if why := missing_user(eval):
            raise BadInput(why)
        claude_code.check_cases(eval.cases)
        rest["agent"] = AgentProject(eval).digests(snapshot_of(eval))
    if app.kind == "function":
        AppFunction(eval).check(eval)
        return Variant(files, app.api, fingerprint(rest, app.function_id))
    if runs_code(eval) and (overlay := overlay_of(eval)).files:
        rest["overlay"] = overlay.digests(eval.folder)
    if app.model:
        check_cases(eval, PromptFiles(eval, files).prompt)
    return Variant(
        files, app.api, fingerprint(rest, snapshot_of(eval).digests) if runs_code(eval) else fingerprint(rest)
    )


def open_app(eval: Eval, variant: Variant) -> App:
    """Starts nothing until a trial needs it. Raises `BadInput` for a variant whose files make no sense."""
    app = eval.settings.app
    if app.recorded:
        return RecordedApp(eval)
    if app.model:
        return ModelApp(eval, variant)
    if app.kind == "function":
        return FunctionApp(eval, variant)
    if app.http:
        from evalclimb.apps.service.app import HttpApp

        return HttpApp(eval)
    if app.claude_code:
        from evalclimb.apps.claude_code.app import ClaudeCodeApp

        return ClaudeCodeApp(eval, variant)
    from evalclimb.apps.program import ProgramApp

    return ProgramApp(eval, variant)


async def load_code(eval: Eval, variant: Variant, model: Model) -> None:
    """Import the app's Python as its first trial would, and call nothing. Raises `BadInput` if it does not load."""
    if not (targets := functions(eval)):
        return
    from evalclimb.apps.isolation.hosting import AppHost

    host = AppHost(eval, variant, targets)
    try:
        async with host.lease({}, model):
            pass
    finally:
        await host.close()


def runs_code(eval: Eval) -> bool:
    """Whether a trial runs the user's code: a function, a program, a service, or a model app's Python tools."""
    return eval.settings.app.kind in ("function", "http") or starts_program(eval)


def usable_repeats(eval: Eval) -> int:
    """The number of repeats, capped by a recording's outputs for a case: copies are no further evidence."""
    repeats = eval.settings.repeats
    return min(repeats, RecordedApp(eval).repeats) if eval.settings.app.recorded else repeats


def edits_code(eval: Eval) -> bool:
    """Whether a patch could put model-written code on this machine. For a program, all but prose counts as code."""
    app, names = eval.settings.app, listed_files(eval)
    if app.claude_code:  # A skill's Markdown can declare hooks, and commands that run when it loads.
        return bool(names)
    if app.model:
        return runs_code(eval) and any(is_code(name) or name == name_in(eval, app.tools or "") for name in names)
    return starts_program(eval) and any(not name.lower().endswith((".md", ".txt")) for name in names)


def app_notes(eval: Eval) -> list[str]:
    """What the reader of a report must know about how the app ran."""
    app, notes = eval.settings.app, list[str]()
    if own := " and ".join(f"the {role}" for role in eval.settings.in_process):
        notes.append(
            f"{own.capitalize()} ran in evalclimb's own process, with no sandbox. Nothing keeps such code from the "
            "expected answers or your files, and what it spends through clients of its own is not seen."
        )
    if app.recorded:
        count = plural(usable_repeats(eval), "output")
        notes.append(
            f"The outputs were recorded elsewhere, {count} for each case. Their cost and latency are not known."
        )
        return notes
    if not app.model and (why := missing_user(eval)):  # Only its code can tell whether it reads them.
        notes.append(why)
    if app.http:
        notes.append("What the service spends is not seen, priced or held to the budget.")
    if app.claude_code and not (project := AgentProject(eval)).entry_files() and not listed_files(eval):
        notes.append(
            f"Claude Code has no CLAUDE.md, skill or plugin in {project.root}. If yours are above that folder, set "
            "`root`; if a skill is elsewhere in it, list it under `app.claude_code.skills`."
        )
    proposer = eval.settings.hillclimb.proposer.command
    who = " and ".join(["the app's code"] * starts_program(eval) + ["the proposer command"] * bool(proposer))
    if who and not isolation():
        notes.append(
            f"There is no isolation here (neither bubblewrap nor Landlock): {who} ran from a copy without the answers, "
            "but could have read them by their paths."
        )
    if who:
        notes.append(f"Any spend by {who} outside evalclimb's proxy is not seen, priced or held to the budget.")
    if who and not supervised():
        notes.append(
            f"File access cannot be supervised here, so {who} could have written to your files by their absolute "
            "paths, and an editable file that is read by its absolute path has your text and not the variant's."
        )
    return notes


def read_files(eval: Eval) -> dict[str, str]:
    """The text of each editable file, and of each that the `app` section names."""
    app = eval.settings.app
    named = {"hillclimb.editable": listed_files(eval)}
    for setting in ("system_prompt", "user_prompt", "tools"):
        named[f"app.{setting}"] = list(filter(None, [getattr(app, setting)]))
    for setting in ("instructions", "skills"):
        named[f"app.{setting}"] = expand(eval, getattr(app, setting), f"app.{setting}")
    return {name_in(eval, name): read_text(eval, name, setting) for setting, names in named.items() for name in names}
