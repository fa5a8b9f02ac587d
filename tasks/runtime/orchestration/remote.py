"""Tasks that run on another machine."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE

from evalclimb.core.errors import Problem

from .ending import TaskEnding


class Parcel:
    """A remote task's work. Prefect and Dask would look through each trial of a bare list or dataclass."""

    def __init__(self, work: Any) -> None:
        self.work = work


def remote_task(function: Callable[[Parcel, str], None]) -> Task[..., None]:
    """Make a task of a function that takes its work and its name in the graph. The store is its cache."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def body(parcel: Parcel, name: str) -> None:
        _run(function, parcel, name)

    return Task(body, name=name, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)


def _run(function: Callable[[Parcel, str], None], parcel: Parcel, name: str) -> None:
    try:
        function(parcel, name)
    except Problem:
        TaskEnding().explained()  # The step that waits for this task logs the problem.
        raise
