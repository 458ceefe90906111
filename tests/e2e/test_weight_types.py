"""Every weight type against the `gguf` package's decoding of it."""

import functools
import itertools
import subprocess

import gguf
import numpy as np
import pytest

from support.forward_pass import reference_logits
from support.gguf_file import add_tensor, finish, write_gguf
from support.logits import (
    LONG_THEN_SHORT_ROWS,
    assert_same_bits,
    chunked,
    hearth_logits,
    long_then_short,
    mean_kl,
    quantized_kl_bound,
)
from support.programs import DEADLINE, program
from support.random_blocks import FLOATS, SCALES, any_finite_blocks, block_size, blocks_like, decode
from support.tiny_model import Config, random_model, random_tokens

TYPES = [name for name in SCALES if name not in ("Q4_0", "Q8_0")]  # See test_logits.py for those.
SMALL_BLOCKS = [name for name in SCALES if block_size(name)[0] == 32]
TOKENS = random_tokens(128)
STEPS = chunked(TOKENS[:116]) + chunked(TOKENS[116:], 1)  # A prompt, then decoding.
WHOLE = Config(width=256, neurons=512, heads=4, kv_heads=2, head_width=64)
NARROW = Config(width=256, neurons=256, heads=4, kv_heads=1, head_width=64, tied=True)
# A config, and the types that its matrices take in turn.
CASES = {name: (WHOLE, [name]) for name in TYPES} | {
    "mixed": (WHOLE, [*SCALES]),
    "mixed-tails": (Config(width=288, neurons=160, heads=2, head_width=48), SMALL_BLOCKS),
    # Between them, these have each type as `down`, and as some other matrix.
    **{f"mixed-{i}": (NARROW, np.roll(TYPES, 2 * i).tolist()) for i in range(8)},
}


@pytest.mark.parametrize("way", ["file", "rows", "down"])
@pytest.mark.parametrize("type_name", [*FLOATS, *SCALES])
def test_weights_decode_bit_for_bit(tmp_path, type_name, way):
    random, path = np.random.default_rng(0), tmp_path / "weights.gguf"
    # More than one tile each way, and with a tail where the blocks allow it.
    shapes = [(288, 512), *([(96, 288)] if block_size(type_name)[0] <= 32 else [])]
    tensors = {f"w{shape[1]}": any_finite_blocks(random, type_name, *shape) for shape in shapes}
    writer = gguf.GGUFWriter(path, "none")
    for name, blocks in tensors.items():
        add_tensor(writer, name, blocks, type_name)
    finish(writer, path)
    for name, blocks in tensors.items():
        command = [program("hearth-test-weights"), path, name, way]
        done = subprocess.run(command, capture_output=True, timeout=DEADLINE, check=False)
        assert done.returncode == 0, done.stderr
        actual = np.frombuffer(done.stdout, "<f4").reshape(len(blocks), -1)
        assert_same_bits(actual, decode(blocks, type_name))


class Case:
    def __init__(self, folder, config, type_names):
        source, random = random_model(config), np.random.default_rng(0)
        matrices = [name for name, values in source.weights.items() if values.ndim == 2]
        types = dict(zip(matrices, itertools.cycle(type_names)))
        blocks = {n: blocks_like(random, types[n], source.weights[n]) for n in matrices}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
        by_gguf_name = {names.get_name(n, [".weight"]): types[n] for n in matrices}
        self.path = write_gguf(folder / "model", source.with_weights(blocks), types=by_gguf_name)
        self.model = source.with_weights({n: decode(blocks[n], types[n]) for n in matrices})
        self.expected = reference_logits(self.model, TOKENS)
        self.bound = quantized_kl_bound(self.model, TOKENS, self.expected)

    def kl(self, **options):
        return mean_kl(self.expected, hearth_logits(self.path, STEPS, **options))


@pytest.fixture(scope="module")
def make_case(tmp_path_factory):
    return functools.cache(lambda name: Case(tmp_path_factory.mktemp("types"), *CASES[name]))


@pytest.mark.parametrize("name", [*TYPES, "mixed", "mixed-tails"])
def test_logits_match_the_reference(make_case, name):
    case = make_case(name)
    assert case.kl(hot_fraction=0.3) < case.bound


@pytest.mark.parametrize("name", ["mixed", "mixed-tails"])
def test_logits_match_on_the_reference_kernels(make_case, monkeypatch, name):
    monkeypatch.setenv("HEARTH_ISA", "reference")
    case = make_case(name)
    assert case.kl(hot_fraction=0.3, transport="grpc") < case.bound


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("mixed-")])
def test_logits_match_on_the_simulator(make_case, simulator, name):
    case = make_case(name)
    actual = hearth_logits(case.path, long_then_short(TOKENS), hot_fraction=0.5, **simulator.job)
    assert mean_kl(case.expected[LONG_THEN_SHORT_ROWS], actual) < case.bound


@pytest.mark.parametrize("name", TYPES)
def test_the_bound_would_catch_one_lost_group_of_neurons(make_case, name):
    case, down = make_case(name), "model.layers.1.mlp.down_proj.weight"
    faulty = case.model.with_weights({down: case.model.weights[down] * (np.arange(512) >= 32)})
    assert mean_kl(case.expected, reference_logits(faulty, TOKENS)) > 3 * case.bound
