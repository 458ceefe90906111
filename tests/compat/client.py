"""A gRPC client with stubs from the released .proto files, and a program for it to call."""

import contextlib
import subprocess
import time

import grpc

from compat.programs import DEADLINE, RELEASED, words
from compat.protos import find_methods


class Stub:
    def __init__(self, channel, service):
        self.channel, self.service = channel, service
        self.methods = find_methods(RELEASED / "proto", service)

    def call(self, name, **fields):
        """The response, or a list of them from a stream."""
        kind, request, response = self.methods[name]
        method = getattr(self.channel, kind)(
            f"/{self.service}/{name}", request.SerializeToString, response.FromString
        )
        answer = method(request(**fields), timeout=DEADLINE)
        return list(answer) if kind == "unary_stream" else answer


def wait_for(condition, process):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert process.poll() is None, f"{process.args[0]} has exited"
        assert time.monotonic() < deadline, f"{process.args[0]} hangs"
        time.sleep(0.005)


@contextlib.contextmanager
def listening(socket, *command, **options):
    """Gives the process and a channel to it, once it has made `socket`."""
    with subprocess.Popen(words(*command), **options) as process:
        try:
            wait_for(socket.exists, process)
            with grpc.insecure_channel(f"unix:{socket}") as channel:
                grpc.channel_ready_future(channel).result(DEADLINE)
                yield process, channel
        finally:
            process.kill()
