"""Random GGUFs with the shapes of Qwen3.6-35B-A3B, Qwen3.8-27B and gpt-oss-20b."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from random_gguf import add_matrix_info, add_vocabulary, finer_layers
from random_tensors import Matrix, random_blocks
from work_folder import ensure

Vectors = dict[str, NDArray[np.float32]]

KEY_HEADS = 16
STATE_WIDTH = 128
TAPS = 4
ATTENTION_EVERY = 4


@dataclass(frozen=True)
class RecentShape:
    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_width: int
    neurons: int  # Of each expert, if it has those.
    vocabulary: int
    experts: int = 0
    picks: int = 0
    value_heads: int = 0  # Of its delta nets. gpt-oss has none.

    def is_recurrent(self, layer: int) -> bool:
        return self.value_heads > 0 and (layer + 1) % ATTENTION_EVERY != 0

    @property
    def values(self) -> int:
        return self.value_heads * STATE_WIDTH

    @property
    def channels(self) -> int:
        return 2 * KEY_HEADS * STATE_WIDTH + self.values


QWEN_35B = RecentShape("qwen35moe", 40, 2048, 16, 2, 256, 512, 248320, 256, 8, 32)
QWEN_27B = RecentShape("qwen35", 64, 5120, 24, 4, 256, 17408, 248320, value_heads=48)
GPT_OSS_20B = RecentShape("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, 32, 4)


def layer_matrices(shape: RecentShape, layer: int) -> Iterator[Matrix]:
    width, queries = shape.width, shape.heads * shape.head_width

    def reading(name: str, rows: int, stack: int = 1) -> Matrix:
        return Matrix(f"blk.{layer}.{name}", stack * rows, width, width**-0.5, stack=stack)

    def writing(name: str, columns: int, stack: int = 1) -> Matrix:
        rms = (2 * shape.layers * columns) ** -0.5
        return Matrix(f"blk.{layer}.{name}", stack * width, columns, rms, stack=stack)

    def ffn(suffix: str, stack: int = 1) -> Iterator[Matrix]:
        yield from (reading(f"ffn_{part}{suffix}", shape.neurons, stack) for part in ("gate", "up"))
        yield writing(f"ffn_down{suffix}", shape.neurons, stack)

    if shape.is_recurrent(layer):
        yield from (reading("attn_qkv", shape.channels), reading("attn_gate", shape.values))
        yield from (reading(f"ssm_{part}", shape.value_heads) for part in ("beta", "alpha"))
        yield writing("ssm_out", shape.values)
    else:
        yield reading("attn_q", queries * (2 if shape.value_heads else 1))
        yield from (reading(f"attn_{part}", shape.kv_heads * shape.head_width) for part in "kv")
        yield writing("attn_output", queries)
    if shape.experts:
        yield replace(reading("ffn_gate_inp", shape.experts), kind=Kind.F32)
        yield from ffn("_exps", shape.experts)
    if shape.value_heads:
        yield from ffn("_shexp" if shape.experts else "")


def kind_of(matrix: Matrix, shape: RecentShape) -> Kind:
    """As gpt-oss is published, and for the others as llama-quantize chooses for Q4_K_M."""
    if matrix.kind == Kind.F32:
        return Kind.F32
    if shape.architecture == "gpt-oss":
        return Kind.MXFP4 if matrix.stack > 1 else Kind.Q8_0
    parts = ("attn_v", "attn_qkv", "ffn_down", "ffn_down_exps", "ffn_down_shexp")
    finer = {f"blk.{i}.{part}" for i in finer_layers(shape.layers) for part in parts}
    return Kind.Q6_K if matrix.name in {"output", *finer} else Kind.Q4_K


def all_matrices(shape: RecentShape) -> list[Matrix]:
    matrices = [Matrix("token_embd", shape.vocabulary, shape.width, 1.0)]
    matrices += [matrix for i in range(shape.layers) for matrix in layer_matrices(shape, i)]
    matrices += [Matrix("output", shape.vocabulary, shape.width, shape.width**-0.5)]
    return [replace(matrix, kind=kind_of(matrix, shape)) for matrix in matrices]


def layer_vectors(shape: RecentShape, layer: int) -> Vectors:
    """Its tensors in F32, but for the router."""

    def filled(value: float, *sizes: int) -> NDArray[np.float32]:
        return np.full(sizes, value, np.float32)

    vectors = {f"{name}_norm.weight": filled(1, shape.width) for name in ("attn", "post_attention")}
    if shape.architecture == "gpt-oss":
        for matrix in layer_matrices(shape, layer):
            name = matrix.name.rpartition(".")[2]
            vectors[f"{name}.bias"] = filled(0, *matrix.byte_shape[:-1])
        return vectors | {"attn_sinks.weight": filled(0, shape.heads)}
    if shape.experts:
        vectors["ffn_gate_inp_shexp.weight"] = filled(0, shape.width)
    if not shape.is_recurrent(layer):
        return vectors | {f"attn_{part}_norm.weight": filled(1, shape.head_width) for part in "qk"}
    return vectors | {
        "ssm_conv1d.weight": filled(0.5, shape.channels, TAPS),
        "ssm_a": filled(-0.1, shape.value_heads),
        "ssm_dt.bias": filled(0, shape.value_heads),
        "ssm_norm.weight": filled(1, STATE_WIDTH),
    }


def add_keys(writer: gguf.GGUFWriter, shape: RecentShape) -> None:
    writer.add_name("random weights")
    writer.add_block_count(shape.layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.neurons)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.picks)
        writer.add_expert_feed_forward_length(shape.neurons)
    if shape.architecture == "gpt-oss":
        writer.add_sliding_window(128)
        return
    if shape.experts:
        writer.add_expert_shared_feed_forward_length(shape.neurons)
    writer.add_rope_dimension_count(64)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_group_count(KEY_HEADS)
    writer.add_ssm_time_step_rank(shape.value_heads)
    writer.add_ssm_state_size(STATE_WIDTH)
    writer.add_ssm_inner_size(shape.values)
    writer.add_ssm_conv_kernel(TAPS)


def write_model(path: Path, shape: RecentShape) -> None:
    vectors, matrices = {"output_norm.weight": np.ones(shape.width, "<f4")}, all_matrices(shape)
    for layer in range(shape.layers):
        vectors |= {f"blk.{layer}.{n}": x for n, x in layer_vectors(shape, layer).items()}
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_keys(writer, shape)
    add_vocabulary(writer, shape.vocabulary)
    for name, values in vectors.items():
        writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
    for matrix in matrices:
        add_matrix_info(writer, matrix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for values in vectors.values():
        writer.write_tensor_data(values)
    for seed, matrix in enumerate(matrices):
        writer.write_tensor_data(random_blocks(matrix, seed))
    writer.close()
    os.sync()  # Or writing it back would disturb the first runs.


def ensure_recent_model(folder: Path, shape: RecentShape) -> Path:
    name = f"random-{shape.architecture}-{shape.layers}x{shape.width}.gguf"
    return ensure(folder.resolve() / name, lambda path: write_model(path, shape))
