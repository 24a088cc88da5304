"""Every transformation of JAX works on the native functions, natively or through their twins."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import (
    compute_votes,
    dynamic_routing,
    em_routing,
    fused_dynamic_routing,
    native,
    squash,
)
from capsjax.convolution import convolve
from capsjax.convolution.dispatch import fused_convolution
from capsjax.convolution.maps import Deferred
from capsjax.convolution.on_cpu import Operands
from capsjax.routing import agree, compute_matrix_votes, pool
from capsjax.routing.implicit import votes_of
from examples.new_rule import sinkhorn_routing
from tests.helpers import assert_close, normal

EM = {"iterations": 2, "variance_floor": 0.1, "assignment_temperature": 8.0}
ROUTINGS = (
    lambda x, w: fused_dynamic_routing(x, w, 2).poses,
    lambda x, w: dynamic_routing(compute_votes(x, w), 2).poses,
)


def of_votes(function):
    return lambda *x: function(votes_of(*x)), lambda *x: function(compute_votes(*x))


def normalised(images, kernel, method):
    """All that is fused around a convolution, and a squash that is large enough to be native."""
    is_native, affine = method != "lax", kernel[0, 0, :2]
    operands = Operands(Deferred(images, affine, rectify=True), kernel, affine[0])
    outputs, _ = fused_convolution(operands, 1, 1, method=method, with_moments=True)
    maps = Deferred(outputs, affine, rectify=True)
    maps = jnp.tile(maps.array(images) if is_native else maps.in_jax(images), 8)
    return squash(maps) if is_native else squash(maps[..., None], -2)[..., 0]


# A native function, the same in plain JAX, a batch, and weights.
SUBJECTS = {
    "convolution": (
        lambda x, w: convolve(x, w, 2, "SAME"),
        lambda x, w: convolve(x, w, 2, "SAME", method="lax"),
        normal(8, 6, 6, 2),
        normal(3, 3, 2, 4) / 4,
    ),
    "batch norm": (
        lambda x, w: normalised(x, w, "auto"),
        lambda x, w: normalised(x, w, "lax"),
        normal(8, 6, 6, 4),
        normal(3, 3, 4, 4) / 6,
    ),
    "routing": (*ROUTINGS, normal(8, 5, 2), normal(5, 3, 2, 4) / 2),
    "many small problems": (*ROUTINGS, normal(2, 128, 5, 2), normal(5, 3, 2, 4) / 2),
    "attend": (
        *of_votes(lambda x: sinkhorn_routing(x).poses),
        normal(8, 5, 2),
        normal(5, 3, 2, 4) / 2,
    ),
    "agree and pool": (
        *of_votes(lambda x: pool(x, jnp.tanh(agree(x, pool(x, 0.1))))),
        normal(8, 5, 2),
        normal(5, 3, 2, 4) / 2,
    ),
    "em": (
        lambda x, w: em_routing(votes_of(x, w, matrix=True), **EM).poses,
        lambda x, w: em_routing(compute_matrix_votes(x, w), **EM).poses,
        normal(8, 5, 4),
        normal(5, 3, 2, 2) / 2,
    ),
}
SPECS = (jax.P("batch"), jax.P())


def mesh(kind=jax.sharding.AxisType.Auto):
    return jax.make_mesh((2,), ("batch",), (kind,))


def gradient(function):
    return jax.grad(lambda *arrays: jnp.sin(function(*arrays)).sum(), (0, 1))


def sharded(function):
    return jax.jit(function, in_shardings=[jax.NamedSharding(mesh(), x) for x in SPECS])


def stacked(function):
    return lambda x, w: function(x, jnp.stack([w, -2 * w]))


def by_example(function):
    return jax.vmap(lambda x, w: function(x[None], w), (0, None))


def pushed(function):
    return lambda x, w: jax.jvp(function, (x, w), (x, -w / 2))


TRANSFORMATIONS = {
    "jit": lambda f: gradient(jax.jit(f)),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "scan": lambda f: gradient(lambda x, w: jax.lax.map(lambda y: f(y, w), x[None])),
    "shard_map": lambda f: gradient(
        jax.shard_map(f, mesh=mesh(), in_specs=SPECS, out_specs=SPECS[0])
    ),
    "sharded jit": lambda f: sharded(gradient(f)),
    "grad of an ensemble": lambda f: gradient(stacked(jax.vmap(f, (None, 0)))),
    "grad of vmap": lambda f: gradient(by_example(f)),
    "vmap of grad": lambda f: by_example(gradient(f)),
    "jacrev": lambda f: jax.jacrev(lambda x, w: jnp.sin(f(x, w)).reshape(2, -1).sum(1), 1),
    "grad of grad": lambda f: gradient(lambda *x: gradient(f)(*x)[1] / 5000),
    "jacfwd": lambda f: (
        lambda x, w: (f(x, w), jax.jacfwd(lambda k: f(k[0] * x, k[1] * w))(jnp.ones(2)))
    ),
    "Hessian-vector product": lambda f: pushed(gradient(f)),
}


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_every_operation_under_every_transformation(name, subject):
    transform, (ours, plain, *arrays) = TRANSFORMATIONS[name], SUBJECTS[subject]
    lowered = jax.jit(transform(ours)).lower(*arrays)
    assert "@capsjax(" in lowered.as_text()
    assert_close(lowered.compile()(*arrays), jax.jit(transform(plain))(*arrays), 3e-4)


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_an_export_has_no_native_call(subject, is_symbolic):
    ours, plain, inputs, weights = SUBJECTS[subject]
    function = jax.jit(ours)
    function(inputs, weights)  # so that its native trace is in JAX's caches
    shape = jax.export.symbolic_shape("batch, ..." if is_symbolic else "...", like=inputs.shape)
    exported = jax.export.export(function)(jax.ShapeDtypeStruct(shape, inputs.dtype), weights)
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1))
    assert_close(
        gradient(loaded.call)(inputs, weights), gradient(jax.jit(plain))(inputs, weights), 2e-4
    )


@pytest.mark.parametrize("subject", SUBJECTS)
def test_without_jit(subject):
    ours, plain, *arrays = SUBJECTS[subject]
    with jax.disable_jit(), jax.debug_nans():
        outputs = ours(*map(jnp.asarray, arrays))
    assert_close(outputs, jax.jit(plain)(*arrays), 1e-4)


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-2), ("float32", 2e-4), ("float64", 1e-10)]
)
def test_types_are_kept_with_64_bits_enabled(subject, dtype, tolerance):
    ours, plain, *arrays = SUBJECTS[subject]
    with jax.enable_x64():
        narrow = [array.astype(dtype) for array in arrays]
        results = jax.jit(gradient(ours))(*narrow)
        assert {x.dtype.name for x in results} == {dtype}
        assert_close(
            results, jax.jit(gradient(plain))(*(x.astype(float) for x in narrow)), tolerance
        )


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
@pytest.mark.parametrize("wrap", [lambda f: f, by_example], ids=["whole", "mapped"])
def test_a_sharded_batch_stays_native_and_is_never_gathered(subject, kind, wrap):
    ours, plain, *arrays = SUBJECTS[subject]
    if wrap is by_example and subject == "batch norm":
        pytest.skip("each example then has statistics of its own, which takes a loop")
    expected = jax.jit(gradient(wrap(plain)))(*arrays)
    with jax.set_mesh(mesh(kind)):
        arrays = list(map(jax.device_put, arrays, SPECS))
        compiled = jax.jit(gradient(wrap(ours))).lower(*arrays).compile()
        assert_close(compiled(*arrays), expected, 2e-4)
    program = compiled.as_text()
    assert 'custom_call_target="capsjax"' in program
    assert not re.search("all-gather|all-to-all|collective-permute", program)


MAPPED = {
    "temperatures": lambda f: lambda x, w: jax.vmap(lambda t: f(x, w, temperature=t))(jnp.ones(3)),
    "gradients of examples": lambda f: by_example(gradient(f)),
    "an ensemble": lambda f: gradient(stacked(jax.vmap(f, (None, 0)))),
}


@pytest.mark.parametrize("name", MAPPED)
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_nor_is_it_gathered_under_vmap(name, kind):
    ours, arrays = (
        MAPPED[name](lambda *x, **y: fused_dynamic_routing(*x, **y).poses),
        SUBJECTS["routing"][2:],
    )
    expected = jax.jit(ours)(*arrays)
    with jax.set_mesh(mesh(kind)):
        arrays = list(map(jax.device_put, arrays, SPECS))
        compiled = jax.jit(ours).lower(*arrays).compile()
        assert_close(compiled(*arrays), expected, 2e-4)
    assert not re.search("all-gather|all-to-all", compiled.as_text())


def test_an_ensemble_may_be_sharded_over_its_members():
    ours, plain, poses, weights = SUBJECTS["routing"]
    weights = np.stack([weights, 2 * weights])
    expected = gradient(jax.vmap(plain, (None, 0)))(poses, weights)
    with jax.set_mesh(mesh(jax.sharding.AxisType.Explicit)):
        weights = jax.device_put(weights, jax.P("batch"))
        assert_close(jax.jit(gradient(jax.vmap(ours, (None, 0))))(poses, weights), expected, 2e-4)


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_gradient_that_is_not_wanted_is_not_made(wanted):
    arrays = (normal(2, 8, 8, 5), normal(3, 3, 5, 7))

    def gradient(method):
        return jax.jit(jax.grad(lambda *x: (convolve(*x, method=method) ** 2).sum(), wanted))

    (call,) = (
        x for x in gradient("auto").lower(*arrays).as_text().splitlines() if "_backward" in x
    )
    assert ("2x1x8x8x5" in call.partition("->")[2], "3x3x5x7" in call.partition("->")[2]) == (
        wanted == 0,
        wanted == 1,
    )
    assert_close(gradient("auto")(*arrays), gradient("lax")(*arrays), 2e-4)


def test_a_convolution_can_be_transposed():
    *functions, images, kernel = SUBJECTS["convolution"]
    transposes = [jax.linear_transpose(lambda x, f=f: f(x, kernel), images) for f in functions]
    assert_close(*(transpose(normal(8, 3, 3, 4)) for transpose in transposes), 1e-4)


def test_the_iterations_stay_a_loop():
    def lines(iterations):
        function = gradient(lambda *x: fused_dynamic_routing(*x, iterations).poses)
        return len(jax.jit(function).lower(*SUBJECTS["routing"][2:]).as_text().splitlines())

    assert lines(30) == lines(4)


POSES, WEIGHTS = np.ones((2, 5, 3, 1), np.float32), np.ones((5, 4, 3, 6), np.float32)
ROUTING = {"leaky": 0}
IMAGES, KERNEL = np.ones((1, 1, 8, 8, 2), np.float32), np.ones((1, 3, 3, 2, 4), np.float32)
CONVOLVE = ("convolve", [(1, 1, 6, 6, 4), None], IMAGES, None, KERNEL, None, None, None)
DIRECT = {"z": [1, 0, 1, 0, 1, 0], "y": [1, 0, 2, 0, 3, 0], "x": [1, 0, 2, 0, 3, 0], "chunk": 4}
DIRECT |= {"kernel_shape": KERNEL.shape, "prepared": 0, "rectify": 0, "rectify_images": 0}
MISTAKES = {
    r"input 1 must be \[5, any, 3, any\], not \[4, 4, 3, 6\]": (
        ("routing_pool", [(1, 2, 4, 6), None], POSES, WEIGHTS[1:], None, None),
        ROUTING,
    ),
    "output 0 must be": (
        ("routing_pool", [(1, 2, 4, 5), None], POSES, WEIGHTS, None, None),
        ROUTING,
    ),
    "input 3 is missing": (("routing_pool", [(1, 2, 4, 6), None], POSES, WEIGHTS, None), ROUTING),
    "leaky is missing": (("routing_pool", [(1, 2, 4, 6), None], POSES, WEIGHTS, None, None), {}),
    "must be float32": (("votes_score", [(2, 5, 4)], POSES.astype(np.int32), WEIGHTS), {}),
    "input 4 must be": ((*CONVOLVE[:6], KERNEL, None), DIRECT),
    "chunk is out of range": (CONVOLVE, DIRECT | {"chunk": 0}),
    "an axis needs a stride": (CONVOLVE, DIRECT | {"y": [0, 0, 2, 0, 3, 0]}),
    "segment does not fit": (CONVOLVE, DIRECT | {"y": [1, 0, 2, 1, 3, 0]}),
    "cannot be transformed": (CONVOLVE, DIRECT | {"y": [1, 0, 2, 0, 3, 1]}),
    "prepared kernel is too short": (
        (*CONVOLVE[:4], KERNEL.ravel()[1:], *CONVOLVE[5:]),
        DIRECT | {"prepared": 1},
    ),
    "a window lies outside": (
        ("max_pool", [(1, 5, 4, 2)], IMAGES[0], None),
        {"side": 2, "stride": 2, "padding": 0, "rectify": 0},
    ),
    "no such kernel": (("nothing", [(1,)], POSES), {}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_handler_checks_what_it_is_given(message):
    arguments, options = MISTAKES[message]
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(native.call(*arguments, **options))
