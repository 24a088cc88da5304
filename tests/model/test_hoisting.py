"""A run's weights are prepared once, and its predictions stay those of the plain model."""

import jax
import numpy as np
import pytest

from capsjax import native
from capsjax.data import Preprocessing
from capsjax.inference import Run
from capsjax.inference.hoisting import Hoisted
from capsjax.models import NetworkConfig, build_model
from capsjax.training.programs import Program
from tests.helpers import assert_close, normal


def equations(function, *arguments):
    (call,) = jax.make_jaxpr(function)(*arguments).eqns
    return [x.primitive.name for x in call.params["jaxpr"].eqns]


def test_only_what_depends_on_the_examples_is_left():
    def function(variables, examples):
        factors = jax.numpy.broadcast_to(jax.numpy.exp(variables["w"]), examples.shape)
        return {"scaled": jax.numpy.sin(examples) * factors, "fixed": variables["w"].sum()}

    variables, examples = {"w": normal(3)}, normal(1000, 3)
    hoisted = Hoisted(Program.of(function), variables)
    finish = hoisted.function_for(examples)
    assert_close(finish(examples), function(variables, examples))
    assert equations(finish, examples) == ["broadcast_in_dim", "sin", "mul"]
    assert sorted(x.size for x in finish.args[0]) == [1, 3]
    others = hoisted.function_for(examples[:5]).args[0]
    assert [*map(id, others)] == [*map(id, finish.args[0])]
    assert hoisted.function_for(examples) is finish


@pytest.mark.parametrize(("name", "convolutions"), [("deep", 7), ("efficient", 4)])
def test_batch_norm_and_kernels_are_prepared_at_loading(name, convolutions):
    model = build_model(NetworkConfig(model=name, reconstruction=False), (16, 16, 1), 3)
    shapes = jax.eval_shape(model.init, jax.random.key(0), normal(1, 16, 16, 1))
    variables = jax.tree.map(lambda x: normal(*x.shape, seed=x.size) / 9 + (x.ndim == 1), shapes)
    run = Run(model, variables, {}, list("abc"), Preprocessing((16, 16, 1)))
    images = np.random.default_rng(0).integers(256, size=(1, 16, 16, 1), dtype=np.uint8)
    plain = jax.jit(model.clone(convolution="lax").apply)(variables, images / np.float32(255))
    assert_close(run.predict(images).poses, plain.poses, 2e-4)
    function = run._compiled.function_for(images)
    left = function.func.lower(*function.args, images).as_text()
    assert "rsqrt" not in left and "prepare_kernel" not in left
    assert left.count("prepared = 1") == convolutions * bool(native.status().instruction_set)
