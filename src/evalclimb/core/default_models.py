"""The models that evalclimb uses where the user names none. They are at a provider that the user has named."""

import re
from collections.abc import Iterable, Sequence

JUDGES = ("claude-opus-5-5", "claude-sonnet-5-6")
"""The judge of a rubric or a pairwise grader, and the one that takes its place when it is the model under test."""
PROPOSER = "claude-opus-5-5"
APP = "claude-sonnet-5"
"""What `build-eval` offers for a prompt whose logs and code name no model."""
TIERS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5")
"""The models of a ladder, and those that a climb for cost tries, dearest first."""
USER = "claude-haiku-5-5"
"""The simulated user."""
DEMO = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

_SERVICE = re.compile(r"^(bedrock|vertex|foundry|openai(-[a-z0-9_-]+)?):")
_CLAUDE = re.compile(r"claude-[a-z]+-\d+(-\d\d?)?(?=(-\d{8}|@\w+)?(-v\d+(:\w+)*)?$)")
_BEFORE_CLAUDE = re.compile(r"(anthropic:|vertex:|bedrock:([a-z-]+\.)?anthropic\.)?(?=claude-)")
"""What stands before a Claude model's name, where any other can be named alike. Foundry's ids are the user's own."""


def is_elsewhere(model: str) -> bool:
    """Whether the id names a service other than the Claude API."""
    return bool(_SERVICE.match(model))


def beside(defaults: Sequence[str], named: Iterable[str]) -> list[str]:
    """These Claude models at the first provider of the `named` ones that has them, and in the same region.

    The list is empty when those are at other services, none of which is known to have them.
    """
    if not any(map(is_elsewhere, named := list(named))):
        return list(defaults)
    before = next(filter(None, map(_BEFORE_CLAUDE.match, named)), None)
    return [before[0] + model for model in defaults] if before else []


def judge_for(tested: str, named: Iterable[str] = ()) -> str | None:
    """The default judge of the model under test, which is never that model. None when the user must name one."""
    return next((one for one in beside(JUDGES, [tested, *named]) if plain_name(one) != plain_name(tested)), None)


def plain_name(model: str) -> str:
    """A Claude model's name without a cloud's additions or a date. Any other id loses only its service's prefix."""
    if found := _CLAUDE.search(model):
        return found[0]
    return _SERVICE.sub("", model)
