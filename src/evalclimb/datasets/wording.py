"""Reduces texts to the words that carry their meaning, without case, punctuation, courtesies or typos."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from os.path import commonprefix

import numpy as np

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character stands as a word.
_WORD = re.compile(f"[^\\W{UNSPACED}]+|[^\\s.,!?;:'\"‘’“”…。，、！？]")

_NAME = r"[^\W\d]{1,20}"
_HELLO = (
    "hi|hello|hey|hiya|howdy|yo|dear|greetings|good (?:morning|afternoon|evening|day)"
    "|hola|bonjour|salut|hallo|guten tag|ciao|olá"
)
_GREETING = (
    r'(?:^|(?<=[:">])) {0,4}(?:'
    rf"(?i:{_HELLO})\b(?:(?:,? {_NAME}\.?){{0,3}}?(?:[,.!:]| [-–—] |$)| (?i:there|team|all)\b)?"
    rf"|{_NAME}(?: {_NAME})?[,!](?=(?: \S+){{3}}))"
)
"""At the start of a line or a field: a greeting with its names, or any word or two that are set off like one."""
_SIGN_OFFS = (
    "many thanks|thanks|thank you|thx|cheers|best regards|kind regards|warm regards|regards|best wishes|best(?=,)"
    "|sincerely|bye|sent from my|merci|danke|gracias|saludos|cordialement"
)
_BYE = (
    rf"\b(?:{_SIGN_OFFS})\b"
    r"(?: (?:a lot|so much|very much|in advance|again|for (?:your|the) help))?"
    r"|(?<!\S)--|(?:^|(?<=[.?!] ))[-–—](?= ?\w\w+ ?(?:$|\"))"
)
_TITLES = r'(?:[\s,.!|-]{1,6}[A-Z\d+(][^\s,"?]{0,40}+){0,12}'
_SIGNATURE = rf'(?i:{_BYE}){_TITLES}(?:,? {_NAME})?[.! ]{{0,4}}(?=$|["<])'
"""At the end of a line or a field: a sign-off, with the names, titles and numbers after it."""
_PLEASE = "please|pls"
_COURTESY = re.compile(rf"{_GREETING}|{_SIGNATURE}|(?i:\b(?:{_PLEASE})\b)|你好|您好|谢谢", re.MULTILINE)
_CUE = re.compile("|".join([*'\n:">-–—你您谢', _SIGN_OFFS, _PLEASE]))
"""In lower case, what a courtesy starts with or follows, unless it opens the text. It is far quicker to search for."""
_LOWER_CASE = str.maketrans("İıſ", "iis")
"""The letters that a search that ignores case takes for others, and that `str.lower` does not turn into those."""

_SPELLED = range(3, 21)
"""The lengths of the words whose typos are corrected."""
_SHORT = range(10, 61)
"""The lengths of the texts, less what all have in common, that are searched for one typo of any kind."""

Words = tuple[str, ...]


def essential_words(text: str) -> Words:
    """The text's words. One that is nothing but a courtesy or punctuation keeps it."""
    lines = text.replace("\r", "").replace("\\n", "\n")  # An object or a conversation comes as JSON.
    return tuple(_WORD.findall(_without_courtesies(lines).casefold()) or _WORD.findall(lines.casefold()) or [text])


def _without_courtesies(text: str) -> str:
    """What `_COURTESY.sub` would give, with the pattern tried only where it may match."""
    lower = (text if text.isascii() else text.translate(_LOWER_CASE)).lower()
    kept: list[str] = []
    done = at = 0
    while True:
        for start in at, at + 1:
            if start >= done and (found := _COURTESY.match(text, start)):
                kept.append(text[done:start])
                done = found.end()
        at = max(at + 1, done - 1)
        if not (cue := _CUE.search(lower, at)):
            return " ".join([*kept, text[done:]])
        at = cue.start()


def respelled(texts: Sequence[Words]) -> list[Words]:
    """The texts with their typos corrected. A typo is one keystroke from a word that is over twice as common."""
    counts = Counter(chain.from_iterable(texts))
    commonest: dict[str, str] = {}
    corrections: dict[str, str] = {}
    spelled = (word for word in counts if word.isalpha() and len(word) in _SPELLED)
    for word in sorted(spelled, key=lambda word: (-counts[word], word)):
        keys = [word, *(word[:at] + word[at + 1 :] for at in range(len(word)))]
        meant = max((commonest[key] for key in keys if key in commonest), key=counts.__getitem__, default=word)
        if counts[meant] > 2 * counts[word]:
            corrections[word] = corrections.get(meant, meant)
        if counts[word] > 2:
            commonest.update((key, word) for key in keys if key not in commonest)
    return [tuple(map(corrections.get, words, words)) for words in texts]


def one_typo_apart(texts: Sequence[Words]) -> Iterable[tuple[int, int]]:
    """Pairs of short texts that differ only in their spaces, or in one letter of a word. Digits and symbols count."""
    start, end = len(commonprefix(texts)), len(commonprefix([words[::-1] for words in texts]))  # noqa: RUF071
    keys, owners = array("q"), array("q")
    for number, words in enumerate(texts):
        own = words[start : len(words) - end]
        if sum(map(len, own)) in _SHORT:
            # The capitals are what a typo cannot change: numbers, symbols, and lone letters in their company.
            shortest = 1 if "".join(own).isalpha() else 2
            text = "".join(word if word.isalpha() and len(word) >= shortest else f"|{word.upper()}" for word in own)
            keys.extend(map(hash, [text, *(text[:at] + text[at + 1 :] for at, c in enumerate(text) if c.islower())]))
            owners.extend([number] * (len(keys) - len(owners)))
    order = np.argsort(keys)
    key, owner = np.array(keys)[order], np.array(owners)[order]
    same = (key[1:] == key[:-1]) & (owner[1:] != owner[:-1])
    return zip(owner[1:][same].tolist(), owner[:-1][same].tolist(), strict=True)
