"""A flow whose parameters may hold the user's cases."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow

P = ParamSpec("P")
R = TypeVar("R")

_TYPED_IN = ("review", "answers")
"""A review can add or edit cases, and the interview's answers hold one."""


class _Discreet(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What Prefect's server is told. The flow itself gets the real values."""
        withheld = {name: "(not shown)" for name in _TYPED_IN if parameters.get(name) is not None}
        return super().serialize_parameters(parameters | withheld)


def discreet_flow(function: Callable[P, R]) -> Flow[P, R]:
    return _Discreet(function, persist_result=False)
