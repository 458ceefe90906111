"""Real chat templates, which llama.cpp's source collects, against transformers."""

import ast
import contextlib
import json
import re

import pytest
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

from support.architectures import QWEN35
from support.gguf_file import write_gguf
from support.long_chat import check_long_chat
from support.processes import Sandbox
from support.programs import hearth_json
from support.server import servers_in
from support.templates import RENDER_ERRORS, render_all
from support.tiny_model import random_model

WEATHER = {
    "name": "get_weather",
    "description": 'The weather, in °C or "°F".\nToday only.',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "As in <Zürich>"},
            "unit": {"type": "string", "description": "Scale", "enum": ["C", "F"], "default": "C"},
            "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
        },
        "required": ["city"],
    },
}
CLOCK = {"name": "now", "description": "Time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*arguments):
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": "now", "arguments": given}}
        for i, given in enumerate(arguments)
    ]
    return turn("assistant", "", tool_calls=calls)


def result(number, content):
    return turn("tool", content, name="now", tool_call_id=f"call0000{number}")


SYSTEM = turn("system", " Be brief.\n")
QUESTION = turn("user", '\n Wie wär\'s mit "東京" 😀?\t\\ {{ x }} \u00a0')
ANSWER = turn("assistant", " Gut.\n\n")
CITY = {"city": "Zürich <&>", "hours": [1, 2.5, 1e-7], "exact": True, "unit": None}
CONVERSATIONS = [
    [QUESTION],
    [turn("user", "")],
    [SYSTEM, QUESTION],
    [SYSTEM, QUESTION, ANSWER],
    [QUESTION, ANSWER, QUESTION, ANSWER, turn("user", "/no_think <|im_end|></s>")],
    [QUESTION, QUESTION],
    [QUESTION, ANSWER, SYSTEM, QUESTION],
    [QUESTION, turn("assistant", "<think>\nHm.\n</think>\n\nYes."), QUESTION],
    [QUESTION, turn("assistant", "<think>\nHm.\n</think>\n\nYes.")],
    [QUESTION, turn("assistant", "Yes.", reasoning_content="\nHm.\n")],
    [turn("user", [{"type": "text", "text": "One "}, {"type": "text", "text": "two"}])],
    [SYSTEM, QUESTION, calling(CITY), result(0, '{"sky": "clear"}')],
    [QUESTION, calling(CITY, {}), result(0, "12"), result(1, "noon"), ANSWER, QUESTION],
    [QUESTION, calling(json.dumps(CITY)), result(0, {"sky": ["clear"]})],
]
OPTIONS = [
    {},
    {"add_generation_prompt": False},
    {"tools": TOOLS},
    {"tools": TOOLS, "tools_in_user_message": False, "enable_thinking": True},
    {"enable_thinking": False, "builtin_tools": ["now", "code_interpreter"]},
]
USUAL = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
CASES = [
    {"messages": messages, "tools": None, "documents": None} | USUAL | options
    for messages in CONVERSATIONS
    for options in OPTIONS
]

NAMED = [
    "meta-llama-Llama-3.1-8B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "google-gemma-2-2b-it",
    "microsoft-Phi-3.5-mini-instruct",
]


def reference_text(source):
    """For each case, its text or None."""
    template = _compile_jinja_template(source)
    for case in CASES:
        try:
            yield template.render(case)
        except RENDER_ERRORS:
            yield None


def compare(source):
    """Both must give the same text, or both fail. Returns the number of texts."""
    before = list(reference_text(source))
    results = render_all([(source, case) for case in CASES])
    # A template may print the time.
    for ours, *allowed in zip(results, before, reference_text(source), strict=True):
        assert ours.get("text") in allowed, (ours, allowed[0])
    return sum("text" in ours for ours in results)


@pytest.mark.parametrize("name", NAMED)
def test_a_supported_model_s_template(llama_cpp_source, name):
    source = (llama_cpp_source / f"models/templates/{name}.jinja").read_text()
    assert compare(source) > len(CASES) / 3


def test_the_template_of_smollm2(smollm):
    source = json.loads((smollm / "tokenizer_config.json").read_text())["chat_template"]
    assert compare(source) > len(CASES) / 3


def test_every_template_of_the_collection(llama_cpp_source):
    paths = sorted((llama_cpp_source / "models/templates").glob("*.jinja"))
    assert sum(compare(path.read_text()) for path in paths) > 1000


def test_the_older_templates_of_its_tests(llama_cpp_source):
    """Llama 2's and Mistral 7B's kinds, and Phi-4's, are there as C++ strings."""
    code = (llama_cpp_source / "tests/test-chat-template.cpp").read_text()
    literals = re.findall(r'\.template_str= \*/ (?:U8C\()?(".*")\)?,$', code, re.MULTILINE)
    assert len(literals) > 25
    assert sum(compare(ast.literal_eval(literal)) for literal in literals) > 1000


@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "mistralai-Mistral-Nemo-Instruct-2407"])
def test_the_ids_under_another_template(llama_cpp_source, smollm, name):
    path = llama_cpp_source / f"models/templates/{name}.jinja"
    expected = PreTrainedTokenizerFast.from_pretrained(smollm).apply_chat_template(
        [SYSTEM, QUESTION],
        chat_template=path.read_text(),
        add_generation_prompt=True,
        return_dict=False,
    )
    options = ("--system", SYSTEM["content"], "-p", QUESTION["content"], "-n", 0)
    result = hearth_json("run", smollm, "--chat-template", path, *options)
    assert result["prompt_tokens"] == expected


def test_a_long_chat_in_the_template_of_qwen_3_5(llama_cpp_source, sandbox, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", random_model(QWEN35))
    template = ("--chat-template", llama_cpp_source / "models/templates/Qwen3.5-4B.jinja")
    (tmp_path / "other").mkdir()
    with (
        servers_in(sandbox, path) as serve,
        contextlib.closing(Sandbox(tmp_path / "other")) as other,
        servers_in(other, path) as serve_other,
    ):
        check_long_chat(serve(*template), serve_other(*template, "--no-prefix-cache"))
