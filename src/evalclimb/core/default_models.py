"""The models that evalclimb uses where the user names none."""

JUDGES = ("claude-opus-5-5", "claude-sonnet-5-6")
"""The judge of a rubric or a pairwise grader, and the one that takes its place when it is the model under test."""
PROPOSER = "claude-opus-5-5"
APP = "claude-sonnet-5"
"""What `build-eval` offers for a prompt whose logs and code name no model."""
TIERS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5")
"""The models of a ladder, and those that a climb for cost tries, dearest first."""
DEMO = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
