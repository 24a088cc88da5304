"""The one place where a user's `mask` and `output_mask` become booleans.

An additive mask, 0 to keep and −1e9 to drop, is refused rather than understood. Where it keeps
everything it is all zeros, which as a mask of 0 and 1 keeps nothing.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.errors import CapsjaxError

Function = TypeVar("Function", bound=Callable[..., Any])


def boolean_masks(function: Function) -> Function:
    """Gives `function` its keywords `mask` and `output_mask` as booleans.

    A value other than 0 and 1 raises an error. A traced one cannot, without a callback that would
    bar export and stall an accelerator, so it makes all results and their gradients NaN.
    """

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        faults = []
        for name in ("mask", "output_mask"):
            if (given := keywords.get(name)) is None:
                continue
            mask = jnp.asarray(given)
            keywords[name] = mask.astype(bool)
            if mask.dtype == bool:
                continue
            if all(map(_is_at_hand, jax.tree.leaves(given))):
                _check_values(np.asarray(given), name)
            else:
                faults.append(jnp.where(((mask == 0) | (mask == 1)).all(), 0, jnp.nan))
        results = function(*arguments, **keywords)
        for fault in faults:
            results = jax.tree.map(functools.partial(_spoilt, fault), results)
        return results

    return cast(Function, checked)


def _spoilt(fault: Array, result: Array) -> Array:
    """`fault` is 0 or NaN. The product reaches the gradient, and the sum the zeros of a select."""
    fault = fault.astype(result.dtype)
    return result * (1 + fault) + fault


def _is_at_hand(values: Any) -> bool:
    return not isinstance(values, jax.core.Tracer) and getattr(values, "is_fully_addressable", True)


def _check_values(mask: np.ndarray, name: str) -> None:
    if (wrong := mask[(mask != 0) & (mask != 1)]).size:
        raise CapsjaxError(
            f"`{name}` must be true or 1 to keep, and false or 0 to drop, but holds "
            f"{float(wrong[0]):g}.\nFor an additive mask pass `{name} == 0`, and for weights "
            f"`{name} > 0`."
        )
    if jnp.issubdtype(mask.dtype, jnp.floating) and mask.size and not mask.any():
        warnings.warn(
            f"`{name}` is all 0.0, so everything is dropped. If it is an additive mask, pass "
            f"`{name} == 0`; if not, pass booleans.",
            stacklevel=3,
        )
