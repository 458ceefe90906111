"""Each architecture and variant against the plain numpy forward pass."""

import functools
from dataclasses import replace

import pytest

from support.architectures import (
    ARCHITECTURES,
    GEMMA3,
    IN_GGUF,
    IN_TRANSFORMERS,
    LLAMA3,
    LONGROPE,
    ORIGINAL,
    WINDOW,
    YARN,
    far_reaching_model,
    gelu_tail_model,
)
from support.forward_pass import reference_logits
from support.gguf_file import write_gguf
from support.logits import (
    FLOAT_KL_BOUND,
    LONG_THEN_SHORT_ROWS,
    chunked,
    hearth_logits,
    long_then_short,
    mean_kl,
)
from support.model_folder import write_folder, write_folder_with_vision
from support.numpy_worker import NumpyWorker
from support.tiny_model import random_model, random_tokens

TOKENS = random_tokens(100)
STEPS = chunked(TOKENS[:92]) + chunked(TOKENS[92:], 1)  # A prompt, then decoding.
WRITERS = {
    "folder": write_folder,
    "v5": functools.partial(write_folder, v5=True),
    "gguf": write_gguf,
    "vision": write_folder_with_vision,
}
FILES = [
    *((name, "folder") for name in ARCHITECTURES),
    *((name, "v5") for name in IN_TRANSFORMERS if name not in ("opt-350m", "relu")),
    *((name, "gguf") for name in IN_GGUF),
    ("gemma3", "vision"),
]


@functools.cache
def model_and_logits(name):
    model = random_model(ARCHITECTURES[name])
    return model, reference_logits(model, TOKENS)


def host_kl(path, expected):
    return mean_kl(expected, hearth_logits(path, STEPS, hot_fraction=0.3))


def simulator_kl(path, expected, simulator):
    actual = hearth_logits(path, long_then_short(TOKENS), hot_fraction=0.3, **simulator.job)
    return mean_kl(expected[LONG_THEN_SHORT_ROWS], actual)


@pytest.fixture(params=["host", "simulator"])
def device_kl(request, simulator):
    on_simulator = functools.partial(simulator_kl, simulator=simulator)
    return host_kl if request.param == "host" else on_simulator


@pytest.mark.parametrize(("name", "form"), FILES)
def test_logits_match_the_reference(tmp_path, name, form):
    model, expected = model_and_logits(name)
    assert host_kl(WRITERS[form](tmp_path / "model", model), expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_logits_match_on_the_simulator(tmp_path, simulator, name):
    model, expected = model_and_logits(name)
    path = (write_gguf if name in IN_GGUF else write_folder)(tmp_path / "model", model)
    assert simulator_kl(path, expected, simulator) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", ["falcon-7b", "fatrelu", "bamboo"])
def test_the_worker_protocol_names_each_activation(tmp_path, attach, name):
    model, expected = model_and_logits(name)
    path, worker = write_folder(tmp_path / "model", model), attach(NumpyWorker())
    actual = hearth_logits(path, STEPS, hot_fraction=0.3, cpu_workers=[worker])
    assert mean_kl(expected, actual) < FLOAT_KL_BOUND


# For each architecture: changes to its config, or a part of the names of tensors to leave out.
FAULTS = {
    "llama3-rope": [{"rope_scaling": s} for s in (None, LLAMA3 | {"high_freq_factor": 2.0})],
    "linear-rope": [{"rope_scaling": None}],
    "yarn-rope": [
        {"rope_scaling": YARN | change} for change in ({"attention_factor": 1}, {ORIGINAL: 2048})
    ],
    "yarn-options": [
        {"rope_scaling": ARCHITECTURES["yarn-options"].rope_scaling | default}
        for default in ({"beta_fast": 32}, {"beta_slow": 1}, {"attention_factor": 1.14})
    ],
    "attention-bias": [f"{part}_proj.bias" for part in "qkvo"],
    "mistral": [{"window": window} for window in (None, WINDOW - 1, WINDOW + 1)],
    "qwen2": [f"{part}_proj.bias" for part in "qkv"],
    "qwen2-window": [{"window": None}, {"global_layers": ()}],
    "qwen3": ["q_norm", "k_norm"],
    "phi4": [{"rope_base": 10000.0}],
    "phi4-mini": [
        {"rope_scaling": LONGROPE | {"attention_factor": 1}},
        {"rope_scaling": LONGROPE | {"long_factor": LONGROPE["short_factor"]}},
    ],
    "gemma3": [
        *({key: None} for key in ("window", "rope_scaling", "local_rope_base")),
        {"local_rope_base": 10000.0},
        {"rope_base": 1e6},
        {"global_layers": ()},
        {"family": "qwen3"},  # The embedding's scale.
        "attention_output_norm",
        "ffn_output_norm",
    ],
    "gemma4": [{"window": WINDOW + 1}, {"rope_scaling": None}, {"logit_cap": None}, "layer_scalar"],
    "qwen35": [{"rotary_share": 1.0}, "q_norm"],
    "mistral3": [{"query_growth": 0}],
    "smollm3": [{"unrotated_every": None}],
    "granite": [{key: 1.0} for key in ("embedding_scale", "branch_scale", "logit_divisor")]
    + [{"query_scalar": None}],
    "gemma3-scalar": [{"query_scalar": None}, {"global_layers": (5,)}],
    "falcon-7b": ["layernorm.bias", "model.norm.bias", {"activation": "relu"}],
    "falcon-40b": ["post_attention_layernorm"],
    "opt-350m": [{"post_norm": False}],
    "relu": [{"activation": "silu"}],
    "fatrelu": [{"activation": "relu"}],
    "bamboo": [{"activation": "relu"}, {"window": None}],
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_bound_would_catch_the_loss_of_each_feature(name):
    """Even within the few positions that the simulator sees."""
    model, expected = model_and_logits(name)
    for fault in FAULTS[name]:
        faulty = model.without(fault) if isinstance(fault, str) else model.with_config(**fault)
        actual, rows = reference_logits(faulty, TOKENS), LONG_THEN_SHORT_ROWS
        assert mean_kl(expected[rows], actual[rows]) > 2 * FLOAT_KL_BOUND, fault
        assert mean_kl(expected, actual) > 5 * FLOAT_KL_BOUND, fault


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_the_context_setting_chooses_the_factors_of_longrope(tmp_path, form):
    (model, long), length = model_and_logits("phi4-mini"), LONGROPE[ORIGINAL]
    path, tokens = WRITERS[form](tmp_path / "model", model), TOKENS[: length - 1]
    for context, expected in {length: reference_logits(model, tokens), length + 1: long}.items():
        actual = hearth_logits(path, chunked(tokens), context=context)
        assert mean_kl(expected[: len(tokens)], actual) < FLOAT_KL_BOUND, context


def test_a_yarn_factor_below_1_in_a_gguf_is_not_the_magnitude(tmp_path):
    """As in DeepSeek-R1-0528-Qwen3-8B, where transformers and llama.cpp both ignore it."""
    model, expected = model_and_logits("yarn-rope")

    def amend(writer):
        writer.add_float32("llama.rope.scaling.yarn_attn_factor", 0.878)

    assert host_kl(write_gguf(tmp_path / "model", model, amend=amend), expected) < FLOAT_KL_BOUND


def test_position_20000_with_llama3_scaling(tmp_path):
    model, tokens, first = far_reaching_model(), random_tokens(20_032), 20_000
    expected = reference_logits(model, tokens, first=first)
    unscaled = reference_logits(model.with_config(rope_scaling=None), tokens, first=first)
    assert mean_kl(expected, unscaled) > 5 * FLOAT_KL_BOUND
    path, steps = write_gguf(tmp_path / "model", model), chunked(tokens, 512, first_output=first)
    assert mean_kl(expected, hearth_logits(path, steps, context=len(tokens))) < FLOAT_KL_BOUND


def test_falcon_has_the_exact_gelu(tmp_path, device_kl):
    model = gelu_tail_model()
    expected = reference_logits(model, TOKENS)
    approximate = reference_logits(model.with_config(activation="gelu_tanh"), TOKENS)
    assert mean_kl(expected, approximate) > 5 * FLOAT_KL_BOUND
    assert device_kl(write_folder(tmp_path / "model", model), expected) < FLOAT_KL_BOUND


def test_a_gguf_of_62_layers_has_the_query_scalar_of_gemma_3_27b(tmp_path):
    """No key holds it, and llama.cpp too knows that model by its depth."""
    sizes = {"layers": 62, "width": 32, "neurons": 32, "head_width": 32, "query_scalar": 16}
    model = random_model(replace(GEMMA3, **sizes, global_layers=tuple(range(5, 62, 6))))
    # So deep a model would magnify rounding unless each layer changes little.
    model = model.with_weights({n: x / 8 for n, x in model.weights.items() if "output_norm" in n})
    expected = reference_logits(model, TOKENS)
    usual = reference_logits(model.with_config(query_scalar=None), TOKENS)
    assert mean_kl(expected, usual) > 5 * FLOAT_KL_BOUND
    assert host_kl(write_gguf(tmp_path / "model", model), expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", ["qwen3", "gemma3-scalar"])
def test_activations_beyond_the_range_of_f16(tmp_path, device_kl, name):
    """In the neurons, in the FFN's output, and from there on in the residual."""
    model = model_and_logits(name)[0]
    # The neurons grow a millionfold, while every matrix stays within F16, as real ones do.
    gains = {"post_attention_layernorm": 1e3, "mlp.gate_proj": 1e-3, "mlp.up_proj": 1e3}
    names = {f"model.layers.0.{n}.weight": x for n, x in (gains | {"ffn_output_norm": 1e6}).items()}
    louder = {name: x * names[name] for name, x in model.weights.items() if name in names}
    assert len(louder) >= len(gains)
    loud = model.with_weights(louder)
    path = write_folder(tmp_path / "model", loud)
    assert device_kl(path, reference_logits(loud, TOKENS)) < FLOAT_KL_BOUND
