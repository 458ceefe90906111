"""Batch-mates, preemption and reused prefixes change no bit of an answer."""

import os
import signal

import pytest

from support.http_client import COMPLETIONS, Connection, post_bytes
from support.processes import wait_until
from support.profile_file import THRESHOLD
from support.programs import assert_refused, hearth
from support.server import alone, content, mixed_requests, request, together
from support.tiny_model import random_tokens

CONTEXT = 512  # Also the pool's size, the least that is allowed.
ANSWER = {"max_tokens": 30, "logprobs": 2}


@pytest.fixture(scope="module", params=["exact", "fast"])
def options(request, prepared, tmp_path_factory):
    """With a profile, a position that is decoded differs from the same one in a prompt."""
    if request.param == "exact":
        return ()
    profile = prepared("swiglu").hand_made(THRESHOLD)
    path = profile.write(tmp_path_factory.mktemp("profile") / "profile")
    return ("--profile", path, "--quality", "fast")


@pytest.fixture(scope="module")
def server(serve_module, options):
    return serve_module(*options, "--parallel", 9, "--kv-tokens", CONTEXT, context=CONTEXT)


@pytest.fixture(scope="module")
def forgetful(serve_module, options):
    """It has room for every request, and reuses nothing."""
    room = ("--parallel", 9, "--kv-tokens", 9 * CONTEXT)
    return serve_module(*options, *room, "--no-prefix-cache", context=CONTEXT)


def test_a_request_among_eight_others(forgetful, options):
    requests = mixed_requests([random_tokens(1 + 47 * seed, seed) for seed in range(9)], 40)
    expected = alone(forgetful, requests)
    before = forgetful.stats()
    assert together(forgetful, requests) == expected
    after = forgetful.stats()
    assert after.steps - before.steps < (after.generated_tokens - before.generated_tokens) / 4
    assert (after.preemptions, after.cached_tokens, after.cached_kv_pages) == (0, 0, 0)
    assert expected[0].quality == ("fast" if options else "exact")


@pytest.mark.parametrize("shared", [0, 45])
def test_requests_that_outgrow_the_pool_are_preempted(server, forgetful, shared):
    prompts = [random_tokens(shared) + random_tokens(1 + 5 * seed, seed) for seed in range(9)]
    requests = mixed_requests(prompts, 90)
    before = server.stats().preemptions
    assert together(server, requests) == alone(forgetful, requests)
    assert server.stats().preemptions > before
    server.wait_until_idle()


def test_requests_that_each_need_the_whole_pool_all_end(server, forgetful):
    requests = mixed_requests([random_tokens(size, size) for size in (511, 440, 450, 480)], CONTEXT)
    assert together(server, requests) == alone(forgetful, requests)


def whole_pages(tokens):
    return tokens // 32 * 32


@pytest.fixture
def ask(server, forgetful):
    """Gives the answer to a prompt, once it is shown to be what it would be with no reuse."""

    def ask_both(prompt):
        before = server.stats()
        answer = server.generate(token_ids=prompt, **ANSWER)
        assert content(answer) == content(forgetful.generate(token_ids=prompt, **ANSWER))
        after, cached = server.stats(), answer.usage.cached_tokens
        assert after.cached_tokens - before.cached_tokens == cached
        reused = len(prompt) - (after.prompt_tokens - before.prompt_tokens)
        assert cached == whole_pages(reused)
        return answer

    return ask_both


@pytest.mark.parametrize("length", [20, 64, 100])
def test_a_second_turn_reuses_the_first_prompt_and_not_its_answer(ask, length):
    prompt = random_tokens(length, seed=100 + length)
    first = ask(prompt)
    assert first.usage.cached_tokens == 0
    prompt += [*first.token_ids, *random_tokens(9)]
    second = ask(prompt)
    assert second.usage.cached_tokens == whole_pages(length)
    assert ask([*prompt, *second.token_ids, 5]).usage.cached_tokens == whole_pages(len(prompt))


@pytest.mark.parametrize("length", [96, 100])
def test_the_same_prompt_again(ask, server, length):
    prompt = random_tokens(length, seed=300 + length)
    ask(prompt)
    assert server.stats().cached_kv_pages >= 3
    for _ in range(2):
        assert ask(prompt).usage.cached_tokens == whole_pages(length - 1)


def test_only_a_common_beginning_is_reused(ask):
    prompt = random_tokens(100, seed=500)
    ask(prompt)
    assert ask(prompt[:70] + random_tokens(30, seed=501)).usage.cached_tokens == 64
    assert ask(prompt[:50]).usage.cached_tokens == 32
    assert ask(prompt[32:]).usage.cached_tokens == 0
    assert ask(random_tokens(32, seed=502) + prompt[32:]).usage.cached_tokens == 0
    ask(prompt)  # Those that branched off have left its pages as they were.


def test_kept_pages_make_way(ask):
    old, new = random_tokens(400, seed=600), random_tokens(480, seed=601)
    ask(old)
    ask(new)
    assert ask(old).usage.cached_tokens == 0


@pytest.mark.parametrize("shared", [False, True])
def test_whose_prompts_a_request_may_reuse(serve, tmp_path, shared):
    (keys := tmp_path / "keys").write_text("one\ntwo\n")
    server = serve("--api-key-file", keys, *["--share-prefixes"] * shared, context=CONTEXT)

    def cached(key="one", host="127.0.0.1", **fields):
        body = {"prompt": random_tokens(70), "max_tokens": 1, **fields}
        data = post_bytes(COMPLETIONS, body, f"Authorization: Bearer {key}")
        with Connection(server.http_address, data, source=host) as connection:
            return connection.reply().json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert (cached(), cached(), cached(key="two")) == (0, 64, 0)
    others = [{name: "a"} for name in ("user", "prompt_cache_key", "safety_identifier")]
    for other in (*others, {"host": "127.0.0.2"}):
        assert (cached(**other), cached(**other)) == (64 * shared, 64), other
    for other, expected in (({}, 64), ({"prompt_cache_key": "b"}, 64 * shared)):
        asked = request(token_ids=random_tokens(70), max_tokens=1, **other)
        answer = server.stub.Generate(asked, metadata=[("authorization", "Bearer one")])
        assert answer.usage.cached_tokens == expected


def test_a_new_worker_has_no_prefixes(serve, sandbox):
    server = serve(context=CONTEXT)
    fields = {"token_ids": random_tokens(100), **ANSWER}
    expected = server.generate(**fields)
    assert server.generate(**fields).usage.cached_tokens > 0
    os.kill(sandbox.worker("GPU"), signal.SIGKILL)
    wait_until(lambda: server.stats().worker_restarts == 1, "new workers")
    again = server.generate(**fields)
    assert (content(again), again.usage.cached_tokens) == (content(expected), 0)


def test_a_pool_smaller_than_the_context_is_refused(model_file):
    ports = ("--grpc", "127.0.0.1:0", "--http", "off")
    assert_refused(hearth("serve", model_file, *ports, "-c", 512, "--kv-tokens", 256), 256, 512)
