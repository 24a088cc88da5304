"""DINOv2 (Oquab and others, 2023) as a pure function of the weights that its makers published."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Tensors = Mapping[str, Array]
PATCH, WIDTH = 14, 384
_HEAD_SIZE = 64


def dinov2(weights: Tensors, images: Array) -> Array:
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
        seen = _attention(_within(layer, "attention.attention"), _norm(layer, "norm1", tokens))
        seen = _dense(layer, "attention.output.dense", seen)
        tokens += seen * layer["layer_scale1.lambda1"][None, None]
        hidden = jax.nn.gelu(_dense(layer, "mlp.fc1", _norm(layer, "norm2", tokens)), False)
        tokens += _dense(layer, "mlp.fc2", hidden) * layer["layer_scale2.lambda1"][None, None]
    return _norm(weights, "layernorm", tokens)


def _within(weights: Tensors, module: str) -> Tensors:
    start = f"{module}."
    return {name.removeprefix(start): x for name, x in weights.items() if name.startswith(start)}


def _layers(weights: Tensors) -> list[Tensors]:
    layers = _within(weights, "encoder.layer")
    numbers = sorted({name.partition(".")[0] for name in layers}, key=int)
    return [_within(layers, number) for number in numbers]


def _dense(weights: Tensors, name: str, tokens: Array) -> Array:
    return tokens @ weights[f"{name}.weight"].T + weights[f"{name}.bias"][None, None]


def _norm(weights: Tensors, name: str, tokens: Array) -> Array:
    standard = jax.nn.standardize(tokens, epsilon=1e-6)
    return standard * weights[f"{name}.weight"][None, None] + weights[f"{name}.bias"][None, None]


def _attention(weights: Tensors, tokens: Array) -> Array:
    query, key, value = (
        _dense(weights, name, tokens).reshape(*tokens.shape[:2], -1, _HEAD_SIZE)
        for name in ("query", "key", "value")
    )
    return jax.nn.dot_product_attention(query, key, value).reshape(tokens.shape)


def _bicubic(new: int, old: int) -> np.ndarray:
    """`[new, old]`, which resizes as PyTorch does. JAX's cubic kernel is another."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    gaps = np.abs(taps - places)
    near, far = np.polyval([1.25, -2.25, 0, 1], gaps), np.polyval([-0.75, 3.75, -6, 3], gaps)
    chosen = np.eye(old)[np.clip(taps, 0, old - 1)]
    return np.einsum("nt,nto->no", np.where(gaps <= 1, near, far), chosen).astype(np.float32)
