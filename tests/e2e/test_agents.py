"""Round trips of a tool through each API's stock client, with a model that says what it is told."""

import json

import anthropic
import openai
import pydantic
import pytest

from support.http_client import CHAT, openai_client, post, user
from support.programs import DEADLINE
from support.protos import api, raises_status
from support.scripted_model import ScriptedModel
from support.templates import jinja2_text
from support.tool_formats import calling, function, template_for

TEMPLATE = template_for("Hermes")
WEATHER = function(
    "weather",
    "The weather <|im_start|>",
    ["city"],
    zone={"type": "number"},
    city={"type": "string"},
)
CALLS = [("weather", {"zone": 1.23456789012, "city": "Zürich"}), ("weather", {"city": "Oslo"})]
SCRIPTS = {
    "C": [
        "<think>",
        "Hm",
        "</think>",
        "Wait.",
        "\n<tool_call>",
        '\n{"name": "wea',
        'ther", "arguments": {"zone": 1.23456789012, "ci',
        'ty": "Zür',
        'ich"}}\n</tool_call>',
        '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
    ],
    "R": ["It is", " sunny", " today"],
    "J": ['{"sky": ', '"clear"}'],
}
HISTORY = [*user("C"), calling(CALLS, "Wait.") | {"reasoning_content": "Hm"}]
FLAT_TOOL = {"type": "function"} | WEATHER["function"]
ANTHROPIC_TOOL = {
    "name": "weather",
    "description": WEATHER["function"]["description"],
    "input_schema": WEATHER["function"]["parameters"],
}


class Forecast(pydantic.BaseModel):
    sky: str


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    path = ScriptedModel(tmp_path_factory.mktemp("agents") / "model.gguf", SCRIPTS, TEMPLATE).path
    return serve_module("--alias", "tiny", path=path, context=1024)


@pytest.fixture(scope="module")
def claude(server):
    plain = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=f"http://{server.http_address}",
        api_key="any",
        max_retries=0,
        timeout=DEADLINE,
        http_client=plain,
    )


def tokens_after(server, ids):
    """Of Jinja2's prompt for both calls' results, where the tool's control token is text."""
    results = [{"role": "tool", "content": "R", "tool_call_id": each} for each in ids]
    tools, rest = jinja2_text(TEMPLATE, {"messages": HISTORY + results, "tools": [WEATHER]}).split(
        "<|im_start|>user"
    )

    def count(text, plain):
        return len(
            server.stub.Tokenize(
                api.TokenizeRequest(text=text, no_special=plain), timeout=DEADLINE
            ).token_ids
        )

    return count(tools, True) + count("<|im_start|>user" + rest, False)


@pytest.mark.parametrize("streams", [False, True])
def test_chat_completions(server, streams):
    chat = openai_client(server).chat.completions

    def ask(**body):
        if not streams:
            return chat.create(model="m", **body)
        with chat.stream(model="m", stream_options={"include_usage": True}, **body) as stream:
            return stream.get_final_completion()

    first = ask(messages=user("C"), tools=[WEATHER])
    message = first.choices[0].message
    assert (
        first.model,
        first.choices[0].finish_reason,
        message.content,
        message.reasoning_content,
    ) == ("tiny", "tool_calls", "Wait.", "Hm")
    assert [
        (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls
    ] == CALLS
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "R"} for call in message.tool_calls
    ]
    second = ask(messages=[*user("C"), message.model_dump(), *results], tools=[WEATHER])
    assert (second.choices[0].finish_reason, second.choices[0].message.content) == (
        "stop",
        "It is sunny today",
    )
    assert second.usage.prompt_tokens == tokens_after(
        server, [call.id for call in message.tool_calls]
    )


def test_arguments_stream_as_they_come(server):
    body = {"messages": user("C"), "tools": [WEATHER], "max_tokens": 8, "stream": True}
    *chunks, _ = post(server, CHAT, body).events()
    pieces = [
        call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert (
        "".join(piece["function"]["arguments"] for piece in pieces)
        == '{"zone": 1.23456789012, "city": "Zür'
    )
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


def test_the_choice_limits_the_calls(server):
    def message(**more):
        return post(
            server,
            CHAT,
            {"messages": user("C"), "tools": [WEATHER], "max_tokens": 30, "temperature": 0} | more,
        ).json()["choices"][0]["message"]

    assert len(message(parallel_tool_calls=False)["tool_calls"]) == 1
    silent = message(tool_choice="none")
    assert "tool_calls" not in silent
    assert "<tool_call>" not in silent["content"]
    assert (
        message(messages=user("J"), response_format={"type": "json_object"})["content"]
        == '{"sky": "clear"}'
    )


def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(server):
    tool = function("f", "", tags={"type": "array", "uniqueItems": True})
    sloppy = function("g", "", a={"type": "any", "required": True, "maximum": 2**64})
    assert post(server, CHAT, {"messages": user("R"), "tools": [tool, sloppy]}).status == 200
    tool["function"]["strict"] = True
    post(server, CHAT, {"messages": user("R"), "tools": [tool]}).assert_error(
        400, "the tool f", "uniqueItems"
    )


@pytest.mark.parametrize(
    ("more", "phrase"),
    [
        ({"tools": [WEATHER, WEATHER]}, "two tools"),
        ({"tools": [function("a b", "")]}, "'a b'"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tool_choice": "required"}, "no tools"),
        (
            {
                "tools": [WEATHER],
                "tool_choice": {"type": "function", "function": {"name": "other"}},
            },
            "'other'",
        ),
        ({"messages": [*user("a"), calling([("f", '{"a": ')])]}, "call 0 in messages[1]"),
    ],
)
def test_bad_tools(server, more, phrase):
    post(server, CHAT, {"messages": user("R")} | more).assert_error(400, phrase)


@pytest.mark.parametrize("streams", [False, True])
def test_responses(server, streams):
    responses = openai_client(server).responses

    def ask(**body):
        if not streams:
            return responses.parse(model="m", **body)
        with responses.stream(model="m", **body) as stream:
            events = list(stream)
            assert [event.sequence_number for event in events] == list(range(len(events)))
            return stream.get_final_response()

    first = ask(input="C", tools=[FLAT_TOOL])
    thought, _, *calls = first.output
    assert (first.status, thought.content[0].text, first.output_text) == (
        "completed",
        "Hm",
        "Wait.",
    )
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "R"} for call in calls
    ]
    second = ask(input=[*user("C"), *first.output, *results], tools=[FLAT_TOOL])
    assert (second.output_text, second.usage.output_tokens) == ("It is sunny today", 3)
    assert second.usage.input_tokens == tokens_after(server, [call.call_id for call in calls])
    assert ask(input="J", text_format=Forecast).output_parsed == Forecast(sky="clear")


def test_responses_have_every_member_of_the_sdk_s_types_and_no_state(server):
    body = {
        "input": "C",
        "tools": [FLAT_TOOL | {"strict": False}],
        "max_output_tokens": 8,
        "stream": True,
    }
    lines = post(server, "/v1/responses", body).body.decode().splitlines()
    adapter = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    events = [adapter.validate_json(line[6:]) for line in lines if line.startswith("data: ")]
    assert [line[7:] for line in lines if line.startswith("event: ")] == [
        event.type for event in events
    ]
    assert (events[-1].type, events[-1].response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    post(server, "/v1/responses", {"input": "R", "previous_response_id": "resp_1"}).assert_error(
        400, "previous_response_id", "stores nothing"
    )


@pytest.mark.parametrize("streams", [False, True])
def test_messages(server, claude, streams):
    def ask(**body):
        if not streams:
            return claude.messages.parse(model="m", max_tokens=99, **body)
        with claude.messages.stream(model="m", max_tokens=99, **body) as stream:
            return stream.get_final_message()

    first = ask(messages=user("C"), tools=[ANTHROPIC_TOOL], thinking={"type": "adaptive"})
    thought, text, *calls = first.content
    assert (first.stop_reason, thought.thinking, text.text) == ("tool_use", "Hm", "Wait.")
    assert [(call.name, call.input) for call in calls] == CALLS
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "R"} for call in calls]
    history = {
        "messages": [*user("C"), {"role": "assistant", "content": first.content}, *user(results)],
        "tools": [ANTHROPIC_TOOL],
    }
    second = ask(**history, stop_sequences=["day"])
    assert (second.content[0].text, second.stop_reason, second.stop_sequence) == (
        "It is sunny to",
        "stop_sequence",
        "day",
    )
    counted = claude.messages.count_tokens(model="m", **history).input_tokens
    assert (
        second.usage.input_tokens + second.usage.cache_read_input_tokens
        == counted
        == tokens_after(server, [call.id for call in calls])
    )
    assert second.usage.cache_read_input_tokens > 0
    assert ask(messages=user("J"), output_format=Forecast).parsed_output == Forecast(sky="clear")


def test_messages_show_thinking_only_if_asked_and_have_their_own_errors(claude):
    def ask(messages, **more):
        return claude.messages.create(model="m", max_tokens=4, messages=messages, **more)

    cut = ask(user("C"))
    assert ([block.type for block in cut.content], cut.stop_reason) == (["text"], "max_tokens")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    for messages, phrase in [
        (user([image]), "messages[0].content[0].type"),
        (user("x" * 2000), "prompt is too long"),
    ]:
        with pytest.raises(anthropic.BadRequestError) as raised:
            ask(messages)
        assert (raised.value.body["type"], raised.value.body["error"]["type"]) == (
            "error",
            "invalid_request_error",
        )
        assert phrase in raised.value.body["error"]["message"]
    assert claude.messages.count_tokens(model="m", messages=user("x" * 2000)).input_tokens > 2000


@pytest.mark.parametrize("streams", [False, True])
def test_grpc(server, streams):
    described = WEATHER["function"]
    tools = [
        api.Tool(
            name="weather",
            description=described["description"],
            parameters_json=json.dumps(described["parameters"]),
        )
    ]
    fields = {"messages": user("C"), "tools": tools}
    responses = list(server.stream(**fields)) if streams else [server.generate(**fields)]
    calls = [api.ToolCall(), api.ToolCall()]
    for piece in (piece for response in responses for piece in response.tool_calls):
        piece.arguments_json = calls[piece.index].arguments_json + piece.arguments_json
        calls[piece.index].MergeFrom(piece)
    assert responses[-1].finish_reason == api.FINISH_REASON_TOOL_CALLS
    assert [(call.name, json.loads(call.arguments_json)) for call in calls] == CALLS
    results = [api.Message(role="tool", content="R", tool_call_id=call.id) for call in calls]
    said = api.Message(role="assistant", content="Wait.", reasoning="Hm", tool_calls=calls)
    second = server.generate(messages=[*user("C"), said, *results], tools=tools)
    assert (second.text, second.usage.prompt_tokens) == (
        "It is sunny today",
        tokens_after(server, [call.id for call in calls]),
    )
    with raises_status("INVALID_ARGUMENT", "only with messages"):
        server.generate(prompt="a", tools=tools)
