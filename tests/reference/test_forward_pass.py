"""The quick suite's numpy forward pass and folder writer, against transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from support.forward_pass import reference_logits
from support.model_folder import write_folder
from support.tiny_model import GPT2, OPT, Config, random_model, random_tokens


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
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    actual = reference_logits(model.stored_as(weight_type), tokens)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)
