"""Messages for the person at the terminal. On a cluster only the first process speaks."""

import contextlib
import contextvars
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import jax
from tqdm import tqdm

from capsjax.keywords import worded
from capsjax.tables import printable

# A list for each `keeping_warnings` that is open. Any thread may warn.
_KEPT: list[list[str]] = []
_IS_QUIET = contextvars.ContextVar("is_quiet", default=False)


class Bar(tqdm):
    """A progress bar of plain text, which a notebook shows without widgets."""

    monitor_interval = 0  # or tqdm would leave a thread running

    def __init__(self, *arguments: Any, disable: bool | None = None, **options: Any) -> None:
        is_silent = jax.process_index() > 0 or is_quiet()
        super().__init__(*arguments, disable=is_silent or disable, **options)


def say(message: str) -> None:
    """Prints a line or several, above the progress bar if there is one."""
    if jax.process_index() == 0 and not is_quiet():
        tqdm.write("\n".join(map(printable, worded(message).split("\n"))))
        sys.stdout.flush()


def warn(message: str) -> None:
    """Prints a warning on standard error. Within a study it is given once, and kept."""
    if message in warnings_so_far():
        return
    for kept in _KEPT:
        kept.append(message)
    message = as_sentences(worded(message))
    if is_quiet():
        warnings.warn(message, stacklevel=2)
    elif jax.process_index() == 0:
        tqdm.write(f"Warning: {message}", file=sys.stderr)


def is_quiet() -> bool:
    """Whether the caller wants no messages and no progress bars."""
    return _IS_QUIET.get()


@contextlib.contextmanager
def being_quiet(quiet: bool) -> Iterator[None]:
    """With `quiet`, no message is printed, and warnings become Python's."""
    token = _IS_QUIET.set(quiet)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def as_sentences(message: str) -> str:
    """A message for a terminal. A line break that follows no sentence is part of a name."""
    return "\n".join(map(printable, re.split(r"(?<=[.?])\n", message)))


@contextlib.contextmanager
def keeping_warnings() -> Iterator[None]:
    """Remembers the warnings of a study, for its report."""
    _KEPT.append([])
    try:
        yield
    finally:
        _KEPT.pop()


def warnings_so_far() -> list[str]:
    """Those given within `keeping_warnings`."""
    return list(_KEPT[-1]) if _KEPT else []


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun.

    >>> counted(1, "device"), counted(2000, "class", "classes")
    ('1 device', '2,000 classes')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """A length of time, roughly.

    >>> duration(42), duration(600), duration(9000)
    ('42 seconds', '10 minutes', '2.5 hours')
    """
    if seconds < 90:
        return counted(round(seconds), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
