"""ResNets (He and others, 2016), as timm has them."""

import re
from typing import Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import unflatten_dict
from flax.typing import Dtype
from jax import Array

from capsjax.convolution.maps import Deferred
from capsjax.layers import Conv
from capsjax.layers.norm import BatchNorm

RESNETS = {"resnet18": ((2, 2, 2, 2), (3, 3)), "resnet50": ((3, 4, 6, 3), (1, 3, 1))}
"""The blocks in each stage, and the kernels of a block."""
_NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


class ResNet(nn.Module):
    """From normalised images `[N, H, W, 3]` to features at a 32nd of their size.

    Attributes:
        kind: a name in `RESNETS`.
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

        blocks, kernels = RESNETS[self.kind]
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
