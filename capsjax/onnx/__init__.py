"""Translates a JAX function of a batch into ONNX, through its jaxpr."""

from capsjax.onnx import rewrites, rules  # noqa: F401 (they register themselves)
from capsjax.onnx.graph import to_onnx

__all__ = ["to_onnx"]
