"""The NumPy worker, and the C++ one on the installed library, against the stock worker."""

import contextlib
import functools
import queue
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest

from support.architectures import ARCHITECTURES
from support.example_workers import EXAMPLES, start_attached, worker_command
from support.gguf_file import write_gguf
from support.logits import FLOAT_KL_BOUND, assert_same_bits, chunked, hearth_logits, mean_kl
from support.model_folder import write_folder
from support.numpy_worker import NumpyWorker
from support.processes import Sandbox
from support.profile_file import PREDICTOR, THRESHOLD
from support.programs import (
    DEADLINE,
    ROOT,
    assert_failed,
    assert_refused,
    hearth,
    hearth_json,
    program,
    run,
)
from support.protos import open_channel, raises_status, worker, worker_grpc
from support.stand_in_gateway import BY_THRESHOLD, SESSION, GrpcGateway, describe_layers
from support.tiny_model import GPT2, OPT, Config, random_model, random_tokens

TOKENS = random_tokens(40)
STEPS = chunked(TOKENS[:35]) + chunked(TOKENS[35:], 1)
BRIEF = ("--raw", "-p", "Hello", "-n", 4, "--temp", 0, "--ignore-eos")
ACTIVATIONS = {
    "silu": Config(),
    "gelu_tanh, biased": GPT2,
    "relu, biased": OPT,
    **{name: ARCHITECTURES[name] for name in ("relu", "falcon-7b", "fatrelu", "bamboo")},
}


@pytest.fixture(scope="module")
def attached(tmp_path_factory):
    """Gives a worker's address. The tests share them, so each is loaded many times."""
    with contextlib.closing(Sandbox(tmp_path_factory.mktemp("workers"))) as box:
        yield functools.cache(lambda name: start_attached(box, name)[1])


def assert_like_the_stock_worker(logits, *choices):
    expected = logits()
    for workers in choices:
        # With float weights only the order of sums differs, so the bound can be far tighter.
        assert mean_kl(expected, logits(cpu_workers=workers)) < FLOAT_KL_BOUND / 100


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation(tmp_path, attached, name):
    path = write_folder(tmp_path / "model", random_model(ACTIVATIONS[name]))
    logits = functools.partial(hearth_logits, path, STEPS, hot_fraction=0.3)
    assert_like_the_stock_worker(logits, [attached("numpy")], [worker_command("plain")])


@pytest.mark.parametrize(
    ("kind", "selector", "how"),
    [
        ("swiglu", THRESHOLD, {}),
        ("swiglu", THRESHOLD, {"up_leads": True}),
        ("gelu", THRESHOLD, {}),
        ("relu", PREDICTOR, {}),
    ],
    ids=["gate leads", "up leads", "no gate", "lists"],
)
def test_each_selector(tmp_path, attached, prepared, kind, selector, how):
    profile = prepared(kind).hand_made(selector, **how).write(tmp_path / "profile")
    steps = [[piece | {"sparse": True} for piece in step] for step in STEPS]
    job = {"profile": str(profile), "quality": "fast", "hot_fraction": 0.3}
    logits = functools.partial(hearth_logits, prepared(kind).path, steps, **job)
    expected = logits()
    for workers in ([attached("numpy")], [worker_command("plain")]):
        assert mean_kl(expected, logits(cpu_workers=workers)) < FLOAT_KL_BOUND
    assert mean_kl(expected, logits(quality="exact")) > 5 * FLOAT_KL_BOUND


def test_the_numpy_worker_started_alone_and_beside_the_stock_one(model_file, sandbox):
    logits = functools.partial(hearth_logits, model_file, STEPS, hot_fraction=0.3)
    numpy, stock = worker_command("numpy"), worker_command("stock")
    assert_like_the_stock_worker(logits, [numpy], [numpy, stock])
    assert sandbox.pids() == []


def test_a_layer_with_no_neurons_for_the_worker(tmp_path, attached):
    path = write_gguf(tmp_path / "model", random_model(Config(neurons=32)))
    logits = functools.partial(hearth_logits, path, STEPS, hot_fraction=0)
    examples = [attached("numpy"), worker_command("plain")]
    assert_like_the_stock_worker(logits, examples, examples[::-1])


def test_the_example_builds_against_the_installed_package_alone(model_file, tmp_path):
    prefix, moved, build = tmp_path / "prefix", tmp_path / "moved here", tmp_path / "build"
    tree = program("hearth").parents[1]

    def cmake(*arguments):
        done = run("cmake", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    cmake("--install", tree, "--component", "development", "--prefix", prefix)
    prefix.rename(moved)
    assert [path.name for path in moved.glob("include/**/*.*")] == ["cpu_worker.h"]
    for package_file in moved.glob("**/*.cmake"):
        assert not any(str(folder) in package_file.read_text() for folder in (ROOT, tree))
    cmake("-S", EXAMPLES, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={moved}")
    cmake("--build", build)

    command = shlex.quote(str(build / "plain-worker"))
    logits = functools.partial(hearth_logits, model_file, STEPS, hot_fraction=0.3)
    over_grpc = logits(cpu_workers=[command], transport="grpc")
    assert mean_kl(logits(), over_grpc) < FLOAT_KL_BOUND / 100
    assert_same_bits(logits(cpu_workers=[command], transport="shm"), over_grpc)


@pytest.mark.parametrize(("link", "mapped"), [("shm", True), ("grpc", False)])
def test_a_worker_on_the_library_takes_the_link_that_is_asked_for(serve, sandbox, link, mapped):
    server = serve("--cpu-worker", worker_command("plain"), "--transport", link)
    assert len(server.generate(prompt="a", max_tokens=2).token_ids) == 2
    (pid,) = sandbox.pids("hearth-plain-worker")
    assert ("hearth-link" in Path(f"/proc/{pid}/maps").read_text()) == mapped


def run_counter(path, *arguments, options=()):
    command = shlex.join([str(program("hearth-test-library-worker")), *arguments])
    return hearth("run", path, *BRIEF, "--cpu-worker", command, *options)


@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_the_library_gives_codes_and_reports_exceptions(model_file, link):
    for quant, codes in (((), 0), (("--quant", "q4_0"), 2 * 3 * 287 * 96)):
        done = run_counter(model_file, options=("--transport", link, *quant))
        assert_failed(done, "the CPU worker failed", f" {codes} codes match")


def test_the_library_reports_what_a_load_throws(model_file):
    assert_refused(run_counter(model_file, "invalid"), "this width is unlucky")
    assert_refused(run_counter(model_file, "range"), "out of range")
    assert_failed(run_counter(model_file, "int"), "not a std::exception")


class FetchingGateway(GrpcGateway):
    """Answers each fetch with ones."""

    def load(self, layers, session=SESSION):
        inputs = queue.Queue()
        inputs.put(worker.LoadInput(request={"session": session, "layers": layers}))
        try:
            for reply in self.stub.LoadAndFetch(iter(inputs.get, None), timeout=DEADLINE):
                if reply.HasField("fetch"):
                    row = np.ones(layers[reply.fetch.layer].up.columns, "<f4").tobytes()
                    inputs.put(worker.LoadInput(chunk={"count": 1, "floats": row}))
        finally:
            inputs.put(None)


@pytest.mark.parametrize("name", ["numpy", "plain"])
def test_bad_commands_are_refused_and_leave_the_worker_usable(model_file, attached, name):
    gateway, x = FetchingGateway(attached(name)), np.ones((1, 96), np.float32)
    layers = describe_layers(model_file, [[3, 4, 40], [7]], "silu")
    with gateway.channel:
        gateway.load(layers)
        bad_lists = [(0, x, [positions]) for positions in ([3], [2**32 - 1], [1, 0], [1, 1])]
        bad_inputs = [(0, wrong, [None]) for wrong in (x[:, :-1], x[:0], x.repeat(2, 0))]
        others = [(2, x, [None]), (0, x, [BY_THRESHOLD]), (0, x[:0], [])]
        for command in (*bad_lists, *bad_inputs, *others):
            with raises_status("INVALID_ARGUMENT"):
                gateway.run(*command)
        with raises_status("INVALID_ARGUMENT"):
            gateway.run(0, x, [None], session=1)
        answer = gateway.run(0, x.repeat(2, 0), [[], [0, 2]])
        assert (answer.neurons_run, *answer.output.any(axis=1)) == (2, False, True)

        gateway.load(layers[:1])  # The same gateway loads again, and the rest is dropped.
        with raises_status("INVALID_ARGUMENT"):
            gateway.run(1, x, [None])
        layers[0].activation = 99
        with raises_status("INVALID_ARGUMENT", "activation"):
            gateway.load(layers)


@pytest.mark.parametrize("name", ["stock", "numpy"])
def test_a_worker_in_use_refuses_a_second_gateway(serve, model_file, attached, name):
    second = ("run", model_file, *BRIEF, "--cpu-worker", attached(name))
    for number in (signal.SIGKILL, signal.SIGTERM):
        first = serve("--cpu-worker", attached(name))
        if number == signal.SIGKILL:
            assert_failed(hearth(*second), "CPU worker could not load", "another gateway is using")
        assert len(first.generate(prompt="a", max_tokens=2).token_ids) == 2
        assert first.stats().worker_restarts == 0
        first.channel.close()
        first.process.send_signal(number)
        first.process.wait(DEADLINE)
    assert len(hearth_json(*second)["tokens"]) == 4


@pytest.mark.parametrize("name", ["stock", "numpy"])
def test_a_gateway_that_goes_in_mid_load_frees_the_worker(model_file, attached, name):
    layers = describe_layers(model_file, [[0]], "silu")
    layers[0].up.path += b".elsewhere"
    inputs = queue.Queue()
    inputs.put(worker.LoadInput(request={"layers": layers}))
    with open_channel(attached(name)) as channel:
        replies = worker_grpc.CpuWorkerStub(channel).LoadAndFetch(iter(inputs.get, None))
        assert any(reply.HasField("fetch") for reply in replies)
    inputs.put(None)
    assert hearth_json("run", model_file, *BRIEF, "--cpu-worker", attached(name))["tokens"]


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        pytest.param(lambda output: output[:-4], "it answered with", id="short"),
        pytest.param(lambda output: output[:-4] + b"\xff" * 4, "its answer in layer 0", id="NaN"),
        pytest.param(lambda output: b"\0\0\x80\x7f" + output[4:], "its answer in", id="infinite"),
    ],
)
def test_a_bad_answer_fails_the_request_and_not_the_server(serve, attach, spoil, phrase):
    faulty = NumpyWorker()
    server = serve("--cpu-worker", attach(faulty))
    expected = server.generate(prompt="a", max_tokens=4).token_ids
    faulty.spoil = spoil
    with raises_status("UNAVAILABLE", f"the CPU worker failed: {phrase}"):
        server.generate(prompt="a", max_tokens=4)
    faulty.spoil = bytes
    assert server.generate(prompt="a", max_tokens=4).token_ids == expected


def test_an_overflow_through_shared_memory_names_the_worker(model, tmp_path):
    names = [f"model.layers.1.mlp.{part}_proj.weight" for part in ("gate", "up")]
    huge = model.with_weights({name: model.weights[name] * 1e30 for name in names})
    path = write_gguf(tmp_path / "model", huge)
    done = hearth("run", path, *BRIEF, "--cpu-worker", worker_command("plain"))
    assert_failed(done, "the CPU worker failed: its answer in layer 1 is not a number")


def test_the_specification_names_all_that_the_proto_has():
    page = (ROOT / "docs/reference/worker-protocol.md").read_text(encoding="utf-8")
    proto = (ROOT / "proto/hearth/v1/cpu_worker.proto").read_text(encoding="utf-8")
    names = set(re.findall(r"(\w+) = \d+;", proto)) | set(re.findall(r"rpc (\w+)", proto))
    missing = {name for name in names if not re.search(rf"\b{name}\b", page)}
    assert {name for name in missing if not re.search("UNSPECIFIED|WEIGHT_TYPE", name)} == set()
