"""A real mixture of experts against transformers in float32."""

from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

from support.logits import FLOAT_KL_BOUND, chunked, hearth_logits, mean_kl
from support.programs import hearth_json
from support.transformers_model import load, transformers_logits

PASSAGE = Path(__file__).with_name("passage.txt")
QUESTION = "Why is the sky blue? Answer in two sentences."
SYSTEM = "You are a helpful assistant."  # The template's own names today's date.


@pytest.fixture(scope="module")
def granite(download):
    return download("ibm-granite/granite-3.1-1b-a400m-instruct")


@pytest.fixture(scope="module")
def reference(granite):
    return load(granite), AutoTokenizer.from_pretrained(granite)


@pytest.mark.parametrize("split", [{}, {"hot_fraction": 0.5, "expert_cache": "adaptive"}], ids=str)
def test_logits(granite, reference, capsys, split):
    model, tokenizer = reference
    tokens = tokenizer.encode(PASSAGE.read_text("utf-8"))
    assert hearth_json("tokenize", granite, "-f", PASSAGE)["tokens"] == tokens
    steps = chunked(tokens[:-32]) + chunked(tokens[-32:], 1)  # A prompt, then decoding.
    kl = mean_kl(transformers_logits(model, tokens), hearth_logits(granite, steps, **split))
    with capsys.disabled():
        print(f"\nGranite {split}: mean KL {kl:.2e} over {len(tokens)} positions")
    assert kl < FLOAT_KL_BOUND


def test_a_greedy_chat_answer(granite, reference):
    model, tokenizer = reference
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    answer = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[
        0, len(prompt) :
    ]
    result = hearth_json("run", granite, "--system", SYSTEM, "-p", QUESTION, "-n", 32, "--temp", 0)
    assert result["prompt_tokens"] == prompt
    assert result["text"] == tokenizer.decode(answer, skip_special_tokens=True)


def test_half_of_the_experts_serve_most_picks(granite, test_data, capsys):
    options = ("--quant", "q8_0", "--hot-fraction", 0.5, "--expert-cache", "adaptive")
    result = hearth_json(
        "eval", granite, "--text", test_data / "wiki.test.raw", *options, timeout=600
    )
    with capsys.disabled():
        print(f"\nGranite on WikiText: {result}")
    assert result["gpu_load_share"] >= 0.73
