"""Climbs replayed on a real matrix of scores. docs/real-scores.md has the method and the figures."""
