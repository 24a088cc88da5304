"""Classifiers with successive seeds, whose scores are averaged."""

from typing import Any

import numpy as np

from capsjax.data import labels_of
from capsjax.stages.request import Request
from capsjax.studies.comparison import comparison
from capsjax.studies.data import load_requested
from capsjax.tasks import Scored, Trials


def run_ensemble(request: Request[Any]) -> dict[str, Any]:
    """A study that is as many classifiers as its `ensemble` says, tested alone and together."""
    request, dataset = load_requested(request)
    labels = labels_of(dataset.test)
    with comparison(request, dataset) as study:
        pool = study.repeat("seed", request.config.ensemble)
        sums = np.cumsum([tested.kept["scores"] for tested in pool.tests.joined], 0)
        rights = sums.argmax(-1) == labels  # of the first model, the first two, and so on
        rows = [
            row | {"ensemble_accuracy": float(right.mean())}
            for row, right in zip(study.rows(), rights, strict=True)
        ]
        figures = {"ensemble": len(rows), "comparison": rows}
        if len(rows) > 1:
            kept = {"scores": sums[-1] / len(rows), "targets": labels}
            together = Scored.of(pool.kind, {"accuracy": rights[-1]}, kept)
            figures |= Trials(pool.kind, [[together]]).result("test_") | together.tables(pool.kind)
            figures |= {x: sum(row[x] for row in rows) for x in ("parameters", "training_seconds")}
            figures["notes"] = ["Validation, routing and the curves are those of the first model."]
        return study.conclude(figures, is_ensemble=True)
