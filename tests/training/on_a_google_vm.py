"""Uses TFDS, and then reads from a store. It prints the bytes, and any other host that was sought.

A look-up of any host but loopback is stopped before it leaves the process.
"""

import contextlib
import sys

from capsjax.data import tfds
from capsjax.data.catalog import DATASETS
from capsjax.storage.files import as_path


def main():
    sought = []

    def only_loopback(event, arguments):
        if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
            host = arguments[1][0] if event == "socket.connect" else arguments[0]
            if host != "127.0.0.1":
                sought.append(host)
                raise OSError(f"{host} is not on loopback")

    sys.addaudithook(only_loopback)
    tfds.registered_files(DATASETS["mnist"])
    for name in ("mnist", "no_such_set", "kaggle:no_such_set"):
        with contextlib.suppress(ValueError):
            tfds.import_tfds().builder(name)
    print(as_path("gs://bucket/file").read_bytes(), sought)


if __name__ == "__main__":
    main()
