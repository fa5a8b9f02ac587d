"""The servers of the command line, which has its process to itself. Enter either block before importing Prefect."""

import os
import sys
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.files import prefect_home

from .address import USUAL_PORT, announce, announced, write_private
from .connect import ServerLost, temporary_server
from .environment import NO_TELEMETRY
from .launch import Server
from .private import reload_settings

QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}


@contextmanager
def early_server() -> Generator[bool]:
    """Start the temporary server while the imports load, if the flows will need it. Yields whether they will."""
    set_variables(NO_TELEMETRY | QUIET)
    needed = not (_has_configured_server() or announced(prefect_home()))
    try:
        with temporary_server() if needed else nullcontext():
            yield needed
    except ServerLost as lost:
        # At exit, Prefect would spend minutes trying to deliver each of its queued events.
        leave = threading.Timer(3, os._exit, [lost.exit_code])
        leave.daemon = True
        leave.start()
        raise


@contextmanager
def standing_server(port: int | None) -> Generator[Server | None]:
    """The server of `evalclimb serve`, with the UI, scheduler and triggers. None if the user has configured one."""
    set_variables(NO_TELEMETRY | QUIET)
    if _has_configured_server():
        yield None
        return
    home = prefect_home()
    if other := announced(home):
        raise BadInput(f"`evalclimb serve` is already running at {other.url}. Stop it, and name every eval in one.")
    try:
        server = Server(home, standing=True, port=USUAL_PORT if port is None else port)
    except BadInput:
        if port is not None:
            raise
        server = Server(home, standing=True)
    with server, ExitStack() as stack:
        set_variables(server.address.variables() | {"PREFECT_HOME": str(home)})
        write_private(server.secret_file, server.address.secret)
        stack.callback(server.secret_file.unlink, missing_ok=True)
        stack.callback(announce(home, server.address).unlink, missing_ok=True)
        yield server


def set_variables(variables: dict[str, str]) -> None:
    """Set Prefect's variables for good, so that every thread and child process agrees."""
    os.environ.update(variables)
    if "prefect.context" in sys.modules:  # Prefect has read its settings already.
        reload_settings()


def _has_configured_server() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    if "prefect" not in sys.modules and not _settings_files_mention_prefect():
        return False  # The usual case is decided without importing Prefect, so that the server gets a head start.
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _settings_files_mention_prefect() -> bool:
    if os.environ.get("PREFECT_PROFILES_PATH") or os.environ.get("PREFECT_PROFILE") or Path("prefect.toml").exists():
        return True
    for path, word in [(prefect_home() / "profiles.toml", b"api_url"), (Path("pyproject.toml"), b"tool.prefect")]:
        with suppress(OSError):
            if word in path.read_bytes().lower():
                return True
    dotenv = Path(".env")
    return dotenv.is_fifo() or (os.access(dotenv, os.R_OK) and dotenv.is_file() and b"PREFECT_" in dotenv.read_bytes())
