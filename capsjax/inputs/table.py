"""Rows of measurements, each column in its own unit, stored as channels, `[1, 1, C]`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.config import Settings
from capsjax.console import counted
from capsjax.data import AugmentationConfig, Examples, Preprocessing
from capsjax.data.decoding import Decoded, checksums_of
from capsjax.data.examples import checksum_of
from capsjax.data.labelled import Files, Labelled
from capsjax.data.offsets import as_stored, offsets_of
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inputs.base import INPUTS, Input, InputSpec
from capsjax.registry import fact

_MOST_DEVIATIONS = 8
"""A value farther than this from its column's mean is brought back to that distance."""
_MOST_CHANCE_TWINS = 0.01


def _is_a_row(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and tuple(shape[:2]) == (1, 1)


@INPUTS.register("table", InputSpec(overrides={"model": "table"}, suits=_is_a_row))
@dataclasses.dataclass(frozen=True)
class TableInput(Input):
    """Columns whose order means nothing. A missing value is NaN, and counts as a usual one.

    Attributes:
        centres, spreads: each column's mean and deviation in the stored training examples, with
            the most extreme hundredth drawn in.
        repeats_by_chance: whether the columns have so few values that equal rows are no copies.
    """

    noun: ClassVar[str] = "row"
    centres: tuple[float, ...] = fact((), is_traced=True)
    spreads: tuple[float, ...] = fact((), is_traced=True)
    repeats_by_chance: bool = fact(False)

    def decode(self, labelled: Labelled, config: OwnDataConfig) -> Decoded:
        rows = labelled.inputs
        if isinstance(rows, Files) or not _is_a_row(rows.shape[1:]):
            raise CapsjaxError("These examples are no rows of numbers, as --input=table needs.")
        if config.image_size or config.channels:
            raise CapsjaxError("--image_size and --channels do not apply to a table of numbers.")
        if self.preprocessing:
            stored, offsets, repeats = self.conformed(rows), self.offsets, self.repeats_by_chance
        else:
            offsets = offsets_of(_filled(rows[labelled.where("train")]))
            stored = as_stored(rows, offsets).astype(np.float32)
            repeats = _expected_twins(stored) > _MOST_CHANCE_TWINS
        checksums = checksums_of(stored)
        if repeats:  # a row is then known by its place too
            checksums = np.array(
                [checksum_of(f"{k} {x}".encode()) for k, x in enumerate(checksums)]
            )
        facts = {"offsets": offsets, "repeats_by_chance": repeats}
        return Decoded(labelled.read_as(stored), stored.shape[1:], checksums, facts)

    def conformed(self, examples: np.ndarray) -> np.ndarray:
        return as_stored(self._shaped(examples), self.offsets).astype(np.float32)

    def checked(self, examples: np.ndarray) -> np.ndarray:
        examples = self._shaped(examples)
        # Stored values lie nearer to 0 than to their offsets, which are far from it.
        far = np.flatnonzero(self.offsets)
        are_raw = np.abs(examples[..., far]) > np.abs(np.take(self.offsets, far)) / 2
        is_stored = examples.dtype == np.float32 and are_raw.sum() <= are_raw.size / 2
        return examples if is_stored else self.conformed(examples)

    def fitted(self, train: Examples, change: AugmentationConfig, source: Input | None) -> Self:
        if asked := list(change.changes()):
            raise CapsjaxError(f"--{asked[0]} does not apply to a table of numbers.")
        rows = _filled(train.batch(np.arange(len(train)))["image"])[:, 0, 0].astype(np.float64)
        usual = rows.clip(*np.quantile(rows, [0.005, 0.995], axis=0, method="inverted_cdf"))
        usual = np.where(np.ptp(usual, axis=0) > 0, usual, rows)  # a rare flag is no outlier
        if not (varies := np.ptp(usual, axis=0) > 0).any():
            raise CapsjaxError("Every training row is the same: nothing can be learnt.")
        count, deviation = rows.shape[1], 0.5 / _MOST_DEVIATIONS
        return dataclasses.replace(
            self,
            preprocessing=Preprocessing(
                (1, 1, count), value_range=(0, 1), mean=(0.5,), deviation=(deviation,)
            ),
            centres=(*usual.mean(0).tolist(),),
            spreads=(*np.where(varies, usual.std(0), 0).tolist(),),
        )

    def described(self) -> str:
        return f"{self.noun}s of {counted(len(self.centres), 'column')}, each on its own scale"

    def shape_settings(self) -> Settings:
        return {}

    def seen(self, stored: Array) -> Array:
        centres, spreads = (
            jnp.broadcast_to(jnp.array(x, jnp.float32), stored.shape)
            for x in (self.centres, self.spreads)
        )
        # Nothing was learnt of a column that never varied, so its values count for nothing.
        deviations = jnp.nan_to_num(jnp.where(spreads > 0, (stored - centres) / spreads, 0))
        return jnp.clip(0.5 + deviations * (0.5 / _MOST_DEVIATIONS), 0, 1)

    def export_notes(self) -> dict[str, Any]:
        order = (
            "A channel for each of the `input_columns`, in order, and NaN where missing. A "
            "column of words has a channel of 0 or 1 for each of its `categories`."
        )
        return super().export_notes() | {"rows": order}

    @classmethod
    def aspect(cls, shape: Sequence[int]) -> float:
        return 2

    @classmethod
    def draw(cls, axes: Any, seen: np.ndarray) -> None:
        axes.stairs(np.ravel(seen), baseline=0.5, fill=True)
        axes.set_ylim(0.25, 0.75)


def _expected_twins(rows: np.ndarray) -> float:
    """How many other rows would equal each one, if the columns were drawn apart."""
    counts = (np.unique(column, return_counts=True)[1] for column in rows[:, 0, 0].T)
    pairs = max(len(rows) * (len(rows) - 1), 1)
    return len(rows) * math.prod(float(x @ (x - 1)) / pairs for x in counts)


def _filled(rows: np.ndarray) -> np.ndarray:
    """With each column's median in place of its missing values."""
    masked = np.ma.masked_invalid(rows)
    return np.where(np.isnan(rows), np.ma.median(masked, axis=0).filled(0), rows)
