"""Chat templates and -m, on the command line."""

import json
import math

import pytest

from support.model_folder import write_folder
from support.programs import assert_refused, hearth, hearth_json
from support.protos import api, raises_status
from support.tiny_model import random_text
from support.tiny_tokenizer import encode

QUESTIONS = """{% for message in messages %}
  {% if message.role != 'user' %}{{ raise_exception('Only questions, please') }}{% endif %}
Frage für {{ eos_token }}: {{ message.content | trim }}
{% endfor %}
"""
BROKEN = "{{ messages }}\n{% include 'other' %}"
CAUSE = "line 2: the tag 'include' is not supported"


@pytest.fixture
def questions(tmp_path):
    path = tmp_path / "mes modèles.jinja"
    path.write_text(QUESTIONS, encoding="utf-8")
    return path


@pytest.fixture
def broken_model(model, tmp_path):
    folder = write_folder(tmp_path / "model", model)
    (folder / "chat_template.jinja").write_text(BROKEN)
    return folder


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_replaces_the_template(model_file, questions, encoding):
    questions.write_text(QUESTIONS, encoding=encoding, newline="\r\n")
    result = hearth_json("run", model_file, "--chat-template", questions, "-p", " Why? ", "-n", 0)
    assert result["prompt_tokens"] == encode("Frage für <|endoftext|>: Why?\n")


@pytest.mark.parametrize(
    "wrapped",
    [
        {"chat_template": QUESTIONS, "model_max_length": math.inf},
        {"chat_template": [{"name": "default", "template": QUESTIONS}]},
        QUESTIONS,
    ],
    ids=["key", "list", "string"],
)
def test_a_template_in_json_is_taken_out(model_file, questions, wrapped):
    questions.write_text(json.dumps(wrapped, indent=2))
    result = hearth_json("run", model_file, "--chat-template", questions, "-p", "Why?", "-n", 0)
    assert result["prompt_tokens"] == encode("Frage für <|endoftext|>: Why?\n")


@pytest.mark.parametrize(
    ("name", "wrapping", "cause"),
    [
        ("other.json", '{"template": "%s"}', "chat_template is missing"),
        ("comma.json", '{"chat_template": "%s",}', "not valid JSON"),
        ("line.txt", '"chat_template": "%s",', "not valid JSON"),
        ("note.json", '// mine\n{"chat_template": "%s"}', "not valid JSON"),
        ("copied.jinja", "```jinja\n%s\n```\n", "Markdown"),
        ("model.yaml", "instruction_template: %s", "YAML"),
    ],
)
def test_other_wrappings_never_reach_the_prompt(model_file, tmp_path, name, wrapping, cause):
    (path := tmp_path / name).write_text(wrapping % "{{ messages[0].content }}")
    assert_refused(hearth("run", model_file, "--chat-template", path, "-p", "Hi"), path, cause)


def test_a_model_whose_template_does_not_render(broken_model, questions):
    assert_refused(hearth("run", broken_model, "-p", "Hi"), CAUSE, "--chat-template")
    raw = hearth("run", broken_model, "--raw", "-p", "Hi", "-n", 1)
    assert raw.returncode == 0
    assert CAUSE in raw.stderr
    replaced = hearth("run", broken_model, "--chat-template", questions, "-p", "Hi", "-n", 1)
    assert replaced.returncode == 0
    assert CAUSE not in replaced.stderr


def test_a_server_warns_of_it_and_takes_raw_prompts(serve, broken_model):
    server = serve(path=broken_model)
    assert CAUSE in server.process.log()
    assert len(server.generate(prompt="Hi", max_tokens=2).token_ids) == 2
    with raises_status("INVALID_ARGUMENT", "--chat-template"):
        server.generate(messages=[api.Message(role="user", content="Hi")])


def test_prepare_warns_of_it(broken_model, tmp_path):
    (tmp_path / "short.txt").write_text(random_text(5))
    assert CAUSE in hearth("prepare", broken_model, "--calibration", tmp_path / "short.txt").stderr


@pytest.mark.parametrize(
    "command",
    [("run", "-p", "Hi"), ("serve", "--grpc", "127.0.0.1:0", "--http", "off"), ("prepare",)],
    ids=str,
)
def test_a_bad_file_is_refused(model_file, tmp_path, command):
    path = tmp_path / "template"
    arguments = (*command, model_file, "--chat-template", path)
    assert_refused(hearth(*arguments), path)
    path.write_text(BROKEN)
    assert_refused(hearth(*arguments), path, CAUSE)
    path.write_text("chatml")
    assert_refused(hearth(*arguments), path, "leaves out the messages")


def test_the_template_s_own_refusal_reaches_the_user(serve, model_file, questions):
    done = hearth("run", model_file, "--chat-template", questions, "--system", "S", "-p", "Hi")
    assert_refused(done, "Only questions, please")
    server = serve("--chat-template", questions)
    with raises_status("INVALID_ARGUMENT", "Only questions, please"):
        server.generate(messages=[api.Message(role="assistant", content="Hi")])


def test_m_names_the_model(model_file):
    assert hearth_json("tokenize", "-m", model_file, "-p", "Hi")["tokens"] == encode("Hi")
    assert hearth_json("plan", "--model", model_file, "--hot-fraction", 0)["cold_neurons"] > 0
    assert_refused(hearth("tokenize", "-p", "Hi"), "MODEL is required")


@pytest.mark.parametrize(
    "command", ["run", "serve", "tokenize", "prepare", "plan", "eval", "bench"]
)
def test_every_command_takes_the_model_once(model_file, command):
    more = ("--text", model_file) if command == "eval" else ()
    assert_refused(hearth(command, model_file, "-m", model_file, *more), "given twice")
