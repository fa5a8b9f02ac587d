"""Finds texts that are nearly the same."""

import re
from collections.abc import Sequence


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """A cluster number for each text: the position of the first text of its cluster."""
    first: dict[str, int] = {}
    return [first.setdefault(" ".join(re.findall(r"\w+", text.casefold())) or text, i) for i, text in enumerate(texts)]
