import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from capsjax import length, squash
from tests import reference
from tests.helpers import assert_close, assert_finite, normal

pytestmark = pytest.mark.pure_jax

entries = st.floats(-1e6, 1e6, width=32).filter(lambda x: x == 0 or abs(x) > 1e-12)


@given(arrays(np.float32, 5, elements=entries))
def test_squash_matches_the_equation(vector):
    expected = reference.squash(vector.astype(float))
    assert_allclose(squash(vector), expected, rtol=1e-5)
    assert length(squash(vector)) <= 1 + 1e-6


def test_zero_has_zero_value_and_derivatives():
    zero = jnp.zeros(3)
    assert not squash(zero).any()
    assert not jax.jacrev(squash)(zero).any()
    assert not jax.jacfwd(squash)(zero).any()
    assert length(zero) == 0
    assert not jax.grad(length)(zero).any()
    assert_finite(jax.jit(jax.hessian(squash))(zero))


def test_no_epsilon_distorts_short_vectors():
    assert_allclose(squash(jnp.array([3e-5, 4e-5])), [1.5e-9, 2e-9], rtol=1e-6)
    assert_allclose(length(jnp.array([3e-30, 4e-30])), 5e-30, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(jnp.float16, 100), (jnp.bfloat16, 100), (jnp.float32, 1e30)]
)
def test_long_vectors_do_not_overflow(dtype, scale):
    vector = jnp.array([3 * scale, 4 * scale], dtype)
    assert squash(vector).dtype == length(vector).dtype == dtype
    assert_close(squash(vector), np.array([0.6, 0.8]), 5e-3)
    assert_finite(jax.jit(jax.jacrev(squash))(vector))


def test_the_axis_is_the_last_unless_told():
    vectors = jnp.array([[3, 4], [0, 1]])
    expected = np.array([[0.576923, 0.769231], [0, 0.5]])
    assert_close(squash(vectors), expected)
    assert_close(squash(vectors.T, axis=0), expected.T)
    assert length(vectors.T, axis=0).tolist() == [5, 1]


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_gradient_matches_finite_differences(scale):
    vector, direction = scale * normal(4), normal(4, seed=1)
    expected = reference.finite_differences(lambda x: reference.squash(x) @ direction, vector)
    assert_close(jax.grad(lambda x: squash(x) @ direction)(vector), expected)


def test_nan_is_not_hidden():
    vectors = jnp.zeros((64, 16)).at[:, 3].set(jnp.nan)
    assert jnp.isnan(jax.jit(length)(vectors)).all()


def test_a_missing_axis_is_named():
    with pytest.raises(ValueError, match=r"\(2, 3\) has no axis 2"):
        squash(jnp.ones((2, 3)), axis=2)
