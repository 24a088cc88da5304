"""ResNets (He and others, 2016) as timm has them, and the weights of every backbone."""

import errno
import os
import re
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from flax.typing import Dtype
from jax import Array

from capsjax.config import option
from capsjax.convolution.maps import Deferred
from capsjax.errors import CapsjaxError, import_extra
from capsjax.layers import Conv
from capsjax.layers.norm import BatchNorm
from capsjax.storage.files import as_path

_FILE = "model.safetensors"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}
# As the config.json of each of the backbones has them.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(NamedTuple):
    """A commit on the Hugging Face hub, and a ResNet's blocks in each stage and their kernels."""

    repository: str
    revision: str
    blocks: tuple[int, ...] = ()
    kernels: tuple[int, ...] = ()


BACKBONES = {
    "resnet18": Backbone(
        "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", (2, 2, 2, 2), (3, 3)
    ),
    "resnet50": Backbone(
        "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", (3, 4, 6, 3), (1, 3, 1)
    ),
}
DINOV2 = Backbone("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")


def name_option(default: str) -> Any:
    """The flag `--backbone`. It and the next two are shared by the pretrained models."""
    return option(default, "A pretrained network to build on.", choices=(*BACKBONES, "dinov2"))


def weights_option() -> Any:
    """The flag `--backbone_weights`."""
    text = "A folder with its model.safetensors, in place of the hub."
    return option("", text, identity=False, is_path=True)


def side_option(default: int) -> Any:
    """The flag `--backbone_side`."""
    return option(default, "The side that it sees images at.", at_least=32, at_most=1024)


class ResNet(nn.Module):
    """From normalised images `[N, H, W, 3]` to features at a 32nd of their size.

    Attributes:
        kind: a name in `BACKBONES`.
        axis_name: of the devices that batch statistics are taken over.
        convolution, dtype: as for `Conv`.
    """

    kind: str = "resnet18"
    convolution: str = "auto"
    axis_name: str | None = None
    dtype: Dtype | None = None

    @nn.compact
    def __call__(self, images: Array, training: bool = False) -> Array:
        """With `training` it uses the batch's statistics."""

        def layer(
            names: str, maps: Any, channels: int, size: int, stride: int, **then: Any
        ) -> Deferred:
            convolution, norm = names.split()
            options: dict[str, Any] = {"dtype": self.dtype, "use_bias": False, "name": convolution}
            # PyTorch pads both edges alike, where SAME would favour the far one.
            convolve = Conv(channels, size, stride, size // 2, self.convolution, **options)
            normalise = BatchNorm(0.9, 1e-5, self.axis_name, name=norm)
            return normalise.after(convolve, maps, training, **then)

        *_, blocks, kernels = BACKBONES[self.kind]
        features = layer("conv1 bn1", images, 64, 7, 2).max_pooled(3, 2, 1)
        for stage, block in ((k, each) for k, count in enumerate(blocks) for each in range(count)):
            at, stride = f"layer{stage + 1}_{block}", 2 if stage and not block else 1
            widths = [(64 << stage) * (4 if index == 2 else 1) for index in range(len(kernels))]
            hidden, skip = Deferred(features), features
            if widths[-1] != features.shape[-1]:
                names = f"{at}_downsample_0 {at}_downsample_1"
                skip = layer(names, features, widths[-1], 1, stride, rectify=False).array()
            for index, (size, width) in enumerate(zip(kernels, widths, strict=True), 1):
                hidden = layer(
                    f"{at}_conv{index} {at}_bn{index}",
                    *(hidden, width, size, stride if index == kernels.index(3) + 1 else 1),
                    skip=skip if index == len(kernels) else None,
                )
            features = hidden.array()
        return features


def check_pictures(sides: list[int], channels: int) -> None:
    """Refuses signals, and channels that are no colours."""
    if channels not in (1, 3) or min(sides) == 1:
        raise CapsjaxError("--backbone takes grey or colour images, and these are neither.")


def normalised(images: Array) -> Array:
    """Colours `[N, H, W, 3]`, valued 0 to 1, as the weights were trained to see them."""
    return (images - jnp.array(_MEAN, ndmin=4)) / jnp.array(_DEVIATION, ndmin=4)


def read_weights(kind: str, place: str | None, offline: bool) -> dict[str, Any]:
    """The variables of a `ResNet`, from a safetensors file or its folder, or else from the hub."""
    return as_variables(read_tensors(BACKBONES[kind], place, offline))


def read_tensors(backbone: Backbone, place: str | None, offline: bool) -> dict[str, np.ndarray]:
    """The contents of that file, as they are."""
    safetensors = import_extra("safetensors", "--backbone")
    load = import_extra("safetensors.numpy", "--backbone").load
    path = as_path(place or _from_the_hub(backbone, offline))
    path = path / _FILE if path.is_dir() else path
    try:
        return load(path.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise CapsjaxError(
            f"Cannot read the weights in {path}: {error}.\n--backbone_weights takes "
            f"the {_FILE} of {backbone.repository}, or its folder."
        ) from error


def as_variables(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """A PyTorch state dictionary in Flax's names and axes, less its classifier."""
    found = {}
    for key, tensor in tensors.items():
        module, _, role = key.rpartition(".")
        if role in _NORM and re.match("conv1|bn1|layer", module):
            collection = "batch_stats" if role.startswith("running") else "params"
            is_kernel = tensor.ndim == 4
            path = collection, module.replace(".", "_"), "kernel" if is_kernel else _NORM[role]
            found[path] = (tensor.transpose(2, 3, 1, 0) if is_kernel else tensor).astype("f4", "C")
    return unflatten_dict(found)


def _from_the_hub(backbone: Backbone, offline: bool) -> str | os.PathLike:
    hub = import_extra("huggingface_hub", "Fetching the weights of --backbone")
    repository, revision, *_ = backbone
    try:
        return hub.hf_hub_download(repository, _FILE, revision=revision, local_files_only=offline)
    except Exception as error:  # the hub's versions have different clients, each with its errors
        remedy = (
            f"Fetch {_FILE} from huggingface.co/{repository}, and pass its folder as "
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
