"""Sends every native call to `emulated.cc` in another process, which may be of another processor.

A message is arrays, each after its length: the kernel's name; the numbers of inputs, outputs and
options; each input's and output's shape and values; and each option's name and values.
"""

import subprocess
import threading

import jax
import numpy as np


def in_place_of_ffi_call(command):
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    one_at_a_time = threading.Lock()

    def send(values, dtype):
        values = np.frombuffer(values.encode(), "B") if dtype is str else np.asarray(values, dtype)
        server.stdin.write(np.int64(values.size).tobytes() + values.tobytes())

    def exchange(kernel, inputs, types, options):
        send(kernel, str)
        send([len(inputs), len(types), len(options)], np.int64)
        for array in [*inputs, *(np.full(x.shape, np.nan) for x in types)]:
            send(array.shape, np.int64)
            send(array, np.float32)
        for name, value in options.items():
            send(name, str)
            send(value, np.int64)
        server.stdin.flush()
        return [np.frombuffer(server.stdout.read(4 * x.size), "f").reshape(x.shape) for x in types]

    def ffi_call(target, types, **_):
        def call(*inputs, kernel, **options):
            def on_host(*inputs):
                with one_at_a_time:
                    return exchange(kernel, inputs, types, options)

            return jax.pure_callback(on_host, types, *inputs)

        return call

    return ffi_call
