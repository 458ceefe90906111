"""What a sequence keeps outside its pages: a delta net's state, and the rings of windows."""

import functools
from dataclasses import replace

import pytest

from support.architectures import GEMMA4, GPT_OSS, QWEN35
from support.forward_pass import log_softmax, reference_logits
from support.gguf_file import write_gguf
from support.logits import FLOAT_KL_BOUND, assert_same_bits, chunked, hearth_logits, mean_kl
from support.long_chat import check_long_chat
from support.programs import hearth_json
from support.server import alone, mixed_requests, together
from support.tiny_model import random_model, random_tokens

CONFIGS = {"delta-net": QWEN35, "windows": GEMMA4, "sinks": GPT_OSS}
TOKENS = random_tokens(430)  # More than twice around a ring.
CONTEXT = 2048
DROPS_REASONING = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\n' + m.content.split('</think>')[-1] + '<|im_end|>\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n<think>\n' if add_generation_prompt }}"
)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @functools.cache
    def write(name):
        model = random_model(CONFIGS[name])
        return write_gguf(tmp_path_factory.mktemp(name) / "model.gguf", model), model

    return write


@pytest.mark.parametrize("name", CONFIGS)
def test_bits_depend_on_no_chunking_or_batch_mate(written, name):
    path, model = written(name)
    logits = functools.partial(hearth_logits, path, context=CONTEXT, hot_fraction=0.3)
    expected = logits(chunked(TOKENS, 430, first_output=400))
    assert mean_kl(reference_logits(model, TOKENS, first=400), expected) < FLOAT_KL_BOUND
    for size in (1, 3, 150):
        assert_same_bits(logits(chunked(TOKENS, size, first_output=400), threads=3), expected)
    mates = chunked(TOKENS[::-1], 77, first_output=430)
    own = chunked(TOKENS, 80, first_output=400, sequence=1)
    assert_same_bits(logits([a + b for a, b in zip(mates, own, strict=True)]), expected)


@pytest.fixture(params=["delta-net", "windows"])
def start(request, serve, written):
    return functools.partial(serve, path=written(request.param)[0], context=CONTEXT)


@pytest.fixture
def forgetful(serve_module, start):
    return functools.partial(serve_module, "--no-prefix-cache", **start.keywords)


def test_a_long_chat_is_not_read_again(start, forgetful, tmp_path):
    (template := tmp_path / "template").write_text(DROPS_REASONING)
    options = ("--chat-template", template, "--parallel", 2)
    check_long_chat(start(*options, "--checkpoints", 3), forgetful(*options))


def test_preempted_sequences_resume_with_the_same_bits(start, forgetful):
    server = start("--parallel", 3, "--kv-tokens", 640, "--checkpoints", 3, context=640)
    prompts = [random_tokens(100) + random_tokens(30 * seed, seed) for seed in range(1, 6)]
    requests = mixed_requests(prompts, 150)
    assert together(server, requests) == alone(forgetful(), requests)
    assert min(server.stats().preemptions, server.stats().cached_tokens) > 0


@pytest.mark.parametrize("name", ["delta-net", "windows"])
def test_the_simulator_resumes_from_a_checkpoint(written, serve, simulator, name):
    path, model = written(name)
    server = serve(*simulator.options, "--parallel", 1, path=path, context=512)
    expected = log_softmax(reference_logits(model, TOKENS[:230], first=229))[0]
    server.generate(token_ids=TOKENS[:180], max_tokens=3)
    answer = server.generate(token_ids=TOKENS[:230], max_tokens=1, logprobs=3)
    assert answer.usage.cached_tokens == 160
    top = answer.logprobs[0].top
    assert [each.logprob for each in top] == pytest.approx(
        [expected[each.token_id] for each in top], abs=0.05
    )


def test_windows_save_three_quarters_of_the_cache_of_gemma_4_26b(tmp_path):
    """Its attention has the real sizes, and the rest is narrow."""
    layers = {"layers": 30, "global_layers": tuple(range(5, 30, 6)), "window": 1024}
    heads = {"heads": 16, "kv_heads": 8, "head_width": 256, "global_heads": (2, 512)}
    config = replace(GEMMA4, **layers, **heads, width=32, keys_as_values=True)
    path = write_gguf(tmp_path / "model.gguf", random_model(config), "Q8_0")
    full = 32768 * 2 * 2 * (25 * 8 * 256 + 5 * 2 * 512)
    plan = hearth_json("plan", path, "-c", 32768, "--cpu-bandwidth", 40, "--device", "host")
    assert full / 11 < plan["kv_cache_bytes"] < full / 4
