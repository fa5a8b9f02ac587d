"""`@step`: a Prefect task that retries outages, keeps its cache in the store and lets no case text reach Prefect."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial, wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.settings import get_current_settings

from evalclimb.core.errors import Outage, Problem, withholding
from evalclimb.core.fingerprint import fingerprint

from ....storage.store import Store
from ..run import VERSION, OpenRun, run_by_id
from .ending import SIGNALS, TaskEnding, is_cancel

P = ParamSpec("P")
R = TypeVar("R")

RETRY_DELAYS = [2.0, 10.0, 30.0]
"""Seconds before each retry. Every call has had its own quick retries before a step gives up."""


@dataclass
class _Call:
    """One call of a step, through all of its retries."""

    caller: Context
    run: OpenRun | None
    trials_before: int
    delays: Sequence[float]
    ending: TaskEnding | None = None
    """That of the latest try. It is None for as long as the body has not run."""
    cancel: BaseException | None = None
    """What stopped the body. It is raised once the task is recorded as cancelled."""


_call: ContextVar[_Call] = ContextVar("step call")


class Step(Task[P, R]):
    """A task whose first argument is the id of an open run, unless it comes before any run."""

    cached_by: Sequence[str] = ()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._invoke(None, args, kwargs)[0]

    def after(self, earlier: object) -> Callable[P, R]:
        """The step with an edge from the task that gave `earlier`, whose result it needs no part of."""
        return lambda *args, **kwargs: self._invoke(None, args, kwargs | {"wait_for": [earlier]})[0]

    def recall(self, store: Store, usable: Callable[[R], bool], *args: P.args, **kwargs: P.kwargs) -> tuple[R, bool]:
        """The result, and whether it came from the cache. A cached one that is no longer `usable` is replaced."""
        result, ran = self._invoke(store, args, kwargs)
        if not ran and not usable(result):
            result, ran = self._invoke(store, args, kwargs, refresh=True)
        return result, not ran

    def _invoke(
        self, store: Store | None, args: Sequence[Any], kwargs: dict[str, Any], refresh: bool | None = None
    ) -> tuple[R, bool]:
        given = signature(self.fn).bind(*args, **{name: x for name, x in kwargs.items() if name != "wait_for"})
        run = run_by_id(given.arguments["run_id"]) if "run_id" in given.arguments else None
        call = _Call(
            copy_context(), run, run.trials_used if run else 0, _retry_delays() if self.retry_condition_fn else []
        )
        options: dict[str, Any] = {"retries": len(call.delays), "retry_delay_seconds": list(call.delays) or 0}
        if self.cached_by and (store := store or (run and run.store)):
            folder = store.step_cache(_cache_key(self.name, self.cached_by, None, given.arguments))
            options |= {"result_storage": folder, "refresh_cache": refresh}
        token = _call.set(call)
        try:
            result = cast("Any", self.with_options(**options))(*args, **kwargs)
        except Problem as problem:
            if call.ending:
                call.ending.failed(problem)
            raise
        except SIGNALS:
            if call.ending:
                call.ending.interrupted()
            raise
        finally:
            _call.reset(token)
        if call.cancel:
            raise call.cancel
        return result, call.ending is not None


def step(
    name: str | Callable[..., str], cached_by: Sequence[str] = (), retries: bool = True
) -> Callable[[Callable[P, R]], Step[P, R]]:
    """Make a function a task.

    `name` is a template over its arguments, or a function of `parameters`, the dict of them. With `cached_by`, the
    result is cached as JSON under those arguments, which must hold all that it depends on.
    """

    def decorate(function: Callable[P, R]) -> Step[P, R]:
        task_name = function.__name__.replace("_", "-")

        @wraps(function)
        def body(*args: P.args, **kwargs: P.kwargs) -> R:
            return _run(function, *args, **kwargs)

        caching: dict[str, Any] = {"cache_policy": NO_CACHE}
        if cached_by:
            caching = {"result_serializer": "json", "cache_key_fn": partial(_cache_key, task_name, cached_by)}
        task = Step(
            body,
            name=task_name,
            task_run_name=name,
            retries=len(RETRY_DELAYS) * retries,
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_after_outage if retries else None,
            persist_result=bool(cached_by),
            **caching,
        )
        task.cached_by = cached_by
        return task

    return decorate


def _run(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """A step's body. Dask sends a flow with the code of its steps, which therefore must not name `_call` itself."""
    call = _call.get()
    call.ending = TaskEnding()
    if call.run:
        call.run.context.provider_failed = False
    try:
        # In the flow's own context, the tasks that the step calls are cached apart.
        with call.run.context.reporter.redacting() if call.run else nullcontext(), withholding():
            return call.caller.run(function, *args, **kwargs)
    except BaseException as error:
        if is_cancel(error):
            call.cancel = error
            return cast("R", call.ending.cancelled())
        if isinstance(error, Problem):
            call.ending.explained()
        raise


def _cache_key(task: str, names: Sequence[str], context: object, arguments: dict[str, Any]) -> str:
    return f"{task}-{fingerprint(VERSION, [repr(arguments[name]) for name in names])}"


def _retry_delays() -> list[float]:
    """One delay for each retry. Prefect's default retries for tasks win, where the user has set them."""
    settings = get_current_settings().tasks
    given = settings.default_retry_delay_seconds
    delays = (given if isinstance(given, list) else [given]) if given else RETRY_DELAYS
    count = settings.default_retries if "default_retries" in settings.model_fields_set else len(RETRY_DELAYS)
    return [float(delays[min(retry, len(delays) - 1)]) for retry in range(count)]


def _after_outage(task: object, task_run: TaskRun, state: State[Any]) -> bool:
    """Whether to retry: only when a provider failed. A broken grader or a bad setting needs the user."""
    call = _call.get()
    if not (isinstance(state.data, Outage) and call.ending and call.run and call.run.context.provider_failed):
        return False
    call.run.forget_unscored(call.trials_before)
    delay = call.delays[min(task_run.run_count, len(call.delays)) - 1]
    call.run.console.say(why := f"{state.data.failing} is failing. Trying again in {delay:g} s.")
    call.ending.retrying(why)
    return True
