"""Labelled data to score a run on: all of them, a split that they came in, or one it held out."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from capsjax.config import Settings
from capsjax.console import say
from capsjax.data.catalog import DATASETS
from capsjax.data.decoding import Decoded
from capsjax.data.formats import idx
from capsjax.data.formats.raw import listing
from capsjax.data.labelled import SPLITS, Labelled, NothingFound
from capsjax.data.own import OWN, OwnDataConfig, SourceConfig, find_examples
from capsjax.data.readers.columns import NoLabels
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input
from capsjax.order import example_indices
from capsjax.storage.files import as_path
from capsjax.tasks import TaskKind
from capsjax.tasks.preparing import Divided, divide

CHOICES = (*SPLITS, "all")
# Flags that say how to read the data. Unless they are given again, those of training hold.
_AS_IN_TRAINING = (
    *("layout", "label_separators", "missing_labels", "exact_labels", "ignore_labels"),
    *("folders", "text_column", "input_columns"),
)


@dataclasses.dataclass(frozen=True)
class SplitReader:
    """Reads data as one run takes them. The attributes are those of the `Run`."""

    input: Input
    task: TaskKind
    details: Mapping[str, Any]
    data_fingerprint: str | None

    def read(self, source: Settings, split: str | None, count: int | None) -> tuple[str, Decoded]:
        """The split's name, and at most `count` of its examples, from the flags in `source`."""
        if split not in (*CHOICES, None):
            raise CapsjaxError(f"The split must be one of {', '.join(CHOICES)}, not {split}.")
        self.input.scale  # noqa: B018 (it refuses a run that cannot read files)
        given = SourceConfig().override(**source)
        is_own = not (given.data_dir or given.labels) and given.dataset == OWN
        config, labelled = self._located(self._own_source() if is_own else self._completed(given))
        split = split or next((x for x in ("test", "validation") if x in labelled.splits), None)
        split = split or ("test" if is_own else "all")
        decoded = None
        if split != "all":
            labelled, decoded = self._only(labelled, split, config)
        if count and count < len(labelled.labels):  # not the first ones, as classes come one by one
            labelled = labelled.only(example_indices(0, np.arange(count), len(labelled.labels)))
        if decoded:  # they must not be scaled a second time
            return split, Decoded(labelled, decoded.shape, np.zeros(0))
        return split, self.input.decode(labelled, OwnDataConfig.from_dict(config.to_dict()))

    def is_as_trained(self, source: Settings) -> bool:
        """Whether the flags in `source` lead to the run's own examples, wherever they now lie."""
        config, labelled = self._located(self._completed(SourceConfig().override(**source)))
        try:
            return self._as_trained(labelled, config) is not None
        except CapsjaxError:
            return False  # they cannot even be split as those were

    def _located(self, config: SourceConfig) -> tuple[SourceConfig, Labelled]:
        """The examples. A table is read by the columns named in training, if it has them."""
        with_labels = self._with_trained_column(config, "label_column")
        with_groups = self._with_trained_column(with_labels, "group_column")
        if with_groups != with_labels:
            with contextlib.suppress(CapsjaxError):
                return with_groups, self._found(with_groups)
        if with_labels != config:
            with contextlib.suppress(NoLabels):
                return with_labels, self._found(with_labels)
        return config, self._found(config)

    def _with_trained_column(self, config: SourceConfig, flag: str) -> SourceConfig:
        """Only a column's name carries over: its number may mean another in a new table."""
        column = str(self.task.settings.get(flag) or "")
        carries_over = not getattr(config, flag) and re.search(r"[^\d, ]", column)
        return config.override(**{flag: column}) if carries_over else config

    def _own_source(self) -> SourceConfig:
        trained = SourceConfig.from_dict(self.task.settings)
        # A study may have made its examples from that data set, as overlapping digits are.
        is_as_read = str(self.details.get("dataset")).startswith(trained.dataset)
        return trained if is_as_read else SourceConfig()

    def _completed(self, given: SourceConfig) -> SourceConfig:
        trained, unset = SourceConfig.from_dict(self.task.settings), SourceConfig()
        names = (name for name in _AS_IN_TRAINING if getattr(given, name) == getattr(unset, name))
        given = given.override(**{name: getattr(trained, name) for name in names})
        is_same_place = (given.data_dir, given.labels) == (trained.data_dir, trained.labels)
        return given.override(group_column=trained.group_column) if is_same_place else given

    def _found(self, config: SourceConfig) -> Labelled:
        options = config.reading(self.task.settings, self.task.class_names)
        # The folder may hold the original files of the data set that the run was trained on.
        name = str(self.task.settings.get("dataset")).removesuffix("_sample")
        may_be_known = name in DATASETS and config.dataset == OWN and not config.labels
        if may_be_known and any(map(idx.is_of_mnist, listing(as_path(config.data_dir or "")))):
            config = config.override(dataset=name)
        try:
            found = find_examples(config, self.input.file_type, options)
        except NothingFound:
            if not may_be_known:
                raise
            found = find_examples(config.override(dataset=name), self.input.file_type, options)
        labelled = found.as_classes() if self.task.labels_are_classes else found.labelled
        if unused := labelled.account.passed_over:
            say(f"Passed over: {'; '.join(unused)}")
        return labelled

    def _only(
        self, labelled: Labelled, split: str, source: SourceConfig
    ) -> tuple[Labelled, Decoded | None]:
        """The split's examples, and all of them decoded if it took that to find it."""
        places, settings, decoded = labelled.where(split), self.task.settings, None
        may_be_held_out = "split_seed" in settings and "validation" not in labelled.splits
        if settings.get("folds") or (may_be_held_out and (split == "train" or not len(places))):
            if divided := self._as_trained(labelled, source):
                decoded, places = divided.decoded, divided.places[split]
                labelled = decoded.labelled
            elif not len(places):
                raise CapsjaxError(
                    f"The data have no {split} split, and are not exactly those that the run was "
                    "trained on, so the examples that it held out cannot be told from the others."
                )
        if not len(places):
            raise CapsjaxError(f"The data have no {split} split.")
        return labelled.only(places), decoded

    def _as_trained(self, labelled: Labelled, source: SourceConfig) -> Divided | None:
        """The run's own splits, if these are the data that it was trained on."""
        config = OwnDataConfig.from_dict({**self.task.settings, **source.to_dict()})
        try:
            divided = divide(labelled, config, self.input, self.task)
        except CapsjaxError:
            if not (config.folds and len(labelled.where("test"))):
                raise
            return None  # other data, which could not be cut into such folds
        # A run that started from another has that one's checksum after its own.
        is_same = f"{self.data_fingerprint}-".startswith(f"{divided.fingerprint}-")
        return divided if is_same else None
