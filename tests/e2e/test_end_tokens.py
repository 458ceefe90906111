"""Which tokens end an answer or part turns, however a file types them."""

import json

import pytest
from gguf import TokenType

from support.programs import hearth_json
from support.tiny_tokenizer import encode
from support.typed_tokens import CUE, TypedTokens

NORMAL, CONTROL, USER_DEFINED = TokenType.NORMAL, TokenType.CONTROL, TokenType.USER_DEFINED


def answer(path, *options, prompt=CUE):
    result = hearth_json("run", path, "-p", prompt, "-n", 8, "--temp", 0, *options)
    assert result["finish_reason"] == "stop"
    return result


@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_gemma_writes_html(form, tmp_path):
    types = {"<s>": USER_DEFINED, "</s>": USER_DEFINED, "<end_of_turn>": USER_DEFINED}
    script = ["<s>", "9", "</s>", "Ġ", "4", "<end_of_turn>", "x"]
    template = "{% for m in messages %}<end_of_turn>{{ m.content }}{% endfor %}"
    path = getattr(TypedTokens(types, script, template), form)(tmp_path / "model")
    assert answer(path)["text"] == "<s>9</s> 4"


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("<|im_start|>", "<|im_end|>"),
        ("<start_of_turn>", "<end_of_turn>"),
        ("<|turn>", "<turn|>"),
        ("<｜User｜>", "<|EOT|>"),  # noqa: RUF001
        ("[|user|]", "[|endofturn|]"),
    ],
)
def test_turn_markers_typed_normal(start, end, tmp_path):
    turn = f"{start}{{{{ m.content }}}}{end}"
    template = (
        f"{{% for m in messages %}}{turn}{{% endfor %}}{{{{ '{CUE}' if add_generation_prompt }}}}"
    )
    model = TypedTokens({start: NORMAL, end: NORMAL}, ["a", end, "b"], template)
    result = answer(model.gguf(tmp_path / "model"), prompt=end + start)
    spelled = [model.ids[start], *result["prompt_tokens"][1:-2], model.ids[end], *encode(CUE)]
    assert result["prompt_tokens"] == spelled
    assert len(spelled) > 10
    assert not {model.ids[start], model.ids[end]} & set(spelled[1:-2])
    assert result["text"] == "a"


def test_a_user_defined_tag_ends_the_turn_that_it_closes(tmp_path):
    template = "{% for m in messages %}{{ m.content }}{{ '</s>' if m.role != 'user' }}{% endfor %}"
    model = TypedTokens({"</s>": USER_DEFINED}, ["a", "</s>", "b"], template)
    assert answer(model.gguf(tmp_path / "model"))["text"] == "a"


def test_other_tokens_typed_normal_stay_visible(tmp_path):
    """Qwen2 learned </s> from web pages, and no template here names <|im_sep|>."""
    script = ["<tool_call>", "</s>", "<|im_sep|>", "a"]
    template = "<tool_call></tool_call></s>{{ messages[0].content }}"
    model = TypedTokens(dict.fromkeys(script[:3], NORMAL), script, template)
    result = answer(model.gguf(tmp_path / "model"))
    assert result["prompt_tokens"] == [model.ids["<tool_call>"], *encode("</tool_call></s>" + CUE)]
    assert result["text"] == "".join(script)


def test_an_eos_typed_normal_is_one_token_in_the_prompt(tmp_path):
    model = TypedTokens({"</s>": NORMAL}, ["a", "</s>"], "{{ eos_token + messages[0].content }}")
    result = answer(model.gguf(tmp_path / "model", eos_token_id=model.ids["</s>"]))
    assert (result["prompt_tokens"], result["text"]) == ([model.ids["</s>"], *encode(CUE)], "a")


@pytest.mark.parametrize(
    ("form", "end", "kind"),
    [
        ("gguf", "<|fim_pad|>", CONTROL),
        ("gguf", "<|file_sep|>", USER_DEFINED),
        ("gguf", "<|repo_name|>", NORMAL),
        ("folder", "<|file_sep|>", USER_DEFINED),
        ("folder", "<reponame>", CONTROL),
    ],
)
def test_a_code_model_stays_in_its_file(form, end, kind, tmp_path):
    path = getattr(TypedTokens({end: kind}, ["a", end, "b"]), form)(tmp_path / "model")
    assert answer(path, "--raw")["text"] == "a"


@pytest.mark.parametrize("key", ["fim_pad_token_id", "fim_sep_token_id", "eos_token_ids"])
def test_keys_name_more_ends(key, tmp_path):
    model = TypedTokens({"<next>": CONTROL}, ["a", "<next>", "b"])
    end = model.ids["<next>"]
    path = model.gguf(tmp_path / "model", **{key: [0, end] if key.endswith("s") else end})
    assert answer(path, "--raw")["text"] == "a"


def test_a_folder_ends_in_its_padding_and_passes_over_ids_that_never_come(tmp_path):
    model = TypedTokens({"padding": NORMAL}, ["a", "padding", "b"])
    folder = model.folder(tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    del tokenizer["added_tokens"][-1]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    ends = {"eos_token_id": [-1, 10**9, float(model.ids["padding"])]}
    (folder / "generation_config.json").write_text(json.dumps(ends))
    assert answer(folder, "--raw")["text"] == "a"
