"""Finds a project's app, prompts, skills and logs, for `build-eval` to offer."""
