"""An MTP head against one built from transformers' decoder layer, which its models leave out."""

import sys
from pathlib import Path

import pytest
import torch

from support.architectures import GLM, MIXTURES, QWEN35
from support.logits import FLOAT_KL_BOUND, mean_kl
from support.model_folder import write_folder
from support.mtp import (
    TEXT,
    expected_head_logits,
    head_logits,
    layer_of,
    random_head,
    write_folder_with_head,
)
from support.programs import run
from support.tiny_model import random_model
from support.transformers_model import load


@pytest.mark.parametrize(
    ("config", "architecture"),
    [
        (QWEN35, "Qwen3_5"),
        (MIXTURES["qwen35-moe"], "Qwen3_5Moe"),
        (MIXTURES["qwen3-next"], "Qwen3Next"),
        (GLM, "Glm4Moe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_from_a_folder_and_through_the_converter(llama_cpp_source, tmp_path, config, architecture):
    model = random_model(config)
    head = random_head(model)
    trunk = load(write_folder(tmp_path / "trunk", model)).model
    one_layer = load(write_folder(tmp_path / "layer", layer_of(head))).model
    one_layer.norm = torch.nn.Identity()

    def layer(x):
        inputs = torch.tensor(x[None], dtype=torch.float32)
        return one_layer(inputs_embeds=inputs, use_cache=False).last_hidden_state[0].numpy()

    with torch.inference_mode():
        states = trunk(torch.tensor([TEXT])).last_hidden_state[0].numpy()
        expected = expected_head_logits(head, states, layer)
    folder = write_folder_with_head(
        tmp_path / "model", model, head, architectures=[f"{architecture}ForCausalLM"]
    )
    assert mean_kl(expected, head_logits(folder)) < FLOAT_KL_BOUND

    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    whole, alone = tmp_path / "whole.gguf", tmp_path / "mtp-model.gguf"
    for output, options in ((whole, ()), (alone, ("--mtp",))):
        script = Path(__file__).with_name("convert_tiny.py")
        done = run(
            sys.executable, script, llama_cpp_source, "--", folder, "--outfile", output, *options
        )
        assert done.returncode == 0, done.stderr[-2000:]
        assert mean_kl(expected, head_logits(whole, output)) < FLOAT_KL_BOUND
