"""Claude Code, run as the app. The proposer of that name starts it in the same way."""
