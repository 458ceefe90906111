"""A stock grpcio client of `hearth serve`."""

import contextlib
import os
import shutil

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.processes import paused, wait_until
from support.programs import DEADLINE, program, run
from support.protos import api, api_grpc, open_channel

LONG_CONTEXT = 1 << 16  # Even a tiny model needs many seconds to fill it.


def request(**fields):
    """Greedy and deaf to end tokens, unless the fields say otherwise."""
    defaults = {"sampling": api.Sampling(temperature=0), "ignore_eos": True}
    return api.GenerateRequest(**defaults | fields)


def content(response):
    """Without the fields that depend on what else the server has done."""
    copy = api.GenerateResponse()
    copy.CopyFrom(response)
    copy.ClearField("timings")
    copy.usage.ClearField("cached_tokens")
    return copy


def joined(stream):
    """Its messages as one. The last alone must have the fields that sum up."""
    *early, last = messages = list(stream)
    summary = {"finish_reason", "usage", "timings", "quality"}
    assert summary <= {field.name for field, _ in last.ListFields()}
    assert not summary & {field.name for message in early for field, _ in message.ListFields()}
    whole = api.GenerateResponse()
    for message in messages:
        whole.MergeFrom(message)
    whole.text = "".join(message.text for message in messages)
    whole.reasoning = "".join(message.reasoning for message in messages)
    return whole


def grpcurl(*arguments):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not on PATH")
    return run("grpcurl", *arguments)


class Server:
    def __init__(self, process, address, sandbox=None, credentials=None, options=()):
        self.process = process
        self.address = address
        self.sandbox = sandbox
        self.channel = open_channel(address, credentials, options)
        self.stub = api_grpc.InferenceStub(self.channel)

    @property
    def http_address(self):
        return self.process.wait_for_log(r"HTTP on (\S+)\n")[1]

    @contextlib.contextmanager
    def client(self, credentials=None, options=()):
        """Another, with a connection of its own."""
        options = [("grpc.use_local_subchannel_pool", 1), *options]
        other = Server(self.process, self.address, self.sandbox, credentials, options)
        with other.channel:
            yield other

    def generate(self, **fields):
        return self.stub.Generate(request(**fields), timeout=DEADLINE)

    def submit(self, **fields):
        return self.stub.Generate.future(request(**fields), timeout=DEADLINE)

    def stream(self, **fields):
        return self.stub.GenerateStream(request(**fields), timeout=DEADLINE)

    def endless_stream(self):
        """Under way on return. With LONG_CONTEXT it outlasts any test."""
        stream = self.stream(prompt="and so on")
        next(stream)
        return stream

    def stats(self):
        return self.stub.GetStats(api.GetStatsRequest(), timeout=DEADLINE)

    def wait_for_requests(self, count):
        def present():
            stats = self.stats()
            return stats.running_requests + stats.waiting_requests

        wait_until(lambda: present() == count, f"{count} requests")

    def wait_until_idle(self):
        def busy():
            stats = self.stats()
            return stats.running_requests + stats.waiting_requests + stats.used_kv_pages

        wait_until(lambda: not busy(), "no requests, and no pages in use")

    def health(self, service=""):
        answer = health_pb2_grpc.HealthStub(self.channel).Check(
            health_pb2.HealthCheckRequest(service=service), timeout=DEADLINE, wait_for_ready=True
        )
        return answer.ServingStatus.Name(answer.status)


def together(server, requests):
    server.wait_until_idle()
    with paused(server.sandbox.worker("GPU")):
        streams = [server.stream(**fields) for fields in requests]
        server.wait_for_requests(len(requests))
    return [content(joined(stream)) for stream in streams]


def alone(server, requests):
    return [content(server.generate(**fields)) for fields in requests]


def mixed_requests(prompts, max_tokens):
    """Greedy and sampled, and some that score their prompts."""
    return [
        {
            "token_ids": prompt,
            "max_tokens": max_tokens + index,
            "logprobs": 2,
            "prompt_logprobs": 1 if index % 4 == 3 else None,
            "sampling": {"temperature": index % 2, "seed": index, "frequency_penalty": index % 3},
        }
        for index, prompt in enumerate(prompts)
    ]


@contextlib.contextmanager
def servers_in(sandbox, model_file):
    servers = []

    def start(*options, address=None, launcher=(), context=LONG_CONTEXT, path=model_file):
        command = [*launcher, program("hearth"), "serve", path, "--hot-fraction", 0.3]
        command += ["-c", context, "--grpc", address or "127.0.0.1:0", *options]
        command += () if "--http" in options else ("--http", "127.0.0.1:0")
        # Drafts would hurry an endless answer, and make counts of steps vary.
        command += (
            ("--draft", "off") if context == LONG_CONTEXT and "--draft" not in options else ()
        )
        process = sandbox.start(*command, env=os.environ | sandbox.environment)
        address = address or process.wait_for_log(r"gRPC on (\S+)\n")[1]
        servers.append(Server(process, address, sandbox))
        return servers[-1]

    yield start
    for server in servers:
        server.channel.close()
