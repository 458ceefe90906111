"""Tools and their calls in every template of llama.cpp's collection, against transformers."""

import contextlib

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from support.templates import RENDER_ERRORS
from support.tool_formats import (
    CHANNEL_MARKERS,
    HARD_CALLS,
    HARD_TOOLS,
    MARKERS,
    calling,
    calls_in,
    chat_cases,
    write_marked_model,
)

QUESTION = {"role": "user", "content": "Write it down: 2718281828"}
USUAL = {"tools": HARD_TOOLS, "documents": None, "eos_token": "<|endoftext|>"}
# Hearth has no syntax for the calls of these.
UNREAD = (
    "CohereForAI-c4ai-command-r-plus",
    "GigaChat",
    "Kimi",
    "LFM2",
    "MiniMax-M3",
    "deepseek-ai-DeepSeek-V3.2",
    "deepseek-ai-DeepSeek-V4",
    "moonshotai",
    "muse",
    "openbmb",
    "tencent",
    "thinkingmachines",
    "upstage",
)


def history(calls, **more):
    results = [
        {"role": "tool", "content": '{"ok": 1}', "name": name, "tool_call_id": f"call0000{i}"}
        for i, (name, _) in enumerate(calls)
    ]
    return [QUESTION, calling(calls) | more, *results]


THOUGHT = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "Hm.")
HISTORIES = [
    [{"role": "system", "content": "Be brief."}, QUESTION | {"name": "ann"}],
    history(HARD_CALLS[:1]),
    history(HARD_CALLS, **THOUGHT),
    [
        *history(HARD_CALLS[:1], content="Wait."),
        {"role": "assistant", "content": "Done."} | THOUGHT,
        QUESTION,
    ],
]


@pytest.fixture(scope="module")
def templates(llama_cpp_source, tmp_path_factory):
    """Each one's name, source, renderer and model."""
    folder = tmp_path_factory.mktemp("templates")
    plain, channels = (
        write_marked_model(folder / f"{i}.gguf", markers, "a")
        for i, markers in enumerate((MARKERS, CHANNEL_MARKERS))
    )

    def entry(path):
        source = path.read_text()

        def render(messages, opens_turn=True):
            with contextlib.suppress(*RENDER_ERRORS):
                return _compile_jinja_template(source).render(
                    messages=messages, add_generation_prompt=opens_turn, **USUAL
                )

        return path.stem, source, render, channels if "<|call|>" in source else plain

    return list(map(entry, sorted((llama_cpp_source / "models/templates").glob("*.jinja"))))


def test_the_same_text(templates):
    compared = set()
    for name, source, render, model in templates:
        before = list(map(render, HISTORIES))
        results = chat_cases(
            model,
            [
                {"template": source, "messages": messages, "tools": HARD_TOOLS}
                for messages in HISTORIES
            ],
        )
        # A template may print the time.
        for ours, *allowed in zip(results, before, map(render, HISTORIES), strict=True):
            if allowed[0] is not None:
                assert ours.get("text") in allowed, (name, ours)
                compared.add(name)
    print(f"{len(compared)} of {len(templates)} templates rendered")
    assert len(compared) > 0.75 * len(templates)


def test_each_call_that_a_template_wrote_is_read_back(templates):
    read, unread = {}, []
    for name, source, render, model in templates:
        for calls in (HARD_CALLS[:1], HARD_CALLS):
            whole = render([QUESTION, calling(calls)], False) or ""
            answer = whole.rpartition("2718281828")[2]
            # Some write no call, and some only the first.
            if answer.count("write_file") < sum(called == "write_file" for called, _ in calls):
                continue
            if name.startswith(UNREAD):
                unread.append(name)
                continue
            if "Llama-3." in name and name.startswith("meta"):
                answer = answer[answer.index("{") :]
            (result,) = chat_cases(
                model,
                [
                    {
                        "template": source,
                        "messages": [QUESTION],
                        "tools": HARD_TOOLS,
                        "answer": answer,
                    }
                ],
            )
            assert result.get("syntax"), (name, result)
            assert calls_in(result) == calls, name
            read[name] = result["syntax"]
    print(f"{len(read)} templates were read, and {len(set(unread))} have no syntax")
    assert {
        "Hermes",
        "Qwen3.5",
        "channels",
        "Gemma 4",
        "GLM-4.5",
        "GLM-4.7",
        "Llama 3",
        "Mistral",
        "Mistral Nemo",
        "Mistral Small 3.2",
    } <= set(read.values())


@pytest.mark.parametrize(
    ("name", "syntax"),
    [("ibm-granite-granite-3.3-2B-Instruct", "Granite 3"), ("google-gemma-2-2b-it", "")],
)
def test_a_template_that_writes_no_calls(templates, name, syntax):
    _, source, _, model = next(entry for entry in templates if entry[0] == name)
    assert chat_cases(model, [{"template": source, "messages": [QUESTION]}])[0]["syntax"] == syntax
