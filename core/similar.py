"""Finds texts that are nearly the same, in time that grows about as their total length."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from .lab import Ints

LARGEST_FAMILY = 5
"""A phrase that more texts than this share is a template or a stock phrase, and says nothing about copying."""
SHARED = 0.5
"""The share of their other three-word phrases that two near-duplicates have in common."""
FEWEST_SHARED = 4
"""Fewer could be the slots of a template that happen to be filled alike."""
WORDS_PER_SWAP = 30
"""They may also differ by one replaced word, and by one more for every so many that they share."""

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character stands as a word.
_WORD = re.compile(f"[^\\W{_UNSPACED}]+|[^\\s.,!?;:'\"‘’“”…。，、！？]")


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """A cluster number for each text: the position of the first text of its cluster.

    Case, spacing and sentence punctuation never tell texts apart. Nor does a typo or a greeting.
    """
    first: dict[str, int] = {}
    plain = (" ".join(_WORD.findall(text.casefold())) or text for text in texts)
    same = [first.setdefault(text, i) for i, text in enumerate(plain)]
    distinct, position = list(first), list(first.values())
    return joined(same, ((position[a], position[b]) for a, b in _alike(distinct)))


def joined(clusters: Sequence[int], pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Merge the clusters of each pair. A cluster's number is, and stays, the position of its first member."""
    parent = list(clusters)

    def root(i: int) -> int:
        while parent[i] != i:
            parent[i] = parent[parent[i]]
            i = parent[i]
        return i

    for a, b in pairs:
        low, high = sorted((root(a), root(b)))
        parent[high] = low
    return [root(i) for i in range(len(parent))]


def _alike(texts: list[str]) -> Iterable[tuple[int, int]]:
    phrase, owner = _rare_phrases(texts)
    # The owners of one phrase stand side by side, so every pair of them is at most a few places apart.
    pairs = [
        (owner[:-gap] * len(texts) + owner[gap:])[phrase[:-gap] == phrase[gap:]] for gap in range(1, LARGEST_FAMILY)
    ]
    pair, shared = np.unique(np.concatenate(pairs), return_counts=True)
    one, other = np.divmod(pair, max(len(texts), 1))
    sizes = np.bincount(owner, minlength=len(texts))
    close = shared >= np.maximum(SHARED * (sizes[one] + sizes[other] - shared), FEWEST_SHARED)
    candidates: list[list[int]] = np.column_stack([one, other, shared])[close].tolist()
    for a, b, count in candidates:
        words, other_words = set(texts[a].split()), set(texts[b].split())
        if min(len(words - other_words), len(other_words - words)) <= 1 + count // WORDS_PER_SWAP:
            yield a, b


def _rare_phrases(texts: list[str]) -> tuple[Ints, Ints]:
    """Each three-word phrase that few texts have, once for each text that has it, sorted by phrase and then text."""
    lengths = np.array([text.count(" ") + 3 for text in texts], np.intp)
    # Two blanks between texts give a text's first and last words as many phrases as any other word.
    words = chain(("", ""), chain.from_iterable(f"{text}  ".split(" ") for text in texts))
    hashes = np.fromiter(map(hash, words), np.intp, int(lengths.sum()) + 2)
    phrase = (hashes[:-2] * 1_000_003 + hashes[1:-1]) * 998_244_353 + hashes[2:]
    bits = len(texts).bit_length()
    keys = np.sort((phrase << bits) | np.repeat(np.arange(len(texts)), lengths))
    keys = keys[np.diff(keys, prepend=keys[:1] - 1) != 0]
    phrase, owner = keys >> bits, keys & ((1 << bits) - 1)
    counts = np.unique(phrase, return_counts=True)[1]
    # Among a handful of texts, what all of them share is a template too.
    rare = np.repeat(counts <= min(LARGEST_FAMILY, max(len(texts) - 1, 2)), counts)
    return phrase[rare], owner[rare]
