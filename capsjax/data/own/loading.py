"""From a user's labelled examples to a data set with three splits."""

import collections
import dataclasses
import zlib
from typing import NamedTuple

import numpy as np

from capsjax.config import option
from capsjax.console import warn
from capsjax.data.examples import Dataset
from capsjax.data.order import example_indices
from capsjax.data.own import decoding
from capsjax.data.own.labelled import SPLITS, Labelled, listed, natural_order
from capsjax.data.own.reading import SourceConfig, read_labelled
from capsjax.data.sources import DataConfig
from capsjax.errors import CapsjaxError

LONGEST_DEFAULT_SIDE = 224


@dataclasses.dataclass(frozen=True)
class OwnDataConfig(SourceConfig, DataConfig):
    """The data, and how they are split and sized."""

    image_size: tuple[int, ...] = option(
        (),
        f"SIDE or HEIGHT,WIDTH. By default the median, and at most {LONGEST_DEFAULT_SIDE}.",
        at_least=1,
    )
    channels: int | None = option(None, "1 or 3. By default 1 if every image is grey.", at_least=1)
    validation_fraction: float = option(
        0.1, "Held out of each class if there is no validation split.", at_least=0, at_most=0.45
    )
    validation_examples: int = option(0, "That share as a number, if not 0.", at_least=0)
    test_fraction: float = option(
        0.1, "Held out too if the data come in one piece.", at_least=0, at_most=0.45
    )
    split_seed: int = option(0, "Seeds the held-out examples.", at_least=0, at_most=2**31 - 1)


class Divided(NamedTuple):
    """Decoded examples, each split's `places` among them, and a checksum of all but the test's."""

    decoded: decoding.Decoded
    class_names: tuple[str, ...]
    targets: np.ndarray
    places: dict[str, np.ndarray]
    fingerprint: str


def load_own(config: OwnDataConfig) -> tuple[Dataset, str | None]:
    """The data set, and the layout in which its arrays were read.

    With no test examples, its `test` is its `validation`.
    """
    if len(config.image_size) > 2:
        raise CapsjaxError("--image_size must be SIDE or HEIGHT,WIDTH.")
    labelled = read_labelled(config)
    decoded, names, targets, places, fingerprint = divide(labelled, config)
    for group in _groups_by_case(names):
        warn(f"{listed(group)} are taken as different classes.")
    places["test"] = places["test"][: config.eval_examples]
    train, validation, test = (
        decoded.examples(places[split], targets) if len(places[split]) else None for split in SPLITS
    )
    test = test or validation
    if not train or not test:
        raise CapsjaxError(
            "There are too few examples to hold any out. Add some, or raise --validation_fraction."
        )
    return Dataset(config.dataset, names, train, test, validation, fingerprint), labelled.layout


def divide(labelled: Labelled, config: OwnDataConfig) -> Divided:
    """Reads every image, and splits those that are readable."""
    expected = _class_names(labelled)  # refuses quickly, before any image is read
    size = (2 * config.image_size)[:2] or decoding.usual_size(labelled, LONGEST_DEFAULT_SIDE)
    decoded = decoding.decode(
        labelled, size, config.channels, skip=config.skip_unreadable, memory_mb=config.memory_mb
    )
    names = _class_names(decoded.labelled, expected)
    targets = decoded.labelled.targets(names, decoded.labelled.is_multi_label)
    places = _split_indices(decoded.labelled, config)
    places["train"] = places["train"][: config.train_examples]
    used = np.concatenate([places["train"], places["validation"]])
    identity = repr((names, targets[used].tolist(), decoded.checksums[used].tolist()))
    fingerprint = f"{len(places['train'])}-{zlib.crc32(identity.encode()):08x}"
    return Divided(decoded, names, targets, places, fingerprint)


def _class_names(labelled: Labelled, expected: tuple[str, ...] = ()) -> tuple[str, ...]:
    trained = {name for k in labelled.where("train") for name in labelled.labels[k]}
    if not trained:
        raise CapsjaxError("The data have no labelled training examples.")
    named = {name for names in labelled.labels for name in names}
    if empty := {*named, *labelled.class_names, *expected} - trained:
        raise CapsjaxError(f"These classes have no training examples: {listed(empty)}.")
    if len(trained) < 2:
        raise CapsjaxError(f"The data have one class, {listed(trained)}. A classifier needs two.")
    return tuple(dict.fromkeys(labelled.class_names) or sorted(trained, key=natural_order))


def _groups_by_case(names: tuple[str, ...]) -> list[list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[name.casefold()].append(name)
    return [group for group in groups.values() if len(group) > 1][:5]


def _split_indices(labelled: Labelled, config: OwnDataConfig) -> dict[str, np.ndarray]:
    """Each split's indices, shuffled so that the first N are a fair sample."""
    places = {split: labelled.where(split) for split in SPLITS}
    # Each on its own, so that new test examples change nothing in training.
    for split, indices in places.items():
        if count := len(indices):
            places[split] = indices[example_indices(config.split_seed, np.arange(count), count)]
    if len(places["validation"]):
        return places
    available = len(places["train"])
    if config.validation_examples >= available:
        raise CapsjaxError(f"--validation_examples leaves nothing of {available:,} examples.")
    fractions = {
        "validation": config.validation_examples / available or config.validation_fraction,
        "test": 0 if len(places["test"]) else config.test_fraction,
    }
    # An example with several labels counts for its rarest, which is the one at risk.
    counts = collections.Counter(name for k in places["train"] for name in labelled.labels[k])
    strata = collections.defaultdict(list)
    for k in places["train"]:
        strata[min(labelled.labels[k], key=lambda x: (counts[x], x), default=None)].append(k)
    splits = np.array(labelled.splits, object)
    for members in strata.values():
        size = len(members)
        for split, fraction in fractions.items():
            for _ in range(min(max(round(fraction * size), fraction > 0), len(members) - 1)):
                splits[members.pop()] = split
    order = np.concatenate([places["train"], places["test"]])
    return {split: order[splits[order] == split] for split in SPLITS}
