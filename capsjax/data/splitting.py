"""Deals a user's examples into splits or folds. Copies, and a patient's examples, stay together."""

import collections
import re
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import scipy

from capsjax.data.labelled import clean_name
from capsjax.errors import CapsjaxError
from capsjax.order import shuffled
from capsjax.storage.splits import SPLITS, Places, Survey

_NO_NAMES = ("?", "nan", "n/a", "na", "null", "none")


def units_of(survey: Survey) -> np.ndarray:
    """For each example, a number that it shares with its copies and with its group."""
    copies = np.unique(survey.checksums, return_inverse=True)[1]
    if not survey.groups:
        return copies
    names = list(map(group_name, survey.groups))
    if not any(names):
        raise CapsjaxError("The column of groups is empty. Fill it, or pass --group_column=none.")
    alone = [name or f"\n{index}" for index, name in enumerate(names)]  # no name has a line break
    groups, count = np.unique(alone, return_inverse=True)[1], len(names)
    links = scipy.sparse.coo_array((np.ones(count), (copies, count + groups)), (2 * count,) * 2)
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][copies]


def group_name(cell: str) -> str:
    """One spelling for each group, or nothing. Spreadsheets drop and add zeros; people mix cases.

    >>> {group_name(x) for x in ["007", "7", "7.0"]}, group_name("P007") == group_name("p7")
    ({'7'}, True)
    """
    name = re.sub(r"^(\d+)\.0+$", r"\1", clean_name(cell).casefold())
    return "" if name in _NO_NAMES else re.sub(r"(?<![\d.])0+(?=\d)", "", name)


def folds_of(survey: Survey, units: np.ndarray, seed: int, folds: int) -> np.ndarray:
    """Each example's fold, counting from 1."""
    if (count := len(np.unique(units))) < folds:
        raise CapsjaxError(
            f"--folds={folds} needs as many different examples or groups, and the data have "
            f"{count}. Pass fewer folds."
        )
    return 1 + dealt(survey.strata, units, seed, [1 / folds] * folds)


def held_out(survey: Survey, units: np.ndarray, seed: int, shares: Mapping[str, float]) -> Places:
    """The splits that the examples came in, and any that they lack, cut from the training split.

    A test never chooses the checkpoint, so a lone validation split becomes the test. A copy of an
    example in an earlier split is left out. Each is shuffled, so that its start is a fair sample.

    Args:
        survey, units: of all the examples.
        seed: chooses those that are held out.
        shares: of the training split, for "validation" and for "test".
    """
    splits = np.array(survey.splits, object)
    for later, split in enumerate(SPLITS[1:], 1):
        earlier = survey.checksums[np.isin(splits, SPLITS[:later])]
        splits[(splits == split) & np.isin(survey.checksums, earlier)] = ""
    _check_groups_are_whole(survey.groups, splits)
    if "test" not in splits and shares["test"]:
        splits[splits == "validation"] = "test"
    cut = {name: share for name, share in shares.items() if share and name not in splits}
    if cut:
        cut, pool = {"train": 1 - sum(cut.values()), **cut}, np.flatnonzero(splits == "train")
        if survey.groups and (count := len(np.unique(units[pool]))) < len(cut):
            raise CapsjaxError(
                f"The splits {', '.join(cut)} need a group each, and only {count} are there for "
                "them. Add data, or choose a finer --group_column."
            )
        parts = dealt(
            [survey.strata[k] for k in pool.tolist()], units[pool], seed, list(cut.values())
        )
        splits[pool] = np.array(list(cut), object)[parts]
    return {split: shuffled(np.flatnonzero(splits == split), seed) for split in SPLITS}


def dealt(
    strata: Sequence[Sequence[Hashable]], units: np.ndarray, seed: int, shares: Sequence[float]
) -> np.ndarray:
    """Each example's part. No unit is parted, and each part gets about its share of each label.

    The largest units go first, each to the part that is furthest behind on its labels. However
    small a part's share is, it gets some of each label that enough units have.

    >>> dealt(["a", "a", "b", "b"], np.array([0, 0, 1, 2]), 0, [0.5, 0.5]).tolist()
    [0, 0, 0, 1]
    """
    members = collections.defaultdict(list)
    for index in shuffled(np.arange(len(units)), seed).tolist():
        members[units[index]].append(index)
    queue = sorted(members.values(), key=len, reverse=True)
    labels = [collections.Counter(x for k in unit for x in strata[k] or [None]) for unit in queue]
    waiting = collections.Counter(name for counts in labels for name in counts)
    weights = {name: 1 / count for name, count in waiting.items()}  # rare labels matter most
    held = {name: [0] * len(shares) for name in waiting}
    sizes, parts = [0] * len(shares), np.empty(len(units), int)
    quotas = [int(share * len(units)) for share in shares]
    for done, (unit, counts) in enumerate(zip(queue, labels, strict=True)):
        # Each need is true for the parts that may get no later chance of something.
        needs = [[not n for n in held[x]] for x in counts if waiting[x] <= held[x].count(0)]
        shortfalls = [max(quota - size, 0) for quota, size in zip(quotas, sizes, strict=True)]
        if len(counts) > 1 and sum(shortfalls[1:]) >= len(units) - sum(sizes):
            needs = [[x > 0 for x in shortfalls]]  # as every unit may have some rare label
        if len(queue) - done <= sizes.count(0):
            needs.append([not size for size in sizes])
        ranks = []
        for part, share in enumerate(shares):
            starves_training = share < shares[0] and any(need[0] for need in needs)
            crowding = sum(weights[x] * n * (2 * held[x][part] + n) for x, n in counts.items())
            fullness = (2 * sizes[part] + len(unit)) / share
            met = sum(need[part] for need in needs)
            ranks.append((starves_training, -met, round(crowding / share, 9), fullness))
        part = parts[unit] = ranks.index(min(ranks))
        sizes[part] += len(unit)
        waiting.subtract(counts.keys())
        for name, count in counts.items():
            held[name][part] += count
    return parts


def _check_groups_are_whole(groups: Sequence[str], splits: np.ndarray) -> None:
    first: dict[str, str] = {}
    for name, split in zip(groups, splits, strict=False):
        key = split and group_name(name)
        if key and (other := first.setdefault(key, split)) != split:
            raise CapsjaxError(
                f"The group '{name}' is in both the {other} and the {split} split of the data, "
                "which would flatter the result.\nMend them, pass --folds=5 to make new splits, "
                "or pass --group_column=none."
            )
