"""Checks of what a job needs beyond arithmetic. On a cluster every process must call each."""

import statistics
import time
import uuid

import jax
import numpy as np
from jax import lax

from capsjax.config import Config
from capsjax.console import counted
from capsjax.data import load_dataset
from capsjax.errors import CapsjaxError
from capsjax.recipe import ClassifierConfig
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import Description, RunDirectory
from capsjax.storage.files import as_path
from capsjax.studies.classifier import build_classifier
from capsjax.training import parallel
from capsjax.training.engine import Engine
from capsjax.training.holding import holding

_SUMMED_NUMBERS = 2**20
_TIMED_DISPATCHES = 5


def collective() -> str:
    """Sums over all devices an array that is different on each."""
    count = jax.device_count()
    pattern = np.arange(_SUMMED_NUMBERS, dtype=np.int32) % 251
    shares = (1 + parallel.local_positions(count)) * pattern
    add = parallel.on_every_device(lambda share: lax.psum(share, parallel.AXIS))
    totals = [np.asarray(shard.data).ravel() for shard in add(shares).addressable_shards]
    if not all(np.array_equal(total, count * (count + 1) // 2 * pattern) for total in totals):
        raise CapsjaxError("the sum over the devices is wrong")
    processes = counted(jax.process_count(), "process", "processes")
    devices = f"{counted(count, 'device')} in {processes}"
    return f"an exact sum of {pattern.nbytes / 1e6:.0f} MB over {devices}"


def checkpoint(workdir: str) -> str:
    """Takes a new folder in `workdir` as a run would, saves and loads there, and removes it."""
    name = parallel.from_leader(lambda: f"capsjax-doctor-{uuid.uuid4().hex[:8]}")
    directory = RunDirectory(as_path(workdir) / name)
    weights = np.random.default_rng(0).standard_normal(2**20, np.float32)

    def round_trip() -> np.ndarray:
        directory.checkpoints.save(Progress(step=1), {"variables": {"weights": weights}})
        if directory.checkpoints.latest() != Progress(step=1):
            raise CapsjaxError(f"the checkpoint that was saved in {workdir} is not found there")
        return directory.checkpoints.load(1, ["variables"])["variables"]["weights"]

    try:
        with holding(directory, Description("doctor", Config())):
            loaded = parallel.arrays_from_leader(round_trip, weights)
    finally:
        if parallel.is_leader() and directory.path.exists():
            directory.path.rmtree()
    if not np.array_equal(loaded, weights):
        raise CapsjaxError(f"the checkpoint came back changed from {workdir}")
    return f"{weights.nbytes / 1e6:.0f} MB saved in {directory.path.parent}, and loaded unchanged"


def training_step(config: ClassifierConfig) -> str:
    """Trains for a few steps on all devices, and times them."""
    batch_size = config.training.batch_size + -config.training.batch_size % jax.device_count()
    config = config.override(
        dataset="mnist_sample", batch_size=batch_size, steps=1000, warmup_steps=30
    )
    dataset = load_dataset(config.data)
    engine = Engine(build_classifier(config, dataset).task(dataset), config.training)
    engine.start(engine.initial_state())
    losses, seconds = [], []
    for _ in range(1 + _TIMED_DISPATCHES):
        started = time.perf_counter()
        metrics, _ = parallel.to_host(engine.advance(engine.steps_per_dispatch))
        seconds.append((time.perf_counter() - started) / engine.steps_per_dispatch)
        losses += metrics["loss"].tolist()
    change = f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps"
    if not losses[-1] < losses[0]:
        raise CapsjaxError(change)
    milliseconds = 1000 * statistics.median(seconds[1:])
    size = f"{batch_size} examples and {engine.parameters:,} parameters"
    return f"{milliseconds:,.1f} ms for {size}; {change}"
