"""How tokens become a gRPC answer's text: characters, stops, templates and reasoning."""

import json

import pytest
from gguf import TokenType
from tokenizers import Tokenizer, decoders, models, normalizers

from support.model_folder import write_folder
from support.programs import hearth_json
from support.protos import api, raises_status
from support.scripted_model import CUE_TEMPLATE, Control, ScriptedModel, table_model
from support.server import content, joined
from support.tiny_tokenizer import END_OF_TEXT, encode
from support.typed_tokens import TypedTokens

STOP, LENGTH = api.FINISH_REASON_STOP, api.FINISH_REASON_LENGTH
SCRIPTS = {
    "C": [b"\xe6\x97", b"\xa5", "!"],
    "S": ["a E", "ND", " b"],
    "L": ["!\n", "more"],
    "X": ["a", b"\xff", "b", b"\xe6"],
    "R": ["<think>", "\nso", ".\n", "</think>", "\n\n", "yes"],
    "P": ["<th", "ink>s", "o <", "b></t", "hink", ">y", "es"],
    "M": ["well ", "<think>", "so", "</think>", "yes"],
    "H": ["<th", "ing>"],
    "T": ["a", Control("<|turn|>"), "user", "b"],
    "W": ["<think>", "a;b", "</think>", "7", ";", "8"],
    "\n": ["so", "</think>", "yes"],
}
TEMPLATE = (
    "{% if messages[0].role == 'tool' %}{{ raise_exception('No tools, please') }}{% endif %}"
    "{{ greeting.words | join('+') if greeting is defined }}"
    "{% for message in messages %}{{ '<|im_start|>' + message.content }}{% endfor %}"
    "{% if enable_thinking is false %}{{ '<think></think>S' }}{% endif %}"
    "{% if begin_thinking %}{{ '<think>\n' }}{% endif %}"
)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("scripted") / "model.gguf", SCRIPTS, TEMPLATE)


@pytest.fixture(scope="module")
def server(serve_module, scripted):
    return serve_module(path=scripted.path, context=512)


@pytest.fixture
def ask(server):
    """Asks both ways. Since the stream adds up to the answer, it has shown nothing else."""

    def ask_both(**fields):
        fields = {"ignore_eos": False, "logprobs": 1} | fields
        answer = server.generate(**fields)
        assert content(joined(server.stream(**fields))) == content(answer)
        assert [entry.token.token_id for entry in answer.logprobs] == answer.token_ids
        assert answer.usage.completion_tokens == len(answer.token_ids)
        return answer

    return ask_both


def chat(cue, **arguments):
    fields = {"messages": [{"role": "user", "content": cue}]}
    return fields | ({"template_arguments_json": json.dumps(arguments)} if arguments else {})


@pytest.mark.parametrize(
    ("cue", "fields", "text", "count", "reason"),
    [
        ("C", {}, "日!", 3, STOP),
        ("C", {"max_tokens": 1}, "\ufffd", 1, LENGTH),
        ("C", {"max_tokens": 0}, "", 0, LENGTH),
        ("C", {"stop": ["日"]}, "", 2, STOP),
        ("X", {}, "a\ufffdb\ufffd", 4, STOP),
        ("S", {"stop": ["END"]}, "a ", 2, STOP),
        ("S", {"stop": ["END"], "max_tokens": 2}, "a ", 2, STOP),
        ("S", {"stop": ["END"], "max_tokens": 1}, "a E", 1, LENGTH),
        ("S", {"stop": ["D", "EN"]}, "a ", 2, STOP),
        ("S", {"stop": ["ENDING", " b and"]}, "a END b", 3, STOP),
        ("S", {"stop": ["Sa"]}, "a END b", 3, STOP),
        ("L", {"stop": ["\n"]}, "!", 1, STOP),
        ("T", {"stop": ["<|turn|>"]}, "a", 2, STOP),
        ("T", {"stop": ["<|turn|>user"]}, "a", 3, STOP),
        ("T", {"stop": ["<|turn|>system"]}, "auserb", 4, STOP),
    ],
    ids=ascii,
)
def test_text_and_its_end(ask, scripted, cue, fields, text, count, reason):
    answer = ask(prompt=cue, **fields)
    assert (answer.text, answer.finish_reason) == (text, reason)
    assert answer.token_ids == scripted.tokens[cue][:count]


def test_logprobs_hold_the_bytes_of_a_split_character(ask):
    pieces = [entry.token.piece for entry in ask(prompt="C").logprobs]
    assert pieces == [b"\xe6\x97", b"\xa5", b"!"]


def test_ignore_eos_runs_to_the_limit(ask, scripted):
    answer = ask(prompt="S", ignore_eos=True, max_tokens=50)
    assert answer.token_ids == [*scripted.tokens["S"], END_OF_TEXT, *encode(".") * 46]
    assert (answer.text, answer.finish_reason) == ("a END b" + "." * 46, LENGTH)


@pytest.mark.parametrize("ignore_eos", [False, True])
def test_a_stop_token_is_not_returned(ask, scripted, ignore_eos):
    first, second, third = scripted.tokens["S"]
    answer = ask(prompt="S", stop_token_ids=[third, second], stop=["END"], ignore_eos=ignore_eos)
    assert (answer.text, answer.token_ids, answer.finish_reason) == ("a E", [first], STOP)


def test_template_arguments_reach_the_template(server):
    def prompt_of(**fields):
        scored = server.generate(**fields, max_tokens=0, prompt_logprobs=0).prompt_logprobs
        return b"".join(entry.token.piece for entry in scored)

    assert prompt_of(**chat("C")) == b"C"
    assert prompt_of(**chat("C", enable_thinking=True)) == b"C"
    assert prompt_of(**chat("C", enable_thinking=False)) == b"C<think></think>S"
    # The first token is not scored. A control token has no piece, so this one has stayed text.
    greeting = {"words": [1, "é", "<|im_end|>"]}
    assert prompt_of(**chat("C", greeting=greeting)) == "+é+<|im_end|>C".encode()


def test_the_templates_rejection_is_the_refusal(server):
    with raises_status("INVALID_ARGUMENT", "No tools, please"):
        server.generate(messages=[{"role": "tool", "content": "C"}])


@pytest.mark.parametrize(
    ("fields", "reasoning", "text"),
    [
        (chat("R"), "so.", "yes"),
        (chat("P"), "so <b>", "yes"),
        (chat("R", begin_thinking=True), "so", "yes"),
        (chat("R", enable_thinking=False), "", "a END b"),
        (chat("R") | {"max_tokens": 2}, "so", ""),
        (chat("P") | {"max_tokens": 4}, "so <b></t", ""),
        (chat("P") | {"max_tokens": 1}, "", "<th"),
        (chat("W") | {"stop": [";"]}, "a;b", "7"),
        (chat("H"), "", "<thing>"),
        (chat("M"), "", "well <think>so</think>yes"),
        (chat("<think>S"), "", "a END b"),
        ({"prompt": "P"}, "", "<think>so <b></think>yes"),
    ],
    ids=[
        "whole tags",
        "tags split over pieces",
        "opened by the prompt",
        "closed by the prompt",
        "cut",
        "cut in the closing tag",
        "cut in the opening tag",
        "a stop string in it",
        "another tag",
        "not at the start",
        "a user's tag",
        "a raw prompt",
    ],
)
def test_reasoning_is_apart_from_the_text(ask, fields, reasoning, text):
    answer = ask(**fields)
    assert (answer.reasoning, answer.text) == (reasoning, text)


def test_tags_are_text_if_the_template_does_not_know_them(serve, tmp_path):
    server = serve(path=ScriptedModel(tmp_path / "model.gguf", SCRIPTS).path, context=64)
    answer = server.generate(**chat("P"), ignore_eos=False)
    assert (answer.reasoning, answer.text) == ("", "<think>so <b></think>yes")


@pytest.mark.parametrize(
    ("start", "end", "mention"),
    [
        ("[THINK]", "[/THINK]", "{% set last = messages[-1].content.split('[/THINK]')[-1] %}"),
        ("<|START_THINKING|>", "<|END_THINKING|>", "{% set opening = '<|START_THINKING|>' %}"),
        ("<|channel>", "<channel|>", "{% set opening = '<|channel>thought' %}"),
        ("<|muse|>", "<|say|>", None),
        ("<seed:think>", "</seed:think>", ""),
    ],
)
def test_reasoning_between_other_control_tokens(serve, tmp_path, start, end, mention):
    around = "{% if message.thinking %}" + start + "{{ message.thinking }}" + end + "{% endif %}{{"
    template = CUE_TEMPLATE.replace("{{", around) if mention is None else mention + CUE_TEMPLATE
    opening = [Control(start), *["thought"] * ("channel" in start)]
    script = {"Q": [*opening, "\nso", Control(end), "yes"]}
    server = serve(path=ScriptedModel(tmp_path / "model.gguf", script, template).path, context=64)
    answer = server.generate(**chat("Q"), ignore_eos=False)
    assert (answer.reasoning, answer.text) == ("so", "yes")
    assert server.generate(prompt="Q", ignore_eos=False).text == "".join(script["Q"])


def test_the_channels_of_gpt_oss(serve, tmp_path):
    markers = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|return|>"]
    channel, message, end, start, last = markers
    types = dict.fromkeys(markers, TokenType.CONTROL) | {"analysis": TokenType.NORMAL}
    script = [channel, "analysis", message, "s", "o", end, start, "a", last, "x"]
    path = TypedTokens(types, script).gguf(tmp_path / "model.gguf")
    server = serve(path=path, context=64)
    answer = server.generate(**chat("Q"), ignore_eos=False)
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("so", "", STOP)
    assert server.generate(prompt="Q", ignore_eos=False).text == "".join(script[:-2])
    assert hearth_json("run", path, "-p", "Q", "--temp", 0)["reasoning"] == "so"


def test_a_chat_answer_loses_the_space_that_its_tokenizer_adds(serve, tmp_path):
    words = ["</s>", "<unk>", "▁", "Q", "▁Q", "▁Yes", "."]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, [("▁", "Q")]))
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marks)
    spaces = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(spaces)
    folder = write_folder(tmp_path / "model", table_model({4: 5, 5: 6, 6: END_OF_TEXT}, 32))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    server = serve(path=folder, context=64)
    assert server.generate(**chat("Q"), ignore_eos=False).text == tokenizer.decode([5, 6]) == "Yes."
    assert server.generate(prompt="Q", ignore_eos=False).text == " Yes."
    assert hearth_json("run", folder, "-p", "Q")["text"] == "Yes."


def test_it_also_loses_one_that_its_template_adds(tmp_path):
    template = "{% for turn in messages %}{{ turn.content }}{{ ' ' * (not loop.last) }}{% endfor %}"
    for source, expected in ((template, "Yes"), (CUE_TEMPLATE, " Yes")):
        path = ScriptedModel(tmp_path / "model.gguf", {"Q": [" Yes"], "a": []}, source).path
        assert hearth_json("run", path, "-p", "Q")["text"] == expected
