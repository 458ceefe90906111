"""GPT-2 and OPT against the plain numpy forward pass."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from support.forward_pass import reference_logits
from support.gguf_file import write_gguf
from support.logits import (
    FLOAT_KL_BOUND,
    LONG_THEN_SHORT_ROWS,
    SPLITS,
    assert_same_bits,
    chunked,
    hearth_logits,
    long_then_short,
    mean_kl,
    quantized_kl_bound,
)
from support.model_folder import write_folder
from support.numpy_worker import NumpyWorker
from support.programs import assert_refused, hearth, hearth_json
from support.tiny_model import GPT2, OPT, random_model, random_tokens

TOKENS = random_tokens(GPT2.context)  # Up to the last learned position.
STEPS = chunked(TOKENS[:-8]) + chunked(TOKENS[-8:], 1)
POSITIONS = "model.embed_positions.weight"

FILES = {
    "gpt2-gguf": (GPT2, "F32", write_gguf),
    "gpt2-folder": (replace(GPT2, tied=False), "BF16", write_folder),
    "gpt2-old-folder": (GPT2, "F32", functools.partial(write_folder, root="", masks=True)),
    "opt": (OPT, "F16", write_folder),
    "opt-bare-shards": (OPT, "F32", functools.partial(write_folder, root="", shards=3)),
}


class Case:
    def __init__(self, folder, config, weight_type, write):
        source = random_model(config)
        self.path = write(folder / "model", source, weight_type)
        self.model = source.stored_as(weight_type)
        self.expected = reference_logits(self.model, TOKENS)

    def kl(self, **options):
        return mean_kl(self.expected, hearth_logits(self.path, STEPS, **options))


@pytest.fixture(scope="module", params=FILES)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("family"), *FILES[request.param])


@pytest.mark.parametrize("split", ["hot-1", "hot-0.3-shm", "hot-0-grpc"])
def test_logits_match_the_reference(case, split):
    assert case.kl(**SPLITS[split]) < FLOAT_KL_BOUND


def test_logits_match_with_a_numpy_worker(case, attach):
    assert case.kl(hot_fraction=0.3, cpu_workers=[attach(NumpyWorker())]) < FLOAT_KL_BOUND


@pytest.mark.parametrize("config", [GPT2, OPT], ids=["gpt2", "opt"])
def test_the_bound_would_catch_any_lost_bias(config):
    model, tokens = random_model(config), TOKENS[:64]
    expected = reference_logits(model, tokens)
    # A key's bias shifts all of a query's scores alike, and so has no effect.
    for name in [name for name in model.weights if name.endswith("bias") and "k_proj" not in name]:
        faulty = reference_logits(model.with_weights({name: None}), tokens)
        assert mean_kl(expected, faulty) > 5 * FLOAT_KL_BOUND, name


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
@pytest.mark.parametrize("config", [GPT2, OPT], ids=["gpt2", "opt"])
def test_quant_matches_the_reference(tmp_path, config, quant):
    source = random_model(config)
    head = "model.embed_tokens.weight"
    kept = {POSITIONS: source.weights[POSITIONS], head: source.stored_as("Q8_0").weights[head]}
    model = source.stored_as(quant).with_weights(kept)
    expected = reference_logits(model, TOKENS)
    bound = quantized_kl_bound(model, TOKENS, expected)
    folder = write_folder(tmp_path / "model", source)
    actual = hearth_logits(folder, STEPS, quant=quant.lower(), hot_fraction=0.3)
    assert mean_kl(expected, actual) < bound


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
def test_quant_of_transposed_weights_equals_a_quantized_file(tmp_path, quant):
    model, steps = random_model(GPT2), STEPS[:2]
    types = {"token_embd.weight": "Q8_0", "position_embd.weight": "F32"}
    quantized = write_gguf(tmp_path / "quantized", model, quant, types=types)
    folder = write_folder(tmp_path / "folder", model)
    actual = hearth_logits(folder, steps, quant=quant.lower(), hot_fraction=0)
    assert_same_bits(actual, hearth_logits(quantized, steps, hot_fraction=0))


@pytest.mark.parametrize(("name", "hot_fraction"), [("gpt2-folder", 0.4), ("opt", 0.4), ("opt", 0)])
def test_logits_match_on_the_simulator(tmp_path, simulator, name, hot_fraction):
    case = Case(tmp_path, *FILES[name])
    steps = long_then_short(TOKENS)
    actual = hearth_logits(case.path, steps, hot_fraction=hot_fraction, **simulator.job)
    assert mean_kl(case.expected[LONG_THEN_SHORT_ROWS], actual) < FLOAT_KL_BOUND
    assert simulator.counters()["registered_upload_bytes"] > 0  # The long step borrowed.


@pytest.mark.parametrize(
    ("config", "key", "value", "phrase"),
    [
        (OPT, "activation_function", "mish", "'mish'"),
        (OPT, "layer_norm_elementwise_affine", False, "layer_norm_elementwise_affine"),
    ],
)
def test_other_variants_are_refused_by_name(tmp_path, config, key, value, phrase):
    folder = write_folder(tmp_path / "model", random_model(config), **{key: value})
    assert_refused(hearth("run", folder, "-p", "a"), phrase, "not supported")


@pytest.mark.parametrize("config", [GPT2, OPT], ids=["gpt2", "opt"])
def test_the_context_ends_with_the_learned_positions(tmp_path, config):
    model = random_model(config)
    command = ("run", write_folder(tmp_path / "model", model), "--raw", "-p", "a", "--temp", 0)
    assert_refused(hearth(*command, "--ctx", config.context + 1), f"{config.context} positions")
    result = hearth_json(*command, "--ignore-eos", "-n", 2 * config.context)
    tokens = result["prompt_tokens"] + result["tokens"]
    assert (len(tokens), result["finish_reason"]) == (config.context, "length")
    assert tokens[-1] == np.argmax(reference_logits(model, tokens[:-1])[-1])
