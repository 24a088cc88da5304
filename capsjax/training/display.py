"""Shows how training is going: a bar on a terminal or in a notebook, or else occasional lines."""

import sys
import time
from collections.abc import Mapping
from typing import Self

from tqdm import tqdm

from capsjax.console import Bar, duration, say
from capsjax.training.task import Task

_SECONDS_BETWEEN_LINES = 30
_NOTEBOOK_COLUMNS = 100
_TIMINGS_FOR_A_FORECAST, _SHORTEST_FORETOLD = 8, 20
_ADDED_BY_THE_LOOP = ("step", "loss", "learning_rate", "gradient_norm")


class Display:
    """Shows the step, the latest loss and the metrics that the task names, and the time left."""

    def __init__(self, task: Task, step: int, total: int) -> None:
        self._task, self._total = task, total
        self._last_line, self._timings = -float("inf"), 0
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
        has_bar = in_notebook or sys.stderr.isatty()
        self._has_lines = not has_bar
        self._bar = Bar(
            initial=step,
            total=total,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            desc="compiling",
            # A notebook redraws a line only if the messages around it are in the same stream.
            file=sys.stdout if in_notebook else sys.stderr,
            ncols=_NOTEBOOK_COLUMNS if in_notebook else None,
            miniters=1,  # there is no thread to redraw it if the steps slow down
            dynamic_ncols=not in_notebook,
            disable=not has_bar,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, step: int, metrics: Mapping[str, float], seconds_per_step: float) -> None:
        """Reports that `step` updates are done."""
        self._timings, left = self._timings + 1, (self._total - step) * seconds_per_step
        if self._timings == _TIMINGS_FOR_A_FORECAST and left > _SHORTEST_FORETOLD:
            say(f"Training will take about {duration(left)}.")
        parts = [f"step {step:,}/{self._total:,}"]
        parts += [f"{name} {metrics[name]:.4f}" for name in ("loss", *self._shown(metrics))]
        parts += [f"{tqdm.format_interval(left)} left"]
        line = ", ".join(parts)
        is_due = step == self._total or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if not self._bar.disable:
            self._bar.set_description_str(line, refresh=False)
            self._bar.update(step - self._bar.n)
        elif self._has_lines and is_due:
            self._last_line = time.monotonic()
            say(line)

    def _shown(self, metrics: Mapping[str, float]) -> list[str]:
        if self._task.shown is not None:
            return [name for name in self._task.shown if name in metrics and name != "loss"]
        names = [name for name in metrics if name not in _ADDED_BY_THE_LOOP]
        return [self._task.selected_by] if self._task.selected_by in names else names[:2]
