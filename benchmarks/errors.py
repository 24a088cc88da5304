"""The rounding error of each path in float32, against the same equations in float64."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.timing import print_heading, print_row
from capsjax import compute_votes, dynamic_routing, em_routing, fused_dynamic_routing
from capsjax.convolution import convolve
from capsjax.routing import compute_matrix_votes
from capsjax.routing.implicit import votes_of

Path = Callable[[jax.Array, jax.Array], jax.Array]


def print_errors() -> None:
    """As ratios of norms. That of the gradients is the larger of the inputs' and the weights'."""
    print_heading("Relative error in float32", "Operation", "Path", "Values", "Gradients")
    random = np.random.default_rng(0)
    normal: Any = functools.partial(random.standard_normal, dtype=np.float32)
    _compare(
        "The primary convolution",
        (np.maximum(normal((32, 20, 20, 256)), 0), normal((9, 9, 256, 256))),
        {
            f"`{method}`": functools.partial(convolve, stride=2, method=method)
            for method in ("auto", "exact")
        },
    )
    _compare(
        "Dynamic routing",
        (normal((32, 1152, 8)) / 4, normal((1152, 10, 8, 16)) / 10),
        {
            "fused": lambda *x: fused_dynamic_routing(*x).poses,
            "stored votes": lambda *x: dynamic_routing(compute_votes(*x)).poses,
        },
    )
    route = functools.partial(
        em_routing, inverse_temperature=0.01, variance_floor=0.01, normalize_mass=False
    )
    _compare(
        "EM routing",
        (normal((32, 72, 16)), normal((72, 8, 4, 4)) / 2),
        {
            "in the layers": lambda *x: route(votes_of(*x, matrix=True)).poses,
            "stored votes": lambda *x: route(compute_matrix_votes(*x)).poses,
        },
    )


def _compare(operation: str, arrays: tuple[np.ndarray, ...], paths: dict[str, Path]) -> None:
    """The last of `paths` is the plain one."""
    with jax.enable_x64():
        truth = _both_ways([*paths.values()][-1], *(array.astype(float) for array in arrays))
    for name, path in paths.items():
        pairs = zip(_both_ways(path, *arrays), truth, strict=True)
        values, *gradients = (np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs)
        print_row(operation, name, f"{values:.0e}", f"{max(gradients):.0e}")


def _both_ways(path: Path, *arrays: np.ndarray) -> list[np.ndarray]:
    def run(*arrays: jax.Array) -> Any:
        outputs, backward = jax.vjp(path, *arrays)
        cotangent = np.random.default_rng(1).standard_normal(outputs.shape, np.float32)
        return outputs, *backward(cotangent.astype(outputs.dtype))

    return [np.asarray(array, float) for array in jax.jit(run)(*arrays)]
