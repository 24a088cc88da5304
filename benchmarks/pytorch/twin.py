"""What the twins share: Flax's parameters in PyTorch's best layouts, and the common layers."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from flax import traverse_util
from torch import Tensor, nn
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# As JAX does on a GPU: the best convolution algorithm, and TF32 products.
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, order="C")).to(DEVICE)


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    norm = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True)
    return vectors * (norm / (1 + norm * norm))


class Twin(nn.Module):
    """A subclass's `forward` gives class capsules, or else scores, for its `prepared` examples.

    Attributes:
        weights: the parameters, by their paths in Flax.
        compiler_options: for `torch.compile`.
    """

    compiler_options: ClassVar[dict[str, Any] | None] = None

    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.weights, self._orders = nn.ParameterDict(), {}
        for path, array in traverse_util.flatten_dict(dict(params), sep="/").items():
            self._orders[path] = self.order(path, array.ndim)
            value = tensor(array.transpose(self._orders[path]))
            if path.endswith("kernel") and array.ndim in _CHANNELS_LAST:
                value = value.contiguous(memory_format=_CHANNELS_LAST[array.ndim])
            self.weights[path] = value
            if path.endswith("scale"):
                self.register_buffer(path.replace("scale", "mean"), torch.zeros_like(value))
                self.register_buffer(path.replace("scale", "var"), torch.ones_like(value))

    def prepared(self, stored: Tensor) -> Tensor:
        return stored / 255

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.capsule_loss(self(images), images, labels)

    def order(self, path: str, axes: int) -> tuple[int, ...]:
        """The axes of a Flax parameter, in the order that the twin keeps them in."""
        if path.endswith("weights"):  # [I, D, J, E], so that one product gives an input's votes
            return (0, 2, 1, 3)
        turned = {2: (1, 0), 4: (3, 2, 0, 1), 5: (4, 3, 0, 1, 2)} if path.endswith("kernel") else {}
        return turned.get(axes, tuple(range(axes)))

    def gradients(self) -> dict[str, Any]:
        """Those of the last `backward`, as Flax has them."""
        flat = {
            path: self.weights[path].grad.cpu().numpy().transpose(np.argsort(order))
            for path, order in self._orders.items()
        }
        return traverse_util.unflatten_dict(flat, sep="/")

    def training_arguments(self, images: Callable[[Tensor], Tensor], labels: Tensor) -> tuple:
        """Those of `loss`. `images` gives the batch, shifted by the offsets `[2, B, 1]`."""
        return images(self.random_offsets(len(labels))), labels

    def random_offsets(self, batch: int) -> Tensor:
        return torch.randint(5, (2, batch, 1), device=DEVICE)

    def conv(self, name: str, features: Tensor, **options: Any) -> Tensor:
        weights = self.weights[f"{name}/kernel"], self.weights.get(f"{name}/bias")
        convolve = functional.conv2d if features.ndim == 4 else functional.conv3d
        return convolve(features, *weights, **options)

    def norm(self, name: str, features: Tensor, epsilon: float = 1e-3) -> Tensor:
        statistics = getattr(self, f"{name}/mean"), getattr(self, f"{name}/var")
        weights = self.weights[f"{name}/scale"], self.weights[f"{name}/bias"]
        return functional.batch_norm(features, *statistics, *weights, self.training, eps=epsilon)

    def dense(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(
            inputs, self.weights[f"{name}/kernel"], self.weights.get(f"{name}/bias")
        )

    def votes(self, poses: Tensor) -> Tensor:
        """`[B, J, I, E]` from `[B, I, D]`: the layout in which routing is batched products."""
        weights = self.weights["routed/weights"]
        votes = torch.bmm(poses.transpose(0, 1), weights.flatten(2))
        return votes.unflatten(2, weights.shape[2:]).permute(1, 2, 0, 3).contiguous()

    def capsule_loss(self, poses: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        """The mean of the margin loss, and of the reconstruction loss if there is a decoder."""
        present = functional.one_hot(labels, poses.shape[1]).float()
        lengths = torch.linalg.vector_norm(poses, dim=-1)
        margin = present * (0.9 - lengths).relu() ** 2
        margin = margin + 0.5 * (1 - present) * (lengths - 0.1).relu() ** 2
        if "decoder/pixels/bias" not in self.weights:
            return margin.sum() / len(images)
        hidden = (poses * present.unsqueeze(-1)).flatten(1)
        for name in ("hidden_0", "hidden_1"):
            hidden = self.dense(f"decoder/{name}", hidden).relu_()
        squares = (self.dense("decoder/pixels", hidden).sigmoid() - images.flatten(1)) ** 2
        return (margin.sum() + 0.0005 * squares.sum()) / len(images)
