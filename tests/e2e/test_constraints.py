"""Answers that must fit a schema, a regular expression or a grammar, from a random model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.http_client import CHAT, COMPLETIONS, Connection, openai_client, post, post_bytes, user
from support.processes import children_of, wait_until
from support.programs import assert_refused, hearth
from support.protos import raises_status
from support.schemas import CLOSING_BIAS, closed, varied_schemas
from support.scripted_model import CUE_TEMPLATE, ScriptedModel, spell
from support.server import content, joined
from support.tiny_model import random_tokens
from support.tiny_tokenizer import TOKENS

POINT = closed(y={"type": "integer", "minimum": 0, "maximum": 9}, x={"enum": ["left", "right"]})
# It takes seconds to compile.
SLOW = closed(
    **{
        f"k{i}": {"type": "string", "pattern": f"^([a-z]{{1,{20 + i % 40}}}{i},){{30}}$"}
        for i in range(300)
    }
)


@pytest.fixture(scope="module")
def shared(serve_module):
    return serve_module("--draft", "ngram", "--draft-min", 2, context=1024)


def with_schema(schema, **more):
    return {
        "messages": user("a"),
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    } | more


def test_every_answer_that_stops_fits_its_schema(shared):
    def answer(seed, schema):
        options = {
            "seed": seed,
            "temperature": 1,
            "top_k": 0,
            "top_p": 1,
            "max_tokens": 600,
            "logit_bias": CLOSING_BIAS,
            "n": 3,
        }
        reply = post(shared, CHAT, with_schema(schema, **options))
        assert reply.status == 200, (schema, reply.body)
        return [
            choice["message"]["content"]
            for choice in reply.json()["choices"]
            if choice["finish_reason"] == "stop"
        ]

    schemas = varied_schemas(220)
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(answer, range(0, 3 * len(schemas), 3), schemas))
    for schema, texts in zip(schemas, answers, strict=True):
        for text in texts:
            jsonschema.validate(
                json.loads(text),
                schema,
                format_checker=jsonschema.FormatChecker(["date", "uuid", "ipv4"]),
            )
    assert sum(map(bool, answers)) >= 200


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"properties": {"a": {"not": {"type": "null"}}}}, "not"),
        ({"if": {"type": "null"}, "then": False}, "if"),
        ({"type": "array", "contains": {"const": 1}}, "contains"),
        ({"type": "object", "dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "number", "multipleOf": 0.01}, "multipleOf"),
        ({"type": "integer", "multipleOf": 3, "minimum": 0}, "multipleOf"),
        ({"pattern": "^(?!a)"}, "pattern"),
        ({"pattern": r"^.+\n.+$"}, "pattern"),
        ({"pattern": r"^C:[\\].+$"}, "pattern"),
        ({"pattern": r"^(\d+(\.|$)){4}$"}, "pattern"),
        ({"type": "number", "minimum": 1e-9, "maximum": 1e-7}, "minimum"),
        ({"pattern": r"^a\\b$"}, "pattern"),
        ({"pattern": "^a+b+$", "maxLength": 4}, "maxLength"),
        ({"$ref": "other.json#/a"}, "$ref"),
        ({"$ref": "#/$defs/missing"}, "$ref"),
        ({"$ref": "#"}, "$ref"),
        (closed(next={"$ref": "#"}), "$ref"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "minimum"),
        ({"minLength": 3, "maxLength": 2}, "minLength"),
        ({"type": "string", "enum": [1]}, "enum"),
        ({"allOf": [{"type": "string"}, {"type": "null"}]}, "type"),
        ({"type": "str"}, "type"),
        ({"type": "object", "required": True}, "required"),
        ({"required": ["a"], "additionalProperties": False}, "required"),
    ],
)
def test_a_schema_that_cannot_be_met_is_refused_by_its_keyword(shared, schema, keyword):
    error = post(shared, CHAT, with_schema(schema)).assert_error(400, f"'{keyword}'")
    assert error["param"] == "response_format.json_schema.schema"


def test_a_character_is_never_a_surrogate_or_an_overlong_form(shared):
    leads = {TOKENS.index(spell(bytes([lead]))): 9 for lead in (0xC0, 0xE0, 0xED, 0xF0, 0xF4, 0xF5)}
    text = shared.generate(
        prompt="a",
        regex="[^a]{60}",
        sampling={"temperature": 2, "top_k": 0, "seed": 1, "logit_bias": leads},
    ).text
    assert (len(text), "\ufffd" in text) == (60, False)


def test_schemas_are_bounded(shared):
    doubling = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(25)} | {
        "d25": {}
    }
    post(shared, CHAT, with_schema({"$ref": "#/$defs/d0", "$defs": doubling})).assert_error(
        400, "too complex"
    )
    post(shared, CHAT, with_schema({"description": "a" * (1 << 20)})).assert_error(
        400, "limit of 1"
    )


def test_keys_keep_their_order_in_a_stream_and_any_object_is_one(shared):
    create = openai_client(shared).chat.completions.create
    chunks = create(model="m", stream=True, **with_schema(POINT))
    assert list(json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks))) == [
        "y",
        "x",
    ]
    answer = create(
        model="m",
        messages=user("a"),
        response_format={"type": "json_object"},
        seed=1,
        logit_bias=CLOSING_BIAS,
    )
    assert isinstance(json.loads(answer.choices[0].message.content), dict)


@pytest.mark.parametrize(
    ("field", "value", "key", "pattern"),
    [
        ("regex", r"(ab|c){20}\d", "guided_regex", r"(ab|c){20}\d"),
        ("grammar", 'root ::= "<" word ">"\nword ::= [xy] [xy]?', "grammar", "<[xy]{1,2}>"),
        ("choices", {"texts": ["yes", " no é"]}, "guided_choice", "yes| no é"),
    ],
)
def test_other_constraints_on_both_ports(shared, field, value, key, pattern):
    response = shared.generate(prompt="a", **{field: value})
    assert re.fullmatch(pattern, response.text)
    body = {"prompt": "a", "temperature": 0, key: value["texts"] if field == "choices" else value}
    assert post(shared, COMPLETIONS, body).json()["choices"][0]["text"] == response.text


def test_drafts_change_no_constrained_answer(shared, server):
    request = {
        "prompt": "abc ab c",
        "regex": "(abc ab|c ){30}",
        "logprobs": 2,
        "sampling": {"temperature": 1, "seed": 3},
    }
    before = shared.stats().accepted_tokens
    assert content(joined(shared.stream(**request))) == content(server.generate(**request))
    assert shared.stats().accepted_tokens > before


def test_a_failure_ends_only_its_own_request(shared):
    prompt = random_tokens(70)
    shared.generate(token_ids=prompt, max_tokens=1)
    for fields, phrase in [
        ({"regex": "(a"}, "parenthesis"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"choices": {}}, "empty"),
    ]:
        with raises_status("INVALID_ARGUMENT", phrase):
            shared.generate(prompt="a", **fields)
    with raises_status("INVALID_ARGUMENT", "no token"):
        shared.generate(prompt="a", grammar='root ::= "ab" [^\\x00-\\U0010FFFF]')
    assert shared.generate(token_ids=prompt, max_tokens=1).usage.cached_tokens == 64


def test_others_are_answered_while_schemas_compile_and_leaving_stops_that(server):
    def compilers():
        return len(children_of(server.process.pid)) - workers

    workers = len(children_of(server.process.pid))
    slow = [post_bytes(CHAT, with_schema(SLOW | {"maxProperties": 300 + i})) for i in range(2)]
    with Connection(server.http_address, slow[0]), Connection(server.http_address, slow[1]):
        wait_until(lambda: compilers() == 2, "two compilers")
        assert (
            post(server, CHAT, with_schema(POINT)).json()["choices"][0]["finish_reason"] == "stop"
        )
        assert len(server.generate(prompt="a", max_tokens=50).token_ids) == 50
        assert compilers() == 2
    wait_until(lambda: compilers() == 0, "the compilers to end")


@pytest.mark.parametrize("opened", [False, True])
def test_reasoning_is_free_and_the_schema_starts_after_it(serve, tmp_path, opened):
    thought = [*([] if opened else ["<think>"]), "Not", " JSON", "</think>"]
    cue = "\n" if opened else "R"
    template = CUE_TEMPLATE + ("<think>\n{{ '' }}" if opened else "{# <think> #}")
    scripts = {cue: [*thought, '{"y": 4, ', '"x": "right"}']}
    server = serve(path=ScriptedModel(tmp_path / "model.gguf", scripts, template).path)
    message = post(server, CHAT, with_schema(POINT, messages=user("R"))).json()["choices"][0][
        "message"
    ]
    assert (message["reasoning_content"], message["content"]) == (
        "Not JSON",
        '{"y": 4, "x": "right"}',
    )


def test_run_takes_a_schema_as_editors_save_it(model_file, tmp_path):
    path = tmp_path / "point.json"
    path.write_text(json.dumps(POINT, indent=2).replace("\n", "\r\n"), encoding="utf-16")
    done = hearth("run", model_file, "-p", "a", "--json-schema", path)
    jsonschema.validate(json.loads(done.stdout), POINT)
    for wrong, phrase in [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        (with_schema(POINT)["response_format"], "only the schema"),
    ]:
        path.write_text(json.dumps(wrong))
        assert_refused(hearth("run", "missing.gguf", "-p", "a", "--json-schema", path), phrase)
