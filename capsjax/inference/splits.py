"""Labelled data to score a run on: all of them, a split that they came in, or one it held out."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from capsjax.config import Settings
from capsjax.console import counted, say, warn
from capsjax.data.catalog import DATASETS
from capsjax.data.decoding import Decoded, checksums_of
from capsjax.data.formats import idx
from capsjax.data.formats.raw import listing
from capsjax.data.labelled import SPLITS, Files, Labelled, NothingFound
from capsjax.data.memory import InMemory, unlabelled
from capsjax.data.own import OWN, OwnDataConfig, SourceConfig, find_examples
from capsjax.data.readers.arrays import COLUMNS
from capsjax.data.splitting import group_name
from capsjax.data.tables.columns import NoLabels
from capsjax.errors import CapsjaxError
from capsjax.inputs import Input, TableInput
from capsjax.order import example_indices
from capsjax.storage.directory import RunDirectory
from capsjax.storage.files import as_path
from capsjax.storage.splits import FILE, LEARNT, StoredSplits, Survey
from capsjax.tasks import TaskKind
from capsjax.tasks.dividing import read_all

CHOICES = (*SPLITS, "all")
# Flags that say how to read the data. Unless they are given again, those of training hold.
_AS_IN_TRAINING = (
    *("layout", "label_separators", "missing_labels", "exact_labels", "ignore_labels"),
    *("folders", "text_column", "input_columns", "categories", "decimal", "tidy_tables"),
    *("folders_only", "masks", "missing_masks", "mask_classes", "run_order", "modalities"),
)


@dataclasses.dataclass(frozen=True)
class TestData:
    """Labelled data: the `settings` for finding and reading them, or the examples `given`."""

    settings: Settings = dataclasses.field(default_factory=dict)
    given: InMemory | None = None


@dataclasses.dataclass(frozen=True)
class SplitReader:
    """Reads data as one run takes them.

    Attributes:
        input, task, details, files: those of the `Run`.
        tests_none_of_its_own: for the models of all the folds, which learnt every example.
    """

    input: Input
    task: TaskKind
    details: Mapping[str, Any]
    files: Mapping[str, bytes]
    tests_none_of_its_own: bool = False

    def read(self, source: TestData, split: str | None, count: int | None) -> tuple[str, Decoded]:
        """The split's name, and at most `count` of its examples."""
        if split not in (*CHOICES, None):
            raise CapsjaxError(f"The split must be one of {', '.join(CHOICES)}, not {split}.")
        self.input.scale  # noqa: B018 (it refuses a run that cannot read files)
        config, labelled = self._examples_at(source)
        stored = None if split == "all" else self.stored_splits(source)
        if not stored:
            is_own = (
                self._made_its_splits and not source.given and self._is_where_it_trained(config)
            )
            if is_own and split != "all" and "test" not in labelled.splits:
                raise CapsjaxError(
                    "These are the run's own data, but they have changed, so the examples that it "
                    "held out cannot be told from the others. To score them all, pass --split=all."
                )
            split = split or next(
                (x for x in ("test", "validation") if x in labelled.splits), "all"
            )
            if split != "all" and split not in labelled.splits:
                raise CapsjaxError(f"The data have no {split} split.")
            labelled = labelled if split == "all" else labelled.only(labelled.where(split))
            return split, self._decoded(_some(labelled, count), config)
        # The split in which the data bring the examples that are asked for, if they do.
        marks = ("test", "validation") if split in (None, "test") else (split,)
        marked = next((x for x in marks if x in labelled.splits), None)
        are_files = isinstance(labelled.inputs, Files)
        if marked == "test" and are_files and not self.task.settings["folds"]:  # no others are read
            labelled = labelled.only(labelled.where(marked))
        decoded = _known_in_any_type(self._decoded(labelled, config), stored)
        if getattr(self.input, "repeats_by_chance", False):
            say("Rows like these repeat by chance, so a learnt one is known only in its own place.")
        split, places = self._chosen(decoded, stored, split, marked)
        chosen = _some(decoded.labelled.only(places), count)
        return split, Decoded(chosen, decoded.shape, checksums=np.zeros(0))  # scoring needs none

    def is_as_trained(self, source: TestData) -> bool:
        """Whether these are the run's own examples, wherever they now lie."""
        (config, labelled), stored = self._examples_at(source), self.stored_splits(source)
        if not stored:
            return False
        found = _known_in_any_type(self._decoded(labelled, config), stored).checksums
        return bool(np.isin(stored.checksums(SPLITS), found).all())

    def _chosen(
        self, decoded: Decoded, stored: StoredSplits, split: str | None, marked: str | None
    ) -> tuple[str, np.ndarray]:
        """Those that the run put in the split, and new ones that the data `marked` as in it."""
        labelled = decoded.labelled
        own = np.array([line.get("split", "") for line in stored.lines_of(decoded.checksums)])
        # Data in one piece are all for scoring, unless a split is asked for.
        is_new = (own == "") & (np.array(labelled.splits) == marked if marked or split else True)
        is_chosen = is_new | (own == (split or "test"))
        if split in (None, "test"):
            is_learnt = self._are_learnt(decoded, stored, own)
            is_chosen &= ~is_learnt
            learnt = "that the run learnt from" + ", or of their groups" * bool(labelled.groups)
            if is_learnt.any() and is_chosen.any():
                say(f"Left out: {counted(is_learnt.sum(), 'example')} {learnt}.")
            elif is_learnt.any():
                raise CapsjaxError(
                    f"These are examples {learnt}, so they are no test of it. To score them all "
                    "the same, pass --split=all or --split=validation."
                )
        if not is_chosen.any():
            raise CapsjaxError(f"The data have no {split or 'test'} split.")
        name = split or ("test" if (own[is_chosen] != "").any() else marked) or "all"
        return name, np.flatnonzero(is_chosen)

    def _are_learnt(self, decoded: Decoded, stored: StoredSplits, own: np.ndarray) -> np.ndarray:
        """Copies of what the run learnt from, and new examples of the same patients."""
        splits = (*LEARNT, "test") if self.tests_none_of_its_own else LEARNT
        are_copies = np.isin(decoded.checksums, stored.checksums(splits))
        known = {group_name(x.get("group", "")) for x in stored.lines if x["split"] in splits}
        known.discard("")
        are_related = [group_name(name) in known for name in decoded.labelled.groups]
        return are_copies | ((own == "") & np.array(are_related or [False]))

    def stored_splits(self, source: TestData) -> StoredSplits | None:
        """The run's splits of a user's data. `source` may say where those data now are."""

        def surveys() -> Iterator[Survey]:
            for place in (TestData(), source) if source.settings or source.given else (source,):
                with contextlib.suppress(CapsjaxError):
                    config, labelled = self._examples_at(place)
                    settings = OwnDataConfig.from_dict({**self.task.settings, **config.to_dict()})
                    yield read_all(labelled, settings, self.input, self.task).survey

        if FILE in self.files:
            return StoredSplits.parsed(self.files[FILE])
        if not self._made_its_splits:
            return None
        found = RunDirectory(self.details["directory"]).read_splits(surveys())
        if not found:
            warn(
                f"The data of the run in {self.details['directory']} have changed or moved, so the "
                "examples that it learnt from cannot be told. Any of them flatters a figure."
            )
        return found

    @property
    def _made_its_splits(self) -> bool:
        return "directory" in self.details and "split_seed" in self.task.settings

    def _examples_at(self, source: TestData) -> tuple[SourceConfig, Labelled]:
        said = SourceConfig().override(**SourceConfig().converted(source.settings))
        if source.given:
            return self._located(*self._as_a_batch(source.given, self._completed(said)))
        if said.data_dir or said.labels or said.dataset != OWN:
            return self._located(self._completed(said), None)
        own = self._own_source()
        if "split_seed" in self.task.settings and not (
            own.data_dir or own.labels or own.dataset != OWN
        ):
            raise CapsjaxError(
                "This run was trained on data in Python, and does not keep them. Pass the examples "
                "to score. The figures of its own test are in its result."
            )
        return self._located(own, None)

    def _as_a_batch(self, given: InMemory, config: SourceConfig) -> tuple[SourceConfig, InMemory]:
        """An array's axes are told as `predict` tells them. One example may come alone."""
        data, labels, shape = given.data, given.labels, self.input.accepted_shape
        if hasattr(data, "columns") or labels is None:
            return config, given
        found = unlabelled(data, self.input.file_type, config.reading(self.task.settings), shape)
        is_alone = len(found) == 1 and (np.isscalar(labels) or np.shape(labels)[:1] != (1,))
        is_array = isinstance(found, np.ndarray) and found.ndim > 3
        if is_array:
            data = found[:, 0, 0] if isinstance(self.input, TableInput) else found  # type: ignore[index]
        elif len(found) == 1 and not isinstance(data, list | tuple) and is_alone:
            data = [data]
        layout = {2: COLUMNS, 4: "NHWC", 5: "NDHWC"}[np.ndim(data)] if is_array else None
        given = InMemory(data, [labels] if is_alone else labels, given.groups)
        return config.override(layout=layout), given

    def _decoded(self, labelled: Labelled, config: SourceConfig) -> Decoded:
        return self.input.decode(labelled, OwnDataConfig.from_dict(config.to_dict()))

    def _located(
        self, config: SourceConfig, given: InMemory | None
    ) -> tuple[SourceConfig, Labelled]:
        """The examples. A table is read by the columns named in training, if it has them."""
        with_labels = self._with_trained_column(config, "label_column")
        with_groups = self._with_trained_column(with_labels, "group_column")
        if with_groups != with_labels:
            with contextlib.suppress(CapsjaxError):
                return with_groups, self._found(with_groups, given)
        if with_labels != config:
            with contextlib.suppress(NoLabels):
                return with_labels, self._found(with_labels, given)
        return config, self._found(config, given)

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
        is_same_place = self._is_where_it_trained(given)
        return given.override(group_column=trained.group_column) if is_same_place else given

    def _is_where_it_trained(self, config: SourceConfig) -> bool:
        places = {"data_dir": config.data_dir, "labels": config.labels}
        return all((x and str(as_path(x))) == self.task.settings.get(k) for k, x in places.items())

    def _found(self, config: SourceConfig, given: InMemory | None) -> Labelled:
        options = config.reading(self.task.settings, self.task.class_names)
        # The folder may hold the original files of the data set that the run was trained on.
        name = str(self.task.settings.get("dataset")).removesuffix("_sample")
        may_be_known = name in DATASETS and config.dataset == OWN and not (config.labels or given)
        if may_be_known and any(map(idx.is_of_mnist, listing(as_path(config.data_dir or "")))):
            config = config.override(dataset=name)
        try:
            found = find_examples(config, self.input.file_type, options, given)
        except NothingFound:
            if not may_be_known:
                raise
            found = find_examples(config.override(dataset=name), self.input.file_type, options)
        labelled = found.as_classes() if self.task.labels_are_classes else found.labelled
        if unused := labelled.account.passed_over:
            say(f"Passed over: {'; '.join(unused)}")
        return labelled


def _known_in_any_type(decoded: Decoded, stored: StoredSplits) -> Decoded:
    """Pixels that the run had as bytes may now come as floats, or the reverse."""
    examples = decoded.labelled.inputs
    if not isinstance(examples, np.ndarray) or examples.dtype not in (np.uint8, np.float32):
        return decoded
    known, other = stored.checksums((*SPLITS, *LEARNT)), {"u": np.float32, "f": np.uint8}
    checksums = decoded.checksums.copy()
    for index in np.flatnonzero(~np.isin(checksums, known)):
        example = np.nan_to_num(examples[index : index + 1]).clip(0, 255)
        if np.array_equal(twin := example.astype(other[examples.dtype.kind]), examples[[index]]):
            checksums[index] = checksums_of(twin)[0]
    is_known = np.isin(checksums, known)
    return dataclasses.replace(decoded, checksums=np.where(is_known, checksums, decoded.checksums))


def _some(labelled: Labelled, count: int | None) -> Labelled:
    """Not the first ones, as classes come one by one."""
    if not count or count >= len(labelled.labels):
        return labelled
    return labelled.only(example_indices(0, np.arange(count), len(labelled.labels)))
