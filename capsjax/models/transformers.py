"""DINOv2 (Oquab and others, 2023) and BERT (Devlin and others, 2019), as pure functions.

They take the weights that their makers published, after `transposed`. `dtype` is that of the
factors of the dense layers. Sums stay float32.
"""

import functools
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype
from jax import Array

Tensors = Mapping[str, Array]
PATCH, WIDTH = 14, 384


def transposed(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With each layer's inputs first. Only then does XLA multiply bfloat16 quickly on a CPU."""
    return {k: x.T.copy() if k.startswith("encoder.") else x for k, x in tensors.items()}


def dinov2(weights: Tensors, images: Array, dtype: Dtype = jnp.float32) -> Array:
    """Normalised `[N, H, W, 3]` to a summary token and then one for each patch, `[N, 1 + P, D]`."""
    count, rows, columns = images.shape[0], images.shape[1] // PATCH, images.shape[2] // PATCH
    patches = images.reshape(count, rows, PATCH, columns, PATCH, 3)
    projection = _within(weights, "embeddings.patch_embeddings.projection")
    tokens = jnp.einsum("nrycxk,dkyx->nrcd", patches, projection["weight"])
    table = weights["embeddings.position_embeddings"][0]
    side, size = math.isqrt(len(table) - 1), table.shape[-1]
    grid = table[1:].reshape(side, side, size)
    places = jnp.einsum("ry,yxd,cx->rcd", _bicubic(rows, side), grid, _bicubic(columns, side))
    tokens = (tokens + (places + projection["bias"][None, None])[None]).reshape(count, -1, size)
    summary = weights["embeddings.cls_token"] + table[None, :1]
    tokens = jnp.concatenate([jnp.broadcast_to(summary, (count, 1, size)), tokens], 1)
    for layer in _layers(weights):
        dense = functools.partial(_dense, layer, dtype)
        seen = _attention(dense, "attention.attention", _norm(layer, "norm1", tokens), 64)
        tokens += dense("attention.output.dense", seen) * layer["layer_scale1.lambda1"][None, None]
        hidden = jax.nn.gelu(dense("mlp.fc1", _norm(layer, "norm2", tokens)), False)
        tokens += dense("mlp.fc2", hidden) * layer["layer_scale2.lambda1"][None, None]
    return _norm(weights, "layernorm", tokens)


def bert(weights: Tensors, ids: Array, mask: Array, dtype: Dtype = jnp.float32) -> Array:
    """A MiniLM's `[N, L, D]` for the ids `[N, L]`. `mask` is false for padding."""
    norm = functools.partial(_norm, epsilon=1e-12)
    words, places, kinds = (
        jnp.asarray(weights[f"embeddings.{name}_embeddings.weight"])
        for name in ("word", "position", "token_type")
    )
    tokens = words[ids] + places[None, : ids.shape[1]] + kinds[None, :1]
    tokens = norm(weights, "embeddings.LayerNorm", tokens)
    for layer in _layers(weights):
        dense = functools.partial(_dense, layer, dtype)
        seen = _attention(dense, "attention.self", tokens, 32, mask[:, None, None])
        tokens += dense("attention.output.dense", seen)
        tokens = norm(layer, "attention.output.LayerNorm", tokens)
        tokens += dense("output.dense", jax.nn.gelu(dense("intermediate.dense", tokens), False))
        tokens = norm(layer, "output.LayerNorm", tokens)
    return tokens


def _within(weights: Tensors, module: str) -> Tensors:
    start = f"{module}."
    return {name.removeprefix(start): x for name, x in weights.items() if name.startswith(start)}


def _layers(weights: Tensors) -> list[Tensors]:
    layers = _within(weights, "encoder.layer")
    numbers = sorted({name.partition(".")[0] for name in layers}, key=int)
    return [_within(layers, number) for number in numbers]


def _dense(weights: Tensors, dtype: Dtype, name: str, tokens: Array) -> Array:
    rows, kernel = tokens.reshape(-1, tokens.shape[-1]), weights[f"{name}.weight"]
    sums = jnp.dot(rows.astype(dtype), kernel.astype(dtype), preferred_element_type=jnp.float32)
    return (sums + weights[f"{name}.bias"][None]).reshape(*tokens.shape[:-1], kernel.shape[1])


def _norm(weights: Tensors, name: str, tokens: Array, epsilon: float = 1e-6) -> Array:
    standard = jax.nn.standardize(tokens, epsilon=epsilon)
    return standard * weights[f"{name}.weight"][None, None] + weights[f"{name}.bias"][None, None]


def _attention(
    dense: Callable[..., Array], module: str, tokens: Array, size: int, mask: Array | None = None
) -> Array:
    query, key, value = (
        dense(f"{module}.{name}", tokens).reshape(*tokens.shape[:2], WIDTH // size, size)
        for name in ("query", "key", "value")
    )
    # In this order of axes, a CPU is faster than with `jax.nn.dot_product_attention`.
    query, key, value = jax.lax.optimization_barrier(
        (query.swapaxes(1, 2) / math.sqrt(size), key.transpose(0, 2, 3, 1), value.swapaxes(1, 2))
    )
    logits = query @ key if mask is None else jnp.where(mask, query @ key, -jnp.inf)
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    return (weights @ value / weights.sum(-1, keepdims=True)).swapaxes(1, 2).reshape(tokens.shape)


def _bicubic(new: int, old: int) -> np.ndarray:
    """`[new, old]`, which resizes as PyTorch does. JAX's cubic kernel is another."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    gaps = np.abs(taps - places)
    near, far = np.polyval([1.25, -2.25, 0, 1], gaps), np.polyval([-0.75, 3.75, -6, 3], gaps)
    chosen = np.eye(old)[np.clip(taps, 0, old - 1)]
    return np.einsum("nt,nto->no", np.where(gaps <= 1, near, far), chosen).astype(np.float32)
