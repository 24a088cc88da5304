"""Which floating-point types results have, and which they are computed in."""

import jax.numpy as jnp
from jax.typing import ArrayLike


def float_types(*arrays: ArrayLike | jnp.dtype | None) -> tuple[jnp.dtype, jnp.dtype]:
    """Returns the arrays' floating result type, and a type of at least 32 bits for sums."""
    result = jnp.result_type(*(array for array in arrays if array is not None), float)
    return result, jnp.promote_types(result, jnp.float32)
