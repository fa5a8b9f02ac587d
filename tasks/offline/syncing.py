"""When a command syncs with the eval's `remote`, and the `sync` command."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evalclimb.core.errors import BadInput
from evalclimb.core.notices import notice
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.remote import remote_folder
from evalclimb.loading import EvalSource, locate, settings_of

from ...storage.store import Store, is_in_store

if TYPE_CHECKING:
    from ...storage.sharing.sync import Link, Synced


def check_remote(path: Path, settings: EvalSettings) -> str | Path | None:
    """The eval's bucket or folder. Raises `BadInput` for one that no sync could use. It is not reached."""
    if not settings.remote:
        return None
    from ...storage.sharing.remote import require_library

    require_library()
    folder = remote_folder(settings.remote, path.parent)
    if folder and (path.is_relative_to(folder) or is_in_store(folder)):
        raise BadInput("`remote` must be a folder of its own: not a store, and not one that holds the eval.")
    return folder or settings.remote


def connect(store: Store, path: Path, settings: EvalSettings) -> "Link | None":
    """Give the store the remote of the eval at `path`, if it has one. Nothing is synced yet."""
    if not (place := check_remote(path, settings)):
        return None
    from ...storage.sharing.entries import Origin
    from ...storage.sharing.sync import Link

    top = next((parent for parent in path.parents if (parent / ".git").exists()), None)
    origin = Origin(path.name, settings.name, top and path.parent.relative_to(top).as_posix())
    return Link(store, place, origin)


@contextmanager
def synced(store: Store, path: Path, settings: EvalSettings, at_once: bool = True) -> Generator[None]:
    """Sync before a run and after it. Without `at_once`, the run syncs only if it deals or shows held-out cases."""
    if (link := connect(store, path, settings)) and at_once:
        link.try_sync(BadInput)
        try:
            yield
        except Exception:
            link.keep_up()
            raise
        link.try_sync()
    else:
        yield


def catch_up(store: Store, source: EvalSource) -> None:
    """Sync for a command that reads the history, which it can do whatever is wrong with the remote or the settings."""
    try:
        if link := connect(store, locate(source), settings_of(source)):
            link.try_sync()
    except BadInput as error:
        if store.has_synced or "remote" in str(error):
            notice(f"Warning: the store was not synced with its remote. {error}")


def sync(eval_path: EvalSource, join: bool = False) -> "Synced":
    """Send the remote what it lacks, and take what is new there. `join` is for an eval that was renamed or moved."""
    path, settings = locate(eval_path), settings_of(eval_path)
    if settings.remote and (link := connect(store := Store(path.parent), path, settings)):
        from .pages.index import write_index_page

        done = link.sync(join, asked=True)
        write_index_page(store)
        return done
    raise BadInput(f"{path.name} has no `remote`. Add one, such as `remote: s3://bucket/evals`, or a folder's path.")
