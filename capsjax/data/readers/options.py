"""What the user has said about how to read their data."""

from typing import NamedTuple

NO_COLUMN = "none"
ALL_COLUMNS = ("all",)
"""As `--input_columns`: every column of numbers that plays no other part, even an identifier."""
OF_TABLES = (
    *("label_column", "text_column", "input_columns", "label_separators", "encoding"),
    *("categories", "tidy_tables"),
)
OF_TABLES_OR_ARRAYS = (*OF_TABLES, "layout", "split_column")
"""The flags that other layouts do not read."""


class Options(NamedTuple):
    """The flags of `SourceConfig` that the readers need, and some facts of the run.

    Attributes:
        multi_label: whether an example may have any number of labels, whatever the data suggest.
        input, task: the names of the run's, if they are known.
        class_names: those of a run that has read its data before. Labels are then spelt as these,
            and its doubts are settled.
    """

    label_column: str | None = None
    label_separators: str | None = None
    missing_labels: tuple[str, ...] | None = None
    exact_labels: bool = False
    input_columns: tuple[str, ...] | None = None
    categories: tuple[str, ...] | None = None
    decimal: str | None = None
    tidy_tables: bool = True
    split_column: str | None = None
    text_column: str | None = None
    group_column: str | None = None
    ignore_labels: tuple[str, ...] = ()
    folders: str | None = None
    folders_only: bool = False
    masks: str | None = None
    missing_masks: str | None = None
    mask_classes: tuple[str, ...] | None = None
    run_order: str | None = None
    modalities: tuple[str, ...] | None = None
    layout: str | None = None
    encoding: str | None = None
    skip_unreadable: bool = False
    memory_mb: int = 0
    multi_label: bool = False
    input: str | None = None
    task: str | None = None
    class_names: tuple[str, ...] = ()

    @property
    def grouped_by(self) -> str | None:
        """The column that `--group_column` names, if it names one."""
        return None if self.group_column == NO_COLUMN else self.group_column

    @property
    def named_inputs(self) -> tuple[str, ...]:
        """The columns that `--input_columns` names, if it names any."""
        return () if self.input_columns == ALL_COLUMNS else self.input_columns or ()

    @property
    def looks_for_splits(self) -> bool:
        """Whether splits are taken from wherever they are, and not only from their usual places."""
        return self.split_column != NO_COLUMN
