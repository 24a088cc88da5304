"""An accelerator's kernel routes a layer only once it has beaten the JAX path on that very device.

The first use of each layer compares the two, for values and for time. The hosts of a job must all
choose alike, so there only `choosing` holds trials, and its caller hands the outcome to the others.
"""

import concurrent.futures
import contextlib
import functools
import importlib
import math
import timeit
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from capsjax.native.library import is_switched_off
from capsjax.routing.blocks import Blocks
from capsjax.routing.loop import Shaping, routing_loop
from capsjax.routing.passes import Operands, Options, Passes

KERNELS = {"gpu": "capsjax.routing.on_gpu:GpuPasses", "tpu": "capsjax.routing.on_tpu:TpuPasses"}
"""By JAX's back end. Importing Pallas takes time, and may fail."""
TOLERANCE = 1e-3
_FEWEST_EXAMPLES, _MOST_POSES = 128, 2**24

untried: Any = jax.make_user_context(None)
"""`with untried("gpu"):` takes that kernel without a trial, to compile for an absent device.
With "jax" it takes none."""


class Layer(NamedTuple):
    """All that a kernel's code depends on."""

    weights: tuple[int, ...]
    options: Options = Options()
    has_prior: bool = False
    dtype: str = "float32"

    def __str__(self) -> str:
        flags = {"leaky": self.options.leaky, "stop_gradient": self.options.stop_gradient}
        names = [name for name, x in (flags | {"prior": self.has_prior}).items() if x]
        sizes = f"weights {'×'.join(map(str, self.weights))}, {self.options.iterations} iterations"
        return ", ".join([jax.local_devices()[0].device_kind, sizes, self.dtype, *names])


class Trial(NamedTuple):
    """A comparison, forward and backward.

    Attributes:
        kernel_ms, jax_ms: the time of each.
        error: the largest relative difference in the outputs or a gradient.
        failure: why the kernel could not run, if so.
    """

    kernel_ms: float | None = None
    jax_ms: float | None = None
    error: float | None = None
    failure: str = ""

    @property
    def agrees(self) -> bool:
        return self.error is not None and self.error <= TOLERANCE

    @property
    def is_won(self) -> bool:
        return self.agrees and (self.kernel_ms or 0) < (self.jax_ms or 0)

    def __str__(self) -> str:
        if self.failure:
            return f"JAX routes, as the kernel cannot: {self.failure}"
        return (
            f"the kernel takes {self.kernel_ms:.3g} ms and JAX {self.jax_ms:.3g} ms, and they "
            f"differ by {self.error:.0e}, so {'the kernel' if self.is_won else 'JAX'} routes"
        )


_trials: dict[str, Trial] = {}
_used: list[dict[str, Any]] = []


def is_needed() -> bool:
    """Whether this process has a kernel to try."""
    return jax.default_backend() in KERNELS and not is_switched_off()


def chosen_kernel(layer: Layer, examples: int) -> type[Passes] | None:
    """The kernel to route with, if any."""
    if untried.value:
        return _kernel(untried.value) if untried.value in KERNELS else None
    if layer.options.precision or jax.default_matmul_precision.value:
        return None  # a kernel has a precision of its own
    if not is_needed() or (jax.process_count() > 1 and not _used and str(layer) not in _trials):
        return None
    return _kernel(jax.default_backend()) if trial_of(layer, examples).is_won else None


def trial_of(layer: Layer, examples: int) -> Trial:
    """The layer's trial on this kind of device, which is held if it has not been."""
    if (name := str(layer)) not in _trials:
        # A thread of its own is outside any trace or mesh that the caller is in.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            _trials[name] = thread.submit(_held, layer, examples).result()
    for used in _used:
        used[name] = _trials[name]._asdict()
    return _trials[name]


@contextlib.contextmanager
def choosing(earlier: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the `earlier` trials and those of the layers that are traced meanwhile, as JSON."""
    adopt(earlier)
    _used.append(dict(earlier))
    try:
        yield _used[-1]
    finally:
        _used.pop()


def adopt(trials: Mapping[str, Any]) -> None:
    """Follows these trials from now on. A cluster forgets any others, which some hosts lack."""
    before = dict(_trials)
    if jax.process_count() > 1:
        _trials.clear()
    _trials.update({name: Trial(**x) for name, x in trials.items()})
    if before != _trials:
        jax.clear_caches()


def _kernel(backend: str) -> Any:
    module, name = KERNELS[backend].split(":")
    return getattr(importlib.import_module(module), name)


def _held(layer: Layer, examples: int) -> Trial:
    inputs, outputs, depth, size = layer.weights
    examples = min(max(examples, _FEWEST_EXAMPLES), math.ceil(_MOST_POSES / inputs / depth))
    draw: Any = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    weights = draw(layer.weights) * np.float32(outputs / math.sqrt(inputs * depth * size))
    prior = draw((examples, inputs, outputs)) if layer.has_prior else None

    def measured(passes: type[Passes], precision: Any, dtype: str) -> tuple[list[Any], float]:
        loop = routing_loop(passes, layer.options._replace(precision=precision))

        def typed(given: Operands) -> Operands:
            return Operands(given.poses.astype(dtype), given.weights.astype(dtype), given.prior)

        @jax.jit
        def both_ways(operands: Operands, d_poses: jax.Array) -> Any:
            poses, backward = jax.vjp(lambda x: loop(typed(x), Shaping())[0], operands)
            return poses, backward(d_poses)

        results = jax.device_get(both_ways(*arrays))
        seconds = timeit.repeat(lambda: jax.block_until_ready(both_ways(*arrays)), number=1)
        return jax.tree.leaves(results), round(1000 * min(seconds), 3)

    try:
        if not (kernel := _kernel(jax.default_backend())).suits(layer.weights):
            return Trial(failure="the layer is too large for its tiles")
        operands = Operands(draw((examples, inputs, depth)), weights, prior)
        arrays = jax.device_put((operands, draw((examples, outputs, size))))
        results, kernel_ms = measured(kernel, None, "float32")
        exact, _ = measured(Blocks, "highest", "float32")
        _, jax_ms = measured(Blocks, None, layer.dtype)
    except ImportError:
        return Trial(failure=f"JAX {jax.__version__} lacks its back end. Install 'jax<0.12'")
    except Exception as error:  # compilers raise all kinds
        return Trial(failure=f"{type(error).__name__}: {error}".partition("\n")[0][:300])
    errors = [
        np.abs(x - y).max() / max(np.abs(y).max(), 1e-3)
        for x, y in zip(results, exact, strict=True)
    ]
    return Trial(kernel_ms, jax_ms, float(np.nan_to_num(np.max(errors), nan=1, posinf=1)))
