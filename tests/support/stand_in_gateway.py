"""The gateway's side of docs/reference/worker-protocol.md, from that page alone, on either link."""

import ctypes
import mmap
import os
import struct
from dataclasses import dataclass

import gguf
import numpy as np

from support.processes import wait_until
from support.programs import DEADLINE
from support.protos import open_channel, worker, worker_grpc

SESSION = 0x1234_5678_9ABC_DEF0
MAX_TOKENS = 16
SYS_FUTEX = {"x86_64": 202, "aarch64": 98}
FUTEX_WAKE = 1
BY_THRESHOLD = "by threshold"


class CommandError(Exception):
    """The worker reported a failure through its mailbox."""


@dataclass(frozen=True)
class Answer:
    output: np.ndarray
    neurons_run: int
    bytes_read: int
    neurons_fired: int


def kind_and_list(selection):
    """A selection is a list of positions, BY_THRESHOLD, or None for all."""
    if selection is None:
        return worker.Selection.KIND_ALL, []
    if selection is BY_THRESHOLD:
        return worker.Selection.KIND_THRESHOLD, []
    return worker.Selection.KIND_LIST, selection


def describe_layers(path, neurons_by_layer, activation):
    """FfnLayer messages for a GGUF."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}

    def describe(name):
        if name not in tensors:
            return None
        tensor = tensors[name]
        return worker.Tensor(
            path=bytes(path),
            offset=tensor.data_offset,
            type=int(tensor.tensor_type),
            load_as=int(tensor.tensor_type),
            rows=int(tensor.shape[1:].prod()),
            columns=int(tensor.shape[0]),
            file_size=path.stat().st_size,
            file_modified_ns=path.stat().st_mtime_ns,
        )

    return [
        worker.FfnLayer(
            activation=f"ACTIVATION_{activation.upper()}",
            neurons=neurons,
            up_bias=describe(f"blk.{layer}.ffn_up.bias"),
            **{part: describe(f"blk.{layer}.ffn_{part}.weight") for part in ("gate", "up", "down")},
        )
        for layer, neurons in enumerate(neurons_by_layer)
    ]


class GrpcGateway:
    def __init__(self, address):
        self.channel = open_channel(address)
        self.stub = worker_grpc.CpuWorkerStub(self.channel)
        request = worker.DescribeRequest(protocol_version=1)
        self.description = self.stub.Describe(request, timeout=DEADLINE, wait_for_ready=True)

    def load(self, layers, **fields):
        request = worker.LoadRequest(
            session=SESSION, layers=layers, threads=2, max_tokens=MAX_TOKENS, **fields
        )
        list(self.stub.Load(request, timeout=DEADLINE))

    def run(self, layer, inputs, selections, *, no_skip=False, threshold=0, session=SESSION):
        request = worker.ColdRequest(
            session=session,
            layer=layer,
            input=inputs.tobytes(),
            no_skip=no_skip,
            threshold=threshold,
        )
        for kind, positions in map(kind_and_list, selections):
            request.selections.add(kind=kind, neurons=positions)
        replies = self.stub.Cold(iter([request]), timeout=DEADLINE)
        (reply,) = [reply for reply in replies if not reply.still_working]
        output = np.frombuffer(reply.output, "<f4").reshape(inputs.shape)
        return Answer(output, reply.neurons_run, reply.bytes_read, reply.neurons_fired)


class SharedMemory:
    """A memfd with 64 KiB for each region, in another order than the real gateway's."""

    REGIONS = ("lists", "output", "fences", "results", "selections", "mailbox", "input", "commands")
    REGION_BYTES = 1 << 16

    def __init__(self):
        self.offsets = {name: i * self.REGION_BYTES for i, name in enumerate(self.REGIONS)}
        self.size = len(self.REGIONS) * self.REGION_BYTES
        self.fd = os.memfd_create("stand-in")
        os.ftruncate(self.fd, self.size)
        self.data = mmap.mmap(self.fd, self.size)

    def write(self, region, offset, data):
        start = self.offsets[region] + offset
        self.data[start : start + len(data)] = data

    def read(self, region, offset, size):
        start = self.offsets[region] + offset
        return self.data[start : start + size]

    def word(self, region, offset):
        return ctypes.c_uint32.from_buffer(self.data, self.offsets[region] + offset)

    def store_and_wake(self, region, offset, value):
        word = self.word(region, offset)
        word.value = value
        ctypes.CDLL(None).syscall(SYS_FUTEX[os.uname().machine], ctypes.byref(word), FUTEX_WAKE, 99)


class SharedMemoryGateway(GrpcGateway):
    DOORBELL, COMMAND_COUNT, DONE, PROGRESS, FAILED, MESSAGE = 0, 4, 64, 68, 72, 128
    NO_SKIP, POLL = 1, 2
    LIST_CAPACITY = 256

    def __init__(self, address, memory):
        super().__init__(address)
        self.memory = memory

    def load(self, layers, **changes):
        layout = {name: at for name, at in self.memory.offsets.items() if name != "fences"}
        layout |= {"list_capacity": self.LIST_CAPACITY, "command_capacity": len(layers), **changes}
        super().load(layers, shared_memory=worker.SharedMemoryLayout(**layout))

    def mailbox(self, offset):
        return self.memory.word("mailbox", offset).value

    def command(self, index, layer, tokens, *, operation=1, flags=0, wait=None, threshold=0):
        """Command i waits on the fence at 128 i, and signals the one at 128 i + 64."""
        own_wait = self.memory.offsets["fences"] + 128 * index
        fences = (own_wait if wait is None else wait, own_wait + 64)
        return struct.pack("<IIIHxxQQ20xf8x", operation, layer, tokens, flags, *fences, threshold)

    def ring(self, commands):
        self.memory.write("fences", 0, bytes(128 * len(commands)))
        self.memory.write("commands", 0, b"".join(commands))
        self.memory.word("mailbox", self.COMMAND_COUNT).value = len(commands)
        self.memory.store_and_wake("mailbox", self.DOORBELL, self.mailbox(self.DOORBELL) + 1)

    def feed(self, index, inputs, selections, *, wake=True):
        self.memory.write("input", 0, inputs.tobytes())
        self.memory.write("output", 0, np.full_like(inputs, np.nan).tobytes())
        for token, (kind, listed) in enumerate(map(kind_and_list, selections)):
            positions = np.array(listed, "<u4")
            header = struct.pack("<II", kind, len(positions))
            self.memory.write("selections", 8 * token, header)
            self.memory.write("lists", 4 * self.LIST_CAPACITY * token, positions.tobytes())
        if wake:
            self.memory.store_and_wake("fences", 128 * index, 1)
        else:
            self.memory.word("fences", 128 * index).value = 1

    def signalled(self, index):
        return self.memory.word("fences", 128 * index + 64).value == 1

    def collect(self, index, shape):
        wait_until(lambda: self.signalled(index), "the command's signal")
        output = np.frombuffer(self.memory.read("output", 0, 4 * shape[0] * shape[1]), "<f4")
        counts = struct.unpack("<QQ8xQ", self.memory.read("results", 64 * index, 32))
        return Answer(output.reshape(shape), *counts)

    def finish(self):
        wait_until(lambda: self.mailbox(self.DONE) == self.mailbox(self.DOORBELL), "the step's end")
        if self.mailbox(self.FAILED):
            message = self.memory.read("mailbox", self.MESSAGE, 384)
            raise CommandError(message[: message.index(0)].decode())

    def run(self, layer, inputs, selections, *, no_skip=False, threshold=0):
        flags = self.NO_SKIP * no_skip
        self.ring([self.command(0, layer, len(selections), flags=flags, threshold=threshold)])
        self.feed(0, inputs, selections)
        self.finish()
        return self.collect(0, inputs.shape)
