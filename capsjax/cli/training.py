"""Trains a model on your own data, with the recipe that suits them."""

import dataclasses

from capsjax.fitting import fit_request
from capsjax.stages.request import OWN_DATA

STUDY = dataclasses.replace(
    OWN_DATA,
    summary=f"{__doc__}\nThe backbone, the size, the length and the augmentation are chosen from "
    "the data.\n--preset=quick is a first look in about a minute.",
    run=lambda request: dict(fit_request(request).result),
)
