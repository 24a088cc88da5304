"""Does once, for a trained model, all of its work that does not depend on the examples.

That folds batch norm into the convolutions, and for a lone example takes their kernels to
Winograd's points.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core

from capsjax.convolution.dispatch import fixed_kernels
from capsjax.training.programs import Program, shared


class Hoisted:
    """`program(variables, examples)` as a compiled function of the examples alone."""

    def __init__(self, program: Program, variables: Any) -> None:
        self._program = program
        self._leaves, self._structure = jax.tree.flatten((program.numbers, variables))
        self._functions: dict[tuple, functools.partial] = {}
        self._arrays: dict[tuple, Array] = {}

    def __call__(self, examples: np.ndarray) -> Any:
        return self.function_for(examples)(examples)

    def function_for(self, examples: np.ndarray) -> functools.partial:
        """The compiled function for this size of batch, with the arrays that were made for it."""
        if (kind := (examples.shape, examples.dtype)) not in self._functions:
            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (examples, *self._leaves)]
            prepare, finish = shared(_in_two_parts, self._program, self._structure, *types)
            arrays = [self._only_copy(array) for array in prepare(*self._leaves)]
            self._functions[kind] = functools.partial(finish, arrays)
        return self._functions[kind]

    def _only_copy(self, array: Array) -> Array:
        """Most of what is made is the same for every size of batch, and is kept once."""
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):  # a random key
            return array
        digest = hashlib.sha256(np.asarray(array).tobytes()).digest()
        return self._arrays.setdefault((jax.typeof(array), digest), array)


def _in_two_parts(program: Program, structure: Any, examples: Any, *types: Any) -> tuple[Any, Any]:
    def flat(examples: Any, *leaves: Any) -> Any:
        return program.function(*structure.unflatten(leaves), examples)

    # More examples share the transforms among them, and would each want tiles of another size.
    with fixed_kernels(examples.shape[0] == 1):
        closed, results = jax.make_jaxpr(flat, return_shape=True)(examples, *types)
    whole, varying = closed.jaxpr, {closed.jaxpr.invars[0]}
    early: list[Any] = []
    late: list[Any] = []
    for equation in whole.eqns:
        is_late = equation.effects or any(x in varying for x in _variables(equation.invars))
        (late if is_late else early).append(equation)
        varying.update(equation.outvars if is_late else ())
    # A broadcast costs nothing where it is used, and much memory if it is kept.
    late = [x for x in early if x.primitive.name == "broadcast_in_dim"] + late
    made = {whole.invars[0], *(output for x in late for output in x.outvars)}
    used = _variables([*(each for x in late for each in x.invars), *whole.outvars])
    kept = [x for x in dict.fromkeys(used) if x not in made]

    def part(inputs: Sequence[Any], outputs: Sequence[Any], equations: list[Any]) -> Any:
        unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
        jaxpr = core.Jaxpr([], inputs, outputs, equations, whole.effects, unnamed)
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))

    first = part([*whole.constvars, *whole.invars[1:]], kept, early)
    second = part([*kept, whole.invars[0]], whole.outvars, late)
    returned: Any = jax.tree.structure(results)
    return (
        jax.jit(functools.partial(first, *closed.consts)),
        jax.jit(lambda kept, examples: returned.unflatten(second(*kept, examples))),
    )


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
