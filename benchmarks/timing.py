"""Times contenders in turn, so that a machine's changing speed touches all of them alike."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

_SHORTEST_TURN_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Contender:
    """`run` does the work `count` times and waits for it. `temporary_bytes` is what it needs."""

    run: Callable[[], Any]
    temporary_bytes: int | None = None
    count: int = 1


@dataclasses.dataclass(frozen=True)
class Timing:
    """The seconds that a contender took in each round."""

    seconds: Sequence[float]
    temporary_bytes: int | None = None

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def summary(self) -> str:
        """The median, and the lower and upper quartiles, in milliseconds."""
        low, high = map(milliseconds, np.percentile(self.seconds, [25, 75]))
        return f"{milliseconds(self.median)} ({low} to {high})"

    @property
    def megabytes(self) -> str:
        if self.temporary_bytes is None:
            return ""
        return f"{self.temporary_bytes / 1e6:,.{int(self.temporary_bytes < 1e7)}f}"

    def over(self, other: "Timing") -> str:
        """How many times as long this took as `other`."""
        return f"{self.median / other.median:.1f}×"


def compiled(function: Callable[..., Any], *arguments: Any) -> Contender:
    """A JAX function as a contender, with XLA's own count of its temporary memory."""
    arguments = jax.device_put(arguments)
    executable = jax.jit(function).lower(*arguments).compile()
    analysis: Any = executable.memory_analysis()
    return Contender(
        lambda: jax.block_until_ready(executable(*arguments)), analysis.temp_size_in_bytes
    )


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Timing]:
    """Warms each contender up, and then gives each one turn a round."""
    repeats = {}
    for name, contender in contenders.items():
        contender.run()
        repeats[name] = math.ceil(_SHORTEST_TURN_SECONDS / _turn(contender, 1) / contender.count)
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            seconds[name].append(_turn(contender, repeats[name]))
    return {name: Timing(seconds[name], each.temporary_bytes) for name, each in contenders.items()}


def _turn(contender: Contender, repeats: int) -> float:
    time.sleep(0.02)  # the last contender's idle threads spin for a moment
    started = time.perf_counter()
    for _ in range(repeats):
        contender.run()
    return (time.perf_counter() - started) / repeats / contender.count


def check_same(
    what: str, ours: Any, theirs: Any, dtype: str = "float32", tolerance: float = 1e-3
) -> None:
    """Refuses to time a baseline that computes something else. Each array is held to its norm."""
    if jax.default_backend() != "cpu":  # which rounds the factors of a product to 10 bits or fewer
        tolerance = max(5e-2, 10 * tolerance)
    if dtype == "bfloat16":
        tolerance = max(0.1, 25 * tolerance)
    for mine, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        mine, other = np.asarray(mine, float), np.asarray(other, float)
        error = np.linalg.norm(mine - other) / np.linalg.norm(other)
        if not error <= tolerance:
            raise AssertionError(f"{what} differs from capsjax by a relative {error:.1e}.")


def milliseconds(seconds: float) -> str:
    """Three digits or more."""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    """The title and the head of a Markdown table."""
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
