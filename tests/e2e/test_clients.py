"""What clients really send, and what an operator sees of it."""

import re

import pytest
from grpc_reflection.v1alpha import reflection_pb2

from support.http_client import (
    CHAT,
    COMPLETIONS,
    SHORT,
    exchange,
    get,
    openai_client,
    post,
    request_head,
    user,
)
from support.metrics import scrape
from support.programs import DEADLINE, assert_refused, hearth
from support.protos import api, raises_status
from support.tiny_model import random_tokens
from support.tiny_tokenizer import CHAT_TEMPLATE, VOCABULARY, encode, encode_chat
from support.tool_formats import write_marked_model

GREEDY = {"max_tokens": 6, "temperature": 0, "ignore_eos": True}
FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
EFFORT_TEMPLATE = (
    "{% if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh'] %}"
    "{{ raise_exception('no') }}{% endif %}"
    "{{ reasoning_effort }}{{ enable_thinking }}" + CHAT_TEMPLATE
)


@pytest.fixture(scope="module")
def shared(serve_module, tmp_path_factory):
    path = write_marked_model(
        tmp_path_factory.mktemp("clients") / "model.gguf", FIM, EFFORT_TEMPLATE
    )
    return serve_module(
        "--allow-origin",
        "HTTPS://App.example:443/",
        "--allow-origin",
        "vscode-webview://*",
        path=path,
        context=200,
    )


def assert_prompt(server, path, body, tokens):
    """The same logprobs mean the same prompt."""
    choice = post(server, path, GREEDY | {"logprobs": True if path == CHAT else 0} | body).json()[
        "choices"
    ][0]
    listed = choice["logprobs"]
    actual = (
        [each["logprob"] for each in listed["content"]]
        if path == CHAT
        else listed["token_logprobs"]
    )
    expected = server.generate(
        token_ids=tokens, max_tokens=GREEDY["max_tokens"], logprobs=0
    ).logprobs
    assert actual == pytest.approx([each.token.logprob for each in expected], abs=1e-6)


def test_several_answers_share_their_prompt_and_differ(shared):
    prompts = [random_tokens(100, 1), random_tokens(100, 2)]
    body = {"max_tokens": 9, "ignore_eos": True, "temperature": 1, "seed": 5}
    before = shared.stats().prompt_tokens
    reply = post(shared, COMPLETIONS, body | {"prompt": prompts, "n": 3}).json()
    assert shared.stats().prompt_tokens - before <= 2 * (100 + 2 * 4)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (200, 6 * 9)
    alone = [
        post(shared, COMPLETIONS, body | {"prompt": prompt, "seed": 5 + i}).json()["choices"][0][
            "text"
        ]
        for prompt in prompts
        for i in range(3)
    ]
    assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(
        enumerate(alone)
    )
    assert len(set(alone)) == 6
    streamed = [""] * 6
    for chunk in post(
        shared, COMPLETIONS, body | {"prompt": prompts, "n": 3, "stream": True}
    ).events()[:-1]:
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == alone
    post(shared, COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}).assert_error(400, "limit of 128")


def test_a_suffix_is_filled_in_front_of(shared, server):
    prefix, suffix, middle = range(VOCABULARY, VOCABULARY + 3)
    tokens = [prefix, *encode("def f("), suffix, *encode("): <|fim_middle|>"), middle]
    body = {"prompt": "def f(", "suffix": "): <|fim_middle|>"}
    assert_prompt(shared, COMPLETIONS, body, tokens)
    assert shared.generate(**body, max_tokens=1).usage.prompt_tokens == len(tokens)
    post(server, COMPLETIONS, body).assert_error(400, "fill in the middle")


def test_a_last_message_of_the_assistant_is_continued(shared):
    body = {"messages": [*user("Hi"), {"role": "assistant", "content": "Well, "}]}
    assert_prompt(shared, CHAT, body, encode_chat(("user", "Hi")) + encode("Well, "))
    for switch in ({"add_generation_prompt": True}, {"continue_final_message": False}):
        assert_prompt(
            shared, CHAT, body | switch, encode_chat(("user", "Hi"), ("assistant", "Well, "))
        )
    lengths = [
        shared.generate(**body, continue_last_message=on, max_tokens=1).usage.prompt_tokens
        for on in (True, False)
    ]
    assert lengths[0] < lengths[1]


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ({"reasoning_effort": "low", "enable_thinking": True}, "lowTrue"),
        ({"reasoning_effort": "high"}, "xhigh"),
        ({"reasoning": {"effort": "minimal"}}, "low"),
        ({"reasoning_effort": "none"}, "False"),
        ({"enable_thinking": True, "chat_template_kwargs": {"enable_thinking": False}}, "False"),
    ],
)
def test_the_switches_for_reasoning_reach_the_template(shared, body, start):
    assert_prompt(
        shared, CHAT, {"messages": user("Hi")} | body, encode(start) + encode_chat(("user", "Hi"))
    )


def test_the_spellings_of_other_servers(shared):
    def answer(**more):
        return post(
            shared, COMPLETIONS, {"prompt": "a", "temperature": 0, "ignore_eos": True} | more
        ).json()

    assert answer(max_tokens=-1, stop="")["usage"]["total_tokens"] == 200
    assert (
        answer(repeat_penalty=2)["choices"]
        == answer(repetition_penalty=2)["choices"]
        != answer()["choices"]
    )


def test_the_log_has_a_line_for_each_request_and_each_unknown_key_once(server):
    message = {"role": "user", "content": "secret", "id": "secret"}
    for _ in range(2):
        assert (
            post(
                server,
                CHAT,
                GREEDY | {"messages": [message] * 2, "num_ctx": 8, "keep_alive": "secret"},
            ).status
            == 200
        )
    post(server, CHAT, {"messages": [{"role": "secret", "content": ""}]}).assert_error(
        400, "secret"
    )
    with raises_status("INVALID_ARGUMENT"):
        server.generate(prompt="secret", regex="secret(")
    server.generate(prompt="secret", max_tokens=2)
    get(server, "/nothing?secret")
    server.process.wait_for_log("GET /nothing 404")
    log = server.process.log()
    assert re.findall("ignoring the key '(.*)'", log) == ["keep_alive", "messages[].id", "num_ctx"]
    assert (
        len(re.findall(rf"POST {CHAT} 200 in .*; \d+ prompt tokens .*, 6 generated; queue", log))
        == 2
    )
    assert re.search(rf"POST {CHAT} 400 .*; bad input in messages\n", log)
    assert re.search("Generate INVALID_ARGUMENT .*; bad input in regex\n", log)
    assert "secret" not in log
    assert dict(server.stats().http_responses) == {"200": 2, "400": 1, "404": 1}
    assert scrape(server)("responses_total", protocol="grpc", status="OK") == 1


@pytest.mark.parametrize("origin", ["https://app.example", "vscode-webview://1a2b"])
def test_an_allowed_origin(shared, origin):
    headers = (
        f"Origin: {origin}",
        "Access-Control-Request-Method: POST",
        "Access-Control-Request-Headers: x-api-key,content-type",
    )
    preflight = exchange(shared.http_address, request_head("OPTIONS", CHAT, *headers))
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "x-api-key,content-type",
    )
    replies = [
        post(shared, COMPLETIONS, body, headers[0])
        for body in (SHORT, SHORT | {"stream": True}, {})
    ]
    assert [reply.status for reply in replies] == [200, 200, 400]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in (preflight, *replies)} == {
        origin
    }


@pytest.mark.parametrize("origin", ["https://app.example.org", "http://app.example", "null"])
def test_other_origins_stay_shut_out(shared, origin):
    for reply in (
        exchange(shared.http_address, request_head("OPTIONS", CHAT, f"Origin: {origin}")),
        post(shared, COMPLETIONS, SHORT, f"Origin: {origin}"),
    ):
        reply.assert_error(403, "--allow-origin")
        assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    "origin", ["localhost:3000", "http://a.example/app", "http://a,http://b", "https://*.example"]
)
def test_what_is_no_origin_is_refused(model_file, origin):
    assert_refused(hearth("serve", model_file, "--allow-origin", origin), "--allow-origin", origin)


def test_a_key_in_anthropic_s_header_and_an_alias(serve):
    server = serve("--alias", "my/model", launcher=("env", "HEARTH_API_KEY=key"))
    body = {"messages": user("a"), "max_tokens": 1}
    assert post(server, "/v1/messages", body, "X-Api-Key: key").json()["model"] == "my/model"
    refused = post(server, "/v1/messages", body, "x-api-key: other")
    assert (refused.status, refused.json()["error"]["type"]) == (401, "authentication_error")
    assert openai_client(server, "key").models.retrieve("my/model").id == "my/model"


def test_reflection_v1_says_what_v1alpha_does(shared):
    def ask(version, **fields):
        method = shared.channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        return next(
            method(iter([reflection_pb2.ServerReflectionRequest(**fields)]), timeout=DEADLINE)
        )

    listed = [
        sorted(each.name for each in ask(version, list_services="").list_services_response.service)
        for version in ("v1", "v1alpha")
    ]
    assert listed[0] == listed[1]
    for name in [*listed[0], api.Tool.DESCRIPTOR.full_name]:
        files = [
            ask(version, file_containing_symbol=name).file_descriptor_response
            for version in ("v1", "v1alpha")
        ]
        assert files[0] == files[1]
        assert files[0].file_descriptor_proto
    assert ask("v1", file_by_filename="missing.proto").error_response.error_code == 5
