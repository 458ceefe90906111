"""Each kind of tokenizer file, against the `tokenizers` and `sentencepiece` packages."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import pre_tokenizers

from support.programs import assert_refused, hearth, hearth_json
from support.tokenizer_files import (
    ALIASES,
    BOS,
    EOS,
    PRE_TOKENIZERS,
    byte_level_tokenizer,
    character_tokenizer,
    mixed_text,
    sentencepiece_model,
    write_files,
    write_tokenizer_json,
    write_vocab_and_merges,
    write_vocabulary_gguf,
)

TEXT = mixed_text(4000, extra=[EOS, "<think>", "</s>", "<|end|>"])
LLAMA = {"tokenizer_class": "LlamaTokenizer"}


def ids_of(model, text, *options):
    return hearth_json("tokenize", model, "-p", text, *options)["tokens"]


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_byte_level_models(name, tmp_path):
    reference = byte_level_tokenizer(name)
    expected = reference.encode(TEXT).ids
    assert ids_of(write_tokenizer_json(tmp_path / "folder", reference), TEXT) == expected
    assert ids_of(write_vocabulary_gguf(tmp_path / "v.gguf", reference, name), TEXT) == expected


def test_long_words(tmp_path):
    """Their pairs wait in another kind of queue. Here each text is a single word."""
    bytewise = byte_level_tokenizer("gpt-2")
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    text = mixed_text(4000) + "a" * 2001 + " " * 2001 + "the" * 700
    assert ids_of(write_tokenizer_json(tmp_path, bytewise), text) == bytewise.encode(text).ids


def test_the_text_tells_the_pre_tokenizers_apart():
    names = [name for name in PRE_TOKENIZERS if name not in ALIASES]
    results = {tuple(byte_level_tokenizer(name).encode(TEXT).ids[1:-1]) for name in names}
    assert len(results) == len(names)


def test_steps_after_byte_level_see_its_alphabet(tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    reference.pre_tokenizer = pre_tokenizers.Sequence(PRE_TOKENIZERS["falcon"])
    assert ids_of(write_tokenizer_json(tmp_path, reference), TEXT) == reference.encode(TEXT).ids


@pytest.mark.parametrize("family", ["mistral", "phi3", "gemma3"])
def test_sentencepiece_vocabularies_in_tokenizer_json(family, tmp_path):
    reference = character_tokenizer(family)
    assert ids_of(write_tokenizer_json(tmp_path, reference), TEXT) == reference.encode(TEXT).ids


def test_phi3_in_gguf_takes_the_space_after_its_markers(tmp_path):
    reference, text = character_tokenizer("phi3"), "the<|end|>\n the <|end|> a<s>\n"
    path = write_vocabulary_gguf(tmp_path / "v.gguf", reference, "phi3")
    assert ids_of(path, text) == reference.encode(text).ids


def test_gemma3_in_gguf_adds_no_space_and_has_tokens_for_white_space(tmp_path):
    reference, text = character_tokenizer("gemma3"), "the\n\n\nhot\n  \n a"
    path = write_vocabulary_gguf(tmp_path / "v.gguf", reference, "gemma3")
    assert ids_of(path, text) == reference.encode(text).ids


@pytest.mark.parametrize("name", ["llama", "bamboo"])
def test_powerinfer_files(test_data, name):
    case = json.loads((test_data / f"powerinfer/{name}.json").read_text())
    path = test_data / f"powerinfer/{name}.powerinfer.gguf"
    assert ids_of(path, case["prompt"]) == case["prompt_tokens"]


def listed_tokens(reference):
    return {token.content: i for i, token in reference.get_added_tokens_decoder().items()}


def test_vocab_and_merges_as_opt_has_them(tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    files = {
        "config.json": {"model_type": "opt"},
        "added_tokens.json": listed_tokens(reference),
        "special_tokens_map.json": {"bos_token": EOS, "eos_token": EOS, "pad_token": "<absent>"},
        "tokenizer_config.json": {"add_bos_token": True, "bos_token": {"content": BOS}},
    }
    folder = write_vocab_and_merges(tmp_path, reference, files)
    assert ids_of(folder, TEXT) == [reference.token_to_id(EOS), *reference.encode(TEXT).ids]
    reference.encode_special_tokens = True
    assert ids_of(folder, TEXT, "--no-special") == reference.encode(TEXT).ids


def test_vocab_and_merges_as_qwen2_has_them(tmp_path):
    reference = byte_level_tokenizer("qwen2")
    decoder = {i: {"content": text} for text, i in listed_tokens(reference).items()}
    settings = {"tokenizer_class": "Qwen2TokenizerFast", "added_tokens_decoder": decoder}
    files = {"tokenizer_config.json": settings, "config.json": {"model_type": "gpt2"}}
    folder = write_vocab_and_merges(tmp_path, reference, files)
    assert ids_of(folder, TEXT) == reference.encode(TEXT).ids


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        ({"config.json": {}}, "no tokenizer_class or model_type"),
        ({"config.json": {"model_type": "llama"}}, "'llama' is not supported with only vocab.json"),
        ({"tokenizer_config.json": {"tokenizer_class": "BartTokenizer"}}, "'BartTokenizer'"),
        ({"merges.txt": b"#version: 0.2\r\nt h \r\n \r\nthe\r\n"}, "line 4"),
        ({"merges.txt": b""}, "holds no merges"),
        ({"vocab.json": {}}, "vocab.json has no tokens"),
        ({"added_tokens.json": {"<x>": 5}}, "the id of"),
    ],
)
def test_vocab_and_merges_that_are_refused(tmp_path, files, phrase):
    gpt2 = {"config.json": {"model_type": "gpt2"}}
    folder = write_vocab_and_merges(tmp_path, byte_level_tokenizer("gpt-2"), gpt2)
    assert_refused(hearth("tokenize", write_files(folder, files), "-p", "a"), phrase)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_fallback": False},
        {"split_by_whitespace": False},
        {"user_defined_symbols": ["<think>", "▁▁", "\n", "he"]},
        {"add_dummy_prefix": False, "user_defined_symbols": ["▁▁", "▁▁▁"]},
    ],
    ids=lambda options: "-".join(options) or "llama2",
)
def test_tokenizer_model(tmp_path, options):
    model = sentencepiece_model(**options)
    folder = write_files(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": LLAMA})
    text = mixed_text(4000, extra=["<think>", "ß"])
    assert ids_of(folder, text) == SentencePieceProcessor(model_proto=model).encode(
        text, add_bos=True
    )


@pytest.mark.parametrize(("legacy", "after"), [(True, "▁the"), (False, "the")])
def test_tokenizer_model_adds_a_space_after_a_token_only_if_legacy(tmp_path, legacy, after):
    model = sentencepiece_model()
    reference = SentencePieceProcessor(model_proto=model)
    files = {
        "tokenizer.model": model,
        "config.json": {"model_type": "mistral"},
        "tokenizer_config.json": {"legacy": legacy, "add_bos_token": False},
        "added_tokens.json": {"<x>": len(reference)},
    }
    first, later = reference.piece_to_id(["▁the", after])
    expected = [first, reference.eos_id(), later, len(reference), later]
    assert ids_of(write_files(tmp_path, files), "the</s>the<x>the") == expected


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"model_type": "unigram"}, "Unigram"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
    ],
)
def test_tokenizer_models_that_are_refused(tmp_path, options, phrase):
    files = {"tokenizer.model": sentencepiece_model(**options), "tokenizer_config.json": LLAMA}
    assert_refused(hearth("tokenize", write_files(tmp_path, files), "-p", "a"), phrase)


def test_only_the_spaces_of_a_tokenizer_model_are_normalized(tmp_path):
    model = sentencepiece_model(normalization_rule_name="nmt_nfkc", remove_extra_whitespaces=True)
    folder = write_files(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": LLAMA})
    pieces = SentencePieceProcessor(model_proto=model).id_to_piece(ids_of(folder, "the  \n"))
    assert pieces == ["<s>", "▁the", "▁", "▁", "<0x0A>"]


def test_other_files_named_tokenizer_model(tmp_path):
    for content in (b"", sentencepiece_model()[:-1], b"IQ== 0\nIg== 1\n", b"version https://git"):
        folder = write_files(tmp_path, {"tokenizer.model": content, "tokenizer_config.json": LLAMA})
        assert_refused(hearth("tokenize", folder, "-p", "a"), "not a SentencePiece model")
