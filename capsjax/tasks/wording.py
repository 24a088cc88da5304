"""A split's metrics in words, for a terminal."""

from collections.abc import Mapping
from typing import Any

from capsjax.tables import as_table, shown, titled
from capsjax.tasks.base import TaskKind, headlines

_PHRASES = {"accuracy": "accuracy: {:.2%}", "r2": "R²: {:.4f}", "dice": "Dice: {:.4f}"}


def in_brief(kind: TaskKind, figures: Mapping[str, Any]) -> str:
    """The main metric, such as "accuracy: 98.50%", or all of them if the task names none."""
    names = headlines(kind, (name for name, x in figures.items() if isinstance(x, float)))
    return ", ".join(
        _PHRASES[x].format(figures[x]) if x in _PHRASES else f"{x}: {shown(figures[x], x)}"
        for x in (names[:1] if kind.reported else names)
    )


def headline_table(kind: TaskKind, figures: Mapping[str, Any]) -> str:
    """The headline metrics that have intervals."""
    rows = [
        {
            "figure": titled(name),
            "value": shown(figures[name], name),
            "95% interval": shown(figures[f"{name}_interval"], f"{name}_interval"),
        }
        for name in headlines(kind, figures)
        if f"{name}_interval" in figures
    ]
    return as_table(rows) if rows else ""


def held_out(result: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The split that a run's `result` is of, test or else validation, and its figures alone."""
    split = "test" if "test_examples" in result else "validation"
    prefix = f"{split}_"
    return split, {k.removeprefix(prefix): x for k, x in result.items() if k.startswith(prefix)}
