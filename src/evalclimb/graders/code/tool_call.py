"""The `tool_call` grader: did the right tool or skill trigger, and did it stay quiet when it should?"""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import as_list, as_object, structured
from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.settings.grader import BaseGraderSettings, Texts
from evalclimb.core.text import as_text, to_json
from evalclimb.graders.answers.comparing import quoted
from evalclimb.graders.answers.equality import same_json
from evalclimb.graders.base import CodeGrader, refuse_assertions, require

NONE = "none"
SKILL = "skill"
_SKILL_KEYS = ("skill", "name", "command")
_MOST_SHOWN = 3


def _name(call: Json) -> str:
    """The name of the tool, or of the skill that is loaded by `skill {name}` or Claude Code's `Skill {skill}`."""
    given = as_object(call.get("input")) or {}
    skill = next((given[key] for key in _SKILL_KEYS if key in given), None) if call["name"].lower() == SKILL else None
    return skill.removeprefix("/") if isinstance(skill, str) else call["name"]


def names_of(call: Json) -> set[str]:
    """All that a call may be known by: its tool, its skill with or without the plugin, and `skill` for any skill."""
    if call["name"].lower() != SKILL:
        return {call["name"]}
    return {call["name"], SKILL, _name(call), _name(call).rpartition(":")[2]}


def _wanted(case: Case) -> list[Json] | None:
    """The calls that a case expects, or None when its `expected` is not about calls."""
    value: Any = case.expected
    if (fields := as_object(value)) is not None and not {"name"} <= fields.keys() <= {"name", "input"}:
        keys = [key for key in ("tool", "tools", "skill", "skills") if key in fields]
        if not keys:
            return None
        value = [item for key in keys for item in as_list(fields[key])]
        if len(value) == 1 and isinstance(value[0], str) and "input" in fields:
            value = {"name": value[0], "input": fields["input"]}
    calls: list[Json] = []
    if isinstance(value := structured(value), str):
        value = re.split("[,;]", value)  # As a spreadsheet's cell lists them. No tool has these in its name.
    for item in as_list(value):
        if item is False or (isinstance(item, str) and item.strip().lower() in (NONE, "")):
            continue
        call: Json = {"name": item.strip()} if isinstance(item, str) else as_object(item) or {}
        given = as_object(call.get("input", {}))
        if not isinstance(call.get("name"), str) or given is None or call.keys() - {"name", "input"}:
            return None
        calls.append({"name": call["name"], "input": given})
    return calls


def _wrong_arguments(wanted: Json, call: Json) -> list[str]:
    given, needed = as_object(call.get("input")) or {}, wanted["input"]
    if _name(wanted) != wanted["name"]:  # Which key names the skill depends on the agent.
        needed = {key: value for key, value in needed.items() if key not in _SKILL_KEYS}
    return [key for key, value in needed.items() if key not in given or not same_json(value, given[key])]


def _fits(wanted: Json, call: Json) -> bool:
    return _name(wanted) in names_of(call) and not _wrong_arguments(wanted, call)


def _unmet(wanted: Sequence[Json], calls: Sequence[Json]) -> list[Json]:
    """The wanted calls that are left over when each call that was made can stand for only one."""
    stands_for: dict[int, Json] = {}

    def place(want: Json, tried: set[int]) -> bool:
        for at, call in enumerate(calls):
            if at not in tried and _fits(want, call):
                tried.add(at)
                if at not in stands_for or place(stands_for[at], tried):
                    stands_for[at] = want
                    return True
        return False

    return [want for want in wanted if not place(want, set())]


def _shown(call: Json) -> str:
    return quoted(call["name"] + (f" {as_text(call['input'])}" if call.get("input") else ""))


def _near_miss(wanted: Json, calls: Sequence[Json]) -> str:
    """What is wrong with the closest call of the wanted tool. Empty if there is none."""
    same_tool = [call for call in calls if _name(wanted) in names_of(call)]
    if not same_tool:
        return ""
    call = min(same_tool, key=lambda call: len(_wrong_arguments(wanted, call)))
    given, wrong = as_object(call.get("input")) or {}, _wrong_arguments(wanted, call)
    faults = [
        f"{quoted(key)} {f'was {quoted(to_json(given[key]))}' if key in given else 'was missing'}, "
        f"and should be {quoted(to_json(wanted['input'][key]))}"
        for key in wrong[:_MOST_SHOWN]
    ]
    faults += [f"and {len(wrong) - _MOST_SHOWN:,} more"] * (len(wrong) > _MOST_SHOWN)
    return f"In the call of {quoted(_name(wanted))}, {'; '.join(faults)}."


def _why_unmet(missing: Sequence[Json], wanted: Sequence[Json], calls: Sequence[Json]) -> str:
    spare = [call for call in calls if not any(_fits(one, call) for one in wanted)]
    near = [_near_miss(one, spare) for one in missing]
    said = list(filter(None, near))[:_MOST_SHOWN]
    if absent := [one for one, found in zip(missing, near, strict=True) if not found]:
        made = ", ".join(map(_shown, calls[:10])) or "nothing"
        more = "another" if any(_fits(absent[0], call) for call in calls) else "a"
        said.append(f"Expected {more} call of {' and '.join(map(_shown, absent))}. The app called {made}.")
    return " ".join(said)


class ToolCall(BaseGraderSettings):
    type: Literal["tool_call"] = "tool_call"
    only: Texts = []
    """Ignore tools and skills that are neither listed here nor expected by a case. `skill` stands for every skill."""

    reads_tool_calls: ClassVar[bool] = True


class ToolCallGrader(CodeGrader):
    def __init__(self, settings: ToolCall, eval: Eval) -> None:
        cases = eval.cases
        needs = f"the name of a tool or skill as its `expected`, a list of them, `{{name, input}}`, or `{NONE}`"
        refuse_assertions(cases, "tool_call")
        require(cases, lambda case: _wanted(case) is not None, "tool_call", needs)
        if all(case.expected is None for case in cases) and not settings.only:
            raise BadInput(f"The `tool_call` grader has nothing to look for. Give each case {needs}.")
        self._everything = not settings.only
        self._rivals = {_name(call) for case in cases for call in _wanted(case) or ()} | set(settings.only)
        names = sorted(self._rivals)
        quiet = "no tool or skill at all" if self._everything else "none of them"
        description = (
            f"The app must call the tools or skills that the case expects, and no other of: {', '.join(names)}. "
            f"A case that expects none must trigger {quiet}."
        )
        super().__init__(settings, description, names)

    def grade_sync(self, case: Case, answer: Answer) -> Grade:
        wanted = _wanted(case) or []
        strict = self._everything and not wanted
        calls = [call for call in answer.tool_calls if strict or self._rivals & names_of(call)]
        fired = ", ".join(sorted(set(map(_name, calls)))) or NONE
        if missing := _unmet(wanted, calls):
            return Grade(0, _why_unmet(missing, wanted, answer.tool_calls), fired)
        allowed = set(map(_name, wanted))
        if extra := sorted({_name(call) for call in calls if not allowed & names_of(call)}):
            return Grade(0, f"{' and '.join(map(quoted, extra))} should not have been triggered.", fired)
        return Grade(1, f"Triggered {quoted(fired)}, as expected." if calls else "Rightly triggered nothing.", fired)

    def ideal(self, case: Case) -> Answer | None:
        return Answer("", tool_calls=tuple(_wanted(case) or ()))

    def wants_nothing(self, case: Case) -> bool:
        return not _wanted(case)
