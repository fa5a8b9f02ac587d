"""Every use of Prefect's private API. `tests/tasks/test_private_prefect.py` fails when any of it moves.

The imports are inside the functions, since a client must not pay for loading Prefect's server.
"""

import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

Asgi = Callable[[Any, Any, Any], Awaitable[None]]

UI_LOGIN_KEY = "prefect-password"
"""Where the UI keeps its login in the browser's local storage, ready for an Authorization header."""

_writing = ContextVar("writing", default=False)


def end_senders(seconds: float) -> None:
    """End the workers that send logs and task records, and wait this long for them to deliver what they hold.

    A worker stays with the server that was set when it began. Prefect starts a new one when it next needs one.
    """
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        # In a thread with a running event loop, such as a notebook's, `drain_all` would not wait.
        thread = threading.Thread(target=worker.drain_all, args=(seconds,), daemon=True)
        thread.start()
        thread.join()


def reload_settings() -> None:
    """Make Prefect read its environment variables again."""
    from prefect.context import refresh_global_settings_context

    refresh_global_settings_context()


def server_app(ephemeral: bool) -> Asgi:
    """Prefect's API. It notes which requests may write, for `queue_writers`."""
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=ephemeral)

    async def noting_writes(scope: Any, receive: Any, send: Any) -> None:
        token = _writing.set(scope.get("method", "GET") != "GET")
        try:
            await app(scope, receive, send)
        finally:
            _writing.reset(token)

    return noting_writes


def queue_writers(sqlite_url: str) -> None:
    """Make a request that may write take SQLite's write lock from the start. Call it before the database is used.

    Prefect's API, when it creates a run for example, reads before it writes. SQLite cannot make such a transaction
    wait its turn, so beside any other writer it fails at once, and the client sleeps for seconds or gives up.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import set_database_config

    class QueuedWrites(AioSqliteConfiguration):
        def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
            return super().begin_transaction(session, with_for_update or _writing.get())

    set_database_config(QueuedWrites(connection_url=sqlite_url))


async def run_migrations() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()


def unread_events() -> int:
    """How many events the server has taken in that its services have not read yet."""
    from prefect.server.utilities.messaging.memory import METRICS

    return METRICS["events"]["published"] - METRICS["events"]["consumed"]
