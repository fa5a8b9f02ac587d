"""Proposes the cheapest grader that fits, for `build-eval`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from evalclimb.core.default_models import judge_for
from evalclimb.core.errors import GraderFailed
from evalclimb.core.json_values import as_list, as_object, find_json
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Json
from evalclimb.core.settings.grader import JudgeSettings
from evalclimb.core.settings.metrics import MOST_METRICS
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.graders.answers.declared import after_marker
from evalclimb.graders.answers.equality import normalised
from evalclimb.graders.answers.expected import alternatives, assertions_in, claims_in
from evalclimb.graders.code.fields import fields_of
from evalclimb.graders.code.math import INSTALL, expected_latex, is_installed
from evalclimb.graders.code.number import expected_number, is_number
from evalclimb.graders.code.tool_call import names_of
from evalclimb.graders.judging.judge import ask, unreadable
from evalclimb.graders.judging.rubric import is_scale
from evalclimb.providers.structured import QUOTING, blocks, strict_object

_SHORT = 60
_MARKERS = ("<answer>", "\\boxed{", "final answer:", "the answer is", "answer is", "answer:")

DRAFTING = f"""\
You write the rubric for an eval of an app. You get the app's prompt, if it has one, and examples of its inputs, some \
with the app's answer or its owners' notes. The answers may be wrong, so do not treat them as the standard.

Write three to six claims about a good answer, the most important first. A judge will mark each true or false for \
every input, seeing only that input, the answer and any notes. So each claim must:
- be one sentence that begins "The answer" and checks one thing;
- be clear enough that two experts would give the same verdict: no ratings, and no "good" or "appropriate";
- apply to any input of this kind, never to one example;
- state in full any rule or fact that it rests on, since the judge will not see the prompt;
- ask only for what the prompt or the input asks for.
An empty, evasive or off-topic answer must fail most of the claims, so say what an answer does more than what it avoids.
Word a prohibition as "The answer deals with the request without ...", which still counts as one thing.

{QUOTING}"""


class Suggestion(NamedTuple):
    grader: Json
    """The `grader` section of `eval.yaml`. That of a rubric still needs `claims`, unless the cases have their own."""
    why: str
    needs_claims: bool = False


def suggest_grader(
    cases: Sequence[Case], answers: Sequence[Answer] = (), app_model: str | None = None, strict: bool = False
) -> Suggestion:
    """The cheapest grader that fits the cases and a few of the app's answers. `strict` is for imported tests."""
    expected = [one for case in cases for one in alternatives(case.expected)]
    answers = [replace(answer, output=without_thinking(answer.output)) for answer in answers]
    judge: Json = {"type": "rubric"} | ({"model": model} if (model := judge_for(app_model or "")) else {})
    claimed = [bool(claims_in(value)) for value in expected]
    if any(map(assertions_in, expected)):
        why = "The cases list their own checks, which code can run, for free."
        if any(claimed):
            return Suggestion(judge | {"require_all": True}, f"{why} Some also list claims, which need a judge.")
        return Suggestion({"type": "assertions"}, why)
    if expected and all(claimed):
        why = "Each case lists claims about a good answer, and only a judge can check those."
        return Suggestion(judge | {"require_all": True} if strict else judge, why)
    if strict and expected and None not in expected:
        return Suggestion({"type": "exact"}, "The imported tests ask for exactly the expected answer.")
    if names_tools(expected, answers):
        return Suggestion({"type": "tool_call"}, "The cases name tools or skills, so code can check which triggered.")
    if expected and None not in expected and (found := _for_expected(expected, answers)):
        return found
    missing = expected.count(None)
    cause = (
        f"{plural(missing, 'case')} of {len(cases):,} lack an expected answer" if missing else "Answers are free text"
    )
    why = f"{cause}, so code cannot tell right from wrong. A judge checks true-or-false claims, at one call a trial."
    return Suggestion(judge, why + _odd_ones_out(cases, answers), needs_claims=True)


def beside_assertions(grader: Json, expected: Iterable[Any]) -> Json | list[Json]:
    """The `grader` section for a chosen grader. A rubric leaves the cases' own checks to `assertions`."""
    mixed = grader.get("type") == "rubric" and any(map(assertions_in, expected))
    return [{"type": "assertions"}, grader] if mixed else grader


def names_tools(expected: Sequence[Any], answers: Sequence[Answer]) -> bool:
    """Whether the expected answers are calls of tools, by their form or by the names that the app called."""
    called = {name for answer in answers for call in answer.tool_calls for name in names_of(call)}
    spelt_out = any((as_object(value) or {}).keys() & {"tool", "tools", "skill", "skills"} for value in expected)

    def is_call(item: Any) -> bool:
        fields = as_object(item) or {}
        name = fields["name"] if fields.keys() == {"name"} else item
        return as_text(name) in called or (fields.keys() == {"name", "input"} and isinstance(fields["input"], dict))

    return spelt_out or any(is_call(item) for value in expected for item in as_list(value))


def _odd_ones_out(cases: Sequence[Case], answers: Sequence[Answer]) -> str:
    """Names the few long answers without which code could grade the cases."""
    long = [case for case in cases if len(text := as_text(case.expected)) > _SHORT or len(text.split()) > 6]
    if not 0 < len(long) <= min(len(cases) / 10, 5):
        return ""
    rest = [one for case in cases if case not in long for one in alternatives(case.expected)]
    if None in rest or not (found := _for_expected(rest, answers)):
        return ""
    names = ", ".join(f"`{case.id}`" for case in long)
    return f" Only {names} {'has' if len(long) == 1 else 'have'} a long answer. `{found.grader['type']}` fits the rest."


def _for_expected(expected: Sequence[Any], answers: Sequence[Answer]) -> Suggestion | None:
    objects = [as_object(value) for value in expected]
    if all(objects):
        return _for_objects([value for value in objects if value], answers)
    texts = [as_text(value).strip() for value in expected]
    kinds = {normalised(text, ignore_case=True) for text in texts}
    # Codes such as 007 are labels or text, and would pass as 7 if they were read as numbers.
    if all(_is_amount(text) and not re.match(r"0\d", text) for text in texts):
        return Suggestion({"type": "number"}, "Every expected answer is a number, so code can compare it, for free.")
    if all(isinstance(value, list) for value in expected):
        if any(isinstance(find_json(answer.output), list) for answer in answers):
            return Suggestion({"type": "exact"}, "The app answers with JSON lists, so code can compare them, for free.")
        return Suggestion({"type": "contains"}, "Each case lists what the answer must mention, which code can find.")
    if _is_mathematics(texts):
        extra = "" if is_installed() else f" It needs an extra: {INSTALL}"
        return Suggestion({"type": "math"}, f"The expected answers are mathematics, which code can compare.{extra}")
    if max(map(len, texts)) > _SHORT:
        if all("####" in text and expected_number(text) for text in texts):
            return Suggestion({"type": "number"}, "Every expected answer ends on a number, which code can compare.")
        return None
    words = max(len(text.split()) for text in texts)
    if "" not in kinds and len(kinds) > 1 and len(kinds) <= 0.75 * len(texts) and words <= 6:
        why = f"The expected answers are {plural(len(kinds), 'label')} that recur, so code can check them, for free."
        return Suggestion({"type": "label"}, why)
    if (marker := _marker(answers)) and max(len(re.findall(r"\w+", text)) for text in texts) <= 6:
        why = f"The app gives its answer after `{marker}`, so code can compare that part, for free."
        return Suggestion({"type": "exact", "after": marker, "ignore_case": True}, why)
    if words > 6:
        return None
    if "" not in kinds and any(len(answer.output.split()) > 2 * words + 2 for answer in answers):
        why = "The expected answers are short and the app writes sentences, so code looks for them in the output."
        return Suggestion({"type": "contains"}, why)
    why = "The expected answers are short, so code can compare them with the output, for free."
    return Suggestion({"type": "exact", "ignore_case": True}, why)


def _is_amount(text: str) -> bool:
    """Whether a text is a number, as a spreadsheet may show it, with no word beside it."""
    return is_number(text) or (not any(map(str.isalpha, text)) and expected_number(text) is not None)


def _is_mathematics(texts: Sequence[str]) -> bool:
    """Whether all are numbers or expressions, and at least one has a sign that only mathematics uses."""
    signs = re.compile(
        r"\\(?:[dt]?frac|sqrt|pi|boxed|infty|left|begin)|[√π]|sqrt\(|[\w)]\^[\d{(]|^[(\[]-?\d+, *-?\d+[)\]]$"
    )
    return any(map(signs.search, texts)) and all(map(expected_latex, texts))


def _marker(answers: Sequence[Answer]) -> str | None:
    """The words with which at least half of the app's outputs introduce their answer."""
    counts = {one: sum(bool(after_marker(answer.output, one)) for answer in answers) for one in _MARKERS}
    best = max(counts, key=counts.__getitem__)
    return best if answers and counts[best] >= len(answers) / 2 else None


def _for_objects(expected: Sequence[Json], answers: Sequence[Answer]) -> Suggestion | None:
    keys = {key for value in expected for key in value}
    if keys & {"claims", "notes", "reference"}:
        return None
    wordy = {key for value in expected for key, item in value.items() if isinstance(item, str) and len(item) > _SHORT}
    if found := _by_field(expected, wordy):
        return found
    if wordy:
        return None
    extra = {key for answer in answers for key in as_object(find_json(answer.output)) or ()} - keys
    if not extra:
        why = "The expected answers are JSON objects, so code can compare them, for free."
        return Suggestion({"type": "exact"}, why)
    key = min(keys)
    values = [value.get(key) for value in expected]
    if len(keys) > 1 or None in values or not (inner := _for_expected(values, ())):
        return None
    why = f"Only `{key}` of the app's JSON has an expected value. {inner.why}"
    return Suggestion(inner.grader | {"field": key}, why)


def _by_field(expected: Sequence[Json], wordy: set[str]) -> Suggestion | None:
    """The `fields` grader, for objects with several fields. A field that is mostly free text is left out."""
    prose = {key for key in wordy if median(len(as_text(one[key])) for one in expected if key in one) > 2 * _SHORT}
    kept = [{key: value for key, value in one.items() if key not in prose} for one in expected]
    paths = {keys for one in kept for keys, _ in fields_of(one)}
    if not all(kept) or not 1 < len(paths) <= MOST_METRICS:
        return None
    why = "The expected answers are JSON objects, so code can check each field as a metric of its own, for free."
    if not prose:
        return Suggestion({"type": "fields"}, why)
    names = list(dict.fromkeys(key for one in kept for key in one))
    left_out = ", ".join(f"`{key}`" for key in sorted(prose))
    return Suggestion(
        {"type": "fields", "fields": names}, f"{why} Free text needs a judge, so it leaves out {left_out}."
    )


async def draft_claims(
    model: Model, judge: str, examples: Sequence[tuple[Case, Answer | None]], app_prompt: str = ""
) -> list[str]:
    """Draft a rubric's claims for the user to edit. Raises `GraderFailed` or `CallFailed` when the model gives none."""
    texts = {"app-prompt": shorten(app_prompt, 30_000)} if app_prompt else {}
    for number, (case, answer) in enumerate(examples[:12], 1):
        parts = {"input": case.input, "notes": case.expected, "answer": answer and answer.output}
        texts |= {f"{name}-{number}": shorten(as_text(text), 4000) for name, text in parts.items() if text}
    schema = strict_object(claims={"type": "array", "items": {"type": "string"}})
    reply = await ask(model, JudgeSettings(model=judge), DRAFTING, f"{blocks(texts)}\n\nWrite the claims.", schema)
    drafted = as_list(reply.get("claims"))
    if not drafted or not all(isinstance(claim, str) for claim in drafted):
        raise unreadable(as_text(reply))
    claims = list(dict.fromkeys(claim.strip() for claim in drafted if claim.strip() and not is_scale(claim)))
    if not claims:
        raise GraderFailed("The model drafted ratings, not claims that are true or false.")
    return claims
