"""How evalclimb reaches a Prefect server. Importing this package imports nothing heavy."""

from .connect import configure, connection, ready

__all__ = ["configure", "connection", "ready"]
