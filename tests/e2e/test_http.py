"""What the OpenAI-compatible API accepts and answers."""

import numpy as np
import openai
import pytest

from support.forward_pass import greedy_tokens
from support.gguf_file import write_gguf
from support.http_client import (
    CHAT,
    COMPLETIONS,
    exchange,
    get,
    openai_client,
    post,
    request_head,
    user,
)
from support.scripted_model import CUE_TEMPLATE, ScriptedModel
from support.tiny_tokenizer import VOCABULARY, decode, encode, encode_chat

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

PROMPT = "Hot neurons live on the GPU."
GREEDY = {"model": "any", "temperature": 0, "extra_body": {"ignore_eos": True}}
SCRIPTS = {
    "A": ["a E", "ND", "never"],
    "B": ["hi", "!\n", "never"],
    "C": [b"\xe6\x97", b"\xa5", "!!"],
    "R": ["<think>", "so", "</think>", "yes"],
    "S": ["quick"],
}
TEMPLATE = CUE_TEMPLATE + (
    "{% if enable_thinking is false %}{{ '<think></think>S' }}{% endif %}"
    "{% if messages | length > 1 %}{{ raise_exception('one turn only') }}{% endif %}"
)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("script") / "script.gguf", SCRIPTS, TEMPLATE)


@pytest.fixture
def client(server):
    with openai_client(server) as stock:
        yield stock


@pytest.fixture
def scripted(serve, script):
    with openai_client(serve(path=script.path)) as stock:
        yield stock


def said(client, cue, **options):
    """Reasoning, content and finish reason, which a stream must give too."""
    options |= {"model": "any", "messages": user(cue)}
    (whole,) = client.chat.completions.create(**options).choices
    choices = [chunk.choices[0] for chunk in client.chat.completions.create(**options, stream=True)]
    reasoning = "".join(getattr(choice.delta, "reasoning_content", "") for choice in choices)
    content = "".join(choice.delta.content or "" for choice in choices)
    assert reasoning == getattr(whole.message, "reasoning_content", "")
    assert (content, choices[-1].finish_reason) == (whole.message.content, whole.finish_reason)
    return reasoning, content, whole.finish_reason


def test_chat_gives_the_greedy_text_of_the_reference(client, model, model_file):
    prompt = encode_chat(("system", "Be brief."), ("user", f"{PROMPT}\nWhy?"))
    parts = [{"type": "text", "text": text} for text in (PROMPT, "Why?")]
    options = GREEDY | {"max_completion_tokens": 50, "stop": None}
    options["messages"] = [{"role": "developer", "content": "Be brief."}, *user(parts)]
    answer = client.chat.completions.create(**options)
    (choice,) = answer.choices
    assert choice.message.content == decode(greedy_tokens(model, prompt, 50))
    assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
    assert (answer.object, answer.model) == ("chat.completion", str(model_file))
    assert answer.usage.to_dict() == {
        "prompt_tokens": len(prompt),
        "completion_tokens": 50,
        "total_tokens": len(prompt) + 50,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    assert answer.quality == "exact"
    assert set(answer.timings) == {"queue_seconds", "prefill_seconds", "decode_seconds"}
    assert answer.timings["decode_seconds"] > 0

    again = client.chat.completions.create(**options)
    assert again.choices == answer.choices
    assert again.id != answer.id
    assert 32 <= again.usage.prompt_tokens_details.cached_tokens < len(prompt)

    options["messages"] += [choice.message, *user("More")]
    assert client.chat.completions.create(**options).usage.completion_tokens == 50


def test_completions_take_every_form_of_one_prompt(client, model):
    expected = decode(greedy_tokens(model, encode(PROMPT), 20))
    for prompt in (PROMPT, [PROMPT], encode(PROMPT), [encode(PROMPT)]):
        options = GREEDY | {"prompt": prompt, "max_tokens": 20}
        assert client.completions.create(**options).choices[0].text == expected
        stream = client.completions.create(**options, stream=True, echo=True)
        assert "".join(chunk.choices[0].text for chunk in stream) == PROMPT + expected


def test_the_order_of_a_stream(server):
    body = {"messages": user("Hi"), "max_tokens": 30, "ignore_eos": True, "stream": True}
    for wanted in (False, True):
        options = {"stream_options": {"include_usage": True}} if wanted else {}
        *chunks, done = post(server, CHAT, body | options).events()
        assert done == "[DONE]"
        assert len({chunk["id"] for chunk in chunks}) == 1
        assert {chunk["object"] for chunk in chunks} == {"chat.completion.chunk"}
        if wanted:
            last = chunks.pop()
            assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 30)
        assert not any(chunk.get("usage") for chunk in chunks)
        choices = [chunk["choices"][0] for chunk in chunks]
        others = [None] * (len(choices) - 1)
        assert [choice["delta"].get("role") for choice in choices] == ["assistant", *others]
        assert [choice["finish_reason"] for choice in choices] == [*others, "length"]
        assert chunks[-1]["quality"] == "exact"


def test_stops_characters_and_reasoning(scripted, script):
    assert said(scripted, "A") == ("", "a ENDnever", "stop")
    assert said(scripted, "A", stop="END") == ("", "a ", "stop")
    assert said(scripted, "B", stop=["x", "\n"]) == ("", "hi!", "stop")
    by_id = {"stop_token_ids": [script.tokens["A"][1]]}
    assert said(scripted, "A", extra_body=by_id) == ("", "a E", "stop")
    assert said(scripted, "C") == ("", "日!!", "stop")
    assert said(scripted, "C", max_tokens=1) == ("", "\ufffd", "length")
    assert said(scripted, "R") == ("so", "yes", "stop")
    no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
    assert said(scripted, "R", extra_body=no_thinking) == ("", "quick", "stop")
    with pytest.raises(openai.BadRequestError, match="one turn only"):
        scripted.chat.completions.create(model="any", messages=user("A") * 2)


def test_sampling_options_mean_the_same_as_over_grpc(server):
    base = {"temperature": 2.5, "seed": 5}
    changes = [{}, {"seed": -5}, {"temperature": 1}, {"top_k": 2}, {"top_k": -1}, {"top_p": 0.3}]
    changes += [{"min_p": 0.5}, {"repetition_penalty": 3}, {"logit_bias": {77: 20}}]
    changes += [{"presence_penalty": 2}, {"frequency_penalty": -2}]
    texts = set()
    for change in changes:
        sampling = base | change
        body = {"prompt": PROMPT, "max_tokens": 60, "ignore_eos": True} | sampling
        text = post(server, COMPLETIONS, body).json()["choices"][0]["text"]
        sampling["seed"] %= 1 << 64
        if sampling.get("top_k") == -1:
            sampling["top_k"] = 0
        assert text == server.generate(prompt=PROMPT, max_tokens=60, sampling=sampling).text, change
        texts.add(text)
    assert len(texts) == len(changes)


def floats(values):
    return [np.float32(value) for value in values]


def test_logprobs_are_those_of_grpc(server, client):
    expected = server.generate(token_ids=encode_chat(("user", "Hi")), max_tokens=8, logprobs=3)
    options = GREEDY | {"messages": user("Hi"), "max_tokens": 8}
    options |= {"logprobs": True, "top_logprobs": 3}
    entries = client.chat.completions.create(**options).choices[0].logprobs.content
    assert len(entries) == 8
    for entry, other in zip(entries, expected.logprobs, strict=True):
        found = [(bytes(x.bytes), np.float32(x.logprob)) for x in (entry, *entry.top_logprobs)]
        assert found == [(x.piece, x.logprob) for x in (other.token, *other.top)]
    stream = client.chat.completions.create(**options, stream=True)
    parts = [chunk.choices[0].logprobs for chunk in stream]
    assert [entry for part in parts if part for entry in part.content] == entries

    text = "<|im_start|>the é sea"
    expected = server.generate(prompt=text, max_tokens=0, prompt_logprobs=2).prompt_logprobs
    options = GREEDY | {"prompt": text, "max_tokens": 0, "echo": True, "logprobs": 2}
    (choice,) = client.completions.create(**options).choices
    scores = choice.logprobs
    assert (choice.text, scores.token_logprobs[0], scores.top_logprobs[0]) == (text, None, None)
    assert floats(scores.token_logprobs[1:]) == [entry.token.logprob for entry in expected]
    for top, entry in zip(scores.top_logprobs[1:], expected, strict=True):
        assert set(floats(top.values())) == {x.logprob for x in (entry.token, *entry.top)}
    assert {"token_id:1", r"bytes:\xc3", r"bytes:\xa9"} < set(scores.tokens)
    for token, offset in zip(scores.tokens, scores.text_offset, strict=True):
        assert ":" in token or text[offset:].startswith(token)


def test_a_harness_gets_its_one_token_even_if_that_is_the_end(scripted, script):
    prompt = encode("S") + script.tokens["S"]
    options = {"model": "any", "max_tokens": 1, "echo": True, "logprobs": 1}
    (choice,) = scripted.completions.create(prompt=[prompt], **options).choices
    assert choice.logprobs.tokens == ["S", "quick", "token_id:0"]
    assert choice.logprobs.text_offset == [0, 1, 6]
    assert (choice.text, choice.finish_reason) == ("Squick", "stop")
    (choice,) = scripted.completions.create(prompt="S", **options).choices
    assert (choice.text, choice.finish_reason) == ("Squick", "length")


def test_models_and_routes(server, client, model_file):
    (card,) = client.models.list()
    assert card.id == str(model_file)
    assert client.models.retrieve(card.id) == card
    get(server, "/v1/models/other").assert_error(404, "other")
    assert get(server, "/health?probe=1").json() == {"status": "ok"}
    get(server, "/v1/embeddings").assert_error(404, "/v1/embeddings")
    odd = request_head("GET", "/v1/models/" + "é" * 100).replace(b"\xa9", b"%ff")
    exchange(server.http_address, odd).assert_error(404, "no model")
    get(server, CHAT).assert_error(405, "POST")
    assert post(server, "/v1/models", {}).headers["Allow"] == "GET, HEAD"


def test_the_context_is_never_exceeded(serve):
    server = serve(context=512)
    for stream in (False, True):
        reply = post(server, COMPLETIONS, {"prompt": [5] * 600, "stream": stream})
        assert reply.assert_error(400, 600, 512)["param"] == "prompt"
    reply = post(server, CHAT, {"messages": user("A" * 600)})
    assert reply.assert_error(400, 512)["param"] == "messages"
    answer = post(server, COMPLETIONS, {"prompt": [5] * 490, "ignore_eos": True}).json()
    assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (
        512,
        "length",
    )


def test_logits_that_are_not_numbers_are_an_error_never_text(serve, model, tmp_path):
    prompt = encode(PROMPT)
    answer = greedy_tokens(model, prompt, 20)
    at = next(i for i in range(2, 20) if answer[i] not in prompt + answer[:i])
    name = "model.embed_tokens.weight"
    embedding = model.weights[name].copy()
    embedding[answer[at]] = np.nan
    server = serve(path=write_gguf(tmp_path / "nan.gguf", model.with_weights({name: embedding})))
    body = {"prompt": prompt, "temperature": 0, "ignore_eos": True}
    post(server, COMPLETIONS, body).assert_error(500, "not a number")
    at_once = body | {"prompt": [answer[at]], "stream": True}
    post(server, COMPLETIONS, at_once).assert_error(500, "not a number")

    *chunks, last = post(server, COMPLETIONS, body | {"stream": True}).events()
    assert "not a number" in last["error"]["message"]
    choices = [chunk["choices"][0] for chunk in chunks]
    assert decode(answer[: at + 1]).startswith("".join(choice["text"] for choice in choices))
    assert {choice["finish_reason"] for choice in choices} == {None}
    assert post(server, COMPLETIONS, body | {"max_tokens": at}).status == 200


def test_null_and_harmless_options_change_nothing(server):
    plain = {"messages": user("Hi"), "max_tokens": 10, "seed": 1}
    names = [*BAD_OPTIONS.keys() - plain.keys(), "max_completion_tokens", "user", "ignore_eos"]
    harmless = {"n": 1, "tools": [], "tool_choice": "auto", "response_format": {"type": "text"}}
    harmless |= {"store": False, "metadata": {"a": "b"}, "user": "ann", "stop": []}
    expected = post(server, CHAT, plain).json()["choices"]
    for extra in (dict.fromkeys(names), harmless):
        assert post(server, CHAT, plain | extra).json()["choices"] == expected


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
# The error must name each key.
BAD_OPTIONS = {
    "n": [129, 0, "1"],
    "best_of": [2],
    "tools": [5],
    "tool_choice": ["required"],
    "response_format": [{"type": "xml"}, {"type": "json_schema"}],
    "suffix": [5],
    "functions": [[{"name": "f"}]],
    "audio": [{}],
    "model": [5],
    "stream": ["true", 1],
    "stream_options": [True, {"include_usage": 1}],
    "max_tokens": [-2, 1.5, "5", 1 << 63, 1 << 64],
    "temperature": [-1, "hot", 1e300],
    "top_p": [1.5],
    "top_k": [-2, 1 << 32],
    "min_p": [2],
    "seed": [0.5, 1 << 64],
    "presence_penalty": [3],
    "repetition_penalty": [0],
    "logit_bias": [[1], {"x": 1}, {"5": "1"}, {"5": 101}, {"-1": 1}, {str((1 << 32) + 5): 1}],
    "logprobs": [21, "yes"],
    "top_logprobs": [3, 21],
    "stop": [5, [5], {"a": "b"}, {}, ["x"] * 65, "x" * 1025],
    "stop_token_ids": [5, [-1], [1 << 32]],
}
BAD_MESSAGES = [
    (None, "messages"),
    ([], "messages"),
    (["Hi"], "messages[0]"),
    ([{"role": "assistant"}] * 65537, "65536"),
    ([{"content": "Hi"}], "messages[0].role"),
    ([{"role": "wizard", "content": "Hi"}], "wizard"),
    (user(None), "messages[0].content"),
    (user([IMAGE]), "image_url"),
    (user([{"type": "text"}]), "messages[0].content[0].text"),
    ([{"role": "assistant", "tool_calls": [{"id": "1"}]}], "messages[0].tool_calls"),
]
BAD_PROMPTS = [None, "", [], [[]], 5, ["a", 5], [5, "a"], [1.5], [-1], [(1 << 32) + 5]]
BAD_BODIES = [
    (b"", "JSON"),
    (b"[]", "JSON object"),
    (b'{"prompt": "a", "json_schema": {}}\0]]]{', "zero byte"),
    (b'{"prompt": "a"', "JSON"),
    (b'{"prompt": "\xff"}', "JSON"),
    (rb'{"prompt": "\ud800"}', "JSON"),
    (b'{"prompt": "a", "temperature": NaN}', "JSON"),
    (b'{"prompt": "a", "temperature": 1e999}', "out of range"),
    (b'{"prompt": ' + b"[" * 100_000, "64 levels"),
    (b'{"prompt": [' + b"5," * (1 << 20) + b"5]}", "1048576 JSON values"),
    (b'{"prompt": [' + b"{}," * (1 << 18) + b"5]}", "262144 strings"),
    ({"prompt": [VOCABULARY]}, VOCABULARY),
]


def test_bad_input_is_a_400_that_names_it(serve, monkeypatch):
    monkeypatch.setenv("HEARTH_LOG", "debug")
    server = serve()
    secret = "my secret words"
    for path, good in ((CHAT, {"messages": user(secret)}), (COMPLETIONS, {"prompt": secret})):
        good["max_tokens"] = 2
        for key, values in BAD_OPTIONS.items():
            for value in values:
                error = post(server, path, good | {key: value}).assert_error(400, key)
                assert error["param"].partition(".")[0] == key
        assert post(server, path, good).status == 200
    for messages, phrase in BAD_MESSAGES:
        error = post(server, CHAT, {"messages": messages}).assert_error(400, phrase)
        assert error["param"].startswith(phrase if phrase.startswith("messages") else "messages")
    for prompt in BAD_PROMPTS:
        error = post(server, COMPLETIONS, {"prompt": prompt}).assert_error(400, "prompt")
        assert error["param"].startswith("prompt")
    for key, value in {"stop_token_ids": [VOCABULARY], "logit_bias": {VOCABULARY: 1}}.items():
        error = post(server, COMPLETIONS, {"prompt": "a", key: value}).assert_error(400, VOCABULARY)
        assert error["param"] == key
    assert post(server, COMPLETIONS, b"{").assert_error(400)["param"] is None
    for body, phrase in BAD_BODIES:
        post(server, COMPLETIONS, body).assert_error(400, phrase)
    assert "completions 400" in server.process.log()
    assert "secret" not in server.process.log()
