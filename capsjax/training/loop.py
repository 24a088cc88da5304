"""The training loop: dispatches steps, and pauses to log, validate and save."""

import collections
import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

from capsjax.console import say, warn
from capsjax.errors import CapsjaxError
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import RunDirectory
from capsjax.storage.files import is_remote
from capsjax.storage.logs import Record
from capsjax.training import parallel, profiling, saving
from capsjax.training.callbacks import Callbacks
from capsjax.training.config import TrainingConfig
from capsjax.training.display import Display
from capsjax.training.engine import Engine
from capsjax.training.evaluation import figures_of
from capsjax.training.recording import Recorder, Uploader
from capsjax.training.signals import Interrupted, StopRequest
from capsjax.training.step import State
from capsjax.training.task import Task

_DIAGNOSED_STEPS = 100
_PROFILED_STEPS = 5
# Sent to the other hosts in place of a signal's number, to stop them too.
_CALLBACK_FAILED = 1000


@dataclasses.dataclass
class Loop:
    """Trains from the engine's step to the end. Every process of a cluster runs it in step.

    Attributes:
        progress: where the run stood at its latest checkpoint.
        evaluate: measures variables on examples.
        check_lock: raises if another run has taken the directory.
        callbacks: get the records that are logged.
    """

    task: Task
    config: TrainingConfig
    engine: Engine
    directory: RunDirectory
    progress: Progress
    evaluate: Callable[..., Any]
    check_lock: Callable[[], None]
    callbacks: Callbacks = dataclasses.field(default_factory=Callbacks)

    def __post_init__(self) -> None:
        parallel.from_leader(self._start_recording)
        self._recent: collections.deque[Record] = collections.deque(maxlen=_DIAGNOSED_STEPS)
        self._timings: list[float] = []
        self._seconds = self.progress.training_seconds
        self._diagnose = self.task.diagnose

    def _start_recording(self) -> None:
        kind = Uploader if is_remote(self.directory.path) else Recorder
        self._recorder = kind(self.directory, self.progress, self.engine.step, self.check_lock)

    def run(self, stop: StopRequest) -> Progress:
        """Returns the last checkpoint's progress, or raises `Interrupted` after saving one."""
        try:
            self._train(stop)
            self._wait_for_checkpoints()
        except Exception:
            # The other hosts may be gone, so the leader finishes its uploads alone.
            if parallel.is_leader():
                with contextlib.suppress(Exception):
                    self._recorder.wait()
            raise
        finally:
            if parallel.is_leader():
                self._recorder.close()
        parallel.from_leader(lambda: self.callbacks.raise_any_error(self.progress.step))
        # Asked afresh, as a signal may have come during the last step or its checkpoint.
        if signal := max(parallel.gathered(stop.number)):
            raise Interrupted(signal, self.engine.step)
        return self.progress

    def _train(self, stop: StopRequest) -> None:
        """Trains until the last step, or until any host asks to stop."""
        engine, first_step = self.engine, self.engine.step
        profile_due = self.config.profile and parallel.is_leader()
        display = Display(self.task, engine.step, engine.total_steps)
        with display, contextlib.ExitStack() as trace:
            traced_from = math.inf
            while engine.step < engine.total_steps and not self.progress.stopped_early:
                # The first steps are slow, so the trace leaves them out if it can.
                if profile_due and (
                    engine.step > first_step or engine.total_steps <= self._pause()
                ):
                    trace.enter_context(profiling.traced(self.directory))
                    profile_due, traced_from = False, engine.step
                signal = self.advance(stop)
                display.show(engine.step, self._recent[-1], statistics.median(self._timings[-25:]))
                if engine.step >= traced_from + _PROFILED_STEPS:
                    trace.close()
                if signal:
                    return

    def _wait_for_checkpoints(self) -> None:
        """All hosts wait, as the job ends for all once any of them exits."""
        parallel.from_leader(lambda: self._recorder.wait())

    def advance(self, stop: StopRequest) -> int:
        """Trains up to the next pause, and there logs, validates and saves as they are due.

        Returns:
            The signal with which any host asked to stop, or 0.
        """
        first_step, started = self.engine.step, time.perf_counter()
        records, signal = self._train_until(self._pause(), stop)
        seconds = time.perf_counter() - started
        self._seconds += seconds
        self._timings.append(seconds / (self.engine.step - first_step))

        step, last = self.engine.step, self.engine.total_steps
        lines = [x for x in records if x["step"] % self.config.log_every == 0 or x["step"] == last]
        self._watch(records)
        if step % self.config.checkpoint_every == 0 or step == last:
            self._checkpoint(lines, validate=self.task.validation is not None)
        elif signal:
            self._checkpoint(lines, validate=False)
        elif parallel.is_leader():
            self._log(lines)
        return signal

    def _pause(self) -> int:
        """The next step at which the host looks at the results."""
        step, size = self.engine.step, self.engine.steps_per_dispatch
        # Waiting costs a CPU nothing, and there a signal would otherwise wait for minutes.
        if size == 1 and jax.default_backend() == "cpu":
            return step + 1
        intervals = (size * math.ceil(self.config.log_every / size), self.config.checkpoint_every)
        return min(self.engine.total_steps, *(step - step % each + each for each in intervals))

    def _train_until(self, pause: int, stop: StopRequest) -> tuple[list[Record], int]:
        engine, first_step = self.engine, self.engine.step
        dispatched = []
        failure = _CALLBACK_FAILED if self.callbacks.has_failed else 0
        while engine.step < pause:
            # The split depends on the step alone, so a resumed run repeats it exactly.
            size = engine.steps_per_dispatch
            count = size if engine.step + size <= pause else 1
            dispatched.append(engine.advance(count, stop.number or failure))
        records: list[Record] = []
        for metrics, _ in (fetched := parallel.to_host(dispatched)):
            for row in zip(*(values.tolist() for values in metrics.values()), strict=True):
                step = first_step + len(records) + 1
                records.append({"step": step, **dict(zip(metrics, row, strict=True))})
        return records, int(fetched[-1][1])

    def _watch(self, records: list[Record]) -> None:
        """Raises if the loss has diverged, and shows the task's warning if it has one."""
        for record in records:
            if not math.isfinite(record["loss"]):
                raise self._diverged(f"The loss became {record['loss']} at step {record['step']}")
        self._recent.extend(records)
        enough = (
            len(self._recent) == _DIAGNOSED_STEPS or self.engine.step == self.engine.total_steps
        )
        if self._diagnose and enough and (warning := self._diagnose(list(self._recent))):
            warn(warning)
            self._diagnose = None

    def _diverged(self, what: str) -> CapsjaxError:
        self._wait_for_checkpoints()
        saved = self.progress.step
        kept = f"the checkpoint of step {saved} is intact" if saved else "nothing was saved"
        return CapsjaxError(
            f"{what}, so training has stopped; {kept}.\n"
            "Lower --learning_rate, raise --warmup_steps, or look for NaN in the data."
        )

    def _checkpoint(self, lines: list[Record], *, validate: bool) -> None:
        state, step = self.engine.state(), self.engine.step
        if not saving.is_finite(state):
            raise self._diverged(f"The parameters became NaN or infinite by step {step}")
        progress = dataclasses.replace(
            self.progress,
            step=step,
            seconds_per_step=statistics.median(self._timings[1:] or self._timings),
            training_seconds=self._seconds,
            step_bytes=self.engine.step_bytes,
        )
        if validate:
            results = figures_of(self.task, self.evaluate(state.evaluated, self.task.validation))
            progress = self._judged(progress, results)
            if not lines or lines[-1]["step"] != step:
                lines.append({"step": step})
            lines[-1] = lines[-1] | {f"validation_{name}": x for name, x in results.items()}
        parallel.from_leader(lambda: self._save(progress, state, lines))
        self.progress = progress

    def _judged(self, progress: Progress, results: dict[str, float]) -> Progress:
        """`progress` after a validation: is this the best checkpoint, and is it time to stop?"""
        name, config = self.task.selected_by, self.config
        if name not in results:
            raise ValueError(
                f"The task is selected by '{name}', but measures only {list(results)}."
            )
        score, sign = results[name], 1 if self.task.higher_is_better else -1
        if not math.isfinite(score):
            raise self._diverged(f"The validation {name} became {score} at step {progress.step}")
        gain = math.inf if progress.best_score is None else sign * (score - progress.best_score)
        if gain >= 0:  # of two equals, the one trained for longer
            progress = dataclasses.replace(progress, best_step=progress.step, best_score=score)
        stale = 0 if gain > 0 else progress.validations_since_best + 1
        say(f"Validation {name} {score:.4f} at step {progress.step:,}{'' if stale else ' (best)'}")
        reached = config.stop_at is not None and sign * (score - config.stop_at) >= 0
        is_late = progress.step >= config.first_step_to_give_up(self.engine.total_steps)
        given_up = is_late and stale >= (config.patience or math.inf)
        early = (reached or given_up) and progress.step < self.engine.total_steps
        if early:
            reason = f"it has reached {config.stop_at}" if reached else "it has stopped improving"
            say(f"Stopping early, as {reason}.")
        return dataclasses.replace(progress, validations_since_best=stale, stopped_early=early)

    def _log(self, lines: list[Record]) -> None:
        self._recorder.log(lines)
        self.callbacks.send(lines)

    def _save(self, progress: Progress, state: State, lines: list[Record]) -> None:
        self._log(lines)  # first, so that a kill can repeat a record but never lose one
        self._recorder.save(progress, state)
