"""One result from the runs of several folds and seeds, and its difference from a baseline's."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsjax.inference import Ensemble, Run
from capsjax.stages.running import FinishedRun
from capsjax.tables import shown, titled
from capsjax.tasks import Predictions, TaskKind
from capsjax.tasks.base import headlines, selectable
from capsjax.tasks.uncertainty import Trials

_OF_ANY_RUN = ("dataset", "parameters", "devices", "device_kind")
_OF_THE_FIRST = {"pretrained", "calibration", "tuned"}


@dataclasses.dataclass(frozen=True)
class Pool:
    """All the runs of one recipe.

    Attributes:
        by_fold: the seeds of each fold.
        folds: the number that the data were cut into, if any.
    """

    name: str
    kind: TaskKind
    by_fold: Sequence[Sequence[FinishedRun]]
    folds: int | None

    @property
    def members(self) -> list[FinishedRun]:
        """The runs, in the order of their training."""
        return [member for seeds in self.by_fold for member in seeds]

    @property
    def headlines(self) -> list[str]:
        """The names of the figures that get intervals."""
        return headlines(self.kind, self.tests.figures)

    @property
    def units(self) -> int:
        """The examples that were tested, or their groups."""
        return int(self.tests.joined[0].units.max()) + 1

    def values(self, name: str) -> list[float]:
        """One figure of each run's test, or NaN where it has none."""
        return [member.result.get(f"test_{name}", np.nan) for member in self.members]

    def mean(self, name: str) -> float:
        """That of one figure of the runs' tests."""
        return statistics.mean(self.values(name))

    def deviation(self, name: str) -> float | None:
        """Its standard deviation over the runs, if there are several."""
        return statistics.stdev(self.values(name)) if len(self.members) > 1 else None

    @functools.cached_property
    def tests(self) -> Trials:
        """Their figures and intervals."""
        by_seed = zip(*self.by_fold, strict=True)
        scored = [[x.scored for x in folds if x.scored] for folds in by_seed]
        return Trials(self.kind, scored, self.folds)

    def result(self) -> dict[str, Any]:
        """The tests' figures, with intervals, and the task's tables of one seed."""
        results = [member.result for member in self.members]
        result = {name: results[0][name] for name in _OF_ANY_RUN}
        result |= {name: results[0][name] for name in results[0].keys() & _OF_THE_FIRST}
        result["steps"] = round(np.mean([each["steps"] for each in results]))
        result["training_seconds"] = sum(each["training_seconds"] for each in results)
        result["test_examples"] = sum(seeds[0].result["test_examples"] for seeds in self.by_fold)
        result |= {key: float(np.nanmean(self.values(key[5:]))) for key in self._tested}
        result |= self.tests.result("test_")
        return result | self.tests.joined[0].tables(self.kind)

    def run(self) -> Run:
        """The one model, or all of them as an ensemble."""
        runs = [member.run for member in self.members]
        return Ensemble.of(runs, self.result()) if len(runs) > 1 else runs[0]

    def predictions(self) -> Predictions:
        """What was kept of every tested example, by the first seed's model of its fold."""
        return self.tests.joined[0].kept

    def cases(self) -> list[dict[str, Any]]:
        """A row for each of those examples."""
        return [case for seeds in self.by_fold for case in seeds[0].cases]

    def rows(self) -> list[dict[str, Any]]:
        """One for each run."""
        keys = ("parameters", "steps", "test_examples", *(f"test_{x}" for x in self.headlines))
        return [
            {
                "run": x.directory.path.name,
                **{key.removeprefix("test_"): x.result.get(key) for key in keys},
            }
            for x in self.members
        ]

    @property
    def _tested(self) -> list[str]:
        found = (pair for member in self.members for pair in member.result.items())
        return [*{key: 0 for key, x in found if key.startswith("test_") and isinstance(x, float)}]


def compared(own: Pool, baseline: Pool) -> dict[str, Any]:
    """The entries of `result.json` on the baseline, and on the model's figures less its own."""
    found: dict[str, Any] = {"baseline": baseline.name, "comparison": []}
    for name in (name for name in own.headlines if name in baseline.headlines):
        ours, theirs = own.tests.figures[name], baseline.tests.figures[name]
        ends = own.tests.interval_less(baseline.tests, name)
        found |= {
            f"baseline_test_{name}": theirs,
            f"baseline_test_{name}_interval": baseline.tests.interval(name),
            f"difference_{name}": ours - theirs,
            f"difference_{name}_interval": ends,
        }
        row = {"figure": titled(name), "model": ours, "baseline": theirs}
        found["comparison"].append(row | {"difference": ours - theirs, "interval": ends})
    return found


def verdict(own: Pool, baseline: Pool) -> str:
    """The paired difference in the first headline figure, in words."""
    name = own.headlines[0]
    difference = own.tests.figures[name] - baseline.tests.figures[name]
    words = f"{titled(name)} of {own.name} less that of {baseline.name}, on the same splits"
    words += f": {shown(difference, name)}"
    if not (ends := own.tests.interval_less(baseline.tests, name)):
        return f"{words}."
    words += f", with a 95% interval of {shown(ends, f'{name}_interval')}."
    if ends[0] <= 0 <= ends[1]:
        return f"{words} That includes 0, so these data do not show that either is better."
    if name not in (directions := selectable(own.kind)):
        return words
    wins = (ends[0] > 0) == directions[name]
    words += f" So {(own if wins else baseline).name} is better"
    # One run of each says nothing of how much the next would differ.
    return words + (" in this one pair of runs." if len(own.members) == 1 else ".")
