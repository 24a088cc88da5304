"""What every reader returns: inputs, their labels and their splits."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from capsjax.data.formats.images import is_image, open_image
from capsjax.errors import CapsjaxError
from capsjax.storage.splits import SPLITS as SPLITS
from capsjax.tables import printable

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
BLANK = "(blank)"
"""How `--ignore_labels` names an empty cell."""


class NothingFound(CapsjaxError):
    """A place holds no examples of the type that was looked for."""


@dataclasses.dataclass(frozen=True)
class FileType:
    """The files that each hold one example.

    Attributes:
        noun: what one is called in messages.
        matches: whether a path is such a file.
        open: reads one.
    """

    noun: str
    matches: Callable[[epath.Path], bool]
    open: Callable[[epath.Path], Any]


IMAGES = FileType("image", is_image, open_image)


@dataclasses.dataclass(frozen=True)
class Files:
    """Examples that are opened one at a time: `open(item)` for each of `items`."""

    items: Sequence
    open: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.items)


@dataclasses.dataclass(frozen=True)
class Account:
    """How the data were understood, in words, for the summary that comes before training.

    Attributes:
        layout: such as "a folder for each class".
        splits: where each split came from.
        passed_over: the files, columns and arrays that are not used, a phrase for each sort.
        settings: what the reader told from the data, as the flags that would say the same. The run
            stores them, so that it never has to tell again.
        unread: the flags that mean nothing for these data.
    """

    layout: str = ""
    splits: str = ""
    passed_over: tuple[str, ...] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unread: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Examples as they were found.

    Attributes:
        inputs: files, or an array with a row for each example, such as `[N, H, W, C]`.
        labels: for each example, the names of its classes. For a task without classes, they are
            its cells of a table, its folder's name, its row of an array or the path of its mask.
        splits: for each example, one of `SPLITS`.
        class_names: in order, if the source gives one. Otherwise any names of the label columns.
        layout: how the axes of the user's arrays were read.
        account: how they were found.
        sources: the examples' files, once `inputs` no longer tells them.
        groups: for each example, the name of its patient or the like, if the data tell it.
        label_values: for labels that were given in Python, the user's own value for each class.
        unknown: for each example, the classes that it may or may not have, if any example has such.
        decimal: the decimal mark of labels that could have either, if anything tells it.
    """

    inputs: Files | np.ndarray
    labels: Sequence[Any]
    splits: Sequence[str]
    class_names: Sequence[str] = ()
    layout: str | None = None
    account: Account = dataclasses.field(default_factory=Account)
    sources: Sequence[Any] = ()
    groups: Sequence[str] = ()
    label_values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unknown: Sequence[tuple[str, ...]] = ()
    decimal: str | None = None

    @property
    def is_multi_label(self) -> bool:
        """Whether any example has other than one label, or may have."""
        return any(self.unknown) or any(len(names) != 1 for names in self.labels)

    def where(self, split: str) -> np.ndarray:
        """The indices of a split's examples."""
        return np.flatnonzero(np.array(self.splits) == split)

    def only(self, indices: np.ndarray) -> "Labelled":
        """The examples at `indices`."""
        inputs = self.inputs
        if isinstance(inputs, Files):
            inputs = Files([inputs.items[k] for k in indices], inputs.open)
        else:
            inputs = inputs[indices]
        lists = {x: getattr(self, x) for x in ("labels", "splits", "sources", "groups", "unknown")}
        chosen: Any = {name: [x[k] for k in indices] if len(x) else x for name, x in lists.items()}
        return dataclasses.replace(self, inputs=inputs, **chosen)

    def read_as(self, examples: np.ndarray) -> "Labelled":
        """With these examples in place of their files."""
        sources = self.inputs.items if isinstance(self.inputs, Files) else self.sources
        return dataclasses.replace(self, inputs=examples, sources=sources)

    def accounting(self, **fields: Any) -> "Labelled":
        """With these fields of its account replaced."""
        return dataclasses.replace(self, account=dataclasses.replace(self.account, **fields))

    def passing_over(self, *phrases: str) -> "Labelled":
        """With more in the account of what is not used."""
        return self.accounting(passed_over=(*self.account.passed_over, *phrases))

    def telling(self, **settings: Any) -> "Labelled":
        """With more in the account of what was told from the data."""
        return self.accounting(settings={**self.account.settings, **settings})

    def not_reading(self, *flags: str) -> "Labelled":
        """With more in the account of the flags that mean nothing for these data."""
        return self.accounting(unread=(*self.account.unread, *flags))

    def reading(self, *flags: str) -> "Labelled":
        """The reverse of `not_reading`."""
        return self.accounting(unread=tuple(x for x in self.account.unread if x not in flags))

    def name_of(self, index: int) -> str:
        """What an example is called in messages."""
        items = self.inputs.items if isinstance(self.inputs, Files) else self.sources
        return str(items[index]) if items else f"example {index}"

    def targets(self, class_names: Sequence[str], multi_label: bool) -> np.ndarray:
        """Indices `[N]` into `class_names`, or multi-hot rows `[N, J]` with −1 where unknown."""
        numbers = {name: index for index, name in enumerate(class_names)}
        if unknown := {name for names in self.labels for name in names} - numbers.keys():
            raise CapsjaxError(
                f"The data have labels that the model is not trained on: {listed(unknown)}. "
                f"Its classes are {listed(class_names)}."
            )
        if not multi_label:
            return np.array([numbers[name] for (name,) in self.labels], np.int32)
        shape = len(self.labels), len(class_names)
        rows = np.zeros(shape, np.int8 if any(self.unknown) else np.uint8)
        for row, names in zip(rows, self.unknown, strict=False):
            row[[numbers[name] for name in names if name in numbers]] = -1 if names else 0
        for row, names in zip(rows, self.labels, strict=True):
            row[[numbers[name] for name in names]] = 1
        return rows


class Found(NamedTuple):
    """Examples whose task is not yet known.

    Attributes:
        labelled: with their labels as they were found.
        as_classes: gives them with names of classes instead, or says why they have none.
    """

    labelled: Labelled
    as_classes: Callable[[], Labelled]


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case.

    >>> words_of("imagesTr"), words_of("X_train-set")
    (['images', 'tr'], ['x', 'train', 'set'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_within(name: str) -> str | None:
    """The split that a name such as `train_labels` mentions, if it mentions just one."""
    named = set(filter(None, map(split_called, words_of(name))))
    return named.pop() if len(named) == 1 else None


def split_called(word: str) -> str | None:
    """The split that a folder, a column or an array of this name holds."""
    return _SPLIT_WORDS.get(word.strip().lower())


def clean_name(name: str) -> str:
    """A name as every system spells it: macOS stores accents apart from their letters."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).strip()


def natural_order(name: str | epath.Path) -> tuple:
    """A sort key under which numbers are in order.

    >>> sorted(["10", "9", "-1", "b2", "B10", "a"], key=natural_order)
    ['-1', '9', '10', 'a', 'b2', 'B10']
    """
    parts = re.split(r"(^-?[0-9]{1,30}|[0-9]{1,30})", clean_name(str(name)).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def listed(names: Iterable[str], most: int = 8) -> str:
    """Some names, quoted, for a message."""
    names = sorted(names, key=natural_order)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{printable(name)}'" for name in names[:most]) + more
