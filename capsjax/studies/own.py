"""Trains a model on your own data, with a network sized to fit them."""

from typing import Any

from capsjax.studies.evidence import SEVERAL, run_evidence
from capsjax.studies.planning import FittingConfig, OwnConfig, make_plan, train_plan
from capsjax.studies.study import Request, Study
from capsjax.studies.summary import doubt_test_split, say_summary

__all__ = ["STUDY", "FittingConfig", "OwnConfig", "run_own"]


def run_own(request: Request[OwnConfig]) -> dict[str, Any]:
    """Reads the data, fills in what the flags leave open, and trains one model or several."""
    if request.config.has_several_runs:
        return run_evidence(request)
    plan = make_plan(request)
    plan.request.refuse_ignored_flags()
    say_summary(plan.summary)
    doubt_test_split(plan.data)
    return train_plan(plan).result


_SCHEDULE = {"batch_size": 64, "learning_rate": 2e-3, "warmup_steps": 30}

STUDY = Study(
    name="train",
    summary=f"{__doc__}\nThe network's sizes and the run's length are chosen from the data.\n"
    "--preset=best classifies images with a deeper network, augmentation and a longer run.",
    config=OwnConfig,
    # What sets `best` apart depends on the data, so the plan adds it.
    presets={"quick": _SCHEDULE, "best": _SCHEDULE},
    builds_on={"best": "quick"},
    run=run_own,
    program="capsjax train",
    name_of_several=SEVERAL,
)
