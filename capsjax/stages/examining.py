"""After training: what validation still decides, the test, and the table of its cases."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from capsjax.data.patches import Patches
from capsjax.inference import Run
from capsjax.stages.planning import Plan
from capsjax.tasks import ClassificationTask, Learner, Scored, SegmentationTask
from capsjax.tasks.calibration import calibration_error

Measured = Callable[[], dict[str, np.ndarray]]
Case = dict[str, Any]
_MOST_MASKS, _MOST_UNNAMED_CASES, _MOST_DOUBTED = 50, 100_000, 10


def tuned_on_validation(plan: Plan, run: Run, measured: Measured) -> dict[str, Any]:
    """The entries `calibration` and `tuned` of `result.json`, as far as the task has them."""
    kind, data, found = plan.learner.kind, plan.dataset, dict[str, Any]()
    if isinstance(kind, ClassificationTask) and data.validation:
        kept = Learner.predictions_in(measured())
        if calibration := kind.calibrated_on(kept):
            found = {
                "calibration": calibration._asdict(),
                "tuned": kind.tuned_on(kept, calibration),
            }
    elif isinstance(kind, SegmentationTask) and isinstance(held := data.validation, Patches):
        assert isinstance(data.train, Patches)
        predicted = kind.whole(held.cases[:_MOST_MASKS], lambda x, _: run.forward(x)["scores"])
        true, learnt = (x.masks[:_MOST_MASKS] for x in (held, data.train))
        found["tuned"] = kind.tuned_on(predicted, true, learnt)
    return {name: x for name, x in found.items() if x}


def tested(plan: Plan, run: Run, measured: Measured) -> Scored:
    """The test in detail, with the decisions that `run` makes once it has been tuned."""
    kind, groups = run.task, plan.data.test_groups if plan.data else None
    if isinstance(kind, SegmentationTask):
        return run.scored(plan.dataset.test, groups)
    scored = plan.learner.scored(measured(), groups)
    if not run.result.get("tuned"):
        return scored
    batch = {"label": scored.kept["targets"]}
    again = dataclasses.replace(plan.learner, kind=kind).judged(scored.kept, batch)
    metrics, kept = ({name: np.asarray(x) for name, x in each.items()} for each in again)
    return scored._replace(metrics=scored.metrics | metrics, kept=kept)


def cases_of(plan: Plan, run: Run, scored: Scored) -> list[Case]:
    """A row for each tested example. A study that generates millions of them has none."""
    count = len(scored.units)
    if not plan.data and count > _MOST_UNNAMED_CASES:
        return []
    columns: dict[str, Any] = {"file": names_of(plan, count)}
    if fold := run.config.get("fold"):
        columns["fold"] = [fold] * count
    metrics = {name: x for name, x in scored.metrics.items() if len(x) == count}
    columns |= run.task.cases(scored.kept) or metrics
    cells = (x.tolist() if isinstance(x, np.ndarray) else x for x in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def names_of(plan: Plan, count: int) -> list[str]:
    """The file or the row of each tested example."""
    if not plan.data:
        return [f"example {k}" for k in range(count)]
    split = plan.task.prefix.removesuffix("_")
    lines = (line for line in plan.data.splits.lines if line["split"] == split)
    return [line["example"] for line in sorted(lines, key=lambda x: x["position"])][:count]


def findings(cases: list[Case], prefix: str) -> Mapping[str, Any]:
    """What a classifier's cases add to `result.json`."""
    if not cases or not {"truth", "answer", "probability", "right"} <= cases[0].keys():
        return {}
    chances, right = (np.array([case[name] for case in cases]) for name in ("probability", "right"))
    surest = [k for k in np.argsort(-chances, kind="stable") if not right[k]][:_MOST_DOUBTED]
    return {
        f"{prefix}calibration_error": calibration_error(chances, right),
        "likeliest_mislabelled": [
            {k: x for k, x in cases[i].items() if k != "right"} for i in surest
        ],
    }
