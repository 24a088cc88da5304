"""Any task's figures and their 95% confidence intervals, over one split, seeds or folds.

On one split, the variance is that of the examples, or of whole groups if that is larger. It is by
the delta method for F1, by DeLong's for AUC, and by the jackknife for other figures that are no
means. Seeds add the variance of their mean. Folds take Nadeau and Bengio's correction for their
shared training data. An interval cannot allow for rare errors far worse than any in the test.
`python -m tests.tasks.simulated 400` measures how often the intervals hold the truth.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.tasks.base import SHARE, Metric, Predictions, TaskKind, headlines
from capsjax.tasks.estimate import Estimate, paired_flips, widened
from capsjax.tasks.influence import Influence, by_jackknife, numbers_in, of_ratio
from capsjax.training.evaluation import means

# With 1, an RMSE's interval holds the truth in only 91% of simulated tests of 8 examples.
_FARTHER = 2


class Scored(NamedTuple):
    """One model on one split.

    Attributes:
        metrics: the task's `metrics`, with a number for each row.
        kept: what the task `kept` of each row.
        units: for each example, its own number or its group's. Two units are independent.
    """

    metrics: dict[str, np.ndarray]
    kept: Predictions
    units: np.ndarray

    @classmethod
    def of(
        cls, kind: TaskKind, metrics: dict, kept: Predictions, groups: np.ndarray | None = None
    ) -> "Scored":
        """`groups` numbers the group of each example, if they have any."""
        metrics = {name: x for name, x in metrics.items() if x.ndim == 1}
        if groups is None:
            rows = len(next(iter((metrics or kept).values())))
            groups = np.arange(kept["case"].max() + 1 if "case" in kept else rows)
        return cls(metrics, kept, np.unique(groups, return_inverse=True)[1])

    @classmethod
    def joined(cls, folds: Sequence["Scored"]) -> "Scored":
        """The tests of several folds, as if they were one."""
        kept, units, examples, count = [], [], 0, 0
        for fold in folds:
            kept.append({k: x + examples if k == "case" else x for k, x in fold.kept.items()})
            units.append(fold.units + count)
            examples, count = examples + len(fold.units), count + fold.units.max() + 1

        def end_to_end(parts: list[dict]) -> dict:
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        return cls(end_to_end([x.metrics for x in folds]), end_to_end(kept), np.concatenate(units))

    def figures(self, kind: TaskKind) -> dict[str, float]:
        """The means of the metrics, and the task's other figures."""
        return means(self.metrics) | numbers_in(kind.figures(self.kept))

    def tables(self, kind: TaskKind) -> dict[str, list]:
        """The task's tables, such as that of each class's precision and recall."""
        tables = {name: x for name, x in kind.figures(self.kept).items() if isinstance(x, list)}
        for name, shares in kind.by_class(self.kept).items():
            for row, column in zip(tables.get("classes", ()), shares.T, strict=False):
                row[f"{name}_interval"] = self._interval_of(column)
        return tables

    def _interval_of(self, shares: np.ndarray) -> list[float] | None:
        """That of the mean of one share for each example, of which those that are NaN have none."""
        if not (some := ~np.isnan(shares)).any():
            return None
        own = Scored.of(TaskKind(), {"accuracy": shares[some]}, {}, self.units[some])
        return Trials(TaskKind(), [[own]]).interval("accuracy")

    def influences(self, kind: TaskKind, values: dict[str, float]) -> dict[str, Influence]:
        """Those of the headline figures, which are reported as these `values`."""
        cases = self.kept.get("case", np.arange(len(self.units)))
        figures, names = kind.figures(self.kept), headlines(kind, values)
        names = [x for x in names if x in self.metrics | figures and math.isfinite(values[x])]
        found, unknown = {}, {}
        for name in names:
            if name not in figures:
                weights = self.metrics.get("weight") if name.startswith("weighted_") else None
                found[name] = of_ratio(
                    *(np.bincount(cases, x) for x in (self.metrics[name], weights))
                )
            elif isinstance(figures[name], Influence):
                found[name] = figures[name]
            else:
                unknown[name] = figures[name]

        def figures_of(examples: np.ndarray) -> dict[str, float]:
            return numbers_in(kind.figures({k: x[examples[cases]] for k, x in self.kept.items()}))

        found |= by_jackknife(unknown, figures_of, self.units) if unknown else {}
        return {name: found[name]._replace(value=values[name]) for name in names}


@dataclasses.dataclass(frozen=True)
class Trials:
    """The tests of one design of model.

    Attributes:
        by_seed: each seed's test on each fold.
        folds: the number that the data were cut into, if any.
    """

    kind: TaskKind
    by_seed: Sequence[Sequence[Scored]]
    folds: int | None = None

    @functools.cached_property
    def joined(self) -> list[Scored]:
        """Each seed's tests as one."""
        return [Scored.joined(folds) for folds in self.by_seed]

    @functools.cached_property
    def figures(self) -> dict[str, float]:
        """The means over the seeds."""
        return _means(self._figures_of_seeds)

    def result(self, prefix: str = "") -> dict[str, Any]:
        """The `figures` and their `intervals`."""
        return {prefix + name: x for name, x in self.figures.items()} | self.intervals(prefix)

    def intervals(self, prefix: str = "") -> dict[str, list[float]]:
        """`NAME_interval` for each headline figure."""
        found = {name: self.interval(name) for name in self._influences}
        return {f"{prefix}{name}_interval": x for name, x in found.items() if x}

    def interval(self, name: str) -> list[float] | None:
        """That of a headline figure."""
        if name not in self._influences:
            return None
        seeds, units = self._influences[name], self.joined[0].units
        mean, limits = Influence.mean(seeds), self._metric(name).limits
        if self._is_share(name):
            falls, rises = mean.falls, mean.rises
            size = _size(np.bincount(units, falls + rises))
        else:  # nothing says how far a unit can stray, so the farthest one stands for that
            down, up = np.where(np.isinf(limits), _FARTHER, 1)
            size, falls, rises = units.max() + 1, -down * mean.shifts, up * mean.shifts
        fall, rise = (size * np.bincount(units, x).max() for x in (falls, rises))
        variance = self._variance(name, seeds, self._of_folds(name))
        extremes = mean.value - fall, mean.value + rise
        return Estimate(mean.value, variance, size, *extremes, limits, mean.bias).interval()

    def interval_less(self, other: "Trials", name: str) -> list[float] | None:
        """That of a figure less `other`'s, which has the same folds and seeds."""
        if name not in self._influences.keys() & other._influences.keys():
            return None
        ours, theirs, units = self._influences[name], other._influences[name], self.joined[0].units
        seeds = [x.less(y) for x, y in zip(ours, theirs, strict=True)]
        mean, both = Influence.mean(seeds), Influence.mean(ours + theirs)
        leads, is_share = np.bincount(units, mean.earned), self._is_share(name)
        weights = np.bincount(units, both.falls + both.rises if is_share else None)
        # If neither model is the better, the largest lead of a unit could as well be a loss.
        size, step = _size(weights), np.abs(leads).max()
        if is_share:  # until several units have differed, nothing says by how much they can
            differing = np.square(weights / weights.max()) @ (np.abs(leads) > 1e-6 * weights)
            step = max(step, weights.max() / (1 + differing))
        centre = mean.value * (1 - size * weights.max() / weights.sum())
        variance = self._variance(name, seeds, self._of_folds(name) - other._of_folds(name))
        extremes = centre - size * step, centre + size * step
        ends = Estimate(mean.value, variance, size, *extremes, bias=mean.bias).interval()
        if not (ends and is_share):
            return ends
        flips = leads * len(units)
        # If each example is one win, loss or tie, there is an exact answer.
        if np.allclose(weights, 1 / len(units), atol=0) and np.allclose(flips, flips.round()):
            exact = paired_flips(int(np.sum(flips > 0.5)), int(np.sum(flips < -0.5)), len(units))
            if variance <= (1 + 1e-9) * mean.shifts @ mean.shifts:
                return exact
            ends = [min(ends[0], exact[0]), max(ends[1], exact[1])]
        return np.clip(ends, -1, 1).tolist()

    def _metric(self, name: str) -> Metric:
        return self.kind.reported.get(name, SHARE if name == "accuracy" else Metric())

    def _is_share(self, name: str) -> bool:
        return self._metric(name).limits == SHARE.limits

    def _variance(self, name: str, seeds: list[Influence], of_folds: np.ndarray) -> float:
        """Groups, seeds and folds may add to that of independent examples, but take nothing."""
        mean, units = Influence.mean(seeds), self.joined[0].units

        def of_examples(shifts: np.ndarray) -> float:
            return max(shifts @ shifts, np.square(np.bincount(units, shifts)).sum())

        variance = of_examples(mean.shifts)
        if not self._is_share(name):
            variance = widened(variance * (1 + 1 / units.max()), units.max())
        if freedom := len(seeds) - 1:
            # Banerjee's sum. The seeds' spread holds a part of the examples' variance already.
            twice = sum(of_examples(x.shifts - mean.shifts) for x in seeds) / freedom
            spread = widened(float(np.var([x.value for x in seeds], ddof=1)), freedom)
            variance += max(spread - twice, 0) / len(seeds)
        if (count := len(of_folds := of_folds[np.isfinite(of_folds)])) > 1:
            # Nadeau and Bengio's correction, as the folds share most of their training data.
            spread = of_folds.var(ddof=1) * (1 / count + 1 / ((self.folds or count) - 1))
            variance = max(variance, widened(spread, count - 1))
        return float(variance)

    def _of_folds(self, name: str) -> np.ndarray:
        """What each fold makes of a figure, if there are several."""
        count = len(self.by_seed[0])
        if count == 1:
            return np.zeros(0)
        if self._metric(name).is_ranking:
            return np.array([x.get(name, np.nan) for x in self._figures_of_folds])
        # The jackknife's pseudo-values. For a mean they are the folds' own figures.
        rests = np.array([x.get(name, np.nan) for x in self._figures_without_folds])
        return count * self.figures[name] - (count - 1) * rests

    @functools.cached_property
    def _figures_of_seeds(self) -> list[dict[str, float]]:
        """A small fold may lack a class, and biases a ratio, so the folds are scored as one."""
        found = [x.figures(self.kind) for x in self.joined]
        for figures, folds in zip(found, self._figures_of_runs, strict=False):
            figures |= {k: x for k, x in _means(folds).items() if self._metric(k).is_ranking}
        return found

    @functools.cached_property
    def _figures_of_runs(self) -> list[list[dict[str, float]]]:
        return [[x.figures(self.kind) for x in folds] for folds in self.by_seed if len(folds) > 1]

    @property
    def _figures_of_folds(self) -> list[dict[str, float]]:
        return [_means(seeds) for seeds in zip(*self._figures_of_runs, strict=True)]

    @functools.cached_property
    def _figures_without_folds(self) -> list[dict[str, float]]:
        def without(k: int) -> list[dict[str, float]]:
            return [Scored.joined([*x[:k], *x[k + 1 :]]).figures(self.kind) for x in self.by_seed]

        return [_means(without(k)) for k in range(len(self.by_seed[0]))]

    @functools.cached_property
    def _influences(self) -> dict[str, list[Influence]]:
        """For each figure that can have an interval, that of each seed."""
        if not self.joined[0].units.any():
            return {}
        pairs = zip(self.joined, self._figures_of_seeds, strict=True)
        seeds = [x.influences(self.kind, figures) for x, figures in pairs]
        names = (name for name in seeds[0] if all(name in seed for seed in seeds))
        return {name: [seed[name] for seed in seeds] for name in names}


def _size(weights: np.ndarray) -> float:
    """How many units weigh about as much as the heaviest, such as those of the rarest class."""
    return float(np.square(weights / weights.max()).sum())


def _means(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each figure's, over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
