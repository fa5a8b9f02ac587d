"""The forms of `expected` that hold more than one answer: `any_of`, `assert` and `claims`."""

from typing import Any, cast

from evalclimb.core.json_values import as_object


def _listed_under(expected: Any, key: str) -> list[Any] | None:
    if isinstance(expected, str | dict) and key not in expected:  # Nearly always, for each grader and case.
        return None
    items = (as_object(expected) or {}).get(key)
    return cast("list[Any]", items) if isinstance(items, list) else None


def alternatives(expected: Any) -> list[Any]:
    """The expected answers, of which any one passes."""
    items = _listed_under(expected, "any_of")
    return [expected] if items is None else [one for item in items for one in alternatives(item)]


def assertions_in(expected: Any) -> list[Any] | None:
    """The checks that a case lists for the `assertions` grader, or None for any other `expected`."""
    return _listed_under(expected, "assert")


def claims_in(expected: Any) -> Any:
    """The claims that a case lists for the `rubric` judge, as they were written, or None."""
    return (as_object(expected) or {}).get("claims")
