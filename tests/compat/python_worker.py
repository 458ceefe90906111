"""A CPU worker for a gated ReLU, on the released .proto files and the released shared memory.

`python -m compat.python_worker LINK [COMPLAINT]` takes commands only by that link, shm or grpc.
With a complaint, it fails each command in shared memory.
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from compat import shared_memory as shm
from compat.programs import RELEASED
from compat.protos import find_methods

SERVICE = "hearth.v1.CpuWorker"


def run_token(layer, parts, x, selection, threshold):
    """Its output, and its counts of neurons run, bytes read and neurons fired."""
    (kind, listed), rule = selection, layer.thresholding
    gate, up = np.maximum(parts["GATE"] @ x, 0), parts["UP"] @ x
    counts = np.isin(range(len(up)), listed) if kind == shm.LIST else np.ones(len(up), bool)
    run = int(counts.sum())
    if kind == shm.THRESHOLD:
        counts &= abs(up if rule.up_leads else gate) * rule.lead_weights >= threshold
        counts &= abs(gate * up) * rule.down_weights >= threshold
    values = gate * up * counts
    return values @ parts["DOWN"], (run, 3 * run * x.nbytes, np.count_nonzero(values))


class Worker:
    def __init__(self, link, complaint=""):
        self.link, self.complaint, self.layers = link, complaint, []

    def run(self, layer, inputs, selections, threshold):
        tokens = zip(inputs, selections, strict=True)
        answers = [run_token(*self.layers[layer], *token, threshold) for token in tokens]
        outputs, counts = zip(*answers, strict=True)
        return np.array(outputs, "<f4"), *np.sum(counts, axis=0).tolist()

    def Describe(self, request, _context):
        assert request.protocol_version == 1
        offers = ["CAPABILITY_FETCH", "CAPABILITY_SHARED_MEMORY"]
        return {"protocol_version": 1, "name": "released", "capabilities": offers}

    def LoadAndFetch(self, inputs, _context):
        self.load = next(inputs).request
        assert self.load.HasField("shared_memory") == (self.link == "shm")
        for index, layer in enumerate(self.load.layers):
            parts = {}
            for part in ("GATE", "UP", "DOWN"):
                yield {"fetch": {"layer": index, "part": f"PART_{part}"}}
                floats = np.frombuffer(next(inputs).chunk.floats, "<f4")
                parts[part] = floats.reshape(len(layer.neurons), layer.up.columns)
            self.layers.append((layer, parts))
        if self.link == "shm":
            memory = shm.Memory(int(os.environ["HEARTH_SHM_FD"]))
            threading.Thread(target=self.take_steps, args=[memory], daemon=True).start()

    def Cold(self, requests, _context):
        for request in requests:
            assert (self.link, request.session) == ("grpc", self.load.session)
            selections = [(each.kind, each.neurons) for each in request.selections]
            inputs = np.frombuffer(request.input, "<f4").reshape(len(selections), -1)
            out, run, read, fired = self.run(request.layer, inputs, selections, request.threshold)
            counts = {"neurons_run": run, "bytes_read": read, "neurons_fired": fired}
            yield {"output": out.tobytes(), **counts}

    def take_steps(self, memory):
        box = self.load.shared_memory.mailbox
        while True:
            memory.sleep_while(box + shm.DOORBELL, memory.load(box + shm.DONE))
            for index in range(memory.load(box + shm.COMMAND_COUNT)):
                self.take_command(memory, index)
            memory.store(box + shm.DONE, memory.load(box + shm.DOORBELL))

    def take_command(self, memory, index):
        at = self.load.shared_memory
        command = shm.COMMAND.unpack_from(memory.data, at.commands + 64 * index)
        operation, layer, tokens, _, wait, signal, *_, threshold = command
        assert operation == shm.COLD
        memory.sleep_while(wait, 0)
        started, width = time.monotonic_ns(), self.load.layers[layer].up.columns
        heads = memory.array("<u4", at.selections, tokens, 2)
        lists = memory.array("<u4", at.lists, tokens, at.list_capacity)
        selections = [(kind, row[:count]) for (kind, count), row in zip(heads, lists, strict=True)]
        inputs = memory.array("<f4", at.input, tokens, width)
        output, run, read, fired = self.run(layer, inputs, selections, threshold)
        memory.array("<f4", at.output, tokens, width)[:] = output
        result = (run, read, time.monotonic_ns() - started, fired, started)
        shm.RESULT.pack_into(memory.data, at.results + 64 * index, *result)
        memory.store(at.mailbox + shm.PROGRESS, memory.load(at.mailbox + shm.PROGRESS) + 1)
        if self.complaint:
            memory.array("S384", at.mailbox + shm.MESSAGE, 1)[0] = self.complaint.encode()
            memory.store(at.mailbox + shm.FAILED, 1)
        memory.store(signal, 1)


def handler(behaviour, kind, request, response):
    make = getattr(grpc, f"{kind}_rpc_method_handler")
    return make(
        behaviour, request.FromString, lambda fields: response(**fields).SerializeToString()
    )


def main():
    worker, methods = Worker(*sys.argv[1:]), find_methods(RELEASED / "proto", SERVICE)
    names = ("Describe", "LoadAndFetch", "Cold")
    handlers = {name: handler(getattr(worker, name), *methods[name]) for name in names}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, handlers)]
    )
    server.add_insecure_port(os.environ["HEARTH_WORKER_ADDRESS"])
    server.start()
    os.read(int(os.environ["HEARTH_LIFELINE_FD"]), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
