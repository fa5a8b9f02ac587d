"""A flow that keeps the user's cases out of what Prefect records, and reports a failure that nobody is watching."""

from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from functools import wraps
from inspect import signature, unwrap
from io import StringIO
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow

from evalclimb.core.errors import BadInput, Problem, Withheld, withholding
from evalclimb.core.eval import Eval
from evalclimb.loading import EvalSource

from ..reporter import use_reporter
from ..runner import CLIMBS
from ..server.connect import connection, inside_run
from ..server.environment import no_tracking
from .approvals import flow_console
from .ending import FlowEnding, signals_put_off
from .failures import after_crash, reporting_failure
from .outcomes import show_outcome
from .reporter import PrefectReporter, hide_routine_lines

P = ParamSpec("P")
R = TypeVar("R")

_EVAL = "eval_path"
"""The parameter that takes an `Eval` or a path. Stored deployments know it by this name."""
_TYPED_IN = ("review", "answers")
"""A review can add or edit cases, and the interview's answers hold one."""
_PARTIAL = ("limit", "case", "tag")
"""A call with one of these is a quick look, which starts no server and is no flow run."""


class _Sealed:
    """An `Eval` on its way through Prefect, which would visit every case of a bare one and send them all to Dask."""

    def __init__(self, eval: Eval) -> None:
        self.eval = eval

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.eval.name,)


class _UnsavedText(str):
    """Text that pickles as empty. When the user's own flow fails with our error, Prefect stores it as a pickle."""

    def __reduce__(self) -> tuple[type[str], tuple[()]]:
        return str, ()


def _seal(value: Any) -> Any:
    return _Sealed(value) if isinstance(value, Eval) else value


def _unseal(value: Any) -> Any:
    return value.eval if isinstance(value, _Sealed) else value


def _with_eval_named(parameters: dict[str, Any]) -> dict[str, Any]:
    source = _unseal(parameters.get(_EVAL))
    return parameters | {_EVAL: source.name} if isinstance(source, Eval) else parameters


class _RedactedFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What Prefect's server is told. The flow itself gets the real values."""
        withheld = {name: "(not shown)" for name in _TYPED_IN if parameters.get(name) is not None}
        return super().serialize_parameters(_with_eval_named(parameters) | withheld)

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """An `Eval` has been checked already, so it skips Prefect's validation."""
        validated, source = super().validate_parameters(_with_eval_named(parameters)), _seal(parameters.get(_EVAL))
        return validated | {_EVAL: source} if isinstance(source, _Sealed) else validated

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the flow on a server. A caller that is itself a flow or task gets errors without the case text."""
        try:
            if any(kwargs.get(name) is not None for name in _PARTIAL) and not inside_run():
                return unwrap(self.fn)(*args, **kwargs)
            with signals_put_off(), connection():
                return cast("Any", super().__call__(*map(_seal, args), **{k: _seal(v) for k, v in kwargs.items()}))
        except Withheld as error:
            if inside_run():
                raise
            raise BadInput(error.detail) from None
        except Problem as problem:
            if problem.detail and not inside_run():
                problem.add_note(problem.detail)  # So that a traceback shows the cause.
            raise


def redacted_flow(function: Callable[P, R]) -> Flow[P, R]:
    """Make the function a Prefect flow. If it is given an `Eval`, Prefect learns only the eval's name."""
    kind = function.__name__
    unattended = kind in ("nightly", *CLIMBS)

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> R:
        args, kwargs = tuple(map(_unseal, args)), {name: _unseal(value) for name, value in kwargs.items()}
        source: Any = args[0] if args else kwargs.get(_EVAL)
        ending = FlowEnding()
        hide_routine_lines()
        try:
            # As decorators these would hold generators, and Dask could not send the flow.
            with (
                flow_console(source if unattended else None),
                use_reporter(PrefectReporter),
                reporting_failure(kind, source) if unattended else nullcontext(),
                withholding(),
            ):
                return function(*args, **kwargs)
        except BaseException as error:
            if isinstance(error, Problem):
                error.detail = _UnsavedText(error.detail)
            if state := ending.state_after(error):
                return cast("R", state)
            raise

    # The UI's form and a deployment can only give a path.
    declared = signature(function)
    given = declared.parameters.values()
    shown = [one.replace(annotation=str | Path) if one.annotation == EvalSource else one for one in given]
    vars(guarded)["__signature__"] = declared.replace(parameters=shown)
    # If it sees a terminal, Prefect notes in a file, for its analytics, that a first flow was defined.
    with no_tracking(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return _RedactedFlow(
            guarded,
            persist_result=False,
            result_serializer="json",  # Prefect stores a failed flow's error all the same, by default as a pickle.
            log_prints=False,  # Our notices may quote any case, and a subflow would inherit the user's choice.
            on_completion=[show_outcome],
            on_crashed=[after_crash] if unattended else None,
        )
