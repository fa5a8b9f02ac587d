"""A flow that keeps the user's cases out of the parameters and the failure that Prefect records."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow

from ..core.errors import BadInput, Withheld, withholding
from ..tasks.ui import flow_run_id

P = ParamSpec("P")
R = TypeVar("R")

_TYPED_IN = ("review", "answers")
"""A review can add or edit cases, and the interview's answers hold one."""


class _Discreet(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What Prefect's server is told. The flow itself gets the real values."""
        withheld = {name: "(not shown)" for name in _TYPED_IN if parameters.get(name) is not None}
        return super().serialize_parameters(parameters | withheld)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The caller gets the whole message, unless it is a flow too, whose failure Prefect would record."""
        try:
            return cast("Any", super().__call__(*args, **kwargs))
        except Withheld as error:
            if flow_run_id():
                raise
            raise BadInput(error.detail) from None


def discreet_flow(function: Callable[P, R]) -> Flow[P, R]:
    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        with withholding():  # As a decorator it would hold a generator, and Dask could not send the flow.
            return function(*args, **kwargs)

    return _Discreet(guarded, persist_result=False)
