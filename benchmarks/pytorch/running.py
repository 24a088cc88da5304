"""Trains and runs a twin as a good PyTorch program would, with fused Adam."""

import functools
import itertools
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
        self, data: Mapping[str, np.ndarray], batch_size: int, steps: int
    ) -> Callable[[], None]:
        """A function that takes `steps` steps, with shifted input and one line of log."""
        optimizer = torch.optim.Adam(self._twin.train().parameters(), lr=1e-3, fused=True)
        padded = functional.pad(tensor(data["image"]), (0, 0, 2, 2, 2, 2))
        labels = tensor(data["label"]).long()
        pixels = torch.arange(data["image"].shape[1], device=DEVICE)
        order = torch.randperm(len(labels), device=DEVICE)
        batches = itertools.cycle(order[: len(order) - len(order) % batch_size].split(batch_size))
        log = tempfile.TemporaryFile("w")  # noqa: SIM115  (it lives as long as the function)

        def shifted(chosen: Tensor, offsets: Tensor) -> Tensor:
            rows, columns = offsets + pixels
            return padded[chosen[:, None, None], rows[:, :, None], columns[:, None, :]] / 255

        def run() -> None:
            for chosen in itertools.islice(batches, steps):
                images = functools.partial(shifted, chosen)
                with self._autocast():
                    loss = self._loss(*self._twin.training_arguments(images, labels[chosen]))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            print(json.dumps({"loss": loss.item()}), file=log, flush=True)

        return run

    def predictor(self, images: np.ndarray) -> Callable[[], np.ndarray]:
        """A function that gives the outputs for uint8 `images`, from host to host."""
        self._twin.eval()

        def run() -> np.ndarray:
            with torch.inference_mode(), self._autocast():
                return self._forward(tensor(images) / 255).float().cpu().numpy()

        return run


def forget_compilations() -> None:
    """`torch.compile` falls back to eager in silence once a function has had too many shapes."""
    torch.compiler.reset()


def temporary_bytes(run: Callable[[], Any]) -> int:
    """The most that PyTorch allocates during `run`, beyond what it held before."""
    run()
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
