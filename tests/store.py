"""The part of Cloud Storage's JSON interface that gcsfs uses, as a server on loopback."""

import collections
import contextlib
import http.server
import json
import re
import sys
import threading
import time
import urllib.parse

MESSAGES = {401: "Anonymous caller", 403: "No access", 404: "No such object", 429: "Slow down"}


class Store(http.server.ThreadingHTTPServer):
    """One bucket, whatever its name.

    Attributes:
        objects: the bytes under each name.
        fault: given a request's method and object, may return a status to answer with.
        refused: how often each status has been answered, 404 aside.
        seconds_between_writes: a sooner write to the same object gets 429, as from the real store.
        token: if set, requests must carry it. The server then also plays a VM's metadata server.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.parts, self.written_at = {}, {}, {}
        self.refused = collections.Counter()
        self.fault, self.seconds_between_writes, self.token = lambda method, name: None, 1.0, None
        self.host = f"127.0.0.1:{self.server_port}"

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), ConnectionError):  # clients get killed
            super().handle_error(*arguments)


@contextlib.contextmanager
def serving():
    with Store() as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url, store = urllib.parse.urlsplit(self.path), self.server
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path == "/" or url.path.startswith("/computeMetadata/"):
            return self._as_metadata_server(url.path)
        name = urllib.parse.unquote(url.path.partition("/o/")[2])
        name, size = name or query.get("name", ""), int(self.headers["Content-Length"] or 0)
        if len(data := self.rfile.read(size)) < size:
            return None
        if query.get("uploadType") == "multipart":
            _, head, rest = data.split(b"\n\n", 2)
            name, data = json.loads(head.partition(b"\n")[0])["name"], rest.rpartition(b"\n--")[0]
        if store.token and self.headers["Authorization"] != f"Bearer {store.token}":
            return self._refuse(401)
        if status := store.fault(self.command, name or query.get("prefix", "")):
            return self._refuse(status)
        if query.get("uploadType") == "resumable":
            return self._write_in_parts(name, data)
        if self.command == "POST":
            return self._write(name, data)
        if not name:
            return self._answer(self._listing(query) if url.path.endswith("/o") else {})
        found = store.objects.pop if self.command == "DELETE" else store.objects.get
        if (data := found(name, None)) is None:
            return self._refuse(404)
        if query.get("alt") != "media":
            return self._answer(_described(name, data))
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            data = data[int(part[1]) : int(part[2]) + 1]
        return self._answer(data)

    do_POST = do_DELETE = do_GET

    def _write(self, name, data):
        store, now = self.server, time.monotonic()
        if now - store.written_at.get(name, -1e9) < store.seconds_between_writes:
            return self._refuse(429)
        store.objects[name], store.written_at[name] = data, now
        return self._answer(_described(name, data))

    def _write_in_parts(self, name, data):
        """A large object comes as a request for an address, and then its parts."""
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", self.headers["Content-Range"] or "")
        if not part:
            return self._answer(b"", Location=f"http://{self.server.host}{self.path}")
        so_far = self.server.parts[name] = self.server.parts.get(name, b"")[: int(part[1])] + data
        if len(so_far) < int(part[2]):
            return self._answer(b"", 308, Range=f"bytes=0-{len(so_far) - 1}")
        return self._write(name, self.server.parts.pop(name))

    def _listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name, data in sorted(self.server.objects.copy().items()):
            first, slash, _ = name.removeprefix(prefix).partition("/")
            if name.startswith(prefix) and slash and "delimiter" in query:
                folders.add(f"{prefix}{first}/")
            elif name.startswith(prefix):
                items.append(_described(name, data))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def _as_metadata_server(self, path):
        if path.endswith("/token"):
            return self._answer({"access_token": self.server.token, "expires_in": 3600})
        if "service-accounts" in path:
            return self._answer({"email": "job@example.invalid", "scopes": []})
        return self._answer(b"googleapis.com" if "universe" in path else b"project")

    def _refuse(self, status):
        if status != 404:
            self.server.refused[status] += 1
        error = {"code": status, "message": MESSAGES.get(status, "Unavailable")}
        self._answer({"error": error}, status)

    def _answer(self, value, status=200, **headers):
        is_json = isinstance(value, dict)
        body = json.dumps(value).encode() if is_json else value
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if is_json else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        for header in (headers | {"Metadata-Flavor": "Google"}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _described(name, data):
    return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(data))}
