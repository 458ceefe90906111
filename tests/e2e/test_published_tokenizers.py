"""Tokenizer files with the quirks that converters and training scripts leave in them."""

import base64
import json
import math
import struct

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as steps

from support.programs import assert_refused, hearth, hearth_json
from support.scripted_model import SPELLING
from support.tokenizer_files import (
    BOS,
    EOS,
    byte_level_tokenizer,
    character_tokenizer,
    merges_of,
    mixed_text,
    write_files,
    write_tokenizer_json,
    write_vocab_and_merges,
    write_vocabulary_gguf,
)

TEXT = "the" + mixed_text(3000, extra=[EOS, "</s>", "[INST]", "<think>", "İ", "ﬁ", "\ufdfa", "--"])
BYTES = steps.ByteLevel(add_prefix_space=False, use_regex=False)


def ids_of(model, text=TEXT):
    return hearth_json("tokenize", model, "-p", text)["tokens"]


def assert_same_in_gguf(tmp_path, reference, name, keys):
    path = write_vocabulary_gguf(tmp_path / "v.gguf", reference, name, keys)
    assert ids_of(path) == reference.encode(TEXT).ids


@pytest.mark.parametrize(
    "keys",
    [
        {"scores": [0] * 1503},
        {"add_space_prefix": True},
        {"remove_extra_whitespaces": True, "precompiled_charsmap": [1, 2]},
        {"eot_token_id": 2**32 - 1},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_keys_that_change_nothing_in_a_bpe_vocabulary(keys, tmp_path):
    assert_same_in_gguf(tmp_path, byte_level_tokenizer("tekken"), "tekken", keys)


def test_merges_that_lead_nowhere(tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    merges = ["#version: 0.2", "alone", *merges_of(reference), "Q Z"]
    assert_same_in_gguf(tmp_path, reference, "gpt-2", {"merges": merges})


@pytest.mark.parametrize("step", [normalizers.NFC(), normalizers.Lowercase()], ids=repr)
def test_normalizers_that_a_gguf_records(step, tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    reference.normalizer = step
    key = f"normalizer.{type(step).__name__.lower()}"
    assert_same_in_gguf(tmp_path, reference, "gpt-2", {key: True})


@pytest.mark.parametrize("bpe", [False, True], ids=["scores", "merges"])
@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_prepend_scheme(scheme, bpe, tmp_path):
    reference = character_tokenizer("mistral")
    reference.add_special_tokens(["[INST]"])
    reference.pre_tokenizer = steps.Metaspace(prepend_scheme=scheme, split=False)
    keys = {"metaspace.prepend_scheme": scheme}
    if bpe:
        keys |= {"model": "gpt2", "pre": "gemma4", "merges": merges_of(reference)}
    assert_same_in_gguf(tmp_path, reference, "llama", keys)


@pytest.mark.parametrize("scores", ["equal", "absent", "integers", "equal, with merges"])
def test_sentencepiece_scores(scores, tmp_path):
    reference = character_tokenizer("mistral")
    size = reference.get_vocab_size()
    keys = {"absent": {"scores": None}, "integers": {"scores": [-i for i in range(size)]}}.get(
        scores, {"scores": [-1000.0] * size}
    )
    if "merges" in scores:  # Against the order of the ids.
        tree = json.loads(reference.to_str())
        tree["model"]["merges"].reverse()
        reference = Tokenizer.from_str(json.dumps(tree))
        keys["merges"] = merges_of(reference)
    assert_same_in_gguf(tmp_path, reference, "llama", keys | {"metaspace.prepend_scheme": "first"})


def test_llama_2_with_equal_scores_merges_spaces_last(test_data, tmp_path):
    source, key = test_data / "vocab/ggml-vocab-llama-spm.gguf", b"tokenizer.ggml.scores"
    content = bytearray(source.read_bytes())
    start = content.index(key) + len(key) + 16  # Past the list's two types and its length.
    content[start : start + 4 * 32000] = struct.pack("<f", -1000) * 32000
    (tmp_path / "v.gguf").write_bytes(content)
    assert ids_of(tmp_path / "v.gguf") == ids_of(source)


def split(pattern, behavior="isolated"):
    return steps.Sequence([steps.Split(Regex(pattern), behavior), BYTES])


@pytest.mark.parametrize(
    "parts",
    [
        {"normalizer": normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])},
        {"pre_tokenizer": steps.Sequence([steps.Digits(), steps.ByteLevel(add_prefix_space=True)])},
        {"pre_tokenizer": steps.Sequence([steps.Punctuation(), BYTES])},
        {"pre_tokenizer": split(r"\s", "removed")},
        {"pre_tokenizer": split(r"\p{L}|'", "contiguous")},
        {"pre_tokenizer": split(r"\p{N}{1,2}+|(?:[a-h]){2}+|[\p{Han}\u3000]+|\p{Cyrillic}")},
        {"post_processor": processors.RobertaProcessing((EOS, 1501), (BOS, 1500))},
    ],
    ids=["nfkc", "prefix", "punctuation", "removed", "contiguous", "oniguruma", "roberta"],
)
def test_steps_of_a_tokenizer_json(parts, tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    for name, step in parts.items():
        setattr(reference, name, step)
    assert ids_of(write_tokenizer_json(tmp_path, reference)) == reference.encode(TEXT).ids


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_metaspace_after_another_step(scheme, tmp_path):
    reference = character_tokenizer("mistral")
    metaspace = steps.Metaspace(prepend_scheme=scheme)
    reference.pre_tokenizer = steps.Sequence([steps.Digits(), metaspace])
    assert ids_of(write_tokenizer_json(tmp_path, reference)) == reference.encode(TEXT).ids


def test_added_tokens_that_are_single_words(tmp_path):
    reference = byte_level_tokenizer("gpt-2")
    reference.add_tokens([AddedToken(word, single_word=True) for word in ("hot", "[INST]")])
    assert ids_of(write_tokenizer_json(tmp_path, reference)) == reference.encode(TEXT).ids


def test_settings_that_change_nothing(tmp_path):
    reference = byte_level_tokenizer("llama-bpe")
    tree = json.loads(reference.to_str(), parse_int=float)
    tree["model"] |= {"byte_fallback": True, "unk_token": "<absent>", "dropout": 0.1, "note": 1}
    tree["added_tokens"][0]["note"] = tree["pre_tokenizer"]["note"] = 1
    settings = {"model_max_length": math.inf, "add_eos_token": 0, "pad_token": "<absent>"}
    files = {"tokenizer.json": tree, "tokenizer_config.json": settings}
    assert ids_of(write_files(tmp_path, files)) == reference.encode(TEXT).ids


def test_tokens_that_only_the_settings_call_special(tmp_path):
    """As in transformers, the absent ones get the next ids, and a BOS of null adds nothing."""
    reference = byte_level_tokenizer("gpt-2")
    settings = {"add_bos_token": True, "bos_token": None, "eos_token": "</s>", "pad_token": "<p>"}
    more = {"additional_special_tokens": ["[INST]", "he"]}
    files = {"tokenizer_config.json": settings, "special_tokens_map.json": more}
    folder = write_files(write_tokenizer_json(tmp_path, reference), files)
    reference.add_special_tokens(["</s>", "<p>", "[INST]", "he"])
    assert ids_of(folder) == reference.encode(TEXT).ids


def test_qwen2_with_add_prefix_space(tmp_path):
    reference, text = byte_level_tokenizer("qwen2"), mixed_text(2000)
    settings = {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True}
    folder = write_vocab_and_merges(tmp_path, reference, {"tokenizer_config.json": settings})
    spaced = steps.ByteLevel(add_prefix_space=True, use_regex=False)
    reference.pre_tokenizer = steps.Sequence([reference.pre_tokenizer[0], spaced])
    assert ids_of(folder, text) == reference.encode(text).ids


def tekken_json(vocab, pattern, specials, size):
    byte_of = {letter: byte for byte, letter in SPELLING.items()}
    tokens = [base64.b64encode(bytes(map(byte_of.get, token))).decode() for token in vocab]
    return {
        "config": {"pattern": pattern, "default_vocab_size": size, "default_num_special_tokens": 9},
        "vocab": [{"rank": i, "token_bytes": token} for i, token in enumerate(tokens)],
        "special_tokens": [{"rank": i, "token_str": text} for i, text in enumerate(specials)],
    }


def test_tekken_json(tmp_path):
    """Any two tokens that spell a third may join, the lowest rank first."""
    tree = json.loads(byte_level_tokenizer("tekken").to_str())
    listed = sorted(tree["model"]["vocab"], key=tree["model"]["vocab"].get)
    specials, kept = ["<unk>", "<s>", "</s>", "[INST]"], listed[:1200]
    vocab = {token: i for i, token in enumerate(specials)}
    vocab |= {token: 9 + rank for rank, token in enumerate(kept)}
    halves = [(token[:i], token[i:]) for token in kept for i in range(1, len(token))]
    tree["model"] |= {"vocab": vocab, "merges": [h for h in halves if set(h) <= vocab.keys()]}
    reference = Tokenizer.from_str(json.dumps(tree | {"added_tokens": [], "post_processor": None}))
    reference.add_special_tokens(specials)
    pattern = tree["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    tekken = tekken_json(listed, pattern, specials, 9 + len(kept))
    assert ids_of(write_files(tmp_path, {"tekken.json": tekken})) == [
        1,
        *reference.encode(TEXT).ids,
    ]
    del tekken["special_tokens"]
    done = hearth("tokenize", write_files(tmp_path, {"tekken.json": tekken}), "-p", "a")
    assert_refused(done, "special_tokens is missing")
