"""The gRPC API of `hearth serve`, through stock clients."""

import json
import math

import pytest
from google.protobuf import json_format
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support.forward_pass import greedy_tokens
from support.processes import paused
from support.programs import DEADLINE
from support.protos import api, raises_status
from support.server import content, grpcurl, joined
from support.tiny_tokenizer import VOCABULARY, decode, encode, encode_chat

PROMPT = "Hot neurons live on the GPU."


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(context=512)


@pytest.fixture(scope="module")
def expected(model):
    return greedy_tokens(model, encode(PROMPT), 40)


def test_generate_gives_the_greedy_tokens_of_the_reference(server, expected):
    answer = server.generate(prompt=PROMPT, max_tokens=40)
    assert answer.timings.queue_seconds >= 0
    assert min(answer.timings.prefill_seconds, answer.timings.decode_seconds) > 0
    assert content(answer) == api.GenerateResponse(
        text=decode(expected),
        token_ids=expected,
        finish_reason=api.FINISH_REASON_LENGTH,
        usage=api.Usage(prompt_tokens=len(encode(PROMPT)), completion_tokens=40),
        quality="exact",
    )


@pytest.mark.parametrize("role", ["system", "developer"])
def test_messages_are_the_same_as_their_tokens(server, role):
    messages = [{"role": role, "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    tokens = encode_chat(("system", "Be brief."), ("user", "Hello"))
    fields = {"max_tokens": 16, "prompt_logprobs": 0}
    by_tokens = server.generate(token_ids=tokens, **fields)
    assert content(server.generate(messages=messages, **fields)) == content(by_tokens)


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 1.5, "seed": 3}], ids=str)
def test_a_stream_adds_up_to_the_unary_answer(server, sampling):
    fields = {"prompt": PROMPT, "max_tokens": 200, "sampling": sampling}
    fields |= {"logprobs": 3, "prompt_logprobs": 2}
    whole = server.generate(**fields)
    assert len(whole.logprobs) == 200
    assert content(joined(server.stream(**fields))) == content(whole)


def test_grpcurl_streams_through_reflection(server, expected):
    body = {"prompt": PROMPT, "max_tokens": 40, "ignore_eos": True, "sampling": {"temperature": 0}}
    method = "hearth.v1.Inference/GenerateStream"
    done = grpcurl("-plaintext", "-d", json.dumps(body), server.address, method)
    assert done.returncode == 0, done.stderr
    pieces = json.loads("[" + done.stdout.replace("\n}\n{", "\n},{") + "]")
    # grpcurl's spelling of the fields depends on the descriptors; the parser takes either.
    messages = [json_format.ParseDict(piece, api.GenerateResponse()) for piece in pieces]
    assert [token for message in messages for token in message.token_ids] == expected
    assert messages[-1].finish_reason == api.FINISH_REASON_LENGTH
    health = grpcurl("-plaintext", server.address, "grpc.health.v1.Health/Check")
    assert json.loads(health.stdout) == {"status": "SERVING"}, health.stderr


def test_reflection_lists_the_service(server):
    assert "hearth.v1.Inference" in ProtoReflectionDescriptorDatabase(server.channel).get_services()


def test_a_stop_string_may_start_and_end_inside_tokens(server, expected):
    texts = [decode([token]) for token in expected]
    at = next(i for i in range(3, 39) if len(texts[i]) == len(texts[i + 1]) == 2)
    stop = texts[at][1] + texts[at + 1][0]
    fields = {"prompt": PROMPT, "max_tokens": 40, "stop": ["never said", stop]}
    answer = server.generate(**fields)
    assert answer.text == decode(expected).partition(stop)[0]
    assert answer.token_ids == expected[: at + 2]
    assert answer.finish_reason == api.FINISH_REASON_STOP
    assert "".join(piece.text for piece in server.stream(**fields)) == answer.text


def test_no_max_tokens_runs_to_the_end_of_the_context(server):
    for fields in ({}, {"max_tokens": 2**32 - 1}):
        answer = server.generate(token_ids=[5] * 480, **fields)
        assert (len(answer.token_ids), answer.finish_reason) == (32, api.FINISH_REASON_LENGTH)
    assert len(server.generate(token_ids=[5] * 511).token_ids) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"token_ids": [5] * 600},
        {"prompt": "A" * 600},
        {"messages": [{"role": "user", "content": "A" * (600 - len(encode_chat(("user", ""))))}]},
    ],
    ids=["tokens", "text", "messages"],
)
def test_a_long_prompt_is_refused_with_both_numbers(server, fields):
    with raises_status("INVALID_ARGUMENT", "600") as refusal:
        server.generate(**fields)
    assert "512" in refusal.value.details()


def test_tokenize_and_detokenize(server):
    def tokenize(**fields):
        return server.stub.Tokenize(api.TokenizeRequest(**fields), timeout=DEADLINE).token_ids

    def detokenize(tokens):
        request = api.DetokenizeRequest(token_ids=tokens)
        return server.stub.Detokenize(request, timeout=DEADLINE).text

    text = "<|im_start|>naïve 火"
    assert tokenize(text=text) == encode(text)
    assert detokenize(encode(text)) == "naïve 火"
    assert detokenize(tokenize(text=text, no_special=True)) == text
    assert detokenize(encode("a火")[:-1]) == "a\ufffd"
    with raises_status("INVALID_ARGUMENT"):
        detokenize([-1])


def test_model_info_and_stats(serve, model, model_file):
    server = serve("--kv-tokens", 320, "--no-prefix-cache", "--draft", "off", context=100)
    info = server.stub.GetModelInfo(api.GetModelInfoRequest(), timeout=DEADLINE)
    config = model.config
    assert (info.name, info.architecture, info.device) == (str(model_file), "llama", "host")
    assert (info.context_length, info.vocabulary_size) == (100, config.vocabulary)
    assert (info.layers, info.quality) == (config.layers, "exact")
    assert 0 < info.hot_neurons < info.cold_neurons
    assert info.hot_neurons + info.cold_neurons == config.layers * config.neurons

    assert (server.stats().kv_pages, server.stats().steps) == (10, 0)
    server.generate(token_ids=[5], max_tokens=10)
    server.wait_until_idle()
    stats = server.stats()
    assert (stats.prompt_tokens, stats.generated_tokens, stats.steps) == (1, 10, 10)
    assert (stats.cached_tokens, stats.cached_kv_pages) == (0, 0)
    assert stats.hot_neurons_run == 10 * info.hot_neurons
    assert stats.cold_neurons_run == 10 * info.cold_neurons


def sampled(**sampling):
    return {"prompt": "a", "sampling": sampling}


def templated(arguments):
    return {"messages": [{"role": "user", "content": "a"}], "template_arguments_json": arguments}


OUT_OF_RANGE = {
    "temperature": [-1],
    "top_p": [-0.1, 1.5],
    "min_p": [-0.1, 1.5],
    "repetition_penalty": [0, 1001],
    "presence_penalty": [-2.1, 2.1],
    "frequency_penalty": [-2.1, 2.1],
}
# Each with a word that the refusal must hold.
BAD_REQUESTS = [
    ({"prompt": ""}, "empty"),
    ({"prompt": "a", "stop": [""]}, "empty"),
    ({"prompt": "a", "stop_token_ids": [5] * 65}, "64"),
    ({"prompt": "a", "token_ids": [5]}, "one of"),
    ({"token_ids": [5, VOCABULARY]}, str(VOCABULARY)),
    ({"token_ids": [-1]}, "-1"),
    ({"token_ids": [5] * 512}, "512"),
    ({"messages": [{"role": "wizard", "content": "a"}]}, "role"),
    ({"prompt": "a", "stop": ["x"] * 65}, "64"),
    ({"prompt": "a", "stop": ["x" * 1025]}, "1024"),
    ({"prompt": "a", "stop_token_ids": [VOCABULARY]}, str(VOCABULARY)),
    ({"prompt": "a", "stop_token_ids": [-1]}, "-1"),
    ({"prompt": "a", "logprobs": 21}, "20"),
    ({"prompt": "a", "prompt_logprobs": 21}, "20"),
    ({"prompt": "a", "template_arguments_json": '{"a": 1}'}, "messages"),
    *[(templated(text), "template") for text in ("{", "[]", "3", '{"messages": []}')],
    (templated('{"a":' + "[" * 100_000 + "]" * 100_000 + "}"), "template"),
    *[(sampled(logit_bias={token: 1}), str(token)) for token in (-1, VOCABULARY)],
    *[(sampled(logit_bias={5: bias}), "logit_bias") for bias in (-101, 101, math.nan)],
    *[
        (sampled(**{name: value}), name)
        for name, values in OUT_OF_RANGE.items()
        for value in (*values, math.nan, math.inf)
    ],
]


@pytest.mark.parametrize(("fields", "word"), BAD_REQUESTS, ids=lambda value: str(value)[:70])
def test_a_bad_request_is_refused_with_the_cause(server, fields, word):
    with raises_status("INVALID_ARGUMENT", word):
        server.generate(**fields, max_tokens=1)
    with raises_status("INVALID_ARGUMENT", word):
        next(server.stream(**fields, max_tokens=1))


def test_bad_requests_disturb_no_other(server, expected):
    with paused(server.sandbox.worker("GPU")):
        innocent = server.submit(prompt=PROMPT, max_tokens=40)
        server.wait_for_requests(1)
        for fields, _ in BAD_REQUESTS:
            with raises_status("INVALID_ARGUMENT"):
                server.generate(**fields)
    assert innocent.result().token_ids == expected
    assert server.stats().worker_restarts == 0


def test_the_limits_themselves_are_allowed(server, expected):
    stop = [f"{index:1024}" for index in range(64)]
    answer = server.generate(prompt=PROMPT, max_tokens=40, stop=stop, user="u" * 100)
    assert answer.token_ids == expected


def test_too_many_messages_or_ids_are_refused(server):
    with raises_status("INVALID_ARGUMENT", "65536"):
        server.generate(messages=[api.Message()] * 65537)
    with raises_status("INVALID_ARGUMENT", "1048576"):
        server.stub.Detokenize(api.DetokenizeRequest(token_ids=[5] * 1048577))


def test_bytes_that_are_no_request_are_refused(server):
    for method in ("Generate", "Tokenize", "Detokenize"):
        with raises_status("INVALID_ARGUMENT", "not a valid"):
            server.channel.unary_unary(f"/hearth.v1.Inference/{method}")(b"\xff\xff")


def test_a_request_of_over_16_mib_is_refused(server):
    with raises_status("RESOURCE_EXHAUSTED"):
        server.generate(prompt="A" * (16 << 20))
    with raises_status("INVALID_ARGUMENT", "512"):  # Above gRPC's own default limit.
        server.generate(token_ids=[5] * (5 << 20))
