"""`--minutes`: times a few steps, and chooses how many the run has time for."""

import dataclasses
import time
from typing import Any

from capsjax.console import say, warn
from capsjax.errors import CapsjaxError
from capsjax.stages.request import Request
from capsjax.storage.directory import RunDirectory
from capsjax.training import Task, TrainingConfig, parallel
from capsjax.training.engine import Engine

_FEWEST_STEPS, _VALIDATIONS = 30, 5
_SHARE_FOR_TIMING, _LONGEST_TIMING = 0.04, 10
# Scoring a batch takes about this share of a step on it, and compiling that this share of a step's.
_FORWARD_SHARE = 0.3
_SECONDS_TO_SAVE = 0.4
_SECONDS_TO_LOG = 0.0015  # after each dispatch, which is much beside a head's short step


def is_timed(request: Request[Any]) -> bool:
    """Whether the clock is to choose the length of this run."""
    lengths = sorted(x for x in ("steps", "epochs") if request.given.get(x) is not None)
    if lengths and request.given.get("minutes") and not request.stored:
        raise CapsjaxError(f"Give --minutes or --{lengths[0]}, not both.")
    return bool(request.config.budget.minutes and not lengths and not request.stored)


def within_its_time(request: Request[Any], task: Task, began: float) -> Request[Any]:
    """The request with its steps. A preset's minutes are a limit, and the user's are filled."""
    config = request.config.training

    def as_begun() -> dict[str, int]:  # the same command may have begun the run
        stored = RunDirectory(request.directory).read_config() or {"config": {}}
        return {k: x for k, x in stored["config"].items() if k in ("steps", "checkpoint_every")}

    if not (chosen := parallel.from_leader(as_begun)):
        with config.precision_scope():
            steps = _steps_until(began + 60 * request.config.budget.minutes, task, config)
        if "minutes" not in request.given:
            steps = min(steps, config.total_steps(len(task.train)))
        elif steps < _FEWEST_STEPS:
            warn("Reading and compiling leave no time to train within --minutes. Raise it.")
        steps = max(steps, _FEWEST_STEPS)
        between = request.given.get("checkpoint_every", -(-steps // _VALIDATIONS))
        chosen = {"steps": steps, "checkpoint_every": between}
        say(f"There is time for --steps={steps}.")
    paced = request.config.override(**chosen)
    return dataclasses.replace(request, config=paced, supplied={**request.supplied, **chosen})


def _steps_until(deadline: float, task: Task, config: TrainingConfig) -> int:
    engine = Engine(task, config)

    def seconds_for(dispatches: int) -> float:
        started = time.monotonic()
        for _ in range(dispatches):
            parallel.to_host(engine.advance(engine.steps_per_dispatch))
        return time.monotonic() - started

    started = time.monotonic()
    engine.start(parallel.arrays_from_leader(engine.initial_state, engine.shapes))
    seconds_for(2)
    compiling, once = time.monotonic() - started, seconds_for(1)
    timing = min(_SHARE_FOR_TIMING * (deadline - started), _LONGEST_TIMING)
    dispatches = parallel.from_leader(lambda: max(round(timing / once), 1))
    pace = (seconds_for(dispatches) / dispatches + _SECONDS_TO_LOG) / engine.steps_per_dispatch
    scoring = _FORWARD_SHARE * pace * len(task.validation or ()) / config.batch_size
    besides = _VALIDATIONS * (scoring + _SECONDS_TO_SAVE) + _FORWARD_SHARE * compiling
    return parallel.from_leader(lambda: int((deadline - time.monotonic() - besides) / pace))
