"""The twins of both U-Nets, in 2-D or 3-D. Their features are channels-first views."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pytorch.twin import DEVICE, Twin, squash

_TYPES = 4


class UNet(Twin):
    """Its changes of size are strided and transposed convolutions, with no copy to fold blocks."""

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images).softmax(1).movedim(1, -1)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        logs = self.logits(images).log_softmax(1).flatten(2)
        classes = torch.arange(logs.shape[1], device=DEVICE)
        true, chances = (labels.flatten(1)[:, None] == classes[:, None]).float(), logs.exp()
        overlap = (2 * (chances * true).sum(2) + 1) / (chances.sum(2) + true.sum(2) + 1)
        return 1 - (true * logs).sum(1).mean() - overlap[:, 1:].mean()

    def logits(self, images: Tensor) -> Tensor:
        def layer(name: str, features: Tensor) -> Tensor:
            return self.norm(f"{name}_norm", self.conv(name, features, padding=1))

        fine = layer("conv_fine", images.movedim(-1, 1)).relu_()
        features, skips = self.norm("conv_in_norm", self._halved("conv_in", fine)).relu_(), []
        for level in range(3):
            if level:
                skips.append(features)
                features = self.down(f"down_{level}", features)
            features = layer(f"conv_{level}a", features).relu_()
            features = self.activate(layer(f"conv_{level}b", features))
        for level in (1, 0):
            features = torch.cat([self.up(f"up_{level}", features), skips.pop()], 1)
            features = layer(f"merge_{level}", features)
            features = self.activate(features) if level else features.relu_()
        coarse = self.norm("out_norm", self.conv("out", features))
        return self.head((_unfold(coarse.movedim(1, -1)) + fine).relu_().movedim(1, -1))

    def activate(self, features: Tensor) -> Tensor:
        return features.relu_()

    def down(self, name: str, features: Tensor) -> Tensor:
        return self._halved(name, features).relu_()

    def up(self, name: str, features: Tensor) -> Tensor:
        return _unfold(self.dense(name, features.movedim(1, -1)).relu_())

    def head(self, features: Tensor) -> Tensor:
        return self.dense("logits", features).movedim(-1, 1)

    def _halved(self, name: str, features: Tensor) -> Tensor:
        kernel, sides = self.weights[f"{name}/kernel"], features.ndim - 2
        kernel = kernel.reshape(len(kernel), *[2] * sides, -1).movedim(-1, 1)
        convolve = functional.conv2d if sides == 2 else functional.conv3d
        return convolve(features, kernel, self.weights.get(f"{name}/bias"), 2)


class CapsUNet(UNet):
    """It routes with the positions last, as its capsules are too small for batched products."""

    def activate(self, features: Tensor) -> Tensor:
        capsules = features.movedim(1, -1).unflatten(-1, (_TYPES, -1))
        return squash(capsules / math.sqrt(capsules.shape[-1])).flatten(-2).movedim(-1, 1)

    def down(self, name: str, features: Tensor) -> Tensor:
        blocks = features.movedim(1, -1)
        for axis in range(1, features.ndim - 1):
            blocks = blocks.unfold(axis, 2, 2)
        sides = features.ndim - 2
        return self._routed(name, blocks.movedim(sides + 1, -1).flatten(sides + 1)).movedim(-1, 1)

    def up(self, name: str, features: Tensor) -> Tensor:
        return _unfold(self._routed(name, features.movedim(1, -1)))

    def head(self, features: Tensor) -> Tensor:
        squares = self.dense("logits", features).unflatten(-1, (-1, 4)).square().sum(-1)
        return (16 * (squares / (1 + squares) - 0.5)).movedim(-1, 1)

    def forward(self, images: Tensor) -> Tensor:
        return (self.logits(images) / 16 + 0.5).movedim(1, -1)

    def _routed(self, name: str, channels: Tensor) -> Tensor:
        weights = self.weights[f"{name}/weights"]  # [I, D, J, E]
        poses = channels.flatten(0, -2).T.unflatten(0, weights.shape[:2])
        votes = (weights.flatten(2).mT @ poses).unflatten(1, weights.shape[2:])  # [I, J, E, N]
        outputs = queries = squash(votes.sum(0) / votes.shape[1], 1)
        for _ in range(2):
            couplings = (votes * queries).sum(2, keepdim=True).softmax(1)
            outputs = squash((couplings * votes).sum(0), 1)
            queries = queries + outputs
        return outputs.flatten(0, 1).T.reshape(*channels.shape[:-1], -1)


def _unfold(channels: Tensor) -> Tensor:
    """From `[N, *sides, block · C]` to `[N, C, *doubled sides]`."""
    count, *sides, _ = channels.shape
    blocks = channels.unflatten(-1, (*[2] * len(sides), -1))
    pairs = (axis for k in range(1, len(sides) + 1) for axis in (k, k + len(sides)))
    doubled = blocks.permute(0, *pairs, -1).reshape(count, *(2 * side for side in sides), -1)
    return doubled.movedim(-1, 1)
