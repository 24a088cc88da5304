"""Values and gradients on the device, against the equations in float64 NumPy on the host."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.convolution import convolve
from capsjax.errors import CapsjaxError
from capsjax.routing import compute_votes, dynamic_routing, fused_dynamic_routing, trials
from capsjax.routing.passes import Options
from capsjax.training import parallel

_DIRECTIONS = 4
_NUDGE = 1e-6
_TRIED = {
    "the paper's layer": trials.Layer((1152, 10, 8, 16)),
    "odd sizes with a prior and a leak": trials.Layer((37, 5, 3, 7), Options(2, True), True),
}


class _Operation(NamedTuple):
    name: str
    on_device: Callable[..., jax.Array]
    in_float64: Callable[..., np.ndarray]
    shapes: Sequence[tuple[int, ...]]
    deviations: Sequence[float]


class _Setting(NamedTuple):
    name: str
    dtype: str
    precision: str | None
    tolerance: float


def checks() -> Iterator[tuple[str, Callable[[], str]]]:
    """A name and a check for each operation, in each precision that training can use."""
    routing = (_route, [(16, 288, 8), (288, 10, 8, 16)], (0.3, 0.3))
    operations = [
        _Operation("Routing", lambda *x: dynamic_routing(compute_votes(*x)).poses, *routing),
        _Operation("Fused routing", lambda *x: fused_dynamic_routing(*x).poses, *routing),
        _Operation(
            "Convolution",
            functools.partial(convolve, stride=2),
            _convolve,
            [(16, 20, 20, 32), (9, 9, 32, 32)],
            (1, 0.02),
        ),
    ]
    settings = [
        _Setting("float32", "float32", "highest", 1e-4),
        _Setting("bfloat16", "bfloat16", None, 5e-2),
    ]
    if jax.default_backend() != "cpu":  # which rounds the factors of a product unless told not to
        settings.insert(1, _Setting("float32 at the default precision", "float32", None, 5e-2))
    for operation in operations:
        for setting in settings:
            yield f"{operation.name}, {setting.name}", functools.partial(_check, operation, setting)


def kernel_trials() -> Iterator[tuple[str, Callable[[], str]]]:
    """On an accelerator, a name and a check for its kernel on each of a few layers."""

    def check(layer: trials.Layer) -> str:
        trial = trials.Trial(*parallel.from_leader(lambda: trials.trial_of(layer, 128)))
        if not trial.agrees:
            raise CapsjaxError(str(trial))
        return str(trial)

    for name, layer in _TRIED.items() if trials.is_needed() else ():
        yield f"Routing kernel, {name}", functools.partial(check, layer)


def _check(operation: _Operation, setting: _Setting) -> str:
    random = np.random.default_rng(0)

    def draw(shape: tuple[int, ...], deviation: float) -> np.ndarray:
        return random.normal(0, deviation, shape).astype(jnp.dtype(setting.dtype))

    arrays = list(map(draw, operation.shapes, operation.deviations))
    wide = [array.astype(float) for array in arrays]
    expected = operation.in_float64(*wide)
    cotangent = draw(expected.shape, 1)

    @jax.jit
    def both_ways(arrays: list[jax.Array], cotangent: jax.Array) -> tuple[jax.Array, ...]:
        outputs, backward = jax.vjp(operation.on_device, *arrays)
        return outputs, *backward(cotangent)

    with jax.default_matmul_precision(setting.precision):
        outputs, *gradients = (np.asarray(x, float) for x in both_ways(arrays, cotangent))

    def loss(index: int, array: np.ndarray) -> float:
        changed = [*wide[:index], array, *wide[index + 1 :]]
        return np.vdot(operation.in_float64(*changed), cotangent.astype(float))

    value_error = np.linalg.norm(outputs - expected) / np.linalg.norm(expected)
    gradient_error = np.max(
        [
            _gradient_error(functools.partial(loss, index), wide[index], gradient, random)
            for index, gradient in enumerate(gradients)
        ]
    )
    errors = f"relative error {value_error:.0e} in values, {gradient_error:.0e} in gradients"
    if not (value_error <= setting.tolerance and gradient_error <= setting.tolerance):
        raise CapsjaxError(f"{errors}; the limit is {setting.tolerance:.0e}")
    return errors


def _gradient_error(
    loss: Callable[[np.ndarray], float],
    point: np.ndarray,
    gradient: np.ndarray,
    random: np.random.Generator,
) -> float:
    """By central differences. Along a random direction, an error shows as about its own norm."""
    misses = []
    for direction in random.standard_normal((_DIRECTIONS, *point.shape)):
        slope = (loss(point + _NUDGE * direction) - loss(point - _NUDGE * direction)) / (2 * _NUDGE)
        misses.append(np.vdot(gradient, direction) - slope)
    return np.sqrt(np.mean(np.square(misses))) / max(np.linalg.norm(gradient), 1e-30)


def _route(poses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    votes = np.einsum("bid,ijde->bije", poses, weights, optimize=True)
    logits = np.zeros(votes.shape[:-1])
    for _ in range(3):
        couplings = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
        totals = np.einsum("bij,bije->bje", couplings, votes)
        norms = np.linalg.norm(totals, axis=-1, keepdims=True)
        outputs = totals * norms / (1 + norms**2)
        logits += np.einsum("bije,bje->bij", votes, outputs)
    return outputs


def _convolve(images: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(images, kernel.shape[:2], (1, 2))
    return np.tensordot(windows[:, ::2, ::2], kernel, ((3, 4, 5), (2, 0, 1)))
