"""Every model against its twin in PyTorch: a training step, and inference."""

import dataclasses
import functools
import importlib.util
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import jax

from benchmarks.subjects import Subject, subject
from benchmarks.timing import (
    Contender,
    Timing,
    check_same,
    compiled,
    print_heading,
    print_row,
    race,
)
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import RunDirectory
from capsjax.training.engine import Engine
from capsjax.training.loop import Loop
from capsjax.training.signals import StopRequest

_NEVER = 10**9
_COLUMNS = ("Model", "Batch", "capsjax, ms", "PyTorch eager, ms", "PyTorch compiled, ms")
_COLUMNS_AFTER = ("Speed-up", "capsjax, temporary MB", "PyTorch, temporary MB")


@dataclasses.dataclass(frozen=True)
class Races:
    """Each table has a row for each of `models`. The speed-up is over the faster PyTorch."""

    models: Sequence[str]
    dtype: str
    rounds: int
    torch_modes: Sequence[str]

    def training(self) -> None:
        """The real training loop, with its input and its logging."""
        print_heading(f"A training step, {self.dtype}", *_COLUMNS, *_COLUMNS_AFTER)
        for name in self.models:
            racer = subject(name, self.dtype)
            with tempfile.TemporaryDirectory() as workdir:
                self._race_training(name, racer, RunDirectory(workdir))

    def inference(self) -> None:
        """From uint8 images on the host to class capsules, or else scores, on the host."""
        print_heading(f"Inference, {self.dtype}", *_COLUMNS, *_COLUMNS_AFTER)
        for name in self.models:
            racer = subject(name, self.dtype)
            for size in (128, 1) if racer.run else ():
                self._race_inference(name, racer, size)

    def _race_training(self, name: str, racer: Subject, directory: RunDirectory) -> None:
        # A CPU logs every step, which counts against capsjax. A GPU could not be timed so.
        steps, size = 1 if jax.default_backend() == "cpu" else 50, racer.config.batch_size
        config = racer.config.override(steps=_NEVER, checkpoint_every=_NEVER, log_every=steps)
        task = dataclasses.replace(racer.task, diagnose=None)
        engine = Engine(task, config)
        engine.start(engine.initial_state())
        memory = engine.run.lower(*engine.arguments(steps)).compile().memory_analysis()
        loop = Loop(task, config, engine, directory, Progress(), lambda *_: {}, lambda: None)
        advance = functools.partial(loop.advance, StopRequest())
        ours = functools.cache(
            lambda: jax.jit(jax.value_and_grad(racer.loss))(racer.variables["params"])
        )

        def trainer(runner: Any) -> Callable[[], None]:
            loss, gradients = runner.loss_and_gradients(racer.arguments)
            check_same("PyTorch's loss", ours()[0], loss, self.dtype)
            # Rounding tips a few ReLUs and poolings the other way, which shows in the gradients.
            check_same("PyTorch's gradient", ours()[1], gradients, self.dtype, 2e-2)
            return runner.trainer(racer.data, size, steps)

        contender = Contender(advance, memory.temp_size_in_bytes, steps)
        self._print_race(name, size, contender, racer, trainer)

    def _race_inference(self, name: str, racer: Subject, size: int) -> None:
        run, images = racer.run, racer.data["image"][:size]
        assert run is not None
        _, scores, poses = run.predict(images)
        memory = compiled(lambda *x: run.classify(*x).scores, run.variables, images).temporary_bytes

        def predictor(runner: Any) -> Callable[[], Any]:
            predict, ours = runner.predictor(images), scores if poses is None else poses
            check_same("PyTorch's prediction", ours, predict(), self.dtype)
            return predict

        self._print_race(
            name, size, Contender(lambda: run.predict(images), memory), racer, predictor
        )

    def _print_race(
        self, name: str, size: int, ours: Contender, racer: Subject, make: Callable[[Any], Any]
    ) -> None:
        contenders = {"capsjax": ours}
        if self.torch_modes and importlib.util.find_spec("torch"):
            from benchmarks.pytorch import models, running

            running.forget_compilations()
            for mode in self.torch_modes:
                twin = getattr(models, racer.twin)(racer.variables["params"])
                run = make(running.Runner(twin, self.dtype, compiled=mode == "compiled"))
                contenders[mode] = Contender(run, running.temporary_bytes(run), ours.count)
        timings = race(contenders, self.rounds)
        cells = [
            timings[x].summary if x in timings else "" for x in ("capsjax", "eager", "compiled")
        ]
        mine = timings.pop("capsjax")
        best: Timing | None = min(timings.values(), key=lambda x: x.median, default=None)
        ratio, megabytes = (best.over(mine), best.megabytes) if best else ("", "")
        print_row(name, size, *cells, ratio, mine.megabytes, megabytes)
