"""Real vocabularies: those in llama.cpp's source with its cases, and GPT-2's older files."""

import json
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from support.programs import hearth_json, run
from support.tokenizer_files import (
    byte_level_tokenizer,
    mixed_text,
    sentencepiece_model,
    write_files,
    write_tokenizer_json,
    write_vocabulary_gguf,
)

MARKERS = {
    "llama-bpe": "<|end_of_text|>",
    "command-r": "<EOS_TOKEN>",
    "gemma-4": "<eos>",
    "deepseek-coder": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    "deepseek-llm": "<｜end▁of▁sentence｜>",  # noqa: RUF001
}
# One name for each set of rules.
NAMES = [
    *("gpt-2", "mpt", "smollm", "command-r", "falcon", "falcon3", "smaug-bpe", "megrez", "qwen35"),
    *("bailingmoe", "seed-coder", "tekken", "kanana2", "poro-chat", "viking", "deepseek-coder"),
    *("deepseek-llm", "deepseek-v3", "gpt-4o"),
]
SEPARATOR = "\n__ggml_vocab_test__\n"


def check_cases(vocabulary, folder, tmp_path):
    """All in one run, with a control token before each, since loading takes most of the time."""
    cases = (folder / f"{vocabulary.name}.inp").read_bytes().decode()
    texts = cases.removesuffix(SEPARATOR).split(SEPARATOR)
    lines = (folder / f"{vocabulary.name}.out").read_text().splitlines()
    assert len(texts) == len(lines) > 0
    marker = MARKERS.get(vocabulary.stem.removeprefix("ggml-vocab-"), "<|endoftext|>")
    *expected, marker_id = hearth_json("tokenize", vocabulary, "-p", marker)["tokens"]
    for line in lines:
        expected += [marker_id, *map(int, line.split())]
    (tmp_path / "cases").write_bytes("".join(marker + text for text in texts).encode())
    assert hearth_json("tokenize", vocabulary, "-f", tmp_path / "cases")["tokens"] == expected


@pytest.mark.parametrize(
    "name", [*MARKERS, "qwen2", "qwen35", "phi-3", "starcoder", "refact", "mpt"]
)
def test_the_cases_of_llama_cpp(llama_cpp_source, name, tmp_path):
    folder = llama_cpp_source / "models"
    check_cases(folder / f"ggml-vocab-{name}.gguf", folder, tmp_path)


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2"])
def test_the_cases_that_come_without_their_vocabulary(llama_cpp_source, test_data, name, tmp_path):
    cases = test_data / "vocab"
    check_cases(llama_cpp_source / f"models/ggml-vocab-{name}.gguf", cases, tmp_path)


def test_gpt2_from_vocab_and_merges(gpt2, tmp_path):
    names = ["config.json", "merges.txt", "tokenizer_config.json", "vocab.json"]
    source = Path(snapshot_download("openai-community/gpt2", allow_patterns=names))
    for name in names:
        (tmp_path / name).symlink_to(source / name)
    text = mixed_text(8000, extra=["<|endoftext|>"])
    expected = Tokenizer.from_file(str(gpt2 / "tokenizer.json")).encode(text).ids
    assert hearth_json("tokenize", tmp_path, "-p", text)["tokens"] == expected


@pytest.mark.parametrize("name", NAMES)
def test_pre_tokenizers_against_llama_cpp(llama_cpp_program, name, tmp_path):
    """The text is in NFC, and in ASCII where case counts, since llama.cpp knows no more."""
    text = unicodedata.normalize("NFC", mixed_text(3000, extra=["12345678", "#tag", "(", "。"]))
    if name in ("tekken", "kanana2", "gpt-4o"):
        text = text.encode("ascii", "ignore").decode()
    if name.startswith("deepseek"):  # It finds U+3000 in no range, and older builds ~ in no class.
        text = text.replace("\u3000", "").replace("~", "")
    (tmp_path / "text").write_bytes(f"{text}.".encode())
    path = write_vocabulary_gguf(
        tmp_path / "v.gguf", byte_level_tokenizer("gpt-2"), "gpt-2", {"pre": name}
    )
    options = ("-m", path, "-f", tmp_path / "text")
    done = run(
        llama_cpp_program("llama-tokenize"), *options, "--ids", "--no-escape", "--log-disable"
    )
    assert hearth_json("tokenize", *options)["tokens"] == json.loads(done.stdout)


def test_llama_3_is_known_without_its_pre_tokenizer(llama_cpp_source, tmp_path):
    folder, path = llama_cpp_source / "models", tmp_path / "ggml-vocab-llama-bpe.gguf"
    path.write_bytes((folder / path.name).read_bytes().replace(b"ggml.pre", b"ggml.old"))
    check_cases(path, folder, tmp_path)


def test_transformers_skips_the_normalization_of_a_tokenizer_model(tmp_path):
    model = sentencepiece_model(normalization_rule_name="nmt_nfkc", remove_extra_whitespaces=True)
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": True}
    write_files(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": settings})
    text = mixed_text(2000)
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert hearth_json("tokenize", tmp_path, "-p", text)["tokens"] == expected


def test_transformers_adds_the_tokens_that_settings_name(tmp_path):
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": True,
        "eos_token": "</s>",
        "pad_token": "<p>",
        "additional_special_tokens": ["[INST]", "he"],
    }
    write_tokenizer_json(tmp_path, byte_level_tokenizer("gpt-2"))
    write_files(tmp_path, {"tokenizer_config.json": settings})
    text = mixed_text(2000, extra=["</s>", "[INST]"])
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert hearth_json("tokenize", tmp_path, "-p", text)["tokens"] == expected
