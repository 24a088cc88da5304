"""Lets runs that differ only in some numbers, such as their data's mean, share compiled code."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Program:
    """A function whose `numbers` are arguments of the compiled code, and not constants in it.

    Attributes:
        signature: equal for two programs only if their functions are alike. None if unknown.
        function: takes the numbers, and then the program's own arguments.
        numbers: a pytree of arrays.
    """

    signature: tuple | None
    function: Callable[..., Any] = dataclasses.field(compare=False)
    numbers: Any = dataclasses.field(default=(), compare=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Program":
        """Any other function may read what has changed since, so it is always compiled anew."""
        if isinstance(function, cls):
            return function
        return cls(None, lambda _, *arguments: function(*arguments))

    def __call__(self, *arguments: Any) -> Any:
        return self.function(self.numbers, *arguments)


def shared(make: Callable[..., T], *arguments: Any) -> T:
    """`make(*arguments)`, or what it gave of late for equal ones, unless a program is unknown."""
    is_known = all(x.signature is not None for x in arguments if isinstance(x, Program))
    return (_remembered if is_known else _remembered.__wrapped__)(make, *arguments)


@functools.lru_cache(maxsize=64)
def _remembered(make: Callable[..., Any], *arguments: Any) -> Any:
    return make(*arguments)


def jitted(program: Program) -> Callable[..., Any]:
    """The program, compiled, with its own numbers."""
    return functools.partial(shared(_jit, program), program.numbers)


def _jit(program: Program) -> Any:
    return jax.jit(program.function)
