"""Calls the native convolution. `native/kernels/staging.h` has all that it fuses."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from capsjax import native
from capsjax.convolution.maps import Deferred
from capsjax.convolution.planning import Plan
from capsjax.convolution.tiling import MOST_POINTS, transforms


class Operands(NamedTuple):
    """Those of `relu(convolve(images, kernel) + bias + skip)`, with one batch axis."""

    images: Deferred
    kernel: Array
    bias: Array | None = None
    skip: Array | None = None


@dataclasses.dataclass(frozen=True)
class NativeConvolution:
    """Its results are the outputs, and the sums for their moments if it `has_moments`."""

    plan: Plan
    rectify: bool
    has_moments: bool

    def forward(self, operands: Operands, prepared: Array | None = None) -> tuple[Array, Any]:
        """The results. The kernel may have been `prepared`."""
        plan, (images, kernel, bias, skip) = self.plan, operands
        outputs, sums = native.call(
            "convolve",
            [plan.outputs, (2, plan.kernel[-1]) if self.has_moments else None],
            *(images.values.reshape(plan.images), images.affine),
            *(kernel.reshape(plan.kernel) if prepared is None else prepared, self._matrices),
            *(bias, None if skip is None else skip.reshape(plan.outputs)),
            kernel_shape=plan.kernel,
            prepared=prepared is not None,
            **self._options(images),
        )
        shape = (len(outputs), *plan.outputs[1 - images.values.ndim :])
        return outputs.reshape(shape), sums if self.has_moments else None

    def backward(self, arguments: tuple, results: tuple, cotangents: tuple, wanted: tuple) -> tuple:
        """The cotangents of `forward`'s operands. Those that are not `wanted` are not made."""
        plan, (images, kernel, bias, skip) = self.plan, arguments[0]
        (outputs, _), (d_outputs, d_sums), (asked,) = results, cotangents, wanted
        for_images = asked.images.values or asked.images.affine
        shapes = [plan.images if for_images else None, (2, plan.kernel[-2])]
        shapes += [plan.kernel if asked.kernel else None, (2, plan.kernel[-1])]
        d_values, d_affine, d_kernel, d_bias = native.call(
            "convolve_backward",
            shapes,
            *(images.values.reshape(plan.images), images.affine),
            *(kernel.reshape(plan.kernel), self._matrices),
            outputs.reshape(plan.outputs) if self.rectify or self.has_moments else None,
            d_outputs.reshape(plan.outputs),
            d_sums if self.has_moments else None,
            **self._options(images),
        )
        gradients = Operands(
            images.gradient(d_values if for_images else images.values, d_affine),
            d_kernel.reshape(kernel.shape) if asked.kernel else kernel,
            None if bias is None else d_bias[0],
            None if skip is None else d_outputs * (outputs > 0) if self.rectify else d_outputs,
        )
        return (gradients,)

    def prepare(self, kernel: Array) -> Array:
        """The kernel at the points, and in the order in which it is read."""
        arrays = kernel.reshape(self.plan.kernel), self._matrices
        return native.call("prepare_kernel", [(self.plan.prepared_size,)], *arrays, **self._axes)[0]

    @property
    def _axes(self) -> dict[str, Any]:
        return {
            name: [cut.stride, padding, cut.tile]
            + [x for each in cut.segments for x in (*each, cut.transforms(each))]
            for name, cut, padding in zip("zyx", self.plan.cuts, self.plan.paddings, strict=True)
        }

    def _options(self, images: Deferred) -> dict[str, Any]:
        rectifies = {"rectify_images": images.rectify, "rectify": self.rectify}
        return self._axes | rectifies | {"chunk": self.plan.chunk}

    @property
    def _matrices(self) -> Any:
        """For each transformed segment, those `[points, samples]` of images, kernel and outputs."""
        sizes = [(x.tile, y.taps) for x in self.plan.cuts for y in x.segments if x.transforms(y)]
        matrices = np.zeros((len(sizes), 3, MOST_POINTS, MOST_POINTS), np.float32)
        for three, (a, g, b) in zip(matrices, (transforms(*x) for x in sizes), strict=True):
            for padded, matrix in zip(three, (b, g, a.T), strict=True):
                padded[: len(matrix), : matrix.shape[1]] = matrix
        return matrices
