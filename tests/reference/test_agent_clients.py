"""A real model calls a tool and gives a typed answer, through each stock client."""

import asyncio
import contextlib
import json

import anthropic
import pydantic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from support.http_client import openai_client, user
from support.processes import Sandbox
from support.protos import api
from support.server import servers_in
from support.tool_formats import function

QUESTION = "What is the temperature in Paris right now?"
FACT = "It is 23 degrees in Paris. Give the city and its temperature as JSON."
TOOL = function(
    "get_temperature", "Gives the present temperature in a city.", ["city"], city={"type": "string"}
)
DESCRIBED = TOOL["function"]
pytestmark = pytest.mark.parametrize("streams", [False, True])


class Weather(pydantic.BaseModel):
    city: str
    degrees: int


PARIS = Weather(city="Paris", degrees=23)


def get_temperature(city: str) -> str:
    """Gives the present temperature in a city."""
    return f"It is 23 degrees in {city}."


@pytest.fixture(scope="module")
def server(download, tmp_path_factory):
    granite = download("ibm-granite/granite-3.1-1b-a400m-instruct")
    with (
        contextlib.closing(Sandbox(tmp_path_factory.mktemp("granite"))) as box,
        servers_in(box, granite) as serve,
    ):
        yield serve("--temp", 0, context=2048)


def test_openai_chat(server, streams):
    chat = openai_client(server).chat.completions

    def ask(**body):
        body |= {"model": "m", "max_tokens": 80}
        if not streams:
            return (chat.create if "tools" in body else chat.parse)(**body).choices[0].message
        with chat.stream(**body) as stream:
            return stream.get_final_completion().choices[0].message

    message = ask(messages=user(QUESTION), tools=[TOOL])
    (call,) = message.tool_calls
    result = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": get_temperature(**json.loads(call.function.arguments)),
    }
    history = [*user(QUESTION), message.model_dump(), result]
    assert "23" in ask(messages=history, tools=[TOOL]).content
    assert ask(messages=history, response_format=Weather).parsed == PARIS


def test_openai_responses(server, streams):
    responses = openai_client(server).responses

    def ask(**body):
        if not streams:
            return responses.parse(model="m", max_output_tokens=80, **body)
        with responses.stream(model="m", max_output_tokens=80, **body) as stream:
            return stream.get_final_response()

    (call,) = ask(input=QUESTION, tools=[{"type": "function"} | DESCRIBED]).output
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": get_temperature(**json.loads(call.arguments)),
    }
    assert ask(input=[*user(QUESTION), call, result], text_format=Weather).output_parsed == PARIS


def test_anthropic(server, streams):
    messages = anthropic.Anthropic(base_url=f"http://{server.http_address}", api_key="any").messages

    def ask(**body):
        if not streams:
            return messages.parse(model="m", max_tokens=80, **body)
        with messages.stream(model="m", max_tokens=80, **body) as stream:
            return stream.get_final_message()

    tool = {
        "name": DESCRIBED["name"],
        "description": DESCRIBED["description"],
        "input_schema": DESCRIBED["parameters"],
    }
    (call,) = ask(messages=user(QUESTION), tools=[tool]).content
    result = {
        "type": "tool_result",
        "tool_use_id": call.id,
        "content": get_temperature(**call.input),
    }
    history = [*user(QUESTION), {"role": "assistant", "content": [call]}, *user([result])]
    assert ask(messages=history, output_format=Weather).parsed_output == PARIS


def test_langchain(server, streams):
    model = ChatOpenAI(
        model="m",
        base_url=f"http://{server.http_address}/v1",
        api_key="any",
        max_tokens=80,
        streaming=streams,
    )
    message = model.bind_tools([get_temperature]).invoke(QUESTION)
    (call,) = message.tool_calls
    history = [
        HumanMessage(QUESTION),
        message,
        ToolMessage(get_temperature(**call["args"]), tool_call_id=call["id"]),
    ]
    assert model.with_structured_output(Weather).invoke(history) == PARIS


def test_pydantic_ai(server, streams):
    model = OpenAIChatModel(
        "m", provider=OpenAIProvider(base_url=f"http://{server.http_address}/v1", api_key="any")
    )

    async def run(agent, prompt):
        if not streams:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    async def both():
        limit = {"max_tokens": 80}
        assert "23" in await run(
            Agent(model, tools=[get_temperature], model_settings=limit), QUESTION
        )
        for output in (Weather, NativeOutput(Weather)):
            assert await run(Agent(model, output_type=output, model_settings=limit), FACT) == PARIS

    asyncio.run(both())


def test_grpc(server, streams):
    def ask(**fields):
        responses = (
            list(server.stream(max_tokens=80, **fields))
            if streams
            else [server.generate(max_tokens=80, **fields)]
        )
        return "".join(each.text for each in responses), [
            piece for each in responses for piece in each.tool_calls
        ]

    tool = api.Tool(
        name=DESCRIBED["name"],
        description=DESCRIBED["description"],
        parameters_json=json.dumps(DESCRIBED["parameters"]),
    )
    _, pieces = ask(messages=user(QUESTION), tools=[tool])
    call = api.ToolCall(
        id=pieces[0].id,
        name=pieces[0].name,
        arguments_json="".join(piece.arguments_json for piece in pieces),
    )
    result = api.Message(
        role="tool",
        tool_call_id=call.id,
        content=get_temperature(**json.loads(call.arguments_json)),
    )
    text, _ = ask(
        messages=[*user(QUESTION), api.Message(role="assistant", tool_calls=[call]), result],
        json_schema=json.dumps(Weather.model_json_schema()),
    )
    assert Weather.model_validate_json(text) == PARIS
