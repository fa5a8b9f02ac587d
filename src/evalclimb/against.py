"""The app as a git ref has it: that commit's files and `app` settings, with the working tree's cases and grader."""

import os
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from hashlib import file_digest
from pathlib import Path

from evalclimb.accepted import require_accepted_requests
from evalclimb.apps import read_variant, runs_code, usable_repeats
from evalclimb.apps.entry import entry_files, snapshot_of
from evalclimb.apps.files import is_hidden, name_in
from evalclimb.apps.frozen import overlay_of
from evalclimb.apps.isolation.file_kinds import CACHES, is_code, is_dependencies
from evalclimb.apps.isolation.scratch import new_folder, remove
from evalclimb.apps.repository.versions import at_version
from evalclimb.climb.patches import changed_files, unified_diff
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.ignored import is_ignored
from evalclimb.core.git.revisions import Revision, export_differences, find_revision
from evalclimb.core.privacy import scrub
from evalclimb.core.records import Case, Variant
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.text import as_text, clean, plural, shorten
from evalclimb.graders import grader_files, is_judge
from evalclimb.providers import secret_values
from evalclimb.settings_file import read_settings

_MOST_DIFFED_BYTES, _MOST_DIFFED_FILES, _LONGEST_DIFF = 200_000, 200, 500_000
_INSTEAD = "To compare such versions, run `baseline` on each, and `compare` the two runs."
_PACKAGE_LISTS = (".lock", "-lock.json", "-lock.yaml", "requirements.txt", "constraints.txt", "go.sum")

_Texts = dict[str, tuple[str | None, str | None]]


@dataclass(frozen=True)
class Sides:
    """The two sides of a verdict on an edit. Both evals are frozen, and differ only in their apps."""

    revision: Revision
    old_eval: Eval
    old: Variant
    new_eval: Eval
    new: Variant
    texts: _Texts
    """Each file that differs, as the ref's app has it and as the working tree's does."""
    notes: Sequence[str]

    @property
    def same(self) -> bool:
        return self.old.id == self.new.id

    @property
    def own_files(self) -> set[str]:
        """The names of the files that are surely the app's."""
        entries = entry_files(self.new_eval) if runs_code(self.new_eval) else []
        return {*self.new.files, *(name_in(self.new_eval, path) for path in entries)}

    def diff(self, held_out: Iterable[Case]) -> str:
        """From the ref's app to the working tree's, without keys or these cases: it is stored, shared and posted."""
        text = clean(shorten(unified_diff(self.texts), _LONGEST_DIFF))
        return text and scrub(text, held_out, os.environ, secret_values())


@contextmanager
def comparing(eval: Eval, ref: str | None) -> Generator[Sides]:
    """The working tree's app, of a frozen eval, beside that of a ref. Raises `BadInput` if either cannot run."""
    if eval.settings.app.kind == "function":
        raise BadInput(
            "The app is a function of this process, so its version at a git ref cannot be run. Name its file, as in "
            f'`app={{"python": "router.py:route"}}`. {_INSTEAD}'
        )
    _require_no_service(eval.settings)
    revision, export = find_revision(eval.folder, ref), new_folder()
    try:
        yield _compare(eval, revision, export)
    finally:
        remove(export)


def _require_no_service(settings: EvalSettings) -> None:
    if settings.app.http:
        raise BadInput(
            "An `http` app answers with whatever is deployed, so it cannot be run as a git ref has it. Deploy each "
            "version, run `baseline` on it, and `compare` the two runs."
        )


def _compare(eval: Eval, revision: Revision, export: Path) -> Sides:
    new, top = read_variant(eval), revision.top
    found = export_differences(top, revision.commit, export)
    found = found._replace(untracked=_own_files(top, found.untracked))
    changed, notes = [*found.tracked, *found.untracked], list[str]()
    with naming(revision):
        settings, adapters = _settings_at(eval, revision, export, changed), list[str]()
        if settings is None:
            adapters = _adapters(eval, top, [name for name in changed if not os.path.lexists(export / name)])
            changed = [name for name in changed if name not in adapters]
            own = f" and {', '.join(name_in(eval, top / name) for name in adapters)}" if adapters else ""
            notes.append(f"`{revision.ref}` has no {eval.path.name}, so it ran with today's `app` settings{own}.")
        _require_no_service(settings or eval.settings)
        eval = _knowing(eval, settings or eval.settings)
        old_eval = at_version(eval, export, changed, settings and settings.app)
        old = read_variant(old_eval)
        require_accepted_requests(old_eval, old, climbing=False)
        if is_judge(eval.settings.grader, old.api.model):
            raise BadInput(f"The app runs on {old.api.model}, which cannot judge itself. Choose another judge.")
        repeats = min(eval.settings.repeats, usable_repeats(old_eval))
    # Dask's workers would each need the ref's files.
    eval = eval.changed(settings=eval.settings.model_copy(update={"repeats": repeats, "dask": None}))
    if old_eval.settings.app == eval.settings.app:
        _require_in_git(eval, new, revision, same=old.id == new.id)
    if old.id == new.id:
        if adapters:
            raise BadInput(f"`{revision.ref}` has no {adapters[0]}, and no other file of the app differs. {_INSTEAD}")
        return Sides(revision, old_eval, old, eval, new, {}, notes)
    if runs_code(old_eval):  # Its id would change with each edit of the working tree, and tries are counted by it.
        old = replace(old, harness=fingerprint(_app_contents(old_eval, revision), _settings_text(old_eval)))
    runs_programs = runs_code(eval) or runs_code(old_eval)
    seen = [name for name in changed if runs_programs and top / name in overlay_of(old_eval).files]
    notes += _caveats(revision, seen)
    # A summary shows only the diff's start, so what is surely the app's comes first.
    texts: _Texts = {"(app settings)": (_settings_text(old_eval), _settings_text(eval))}
    texts |= {name: (old.files.get(name), new.files.get(name)) for name in changed_files(old, new)}
    texts |= (
        _file_texts(eval, export, top, sorted(seen, key=lambda name: not is_code(name)), {*found.untracked}) | texts
    )
    return Sides(revision, old_eval, old, eval, new, texts, notes)


def _app_contents(eval: Eval, revision: Revision) -> dict[str, str]:
    """What git has of the app's files at the ref. No machine or commit of other files changes it."""
    top, contents = f"{revision.top.resolve()}/", revision.contents()
    paths = snapshot_of(eval).of_the_app((top + name for name in contents), code_only=bool(eval.settings.app.version))
    return {name: contents[name] for name in (path.removeprefix(top) for path in paths)}


@contextmanager
def naming(revision: Revision) -> Generator[None]:
    """Say which side a problem is on, since the working tree may not have it."""
    try:
        yield
    except BadInput as error:
        error.args = (f"The app cannot run as it is at `{revision.ref}`. {error}",)
        raise


def _own_files(top: Path, untracked: Iterable[str]) -> list[str]:
    """The new files that are part of the edit. Packages, caches and `.env` serve both sides, ignored or not."""

    @cache
    def serves_both(folder: Path) -> bool:
        return folder != top and (folder.name in CACHES or is_dependencies(folder) or serves_both(folder.parent))

    return [name for name in untracked if not (_is_env(name) or serves_both((top / name).parent))]


def _is_env(name: str) -> bool:
    return Path(name).name.startswith(".env")


def _settings_at(eval: Eval, revision: Revision, export: Path, changed: Sequence[str]) -> EvalSettings | None:
    """The eval's settings at the ref. None if it has no such file."""
    name = os.path.relpath(eval.path, revision.top)
    if not eval.has_file or name not in changed:
        return eval.settings
    return read_settings(export / name) if (export / name).is_file() else None


def _adapters(eval: Eval, top: Path, new: Iterable[str]) -> list[str]:
    """Of these new files, those in the eval's folder that start the app, and their helpers. They came with the eval."""
    beside = [name for name in new if (top / name).is_relative_to(eval.folder) and not is_hidden(eval, top / name)]
    entries = entry_files(eval) if runs_code(eval) and not eval.settings.app.claude_code else []
    if not any(top / name in entries for name in beside):
        return []
    return [name for name in beside if is_code(name) or top / name in entries]


def _knowing(eval: Eval, old: EvalSettings) -> Eval:
    """The eval with the ref's prices, and with the ref's answers hidden too: its files may have had other names."""
    try:
        graders = grader_files(old.grader, eval.folder)
    except BadInput:  # The working tree no longer has them.
        graders = []
    answers = (path.resolve() for path in (eval.folder / old.cases.path, *graders))
    settings = eval.settings.model_copy(update={"prices": old.prices | eval.settings.prices})
    return eval.changed(settings=settings, hidden=tuple(dict.fromkeys((*eval.hidden, *answers))))


def _require_in_git(eval: Eval, variant: Variant, revision: Revision, same: bool) -> None:
    """Refuse an app that git has no version of. Both sides would run today's, and "no worse" would be proved.

    That is a program that is built, or any part of an app in which git finds no difference.
    """
    recording, entries = eval.settings.app.recorded, entry_files(eval) if runs_code(eval) else []
    programs = [path for path in entries if is_code(path.name) or os.access(path, os.X_OK)]
    texts = [eval.folder / name for name in ([recording.path] if recording else variant.files)]
    for path in [*programs, *texts] if same else programs:
        if is_ignored(path) if path.resolve().is_relative_to(revision.top) else same:
            raise BadInput(
                f"{name_in(eval, path)} is not in this git repository, so its version at `{revision.ref}` cannot be "
                f"had. Commit it, or if it is built, let the app run from its sources. {_INSTEAD}"
            )


def _caveats(revision: Revision, seen: Sequence[str]) -> list[str]:
    notes: list[str] = []
    if ahead := revision.ahead:
        notes.append(
            f"`{revision.ref}` has {plural(ahead, 'commit')} that the working tree lacks, so the verdict is also on "
            "leaving that out. Merge or rebase to judge your edit alone."
        )
    if lists := [name for name in seen if name.endswith(_PACKAGE_LISTS)]:
        notes.append(
            f"{lists[0]} differs, but both sides ran with the packages that are installed now. The verdict says "
            "nothing about a change of packages."
        )
    if len(seen) > _MOST_DIFFED_FILES:
        notes.append(f"The diff shows {_MOST_DIFFED_FILES} of the {len(seen):,} files that differ.")
    return notes


def _file_texts(eval: Eval, export: Path, top: Path, names: Sequence[str], untracked: Collection[str]) -> _Texts:
    """The old and the new text of each file. One that was never added to git may be anything, such as a key."""
    shown = {name: not _is_env(name) and (is_code(name) or name not in untracked) for name in names}
    return {
        name_in(eval, top / name): (_text(export / name, shown[name]), _text(top / name, shown[name]))
        for name in names[:_MOST_DIFFED_FILES]
    }


def _text(path: Path, shown: bool) -> str | None:
    """A file as the diff shows it: its text, or a line that stands for it. None if there is no file."""
    if path.is_symlink():
        return f"(a link to {path.readlink()})\n"
    if not path.is_file():
        return None
    size = path.stat().st_size
    if shown and size <= _MOST_DIFFED_BYTES and b"\0" not in (content := path.read_bytes()):
        return content.decode(errors="replace")
    with path.open("rb") as file:
        return f"({plural(size, 'byte')}, not shown, SHA-256 {file_digest(file, 'sha256').hexdigest()[:8]})\n"


def _settings_text(eval: Eval) -> str:
    settings = eval.settings.app.model_dump(mode="json", exclude_defaults=True)
    return "".join(f"{name}: {as_text(value)}\n" for name, value in settings.items())
