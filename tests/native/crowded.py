"""Keeps both of XLA's threads in long loops of kernels, whose helpers fill the pool's queues."""

import concurrent.futures

import jax
import numpy as np
from jax import lax

from capsjax.convolution import convolve
from tests.helpers import assert_close, normal

CALLS = 1100  # a queue holds 1,024 tasks, and the pool runs any further one inline
IDENTITY = np.pad(np.eye(8, dtype=np.float32)[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)])


def copied(images):
    images = convolve(images, IDENTITY, 1, "SAME", method="lax")  # which moves on to the pool
    return lax.fori_loop(
        0, CALLS, lambda _, x: convolve(x, IDENTITY, 1, "SAME", method="patches"), images
    )


def main():
    images = normal(2, 8, 16, 16, 8)
    summed = jax.pmap(lambda x: lax.psum(copied(x), "device"), "device")(images)
    assert_close(np.asarray(summed)[0], images.sum(0))
    compiled = jax.jit(copied).lower(images[0]).compile()
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert_close(list(threads.map(lambda x: np.asarray(compiled(x)), images)), list(images))


if __name__ == "__main__":
    main()
