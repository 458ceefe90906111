"""--trace: one timeline of all processes."""

import itertools
import json
import signal
import time

import pytest

from support.example_workers import start_attached
from support.processes import wait_until
from support.programs import DEADLINE, assert_refused, hearth, hearth_json, program
from support.proxy_worker import Proxy
from support.server import request

PROMPT_TOKENS, DECODE_STEPS = 200, 20
BENCH = ("bench", "--synthetic", "tiny", "-p", PROMPT_TOKENS, "-n", DECODE_STEPS)


class Trace:
    def __init__(self, path):
        events = json.loads(path.read_text())["traceEvents"]
        names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        self.tracks = {name: [] for name in names.values()}
        for event in events:
            if event["ph"] == "X":
                start = round(event["ts"] * 1000)
                times = {"start": start, "end": start + round(event["dur"] * 1000)}
                self.tracks[names[event["pid"]]].append(
                    {"name": event["name"]} | times | event["args"]
                )

    def named(self, track, name):
        return [event for event in self.tracks[track] if event["name"] == name]

    def within(self, step):
        workers = (events for name, events in self.tracks.items() if name != "gateway")
        return [e for e in itertools.chain(*workers) if step["start"] <= e["start"] < step["end"]]


def split_run(tmp_path, transport):
    options = ("--hot-fraction", 0.5, "--device", "host", "--transport", transport)
    result = hearth_json(*BENCH, *options, "--trace", tmp_path / "trace")
    return result, Trace(tmp_path / "trace")


def test_hot_neurons_run_while_a_cpu_worker_holds_its_answer_back(tmp_path, sandbox, attach):
    _, stock = start_attached(sandbox, "stock")
    slow = attach(Proxy(stock, answer=lambda *_: time.sleep(0.1)))
    options = ("--hot-fraction", 0.5, "--device", "host", "--cpu-worker", slow)
    hearth_json(
        "bench", "--synthetic", "tiny", "-p", 0, "-n", 1, *options, "--trace", tmp_path / "t"
    )

    trace = Trace(tmp_path / "t")
    gpu = [trace.named("GPU worker", name) for name in ("Publish", "Hot")]
    assert any(
        publish["end"] <= hot["start"] and hot["end"] < cold["end"]
        for publish, hot, cold in zip(*gpu, trace.named("CPU worker", "Cold"), strict=True)
    )
    assert trace.named("GPU worker", "Wait")


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_all_processes_are_on_one_clock(tmp_path, transport):
    started = time.monotonic_ns()
    result, trace = split_run(tmp_path, transport)

    assert list(trace.tracks) == ["gateway", "GPU worker", "CPU worker"]
    for events in trace.tracks.values():
        assert started < events[0]["start"] < events[-1]["end"] < time.monotonic_ns()
        assert all(a["end"] <= b["start"] for a, b in itertools.pairwise(events))
    gpu = [trace.named("GPU worker", name) for name in ("Publish", "Hot", "Merge")]
    layers = list(zip(*gpu, trace.named("CPU worker", "Cold"), strict=True))
    for publish, hot, merge, cold in layers:
        assert publish["layer"] == hot["layer"] == merge["layer"] == cold["layer"]
        assert publish["start"] <= cold["start"] < cold["end"] <= merge["end"]
    assert trace.named("CPU worker", "Wait")

    steps = trace.named("gateway", "Step")
    assert len(steps) == len(trace.named("gateway", "Sample"))
    decoded = [event for step in steps[-DECODE_STEPS:] for event in trace.within(step)]
    assert sum(e.get("bytes_read", 0) for e in decoded) == DECODE_STEPS * result["bytes_per_token"]
    for name, key in (("Hot", "hot_neurons"), ("Cold", "cold_neurons")):
        selected = sum(e["neurons_selected"] for e in decoded if e["name"] == name)
        assert selected == DECODE_STEPS * result[key]


def test_cuda_commands_are_timed_and_counted_as_on_host(tmp_path, model_file, simulator):
    def commands(*options):
        path = tmp_path / "trace"
        work = ("-p", 3, "-n", 2, "--hot-fraction", 0.5)
        hearth_json("bench", model_file, *work, "--trace", path, *options)
        trace = Trace(path)
        warmed_up = trace.named("gateway", "Step")[-3]["start"]
        events = [e for e in trace.tracks["GPU worker"] if e["start"] > warmed_up]
        events = [event for event in events if event["name"] != "Wait"]
        assert all(event["end"] > event["start"] for event in events if event["name"] == "Attend")
        return [
            (e["name"], e.get("layer"), e.get("neurons_selected"), e["bytes_read"]) for e in events
        ]

    assert commands("--device", "cuda", *simulator.options) == commands("--device", "host")


def test_ctrl_c_leaves_a_whole_trace(sandbox, model_file, tmp_path):
    folder = tmp_path / "traces"
    folder.mkdir()
    endless = ("--raw", "-p", "a", "--ignore-eos", "-c", 60000, "--trace", folder / "trace")
    process = sandbox.start(program("hearth"), "run", model_file, *endless)
    wait_until(lambda: any(p.stat().st_size > 1000 for p in folder.iterdir()), "the first events")
    assert not (folder / "trace").exists()
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 1
    assert [path.name for path in folder.iterdir()] == ["trace"]
    assert Trace(folder / "trace").named("GPU worker", "Head")


def test_a_server_writes_its_trace_as_it_stops(serve, tmp_path):
    server = serve("--trace", tmp_path / "trace")
    server.stub.Generate(request(prompt="a", max_tokens=5))
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 0
    assert len(Trace(tmp_path / "trace").named("gateway", "Step")) == 5


@pytest.mark.parametrize("command", ["bench", "serve"])
def test_a_trace_that_cannot_be_written_fails_before_the_load(command, tmp_path):
    done = hearth(command, "--synthetic", "opt-175b", "--trace", tmp_path / "no" / "trace")
    assert_refused(done, "cannot write", "no/trace")
