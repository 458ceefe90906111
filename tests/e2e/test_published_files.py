"""A file that transformers or llama.cpp runs gives their numbers, or a refusal with its cause."""

import pytest

from support.architectures import GEMMA3
from support.forward_pass import reference_logits
from support.gguf_file import write_gguf
from support.logits import FLOAT_KL_BOUND, chunked, hearth_logits, mean_kl
from support.model_folder import write_folder
from support.programs import assert_refused, hearth
from support.published_files import FOLDERS, GGUFS, UNAMBIGUOUS
from support.tiny_model import Config, random_model, random_tokens

TOKENS = random_tokens(70)  # Beyond the original context of LongRoPE.
FILES = FOLDERS | UNAMBIGUOUS | {f"GGUF, {name}": write for name, write in GGUFS.items()}


@pytest.mark.parametrize("name", FILES)
def test_logits_match_the_reference(tmp_path, name):
    expected = reference_logits(FILES[name](tmp_path / "model"), TOKENS)
    actual = hearth_logits(tmp_path / "model", chunked(TOKENS), hot_fraction=1)
    assert mean_kl(expected, actual) < FLOAT_KL_BOUND


def run(path, *options):
    return hearth("run", path, "-p", "Hello", "-n", 1, *options)


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (Config(), "is_causal", False),
        (GEMMA3, "is_causal", False),
        (Config(family="qwen2"), "use_bidirectional_attention", True),
        (Config(), "per_layer_config", {"1": {"rms_norm_eps": 0.5}}),
        (Config(), "num_hidden_layers", 2.5),
        (Config(), "num_hidden_layers", float("inf")),
    ],
)
def test_a_setting_that_cannot_be_followed(tmp_path, config, key, value):
    assert_refused(run(write_folder(tmp_path / "x", random_model(config), **{key: value})), key)


def test_rotated_weights(model, tmp_path):
    def amend(writer):
        writer.add_uint32("prism.hadamard.version", 1)

    assert_refused(run(write_gguf(tmp_path / "x", model, amend=amend)), "prism.hadamard.version")
    folder = write_folder(tmp_path / "y", model)
    (folder / "hadamard_packing.json").write_text("{}")
    assert_refused(run(folder), "Hadamard")


def test_dynamic_rope_stops_where_its_scaling_would_start(tmp_path):
    FOLDERS["dynamic RoPE"](tmp_path / "x")
    assert_refused(run(tmp_path / "x", "-c", 2049), "dynamic RoPE", "2048")
