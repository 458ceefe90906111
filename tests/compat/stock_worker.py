"""Drives hearth-cpu-worker through shared memory, in the place of a released gateway."""

import hashlib
import os
import time

from compat import shared_memory as shm
from compat import weights
from compat.client import Stub, listening, wait_for
from compat.programs import BIN

WIDTH, NEURONS, TOKENS, AREA = 64, 128, 3, 1 << 16
HELD = [3, 5, *range(32, 64), 70, 71, 100]  # Four groups.
NAMES = ("mailbox", "commands", "results", "input", "output", "selections", "lists")
AT = {name: AREA * number for number, name in enumerate(NAMES, 1)}
FENCES, PIECE = AREA * 8, AREA * 9


def write_layer(folder):
    """An FfnLayer in Q8_0, with a file for each matrix."""
    layer = {"activation": "ACTIVATION_SILU", "neurons": HELD}
    layer["thresholding"] = {"lead_weights": [1] * len(HELD), "down_weights": [2] * len(HELD)}
    for part in ("gate", "up", "down"):
        rows, columns = (WIDTH, NEURONS) if part == "down" else (NEURONS, WIDTH)
        path = folder / part
        path.write_bytes(bytes(32) + weights.draw(part, (rows, columns), "Q8_0").data)
        layer[part] = {"path": bytes(path), "offset": 32, "rows": rows, "columns": columns}
        layer[part] |= dict.fromkeys(("type", "load_as"), "WEIGHT_TYPE_Q8_0")
        layer[part] |= {"file_size": path.stat().st_size}
        layer[part] |= {"file_modified_ns": path.stat().st_mtime_ns}
    return layer


def step(process, memory, operation, *, tokens=0, groups=(0, 0, 0), threshold=0):
    """Gives one command for the second layer, and returns the mailbox's `failed`."""
    box, wait, signal = AT["mailbox"], FENCES, FENCES + 64
    command = (operation, 1, tokens, 0, wait, signal, PIECE, *groups, threshold)
    shm.COMMAND.pack_into(memory.data, AT["commands"], *command)
    for offset, value in ((wait, 0), (signal, 0), (box + shm.COMMAND_COUNT, 1)):
        memory.store(offset, value)
    bell = memory.load(box + shm.DOORBELL) + 1
    memory.store(box + shm.DOORBELL, bell)
    memory.store(wait, 1)
    wait_for(lambda: memory.load(box + shm.DONE) == bell, process)
    assert memory.load(signal) == 1
    return memory.load(box + shm.FAILED)


def cold(process, memory):
    memory.array("<f4", AT["input"], TOKENS, WIDTH)[:] = weights.integers("x", TOKENS, WIDTH) / 32
    selections = [(shm.ALL, 0), (shm.LIST, 3), (shm.THRESHOLD, 0)]
    memory.array("<u4", AT["selections"], TOKENS, 2)[:] = selections
    memory.array("<u4", AT["lists"], TOKENS, len(HELD))[1, :3] = [0, 7, 36]
    before = time.monotonic_ns()
    assert not step(process, memory, shm.COLD, tokens=TOKENS, threshold=0.25)
    run, read, took, fired, started = shm.RESULT.unpack_from(memory.data, AT["results"])
    assert before <= started < started + took <= time.monotonic_ns()
    assert memory.load(AT["mailbox"] + shm.PROGRESS) > 0
    assert read >= len(HELD) * WIDTH
    output = memory.array("<f4", AT["output"], TOKENS, WIDTH)[:, ::8]
    return {"neurons_run": run, "neurons_fired": fired, "output": output.tolist()}


def lend(process, memory):
    assert not step(process, memory, shm.LEND, groups=(1, 2, 34))
    return hashlib.sha256(memory.data[PIECE:]).hexdigest()


def observe_stock_worker(folder):
    socket, (lifeline, held) = folder / "socket", os.pipe()
    descriptor = os.memfd_create("link")
    os.ftruncate(descriptor, PIECE + AREA)
    memory, inherited = shm.Memory(descriptor), (descriptor, lifeline)
    environment = os.environ | {
        "HEARTH_WORKER_ADDRESS": f"unix:{socket}",
        "HEARTH_SHM_FD": str(descriptor),
        "HEARTH_LIFELINE_FD": str(lifeline),
    }
    started = listening(socket, BIN / "hearth-cpu-worker", env=environment, pass_fds=inherited)
    with started as (process, channel):
        stub = Stub(channel, "hearth.v1.CpuWorker")
        described = stub.call("Describe", protocol_version=1)
        assert described.protocol_version == 1
        assert {1, 2, 3} <= set(described.capabilities)
        layout = AT | {"list_capacity": len(HELD), "command_capacity": 2}
        layer = write_layer(folder)
        layers = [layer | {"activation": "ACTIVATION_RELU"}, layer]
        stub.call("Load", layers=layers, threads=1, max_tokens=TOKENS, shared_memory=layout)
        seen = {"cold": cold(process, memory), "lent": lend(process, memory)}
        assert step(process, memory, operation=77) == 1
        assert memory.array("S384", AT["mailbox"] + shm.MESSAGE, 1)[0].decode()[0].isprintable()
    for number in (*inherited, held):
        os.close(number)
    return seen
