"""Starts a module in a real process without the seconds of importing, by forking a server.

The server has imported the libraries and computed nothing. So its forks share one seed of hashes,
show nothing that an import prints, and find no new plugin of JAX's. A test of those needs a new
interpreter.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import multiprocessing.connection
import os
import pathlib
import runpy
import signal
import socket
import subprocess
import sys
import tempfile

IMPORTED = ("capsjax.cli.commands", "matplotlib.figure", "orbax.checkpoint", "tensorboardX")


class Fork:
    """`python -m module arguments`, with the part of `subprocess.Popen` that the tests use."""

    def __init__(self, module, arguments, cwd, environment):
        self.returncode = None
        self._outputs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        self._watcher, theirs = multiprocessing.Pipe()
        with theirs:
            socket.send_fds(_server(), [b"."], [x.fileno() for x in (theirs, *self._outputs)])
        self._watcher.send((module, arguments, os.path.abspath(cwd), environment))
        self.pid = self._watcher.recv()

    def poll(self, timeout=0):
        if self.returncode is None and self._watcher.poll(timeout):
            self.returncode = self._watcher.recv()
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # it has only just ended
                os.kill(self.pid, signal.SIGKILL)

    def communicate(self, timeout):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        for file in self._outputs:
            file.seek(0)
        return [file.read() for file in self._outputs]


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    root = str(pathlib.Path(__file__).parents[1])
    with theirs:
        command = [sys.executable, "-m", __name__]
        server = subprocess.Popen(command, stdin=theirs, env=os.environ | {"PYTHONPATH": root})
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _wait_for_a_request():
    """Returns only in a new process. Its parent, a fork too, tells the test how it ended."""
    with socket.socket(fileno=os.dup(0)) as requests:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the watchers are reaped
        while descriptors := socket.recv_fds(requests, 1, 3)[1]:
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with multiprocessing.connection.Connection(descriptors[0]) as test:
        request = test.recv()
        if pid := os.fork():
            try:
                test.send(pid)
                test.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *descriptors[1:]]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return request


def main():
    import jax

    for name in IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    module, arguments, cwd, environment = _wait_for_a_request()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    # JAX read its variables when it was imported.
    jax.config.update("jax_platforms", environment["JAX_PLATFORMS"])
    jax.config.update("jax_num_cpu_devices", int(environment["JAX_NUM_CPU_DEVICES"]))
    jax.config.update("jax_compilation_cache_dir", environment.get("JAX_COMPILATION_CACHE_DIR"))
    sys.path[0], sys.argv[1:] = cwd, arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
