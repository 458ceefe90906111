"""How the three processes start, idle, fail and end."""

import json
import os
import shlex
import signal
import threading
import time

import pytest

from support.gguf_file import write_gguf
from support.model_folder import write_folder
from support.numpy_worker import NumpyWorker
from support.processes import (
    cpu_seconds_in_one_second,
    gated_worker,
    paused,
    send_signal,
    wait_until,
    worker_after,
)
from support.programs import DEADLINE, assert_failed, hearth, hearth_json, preloading, program
from support.protos import raises_status
from support.protos import worker as worker_api
from support.server import LONG_CONTEXT

REQUEST = {"prompt": "Hello", "max_tokens": 20}
WORKERS_AND_LINKS = [(kind, link) for kind in ("GPU", "CPU") for link in ("shm", "grpc")]
ENDLESS = ("--raw", "-p", "Hello", "--ignore-eos", "-c", LONG_CONTEXT)


def answer(server):
    return server.generate(**REQUEST).token_ids


def wait_for_restart(server):
    wait_until(lambda: server.stats().worker_restarts == 1, "new workers")
    wait_until(lambda: server.health() == "SERVING", "health")


def assert_nothing_is_left(sandbox):
    wait_until(lambda: not sandbox.pids(), "every process to end")
    assert list(sandbox.folder.iterdir()) == []


def ask_to_stop(server, sandbox, ctrl_c):
    for pid in sandbox.pids() if ctrl_c else [server.process.pid]:
        send_signal(pid, signal.SIGINT if ctrl_c else signal.SIGTERM)


def start_endless_run(sandbox, model_file, *options):
    run = sandbox.start(program("hearth"), "run", model_file, *ENDLESS, *options)
    run.wait_for_log(r"hot neurons.*\n[\s\S]{20}")
    return run


def test_a_loading_server_is_live_but_not_ready(serve, sandbox):
    gate = sandbox.folder / "gate"
    server = serve(*gated_worker("GPU", gate), address=f"unix:{sandbox.folder}/api")
    wait_until(lambda: sandbox.pids("hearth-cpu-worker"), "the load to begin")
    assert server.health() == server.health("hearth.v1.Inference") == "NOT_SERVING"
    assert (server.health("liveness"), server.health("readiness")) == ("SERVING", "NOT_SERVING")
    with raises_status("NOT_FOUND", "liveness"):
        server.health("other")
    with raises_status("UNAVAILABLE", "loading"):
        server.generate(**REQUEST)
    gate.touch()
    server.process.wait_for_log("serving gRPC")
    assert server.health() == server.health("hearth.v1.Inference") == "SERVING"
    assert len(answer(server)) == 20


def test_a_signal_ends_a_long_load(serve, sandbox):
    gate = sandbox.folder / "gate"
    server = serve(*gated_worker("GPU", gate), address=f"unix:{sandbox.folder}/api")
    wait_until(lambda: sandbox.pids("hearth-cpu-worker"), "the load to begin")
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 0
    assert_nothing_is_left(sandbox)


def test_a_load_that_advances_may_outlast_the_timeout(serve, sandbox, attach):
    class SlowLoader(NumpyWorker):
        def Load(self, request, context):
            while not may_finish.wait(0.05):
                yield worker_api.LoadProgress()
            yield from super().Load(request, context)

    may_finish = threading.Event()
    options = ("--cpu-worker", attach(SlowLoader()), "--worker-timeout", 1)
    server = serve(*options, address=f"unix:{sandbox.folder}/api")
    try:
        assert server.health() == "NOT_SERVING"
        time.sleep(2)
        assert server.health() == "NOT_SERVING"
    finally:
        may_finish.set()
    wait_until(lambda: server.health() == "SERVING", "health")
    assert len(answer(server)) == 20


def test_a_second_server_on_the_port_fails_before_loading(server, model_file, tmp_path):
    trace = tmp_path / "a worker was started"
    worker = shlex.join(["touch", str(trace)])
    done = hearth("serve", model_file, "--grpc", server.address, "--gpu-worker", worker)
    assert done.returncode > 0
    (line,) = done.stderr.splitlines()
    assert server.address in line
    assert not trace.exists()
    assert server.health() == "SERVING"


@pytest.mark.parametrize("ctrl_c", [False, True], ids=["SIGTERM", "SIGINT to all three"])
def test_a_signal_drains(server, sandbox, ctrl_c):
    expected = answer(server)
    with paused(sandbox.worker("GPU")):
        call = server.submit(**REQUEST)
        server.wait_for_requests(1)
        ask_to_stop(server, sandbox, ctrl_c)
        server.process.wait_for_log("finishing")
    assert call.result().token_ids == expected
    server.channel.close()
    assert server.process.wait(DEADLINE) == 0
    assert_nothing_is_left(sandbox)


def test_a_librarys_thread_does_not_take_the_signal(serve):
    server = serve(launcher=preloading("hearth-early-thread.so"))
    server.process.terminate()
    server.process.wait_for_log("finishing")
    server.channel.close()
    assert server.process.wait(DEADLINE) == 0


@pytest.mark.parametrize("ctrl_c", [False, True], ids=["SIGTERM", "SIGINT to all three"])
def test_a_second_signal_exits_at_once(server, sandbox, ctrl_c):
    stream = server.endless_stream()
    ask_to_stop(server, sandbox, ctrl_c)
    server.process.wait_for_log("finishing")
    assert len(sandbox.pids()) == 3
    ask_to_stop(server, sandbox, ctrl_c)
    assert server.process.wait(DEADLINE) == 1
    with raises_status("UNAVAILABLE"):
        list(stream)
    assert_nothing_is_left(sandbox)


@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_an_idle_server_sleeps(serve, sandbox, link):
    serve("--transport", link).generate(**REQUEST)
    assert len(sandbox.pids()) == 3
    # 1% of a core. The first second may still hold the end of the request.
    assert any(cpu_seconds_in_one_second(sandbox.pids()) < 0.01 for _ in range(3))


@pytest.mark.parametrize(("kind", "link"), WORKERS_AND_LINKS)
def test_a_killed_worker_fails_the_request_and_is_replaced(serve, sandbox, kind, link):
    # With no timeout, only noticing the death can end the request.
    server = serve("--transport", link, "--worker-timeout", 0)
    expected = answer(server)
    stream = server.endless_stream()
    os.kill(sandbox.worker(kind), signal.SIGKILL)
    with raises_status("UNAVAILABLE", f"{kind} worker"):
        list(stream)
    wait_for_restart(server)
    assert answer(server) == expected
    assert len(sandbox.pids()) == 3


def test_a_worker_killed_while_idle_is_replaced(server, sandbox):
    expected = answer(server)
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    wait_for_restart(server)
    assert answer(server) == expected


@pytest.mark.parametrize("kind", ["GPU", "CPU"])
def test_a_worker_killed_at_the_first_load_is_not_tried_again(model_file, kind):
    addresses = ("--grpc", "127.0.0.1:0", "--http", "off")
    done = hearth("serve", model_file, *addresses, *worker_after(kind, "kill -KILL $$"))
    assert_failed(done, f"{kind} worker was killed", "lack of memory")
    assert "starting new workers" not in done.stderr


def test_retries_end_when_a_worker_is_killed_at_every_load(serve, sandbox, tmp_path):
    starts = tmp_path / "starts"
    survive_once = 'echo >>"$1"; [ $(wc -l <"$1") = 1 ] || kill -KILL $$'
    server = serve(*worker_after("CPU", survive_once, starts))
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    wait_until(lambda: server.health() == "NOT_SERVING", "readiness to drop")
    with raises_status("UNAVAILABLE", "lack of memory"):
        server.generate(**REQUEST)
    assert server.process.wait(DEADLINE) == 1
    last_line = server.process.log().splitlines()[-1]
    assert "CPU worker was killed (SIGKILL), perhaps for lack of memory" in last_line
    assert starts.read_text().count("\n") == 1 + 5
    assert_nothing_is_left(sandbox)


@pytest.mark.parametrize(("kind", "link"), [("GPU", "shm"), ("CPU", "shm"), ("CPU", "grpc")])
def test_a_stopped_worker_is_a_stall_that_names_it(serve, sandbox, kind, link):
    server = serve("--transport", link, "--worker-timeout", 2)
    expected = answer(server)
    stopped = sandbox.worker(kind)
    with paused(stopped):
        with raises_status("UNAVAILABLE", f"{kind} worker stalled"):
            server.generate(**REQUEST)
        wait_for_restart(server)
        assert stopped not in sandbox.pids()
    assert answer(server) == expected


@pytest.mark.parametrize(("kind", "link"), WORKERS_AND_LINKS)
def test_a_killed_worker_ends_a_run(sandbox, model_file, kind, link):
    run = start_endless_run(sandbox, model_file, "--hot-fraction", 0.3, "--transport", link)
    os.kill(sandbox.worker(kind), signal.SIGKILL)
    assert run.wait(DEADLINE) == 1
    assert f"{kind} worker was killed" in run.log().splitlines()[-1]
    assert_nothing_is_left(sandbox)


@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_a_killed_run_leaves_nothing(sandbox, model_file, link):
    run = start_endless_run(sandbox, model_file, "--hot-fraction", 0.3, "--transport", link)
    assert len(sandbox.pids()) == 3
    run.kill()
    assert_nothing_is_left(sandbox)


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_a_killed_server_leaves_nothing(serve, sandbox, link, busy):
    server = serve("--transport", link)
    streams = [server.endless_stream()] if busy else []
    assert len(sandbox.pids()) == 3
    server.process.kill()
    assert_nothing_is_left(sandbox)
    for stream in streams:
        with raises_status("UNAVAILABLE"):
            list(stream)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_killed_before_it_has_connected_leaves_nothing(sandbox, model_file, number):
    # The stock workers, held back until the gateway has gone.
    script = 'echo "starting $0"; cat "/dev/fd/$HEARTH_LIFELINE_FD"'
    options = [*worker_after("CPU", script), *worker_after("GPU", script)]
    # A shell that runs the tests in the background has them ignore SIGINT.
    launcher = ("env", "--default-signal=INT")
    run = sandbox.start(*launcher, program("hearth"), "run", model_file, "-p", "a", *options)
    run.wait_for_log("starting .*cpu-worker")
    run.wait_for_log("starting .*gpu-worker")
    assert list(sandbox.folder.iterdir()) != []
    run.send_signal(number)
    wait_until(lambda: not sandbox.pids(), "every process to end")
    assert list(sandbox.folder.iterdir()) == []


@pytest.mark.parametrize("name", ["a b é", "a%20b", "a?b", "a#b", "a,b"])
def test_any_temporary_folder_will_do(sandbox, model_file, monkeypatch, name):
    (sandbox.folder / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(sandbox.folder / name))
    assert len(hearth_json("run", model_file, "-p", "a", "-n", 2, "--ignore-eos")["tokens"]) == 2


def test_a_second_server_does_not_take_over_a_unix_socket(serve, sandbox, model_file):
    address = f"unix:{sandbox.folder}/api"
    server = serve(address=address)
    server.process.wait_for_log("serving gRPC")
    assert_failed(hearth("serve", model_file, "--grpc", address), "in use")
    assert len(answer(server)) == 20


def test_an_attached_worker_that_dies_while_idle_is_noticed(serve, sandbox):
    address = f"unix:{sandbox.folder}/attached"
    command = ("env", f"HEARTH_WORKER_ADDRESS={address}", program("hearth-cpu-worker"))
    worker = sandbox.start(*command)
    server = serve("--cpu-worker", address)
    expected = answer(server)
    worker.kill()
    wait_until(lambda: server.health() == "NOT_SERVING", "readiness to drop")
    sandbox.start(*command)
    assert answer(server) == expected


def edit_config(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 77.0}))


def touch_the_heads_shard(folder):
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    os.utime(folder / index["weight_map"]["lm_head.weight"], (1, 1))


@pytest.mark.parametrize("change", [edit_config, touch_the_heads_shard])
def test_a_restart_refuses_a_model_that_has_changed(serve, sandbox, model, tmp_path, change):
    folder = write_folder(tmp_path / "model", model, shards=len(model.weights))
    server = serve(path=folder)
    change(folder)
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    assert server.process.wait(DEADLINE) == 1
    assert "changed after it was opened" in server.process.log().splitlines()[-1]


def test_a_restart_refuses_a_gguf_that_was_replaced(serve, sandbox, model, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", model)
    server = serve(path=path)
    expected = answer(server)
    other = model.with_weights({name: -weight for name, weight in model.weights.items()})
    write_gguf(tmp_path / "other.gguf", other).replace(path)
    assert answer(server) == expected
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    assert server.process.wait(DEADLINE) == 1
    assert "changed after it was opened" in server.process.log().splitlines()[-1]


def test_the_wrong_kind_of_worker_is_named_as_such(model_file):
    worker = shlex.quote(str(program("hearth-gpu-worker")))
    assert_failed(hearth("run", model_file, "-p", "a", "--cpu-worker", worker), "kind of worker")
