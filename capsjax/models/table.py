"""Capsules on the columns of a table, and their twin, which has a dense layer in their place."""

import dataclasses

import flax.linen as nn
from flax.typing import Dtype
from jax import Array

from capsjax.activations import squash
from capsjax.config import option
from capsjax.layers import RoutedCapsules
from capsjax.models.building import WithRouting, register_model
from capsjax.models.classification import (
    Classification,
    classified_with_logits,
    dense_head,
    dropped,
    from_lengths,
)
from capsjax.models.network import ModelSpec

_SPEC = ModelSpec(
    defaults={"reconstruction": False},
    fit=lambda *_: {"epochs": 40},
    backbone=("stem",),
    has_logits=True,
    twin="table_mlp",
)


class _Columns(nn.Module):
    """What the two models share: dense layers, to which no column is nearer than another."""

    classes: int = 2
    hidden_sizes: tuple[int, ...] = option((128,), "The dense layers that come first.", at_least=1)
    primary_types: int = 16
    primary_size: int = 8
    dropout: float = 0.1
    multi_label: bool = False
    dtype: Dtype | None = None

    def _features(self, rows: Array, keys: Array | None) -> Array:
        """`[N, primary_types · primary_size]`."""
        hidden = rows.reshape(rows.shape[0], -1)
        for index, size in enumerate(self.hidden_sizes):
            hidden = nn.gelu(nn.Dense(size, dtype=self.dtype, name=f"stem_{index}")(hidden))
            hidden = dropped(keys, hidden, self.dropout, index)
        size = self.primary_types * self.primary_size
        return nn.Dense(size, dtype=self.dtype, name="primary")(hidden)


@register_model("table", _SPEC)
class TableCapsNet(WithRouting, _Columns):
    """Primary capsules that each see all the columns, routed to the classes."""

    class_size: int = 16

    @nn.compact
    def __call__(
        self, rows: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, ..., C]`. `keys` switch dropout on."""
        primary = self._features(rows, keys).reshape(-1, self.primary_types, self.primary_size)
        # With longer votes, a common class would win every input for good.
        routed = RoutedCapsules(
            self.classes, self.class_size, self.router(), 0.3, dtype=self.dtype, name="routed"
        )
        found = classified_with_logits(routed(squash(primary)))
        scores = (nn.sigmoid if self.multi_label else nn.softmax)(from_lengths(found.scores))
        return dataclasses.replace(found, scores=scores)


@register_model("table_mlp", dataclasses.replace(_SPEC, has_capsules=False))
class TableMlp(_Columns):
    """The twin of `TableCapsNet`: the same features, and then class logits."""

    @nn.compact
    def __call__(
        self, rows: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, ..., C]`. `keys` switch dropout on."""
        features = nn.gelu(self._features(rows, keys))
        return dense_head(features, self.classes, self.dtype, self.multi_label)
