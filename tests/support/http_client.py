"""Clients of `hearth serve` over HTTP: the stock `openai`, and a socket for what it cannot do."""

import http.client
import json
import socket
from typing import NamedTuple

import openai

from support.programs import DEADLINE

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
# With LONG_CONTEXT it outlasts any test.
ENDLESS = {"prompt": "and so on", "ignore_eos": True}
SHORT = {"prompt": "a", "max_tokens": 3, "ignore_eos": True, "temperature": 0}


def openai_client(server, key="unused", scheme="http", verify=True):
    return openai.OpenAI(
        base_url=f"{scheme}://{server.http_address}/v1",
        api_key=key,
        max_retries=0,
        timeout=DEADLINE,
        http_client=openai.DefaultHttpxClient(verify=verify, trust_env=False),
    )


def user(text):
    return [{"role": "user", "content": text}]


def request_head(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post_bytes(path, body, *headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return request_head("POST", path, f"Content-Length: {len(data)}", *headers) + data


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body.decode())

    def events(self):
        assert (self.status, self.headers.get_content_type()) == (200, "text/event-stream")
        return parse_events(self.body)

    def assert_error(self, status, *phrases):
        assert self.status == status, self.body
        error = self.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        for phrase in phrases:
            assert str(phrase) in error["message"]
        assert ("Retry-After" in self.headers) == (status in (429, 503))
        return error


def parse_events(body):
    *events, rest = body.decode().split("\n\n")
    assert rest == ""
    events = [event for event in events if not event.startswith(":")]
    assert all(event.startswith("data: ") for event in events)
    return [event[6:] if event == "data: [DONE]" else json.loads(event[6:]) for event in events]


class Connection:
    """Sends any bytes, and reads the replies with Python's own parser."""

    def __init__(self, address, data=b"", source=""):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host.strip("[]"), int(port)), DEADLINE, (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def makefile(self, mode):
        """For HTTPResponse. With no buffer, it takes nothing of the next reply."""
        return _Exact(self.socket.makefile(mode, buffering=0))

    def send(self, data):
        self.socket.sendall(data)

    def begin_reply(self, method=None):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return response

    def reply(self, method=None):
        with self.begin_reply(method) as response:
            return Reply(response.status, response.headers, response.read())

    def ended(self):
        """Waits for the end, or for one more byte."""
        return self.socket.recv(1) == b""


class _Exact:
    """A raw file whose read() returns all that was asked for, as HTTPResponse expects."""

    def __init__(self, raw):
        self._raw = raw

    def __getattr__(self, name):
        return getattr(self._raw, name)

    def read(self, size=-1):
        data = b""
        while len(data) != size and (more := self._raw.read(size - len(data) if size > 0 else -1)):
            data += more
        return data


def exchange(address, data):
    with Connection(address, data) as connection:
        return connection.reply()


def get(server, path, *headers):
    return exchange(server.http_address, request_head("GET", path, *headers))


def post(server, path, body, *headers):
    return exchange(server.http_address, post_bytes(path, body, *headers))
