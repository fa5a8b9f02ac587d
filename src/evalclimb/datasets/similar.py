"""Finds texts that are nearly the same, in time that grows about as their total length."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, product

import numpy as np

from evalclimb.core.fingerprint import fingerprint
from evalclimb.datasets.wording import Words, essential_words, one_typo_apart, respelled
from evalclimb.stats.arrays import Bools, Ints

TEMPLATE = 5, 0.1
"""A phrase is part of a template when more than this many different texts have it, and more than this share."""
SHARED = 0.5
"""The share of their other three-word phrases that two near-duplicates have in common."""
EXTENDED = 0.4
"""The share of a text's phrases that a shorter text must make up, when it stands whole in the longer one."""
FEWEST_SHARED = 4
"""Fewer could be the slots of a template that happen to be filled alike."""
OWN_PASSAGE = 5
"""Two texts are different when each has this many phrases in a row that the other lacks, as three words make."""
_NEIGHBOURS = 4
"""How many others each text is paired with through one phrase, and compared with in the end."""
_last: dict[str, list[int]] = {}
"""The clusters that were found last, by the fingerprint of their texts."""


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """A cluster number for each text: the position of the first text of its cluster.

    Case, spacing, sentence punctuation, greetings, signatures and typos never tell texts apart. Nor does a word or two,
    unless all the rest is a template.
    """
    # A climb asks about the same texts for its split, its design and each restart.
    if (found := _last.get(key := fingerprint(*texts))) is None:
        _last.clear()
        found = _last[key] = _clusters(texts)
    return list(found)


def _clusters(texts: Sequence[str]) -> list[int]:
    plain = {text: essential_words(text) for text in dict.fromkeys(texts)}
    typed = sorted(set(plain.values()))  # So that the order of the texts does not matter, and like ones stand together.
    first: dict[Words, int] = {}
    same = [first.setdefault(words, i) for i, words in enumerate(respelled(typed))]
    position, place = list(first.values()), {words: i for i, words in enumerate(typed)}
    copies = np.bincount(np.array([same[place[words]] for words in plain.values()], np.intp))[position]
    alike = ((position[a], position[b]) for a, b in _alike(list(first), copies))
    family = joined(same, chain(alike, one_typo_apart(typed)))
    leader: dict[int, int] = {}
    return [leader.setdefault(family[place[plain[text]]], i) for i, text in enumerate(texts)]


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


def _alike(texts: list[Words], copies: Ints) -> Iterator[tuple[int, int]]:
    """Pairs of near-duplicates, enough to link each family. `copies` says how many wordings each text stands for."""
    if len(texts) < 2:
        return
    phrases, owners = _phrases(texts)
    held = np.sort(phrases * len(texts) + owners)  # `np.unique` would hash them, which takes five times as long.
    phrase, owner = np.divmod(held[np.diff(held, prepend=-1) > 0], len(texts))
    own = _not_template(phrase, copies[owner], len(texts))
    starts = np.searchsorted(owners[own[phrases]], np.arange(len(texts) + 1)).tolist()
    phrases = phrases[own[phrases]]
    phrase, owner = phrase[own[phrase]], owner[own[phrase]]
    fewest, in_one = min(EXTENDED, SHARED) * np.bincount(owner, minlength=len(texts)), np.zeros(len(own), bool)
    for a, b in _likely_pairs(phrase, owner, copies):
        one, other = phrases[starts[a] : starts[a + 1]], phrases[starts[b] : starts[b + 1]]
        # Most pairs of long texts share too little, which an array tells far sooner than sets do.
        in_one[one] = True
        enough = np.count_nonzero(in_one[other]) >= max(fewest[a], fewest[b])
        in_one[one] = False
        if enough and _near(one.tolist(), other.tolist()):
            yield a, b


def _phrases(texts: list[Words]) -> tuple[Ints, Ints]:
    """A number for each three-word phrase, in the order of the texts, and the text that it is in."""
    # Two blanks between texts give a text's first and last words as many phrases as any other word.
    words = ["", "", *chain.from_iterable((*text, "", "") for text in texts)]
    numbers = np.fromiter(map(dict(zip(dict.fromkeys(words), count())).__getitem__, words), np.intp)
    pairs = np.unique(numbers[:-2] * len(words) + numbers[1:-1], return_inverse=True)[1]
    phrases = np.unique(pairs * len(words) + numbers[2:], return_inverse=True)[1]
    return phrases, np.repeat(np.arange(len(texts)), [len(text) + 2 for text in texts])


def _not_template(phrase: Ints, copies: Ints, texts: int) -> Bools:
    """For each phrase, whether it is no template's. The arguments have an entry for each text that has each phrase."""
    # Among a handful of texts, what all of them share is a template too.
    holders = np.bincount(phrase)
    rare = holders <= min(max(TEMPLATE[0], TEMPLATE[1] * texts), max(texts - 1, 2))
    # When a good part of its holders are wordings of one text, the phrase is that text's own, however common it is.
    most = np.maximum.reduceat(copies, np.flatnonzero(np.diff(phrase, prepend=-1)))
    return rare | ((most > TEMPLATE[0]) & (5 * most > np.bincount(phrase, copies)) & (holders < texts))


def _likely_pairs(phrase: Ints, owner: Ints, copies: Ints) -> list[list[int]]:
    """For each text, the few others with which it shares the most phrases, and the rarest ones."""
    texts, order = len(copies), np.lexsort((-copies[owner], phrase))
    phrase, owner = phrase[order], owner[order]
    holders = np.bincount(phrase)[phrase]
    # A text that is mostly phrases of its own is like no other.
    fewest = np.maximum(EXTENDED * np.bincount(owner, minlength=texts), FEWEST_SHARED)
    able = np.bincount(owner, holders > 1, texts) >= fewest
    phrase, owner, holders = (column[able[owner] & (holders > 1)] for column in (phrase, owner, holders))
    # The owners of one phrase stand side by side. Each is paired with a few before it, and with the most copied.
    first = np.searchsorted(phrase, phrase)
    rank = np.arange(len(phrase)) - first
    places = [(at := np.flatnonzero(rank >= gap), at - gap) for gap in range(1, _NEIGHBOURS + 1)]
    places.append((at := np.flatnonzero(rank > _NEIGHBOURS), first[at]))
    keys = np.concatenate([owner[at] * texts + owner[before] for at, before in places])
    pair, which = np.unique(keys, return_inverse=True)
    shared = np.bincount(which, np.concatenate([1 / holders[at] for at, _ in places]))
    chosen: Bools = np.zeros(len(pair), bool)
    for text, score in product(np.divmod(pair, texts), (shared, np.bincount(which))):
        order = np.lexsort((-score, text))
        chosen[order[np.arange(len(order)) - np.searchsorted(text[order], text[order]) < _NEIGHBOURS]] = True
    return np.column_stack(np.divmod(pair[chosen], texts)).tolist()


def _near(one: list[int], other: list[int]) -> bool:
    """Whether two texts, given as their phrases, are near-duplicates."""
    both = set(one).intersection(other)
    fewer, more = sorted((len(set(one)), len(set(other))))
    # Words put before or after a short text cost it only the two phrases at that end.
    extended = len(both) >= max(fewer - 2, EXTENDED * more)
    if len(both) < FEWEST_SHARED or (len(both) < SHARED * (fewer + more - len(both)) and not extended):
        return False
    # Two questions on one long document have most of their phrases in common, but each has a passage of its own.
    return not all(bytes(OWN_PASSAGE) in bytes(map(both.__contains__, text)) for text in (one, other))
