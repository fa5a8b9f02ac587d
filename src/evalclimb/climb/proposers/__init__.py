"""Who proposes the patches: Claude, Claude Code, a command, a function, or a small model that writes a glossary."""

from evalclimb.climb.proposers.aiming import aimed as aimed
from evalclimb.climb.proposers.briefing import api_for
from evalclimb.climb.proposers.claude import ClaudeProposer
from evalclimb.climb.proposers.function import FunctionProposer
from evalclimb.climb.proposers.glossary import GlossaryProposer
from evalclimb.climb.proposers.programs.claude_code import ClaudeCodeProposer
from evalclimb.climb.proposers.programs.command import CommandProposer
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Evidence
from evalclimb.core.protocols import Proposer


def build_proposer(eval: Eval) -> Proposer:
    settings = eval.settings.hillclimb.proposer
    if settings.function is not None:
        return FunctionProposer(settings)
    if settings.command:
        return CommandProposer(eval)
    if settings.claude_code:
        return ClaudeCodeProposer(eval)
    if settings.glossary:
        return GlossaryProposer(settings.glossary, getattr(eval.settings.grader, "field", None))
    return ClaudeProposer(api_for(settings, settings.model))


def shown_to(proposer: Proposer, evidence: Evidence) -> list[str]:
    """The ids of the cases whose text the proposer has been given. Ask once it has proposed."""
    # Claude gets only some of the examples, and notes which.
    given = () if isinstance(proposer, ClaudeProposer) else (*evidence.failures, *evidence.passes)
    return sorted(evidence.library.shown | {example.id for example in given})
