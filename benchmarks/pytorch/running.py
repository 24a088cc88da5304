"""Trains and runs a twin as a good PyTorch program would, with fused Adam."""

import functools
import importlib
import itertools
import json
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.pytorch.twin import DEVICE, Twin, tensor


class Runner:
    """A twin, eager or compiled, in float32 or under autocast."""

    def __init__(self, twin: Twin, dtype: str, *, compiled: bool) -> None:
        self._twin = twin
        self._autocast = functools.partial(
            torch.autocast, DEVICE.type, torch.bfloat16, dtype == "bfloat16"
        )
        prepare = functools.partial(
            torch.compile, dynamic=False, options=twin.compiler_options, disable=not compiled
        )
        self._loss, self._forward = prepare(twin.loss), prepare(twin.forward)

    def loss_and_gradients(self, arguments: Sequence[np.ndarray]) -> tuple[float, dict[str, Any]]:
        """In training, but without dropout, whose draws cannot be matched."""
        tensors = [x if x.is_floating_point() else x.long() for x in map(tensor, arguments)]
        self._twin.train().zero_grad()
        self._twin.dropout = 0.0
        with self._autocast():
            loss = self._loss(*tensors)
        del self._twin.dropout
        loss.backward()
        return loss.item(), self._twin.gradients()

    def trainer(
        self, data: Mapping[str, np.ndarray], shift: int, batch_size: int, steps: int
    ) -> Callable[[], None]:
        """A function that takes `steps` steps, with any shift of the input and one line of log."""
        optimizer = torch.optim.Adam(self._twin.train().parameters(), lr=1e-3, fused=True)
        stored, labels = tensor(data["image"]), tensor(data["label"])
        stored = functional.pad(stored, (0, 0, *[shift] * 4)) if shift else stored
        pixels = torch.arange(data["image"].shape[1], device=DEVICE)
        order = torch.randperm(len(labels), device=DEVICE)
        batches = itertools.cycle(order[: len(order) - len(order) % batch_size].split(batch_size))
        log = tempfile.TemporaryFile("w")  # noqa: SIM115  (it lives as long as the function)

        def shifted(chosen: Tensor, offsets: Tensor) -> Tensor:
            if not shift:
                return self._twin.prepared(stored[chosen])
            rows, columns = offsets + pixels
            return stored[chosen[:, None, None], rows[:, :, None], columns[:, None, :]] / 255

        def run() -> None:
            for chosen in itertools.islice(batches, steps):
                images, targets = functools.partial(shifted, chosen), labels[chosen].long()
                with self._autocast():
                    loss = self._loss(*self._twin.training_arguments(images, targets))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            print(json.dumps({"loss": loss.item()}), file=log, flush=True)

        return run

    def predictor(self, images: np.ndarray) -> Callable[[], np.ndarray]:
        """A function that gives the outputs for stored `images`, from host to host."""
        self._twin.eval()

        def run() -> np.ndarray:
            with torch.inference_mode(), self._autocast():
                return self._forward(self._twin.prepared(tensor(images))).float().cpu().numpy()

        return run

    def in_onnx_runtime(self, stored: np.ndarray) -> Callable[[], np.ndarray]:
        """The `predictor`, exported for this size of batch, with all of ONNX Runtime's tuning."""
        import onnxruntime

        with warnings.catch_warnings(action="ignore"):
            whole = _FromStored(self._twin).eval()
            program: Any = torch.onnx.export(whole, (tensor(stored),), verbose=False)
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
        feed = {session.get_inputs()[0].name: stored}
        return lambda: session.run(None, feed)[0]


class _FromStored(torch.nn.Module):
    def __init__(self, twin: Twin) -> None:
        super().__init__()
        self.twin = twin

    def forward(self, stored: Tensor) -> Tensor:
        return self.twin(self.twin.prepared(stored))


def twin_of(name: str, params: Mapping[str, Any]) -> Twin:
    """An instance of the class `module.Name` of this package."""
    module, kind = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), kind)(params)


def arithmetic(run: Callable[[], Any]) -> int:
    """The additions and multiplications of `run`'s products and direct convolutions."""
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


def forget_compilations() -> None:
    """`torch.compile` falls back to eager in silence once a function has had too many shapes."""
    torch.compiler.reset()


def temporary_bytes(run: Callable[[], Any]) -> int:
    """The most that PyTorch allocates during `run`, beyond what it held before."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        run()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(x.nbytes() for x in events if x.name() == "[memory]"))
