"""Which cases are train, test or sealed: a stratified random split that keeps each cluster whole."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Case, Split
from evalclimb.core.text import as_text
from evalclimb.datasets.similar import joined, near_duplicates
from evalclimb.stats.sizes import sizes

SPLITS: tuple[Split, ...] = ("train", "test", "sealed")
FEWEST_CASES = 2
"""One to learn from and one to check on. That a small eval proves little is for the noise check and verdict to say."""


class TooFewCases(BadInput):
    """The cases cannot fill both the train and the test split."""


def assign(cases: Sequence[Case], previous: Mapping[str, Split], seed: int) -> list[Split]:
    """The split of each case. `previous` maps `Case.input_key` to the split that the case had before."""
    if len(cases) < FEWEST_CASES:
        raise TooFewCases(
            "One case is too few to climb: some must be held out to check each patch. "
            "Add cases; 100 or more can prove a gain of a usual size."
        )
    _check_pins(cases)
    splits: dict[int, Split] = {}
    free: list[list[int]] = []
    by_size = sorted(_members(cases), key=len)
    # One cluster that is larger than all others would outweigh the verdict's cases. It is for train, beside its share.
    outsized = by_size.pop() if len(by_size) > FEWEST_CASES and len(by_size[-1]) > len(by_size[-2]) else []
    for cluster in by_size:
        if settled := _settled(cases, cluster, previous):
            splits |= settled
        else:
            free.append(cluster)
    _allocate(cases, free, splits, seed, len(cases) - len(outsized))
    splits |= _settled(cases, outsized, previous) or dict.fromkeys(outsized, "train")
    assigned: list[Split] = [splits[i] for i in range(len(cases))]
    for split in SPLITS[:2]:
        if split not in assigned:
            raise TooFewCases(
                f"No case is left for the {split} split, and a climb needs both train and test cases. Cases that share "
                "a `group` or are nearly the same stay together, in train if an earlier climb had one of them there. "
                "Add different cases, use more groups, or pin cases with `split`."
            )
    return assigned


def _text(case: Case) -> str:
    return "\n".join([as_text(case.input), *case.files.values()])


def families(cases: Sequence[Case]) -> list[int]:
    """For each case, the position of the first of its near-duplicates. Cases with other attachments are different."""
    first: dict[tuple[int, tuple[str, ...]], int] = {}
    alike = zip(near_duplicates([_text(case) for case in cases]), map(_digests, cases), strict=True)
    return [first.setdefault(key, i) for i, key in enumerate(alike)]


def _digests(case: Case) -> tuple[str, ...]:
    return tuple(sorted(one.digest for one in case.attachments))


def clusters(cases: Sequence[Case]) -> list[int]:
    """A number for each case, shared by the cases of one group and by near-duplicates. They count as one."""
    first: dict[str, int] = {}
    grouped = ((i, first.setdefault(case.group, i)) for i, case in enumerate(cases) if case.group is not None)
    return joined(families(cases), grouped)


def _members(cases: Sequence[Case]) -> list[list[int]]:
    """The positions of each cluster's cases."""
    members: dict[int, list[int]] = defaultdict(list)
    for i, cluster in enumerate(clusters(cases)):
        members[cluster].append(i)
    return list(members.values())


def _check_pins(cases: Sequence[Case]) -> None:
    """Cases that are merely alike may be pinned apart: the user knows better whether they give each other away."""
    first: dict[tuple[str, str], Case] = {}
    for case in (case for case in cases if case.split):
        for shared, value in ("group", case.group), ("input", "\n".join([_text(case), *_digests(case)])):
            other = case if value is None else first.setdefault((shared, value), case)
            if other.split != case.split:
                raise BadInput(
                    f"Case {other.id} is pinned to {other.split} and case {case.id} to {case.split}, but they have the "
                    f"same {shared}, so one would give the other away. Give both the same `split`, or remove one pin."
                )


def _settled(cases: Sequence[Case], cluster: list[int], previous: Mapping[str, Split]) -> dict[int, Split]:
    """The splits of a cluster's cases, where a pin or an earlier climb has decided them."""
    known = {cases[i].split for i in cluster} - {None} or {previous.get(cases[i].input_key) for i in cluster}
    # When a new case or group joins two splits, the more exposed one wins: what was read cannot be held out again.
    split: Split | None = next((split for split in SPLITS if split in known), None)
    return {i: cases[i].split or split for i in cluster} if split else {}


def _strata(cases: Sequence[Case]) -> list[Hashable]:
    labels = [repr(case.expected) for case in cases]
    if 1 < len(set(labels)) <= len(cases) / 2:
        return list(labels)
    return [tuple(sorted(case.tags)) for case in cases]


def _allocate(cases: Sequence[Case], free: list[list[int]], splits: dict[int, Split], seed: int, count: int) -> None:
    """Give each free cluster to the split that is furthest behind, in its stratum and over all."""
    shares: dict[Split, float] = {split: size / count for split, size in sizes(count).items() if size}
    strata, total = _strata(cases), Counter[Split](splits.values())
    within: dict[Hashable, Counter[Split]] = defaultdict(Counter)
    for i, split in splits.items():
        within[strata[i]][split] += 1
    # Sorting by content first makes the split independent of the order of the file.
    free.sort(key=lambda cluster: min(cases[i].input_key for i in cluster))
    random.Random(seed).shuffle(free)
    order: dict[Hashable, int] = {}
    stratum = {cluster[0]: min((strata[i] for i in cluster), key=repr) for cluster in free}
    free.sort(key=lambda cluster: (-len(cluster).bit_length(), order.setdefault(stratum[cluster[0]], len(order))))
    for cluster in free:
        here = within[stratum[cluster[0]]]
        # Every patch must be run on a must-pass case, which a sealed case never is.
        allowed = SPLITS[:2] if any(cases[i].must_pass for i in cluster) else SPLITS[: len(shares)]
        size, size_here = len(splits) + len(cluster), here.total() + len(cluster)
        behind = [shares[split] * (size + size_here) - total[split] - here[split] for split in allowed]
        split = allowed[behind.index(max(behind))]
        total[split] += len(cluster)
        for i in cluster:
            splits[i] = split
            within[strata[i]][split] += 1
