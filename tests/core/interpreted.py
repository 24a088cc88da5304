"""The accelerators' kernels in Pallas's interpreter, and faulty ones."""

import importlib.util

from capsjax.routing.blocks import Blocks
from capsjax.routing.on_tpu import TpuPasses

if HAS_TRITON := bool(importlib.util.find_spec("jax.experimental.pallas.triton")):
    from capsjax.routing.on_gpu import GpuPasses

    class Gpu(GpuPasses):
        platform, interpret = None, True


class Tpu(TpuPasses):
    platform, interpret = None, True


class Right(Blocks):
    suits = staticmethod(lambda shape: True)


class Wrong(Right):
    def votes_backward(self, *history):
        gradients = super().votes_backward(*history)
        return gradients._replace(weights=1.01 * gradients.weights)


class Broken(Right):
    def pool(self, query):
        raise NotImplementedError("no such instruction\nand a long listing")
