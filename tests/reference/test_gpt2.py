"""GPT-2 in Hearth against the same in transformers, in float32."""

from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from support.logits import FLOAT_KL_BOUND, SPLITS, chunked, hearth_logits, mean_kl
from support.programs import hearth_json

PASSAGE = Path(__file__).with_name("passage.txt")


@pytest.fixture(scope="module")
def tokens(gpt2):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(gpt2)
    return tokenizer.encode(PASSAGE.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def expected(gpt2, tokens):
    reference = AutoModelForCausalLM.from_pretrained(gpt2, dtype=torch.float32)
    with torch.inference_mode():
        return reference(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("split", ["hot-1", "hot-0.3-shm"])
def test_logits(gpt2, tokens, expected, capsys, split):
    steps = chunked(tokens[:-16]) + chunked(tokens[-16:], 1)  # A prompt, then decoding.
    kl = mean_kl(expected, hearth_logits(gpt2, steps, **SPLITS[split]))
    with capsys.disabled():
        print(f"\nGPT-2, {split}: mean KL {kl:.2e} over {len(tokens)} positions")
    assert kl < FLOAT_KL_BOUND


def test_the_ids_of_the_passage(gpt2, tokens):
    assert hearth_json("tokenize", gpt2, "-f", PASSAGE)["tokens"] == tokens
