"""The twin of the capsules for text."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pytorch.twin import Twin, squash

# The code that PyTorch 2.13 compiles for this corrupts the heap.
_embedding = torch.compiler.disable(functional.embedding)


class TextCapsNet(Twin):
    """With shared weights, which it applies to the sums and the queries, and so makes no votes."""

    dropout = 0.3

    def order(self, path: str, axes: int) -> tuple[int, ...]:
        return (2, 1, 0) if axes == 3 else super().order(path, axes)

    def prepared(self, stored: Tensor) -> Tensor:
        return stored

    def forward(self, tokens: Tensor) -> Tensor:
        tokens, mask = tokens.long(), (tokens != 0).unsqueeze(-1)
        if self.training:
            tokens = tokens.where(torch.rand_like(tokens.float()) >= self.dropout / 3, 1)
        words = self._dropped(_embedding(tokens, self.weights["conv_embed/embedding"]))
        words = (words * mask).mT
        layers = [[self.weights[f"conv_{n}/{x}"] for x in ("kernel", "bias")] for n in (1, 3)]
        phrases = [functional.conv1d(words, *x, padding=k).relu_() for k, x in enumerate(layers)]
        poses = squash(4 * self.dense("primary", self._dropped(torch.cat(phrases, 1).mT)))
        poses = poses * (mask / mask.sum(1, keepdim=True).clamp(min=1).sqrt())
        weights = self.weights["routed/weights"][0]  # [D, J, E]
        classes = weights.shape[1]
        outputs = queries = squash(torch.einsum("bd,dje->bje", poses.sum(1), weights) / classes)
        for _ in range(2):
            sought = torch.einsum("dje,bje->bjd", weights, queries / (classes / 2))
            couplings = (sought @ poses.mT).softmax(1)
            outputs = squash(torch.einsum("bjd,dje->bje", couplings @ poses, weights))
            queries = queries + outputs
        return outputs

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(16 * torch.linalg.vector_norm(self(images), dim=-1), labels)

    def _dropped(self, features: Tensor) -> Tensor:
        return functional.dropout(features, self.dropout, self.training)
