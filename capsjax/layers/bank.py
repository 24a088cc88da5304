"""The capsules of "Transforming Auto-encoders" (Hinton, Krizhevsky and Wang, 2011)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array


class Encoded(NamedTuple):
    """What the recognition units make of an input.

    Attributes:
        poses: `[..., K, *pose_shape]`.
        presences: `[..., K]`, between 0 and 1.
    """

    poses: Array
    presences: Array


class _Units(nn.Module):
    """A dense layer for each of `capsules`, as one batched product."""

    capsules: int
    size: int
    gain: float = 1.0
    bias_deviation: float = 0.0
    dtype: Dtype | None = None

    @nn.compact
    def __call__(
        self, inputs: Array, *, shared: bool = False, gates: Array | None = None, add: bool = False
    ) -> Array:
        """Inputs may be `shared` by all capsules. Outputs may be gated, and then added up."""
        shape = (self.capsules, inputs.shape[-1], self.size)
        kernel_init = nn.initializers.normal(self.gain / math.sqrt(inputs.shape[-1]))
        kernel = self.param("kernel", kernel_init, shape, jnp.float32)
        bias_init = nn.initializers.normal(self.bias_deviation)
        bias = self.param("bias", bias_init, shape[::2], jnp.float32)
        inputs, kernel, bias = nn.dtypes.promote_dtype(inputs, kernel, bias, dtype=self.dtype)
        if gates is None:
            outputs = jnp.einsum(f"...{'' if shared else 'k'}f,kfu->...ku", inputs, kernel)
            return outputs + jnp.broadcast_to(bias, outputs.shape)
        # Gating the inputs is the same, and saves making each capsule's whole drawing.
        gated = gates[..., None] * inputs
        if add:  # as plain matrices, which XLA multiplies without copying the kernel
            flat = gated.reshape(*gated.shape[:-2], math.prod(gated.shape[-2:]))
            return flat @ kernel.reshape(-1, self.size) + gates @ bias
        outputs = jnp.einsum("...kf,kfu->...ku", gated, kernel)
        return outputs + jnp.einsum("...k,ku->...ku", gates, bias)


class CapsuleBank(nn.Module):
    """`K` capsules, each with its own recognition units, pose, presence and generation units.

    Attributes:
        capsules: `K`.
        pose_shape: of one capsule's pose.
        output_size: `O`, the number of values that a capsule draws.
        recognition_sizes, generation_sizes: the hidden layers of one capsule.
        activation: of the hidden units.
        local: if true, each capsule has its own input and its own drawing, `[..., K, F]` and
            `[..., K, O]`. If false they share the input `[..., F]`, and add up to `[..., O]`.
        pose_scale: multiplies the poses' linear readout. It should be about the range that they
            must cover, such as 8 for positions in pixels.
        dtype: of the computation. Parameters are float32.

    >>> import jax
    >>> bank = CapsuleBank(capsules=30, pose_shape=(2,), output_size=784)
    >>> variables = bank.init(jax.random.key(0), jnp.ones((5, 784)))
    >>> poses, presences = bank.apply(variables, jnp.ones((5, 784)), method="encode")
    >>> poses.shape, bank.apply(variables, poses + 1, presences, method="decode").shape
    ((5, 30, 2), (5, 784))
    """

    capsules: int
    pose_shape: tuple[int, ...]
    output_size: int
    recognition_sizes: Sequence[int] = (10,)
    generation_sizes: Sequence[int] = (20,)
    activation: Callable[[Array], Array] = nn.sigmoid
    local: bool = False
    pose_scale: float = 1.0
    dtype: Dtype | None = None

    def setup(self) -> None:
        if not self.recognition_sizes or not self.generation_sizes:
            raise ValueError("A capsule needs at least one layer of each kind of unit.")

        def units(size: int, gain: float = 1.0, bias_deviation: float = 0.0) -> _Units:
            return _Units(self.capsules, size, gain, bias_deviation, self.dtype)

        self.recognition = [units(size) for size in self.recognition_sizes]
        self.pose = units(math.prod(self.pose_shape))
        self.presence = units(1)
        # Spread biases make the first generation units tile the poses, rather than all meet at 0.
        first, *later = self.generation_sizes
        self.generation = [units(first, 1.0, math.sqrt(self.pose_scale)), *map(units, later)]
        self.drawing = units(self.output_size, 0.01)

    def __call__(self, inputs: Array) -> Array:
        """Encodes and decodes, with the poses unchanged."""
        return self.decode(*self.encode(inputs))

    def encode(self, inputs: Array) -> Encoded:
        """Each capsule's pose and presence."""
        hidden = inputs
        for index, layer in enumerate(self.recognition):
            hidden = self._centred(layer(hidden, shared=not (index or self.local)))
        poses = self.pose_scale * self.pose(hidden)
        poses = poses.reshape(*poses.shape[:-1], *self.pose_shape)
        return Encoded(poses, nn.sigmoid(self.presence(hidden)[..., 0]))

    def decode(self, poses: Array, presences: Array) -> Array:
        """Each capsule's drawing of its pose, times its presence."""
        if poses.shape != (*presences.shape[:-1], self.capsules, *self.pose_shape):
            raise ValueError(
                f"Expected poses [..., K, *pose] = [..., {self.capsules}, *{self.pose_shape}] and "
                f"presences [..., K], but got {poses.shape} and {presences.shape}."
            )
        hidden = poses.reshape(*presences.shape, math.prod(self.pose_shape))
        for layer in self.generation:
            hidden = self._centred(layer(hidden))
        return self.drawing(hidden, gates=presences, add=not self.local)

    def _centred(self, totals: Array) -> Array:
        """The same family of functions, as the next layer has biases, but far easier to train."""
        return self.activation(totals) - self.activation(jnp.zeros((), totals.dtype))
