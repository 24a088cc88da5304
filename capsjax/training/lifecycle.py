"""A whole run: take the directory, resume or start, train, test, and record the result."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from capsjax import native
from capsjax.console import counted, say
from capsjax.data.examples import as_examples, count_of, fingerprint
from capsjax.errors import CapsjaxError
from capsjax.routing import trials
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import Description, RunDirectory
from capsjax.storage.files import writing
from capsjax.training import parallel, saving
from capsjax.training.callbacks import Callback, attached
from capsjax.training.config import Restart, TrainingConfig
from capsjax.training.engine import Engine
from capsjax.training.evaluation import Evaluator, figures_of
from capsjax.training.holding import holding
from capsjax.training.loop import Loop
from capsjax.training.signals import StopRequest
from capsjax.training.task import Task, Variables
from capsjax.training.task_identity import check_same_task, task_fingerprint

Conclude = Callable[[Variables, dict[str, np.ndarray]], Mapping[str, Any]]


class Trained(NamedTuple):
    """A finished run.

    Attributes:
        variables: those that did best on validation, or else the last, as NumPy arrays. With
            `ema_decay` they are the averaged ones.
        result: the contents of `result.json`.
        directory: its `path` is where the run is.
    """

    variables: Variables
    result: dict[str, Any]
    directory: RunDirectory


def train(
    task: Task,
    config: TrainingConfig,
    workdir: str | os.PathLike | None = None,
    *,
    description: Description | None = None,
    conclude: Conclude | None = None,
    callbacks: Sequence[Callback] = (),
) -> Trained:
    """Trains `task` on all devices, resuming from `workdir` if it has been started there.

    On a cluster, call `jax.distributed.initialize` first, and then this in every process.

    Args:
        task: the model, its objective and its data.
        config: the optimiser, the length and the intervals.
        workdir: a path or an object-store address. By default `runs/NAME-HASH`. One that
            holds a run of another task is refused.
        description: the name and all the settings of the run, if there are more than `config`.
        conclude: called after the test, in every process, with the variables and the per-example
            test results. What it returns joins `result.json`, where `x` replaces any `test_x`.
        callbacks: called with each line of `metrics.jsonl` as it is logged, in the first process.
            Those that plugins have registered in `CALLBACKS` follow them.

    Raises:
        Interrupted: after saving, on SIGTERM or Ctrl-C.
        CapsjaxError: for anything that the user can mend. The last checkpoint stays intact.
    """
    with started(task, config, workdir, description, callbacks) as trainer:
        variables = trainer.train()
        if not (result := trainer.earlier_result()):
            result, tested = trainer.test(variables)
            concluded = conclude(variables, tested) if conclude else {}
            result = {k: x for k, x in result.items() if k.removeprefix("test_") not in concluded}
            result |= concluded
            trainer.finish(result)
        return Trained(variables, result, trainer.directory)


@contextlib.contextmanager
def started(
    task: Task,
    config: TrainingConfig,
    workdir: str | os.PathLike | None = None,
    description: Description | None = None,
    callbacks: Sequence[Callback] = (),
) -> Iterator["Trainer"]:
    """Takes the run's directory, for a caller that does more between the steps of `train`."""
    if task.validation is None and (config.patience or config.stop_at is not None):
        raise CapsjaxError("--patience and --stop_at need a split: pass --validation_examples.")
    description = description or Description("custom", config)
    is_known_by_code = not description.is_complete
    directory = RunDirectory(workdir or description.default_workdir)
    with config.precision_scope():
        engine = Engine(task, config)
        details = {
            **description.details,
            "total_steps": engine.total_steps,
            "data_fingerprint": task.data_fingerprint or fingerprint(as_examples(task.train)),
        }
        if is_known_by_code:
            details["task_fingerprint"] = parallel.from_leader(
                lambda: task_fingerprint(task, config, engine.shapes)
            )
        description = dataclasses.replace(description, details=details)
        say(f"Devices: {_devices()}\nParameters: {engine.parameters:,}")
        with holding(directory, description) as check_lock:
            stored = parallel.from_leader(lambda: directory.check_same_run(description))
            if stored and is_known_by_code and parallel.from_leader(directory.checkpoints.steps):
                then, now = stored.get("task_fingerprint"), details["task_fingerprint"]
                check_same_task(directory, then, now)
            yield Trainer(
                task, config, engine, directory, description, callbacks, stored, check_lock
            )


@dataclasses.dataclass
class Trainer:
    """Takes a run from wherever its directory left off to its result. `started` makes one.

    Attributes:
        stored: the `config.json` that was in the directory, if any.
        check_lock: raises if another run has taken the directory.
    """

    task: Task
    config: TrainingConfig
    engine: Engine
    directory: RunDirectory
    description: Description
    callbacks: Sequence[Callback]
    stored: Mapping[str, Any] | None
    check_lock: Callable[[], None]

    def train(self) -> Variables:
        """Takes the steps that are left, and returns the variables that did best on validation."""
        checkpoints = self.directory.checkpoints
        latest = parallel.from_leader(
            lambda: dataclasses.asdict(checkpoints.latest() or Progress())
        )
        progress = Progress(**latest)
        if progress.stopped_early and not self._should_stop(progress):
            progress = dataclasses.replace(progress, stopped_early=False)
        if progress.stopped_early or progress.step >= self.engine.total_steps:
            advice = " Raise --steps to extend it."
            if progress.stopped_early:
                advice = "" if self.config.stop_at is not None else " Raise --patience to go on."
            say(f"This run has already finished, at step {progress.step:,}.{advice}")
        else:
            is_resumed = self.stored and progress.step
            restart = self._resume(progress.step, self.stored or {}) if is_resumed else None
            progress = self._train(progress, restart)

        self._progress = progress
        self._chosen_step = parallel.from_leader(lambda: checkpoints.chosen_step(progress))
        shapes = self.engine.shapes.variables
        return parallel.arrays_from_leader(
            lambda: saving.load_variables(checkpoints, self._chosen_step, shapes), shapes
        )

    def earlier_result(self) -> dict[str, Any] | None:
        """After `train`: the stored result, if it is of this checkpoint and these test examples."""
        result = parallel.from_leader(self.directory.read_result)
        current = {"steps": self._progress.step} | self._test_identity
        return result if result and current.items() <= result.items() else None

    def test(self, variables: Variables) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """After `train`: the run's result, and the `measure` of each test example."""
        progress = self._progress
        result: dict[str, Any] = {
            "dataset": self.description.details.get("dataset"),
            "steps": progress.step,
            "parameters": self.engine.parameters,
            "devices": jax.device_count(),
            "device_kind": jax.devices()[0].device_kind,
            "seconds_per_step": progress.seconds_per_step,
            "training_seconds": progress.training_seconds,
            "step_bytes": progress.step_bytes,
        }
        if self._chosen_step == progress.best_step:
            result["best_step"] = progress.best_step
            result[f"validation_{self.task.selected_by}"] = progress.best_score
        if self.task.test is None:
            return result, {}
        tested = self.measure(variables, self.task.test)
        figures = figures_of(self.task, tested, self.task.prefix)
        return result | self._test_identity | figures, tested

    def measure(
        self, variables: Variables, examples: Any, **options: bool
    ) -> dict[str, np.ndarray]:
        """The task's `measure` of each example. The `options` are an `Evaluator`'s."""
        return self._evaluator(variables, examples, **options)

    def finish(self, result: Mapping[str, Any]) -> None:
        """Writes `result.json`, which marks the run as finished."""
        if splits := self.description.splits:  # the test split may have changed since training
            parallel.from_leader(lambda: splits.write(self.directory.path))
        parallel.from_leader(lambda: self.directory.write_result(result))

    def _should_stop(self, progress: Progress) -> bool:
        """Whether a run that stopped early is to stay stopped. More patience lets it go on."""
        patience = self.config.patience or math.inf
        return self.config.stop_at is not None or progress.validations_since_best >= patience

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        assert self.task.measure is not None
        return Evaluator(self.task.measure, self.config.batch_size // self.config.accumulate)

    def _train(self, progress: Progress, restart: Restart | None) -> Progress:
        task, engine, directory = self.task, self.engine, self.directory

        def state() -> Any:
            if not progress.step:
                return engine.initial_state()
            return saving.load_state(directory.checkpoints, progress.step, engine.shapes)

        if trials.is_needed():
            self._choose_kernels()
        engine.start(parallel.arrays_from_leader(state, engine.shapes), restart)
        if restart:
            progress = dataclasses.replace(progress, extended_at=restart.step)
            details = {**self.description.details, "restart": restart._asdict()}
            self.description = dataclasses.replace(self.description, details=details)
        settings = self.description.config.to_dict()
        with attached(self.callbacks, directory, settings) as callbacks, StopRequest() as stop:
            parallel.from_leader(lambda: directory.write_config(self.description))
            loop = Loop(
                task,
                self.config,
                engine,
                directory,
                progress,
                self.measure,
                self.check_lock,
                callbacks,
            )
            parallel.from_leader(self._remove_result)
            return loop.run(stop)

    def _choose_kernels(self) -> None:
        """The leader holds the trials that the run has not stored, and every host follows them."""

        def held() -> dict[str, Any]:
            with trials.choosing((self.stored or {}).get("kernel_trials", {})) as found:
                self.engine.trace()
            return found

        trials.adopt(found := parallel.from_leader(held))
        for layer, trial in found.items():
            say(f"Routing on {layer}: {trials.Trial(**trial)}.")
        details = {**self.description.details, "kernel_trials": found}
        self.description = dataclasses.replace(self.description, details=details)

    def _remove_result(self) -> None:
        """Removes the result of a shorter run, which would mark this one as finished."""
        with writing(self.directory.path):
            (self.directory.path / "result.json").unlink(missing_ok=True)

    def _resume(self, step: int, stored: Mapping[str, Any]) -> Restart | None:
        """Says where the run goes on, and returns where its rate last had to rise again."""
        say(f"Resuming from step {step:,}.")
        planned, total = stored["total_steps"], self.engine.total_steps
        restart = Restart(**stored["restart"]) if "restart" in stored else None
        if total == planned:
            return restart
        before = float(self.config.learning_rates(planned, restart)(step))
        after = float(self.config.learning_rates(total, restart)(step))
        effect = "The learning rate at each step stays as it was."
        if after > before:
            restart = Restart(step, before)
            effect = (
                f"The learning rate warms up again from {before:.2g}, and the checkpoint of step "
                f"{step:,} is kept."
            )
        elif self.config.schedule == "cosine":
            effect = "The cosine schedule now spans the new length."
        say(f"The run's length changes from {planned:,} to {total:,} steps. {effect}")
        return restart

    @functools.cached_property
    def _test_identity(self) -> dict[str, Any]:
        if self.task.test is None:
            return {}
        examples = as_examples(self.task.test)
        found = {"examples": count_of(examples), "fingerprint": fingerprint(examples)}
        return {self.task.prefix + name: x for name, x in found.items()}


def _devices() -> str:
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    if jax.process_count() > 1:
        devices += f", in {counted(jax.process_count(), 'process', 'processes')}"
    if kernels := native.status().instruction_set:
        devices += f", with native kernels for {kernels}"
    return devices
