"""Quantized matrices of random blocks, with a chosen spread and mean."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# Where a block has its F16 scale, if not first. Q4_K's is followed by the scale of its minimums.
SCALE_AT = {Kind.Q6_K: 208}
Q4_K_MEAN_CODE = 7.5


@dataclass(frozen=True)
class Matrix:
    name: str
    rows: int
    columns: int
    weight_rms: float
    kind: Kind = Kind.Q4_0
    # Q4_0 only: the weights' mean, from -1 to 1, in units of about a fifth of their RMS.
    lean: float = 0
    stack: int = 1  # Matrices, which share the rows equally.

    @property
    def row_bytes(self) -> int:
        weights, size = gguf.GGML_QUANT_SIZES[self.kind]
        return self.columns // weights * size

    @property
    def byte_shape(self) -> list[int]:
        each = [self.rows // self.stack, self.row_bytes]
        return each if self.stack == 1 else [self.stack, *each]


def scaled_blocks(kind: Kind, lean: float, scale: float, count: int, seed: int) -> Bytes:
    random = np.random.default_rng(seed)
    blocks = random.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if kind == Kind.MXFP4:
        blocks[:, 0] = 127 + round(np.log2(scale))
        return blocks
    if lean:
        blocks &= 0xEE  # Even codes have a mean of -1, to which the scales give a sign.
    # Scales of both signs, as in real files, cancel the codes' mean.
    signs = np.where(random.random(count) < (1 + lean) / 2, -1, 1)
    scales = (scale * random.uniform(0.75, 1.25, count) * signs)[:, None]
    if kind == Kind.Q4_K:
        scales = scales * [1, Q4_K_MEAN_CODE]
    halves = scales.astype("<f2").view(np.uint8)
    start = SCALE_AT.get(kind, 0)
    blocks[:, start : start + halves.shape[1]] = halves
    return blocks


@cache
def unscaled_rms(kind: Kind) -> float:
    return float(gguf.dequantize(scaled_blocks(kind, 0, 1, 1024, 0), kind).std())


def random_blocks(matrix: Matrix, seed: int) -> Bytes:
    if matrix.kind == Kind.F32:
        values = np.random.default_rng(seed).standard_normal(
            (matrix.rows, matrix.columns), np.float32
        )
        return (values * matrix.weight_rms).astype("<f4").view(np.uint8)
    count = matrix.rows * matrix.columns // gguf.GGML_QUANT_SIZES[matrix.kind][0]
    scale = matrix.weight_rms / unscaled_rms(matrix.kind)
    return scaled_blocks(matrix.kind, matrix.lean, scale, count, seed).reshape(matrix.rows, -1)


def lean_that_passes(share: float, rank: int) -> float:
    """The lean of a predictor's second matrix at which `share` of its scores are positive.

    Its inputs come from a ReLU, so a mean in the weights shifts all scores alike, in proportion
    to their spread. The share thus holds in every layer, whatever the size of the residual.
    """
    hidden = np.maximum(np.random.default_rng(0).standard_normal((rank, 64), np.float32), 0)
    wanted = NormalDist().inv_cdf(share)
    low, high = -1.0, 0.0
    for _ in range(10):
        lean = (low + high) / 2
        blocks = random_blocks(Matrix("sample", 2048, rank, 1, lean=lean), 0)
        scores = gguf.dequantize(blocks, Kind.Q4_0) @ hidden
        low, high = (low, lean) if scores.mean() / scores.std() > wanted else (lean, high)
    if low == -1:
        raise ValueError(f"a predictor of rank {rank} cannot be made to pass only {share:.0%}")
    return (low + high) / 2
