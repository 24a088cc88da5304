"""Muon (Jordan and others, 2024) for the kernels of convolutions; Nesterov Adam for the rest."""

import jax
import optax
from optax.contrib import MuonDimensionNumbers

# At this root mean square, Muon's updates suit the same rate and weight decay as Adam's.
_UPDATE_SIZE = 0.2


def muon(rates: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Orthogonalises the momentum of each parameter named `kernel` that has over two axes."""
    return optax.contrib.muon(
        rates,
        weight_decay=weight_decay,
        adam_weight_decay=weight_decay,
        muon_weight_dimension_numbers=lambda params: jax.tree.map_with_path(_as_matrix, params),
        consistent_rms=_UPDATE_SIZE,
    )


def has_kernels(params: optax.Params) -> bool:
    """Whether Muon would update any of these parameters."""
    return any(_as_matrix(*each) for each in jax.tree.leaves_with_path(params))


def _as_matrix(path: jax.tree_util.KeyPath, array: jax.Array) -> MuonDimensionNumbers | None:
    """A kernel's last axis is its outputs, and all the others are its inputs."""
    if jax.tree_util.keystr(path[-1:], simple=True) != "kernel" or array.ndim <= 2:
        return None
    return MuonDimensionNumbers(tuple(range(array.ndim - 1)), -1)
