"""A hub on loopback that holds acme/tiny."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from support.programs import DEADLINE

COMMIT = "c" * 40
# Well above a header plus what the kernel buffers on loopback.
MOST_SENT = 64 << 20


class Hub(HTTPServer):
    """Each file is its content, followed by zeros up to its size."""

    names = ("m.gguf",)

    def refuse(self, _request):
        """A test's own gives a status and headers for the requests that it turns away."""

    def publish(self, path, size=None, *, ranges=True):
        """The same file under each of `names`."""
        self.content = path.read_bytes()
        self.size = size or len(self.content)
        self.own = {}
        self.ranges = ranges
        self.sent = 0

    def publish_all(self, files):
        """By name, each one's content and size."""
        self.own, self.names, self.ranges, self.sent = files, tuple(files), True, 0

    def file(self, name):
        return self.own.get(name) or (self.content, self.size)


class Handler(BaseHTTPRequestHandler):
    timeout = DEADLINE

    def do_GET(self):
        hub = self.server
        if refusal := hub.refuse(self):
            self.send_response(refusal[0])
            for header in refusal[1]:
                self.send_header(*header)
            self.end_headers()
        elif "/revision/" in self.path:
            self.send_json({"sha": COMMIT})
        elif "/tree/" in self.path:
            self.send_json([entry(name, *hub.file(name)) for name in hub.names])
        else:
            with contextlib.suppress(ConnectionError):
                self.send_file(hub)

    def send_json(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def send_file(self, hub):
        content, size = hub.file(self.path.partition(f"/{COMMIT}/")[2])
        asked = hub.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        at, end = (int(asked[1]), int(asked[2] or size - 1) + 1) if asked else (0, size)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", end - at)
        if asked:
            self.send_header("Content-Range", f"bytes {at}-{end - 1}/{size}")
        self.end_headers()
        while at < end and hub.sent < MOST_SENT:
            count = min(end - at, 1 << 16)
            hub.sent += count
            self.wfile.write(content[at : at + count].ljust(count, b"\0"))
            at += count


def entry(name, content, size):
    return {
        "type": "file",
        "path": name,
        "size": size,
        "lfs": {"oid": hashlib.sha256(content).hexdigest()},
    }


@contextlib.contextmanager
def serving_hub(monkeypatch):
    with Hub(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()
