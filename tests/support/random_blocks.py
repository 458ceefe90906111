"""Random valid blocks of each weight type, most of which the `gguf` package can only decode."""

import gguf
import numpy as np

# Where a block has its F16 scale. A number after that says that an F16 for the offsets follows,
# and which multiple of the scale centres the weights.
SCALES = {
    "Q4_0": (0, None),
    "Q8_0": (0, None),
    "Q4_1": (0, -7.5),
    "Q5_0": (0, None),
    "Q5_1": (0, -15.5),
    "IQ4_NL": (0, None),
    "Q2_K": (80, 1.5),
    "Q3_K": (108, None),
    "Q4_K": (0, 7.5),
    "Q5_K": (0, 15.5),
    "Q6_K": (208, None),
    "IQ4_XS": (0, None),
    **dict.fromkeys(["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], (0, None)),
    "MXFP4": (0, None),  # Its scale is one byte: an exponent.
}
# Each float's type as an integer, and the bits of its exponent.
FLOATS = {"F32": ("<u4", 0x7F800000), "F16": ("<u2", 0x7C00), "BF16": ("<u2", 0x7F80)}


def block_size(type_name):
    """In weights and in bytes."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]


def decode(blocks, type_name):
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[type_name])


def scale_bytes(blocks, type_name):
    """A view of [row, block, byte]."""
    start, centre = SCALES[type_name]
    by_block = blocks.reshape(len(blocks), -1, block_size(type_name)[1])
    return by_block[..., start : start + (4 if centre else 2)]


def any_finite_blocks(random, type_name, rows, columns):
    """[row, byte]. Every bit is random, but no float is infinite or NaN."""
    weights, size = block_size(type_name)
    blocks = random.integers(0, 256, (rows, columns // weights * size), np.uint8)
    if type_name == "MXFP4":
        blocks[:, ::size] %= 253
        blocks[0, 0], blocks[1, 0] = 0, 1  # These are subnormal.
        return blocks
    integer, exponent = FLOATS.get(type_name, FLOATS["F16"])
    floats = (blocks if type_name in FLOATS else scale_bytes(blocks, type_name)).view(integer)
    floats[floats & exponent == exponent] ^= exponent  # These become subnormal.
    floats[0, 0] = 0
    return blocks


def blocks_like(random, type_name, matrix):
    """Random blocks whose weights have the matrix's shape and spread."""
    blocks = any_finite_blocks(random, type_name, *matrix.shape)
    if type_name == "MXFP4":
        exponents = blocks[:, :: block_size(type_name)[1]]
        exponents[...] = random.integers(127, 129, exponents.shape)
        exponents -= np.uint8(np.round(np.log2(decode(blocks, type_name).std() / matrix.std())))
        return blocks
    scales = scale_bytes(blocks, type_name).view("<f2")
    sizes = random.uniform(0.5, 1.5, (*scales.shape[:2], 1))
    sizes *= random.choice([-1, 1], sizes.shape)
    if centre := SCALES[type_name][1]:
        sizes = np.concatenate([sizes, sizes * centre * random.uniform(0.8, 1.2, sizes.shape)], -1)
    scales[...] = sizes
    scales[...] = sizes * matrix.std() / decode(blocks, type_name).std()
    return blocks
