import contextlib
import functools

import pytest

from support.gguf_file import write_gguf
from support.hub import serving_hub
from support.numpy_worker import listen
from support.prepared import MODELS, Prepared
from support.processes import Sandbox
from support.server import servers_in
from support.simulator import Simulator
from support.tiny_model import Config, random_model


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))


@pytest.fixture(scope="session")
def model():
    return random_model(Config())


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "tiny.gguf", model)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """Gives a model of support.prepared by name, with a profile that is made only once."""
    return functools.cache(lambda kind: Prepared(tmp_path_factory.mktemp(kind), MODELS[kind]))


@pytest.fixture
def serve(sandbox, model_file):
    """Starts a server on a free port and waits for it; given an address, does not wait."""
    with servers_in(sandbox, model_file) as start:
        yield start


@pytest.fixture(scope="module")
def serve_module(model_file, tmp_path_factory):
    """The same for servers that a module's tests share. Each has a sandbox of its own."""
    with contextlib.ExitStack() as stack:

        def start(*options, **how):
            box = stack.enter_context(contextlib.closing(Sandbox(tmp_path_factory.mktemp("serve"))))
            return stack.enter_context(servers_in(box, model_file))(*options, **how)

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def attach(sandbox):
    """Serves a worker from this process, and gives the value for --cpu-worker."""
    servers = []

    def start(servicer, scheme="unix"):
        path = f"unix:{sandbox.folder}/worker-{len(servers)}"
        server, port = listen(servicer, path if scheme == "unix" else "127.0.0.1:0")
        servers.append(server)
        return path if scheme == "unix" else f"grpc://127.0.0.1:{port}"

    yield start
    for server in servers:
        server.stop(0).wait()


@pytest.fixture
def hub(monkeypatch):
    with serving_hub(monkeypatch) as mock:
        yield mock


@pytest.fixture
def simulator(monkeypatch, tmp_path):
    return Simulator(monkeypatch, tmp_path)
