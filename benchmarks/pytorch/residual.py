"""The twins of `deep`, of `deep_cnn`, and of the capsules on a ResNet-18."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pytorch.twin import DEVICE, Twin, squash

_MEAN = torch.tensor([0.485, 0.456, 0.406], device=DEVICE)
_DEVIATION = torch.tensor([0.229, 0.224, 0.225], device=DEVICE)


class DeepCapsNet(Twin):
    """With shared weights, which it applies to the sums and the queries, and so makes no votes."""

    def forward(self, images: Tensor) -> Tensor:
        weights = self.weights["routed/weights"]  # [types, D, J, E]
        grid = self.features(images).permute(0, 2, 3, 1).flatten(1, 2) / 4
        poses = squash(grid.unflatten(-1, weights.shape[:2])).transpose(1, 2).contiguous()
        outputs = squash(torch.einsum("btd,tdje->bje", poses.sum(2), weights) / weights.shape[2])
        queries = outputs
        for _ in range(2):
            sought = torch.einsum("tdje,bje->btjd", weights, queries)
            couplings = (sought @ poses.transpose(2, 3)).softmax(2)
            outputs = squash(torch.einsum("btjd,tdje->bje", couplings @ poses, weights))
            queries = queries + outputs
        return outputs

    def features(self, images: Tensor) -> Tensor:
        def layer(name: str, features: Tensor, **options: int) -> Tensor:
            return self.norm(f"{name}_norm", self.conv(name, features, **options))

        features = images.permute(0, 3, 1, 2)
        for stage in ("stage_0", "stage_1"):
            # SAME padding at stride 2 is on one side only.
            features = layer(stage, functional.pad(features, (0, 1, 0, 1)), stride=2).relu_()
            hidden = layer(f"{stage}_0a", features, padding=1).relu_()
            features = (layer(f"{stage}_0b", hidden, padding=1) + features).relu_()
        return layer("primary", features, padding=1)


class DeepConvNet(DeepCapsNet):
    """The same stem, pooled."""

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(images).softmax(-1)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self._logits(images), labels)

    def _logits(self, images: Tensor) -> Tensor:
        return self.dense("logits", self.features(images).relu().mean((2, 3)))


class ResNetCapsules(DeepCapsNet):
    """The same capsules, on torchvision's network."""

    def features(self, images: Tensor) -> Tensor:
        def layer(names: str, features: Tensor, padding: int, stride: int = 1) -> Tensor:
            convolution, norm = (f"backbone/{name}" for name in names.split())
            features = self.conv(convolution, features, padding=padding, stride=stride)
            return self.norm(norm, features, 1e-5)

        features = ((images - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)
        features = functional.max_pool2d(layer("conv1 bn1", features, 3, 2).relu_(), 3, 2, 1)
        for stage, block in itertools.product(range(1, 5), range(2)):
            at, stride = f"layer{stage}_{block}", 2 if stage > 1 and not block else 1
            hidden = layer(f"{at}_conv1 {at}_bn1", features, 1, stride).relu_()
            hidden = layer(f"{at}_conv2 {at}_bn2", hidden, 1)
            if stride > 1:
                features = layer(f"{at}_downsample_0 {at}_downsample_1", features, 0, stride)
            features = (hidden + features).relu_()
        primary = self.dense("primary", features.permute(0, 2, 3, 1))
        return self.norm("primary_norm", primary.permute(0, 3, 1, 2))
