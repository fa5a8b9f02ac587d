"""The server's own process: Prefect's app under uvicorn, on a socket that the parent opened."""

import asyncio
import gc
import os
import socket
import sqlite3
import sys
import threading
import time
from contextlib import closing
from functools import partial
from importlib.metadata import version
from typing import Any

from evalclimb.core.files import locked, prefect_home

from .address import private_folder, write_private
from .private import Asgi, queue_writers, run_migrations, server_app, unread_events

DRAIN_SECONDS = 10

ALWAYS = {
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # see `_migrate`
    # One transaction a second for all task records, in place of one for each state of each task.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
}
TEMPORARY = {
    # Block types are for the UI's forms. Triggers are left to `serve`, so that a command never queues a later climb.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}


class ParentWatch(threading.Thread):
    """Notices that the parent has closed our standard input, by choice or by dying."""

    gone = False
    database_open = False
    """Once it is, the server gets time to leave the database in order."""

    def run(self) -> None:
        os.read(0, 1)
        self.gone = True
        time.sleep(2 * DRAIN_SECONDS if self.database_open else 0)
        os._exit(1)


def _schema_stamp(url: str) -> str | None:
    """Prefect's version with the database's revision. None unless the database is an existing SQLite file."""
    path = url.partition(":///")[2]
    if not url.startswith("sqlite") or not os.access(path, os.R_OK):
        return None
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            return f"{version('prefect')} {database.execute('SELECT version_num FROM alembic_version').fetchall()}"
    except sqlite3.Error:
        return None


async def _migrate(url: str) -> None:
    """Loading the migrations only to find none due takes a sixth of a start, so we remember that none is."""
    stamp = private_folder(prefect_home()) / "migrated"
    with locked(stamp.with_suffix(".lock")):  # two servers that migrate one database at once both fail
        if not stamp.exists() or stamp.read_text() != _schema_stamp(url):
            await run_migrations()
            write_private(stamp, _schema_stamp(url) or "")


def _with_report_links(prefect: Asgi, port: int) -> Asgi:
    """Prefect's app, with the page that leads from a link to a report."""
    from .links import PREFIX, files_port_of
    from .report_site import report_site

    home = prefect_home()
    ours = report_site(home, os.environ["PREFECT_SERVER_API_AUTH_STRING"], partial(files_port_of, home, port))

    async def either(scope: Any, receive: Any, send: Any) -> None:
        await (ours if scope.get("path", "").startswith(f"{PREFIX}/") else prefect)(scope, receive, send)

    return either


async def _serve(listener: socket.socket, standing: bool, parent: ParentWatch) -> None:
    import uvicorn
    from prefect.settings import get_current_settings

    database = get_current_settings().server.database.connection_url
    url = database.get_secret_value() if database else ""
    if url.startswith("sqlite"):
        queue_writers(url)
    app = server_app(ephemeral=not standing)
    if standing:
        app = _with_report_links(app, listener.getsockname()[1])
    parent.database_open = True
    await _migrate(url)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve([listener]))
    gc.freeze()
    gc.enable()
    while not parent.gone and not serving.done():
        await asyncio.sleep(0.02)
    deadline = time.monotonic() + DRAIN_SECONDS
    while unread_events() > 0 and time.monotonic() < deadline:  # Prefect's shutdown would drop their task records.
        await asyncio.sleep(0.01)
    server.should_exit = True
    await serving


def main() -> None:
    standing = sys.argv[1] == "standing"
    gc.disable()  # start-up makes millions of objects that all stay
    os.environ.update(ALWAYS if standing else ALWAYS | TEMPORARY)
    parent = ParentWatch(daemon=True)
    parent.start()
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[2])), standing, parent))
    os._exit(0)  # tearing down the interpreter would keep the command waiting


if __name__ == "__main__":
    main()
