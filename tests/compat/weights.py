"""Weights that are the same bits on every machine: SHAKE-256 of a name, and exact arithmetic."""

import hashlib
import math

import numpy as np

from compat.formats import TYPES, Tensor

# Each type's factors are two to the minus this, which keeps its weights near 0.05 in size.
FACTOR_EXPONENTS = {"Q8_0": 11, "Q2_K": 8, "Q3_K": 10, "Q4_K": 12, "Q5_K": 13, "Q6_K": 15}
FACTOR_EXPONENTS |= {"Q4_0": 7, "Q4_1": 8, "Q5_0": 8, "Q5_1": 9, "IQ4_NL": 11, "IQ4_XS": 15}
# What multiplies the second factor, so that the weights are centred on zero.
MINIMUM_RATIOS = {"Q4_1": -7.5, "Q5_1": -15.5, "Q2_K": 1.5, "Q4_K": 7.5, "Q5_K": 15.5}


def integers(name, *shape):
    """From -128 to 127."""
    stream = hashlib.shake_256(name.encode()).digest(math.prod(shape))
    return np.frombuffer(stream, np.int8).reshape(shape).astype(np.int64)


def stored(values, kind="F32"):
    floats = np.asarray(values, "<f4")
    data = {"F32": floats, "F16": floats.astype("<f2"), "BF16": floats.view("<u2")[..., 1::2]}
    return Tensor(kind, floats.shape, data[kind].tobytes())


def blocks(name, shape, kind):
    _, weights, size, places = TYPES[kind]
    data = integers(name, math.prod(shape) // weights, size).astype(np.int8)
    factor = 2.0 ** -FACTOR_EXPONENTS[kind]
    for place, ratio in zip(places, (1, MINIMUM_RATIOS.get(kind)), strict=False):
        data[:, place : place + 2] = np.array([factor * ratio], "<f2").view(np.int8)
    return Tensor(kind, shape, data.tobytes())


def draw(name, shape, kind):
    """A matrix of that type, or in F32 a bias near 0 or a gain near 1."""
    if len(shape) == 1:
        return stored(integers(name, *shape) / 512 + name.endswith(".weight"))
    if kind in FACTOR_EXPONENTS:
        return blocks(name, shape, kind)
    return stored(integers(name, *shape) / 512, kind)


def low_rank(name, shape, rank):
    """Nearly of that rank."""
    rows, columns = shape
    product = integers(f"{name} left", rows, rank) @ integers(f"{name} right", rank, columns)
    return stored(product / 2**17 + integers(name, *shape) / 2**13)
