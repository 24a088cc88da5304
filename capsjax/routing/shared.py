"""An iteration of dynamic routing on shared weights. `native/kernels/shared.cc` has the equations.

poses [N, P, B, D]        sought and the result [J, N, B, D]
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from capsjax import native
from capsjax.routing.options import couple
from capsjax.varying import is_explicitly_sharded


def coupled_sums(poses: Array, sought: Array, leaky: bool, precision: lax.PrecisionLike) -> Array:
    """`Σ_p c_jp u_p` for each type of capsule, where `c` is the softmax of `sought_j · u_p`."""
    twin = functools.partial(_in_jax, leaky, precision)
    if is_explicitly_sharded(poses, sought) or not native.applies(poses.dtype, poses, sought):
        return twin(poses, sought)

    def forward(poses: Array, sought: Array) -> Array:
        return native.call("shared_pool", [sought.shape], poses, sought, leaky=leaky)[0]

    def backward(arguments: tuple, _: Array, d_sums: Array, wanted: tuple) -> tuple:
        shapes = [array.shape for array in arguments]
        return tuple(native.call("shared_pool_backward", shapes, *arguments, d_sums, leaky=leaky))

    return native.operation(forward, twin, backward)(poses, sought)


def _in_jax(leaky: bool, precision: lax.PrecisionLike, poses: Array, sought: Array) -> Array:
    logits = jnp.einsum("jnbd,npbd->nbjp", sought, poses, precision=precision)
    return jnp.einsum("nbjp,npbd->jnbd", couple(logits, leaky, 2), poses, precision=precision)
