"""Prompts that are too long, and requests that are large or slow to arrive."""

import contextlib
import re
import threading
from pathlib import Path

import grpc
import openai
import pytest

from support.http_client import (
    CHAT,
    COMPLETIONS,
    SHORT,
    Connection,
    openai_client,
    post,
    post_bytes,
    user,
)
from support.processes import paused
from support.programs import DEADLINE, assert_refused, hearth, sanitized
from support.protos import api, raises_status
from support.server import request

MIB = 1 << 20
CONTEXT = 256
HUGE = "the sea " * (15 * MIB // 8)
WORDS = f"maximum context length is {CONTEXT} tokens"


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(context=CONTEXT)


def test_a_long_prompt_gets_the_code_and_words_that_frameworks_match(server):
    with openai_client(server) as client, pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="any", messages=user("1" * 300))
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "messages")
    error = post(server, COMPLETIONS, {"prompt": [5] * 300}).assert_error(400, WORDS, "has 300")
    assert error["code"] == "context_length_exceeded"
    with raises_status("INVALID_ARGUMENT", WORDS):
        server.generate(prompt="1" * 300)


@pytest.mark.parametrize("text", [HUGE, "a" * 700_000, "<|im_end|>" * 50_000], ids=len)
def test_a_huge_prompt_is_not_tokenized_to_its_end(server, model_file, text):
    post(server, COMPLETIONS, {"prompt": text}).assert_error(400, WORDS, "has over")
    post(server, CHAT, {"messages": user(text)}).assert_error(400, WORDS, "has over")
    with raises_status("INVALID_ARGUMENT", "has over"):
        server.generate(prompt=text)
    assert_refused(hearth("run", model_file, "-f", "-", stdin=text), "has over")


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


@pytest.mark.skipif(sanitized(), reason="a sanitizer keeps freed memory")
def test_large_calls_share_a_limit(serve):
    server = serve(context=CONTEXT)
    large, before = api.TokenizeRequest(text=HUGE), peak_memory(server)
    calls = [server.stub.Tokenize.future(large, timeout=DEADLINE) for _ in range(64)]
    refused = threading.Semaphore(0)
    for call in calls:
        call.add_done_callback(lambda _: refused.release())
    for _ in range(40):
        assert refused.acquire(timeout=DEADLINE)
    assert len(server.generate(prompt="a", max_tokens=1).token_ids) == 1
    codes = [call.code() for call in calls if call.done()]
    for call in calls:
        call.cancel()
    assert codes.count(grpc.StatusCode.RESOURCE_EXHAUSTED) >= 30
    assert peak_memory(server) - before < 900 * MIB


def test_stalled_calls_make_way(server):
    method = server.channel.stream_unary("/hearth.v1.Inference/Generate")
    release = threading.Event()

    def never():
        release.wait()
        yield request(prompt="a", max_tokens=1).SerializeToString()

    with contextlib.ExitStack() as stack:
        stack.callback(release.set)
        stalled = [method.future(never(), timeout=DEADLINE) for _ in range(9)]
        first = threading.Event()
        for call in stalled:
            call.add_done_callback(lambda _: first.set())
        assert first.wait(DEADLINE)
        assert [call.code().name for call in stalled if call.done()] == ["RESOURCE_EXHAUSTED"]
        assert len(server.generate(prompt="a", max_tokens=1).token_ids) == 1


def test_a_stream_is_kept_alive_until_its_first_token(serve, sandbox):
    server = serve("--client-timeout", 1, context=CONTEXT)
    data = post_bytes(COMPLETIONS, SHORT | {"stream": True})
    with openai_client(server) as client:
        with paused(sandbox.worker("GPU")), Connection(server.http_address, data) as connection:
            connection.socket.settimeout(20)
            assert connection.begin_reply().read(28) == b": keep-alive\n\n" * 2
            chunks = client.chat.completions.create(
                model="any", messages=user("a"), max_tokens=2, stream=True
            )
            stream = server.stream(prompt="a", max_tokens=2)
            assert next(stream) == api.GenerateResponse()
        assert [chunk.choices[0].finish_reason for chunk in chunks][-1] in ("length", "stop")
        assert sum(len(message.token_ids) for message in stream) == 2
