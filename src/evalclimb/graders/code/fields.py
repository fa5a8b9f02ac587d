"""The `fields` grader: which fields of the output's JSON object have their expected values? Each is a metric."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, cast

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import as_object, json_objects, parse_json
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.settings.grader import ManyMetrics, Texts
from evalclimb.core.settings.metrics import MOST_METRICS, as_name
from evalclimb.core.text import as_text
from evalclimb.graders.answers.comparing import quoted
from evalclimb.graders.answers.equality import normalised, same_json
from evalclimb.graders.answers.expected import alternatives
from evalclimb.graders.base import CodeGrader, refuse_assertions, require

Keys = tuple[str, ...]
"""The way to a field, through nested objects."""
_NO_OBJECT = "Could not find an answer: the output has no valid JSON object with any of the expected fields."


class Fields(ManyMetrics):
    type: Literal["fields"] = "fields"
    fields: Texts = []
    """The fields to grade (`a.b` goes deeper). By default, all those of the case's `expected`."""
    ignore_case: bool = False
    ignore_order: bool = False
    """Whether a list may have its items in any order."""


class FieldsGrader(CodeGrader):
    def __init__(self, settings: Fields, eval: Eval) -> None:
        self._settings = settings
        refuse_assertions(eval.cases, "fields")
        needs = "an object as its `expected`" + f", with any of: {', '.join(settings.fields)}" * bool(settings.fields)
        require(eval.cases, lambda case: (found := self._expected(case)) and all(found), "fields", needs)
        every = dict.fromkeys(keys for case in eval.cases for one in self._expected(case) for keys in one)
        self._names = {keys: as_name(".".join(keys)) for keys in every}
        self.metric_names = tuple(dict.fromkeys(self._names.values()))
        if unknown := [field for field in settings.fields if as_name(field) not in self.metric_names]:
            raise BadInput(f"The grader's `fields` has `{unknown[0]}`, which no case's `expected` has. Correct it.")
        if len(self._names) > MOST_METRICS:
            raise BadInput(
                f"The cases' `expected` have {len(self._names):,} different fields, and a grader may have "
                f"{MOST_METRICS} metrics. List those that matter under `fields`, or use `exact`."
            )
        which = ", ".join(f"`{field}`" for field in settings.fields) or "each field of the expected answer"
        rule = f"The output must be a JSON object with the expected value for {which}."
        share = "weighted share" if set(settings.metric_weights.values()) - {1} else "share"
        super().__init__(settings, f"{rule} Each field is a metric, and the score is the {share} that are right.")

    def _expected(self, case: Case) -> list[dict[Keys, Any]]:
        """The fields of each expected answer."""
        return [dict(fields_of(as_object(one) or {}, self._settings.fields)) for one in alternatives(case.expected)]

    def metrics_for(self, case: Case) -> Sequence[str]:
        return [self._names[keys] for wanted in self._expected(case) for keys in wanted]

    def grade_sync(self, case: Case, answer: Answer) -> Grade:
        objects = [whole for whole, _ in json_objects(without_thinking(answer.output))]
        return max((self._compare(objects, wanted) for wanted in self._expected(case)), key=lambda grade: grade.score)

    def _compare(self, objects: list[Json], wanted: dict[Keys, Any]) -> Grade:
        fitting = (whole for whole in reversed(objects) if any(keys[0] in whole for keys in wanted))
        if (given := next(fitting, Json() if {} in objects else None)) is None:
            names = [self._names[keys] for keys in wanted]
            return Grade(0, _NO_OBJECT, None, False, dict.fromkeys(names, 0.0), dict.fromkeys(names, _NO_OBJECT))
        metrics, reasons = dict[str, float](), dict[str, str]()
        for keys, expected in wanted.items():
            name, got, options = self._names[keys], _at(given, keys), alternatives(expected)
            if any(self._same(got, one) for one in options):
                metrics.setdefault(name, 1.0)
            else:
                metrics[name] = 0.0
                reasons[name] = f"Expected {' or '.join(map(_shown, options))}, got {_shown(got)}."
        reason = "\n".join(f"{name}: {why}" for name, why in reasons.items()) or "Every field is as expected."
        return Grade(sum(metrics.values()) / len(metrics), reason, metrics=metrics, reasons=reasons)

    def _same(self, got: Any, expected: Any) -> bool:
        if isinstance(got, str) and isinstance(expected, str):
            return normalised(got, self._settings.ignore_case) == normalised(expected, self._settings.ignore_case)
        if _is_blank(got) or _is_blank(expected):
            return _is_blank(got) and _is_blank(expected)
        if isinstance(got, str) or isinstance(expected, str):  # A number or a flag, of which one is in quotes.
            got, expected = (parse_json(one) if isinstance(one, str) else one for one in (got, expected))
        if isinstance(got, list) and isinstance(expected, list):
            return self._same_items(cast("list[Any]", got), cast("list[Any]", expected))
        if isinstance(got, dict) and isinstance(expected, dict):
            given, wanted = cast("Json", got), cast("Json", expected)
            return all(self._same(given.get(key), value) for key, value in wanted.items())
        return same_json(got, expected)

    def _same_items(self, got: list[Any], expected: list[Any]) -> bool:
        if len(got) != len(expected):
            return False
        if not self._settings.ignore_order:
            return all(map(self._same, got, expected))
        left = list(got)
        for one in expected:
            if (place := next((place for place, item in enumerate(left) if self._same(item, one)), None)) is None:
                return False
            del left[place]
        return True

    def ideal(self, case: Case) -> Answer | None:
        whole: Json = {}
        for (*above, key), value in self._expected(case)[0].items():
            inner = whole
            for outer in above:
                inner = inner.setdefault(outer, {})
            inner[key] = next(iter(alternatives(value)), None)
        return Answer(as_text(whole))

    def passes(self, score: float) -> bool:
        return score > 1 - 1e-9


def fields_of(whole: Json, chosen: Sequence[str] = (), above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The chosen fields of an expected object with their values, or by default its innermost ones."""
    for key, value in whole.items():
        keys = (*above, str(key))
        is_chosen = bool(chosen) and ".".join(keys) in chosen
        if not is_chosen and _has_fields(value):
            yield from fields_of(value, chosen, keys)
        elif is_chosen or not chosen:
            yield keys, value


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict) and value != {} and not isinstance(cast("Json", value).get("any_of"), list)


def _at(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = cast("Json", value).get(key) if isinstance(value, dict) else None
    return value


def _shown(value: Any) -> str:
    return "nothing" if _is_blank(value) else quoted(value)


def _is_blank(value: Any) -> bool:
    """Whether a field says that there is nothing: it is missing, null or empty."""
    return value in (None, [], {}) or (isinstance(value, str) and not value.strip())
