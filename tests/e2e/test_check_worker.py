"""`hearth check-worker` passes workers that are right, and says what is wrong with the others."""

import itertools
import json
import os
import re
import runpy
import shlex
import signal
import sys
import threading

import grpc
import numpy as np
import pytest

from support.processes import wait_until
from support.programs import DEADLINE, ROOT, assert_refused, hearth, parse_result, program
from support.protos import worker
from support.proxy_worker import Proxy, command_for

EXAMPLE = (sys.executable, str(ROOT / "cpu_worker/examples/numpy_worker.py"))
QUICK_TIMING = ("--timed-weights", "256K")


def check(candidate, *options, only=()):
    chosen = itertools.chain.from_iterable(("--only", name) for name in only)
    return hearth("check-worker", candidate, "--json", *chosen, *options)


def details(report, result):
    return {each["name"]: each["detail"] for each in report["checks"] if each["result"] == result}


def names_on(report, link):
    return {each["name"] for each in report["checks"] if each["link"] == link}


def assert_all_passed(done):
    report = parse_result(done)
    assert (report["passed"], report["failed"], report["skipped"]) == (len(report["checks"]), 0, 0)
    return report


def assert_fails(done, reasons):
    """Exactly these checks fail, each with a reason that matches its pattern."""
    report = json.loads(done.stdout)
    failures = details(report, "failed")
    assert set(failures) == set(reasons), done.stdout
    assert (done.returncode, report["failed"]) == (1, len(reasons))
    for name, pattern in reasons.items():
        assert re.search(pattern, failures[name]), failures[name]
    assert next(iter(failures.values())) in done.stderr.splitlines()[-1]
    assert report["timings"] == []
    return report


@pytest.fixture
def stock():
    return shlex.quote(str(program("hearth-cpu-worker")))


@pytest.fixture
def running(sandbox):
    """Starts a worker to attach to, and gives its address."""

    def start(*command):
        path = sandbox.folder / "running"
        sandbox.start(*command, env=os.environ | {"HEARTH_WORKER_ADDRESS": f"unix:{path}"})
        wait_until(path.exists, "the worker to listen")
        return f"unix:{path}"

    return start


@pytest.fixture
def proxy(attach, running):
    return lambda **fault: attach(Proxy(running(program("hearth-cpu-worker")), **fault))


def test_the_stock_worker_passes_over_both_links(stock, sandbox):
    report = assert_all_passed(check(stock, *QUICK_TIMING))
    on_both = names_on(report, "shm") & names_on(report, "grpc")
    assert {"weights Q4_K", "activation dReLU", "batch largest", "bad layer", "exit"} <= on_both
    assert {"fences", "lending", "bad fence", "speed"} <= names_on(report, "shm") - on_both
    assert len(report["timings"]) == 3
    for timing in report["timings"]:
        assert timing["ratio"] == pytest.approx(timing["stock_seconds"] / timing["seconds"])
        assert timing["ratio"] == pytest.approx(timing["bytes_per_s"] / timing["stock_bytes_per_s"])
    dense = report["timings"][0]
    assert dense["bytes_per_s"] * dense["seconds"] == pytest.approx(64 * 3 * 4096 * 18 / 32)
    assert (sandbox.pids(), list(sandbox.folder.iterdir())) == ([], [])


def test_the_stock_worker_passes_when_attached(running):
    address = running(program("hearth-cpu-worker"))
    report = assert_all_passed(check(address, only=["weights Q4", "bad list", "second"]))
    assert "another gateway" in details(report, "passed")["second gateway"]
    assert names_on(report, "shm") == set()


def test_the_numpy_example_passes(running):
    report = assert_all_passed(check(running(*EXAMPLE), *QUICK_TIMING))
    assert {"weights Q6_K", "second gateway", "speed"} <= names_on(report, "grpc")
    started = assert_all_passed(check(shlex.join(EXAMPLE), only=["exit"]))
    assert [each["link"] for each in started["checks"]] == ["grpc"] * 3


class Rounding:
    """A matrix that rounds what it is multiplied with, as coarsely as its type allows."""

    __array_ufunc__ = None

    def __init__(self, weights, kind):
        self.weights, self.kind, self.shape = weights, kind, weights.shape

    T = property(lambda self: Rounding(self.weights.T, self.kind))

    def __rmatmul__(self, x):
        if self.kind == worker.WEIGHT_TYPE_F16:
            x = x.astype(np.float16)
        elif self.kind == worker.WEIGHT_TYPE_BF16:
            x = ((x.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
        elif self.kind != worker.WEIGHT_TYPE_F32:
            step = np.abs(x).max(axis=1, keepdims=True) / 127 + 1e-30
            x = np.round(x / step) * step
        return x @ self.weights


def test_a_worker_that_rounds_more_than_the_stock_one_passes(attach):
    class Coarse(runpy.run_path(EXAMPLE[1])["Worker"]):
        def Cold(self, requests, context):
            for layer, (weights,) in self.layers:
                for part in weights.keys() - {"up_bias"}:
                    weights[part] = Rounding(weights[part], getattr(layer, part).load_as)
            yield from super().Cold(requests, context)

    only = ["weights", "activation", "bias", "selection threshold"]
    report = assert_all_passed(check(attach(Coarse()), only=only))
    assert not details(report, "passed")["weights BF16"].startswith("within 0%")


def test_the_report_as_text(stock):
    done = hearth("check-worker", stock, "--only", "SPEED", "--transport", "grpc", *QUICK_TIMING)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^ok +grpc handshake .*shared memory", done.stdout)
    assert re.search(
        r"\nbatch of 32( +\d+\.\d+){5}\n\n3 passed, 0 failed, 0 skipped\n$", done.stdout
    )


def each_layer(change):
    def load(request, _context):
        for layer in request.layers:
            change(layer)

    return {"load": load}


def mistakes(wrong, right):
    def change(layer):
        if layer.activation == right:
            layer.activation = wrong

    return each_layer(change)


def outputs(change):
    def answer(response, request):
        values = np.frombuffer(response.output, "<f4").reshape(len(request.selections), -1)
        response.output = change(values.copy()).astype("<f4").tobytes()

    return {"answer": answer}


def drop_a_neuron(request):
    for selection in request.selections:
        if len(selection.neurons) > 10:
            del selection.neurons[-1]


def take_empty_for_all(request):
    for selection in request.selections:
        if selection.kind == selection.KIND_LIST and not selection.neurons:
            selection.kind = selection.KIND_ALL


def raise_threshold(request):
    request.threshold *= 1.05


def drop_empty_layers(request, _context):
    kept = [layer for layer in request.layers if layer.neurons]
    request.ClearField("layers")
    request.layers.extend(kept)


def count_one_token(response, request):
    response.neurons_run //= len(request.selections)


def jitter():
    calls = itertools.count()
    return outputs(lambda y: y * np.float32(1 + next(calls) % 3 * 2**-23))


def spoil_last(value, where=lambda _: True):
    def change(values):
        if where(values):
            values[-1, -1] = value
        return values

    return outputs(change)


WRONG = {
    "the other GELU": (
        mistakes(worker.ACTIVATION_GELU_TANH, right=worker.ACTIVATION_GELU),
        {"activation exact GELU": "it is what tanh GELU gives", "activation tanh GELU": None},
    ),
    "plain ReLU": (
        mistakes(worker.ACTIVATION_RELU, right=worker.ACTIVATION_FATRELU),
        {"activation FATReLU": "it is what ReLU gives", "activation ReLU": None},
    ),
    "GELU for SiLU": (
        mistakes(worker.ACTIVATION_GELU, right=worker.ACTIVATION_SILU),
        {"weights Q4_0": "GELU gives", "weights Q2_K": "GELU gives"},
    ),
    "no bias": (
        each_layer(lambda layer: layer.ClearField("up_bias")),
        {"bias": "with a bias.* is off by", "weights F32": None},
    ),
    "the gate always leads": (
        each_layer(lambda layer: layer.thresholding.ClearField("up_leads")),
        {"selection threshold": "up leads.*threshold 0.15", "selection full": None},
    ),
    "a threshold 5% high": ({"request": raise_threshold}, {"selection threshold": "is off by"}),
    "a dropped neuron": (
        {"request": drop_a_neuron},
        {"selection list": r"position \d+ is missing", "selection empty": None},
    ),
    "empty means all": ({"request": take_empty_for_all}, {"selection empty": "be all zeros"}),
    "0.1% too large": (
        outputs(lambda y: y * 1.001),
        {"weights F32": r"off by 0\.1%", "weights Q4_0": None},
    ),
    "a token out of place": (
        outputs(lambda y: np.roll(y, len(y) > 16, axis=0)),
        {"batch mixed": "token 1 of 17", "weights F32": None},
    ),
    "the largest batch's end": (
        spoil_last(1, where=lambda y: len(y) == 512),
        {"batch largest": "token 512 of 512.*element 2079 is 1 instead"},
    ),
    "a NaN": (spoil_last(np.nan), {"weights Q8_0": "holds NaN"}),
    "a hidden NaN": (outputs(np.nan_to_num), {"input NaN": "hides", "input zero": None}),
    "a short answer": (outputs(lambda y: y[:, 1:]), {"no_skip": "1148 bytes instead of 1152"}),
    "the last bit varies": (jitter(), {"repeatability": "two different", "weights F32": None}),
    "a miscount": ({"answer": count_one_token}, {"counters": r"neurons_run is \d+ instead"}),
    "renumbered layers": ({"load": drop_empty_layers}, {"empty layer": "layer 1 is out of range"}),
}


@pytest.mark.parametrize(("fault", "reasons"), WRONG.values(), ids=WRONG)
def test_a_wrong_worker_fails_and_is_told_why(proxy, fault, reasons):
    """A check with no reason must still pass."""
    done = check(proxy(**fault), only=reasons)
    assert_fails(done, {name: reason for name, reason in reasons.items() if reason})


def test_a_dropped_neuron_shows_in_every_weight_type(proxy):
    report = json.loads(check(proxy(request=drop_a_neuron), only=["weights"]).stdout)
    assert (report["passed"], report["failed"]) == (2, 24), details(report, "passed")


def test_a_worker_that_takes_one_type_is_checked_on_that(proxy):
    def take_only_q4(request, context):
        if any(layer.up.type != worker.WEIGHT_TYPE_Q4_0 for layer in request.layers):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "only Q4_0, sorry")

    done = check(proxy(load=take_only_q4, request=drop_a_neuron), only=["weights F", "batch mixed"])
    report = assert_fails(done, {"batch mixed": r"^Q4_0.*position \d+ is missing"})
    assert "only Q4_0, sorry" in details(report, "skipped")["weights F16"]


@pytest.mark.parametrize(
    ("status", "reason"),
    [("INVALID_ARGUMENT", "refuses every layer"), ("INTERNAL", "^F32.*no way")],
)
def test_a_worker_that_loads_nothing_fails(proxy, status, reason):
    candidate = proxy(load=lambda _, context: context.abort(grpc.StatusCode[status], "no way"))
    assert_fails(check(candidate), {"load": reason})


def test_another_version_fails_the_handshake(proxy):
    report = assert_fails(check(proxy(version=2)), {"handshake": "version 2 .*, not 1"})
    assert report["passed"] == 0


def test_a_program_that_is_no_worker_fails_the_handshake():
    assert_fails(check("sh -c 'echo no licence; exit 4'"), {"handshake": "status 4.*no licence"})
    assert_fails(check("sleep 600", "--worker-timeout", 0.2), {"handshake": "did not answer"})


def test_a_worker_that_stalls_is_given_up(proxy):
    over = threading.Event()
    done = check(
        proxy(answer=lambda *_: over.wait(DEADLINE)), "--worker-timeout", 0.5, only=["bad"]
    )
    over.set()
    first = ("bad layer", "bad position: past the end", "bad position: 2^32 - 1")
    report = assert_fails(done, dict.fromkeys(first, "a good command.*no progress for 0.5 s"))
    assert set(details(report, "skipped").values()) == {"it stalled 3 times"}


def working_for_ever(_request):
    while not threading.Event().wait(0.05):
        yield worker.ColdResponse(still_working=True)


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (lambda request: [worker.ColdResponse(output=bytes(len(request.input)))], "accepted that"),
        (lambda _: [worker.ColdResponse()], "instead of refusing.*: it answered with 0 bytes"),
        (lambda _: [], "instead of refusing.*: it closed its stream"),
        (lambda _: [1 / 0], "with INVALID_ARGUMENT: .*division by zero"),
        (working_for_ever, "instead of refusing.*never finished"),
    ],
    ids=["zeros", "no output", "no status", "another status", "no end"],
)
def test_a_bad_command_must_be_refused(proxy, refusal, reason):
    timeout = 0.5 if refusal is working_for_ever else DEADLINE
    done = check(proxy(refusal=refusal), "--worker-timeout", timeout, only=["bad layer"])
    assert_fails(done, {"bad layer": reason})


def test_a_second_gateway_must_be_refused(attach):
    class Careless(Proxy):
        def __init__(self):
            self.Describe = lambda *_: worker.DescribeResponse(protocol_version=1)
            self.Load = lambda *_: iter(())
            self.Cold = lambda requests, _: (worker.ColdResponse(output=r.input) for r in requests)

    assert_fails(check(attach(Careless()), only=["second"]), {"second gateway": "let a second"})


STARTED = {
    "crashes on errors": ("bad layer", "instead of refusing.*status 3.*out of cheese"),
    "ignores fences": ("fences", "signalled command 1 before"),
    "forgets later signals": ("bad operation", "left a `signal` of the step unset"),
    "lends from the start": ("lending blocks", "groups 1 to"),
    "writes elsewhere": ("weights F32", "16 of its 288 outputs were not written"),
}


@pytest.mark.parametrize("fault", STARTED)
def test_a_started_worker_that_breaks_its_link_fails(sandbox, fault):
    start, reason = STARTED[fault]
    link = "grpc" if fault.startswith("crashes") else "shm"
    done = check(command_for(fault), "--transport", link, only=[start])
    (name,) = details(json.loads(done.stdout), "failed")
    assert name.startswith(start)
    assert_fails(done, {name: reason})
    wait_until(lambda: not sandbox.pids(), "the workers to end")


def test_a_worker_that_crashes_is_started_again():
    done = check(command_for("crashes"), only=["weights F"])
    assert_fails(done, dict.fromkeys(["weights F32", "weights F16"], "status 3.*out of cheese"))


def test_a_worker_that_outlives_its_lifeline_fails(stock, sandbox):
    lingering = shlex.join(["sh", "-c", f"{stock}; sleep 600"])
    done = check(lingering, "--transport", "shm", "--worker-timeout", 1, only=["exit"])
    assert_fails(done, {"exit": "HEARTH_LIFELINE_FD"})
    wait_until(lambda: not sandbox.pids(), "the worker to be killed")


def test_an_interrupt_leaves_no_weights_behind(sandbox):
    absent = f"unix:{sandbox.folder}/nobody"
    process = sandbox.start(program("hearth"), "check-worker", absent, "--worker-timeout", 0)
    wait_until(lambda: list(sandbox.folder.glob("*/layer-1")), "the weights")
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 1
    assert list(sandbox.folder.iterdir()) == []


def test_bad_arguments_are_refused(stock, proxy):
    assert_refused(check("/no/such/worker"), "/no/such/worker")
    assert_refused(check(""), "empty")
    assert_refused(check(stock, only=["nonsense"]), "nonsense")
    assert_refused(check(stock, "--timed-weights", "900T"), "--timed-weights", "memory")
    assert_refused(check(proxy(), "--transport", "shm"), "only over gRPC")
