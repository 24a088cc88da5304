"""The twins of the papers' networks and of their baselines."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pytorch.twin import DEVICE, Twin, squash


def _exponential_squash(vectors: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors * (-torch.expm1(-norm) / norm)


class CapsNet(Twin):
    """The 2017 paper's network."""

    def forward(self, images: Tensor) -> Tensor:
        features = self.conv("conv", images.permute(0, 3, 1, 2)).relu_()
        features = self.conv("primary/conv", features, stride=2)
        votes = self.votes(squash(features.permute(0, 2, 3, 1).reshape(len(images), -1, 8)))
        outputs = squash(votes.sum(2) / votes.shape[1])
        logits: Any = 0
        for _ in range(2):
            logits = logits + outputs.unsqueeze(2) @ votes.transpose(2, 3)
            outputs = squash((logits.softmax(1) @ votes).squeeze(2))
        return outputs


class EfficientCapsNet(Twin):
    """Efficient-CapsNet."""

    def forward(self, images: Tensor) -> Tensor:
        features = images.permute(0, 3, 1, 2)
        for index, stride in enumerate((1, 1, 1, 2)):
            features = self.conv(f"conv_{index}", features, stride=stride).relu_()
            features = self.norm(f"norm_{index}", features)
        channels = (features.permute(0, 2, 3, 1) * self.weights["primary/kernel"]).sum((1, 2))
        channels = channels + self.weights["primary/bias"]
        votes = self.votes(_exponential_squash(channels.unflatten(1, (-1, 8))))
        agreement = votes.sum(2, keepdim=True) @ votes.transpose(2, 3) / math.sqrt(votes.shape[-1])
        shares = agreement.softmax(1) + self.weights["routed/router/offsets"].T.unsqueeze(1)
        return _exponential_squash((shares @ votes).squeeze(2))


class MatrixCapsNet(Twin):
    """Matrix capsules, with the settings of `EMRouter`."""

    # With this on, the code that PyTorch 2.13 compiles for this model corrupts the heap.
    compiler_options: ClassVar = {"cpp.enable_loop_tail_vec": False}

    def forward(self, images: Tensor) -> Tensor:
        return self._class_capsules(images)[0]

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The spread loss, at its first margin."""
        activations = self._class_capsules(images)[1]
        leads = activations.gather(1, labels[:, None]) - activations
        return ((0.2 - leads).relu() ** 2).sum() / len(images) - 0.2**2

    def _class_capsules(self, images: Tensor) -> tuple[Tensor, Tensor]:
        padded = functional.pad(images, (0, 0, 1, 2, 1, 2)).permute(0, 3, 1, 2)
        features = self.conv("conv", padded, stride=2).relu_().permute(0, 2, 3, 1)
        primary = self.dense("primary", features).unflatten(-1, (-1, 17))
        poses, activations = primary[..., 1:], primary[..., 0].sigmoid()
        for index, stride in enumerate((2, 1)):
            poses, activations = self._convolve(f"capsules_{index}", poses, activations, stride)
        batch, side = poses.shape[:2]
        centres = (torch.arange(side, device=DEVICE) + 0.5) / side
        places = torch.zeros(side, side, 1, 1, 16, device=DEVICE)
        places[..., 3], places[..., 7] = centres[:, None, None, None], centres[:, None, None]
        votes = (self._matrix_votes("routed", poses) + places).flatten(1, 3)
        return self._route(
            "routed", votes, activations.view(batch, -1), 3.0, lambda x: x.softmax(-1)
        )

    def _matrix_votes(self, name: str, poses: Tensor) -> Tensor:
        """`[..., I, J, 16]` from `[..., I, 16]`."""
        weights = self.weights[f"{name}/weights"]
        votes = torch.einsum("...ird,idje->...ijre", poses.unflatten(-1, (4, 4)), weights)
        return votes.flatten(-2)

    def _convolve(self, name: str, poses: Tensor, activations: Tensor, stride: int) -> Any:
        side = activations.shape[1]

        def windows(grid: Tensor) -> Tensor:
            """`[B, H', W', 3·3·types, ...]` from `[B, H, W, types, ...]`."""
            return (
                grid.unfold(1, 3, stride)
                .unfold(2, 3, stride)
                .movedim((-2, -1), (3, 4))
                .flatten(3, 5)
            )

        def softmax(logits: Tensor) -> Tensor:
            """Over all of a child's parents, in every window."""
            weights = (logits - logits.detach().amax((1, 2, 3, 4), keepdim=True)).exp()
            sums = weights.sum(-1).flatten(1, 2).unflatten(-1, (9, -1)).permute(0, 3, 2, 1)
            totals = functional.fold(sums.flatten(1, 2), side, 3, stride=stride)
            return weights / windows(totals.permute(0, 2, 3, 1)).unsqueeze(-1)

        votes = self._matrix_votes(name, windows(poses))
        return self._route(name, votes, windows(activations), 0.3, softmax)

    def _route(
        self,
        name: str,
        votes: Tensor,
        inputs: Tensor,
        sharpness: float,
        softmax: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, Tensor]:
        beta_a, beta_u = (self.weights[f"{name}/router/{x}"] for x in ("beta_a", "beta_u"))
        couplings = softmax(votes.new_zeros(votes.shape[:-1]))
        usual_mass = couplings.sum(-2) + 1e-8
        for t in range(3):
            assigned = couplings * inputs.unsqueeze(-1)
            mass = assigned.sum(-2)
            weights = (assigned / (mass.unsqueeze(-2) + 1e-8)).unsqueeze(-1)
            means = (weights * votes).sum(-3)
            squares = (votes - means.unsqueeze(-3)).square()
            variances = (weights * squares).sum(-3) + 0.01
            spread = variances.log().sum(-1) / 2
            cost = (16 * beta_u + spread) * mass / usual_mass
            logits = sharpness * (1 - 0.95 ** (t + 1)) * (beta_a - cost)
            if t < 2:
                distances = (squares * variances.reciprocal().unsqueeze(-3)).sum(-1)
                own = functional.logsigmoid(logits) - spread
                couplings = softmax((own.unsqueeze(-2) - distances / 2) / 16)
        return means, logits.sigmoid()


class ConvNet(Twin):
    """The baselines. Those with two convolutions are pooled."""

    dropout = 0.5

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(images).softmax(-1)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self._logits(images), labels)

    def _logits(self, images: Tensor) -> Tensor:
        layers = sorted(path.partition("/")[0] for path in self.weights if path.endswith("bias"))
        convolutions = [name for name in layers if name.startswith("conv")]
        hidden = images.permute(0, 3, 1, 2)
        for name in convolutions:
            hidden = self.conv(name, hidden, padding=self.weights[f"{name}/kernel"].shape[-1] // 2)
            hidden = (
                functional.max_pool2d(hidden, 2) if len(convolutions) == 2 else hidden
            ).relu_()
        hidden = hidden.permute(0, 2, 3, 1).flatten(1)
        for name in layers[len(convolutions) : -1]:
            hidden = self.dense(name, hidden).relu_()
        return self.dense("logits", functional.dropout(hidden, self.dropout, self.training))


class ShiftAutoencoder(Twin):
    """The 2011 paper's model of shifted digits."""

    def order(self, path: str, axes: int) -> tuple[int, ...]:
        # [F, K, U], so that all the capsules' recognition units are one product.
        return (1, 0, 2) if path == "bank/recognition_0/kernel" else tuple(range(axes))

    def training_arguments(self, images: Callable[[Tensor], Tensor], labels: Tensor) -> tuple:
        first, second = self.random_offsets(len(labels)), self.random_offsets(len(labels))
        return images(first), images(second), (first - second)[..., 0].flip(0).T.float()

    def forward(self, images: Tensor, shifts: Tensor) -> Tensor:
        kernel, bias = self._layer("recognition_0")
        totals = torch.addmm(bias.flatten(), images.flatten(1) - 0.13, kernel.flatten(1))
        hidden = (totals.sigmoid() - 0.5).unflatten(1, bias.shape).transpose(0, 1)
        poses = 8 * self._each("pose", hidden) + shifts
        presences = self._each("presence", hidden).sigmoid()
        hidden = (self._each("generation_0", poses).sigmoid() - 0.5) * presences
        kernel, bias = self._layer("drawing")
        drawn = hidden.transpose(0, 1).flatten(1) @ kernel.flatten(0, 1)
        return (torch.addmm(drawn, presences[..., 0].T, bias) + 0.13).view_as(images)

    def loss(self, sources: Tensor, targets: Tensor, shifts: Tensor) -> Tensor:  # type: ignore[override]
        return (self(sources, shifts) - targets).square().sum() / len(sources)

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"bank/{name}/kernel"], self.weights[f"bank/{name}/bias"]

    def _each(self, name: str, inputs: Tensor) -> Tensor:
        """Each capsule's own layer, on `[K, B, F]`."""
        kernel, bias = self._layer(name)
        return torch.baddbmm(bias.unsqueeze(1), inputs, kernel)
