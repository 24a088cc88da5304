"""Several devices and hosts. This is the only file that knows of `pmap`."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from flax import jax_utils
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from capsjax.errors import CapsjaxError

AXIS = "devices"
T = TypeVar("T")


@contextlib.contextmanager
def _without_cache() -> Iterator[None]:
    """Keeps what is compiled meanwhile out of JAX's persistent cache.

    Only one host writes that cache. A GPU host that found a step there would not compile it, and
    the others would wait for its share of the autotuning. On a CPU, collectives that were loaded
    from it may hang across hosts, and may corrupt memory across one host's devices.
    """
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    _use_cache(False)
    try:
        yield
    finally:
        _use_cache(was_enabled)


def _use_cache(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    # JAX reads that option only once after each reset, which it would log at every step.
    logger = logging.getLogger(reset_cache.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    reset_cache()
    logger.disabled = was_disabled


class _Uncached:
    """A function, or its lowering, that is compiled without the cache."""

    def __init__(self, stage: Any) -> None:
        self._stage = stage

    @_without_cache()
    def __call__(self, *arguments: Any) -> Any:
        return self._stage(*arguments)

    @_without_cache()
    def lower(self, *arguments: Any) -> "_Uncached":
        return _Uncached(self._stage.lower(*arguments))

    @_without_cache()
    def compile(self) -> Any:
        return self._stage.compile()


_broadcast = _Uncached(multihost_utils.broadcast_one_to_all)
_gather = _Uncached(multihost_utils.process_allgather)


def on_every_device(function: Callable[..., Any], *, donate_first: bool = False) -> Any:
    """Compiles `function` for arguments whose first axis runs over this host's devices."""
    mapped = jax.pmap(function, AXIS, donate_argnums=(0,) if donate_first else ())
    has_several_cpus = jax.default_backend() == "cpu" and jax.device_count() > 1
    return _Uncached(mapped) if jax.process_count() > 1 or has_several_cpus else mapped


def replicate(tree: T) -> T:
    """A copy of host arrays on each of this host's devices."""
    return jax_utils.replicate(tree, jax.local_devices(), AXIS)


def to_host(tree: T) -> T:
    """One device's copy of arrays that all devices share. It waits for them to be computed."""
    # A copy, because on a CPU NumPy would otherwise see a buffer that the next step reuses.
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def local_positions(batch_size: int) -> np.ndarray:
    """The places in a global batch that this host's devices take, `[devices, share]`."""
    positions = np.arange(batch_size, dtype=np.int32)
    return positions.reshape(jax.process_count(), jax.local_device_count(), -1)[jax.process_index()]


def is_leader() -> bool:
    """Whether this is the one process that reads and writes the run directory."""
    return jax.process_index() == 0


def from_leader(function: Callable[[], T]) -> T:
    """Calls `function` on the leader, and returns its result, which must be JSON, in all processes.

    If it fails, all processes raise an error.
    """
    if jax.process_count() == 1:
        return function()
    message, failure = b"", None
    if is_leader():
        try:
            message = json.dumps({"value": function()}).encode()
        except (CapsjaxError, OSError) as error:
            message = json.dumps({"error": str(error)}).encode()
        except Exception as error:  # the others would wait for ever for the broadcast
            message, failure = json.dumps({"error": f"Process 0 raised {error!r}."}).encode(), error
    # Sizes are rounded up, because each new one is compiled.
    size = int(_broadcast(np.int32(4096 * (len(message) // 4096 + 1))))
    padded = np.frombuffer(message.ljust(size), np.uint8)
    outcome = json.loads(_broadcast(padded).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise failure or CapsjaxError(outcome["error"])
    return outcome["value"]


def arrays_from_leader(function: Callable[[], T], shapes: T) -> T:
    """Like `from_leader`, for a pytree of arrays with these shapes."""
    if jax.process_count() == 1:
        return function()
    made: list[T] = []
    from_leader(lambda: made.append(function()))
    arrays = made[0] if made else jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return _broadcast(arrays)


def gathered(number: int) -> list[int]:
    """Each process's `number`, in the order of the processes."""
    if jax.process_count() == 1:
        return [number]
    return _gather(np.int32(number)).ravel().tolist()
