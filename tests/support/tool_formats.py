"""Small templates that write calls as each family's own does, and a way to try templates."""

import json

from support.programs import program, run
from support.scripted_model import Control, write_with_pieces
from support.tiny_model import Config, random_model
from support.tiny_tokenizer import VOCABULARY

CHANNEL_MARKERS = [
    f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "call", "return")
]
MARKERS = ["[TOOL_CALLS]", "[ARGS]", "<|tool_call|>", "<|tool_call>", "<tool_call|>", '<|"|>']

GEMMA_VALUE = """
{%- macro gemma(v) -%}
{%- if v is string %}<|"|>{{ v }}<|"|>
{%- elif v is mapping %}{{ '{' }}{% for k, x in v | dictsort %}
{{- k }}:{{ gemma(x) }}{{ '' if loop.last else ',' }}{% endfor %}}
{%- elif v is iterable %}[{% for x in v %}{{ gemma(x) }}{{ '' if loop.last else ',' }}{% endfor %}]
{%- else %}{{ v | tojson }}{% endif -%}
{%- endmacro -%}
"""


def tagged(before_key, before_value, after):
    value = "{{ v if v is string else v | tojson }}"
    argument = f"{before_key}{{{{ k }}}}{before_value}{value}{after}"
    return f"{{% for k, v in c.arguments.items() %}}{argument}{{% endfor %}}"


NAME, ARGUMENTS = "{{ c.name }}", "{{ c.arguments | tojson }}"
OBJECT = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
# What opens the calls, one call, what lies between two, and what closes them.
CALLS = {
    "Hermes": ("", f"<tool_call>\n{OBJECT}\n</tool_call>", "\n", ""),
    "Qwen3.5": (
        "",
        f"<tool_call>\n<function={NAME}>\n"
        + tagged("<parameter=", ">\n", "\n</parameter>\n")
        + "</function>\n</tool_call>",
        "\n",
        "",
    ),
    "GLM-4.7": (
        "",
        f"<tool_call>{NAME}"
        + tagged("<arg_key>", "</arg_key><arg_value>", "</arg_value>")
        + "</tool_call>",
        "",
        "",
    ),
    "Gemma 4": ("", f"<|tool_call>call:{NAME}{{{{ gemma(c.arguments) }}}}<tool_call|>", "", ""),
    "Llama 3": ("", OBJECT.replace('"arguments"', '"parameters"'), "", ""),
    "Mistral": ("", f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}", "", ""),
    "Granite 3": ("<|tool_call|>[", OBJECT, ", ", "]"),
    "channels": (
        "",
        f"<|channel|>commentary to=functions.{NAME} <|constrain|>json<|message|>{ARGUMENTS}",
        "",
        "",
    ),
}
SINGLE_CALL = ("Llama 3", "channels")


def template_for(syntax):
    """Its prompt ends with the last message, whose last character is a scripted model's cue."""
    opening, call, between, closing = CALLS[syntax]
    return (
        GEMMA_VALUE + "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
        "{{ m.name }}{{ m.tool_call_id }}:{{ m.content }}{% if m.tool_calls %}"
        + opening
        + "{% for call in m.tool_calls %}{% set c = call.function %}"
        + call
        + f"{{{{ '' if loop.last else {between!r} }}}}{{% endfor %}}"
        + f"{closing}{{% endif %}}{{% endfor %}}"
    )


def write_marked_model(path, markers, template):
    """With random weights, and these as control tokens."""
    model = random_model(Config(vocabulary=VOCABULARY + len(markers), layers=1))
    return write_with_pieces(path, model, list(map(Control, markers)), template)


def chat_cases(model, cases):
    """What tests/tools/chat.cc answers to each."""
    done = run(
        program("hearth-test-chat"), model, stdin="\n".join(map(json.dumps, cases)), timeout=300
    )
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(cases)
    return results


def function(name, description, required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def described(kind, **more):
    return {"type": kind, "description": f"Some {kind}", **more}


# In alphabetical order, since some templates sort them.
HARD_ARGUMENTS = {
    "code": '\nif (a < b) {\n\t"x\\y" } </tool> é 東京 😀\n\n',
    "count": -12,
    "digits": "42",
    "empty": "",
    "flag": True,
    "items": [1.5, "a'b\"", [], {}],
    "nested": {"a": False, "b": {"c": "}"}},
}
HARD_TOOLS = [
    function(
        "write_file",
        'Writes "it".',
        ["code"],
        code=described("string"),
        count=described("integer"),
        digits=described("string"),
        empty=described("string"),
        flag=described("boolean"),
        items=described("array"),
        nested=described("object"),
    ),
    function("now", "The time."),
]
HARD_CALLS = [("write_file", HARD_ARGUMENTS), ("now", {}), ("write_file", {"code": "null"})]


def calling(calls, content=""):
    listed = [
        {
            "id": f"call0000{i}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for i, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def calls_in(result):
    return [(name, json.loads(arguments)) for name, arguments in result["calls"]]
