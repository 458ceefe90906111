"""The quick suite's numpy forward pass and folder writer, against transformers."""

import numpy as np
import pytest

from support.architectures import (
    IN_TRANSFORMERS,
    LONGROPE,
    MIXTURES,
    ORIGINAL,
    far_reaching_model,
    gelu_tail_model,
)
from support.forward_pass import reference_logits
from support.model_folder import write_folder
from support.tiny_model import GPT2, OPT, Config, random_model, random_tokens
from support.transformers_model import load, transformers_logits


def assert_same_logits(folder, model, tokens, first=0, tolerance=1e-3):
    expected = transformers_logits(load(folder), tokens)[first:]
    actual = reference_logits(model, tokens, first=first)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("config", "weight_type", "shards"),
    [
        (Config(), "F32", 1),
        (Config(kv_heads=4, tied=True), "F16", 1),
        (Config(heads=8, head_width=20, activation="relu"), "BF16", 3),
        (GPT2, "F32", 1),
        (OPT, "F16", 2),
    ],
)
def test_the_numpy_pass_matches_transformers(tmp_path, config, weight_type, shards):
    model, tokens = random_model(config), random_tokens(256)
    folder = write_folder(tmp_path / "model", model, weight_type, shards=shards)
    assert_same_logits(folder, model.stored_as(weight_type), tokens)


@pytest.mark.parametrize("v5", [False, True], ids=["older", "v5"])
@pytest.mark.parametrize("name", IN_TRANSFORMERS | MIXTURES)
def test_each_architecture(tmp_path, name, v5):
    model = random_model((IN_TRANSFORMERS | MIXTURES)[name])
    assert_same_logits(write_folder(tmp_path / "model", model, v5=v5), model, random_tokens(100))


def test_the_short_factors_of_longrope(tmp_path):
    model, tokens = random_model(IN_TRANSFORMERS["phi4-mini"]), random_tokens(LONGROPE[ORIGINAL])
    assert_same_logits(write_folder(tmp_path / "model", model), model, tokens)


def test_the_tail_of_gelu(tmp_path):
    """There transformers adds 1 to nearly -1 in float32, and so keeps only four digits."""
    model = gelu_tail_model()
    folder = write_folder(tmp_path / "model", model)
    assert_same_logits(folder, model, random_tokens(100), tolerance=1e-2)


def test_position_20000(tmp_path):
    """There the float32 angles of transformers are off by up to 1e-3."""
    model = far_reaching_model()
    folder = write_folder(tmp_path / "model", model)
    assert_same_logits(folder, model, random_tokens(20_032), first=20_000, tolerance=5e-2)
