"""Labelled data to score a run on: all of them, a split that they came in, or one it held out."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from capsjax.console import say
from capsjax.data.catalog import DATASETS
from capsjax.data.order import example_indices
from capsjax.data.own import OwnDataConfig, SourceConfig, decoding, read_labelled
from capsjax.data.own.labelled import SPLITS, Labelled, Pictures
from capsjax.data.own.loading import divide
from capsjax.data.own.reading import NothingFound
from capsjax.errors import CapsjaxError
from capsjax.inference.inputs import Framing, as_taken

CHOICES = (*SPLITS, "all")


def read_split(
    source: SourceConfig,
    split: str | None,
    settings: Mapping[str, Any],
    fingerprint: str | None,
) -> tuple[str, Labelled]:
    """A split's name and examples, for a run with these `settings` and data `fingerprint`."""
    if split not in (*CHOICES, None):
        raise CapsjaxError(f"The split must be one of {', '.join(CHOICES)}, not {split}.")
    labelled = _read(source, settings)
    split = split or next((x for x in ("test", "validation") if x in labelled.splits), "all")
    if split == "all":
        return split, labelled
    places = labelled.where(split)
    may_be_held_out = "split_seed" in settings and "validation" not in labelled.splits
    if may_be_held_out and (split == "train" or not len(places)):
        config = OwnDataConfig.from_dict({**settings, **source.to_dict()})
        divided = divide(labelled, config)
        # A run that started from another has that one's checksum after its own.
        if f"{fingerprint}-".startswith(f"{divided.fingerprint}-"):
            labelled, places = divided.decoded.labelled, divided.places[split]
        elif not len(places):
            raise CapsjaxError(
                f"The data have no {split} split, and are not exactly those that the run was "
                "trained on, so the examples that it held out cannot be told from the others."
            )
    if not len(places):
        raise CapsjaxError(f"The data have no {split} split.")
    return split, labelled.only(places)


def decoded_sample(
    labelled: Labelled,
    count: int | None,
    source: SourceConfig,
    shape: decoding.ImageShape,
    framing: Framing | None,
) -> decoding.Decoded:
    """At most `count` examples, as a run with this `shape` and `framing` takes them."""
    available = len(labelled.labels)
    if count and count < available:  # not the first ones, as classes come one by one
        labelled = labelled.only(example_indices(0, np.arange(count), available))
    framed = False
    if isinstance(labelled.inputs, Pictures):
        labelled = dataclasses.replace(labelled, inputs=as_taken(labelled.inputs, shape, framing))
        framed = framing is not None
    if not framed and (size := decoding.usual_size(labelled, 10**9)) != shape[:2]:
        say(f"Resizing from {size[0]}×{size[1]} to the run's {shape[0]}×{shape[1]}.")
    skip, memory_mb = source.skip_unreadable, source.memory_mb
    return decoding.decode(labelled, shape[:2], shape[2], skip=skip, memory_mb=memory_mb)


def _read(source: SourceConfig, settings: Mapping[str, Any]) -> Labelled:
    trained = SourceConfig.from_dict(settings)
    source = source.override(layout=source.layout or trained.layout)
    if source.label_separators == SourceConfig.label_separators:
        source = source.override(label_separators=trained.label_separators)
    try:
        return read_labelled(source)
    except NothingFound:
        # The folder may hold the original files of the data set that the run was trained on.
        name = str(settings.get("dataset")).removesuffix("_sample")
        if name not in DATASETS.names():
            raise
        return read_labelled(source.override(dataset=name))
