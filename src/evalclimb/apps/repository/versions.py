"""The app as another commit has it, to be run beside the working tree's."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalclimb.apps import freeze, read_files, starts_program
from evalclimb.apps.entry import entry_files, take_snapshot
from evalclimb.apps.files import expand, is_hidden
from evalclimb.apps.frozen import FrozenEval
from evalclimb.apps.isolation.environment import git_root, root_of
from evalclimb.apps.repository.overlay import Content, Overlay
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.settings.app import ApiSettings, AppSettings


def at_version(eval: Eval, export: Path, changed: Iterable[str], app: AppSettings | None = None) -> Eval:
    """The frozen eval, with the app of another commit. The cases and the grader stay its own.

    `changed` names the files that differ between the two, from the repository's top, and `export` holds those
    of them that the commit has. `app` is the commit's section of the settings.

    The commit's files are laid over the run's snapshot as a patch is. So both sides have the same hiding, installed
    packages and ignored files, and `export` is not needed afterwards.
    """
    eval = freeze(eval)
    assert isinstance(eval, FrozenEval)
    top, hidden = git_root(eval.folder) or root_of(eval), set(eval.snapshot.hidden if eval.snapshot else ())
    others, today = eval.others, eval

    def is_closed(path: Path) -> bool:
        return is_hidden(today, path) or others.holds_answers(path) or not hidden.isdisjoint((path, *path.parents))

    files: dict[Path, Content | None] = {}
    for name in changed:
        path, there = top / name, export / name
        if is_closed(path):
            continue
        if export.resolve() / name != there.parent.resolve() / there.name:  # The commit has a link on the way to it.
            files[path] = None
        elif there.is_symlink():
            files[path] = Content(os.fsencode(there.readlink()), stat.S_IFLNK)
        elif there.is_file():
            files[path] = Content(there.read_bytes(), stat.S_IMODE(there.stat().st_mode))
        elif path.is_symlink() or not path.is_dir():
            files[path] = None
    linked = Overlay(files)
    files |= {link: None for link in linked.links if is_closed(linked.resolve(link))}
    settings = eval.settings.model_copy(update={"app": app or eval.settings.app})
    eval = eval.changed(settings=settings, overlay=Overlay(files), texts={})
    listed: list[str] = []
    for entry in settings.hillclimb.editable or ():
        with suppress(BadInput):  # The commit may lack it.
            listed += [] if entry in ApiSettings.model_fields else expand(eval, [entry], "", editable=True)
    eval = eval.changed(listed=tuple(dict.fromkeys(listed)))
    eval = eval.changed(texts=read_files(eval))
    entry_files(eval)  # Refuses a commit that lacks the app's code.
    return eval.changed(snapshot=take_snapshot(eval)) if starts_program(eval) and not eval.snapshot else eval
