"""No crowd of connections, and no shortage of descriptors, leaves a port dead."""

import contextlib
import os
import resource
import socket

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.certificates import make_identity
from support.http_client import get
from support.processes import open_files
from support.programs import DEADLINE, program
from support.protos import open_channel

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), DEADLINE)


@contextlib.contextmanager
def idle_connections(address, count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(connect(address)).sendall(HTTP2_PREFACE)
        yield


def assert_serves(address, service="liveness"):
    with open_channel(address, options=[("grpc.use_local_subchannel_pool", 1)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        answer = check(
            health_pb2.HealthCheckRequest(service=service), timeout=20, wait_for_ready=True
        )
        assert answer.status == answer.SERVING


@contextlib.contextmanager
def no_descriptors(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def test_idle_connections_make_way_and_calls_stay(serve):
    server = serve(launcher=("prlimit", "--nofile=400:400"))
    assert "raise ulimit -n" in server.process.log()
    stream = server.endless_stream()
    with idle_connections(server.address, 600):
        assert_serves(server.address)
        assert get(server, "/health").status == 200
        assert len(open_files(server.process.pid)) < 200
    assert stream.is_active()
    assert server.stats().running_requests == 1


def test_both_ports_outlast_a_shortage(server):
    with no_descriptors(server.process.pid):
        for address in (server.address, server.http_address):
            with connect(address):
                server.process.wait_for_log(f"{address} takes no connections")
    assert_serves(server.address)
    assert get(server, "/health").status == 200


def test_so_does_a_workers(sandbox):
    variables = os.environ | sandbox.environment | {"HEARTH_WORKER_ADDRESS": "127.0.0.1:0"}
    worker = sandbox.start(program("hearth-cpu-worker"), env=variables)
    address = worker.wait_for_log(r"listening on (\S+)\n")[1]
    with no_descriptors(worker.pid), connect(address):
        worker.wait_for_log("takes no connections")
    assert_serves(address, "")


def test_grpcs_own_errors_are_logged(serve, tmp_path):
    chain, key = make_identity(tmp_path)
    server = serve("--tls-cert", chain, "--tls-key", key, context=64)
    with idle_connections(server.address, 1):
        server.process.wait_for_log("warning: gRPC: .*[Hh]andshake")


@pytest.mark.parametrize("scheme", ["unix:", "unix://"])
def test_a_unix_socket_is_taken_over_only_from_the_dead(serve, sandbox, scheme):
    address = f"{scheme}{sandbox.folder}/socket"
    first = serve(address=address, context=64)
    assert_serves(address)
    second = serve(address=address, context=64)
    assert second.process.wait(DEADLINE) == 1
    assert "in use" in second.process.log()
    first.process.kill()
    first.process.wait()
    serve(address=address, context=64)
    assert_serves(address)
