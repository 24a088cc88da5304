"""Does once, for a trained model, all of its work that does not depend on the examples.

That folds batch norm into the convolutions, and takes their kernels to Winograd's points.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from capsjax.convolution.dispatch import fixed_kernels
from capsjax.training.programs import Program, shared


def hoisted(program: Program, variables: Any, examples: jax.ShapeDtypeStruct) -> Callable[..., Any]:
    """`program(variables, examples)` as a compiled function of the examples alone."""
    leaves, structure = jax.tree.flatten((program.numbers, variables))
    types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
    prepare, finish = shared(_in_two_parts, program, structure, types, examples)
    return functools.partial(finish, prepare(*leaves))


def _in_two_parts(program: Program, structure: Any, types: tuple, examples: Any) -> tuple[Any, Any]:
    def flat(examples: Any, *leaves: Any) -> Any:
        return program.function(*structure.unflatten(leaves), examples)

    with fixed_kernels():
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
