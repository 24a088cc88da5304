"""Trains a model on your own data, with a network sized to fit them."""

import dataclasses

from capsjax.fitting import fit_request
from capsjax.stages.request import OWN_DATA

STUDY = dataclasses.replace(
    OWN_DATA,
    summary=f"{__doc__}\nThe network's sizes and the run's length are chosen from the data.\n"
    "--preset=best classifies images with a deeper network, augmentation and a longer run.",
    run=lambda request: dict(fit_request(request).result),
)
