"""Lets several runs start at once on a server that keeps its records in SQLite.

Prefect creates a run in a transaction that reads before it writes. SQLite cannot make such a transaction wait its turn,
so beside any other writer it fails at once, and the client sleeps for seconds or gives up.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import get_current_settings

Asgi = Callable[[Any, Any, Any], Awaitable[None]]

_CREATES = ("/flow_runs/", "/task_runs/", "/flows/", "/artifacts/", "/create_flow_run", "/resume")
_creating = ContextVar("creating", default=False)


class _TakingTurns(AioSqliteConfiguration):
    def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
        return super().begin_transaction(session, with_for_update or _creating.get())


def take_turns() -> None:
    """Call it before the database is first used."""
    url = get_current_settings().server.database.connection_url
    if url and url.get_secret_value().startswith("sqlite"):
        set_database_config(_TakingTurns(connection_url=url.get_secret_value()))


def marking_creates(app: Asgi) -> Asgi:
    """The requests that create or resume runs take the write lock from the start, and so wait for it."""

    async def marked(scope: Any, receive: Any, send: Any) -> None:
        token = _creating.set(scope.get("path", "").endswith(_CREATES))
        try:
            await app(scope, receive, send)
        finally:
            _creating.reset(token)

    return marked
