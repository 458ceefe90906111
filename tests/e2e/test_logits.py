"""Hearth's logits against the plain numpy forward pass."""

import functools
import shlex

import numpy as np
import pytest

from support.forward_pass import reference_logits
from support.gguf_file import pair_adjacent_rows, write_gguf
from support.logits import (
    FLOAT_KL_BOUND,
    SPLITS,
    assert_same_bits,
    chunked,
    hearth_logits,
    mean_kl,
    quantized_kl_bound,
)
from support.model_folder import write_folder
from support.programs import program
from support.tiny_model import Config, random_model, random_tokens

TOKENS = random_tokens(270)
# A prompt in chunks, then decoding.
STEPS = chunked(TOKENS[:250]) + chunked(TOKENS[250:], 1)

CONFIGS = {
    "gqa": Config(),
    "mha-tied": Config(width=288, neurons=160, heads=2, kv_heads=2, head_width=48, tied=True),
    "head-20": Config(width=160, neurons=96, heads=8, kv_heads=1, head_width=20),
    "whole-tiles": Config(width=256, neurons=256, heads=2, kv_heads=1, head_width=128, tied=True),
    "relu": Config(layers=3, heads=16, kv_heads=4, head_width=6, activation="relu"),
}
WRITERS = {
    "gguf": write_gguf,
    "folder": write_folder,
    "shards": functools.partial(write_folder, shards=3),
}
FILES = [
    ("gguf", "F32", "gqa"),
    ("gguf", "F16", "mha-tied"),
    ("gguf", "BF16", "head-20"),
    ("gguf", "Q8_0", "mha-tied"),
    ("gguf", "Q4_0", "mha-tied"),
    ("gguf", "Q4_0", "head-20"),
    ("gguf", "Q4_0", "whole-tiles"),
    ("folder", "F32", "head-20"),
    ("folder", "F16", "gqa"),
    ("folder", "BF16", "mha-tied"),
    ("shards", "BF16", "relu"),
]


class Case:
    def __init__(self, folder, file_format, weight_type, config):
        source = random_model(CONFIGS[config])
        self.path = WRITERS[file_format](folder / "model", source, weight_type)
        self.model = source.stored_as(weight_type)
        self.expected = reference_logits(self.model, TOKENS)
        self.bound = FLOAT_KL_BOUND
        if weight_type.startswith("Q"):
            self.bound = quantized_kl_bound(self.model, TOKENS, self.expected)

    def kl(self, **options):
        return mean_kl(self.expected, hearth_logits(self.path, STEPS, **options))


@pytest.fixture(scope="module", params=FILES, ids="-".join)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("logits"), *request.param)


def on_files(*files):
    """For what does not depend on the form of the file."""
    return pytest.mark.parametrize("case", files, indirect=True, ids="-".join)


@pytest.mark.parametrize("split", ["hot-1", "hot-0.3-shm", "hot-0-grpc"])
def test_logits_match_the_reference(case, split):
    assert case.kl(**SPLITS[split]) < case.bound


@on_files(FILES[0], FILES[5])
@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_logits_match_with_two_cpu_workers(case, transport):
    workers = [shlex.quote(str(program("hearth-cpu-worker")))] * 2
    assert case.kl(hot_fraction=0.3, transport=transport, cpu_workers=workers) < case.bound


# test_weight_types.py runs every other type on them.
@on_files(FILES[2], FILES[5], FILES[10])
def test_logits_match_on_the_reference_kernels(case, monkeypatch):
    monkeypatch.setenv("HEARTH_ISA", "reference")
    assert case.kl(hot_fraction=0.3) < case.bound


def wrong_rope_pairs(model):
    names = [name for name in model.weights if name.endswith(("q_proj.weight", "k_proj.weight"))]
    width = model.config.head_width
    return model.with_weights({n: pair_adjacent_rows(model.weights[n], width) for n in names})


def dropped_neuron_group(model):
    name = f"model.layers.{model.config.layers - 1}.mlp.up_proj.weight"
    up = model.weights[name].copy()
    up[-32:] = 0
    return model.with_weights({name: up})


def default_rope_base(model):
    return model.with_config(rope_base=10000.0)


@pytest.mark.parametrize("fault", [wrong_rope_pairs, dropped_neuron_group, default_rope_base])
def test_the_bound_would_catch(case, fault):
    assert mean_kl(case.expected, reference_logits(fault(case.model), TOKENS)) > 5 * case.bound


def test_activations_beyond_the_range_of_f16(model, tmp_path):
    scales = {"model.layers.0.mlp.up_proj.weight": 1e6, "model.layers.0.mlp.down_proj.weight": 10}
    loud = model.with_weights({name: model.weights[name] * by for name, by in scales.items()})
    actual = hearth_logits(write_gguf(tmp_path / "loud", loud), STEPS, hot_fraction=0.3)
    assert mean_kl(reference_logits(loud, TOKENS), actual) < FLOAT_KL_BOUND


@pytest.mark.parametrize("hot_fraction", [0, 0.3, 1])
@pytest.mark.parametrize(("source_type", "config"), [("F32", "gqa"), ("BF16", "mha-tied")])
@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
def test_quant_equals_a_quantized_file(tmp_path, quant, source_type, config, hot_fraction):
    model = random_model(CONFIGS[config]).stored_as(source_type)
    head = "token_embd.weight" if model.config.tied else "output.weight"
    floats = write_gguf(tmp_path / "floats", model, source_type)
    quantized = write_gguf(tmp_path / "quantized", model, quant, types={head: "Q8_0"})
    steps = chunked(TOKENS[:64])
    actual = hearth_logits(floats, steps, quant=quant.lower(), hot_fraction=hot_fraction)
    assert_same_bits(actual, hearth_logits(quantized, steps, hot_fraction=hot_fraction))
    assert not np.array_equal(actual, hearth_logits(floats, steps, hot_fraction=hot_fraction))


def test_a_stored_head_is_used_although_the_config_says_tied(model, tmp_path):
    folder = write_folder(tmp_path / "model", model.with_config(tied=True))
    assert mean_kl(reference_logits(model, TOKENS), hearth_logits(folder, STEPS)) < FLOAT_KL_BOUND
