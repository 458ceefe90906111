"""Writes GGUF and safetensors with no package, so that no upgrade can change a byte."""

import json
import struct
from dataclasses import dataclass

ALIGNMENT = 32
# GGUF's number, the weights and bytes of a block, and where in it the F16 factors are.
TYPES = {
    "F32": (0, 1, 4, ()),
    "F16": (1, 1, 2, ()),
    "BF16": (30, 1, 2, ()),
    "Q4_0": (2, 32, 18, (0,)),
    "Q4_1": (3, 32, 20, (0, 2)),
    "Q5_0": (6, 32, 22, (0,)),
    "Q5_1": (7, 32, 24, (0, 2)),
    "Q8_0": (8, 32, 34, (0,)),
    "Q2_K": (10, 256, 84, (80, 82)),
    "Q3_K": (11, 256, 110, (108,)),
    "Q4_K": (12, 256, 144, (0, 2)),
    "Q5_K": (13, 256, 176, (0, 2)),
    "Q6_K": (14, 256, 210, (208,)),
    "IQ4_NL": (20, 32, 18, (0,)),
    "IQ4_XS": (23, 256, 136, (0,)),
}


@dataclass(frozen=True)
class Tensor:
    type: str
    shape: tuple
    data: bytes


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def typed_value(value, wide):
    """GGUF's number for its type, and its bytes."""
    if isinstance(value, str):
        return 8, string(value)
    if isinstance(value, list):
        kinds, items = zip(*(typed_value(item, wide) for item in value), strict=True)
        return 9, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
    if isinstance(value, int):
        return (11, struct.pack("<q", value)) if wide else (4, struct.pack("<I", value))
    return (12, struct.pack("<d", value)) if wide else (6, struct.pack("<f", value))


def gguf(keys, tensors, magic=b"GGUF", *, wide=False):
    """With `wide`, numbers take 64 bits, as a profile's do."""
    header, data = magic + struct.pack("<IQQ", 3, len(tensors), len(keys)), b""
    for name, value in keys.items():
        kind, packed = typed_value(value, wide)
        header += string(name) + struct.pack("<I", kind) + packed
    for name, tensor in tensors.items():
        sides, number = tensor.shape[::-1], TYPES[tensor.type][0]
        layout = f"<I{len(sides)}QIQ"
        header += string(name) + struct.pack(layout, len(sides), *sides, number, len(data))
        data += padded(tensor.data)
    return padded(header) + data


def safetensors(tensors):
    entries, data = {}, b""
    for name, tensor in tensors.items():
        span = [len(data), len(data) + len(tensor.data)]
        entries[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": span}
        data += tensor.data
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header + data
