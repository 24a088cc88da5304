"""Splits that keep a patient's examples together, and the folds of a cross-validation.

A run's results depend on these, so they may not change. That is why they are not scikit-learn's.
"""

import collections
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from capsjax.data.labelled import SPLITS, Labelled, clean_name
from capsjax.data.splitting import Places, shuffled
from capsjax.errors import CapsjaxError

Classes = Sequence[Sequence[Hashable]]
_NO_NAMES = ("", "nan", "n/a", "na", "null", "none")


def units_of(labelled: Labelled, firsts: np.ndarray) -> np.ndarray:
    """For each example, a number that it shares with its group and with its copies.

    `firsts` has the index of the first example that is the same as each.
    """
    from scipy import sparse

    if not labelled.groups:
        raise CapsjaxError(
            "--group_column names a column of a table, or an array, and these data have neither. "
            "List each file, its label or mask and its group in a table, and pass it as --labels."
        )
    names = [_spelt_alike(name) for name in labelled.groups]
    if blank := [k for k, name in enumerate(names) if name in _NO_NAMES]:
        raise CapsjaxError(
            f"{labelled.name_of(blank[0])} has no name in the column of groups. Add one, or pass "
            "--group_column=none."
        )
    _, leaders, groups = np.unique(names, return_index=True, return_inverse=True)
    count = len(firsts)
    ends = np.tile(np.arange(count), 2), np.concatenate([leaders[groups], firsts])
    links = sparse.coo_array((np.ones(2 * count), ends), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def check_kept_apart(labelled: Labelled) -> None:
    """Refuses splits of the user's own that part a group."""
    splits: dict[str, str] = {}
    for name, split in zip(labelled.groups, labelled.splits, strict=True):
        if (other := splits.setdefault(_spelt_alike(name), split)) != split:
            raise CapsjaxError(
                f"The group '{name}' is in both the {other} and the {split} split of the data, "
                "which would flatter the result.\nMend them, pass --folds=5 to make new splits, "
                "or pass --group_column=none."
            )


def with_fold(classes: Classes, units: np.ndarray, seed: int, folds: int, fold: int) -> list[str]:
    """For each example, "test" if it is in that fold, counting from 1, and otherwise "train"."""
    if (count := len(np.unique(units))) < folds:
        raise CapsjaxError(
            f"--folds={folds} needs as many different examples or groups, and the data have "
            f"{count}. Pass fewer folds."
        )
    parts = dealt(classes, units, seed, [1 / folds] * folds)
    return ["test" if part == fold - 1 else "train" for part in parts]


def hold_out_groups(
    splits: Sequence[str],
    classes: Classes,
    seed: int,
    shares: Mapping[str, float],
    units: np.ndarray,
) -> Places:
    """`hold_out_of_each_class`, for groups that differ in size and may have several classes."""
    assigned = np.array(splits, object)
    if "validation" not in splits:
        held = {name: share for name, share in shares.items() if share and name not in splits}
        held = {"train": 1 - sum(held.values()), **held}
        pool = np.flatnonzero(assigned == "train")
        if (count := len(np.unique(units[pool]))) < len(held):
            raise CapsjaxError(
                f"The splits {', '.join(held)} need a group each, and only {count} are there for "
                "them. Add data, or choose a finer --group_column."
            )
        parts = dealt([classes[k] for k in pool.tolist()], units[pool], seed, list(held.values()))
        assigned[pool] = np.array(list(held), object)[parts]
    return {split: shuffled(np.flatnonzero(assigned == split), seed) for split in SPLITS}


def dealt(classes: Classes, units: np.ndarray, seed: int, shares: Sequence[float]) -> np.ndarray:
    """Each example's part. No unit is parted, and every part gets about its share of each class.

    The largest unit goes first, each to the part where its classes are scarcest.

    >>> dealt(["a", "a", "b", "b"], np.array([0, 0, 1, 2]), 0, [0.5, 0.5]).tolist()
    [0, 0, 0, 1]
    """
    members = collections.defaultdict(list)
    for index in shuffled(np.arange(len(units)), seed).tolist():
        members[units[index]].append(index)
    held: dict[Hashable, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(shares)))
    totals = collections.Counter(name for names in classes for name in names)
    sizes, parts = np.zeros(len(shares)), np.empty(len(units), int)
    for done, unit in enumerate(sorted(members.values(), key=len, reverse=True)):
        counts = collections.Counter(name for index in unit for name in classes[index])
        crowding = sum(n * (2 * held[name] + n) / totals[name] for name, n in counts.items())
        costs = np.round(crowding / np.array(shares), 9)
        if len(members) - done <= np.count_nonzero(sizes == 0):  # no part may stay empty
            costs[sizes > 0] = np.inf
        part = parts[unit] = np.lexsort(((2 * sizes + len(unit)) / shares, costs))[0]
        sizes[part] += len(unit)
        for name, n in counts.items():
            held[name][part] += n
    return parts


def _spelt_alike(name: str) -> str:
    """A spreadsheet may have turned patient 7 into 7.0, and people mix cases."""
    return clean_name(name).casefold().removesuffix(".0")
