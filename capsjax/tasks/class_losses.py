"""The options of a classifier's loss, and the weights of its classes."""

import dataclasses
import math
import re

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.config import Config, Settings, option
from capsjax.errors import CapsjaxError
from capsjax.losses import margin_loss

_FIRST_SPREAD, _LAST_SPREAD = 0.2, 0.9
_FEWEST_SPREAD_STEPS = 300


@dataclasses.dataclass(frozen=True)
class LossConfig(Config):
    """The weights of the loss. The defaults are the 2017 paper's."""

    class_loss: str = option(
        "margin",
        "The loss on the class capsules.",
        choices=("margin", "spread", "logistic"),
    )
    spread_steps: int | None = option(
        None,
        "Steps over which the spread loss's margin rises from 0.2 to 0.9. By default a sixth of "
        f"the run, and at least {_FEWEST_SPREAD_STEPS}.",
        at_least=1,
        identity=False,
    )
    reconstruction_weight: float = option(0.0005, "Of the summed squared error.", at_least=0)
    m_plus: float = option(0.9, "The margin for classes that are present.", above=0, at_most=1)
    m_minus: float = option(0.1, "The margin for absent classes.", at_least=0, at_most=1)
    down_weight: float = option(0.5, "The weight of absent classes.", at_least=0)
    average_margin: bool = option(
        False, "Halve the margin loss and average it over classes, as the authors' code does."
    )
    label_smoothing: float = option(
        0.0, "In cross-entropy, spread this share of a label over all.", at_least=0, at_most=0.9
    )

    def ignored(self) -> dict[str, str]:
        margins = ("m_plus", "m_minus", "average_margin")
        unread = {
            "margin": ("spread_steps",),
            "spread": (*margins, "down_weight"),
            "logistic": (*margins, "spread_steps"),
        }[self.class_loss]
        return dict.fromkeys(unread, f"--class_loss={self.class_loss}")

    def for_a_run_of(self, steps: int) -> Settings:
        """The options that depend on the length of the run."""
        return {"spread_steps": max(steps // 6, _FEWEST_SPREAD_STEPS)}

    def margin(self, scores: Array, targets: Array) -> Array:
        """The margin loss under these options."""
        loss = margin_loss(
            scores, targets, m_plus=self.m_plus, m_minus=self.m_minus, down_weight=self.down_weight
        )
        return loss / (2 * scores.shape[-1]) if self.average_margin else loss

    def spread_at(self, step: Array) -> Array:
        """The spread loss's margin."""
        progress = jnp.minimum(step / (self.spread_steps or _FEWEST_SPREAD_STEPS), 1)
        return _FIRST_SPREAD + (_LAST_SPREAD - _FIRST_SPREAD) * progress

    def plateau(self, classes: int) -> float:
        """The lowest margin loss of a model that ignores its input, on balanced classes.

        >>> round(LossConfig().plateau(2), 4), round(LossConfig().plateau(10), 4)
        (0.2133, 0.5236)
        """
        absent = self.down_weight * (classes - 1)
        best_length = (self.m_plus + absent * self.m_minus) / (1 + absent)
        return float(self.margin(jnp.full(classes, best_length), jnp.array(0)))


def class_weights_of(text: str, names: tuple[str, ...], counts: np.ndarray) -> tuple[float, ...]:
    """Each class's weight, scaled so that the mean over the `counts` of training labels is 1.

    >>> class_weights_of("balanced", ("a", "b"), np.array([1, 4]))
    (2.5, 0.625)
    """
    power = {"equal": 0.0, "softened": 0.5, "balanced": 1.0}.get(text)
    weights = 1 / np.maximum(counts, 1) ** (power or 0.0)
    for entry in re.findall(r",?([^=]*=?[^,]*)", text)[:-1] if power is None else ():
        name, _, number = (part.strip() for part in entry.rpartition("="))
        try:
            weights[names.index(name)] = weight = float(number)
        except ValueError:
            weight = math.nan
        if not 0 < weight < math.inf:
            raise CapsjaxError(
                f"--class_weights takes equal, softened, balanced or CLASS=WEIGHT,... with "
                f"positive weights and classes such as {names[0]}, not '{entry}'."
            )
    return tuple((weights * counts.sum() / (weights @ counts)).tolist())
