"""Two ways of holding examples out. A run's results depend on them, so neither may change."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from capsjax.data.labelled import SPLITS
from capsjax.errors import CapsjaxError
from capsjax.order import example_indices

Places = dict[str, np.ndarray]
"""The indices of each split's examples."""


def hold_out_last(available: int, validation_examples: int) -> Places:
    """For the papers' data sets, which come mixed: the last training examples validate."""
    _check_some_are_left(available, validation_examples)
    train, validation = np.split(np.arange(available), [available - validation_examples])
    return {"train": train, "validation": validation}


def hold_out_of_each_class(
    splits: Sequence[str],
    classes: Sequence[tuple[str, ...]],
    seed: int,
    fractions: Mapping[str, float],
    validation_examples: int = 0,
    leaders: np.ndarray | None = None,
) -> Places:
    """For a user's data: unless they have a validation split, a share of each class is held out.

    Every split is shuffled, so that its first examples are a fair sample.

    Args:
        splits: the one that each example came in.
        classes: those of each example.
        seed: chooses the examples.
        fractions: the shares for "validation", and for "test" if the data have no such split.
        validation_examples: if not 0, it sets the validation share.
        leaders: for each example, a number that it shares with those that must go where it goes.
    """
    assigned = np.array(splits, object)
    places = {split: shuffled(np.flatnonzero(assigned == split), seed) for split in SPLITS}
    if len(places["validation"]):
        return places
    available = len(places["train"])
    _check_some_are_left(available, validation_examples)
    fractions = {
        "validation": validation_examples / available or fractions["validation"],
        "test": 0 if len(places["test"]) else fractions["test"],
    }
    # An example with several labels counts for its rarest, which is the one at risk.
    counts = collections.Counter(name for k in places["train"] for name in classes[k])
    strata = collections.defaultdict(list)
    groups = collections.defaultdict(list)
    for k in places["train"]:
        groups[k if leaders is None else leaders[k]].append(k)
    for group in groups.values():
        strata[min(classes[group[0]], key=lambda x: (counts[x], x), default=None)].append(group)
    for members in strata.values():
        size = len(members)
        for split, fraction in fractions.items():
            for _ in range(min(max(round(fraction * size), fraction > 0), len(members) - 1)):
                assigned[members.pop()] = split
    order = np.concatenate([places["train"], places["test"]])
    return {split: order[assigned[order] == split] for split in SPLITS}


def shuffled(indices: np.ndarray, seed: int) -> np.ndarray:
    """`indices` in an order that depends only on their number and `seed`."""
    count = len(indices)
    return indices[example_indices(seed, np.arange(count), count)] if count else indices


def _check_some_are_left(available: int, held_out: int) -> None:
    if held_out >= available:
        raise CapsjaxError(
            f"--validation_examples={held_out} leaves nothing of the {available:,} "
            "training examples."
        )
