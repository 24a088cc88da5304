"""Prints the number of XLA's threads, and a digest of every kernel's results on many tasks."""

import hashlib
import pathlib

import jax
import numpy as np

from capsjax import fused_dynamic_routing, squash
from capsjax.convolution.maps import Deferred
from capsjax.routing.implicit import votes_of
from tests.helpers import normal
from tests.native.test_kernels import both_ways, fused


def main():
    results = [
        both_ways(
            fused(stride, "SAME", method, rectify=True, with_moments=True),
            Deferred(normal(batch, side, side, 70), normal(2, 70), rectify=True),
            *(normal(taps, taps, 70, 130), normal(130)),
            is_native=True,
        )
        for method in ("patches", "winograd")
        for batch, side, taps, stride in [
            (6, 45, 5, 2),
            (1, 9, 5, 2),
            (17, 21, 5, 2),
            (1, 99, 3, 1),
        ]
    ]
    maps = Deferred(normal(20, 30, 30, 40), normal(2, 40), rectify=True)
    results.append(both_ways(lambda x: (squash(x.array()), x.max_pooled(3, 2, 1)), maps))
    small = normal(900, 16, 8), normal(16, 4, 8, 16)
    results.append(both_ways(lambda *x: fused_dynamic_routing(*x).poses, *small))
    poses, weights = normal(70, 200, 16), normal(200, 10, 16, 16) / 30
    results += [
        both_ways(lambda *x: fused_dynamic_routing(*x).poses, poses, weights, is_native=True),
        both_ways(lambda *x: fused_dynamic_routing(*x).poses, poses, weights[0], is_native=True),
        both_ways(
            lambda u, w, q: votes_of(u, w).agree(q),
            poses,
            weights,
            normal(70, 10, 16),
            is_native=True,
        ),
    ]
    data = b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(results))
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(sum("XLAEigen" in name for name in names), hashlib.sha256(data).hexdigest())


if __name__ == "__main__":
    main()
