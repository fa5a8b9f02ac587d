"""A real Prefect server on loopback, with a Prefect home of its own."""

from contextlib import contextmanager
from pathlib import Path

from evalclimb.adapters.server.address import NO_TELEMETRY
from evalclimb.adapters.server.launch import Server


@contextmanager
def running_server(home: Path, *, standing: bool = False):
    """Yields the environment variables that reach it. A standing server also has the scheduler and the UI."""
    server = Server(home, standing=standing)
    try:
        server.wait()
        yield {**NO_TELEMETRY, **server.address.variables(), "PREFECT_HOME": str(home)}
    finally:
        server.stop()
