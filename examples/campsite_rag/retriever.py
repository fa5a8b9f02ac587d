"""Finds the sections of the handbook that fit a question."""

from pathlib import Path

SECTIONS = Path(__file__).with_name("handbook.md").read_text("utf-8").split("\n## ")[1:]


def words(text: str) -> set[str]:
    return set(text.split())


def retrieve(question: str) -> list[str]:
    asked = words(question)
    return sorted(SECTIONS, key=lambda section: -len(asked & words(section)))[:1]
