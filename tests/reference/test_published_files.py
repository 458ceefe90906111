"""The quick suite's unusual files mean to transformers and llama.cpp what it takes them to mean."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from support.forward_pass import reference_logits
from support.logits import FLOAT_KL_BOUND, mean_kl
from support.programs import run
from support.published_files import FOLDERS, GGUFS
from support.tiny_model import random_text, random_tokens
from support.transformers_model import transformers_logits

TOKENS = random_tokens(70)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_in_transformers(tmp_path, name):
    expected = reference_logits(FOLDERS[name](tmp_path / "model"), TOKENS)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.float32)
    assert mean_kl(expected, transformers_logits(loaded, TOKENS)) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", GGUFS)
def test_a_gguf_in_llama_cpp(tmp_path, llama_cpp_program, name):
    path = tmp_path / "model.gguf"
    model = GGUFS[name](path)
    saving = ("--save-logits", "--logits-output-dir", tmp_path)
    done = run(
        llama_cpp_program("llama-debug"), "-m", path, "-c", 256, "-p", random_text(16), *saving
    )
    assert done.returncode == 0, done.stderr[-2000:]
    tokens = np.fromfile(tmp_path / "llamacpp-model-tokens.bin", "<i4")
    actual = np.fromfile(tmp_path / "llamacpp-model.bin", "<f4")[None]
    assert mean_kl(reference_logits(model, tokens)[-1:], actual) < FLOAT_KL_BOUND
