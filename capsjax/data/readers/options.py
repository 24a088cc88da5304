"""What the user has said about how to read their data."""

from typing import NamedTuple

NO_COLUMN = "none"


class Options(NamedTuple):
    """The flags of `SourceConfig` that the readers need, and a fact of the run.

    Attributes:
        multi_label: whether an example may have no label, though none has several.
    """

    label_column: str | None = None
    label_separators: str = ""
    split_column: str | None = None
    text_column: str | None = None
    group_column: str | None = None
    ignore_labels: tuple[str, ...] = ()
    folders: str | None = None
    layout: str | None = None
    encoding: str | None = None
    skip_unreadable: bool = False
    memory_mb: int = 0
    multi_label: bool = False

    @property
    def looks_for_splits(self) -> bool:
        """Whether splits are taken from wherever they are, and not only from their usual places."""
        return self.split_column != NO_COLUMN
