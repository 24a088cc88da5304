"""A run in a few lines."""

from collections.abc import Mapping
from typing import Any

from capsjax.console import counted
from capsjax.data.labelled import listed
from capsjax.inputs import Input
from capsjax.tables import shown
from capsjax.tasks import TASKS, TaskKind
from capsjax.tasks.base import headlines
from capsjax.tasks.wording import held_out, in_brief

_MOST_NAMED, _LONGEST_LINE = 6, 160


def described(
    model: Any, input: Input, task: TaskKind, details: Mapping[str, Any], result: Mapping[str, Any]
) -> str:
    """Its model, its examples, its outputs and its main figure, as far as they are known."""
    lines = [f"Run: {type(model).__name__} for {TASKS.name_of(type(task))}"]
    if "parameters" in result:
        lines[0] += f", {result['parameters']:,} parameters, {counted(result['steps'], 'step')}"
    if input.preprocessing:
        lines.append(f"Takes {input.described()}")
    if names := task.class_names:
        lines.append(f"Gives {listed(names, _MOST_NAMED)}")
    split, figures = held_out(result)
    if main := headlines(task, (k for k, x in figures.items() if isinstance(x, float)))[:1]:
        line = f"{split.title()} {in_brief(task, figures)}"
        if ends := figures.get(key := f"{main[0]}_interval"):
            line += f" (95% interval {shown(ends, key)})"
        lines.append(line + f" on {figures.get('examples', 0):,}" * ("examples" in figures))
    if "directory" in details:
        lines.append(f"Kept in {details['directory']}")
    return "\n  ".join(x if len(x) <= _LONGEST_LINE else f"{x[:_LONGEST_LINE]}…" for x in lines)
