"""Formats 1 and 2 stored only a fingerprint of their splits, so these are made again as then.

Nothing here may change. New runs are split by `capsjax.data.splitting`.
"""

import collections
import itertools
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from capsjax.order import shuffled
from capsjax.storage.splits import SPLITS, Places, StoredSplits, Survey

_UNREAD_IN_FORMAT_1 = "heic heif hif avif pbm pnm pfm jp2 j2k j2c jpf jpx tga pcx qoi sgi psd dds"


def recovered(stored: Mapping[str, Any], survey: Survey) -> StoredSplits | None:
    """The splits of the run with this migrated `config.json`, if these are its examples."""
    config, units = stored["config"], _units(survey, bool(stored["config"]["group_column"]))
    folds, readings = None, [list(survey.splits)]
    if count := config["folds"]:
        folds = 1 + _dealt(survey.strata, units, config["split_seed"], [1 / count] * count)
        readings = [["test" if x == (config["fold"] or 1) else "train" for x in folds]]
    if stored["migrated_from"] == 1:  # which knew of no copies
        readings, units = list(_readings_of_format_1(survey)), np.arange(len(units))
    for splits in readings:
        hold_out = _by_group if config["group_column"] else _by_class
        places = hold_out(survey, np.array(splits, object), units, config)
        places["train"] = places["train"][: config["train_examples"]]
        if f"{stored['data_fingerprint']}-".startswith(f"{survey.fingerprint(places)}-"):
            return StoredSplits.of(survey, places, folds)
    return None


def _readings_of_format_1(survey: Survey) -> Iterator[list[str]]:
    """It overlooked some of the places in which users mark splits, and some kinds of file."""
    suffixes = [name.rpartition(".")[2].lower() for name in survey.names]
    choices = (survey.splits, ["train"] * len(suffixes)), (_UNREAD_IN_FORMAT_1.split(), ())
    for splits, unread in itertools.product(*choices):
        yield ["" if x in unread else split for x, split in zip(suffixes, splits, strict=True)]


def _units(survey: Survey, has_groups: bool) -> np.ndarray:
    from scipy import sparse

    names = [unicodedata.normalize("NFC", x).strip().casefold() for x in survey.groups]
    keys: list[Any] = [survey.checksums, *[[x.removesuffix(".0") for x in names]] * has_groups]
    found = (np.unique(key, return_index=True, return_inverse=True) for key in keys)
    ends, count = np.concatenate([firsts[k] for _, firsts, k in found]), len(survey.names)
    links = sparse.coo_array(
        (np.ones(len(ends)), (np.arange(len(ends)) % count, ends)), [count] * 2
    )
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _by_class(survey: Survey, splits: np.ndarray, units: np.ndarray, config: Any) -> Places:
    places = {x: shuffled(np.flatnonzero(splits == x), config["split_seed"]) for x in SPLITS}
    train = places["train"]
    if len(places["validation"]) or not len(train):
        return places
    fractions = {
        "validation": config["validation_examples"] / len(train) or config["validation_fraction"],
        "test": 0 if len(places["test"]) else config["test_fraction"],
    }
    counts = collections.Counter(name for k in train for name in survey.classes[k])
    strata, groups = collections.defaultdict(list), collections.defaultdict(list)
    for k in train:
        groups[units[k]].append(k)
    for group in groups.values():
        rarest = min(survey.classes[group[0]], key=lambda x: (counts[x], x), default=None)
        strata[rarest].append(group)
    for members in strata.values():
        size = len(members)
        for split, fraction in fractions.items():
            for _ in range(min(max(round(fraction * size), fraction > 0), len(members) - 1)):
                splits[members.pop()] = split
    order = np.concatenate([train, places["test"]])
    return {split: order[splits[order] == split] for split in SPLITS}


def _by_group(survey: Survey, splits: np.ndarray, units: np.ndarray, config: Any) -> Places:
    seed, pool = config["split_seed"], np.flatnonzero(splits == "train")
    if "validation" not in splits and len(pool):
        asked = min(config["validation_examples"] / len(pool), 0.45)
        held = {
            "validation": asked or config["validation_fraction"],
            "test": config["test_fraction"],
        }
        held = {name: share for name, share in held.items() if share and name not in splits}
        held = {"train": 1 - sum(held.values()), **held}
        parts = _dealt(
            [survey.strata[k] for k in pool.tolist()], units[pool], seed, list(held.values())
        )
        splits[pool] = np.array(list(held), object)[parts]
    return {split: shuffled(np.flatnonzero(splits == split), seed) for split in SPLITS}


def _dealt(classes: Any, units: np.ndarray, seed: int, shares: list[float]) -> np.ndarray:
    members = collections.defaultdict(list)
    for index in shuffled(np.arange(len(units)), seed).tolist():
        members[units[index]].append(index)
    held: dict[Any, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(shares)))
    totals = collections.Counter(name for names in classes for name in names)
    sizes, parts = np.zeros(len(shares)), np.empty(len(units), int)
    for done, unit in enumerate(sorted(members.values(), key=len, reverse=True)):
        counts = collections.Counter(name for index in unit for name in classes[index])
        crowding = sum(n * (2 * held[name] + n) / totals[name] for name, n in counts.items())
        costs = np.round(crowding / np.array(shares), 9)
        if len(members) - done <= np.count_nonzero(sizes == 0):
            costs[sizes > 0] = np.inf
        part = parts[unit] = np.lexsort(((2 * sizes + len(unit)) / shares, costs))[0]
        sizes[part] += len(unit)
        for name, n in counts.items():
            held[name][part] += n
    return parts
