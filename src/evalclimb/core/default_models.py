"""The models that evalclimb uses where the user names none."""

import re

JUDGES = ("claude-opus-5-5", "claude-sonnet-5-6")
"""The judge of a rubric or a pairwise grader, and the one that takes its place when it is the model under test."""
PROPOSER = "claude-opus-5-5"
APP = "claude-sonnet-5"
"""What `build-eval` offers for a prompt whose logs and code name no model."""
TIERS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5")
"""The models of a ladder, and those that a climb for cost tries, dearest first."""
DEMO = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

_SERVICE = re.compile(r"^(bedrock|vertex|foundry|openai(-[a-z0-9_-]+)?):")
_CLAUDE = re.compile(r"claude-[a-z]+-\d+(-\d\d?)?(?=(-\d{8}|@\w+)?(-v\d+(:\w+)*)?$)")


def plain_name(model: str) -> str:
    """A Claude model's name without a cloud's additions or a date. Any other id loses only its provider."""
    if found := _CLAUDE.search(model):
        return found[0]
    return _SERVICE.sub("", model)
