"""Walks a jaxpr. What depends on the examples becomes nodes, and the rest is computed now."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from capsjax.errors import CapsjaxError, import_extra

_OPSET, _IR_VERSION = 18, 8
_LARGEST_BYTES = 2**31 - 2**24


class Value(NamedTuple):
    """An array of the graph, with its type in JAX. A constant has `data` and no `name`."""

    shape: tuple[Any, ...]
    dtype: Any
    name: str = ""
    data: Any = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
"""By primitive. Each takes the `Graph`, its result's type, the operands and the parameters."""


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """Registers a function that gives the name of the result, or a name or `Value` for each."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def to_onnx(
    function: Callable[[Array], Mapping[str, Array]],
    shape: Sequence[int],
    dtype: Any,
    metadata: Mapping[str, Any],
) -> bytes:
    """A model from `input`, a batch of any size of examples of this shape, to outputs by name.

    Half precision becomes float32. Each entry of the `metadata` is stored as JSON.
    """
    graph = Graph()
    helper, given = graph.onnx.helper, Value((graph.batch, *shape), np.dtype(dtype), "input")
    outputs = graph.traced(function, given)

    def described(name: str, value: Value) -> Any:
        sizes = [str(x) if jax.export.is_symbolic_dim(x) else x for x in value.shape]
        return helper.make_tensor_value_info(name, graph.type_of(value.dtype), sizes)

    graph.nodes += [helper.make_node("Identity", [graph.name(x)], [k]) for k, x in outputs.items()]
    tensors = list(graph.tensors.values())
    if sum(len(x.raw_data) for x in tensors) > _LARGEST_BYTES:
        raise CapsjaxError("An ONNX file holds at most 2 GB, and this model's weights are larger.")
    results = [described(*each) for each in outputs.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "model", [described("input", given)], results, tensors),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="capsjax",
    )
    helper.set_model_props(model, {name: json.dumps(x) for name, x in metadata.items()})
    return model.SerializeToString()


class Graph:
    """The nodes and the constants so far."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "Exporting to ONNX")
        (self.batch,) = jax.export.symbolic_shape("batch")
        self.nodes: list[Any] = []
        self.tensors: dict[tuple, Any] = {}
        self._made: dict[str, list[str]] = {}

    def node(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> Any:
        """Adds a node, unless it is there. Gives its result's name, or a list of several."""
        names = [self.name(x) for x in inputs]
        if (key := repr((kind, names, attributes))) not in self._made:
            self._made[key] = made = [f"{kind}_{len(self.nodes)}_{k}" for k in range(results)]
            self.nodes.append(self.onnx.helper.make_node(kind, names, made, **attributes))
        return self._made[key][0] if results == 1 else self._made[key]

    def name(self, value: Any) -> str:
        """Of a name, a `Value`, an array, or a sequence of sizes, which may depend on the batch."""
        if isinstance(value, Value):
            return value.name or self._constant(np.asarray(value.data))
        if isinstance(value, str | np.ndarray):
            return value if isinstance(value, str) else self._constant(value)
        one, two, many = (np.array(_for_a_batch_of(n, value), np.int64) for n in (1, 2, 1001))
        factors, rest = two - one, 2 * one - two
        if (many != 1001 * factors + rest).any():
            raise CapsjaxError(f"ONNX needs sizes that are linear in the batch, and not {value}.")
        if not factors.any():
            return self._constant(rest)
        return self.node("Add", self.node("Mul", self.node("Shape", "input", end=1), factors), rest)

    def type_of(self, dtype: Any) -> int:
        """ONNX's number for the type that stands for this one."""
        return self.onnx.helper.np_dtype_to_tensor_dtype(_stand_in(dtype))

    def traced(self, function: Callable[..., Any], *values: Value) -> Any:
        """Adds a JAX function of these values, and gives its results."""
        known = {k: x.data for k, x in enumerate(values) if not x.name}

        def of_the_rest(*arrays: Array) -> Any:
            rest = iter(arrays)
            return function(*(known[k] if k in known else next(rest) for k in range(len(values))))

        unknown = [x for x in values if x.name]
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in unknown]
        closed, shapes = jax.make_jaxpr(of_the_rest, return_shape=True)(*types)
        return jax.tree.unflatten(jax.tree.structure(shapes), self.call(closed, *unknown))

    def call(self, closed: Any, *values: Value) -> list[Value]:
        """Adds what a jaxpr's results need."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        given = [*map(constant, constants), *values]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Value:
            is_literal = isinstance(atom, core.Literal)
            return constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else known[atom]

        for equation in _needed(jaxpr):
            results = self._added(equation, [read(x) for x in equation.invars])
            for variable, x in zip(equation.outvars, results, strict=True):
                is_name = isinstance(x, str)
                known[variable] = (
                    Value(variable.aval.shape, variable.aval.dtype, x) if is_name else x
                )
        return [read(x) for x in jaxpr.outvars]

    def _added(self, equation: Any, operands: list[Value]) -> list[Any]:
        primitive, parameters = equation.primitive, equation.params
        types = [x.aval for x in equation.outvars]
        is_fixed = not any(jax.export.is_symbolic_dim(n) for x in types for n in x.shape)
        inner = parameters.get("call_jaxpr", parameters.get("jaxpr"))
        if inner is not None and primitive.name != "scan":
            return self.call(inner, *operands)
        if is_fixed and not any(x.name for x in operands) and primitive.name != "dim_as_value":
            made = primitive.bind(*(x.data for x in operands), **parameters)
            return list(map(constant, made if primitive.multiple_results else [made]))
        if primitive.name not in RULES:
            raise refusal(primitive.name)
        made = RULES[primitive.name](self, types[0], *operands, **parameters)
        return [made] if isinstance(made, str | Value) else list(made)

    def _constant(self, array: np.ndarray) -> str:
        """One that repeats along an axis is stored once, and expanded."""
        small = array = array.astype(_stand_in(array.dtype))
        for axis in range(array.ndim if array.size > 1024 else 0):
            first = small.take([0], axis)
            small = first if (small == first).all() else small
        key = small.dtype, small.shape, hashlib.sha256(small.tobytes()).digest()
        if key not in self.tensors:
            self.tensors[key] = self.onnx.numpy_helper.from_array(small, f"c{len(self.tensors)}")
        name = self.tensors[key].name
        return name if small.shape == array.shape else self.node("Expand", name, array.shape)


def constant(data: Any) -> Value:
    """An array as a `Value`."""
    data = data if hasattr(data, "shape") else jnp.asarray(data)
    return Value(data.shape, data.dtype, data=data)


def refusal(primitive: str) -> CapsjaxError:
    """For an operation that has no rule."""
    return CapsjaxError(
        f"This model uses JAX's primitive `{primitive}`, which cannot be exported to ONNX. "
        "--format=stablehlo takes any model."
    )


def _for_a_batch_of(count: int, sizes: Sequence[Any]) -> list[Any]:
    def known(size: Any) -> Any:
        return jax.export.symbolic_shape(str(size).replace("batch", str(count)))[0]

    return [known(x) if jax.export.is_symbolic_dim(x) else x for x in sizes]


def _stand_in(dtype: Any) -> np.dtype:
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on, in order."""
    needed, wanted = [], {id(x) for x in jaxpr.outvars}
    for equation in reversed(jaxpr.eqns):
        if any(id(x) in wanted for x in equation.outvars):
            needed.append(equation)
            wanted.update(map(id, equation.invars))
    return needed[::-1]
