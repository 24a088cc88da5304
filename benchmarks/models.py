"""Every model against its twin: a training step in PyTorch, and inference in ONNX Runtime too."""

import dataclasses
import functools
import importlib.util
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from benchmarks.arithmetic import saved_by_winograd
from benchmarks.subjects import Subject, subject
from benchmarks.timing import Contender, Timing, check_same, print_heading, print_row, race
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import RunDirectory
from capsjax.training.engine import Engine
from capsjax.training.loop import Loop
from capsjax.training.signals import StopRequest

_NEVER = 10**9
_IN_TRAINING = ("capsjax", "PyTorch eager", "PyTorch compiled")
_IN_INFERENCE = ("capsjax", "PyTorch eager", "ONNX Runtime")
_subject = functools.cache(subject)


@dataclasses.dataclass(frozen=True)
class Races:
    """Each table has a row for each of `models`. The speed-up is over the fastest of the others.

    Attributes:
        peers: those of the tables' columns that race, if they are installed.
        product_rate: of a large matrix product on this machine, in operations a second.
    """

    models: Sequence[str]
    dtype: str
    rounds: int
    peers: Sequence[str]
    product_rate: float

    def training(self) -> None:
        """The real training loop, with its input and its logging."""
        floor = ("GFLOP, direct", "GFLOP, ours", "Share of the product rate")
        memory = ("capsjax, temporary MB", "PyTorch, temporary MB")
        print_heading(f"A training step, {self.dtype}", *_columns(_IN_TRAINING), *floor, *memory)
        for name in self.models:
            with tempfile.TemporaryDirectory() as workdir:
                self._race_training(name, _subject(name, self.dtype), RunDirectory(workdir))

    def inference(self) -> None:
        """`Run.predict`, from stored examples on the host to answers on the host."""
        print_heading(f"Inference, {self.dtype}", *_columns(_IN_INFERENCE))
        for name in self.models:
            racer = _subject(name, self.dtype)
            for size in (racer.inference_batch, 1) if racer.run else ():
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
        contenders = {"capsjax": Contender(advance, memory.temp_size_in_bytes, steps)}
        params, runners = racer.variables["params"], self._runners(racer, _IN_TRAINING)
        if not runners:
            timings = race(contenders, self.rounds)
            blank = ("", "", "", timings["capsjax"].megabytes, "")
            return print_row(name, size, *_cells(timings, _IN_TRAINING), *blank)

        from benchmarks.pytorch import running

        ours = jax.jit(jax.value_and_grad(racer.loss))(params)
        for peer, runner in runners.items():
            loss, gradients = runner.loss_and_gradients(racer.arguments)
            check_same("PyTorch's loss", ours[0], loss, self.dtype)
            # Rounding tips a few ReLUs the other way. PyTorch's own gradient of a 3-D U-Net is
            # then 3% from that in float64.
            check_same("PyTorch's gradient", ours[1], gradients, self.dtype, 5e-2)
            contenders[peer] = Contender(
                runner.trainer(racer.data, racer.shift, size, steps), None, steps
            )
        timings, eager = race(contenders, self.rounds), contenders["PyTorch eager"].run
        direct = running.arithmetic(eager) / steps
        own = direct - 3 * saved_by_winograd(racer.loss, params)  # the gradients save as much each
        share = own / timings["capsjax"].median / self.product_rate
        floor = f"{direct / 1e9:,.1f}", f"{own / 1e9:,.1f}", f"{share:.0%}"
        theirs = Timing((), running.temporary_bytes(eager)).megabytes
        cells = _cells(timings, _IN_TRAINING)
        print_row(name, size, *cells, *floor, timings["capsjax"].megabytes, theirs)

    def _race_inference(self, name: str, racer: Subject, size: int) -> None:
        run, stored = racer.run, racer.data["image"][:size]
        assert run is not None
        outputs = run._with_familiarity(
            stored
        )  # what `predict` runs, with a dense model's scores too
        ours = outputs.get("poses", outputs["scores"])
        calls: dict[str, Callable[[], Any]] = {}
        for peer, runner in self._runners(racer, _IN_INFERENCE).items():
            calls[peer] = (runner.in_onnx_runtime if "ONNX" in peer else runner.predictor)(stored)
            check_same(f"The prediction of {peer}", ours, calls[peer](), self.dtype)
        calls["capsjax"] = lambda: run.predict(stored)
        timings = race({peer: Contender(call) for peer, call in calls.items()}, self.rounds)
        print_row(name, size, *_cells(timings, _IN_INFERENCE))

    def _runners(self, racer: Subject, columns: Sequence[str]) -> dict[str, Any]:
        peers = [peer for peer in columns if peer in self.peers]
        if not peers:
            return {}
        from benchmarks.pytorch import running

        running.forget_compilations()
        twin = functools.partial(running.twin_of, racer.twin, racer.variables["params"])
        return {x: running.Runner(twin(), self.dtype, compiled="compiled" in x) for x in peers}


def installed_peers(torch: bool, torch_compile: bool, dtype: str) -> list[str]:
    """ONNX Runtime gets its models from PyTorch, and races only on a CPU, in float32."""
    if not torch or not importlib.util.find_spec("torch"):
        return []
    suits = jax.default_backend() == "cpu" and dtype == "float32"
    has_onnx = suits and importlib.util.find_spec("onnxruntime") is not None
    return ["PyTorch eager", *["PyTorch compiled"] * torch_compile, *["ONNX Runtime"] * has_onnx]


def _columns(contenders: Sequence[str]) -> list[str]:
    return ["Model", "Batch", *(f"{name}, ms" for name in contenders), "Speed-up"]


def _cells(timings: Mapping[str, Timing], contenders: Sequence[str]) -> list[str]:
    others = [timings[name] for name in contenders[1:] if name in timings]
    ratio = min(others, key=lambda x: x.median).over(timings["capsjax"]) if others else ""
    return [*(timings[name].summary if name in timings else "" for name in contenders), ratio]
