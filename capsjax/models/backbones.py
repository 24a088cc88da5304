"""The pretrained networks that a model can build on, and where their weights come from."""

import errno
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.config import Settings, option
from capsjax.errors import CapsjaxError, import_extra
from capsjax.models.residual import as_variables
from capsjax.models.transformers import transposed
from capsjax.storage.files import as_path

NONE = "none"
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# As the config.json of each of the backbones has them.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(NamedTuple):
    """A commit on the Hugging Face hub.

    Attributes:
        model: the one that builds on it.
        marks: for text, the ids of an unknown token, of a text's start, and of its end.
    """

    model: str
    repository: str
    revision: str
    marks: tuple[int, ...] = ()


BACKBONES = {
    "dinov2": Backbone(
        "dinov2", "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    ),
    "resnet18": Backbone(
        "resnet", "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    ),
    "resnet50": Backbone(
        "resnet", "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"
    ),
    "minilm": Backbone(
        "minilm",
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        (100, 101, 102),
    ),
    "multilingual": Backbone(
        "minilm",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        (3, 0, 2),
    ),
}


class Weights(NamedTuple):
    """Pretrained weights for the modules of a model's `backbone`.

    Attributes:
        name: what the report calls them.
        read: `read(offline)` gives the variables. It is called only at a run's first step.
        rate: the share of the learning rate at which they go on learning.
        normalises: whether the model takes pixels valued 0 to 1, and normalises them itself.
        is_outside: whether they are no parameters, but the collection `FROZEN`. Each example then
            goes through the model's `encode` once, and a clone that `takes_tokens` is trained.
    """

    name: str
    read: Callable[[bool], Mapping[str, Any]]
    rate: float
    normalises: bool = False
    is_outside: bool = False


def weights_for(model: str) -> Callable[[Settings], Weights]:
    """The `weights` in the spec of this model and of its twin."""

    def weights(settings: Settings) -> Weights:
        kind, place = settings["backbone"], settings["backbone_weights"]
        if kind not in BACKBONES or BACKBONES[kind].model != model:
            raise CapsjaxError(f"--backbone={kind} does not go with this --model. Leave one out.")
        _, repository, revision, _ = BACKBONES[kind]
        return Weights(
            name=f"{kind} from {place}" if place else f"{repository} at {revision}",
            read=lambda offline: read_weights(kind, place, offline),
            rate=settings.get("backbone_rate", 0),
            normalises=settings.get("backbone_preprocessing") != "data",
            is_outside=model != "resnet",
        )

    return weights


def name_option(default: str) -> Any:
    """The flag `--backbone`. It and the next two are shared by the pretrained models."""
    text = "A pretrained network to build on. `capsjax train` chooses one from the data."
    return option(default, text, choices=(*BACKBONES, NONE))


def weights_option() -> Any:
    """The flag `--backbone_weights`."""
    text = "A folder with its model.safetensors, in place of the hub."
    return option("", text, identity=False, is_path=True)


def side_option(default: int) -> Any:
    """The flag `--backbone_side`."""
    return option(default, "The side that it sees images at.", at_least=32, at_most=1024)


def check_pictures(sides: list[int], channels: int) -> None:
    """Refuses signals, and channels that are no colours."""
    if channels not in (1, 3) or min(sides) == 1:
        raise CapsjaxError("--backbone takes grey or colour images, and these are neither.")


def normalised(images: Array) -> Array:
    """Colours `[N, H, W, 3]`, valued 0 to 1, as the weights were trained to see them."""
    return (images - jnp.array(_MEAN, ndmin=4)) / jnp.array(_DEVIATION, ndmin=4)


def read_weights(kind: str, place: str | None, offline: bool) -> dict[str, Any]:
    """The backbone's variables, from a safetensors file or its folder, or else from the hub."""
    safetensors = import_extra("safetensors", "--backbone")
    load = import_extra("safetensors.numpy", "--backbone").load
    path = as_path(place or from_the_hub(kind, WEIGHTS, offline))
    path = path / WEIGHTS if path.is_dir() else path
    try:
        tensors: dict[str, np.ndarray] = load(path.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise CapsjaxError(
            f"Cannot read the weights in {path}: {error}.\n--backbone_weights takes "
            f"the {WEIGHTS} of {BACKBONES[kind].repository}, or its folder."
        ) from error
    return (as_variables if BACKBONES[kind].model == "resnet" else transposed)(tensors)


def read_tokenizer(kind: str, place: str | None, offline: bool) -> bytes:
    """The tokenizer of a backbone of text, from beside its weights."""
    if not place:
        return as_path(from_the_hub(kind, TOKENIZER, offline)).read_bytes()
    folder = as_path(place) if as_path(place).is_dir() else as_path(place).parent
    if not (folder / TOKENIZER).exists():
        raise CapsjaxError(f"{folder} needs the {TOKENIZER} of {BACKBONES[kind].repository} too.")
    return (folder / TOKENIZER).read_bytes()


def from_the_hub(kind: str, file: str, offline: bool) -> str | os.PathLike:
    """The path of one of the backbone's files in the hub's cache, after any download."""
    hub = import_extra("huggingface_hub", "Fetching the weights of --backbone")
    _, repository, revision, _ = BACKBONES[kind]
    try:
        return hub.hf_hub_download(repository, file, revision=revision, local_files_only=offline)
    except Exception as error:  # the hub's versions have different clients, each with its errors
        remedy = (
            f"Fetch {file} from huggingface.co/{repository}, and pass its folder as "
            "--backbone_weights."
        )
        if isinstance(error, OSError) and (error.filename or error.errno in _NO_ROOM):
            reason = f"the hub's cache cannot be written: {error}"
            remedy = "Set HF_HUB_CACHE to a folder that you may write to, and that has room."
        else:
            reason = "downloads are switched off" if offline else _why_not_fetched(error)
        raise CapsjaxError(
            f"The weights {repository} are not on this machine, and {reason}.\n{remedy}"
        ) from error


def _why_not_fetched(error: Exception) -> str:
    errors = import_extra("huggingface_hub.errors", "--backbone")
    never_began = isinstance(error, errors.LocalEntryNotFoundError)
    cause = (error.__cause__ or error) if never_began else error
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE switches downloads off"
    if (response := getattr(cause, "response", None)) is not None:
        return f"the hub answered with status {response.status_code}"
    words = str(cause).partition("\n")[0].rstrip(".") or type(cause).__name__
    return f"{'the hub cannot be reached' if never_began else 'the download was cut'}: {words}"
