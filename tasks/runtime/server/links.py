"""The addresses of reports and flow runs, and the private files from which `evalclimb serve` knows what to serve."""

import json
import re
import secrets
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from uuid import UUID

from evalclimb.core.files import locked, prefect_home
from evalclimb.core.fingerprint import fingerprint

from .address import live_note, private_folder, write_live_note, write_private
from .connect import is_temporary

PREFIX = "/reports"


class ReportFolder(NamedTuple):
    """A store's reports folder, as it is listed for `serve`. The list outlasts `serve`, so old links still work."""

    path: Path
    published_at: str | None
    """The eval's `reports_url`. Requests may name its host, as a proxy's do."""


def report_address(folder: ReportFolder, file: Path) -> str:
    """The URL of a file in the reports folder, or its path if nothing serves it. No URL holds a secret."""
    if not file.is_relative_to(folder.path):
        return str(file)
    served = None if is_temporary() else served_at(folder)  # Also for a published folder, as a proxy may lead here.
    base = folder.published_at or served
    return f"{base.rstrip('/')}/{quote(file.relative_to(folder.path).as_posix())}" if base else str(file)


def run_address(flow_run: UUID | str | None) -> str | None:
    """The URL of a flow run's page. None where the server has no UI."""
    from prefect.settings import get_current_settings

    if not flow_run or is_temporary() or not (ui := get_current_settings().ui_url):
        return None
    return f"{re.sub('//[^/]*@', '//', ui, count=1).rstrip('/')}/runs/flow-run/{flow_run}"


def served_at(folder: ReportFolder) -> str | None:
    """Have the running `evalclimb serve` serve this folder, and return the folder's URL. None if there is none."""
    home = prefect_home()
    with suppress(OSError):
        notes = filter(None, map(live_note, (home / "evalclimb").glob("reports-*.json")))
        if (ports := [note["port"] for note in notes]) and not folder.path.is_symlink():
            return f"http://127.0.0.1:{min(ports)}{PREFIX}/{_enlist(home, folder)}/"
    return None


@contextmanager
def linking_to(home: Path, port: int, files_port: int) -> Generator[None]:
    """Tell the user's runs, while the block lasts, that links to reports go to `port`, which leads to `files_port`."""
    note = private_folder(home) / f"reports-{port}.json"
    write_live_note(note, {"port": port, "files_port": files_port})
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def files_port_of(home: Path, port: int) -> int | None:
    note = live_note(home / "evalclimb" / f"reports-{port}.json")
    return note["files_port"] if note else None


def listed_folder(home: Path, name: str) -> ReportFolder | None:
    """The folder that has this name in URLs."""
    if not re.fullmatch("[a-z0-9-]{1,100}", name):
        return None
    try:
        path, published_at = json.loads((home / "evalclimb" / "report-folders" / name).read_bytes())
    except (OSError, ValueError):
        return None
    return ReportFolder(Path(path), published_at)


def _enlist(home: Path, folder: ReportFolder) -> str:
    """List the folder, and return its name in URLs.

    A browser sends a cookie to every port of a host. Ours is only for paths under this name, which cannot be guessed.
    """
    listing = private_folder(home) / "report-folders"
    listing.mkdir(mode=0o700, exist_ok=True)
    salt = listing / ".salt"
    with locked(listing / ".lock"):
        if not salt.exists():
            write_private(salt, secrets.token_hex(16))
        project = re.sub("[^a-z0-9]+", "-", folder.path.parent.parent.name.lower()).strip("-")[:40]
        name = f"{project or 'eval'}-{fingerprint(salt.read_text(), str(folder.path))[:12]}"
        if listed_folder(home, name) != folder:
            write_private(listing / name, json.dumps([str(folder.path), folder.published_at]))
    return name
