"""Evals that ship with the package."""
