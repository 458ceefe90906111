"""Each family's way to write calls: read from its template's text, and forced on a random model."""

import json

import jsonschema
import pytest

from support.http_client import CHAT, post, user
from support.schemas import CLOSING_BIAS, DEFINITIONS, closed
from support.templates import jinja2_text
from support.tiny_tokenizer import CHAT_TEMPLATE, VOCABULARY, encode, encode_chat
from support.tool_formats import (
    CALLS,
    CHANNEL_MARKERS,
    HARD_CALLS,
    HARD_TOOLS,
    MARKERS,
    SINGLE_CALL,
    calling,
    calls_in,
    chat_cases,
    function,
    template_for,
    write_marked_model,
)


def model_for(syntax, folder):
    markers = CHANNEL_MARKERS if syntax == "channels" else MARKERS
    return write_marked_model(
        folder / "model.gguf", markers, template_for(syntax) if syntax else CHAT_TEMPLATE
    )


def case(syntax, answer):
    return {
        "template": template_for(syntax),
        "messages": user("a"),
        "tools": HARD_TOOLS,
        "answer": answer,
    }


@pytest.mark.parametrize("syntax", CALLS)
def test_written_calls_are_allowed_and_read_back_however_they_are_cut(syntax, tmp_path):
    calls = HARD_CALLS[:1] if syntax in SINGLE_CALL else HARD_CALLS
    answer = jinja2_text(template_for(syntax), {"messages": [calling(calls)]}).split(":", 1)[1]
    lead = "" if syntax in SINGLE_CALL else "Let me {see} <tool> [it]."
    cases = [case(syntax, text) for text in (lead + "\n\n" * bool(lead) + answer, answer[:-25])]
    whole, cut = chat_cases(model_for(syntax, tmp_path), cases)
    assert (whole["syntax"], whole["content"], calls_in(whole)) == (syntax, lead, calls)
    assert whole["allowed_bytes"] == len(cases[0]["answer"].encode())
    assert whole["calls"][0][1].startswith(cut["calls"][0][1])


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("Hermes", 'Write <tool_call> and {"name": "now"}, then <tool_'),
        ("Hermes", '<tool_call>{"name": "other", "arguments": {}}</tool_call> \n'),
        ("Llama 3", '{"name": "Ann", "age": 3}'),
        ("Llama 3", 'As in {"name": "now", "parameters": {}}'),
    ],
)
def test_what_only_starts_like_a_call_stays_text(syntax, text, tmp_path):
    (result,) = chat_cases(model_for(syntax, tmp_path), [case(syntax, text)])
    assert (result["content"], result["calls"]) == (text, [])


@pytest.mark.parametrize(
    ("syntax", "answer", "fits"),
    [
        ("Llama 3", '{\n "name": "f", "parameters": {"x": oops}}', False),
        (
            "GLM-4.7",
            "<tool_call>f<arg_key>url</arg_key><arg_value>https://a</arg_value><arg_key>x</arg_key>",
            False,
        ),
        (
            "GLM-4.7",
            '<tool_call>f<arg_key>list</arg_key><arg_value>["</arg_value>"]</arg_value></tool_call>',
            True,
        ),
        (
            "Hermes",
            '<tool_call>\n{"name": "f", "arguments": {"text": "a\\n\\"b"}}\n</tool_call>',
            True,
        ),
    ],
)
def test_the_grammar_and_the_parser_agree(syntax, answer, fits, tmp_path):
    tool = function(
        "f", "", url={"pattern": "^https://"}, list={"type": "array"}, text={"minLength": 1}
    )
    (result,) = chat_cases(model_for(syntax, tmp_path), [case(syntax, answer) | {"tools": [tool]}])
    assert (result["allowed_bytes"] == len(answer)) == fits
    if fits:
        assert calls_in(result)[0][1] in ({"list": ["</arg_value>"]}, {"text": 'a\n"b'})
        assert result["content"] == ""


def test_granite_may_spell_its_tag_another_way(tmp_path):
    answer = '<tool_call>[{"name": "now", "arguments": {}}]'
    (result,) = chat_cases(model_for("Granite 3", tmp_path), [case("Granite 3", answer)])
    assert (result["content"], calls_in(result)) == ("", [("now", {})])


def test_raw_values_get_their_types_from_the_schema(tmp_path):
    maybe = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    tool = function("f", "", a=maybe, b=maybe, c={"type": "boolean"}, d={"type": "array"}, e={})
    raw = {"a": "None", "b": "12", "c": "True", "d": "['it\\'s', None]", "e": "[1]x"}
    answer = (
        "<tool_call>f"
        + "".join(f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in raw.items())
        + "</tool_call>"
    )
    (result,) = chat_cases(
        model_for("GLM-4.7", tmp_path), [case("GLM-4.7", answer) | {"tools": [tool]}]
    )
    assert calls_in(result) == [
        ("f", {"a": None, "b": "12", "c": True, "d": ["it's", None], "e": "[1]x"})
    ]


@pytest.mark.parametrize("syntax", [*CALLS, None])
def test_required_calls_fit_their_schemas(serve, syntax, tmp_path):
    tools = [
        function(
            "move",
            "",
            ["to", "how"],
            to=closed(x={"type": "integer", "minimum": 1, "maximum": 30}),
            how={"enum": ["on foot", 2]},
            tree={"$ref": "#/$defs/Tree"},
        ),
        function(
            "tag.it",
            "",
            ["code"],
            code={"type": "string", "pattern": "^[A-Z]{3}$"},
            flags={"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        ),
    ]
    tools[0]["function"]["parameters"]["$defs"] = DEFINITIONS
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    server = serve(path=model_for(syntax, tmp_path), context=4096)
    bias = CLOSING_BIAS | {VOCABULARY + i: 5 for i in range(len(MARKERS))}
    body = {
        "messages": user("a"),
        "tools": tools,
        "seed": 1,
        "temperature": 1,
        "logit_bias": bias,
        "max_tokens": 900,
    }

    def calls(**more):
        choices = post(server, CHAT, body | more).json()["choices"]
        ended = [choice["message"] for choice in choices if choice["finish_reason"] != "length"]
        assert ended
        assert all(message["content"] is None for message in ended)
        return [[call["function"] for call in message["tool_calls"]] for message in ended]

    made = [call for answer in calls(tool_choice="required", n=16) for call in answer]
    for call in made:
        jsonschema.validate(json.loads(call["arguments"]), schemas[call["name"]])
    named = calls(tool_choice={"type": "function", "function": {"name": "tag.it"}}, n=4)
    assert {tuple(call["name"] for call in answer) for answer in named} == {("tag.it",)}


def test_a_second_template_serves_conversations_with_tools(serve, tmp_path):
    named = [
        {"name": "default", "template": CHAT_TEMPLATE},
        {"name": "tool_use", "template": template_for("Hermes")},
    ]
    server = serve(path=write_marked_model(tmp_path / "model.gguf", MARKERS, named))

    def prompt_tokens(**more):
        return post(server, CHAT, {"messages": user("a"), "max_tokens": 0} | more).json()["usage"][
            "prompt_tokens"
        ]

    assert prompt_tokens() == len(encode_chat(("user", "a")))
    assert prompt_tokens(tools=HARD_TOOLS) == len(
        encode(jinja2_text(named[1]["template"], {"messages": user("a"), "tools": HARD_TOOLS}))
    )


def test_tools_share_one_limit_on_their_complexity(tmp_path):
    deep = {"type": "integer"}
    for _ in range(10):
        deep = {"type": ["array", "array"], "items": deep}
    tools = [function(f"f{i}", "", a=deep) for i in range(200)]
    (result,) = chat_cases(model_for("Hermes", tmp_path), [case("Hermes", "a") | {"tools": tools}])
    assert "too complex" in result["error"]
