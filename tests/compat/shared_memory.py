"""Version 1 of the CPU worker's shared memory, as the released docs/worker-protocol.md has it."""

import ctypes
import mmap
import os
import struct

import numpy as np

DOORBELL, COMMAND_COUNT, DONE, PROGRESS, FAILED, MESSAGE = 0, 4, 64, 68, 72, 128
COLD, LEND = 1, 2
ALL, LIST, THRESHOLD = 0, 1, 2
# Operation, layer, tokens, flags, wait, signal, piece, first group, groups, neurons, threshold.
COMMAND = struct.Struct("<IIIH2xQQQIIIf8x")
# Neurons run, bytes read, nanoseconds, neurons fired, and when the work began.
RESULT = struct.Struct("<5Q24x")

FUTEX, FUTEX_WAIT, FUTEX_WAKE = {"x86_64": 202, "aarch64": 98}[os.uname().machine], 0, 1


class Memory:
    def __init__(self, descriptor):
        self.data = mmap.mmap(descriptor, 0)

    def array(self, kind, offset, *shape):
        return np.ndarray(shape, kind, self.data, offset)

    def load(self, offset):
        return ctypes.c_uint32.from_buffer(self.data, offset).value

    def store(self, offset, value):
        ctypes.c_uint32.from_buffer(self.data, offset).value = value
        self.futex(offset, FUTEX_WAKE, 2**31 - 1)

    def sleep_while(self, offset, value):
        while self.load(offset) == value:
            self.futex(offset, FUTEX_WAIT, value)

    def futex(self, offset, operation, value):
        word = ctypes.c_uint32.from_buffer(self.data, offset)
        ctypes.CDLL(None).syscall(FUTEX, ctypes.byref(word), operation, value, None)
