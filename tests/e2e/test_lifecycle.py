"""How the three processes start, idle, fail and end."""

import json
import os
import shlex
import signal

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.model_folder import write_folder
from support.processes import cpu_seconds_in_one_second, paused, wait_until
from support.programs import DEADLINE, assert_failed, hearth, hearth_json, program
from support.protos import raises_status
from support.server import LONG_CONTEXT

REQUEST = {"prompt": "Hello", "max_tokens": 20}
WORKERS_AND_LINKS = [(kind, link) for kind in ("GPU", "CPU") for link in ("shm", "grpc")]
ENDLESS = ("--raw", "-p", "Hello", "--ignore-eos", "-c", LONG_CONTEXT)


def gated_gpu_worker(gate):
    """A command that holds up the load until the file `gate` exists."""
    script = 'until [ -e "$0" ]; do sleep 0.02; done; exec "$1"'
    return shlex.join(["sh", "-c", script, str(gate), str(program("hearth-gpu-worker"))])


def wait_for_restart(server):
    wait_until(lambda: server.stats().worker_restarts == 1, "new workers")
    wait_until(lambda: server.health() == "SERVING", "health")


def assert_nothing_is_left(sandbox):
    wait_until(lambda: not sandbox.pids(), "every process to end")
    assert list(sandbox.folder.iterdir()) == []


def start_endless_run(sandbox, model_file, *options):
    run = sandbox.start(program("hearth"), "run", model_file, *ENDLESS, *options)
    run.wait_for_log(r"hot neurons.*\n[\s\S]{20}")
    return run


def test_a_loading_server_is_live_but_not_ready(serve, sandbox):
    gate = sandbox.folder / "gate"
    server = serve("--gpu-worker", gated_gpu_worker(gate), address=f"unix:{sandbox.folder}/api")
    wait_until(lambda: sandbox.pids("hearth-cpu-worker"), "the load to begin")
    assert server.health() == server.health("hearth.v1.Inference") == "NOT_SERVING"
    with raises_status("UNAVAILABLE", "loading"):
        server.generate(**REQUEST)
    gate.touch()
    server.process.wait_for_log("serving gRPC")
    assert server.health() == server.health("hearth.v1.Inference") == "SERVING"
    assert len(server.generate(**REQUEST).token_ids) == 20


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
    expected = server.generate(**REQUEST)
    with paused(sandbox.worker("GPU")):
        call = server.submit(**REQUEST)
        server.wait_for_requests(1)
        for pid in sandbox.pids() if ctrl_c else [server.process.pid]:
            os.kill(pid, signal.SIGINT if ctrl_c else signal.SIGTERM)
        server.process.wait_for_log("finishing")
    assert call.result() == expected
    server.channel.close()
    assert server.process.wait(DEADLINE) == 0
    assert_nothing_is_left(sandbox)


def test_a_librarys_thread_does_not_take_the_signal(serve):
    preload = f"LD_PRELOAD={program('hearth-early-thread.so')}"
    server = serve(launcher=("env", preload, "ASAN_OPTIONS=verify_asan_link_order=0"))
    server.process.terminate()
    server.process.wait_for_log("finishing")
    server.channel.close()
    assert server.process.wait(DEADLINE) == 0


def test_a_second_signal_exits_at_once(server, sandbox):
    stream = server.endless_stream()
    server.process.terminate()
    server.process.wait_for_log("finishing")
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 1
    with raises_status("UNAVAILABLE"):
        list(stream)
    assert_nothing_is_left(sandbox)


@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_an_idle_server_sleeps(serve, sandbox, link):
    serve("--transport", link).generate(**REQUEST)
    assert len(sandbox.pids()) == 3
    assert cpu_seconds_in_one_second(sandbox.pids()) < 0.1


@pytest.mark.parametrize(("kind", "link"), WORKERS_AND_LINKS)
def test_a_killed_worker_fails_the_request_and_is_replaced(serve, sandbox, kind, link):
    # With no timeout, only noticing the death can end the request.
    server = serve("--transport", link, "--worker-timeout", 0)
    expected = server.generate(**REQUEST)
    stream = server.endless_stream()
    os.kill(sandbox.worker(kind), signal.SIGKILL)
    with raises_status("UNAVAILABLE", f"{kind} worker"):
        list(stream)
    wait_for_restart(server)
    assert server.generate(**REQUEST) == expected
    assert len(sandbox.pids()) == 3


def test_a_worker_killed_while_idle_is_replaced(server, sandbox):
    expected = server.generate(**REQUEST)
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    wait_for_restart(server)
    assert server.generate(**REQUEST) == expected


@pytest.mark.parametrize(("kind", "link"), [("GPU", "shm"), ("CPU", "shm"), ("CPU", "grpc")])
def test_a_stopped_worker_is_a_stall_that_names_it(serve, sandbox, kind, link):
    server = serve("--transport", link, "--worker-timeout", 2)
    expected = server.generate(**REQUEST)
    stopped = sandbox.worker(kind)
    with paused(stopped):
        with raises_status("UNAVAILABLE", f"{kind} worker stalled"):
            server.generate(**REQUEST)
        wait_for_restart(server)
        assert stopped not in sandbox.pids()
    assert server.generate(**REQUEST) == expected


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
    script = 'echo "starting $0"; cat "/dev/fd/$HEARTH_LIFELINE_FD"; exec "$0"'
    options = []
    for kind in ("cpu", "gpu"):
        stock = str(program(f"hearth-{kind}-worker"))
        options += [f"--{kind}-worker", shlex.join(["sh", "-c", script, stock])]
    run = sandbox.start(program("hearth"), "run", model_file, "-p", "a", *options)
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
    assert len(server.generate(**REQUEST).token_ids) == 20


def test_a_health_watch_does_not_hold_up_the_drain(server):
    watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
    next(watch)
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 0


def test_an_attached_worker_that_dies_while_idle_is_noticed(serve, sandbox):
    address = f"unix:{sandbox.folder}/attached"
    command = ("env", f"HEARTH_WORKER_ADDRESS={address}", program("hearth-cpu-worker"))
    worker = sandbox.start(*command)
    server = serve("--cpu-worker", address)
    expected = server.generate(**REQUEST)
    worker.kill()
    wait_until(lambda: server.health() == "NOT_SERVING", "readiness to drop")
    sandbox.start(*command)
    assert server.generate(**REQUEST) == expected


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


def test_the_wrong_kind_of_worker_is_named_as_such(model_file):
    worker = shlex.quote(str(program("hearth-gpu-worker")))
    assert_failed(hearth("run", model_file, "-p", "a", "--cpu-worker", worker), "kind of worker")
