"""Capsules on the columns of a table, and their twin, which has a dense layer in their place."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
from flax.core import FrozenDict
from flax.typing import Dtype
from jax import Array

from capsjax.activations import squash
from capsjax.config import option
from capsjax.layers import RoutedCapsules, make_router
from capsjax.models.classification import Classification, dropped, from_lengths
from capsjax.models.network import MODELS, RULE_READS, ImageShape, ModelSpec, NetworkConfig


class _Columns(nn.Module):
    """What the two models share: dense layers, to which no column is nearer than another."""

    classes: int = 2
    hidden_sizes: Sequence[int] = (128,)
    primary_types: int = 16
    primary_size: int = 8
    dropout: float = 0.1
    dtype: Dtype | None = None

    def _features(self, rows: Array, keys: Array | None) -> Array:
        """`[N, primary_types · primary_size]`."""
        hidden = rows.reshape(rows.shape[0], -1)
        for index, size in enumerate(self.hidden_sizes):
            hidden = nn.gelu(nn.Dense(size, dtype=self.dtype, name=f"stem_{index}")(hidden))
            hidden = dropped(keys, hidden, self.dropout, index)
        size = self.primary_types * self.primary_size
        return nn.Dense(size, dtype=self.dtype, name="primary")(hidden)


class TableCapsNet(_Columns):
    """Primary capsules that each see all the columns, routed to the classes.

    Attributes:
        hidden_sizes: of the dense layers before the capsules.
        dropout: after each of those.
        classes, primary_types, primary_size, class_size, routing, routing_iters, routing_options,
            dtype: as for `CapsNet`.
    """

    class_size: int = 16
    routing: str = "dynamic"
    routing_iters: int = 3
    routing_options: Mapping[str, Any] = FrozenDict()

    @nn.compact
    def __call__(
        self, rows: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, ..., C]`. `keys` switch dropout on."""
        primary = self._features(rows, keys).reshape(-1, self.primary_types, self.primary_size)
        router = make_router(self.routing, self.routing_iters, self.routing_options)
        layer = RoutedCapsules(
            self.classes, self.class_size, router, dtype=self.dtype, name="routed"
        )
        routed = layer(squash(primary))
        scores = routed.activations
        return Classification(scores, from_lengths(scores), routed.poses, routed.couplings)


class TableMlp(_Columns):
    """The twin of `TableCapsNet`: the same features, and then class logits.

    Attributes:
        multi_label: whether the scores are sigmoids and not a softmax.
    """

    multi_label: bool = False

    @nn.compact
    def __call__(
        self, rows: Array, targets: Array | None = None, *, keys: Array | None = None
    ) -> Classification:
        """Classifies `[N, ..., C]`. `keys` switch dropout on."""
        features = nn.gelu(self._features(rows, keys))
        logits = nn.Dense(self.classes, dtype=self.dtype, name="logits")(features)
        scores = nn.sigmoid(logits) if self.multi_label else nn.softmax(logits)
        return Classification(scores, logits)


_READS = ("primary_types", "primary_size", "dropout", "dtype")
_TWIN = ModelSpec(
    options={"hidden_sizes": option((128,), "The dense layers that come first.", at_least=1)},
    reads=_READS,
    defaults={"dropout": 0.1, "primary_types": 16, "reconstruction": False},
    fit=lambda shape, classes, given: {"epochs": 40},
    backbone=("stem",),
    has_capsules=False,
    twin="table_mlp",
)
_CAPSULES = dataclasses.replace(
    _TWIN, reads=(*_READS, "class_size", *RULE_READS), has_capsules=True, has_logits=True
)


@MODELS.register("table", _CAPSULES)
def _build(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> TableCapsNet:
    attributes = network.attributes((*_READS, "class_size")) | network.for_the_rule()
    return TableCapsNet(classes, **attributes, **own)


@MODELS.register("table_mlp", _TWIN)
def _build_twin(network: NetworkConfig, shape: ImageShape, classes: int, **own: Any) -> TableMlp:
    return TableMlp(classes, **network.attributes((*_READS, "multi_label")), **own)
