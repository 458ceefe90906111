"""Small vocabularies with the rules of real models, made by `tokenizers` and `sentencepiece`."""

import functools
import io
import json
import random

import gguf
import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as steps

from support.gguf_file import finish

FRAGMENTS = [
    *"the The THE hot a I 's 'S 're 'LL n't 1 23 4567 ² ٣ . , !? / $ ` ~ _ -> … € 🦙".split(),  # noqa: SIM905
    *["é", "e\u0301", "\u0301", "Éte", "ǅ", "ʰ", "Привет", "мир", "日本", "서", "नमस्ते"],
    *[" ", " ", " ", " ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", "\u00a0", "\u3000"],
]
BOS, EOS = "<|first|>", "<|last|>"

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _plain_words(digits, symbols=r" ?[^\s\p{L}\p{N}]+[\r\n]*"):
    return Regex(rf"{_ENDINGS}|{_LEAD}\p{{L}}+|{digits}|{symbols}|{_SPACES}")


def _cased_words(ending, digits):
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return Regex(rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}")


def _isolating(*patterns):
    return [steps.Split(Regex(pattern), "isolated") for pattern in patterns]


_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"
_GPT2 = steps.ByteLevel(add_prefix_space=False)
_BYTES = steps.ByteLevel(add_prefix_space=False, use_regex=False)
# The steps of each model's tokenizer.json, under its name in GGUF.
PRE_TOKENIZERS = {
    "gpt-2": [_GPT2],
    "smollm": [steps.Digits(individual_digits=True), _GPT2],
    "llama-bpe": [steps.Split(_plain_words(r"\p{N}{1,3}"), "isolated"), _BYTES],
    "qwen2": [steps.Split(_plain_words(r"\p{N}"), "isolated"), _BYTES],
    "falcon": [
        steps.Punctuation("contiguous"),
        _GPT2,
        steps.Digits(),
        steps.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
    ],
    "tekken": [steps.Split(_cased_words("", r"\p{N}"), "isolated"), _BYTES],
    "dbrx": [steps.Split(_plain_words(r"\p{N}{1,3}"), "removed", invert=True), _BYTES],
    "gpt-4o": [
        steps.Split(_cased_words(f"{_ENDINGS}?", r"\p{N}{1,3}"), "removed", invert=True),
        _BYTES,
    ],
    "tekken-num3": [steps.Split(_cased_words("", _THOUSANDS), "isolated"), _BYTES],
    "seed-coder": [
        steps.Split(_plain_words(r"\p{N}", r" ?[^\s\p{L}\p{N}\r\n]+"), "isolated"),
        _BYTES,
    ],
    "viking": [*_isolating(r" ?[^(\s|[.,!?…。，、।۔،])]+"), steps.Digits(True), _BYTES],  # noqa: RUF001
    "deepseek-coder": [
        *_isolating("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK),
        steps.Digits(individual_digits=True),
        _BYTES,
    ],
    # Its real class of letters is a long list, which agrees with these categories on FRAGMENTS.
    "deepseek-llm": [
        *_isolating("[\r\n]", r"\s?[\p{Lu}\p{Ll}\p{Lt}]+", r"\s?[!-/:-~\u2018-\u201f\u3000-。]+"),
        *_isolating(r"\s+$", _CJK, r"\p{N}+"),
        _BYTES,
    ],
}
# These have the steps of another name.
ALIASES = {"deepseek-r1-qwen": "qwen2", "falcon3": "llama-bpe", "smaug-bpe": "dbrx"}
PRE_TOKENIZERS |= {alias: PRE_TOKENIZERS[name] for alias, name in ALIASES.items()}


def mixed_text(fragments, seed=0, extra=()):
    return "".join(random.Random(seed).choices([*FRAGMENTS, *extra], k=fragments))


def _training_lines():
    return (mixed_text(12, seed) for seed in range(1000, 1600))


def _start_with(bos, tokenizer):
    ids = [(bos, tokenizer.token_to_id(bos))]
    return processors.TemplateProcessing(single=f"{bos} $A", special_tokens=ids)


@functools.cache
def _trained_bytes(size, by_falcon):
    """Its merges reach across words, so a wrong cut shows. Some tokens have no merge."""
    tokenizer = Tokenizer(models.BPE())
    # Falcon's rules in GGUF are simpler, and the same only for merges that keep to the real ones.
    tokenizer.pre_tokenizer = steps.Sequence([_BYTES, steps.Digits()]) if by_falcon else _BYTES
    alphabet = steps.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_training_lines(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for i, pair in enumerate(model["merges"]) if i % 12 != 11]


def byte_level_tokenizer(name, size=1500):
    like_llama3 = name in ("llama-bpe", "falcon3", "tekken", "tekken-num3")
    vocab, merges = _trained_bytes(size, name == "falcon")
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=like_llama3))
    if "qwen" in name:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = steps.Sequence(PRE_TOKENIZERS[name])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([BOS, EOS])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if like_llama3:
        both = [processors.ByteLevel(), _start_with(BOS, tokenizer)]
        tokenizer.post_processor = processors.Sequence(both)
    return tokenizer


def sentencepiece_model(size=600, **options):
    """The bytes of a tokenizer.model, by default with the options of Llama 2's."""
    model = io.BytesIO()
    defaults = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "character_coverage": 0.98,
        "hard_vocab_limit": False,
        "num_threads": 1,
        "minloglevel": 2,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=_training_lines(),
        model_writer=model,
        vocab_size=size,
        **defaults | options,
    )
    return model.getvalue()


def character_tokenizer(family, size=600):
    """A SentencePiece vocabulary as the tokenizer.json of mistral, phi3 or gemma3 holds it."""
    source = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(size))
    vocab = {source.id_to_piece(i): i for i in range(len(source))}
    splits = [(piece[:i], piece[i:]) for piece in vocab for i in range(1, len(piece))]
    merges = [pair for pair in splits if pair[0] in vocab and pair[1] in vocab]
    model = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    marks = normalizers.Replace(" ", "▁")
    if family == "gemma3":
        tokenizer.normalizer = marks
        tokenizer.pre_tokenizer = steps.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ("\n", "\n\n", "▁▁")])
    elif family == "phi3":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), marks])
        tokenizer.add_special_tokens([AddedToken("<|end|>", rstrip=True, normalized=False)])
    else:
        tokenizer.pre_tokenizer = steps.Metaspace(prepend_scheme="first", split=False)
    strip = [] if family == "gemma3" else [decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(undo + strip)
    tokenizer.post_processor = _start_with("<s>", tokenizer)
    return tokenizer


def write_files(folder, files):
    """Each of `files` is bytes, or a value to write as JSON."""
    folder.mkdir(exist_ok=True)
    for name, value in files.items():
        (folder / name).write_bytes(
            value if isinstance(value, bytes) else json.dumps(value).encode()
        )
    return folder


def write_tokenizer_json(folder, tokenizer):
    return write_files(folder, {"tokenizer.json": tokenizer.to_str().encode()})


def write_vocab_and_merges(folder, tokenizer, files):
    tokenizer.model.save(str(write_files(folder, files)))
    return folder


def merges_of(tokenizer):
    return [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


def set_keys(writer, keys):
    """Replaces keys under tokenizer.ggml. None removes one."""
    for name, value in keys.items():
        key = f"tokenizer.ggml.{name}"
        writer.kv_data[0].pop(key, None)
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def write_vocabulary_gguf(path, tokenizer, name, keys=None):
    """`name` is a pre-tokenizer's, or for a SentencePiece vocabulary the architecture."""
    kind = gguf.TokenType
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = [kind.BYTE if token.startswith("<0x") else kind.NORMAL for token in tokens]
    for i, added in tokenizer.get_added_tokens_decoder().items():
        types[i] = kind.CONTROL if added.special else kind.USER_DEFINED
        tokens[i] = added.content.replace("▁", " ")
    writer = gguf.GGUFWriter(path, "llama" if name in PRE_TOKENIZERS else name)
    if name in PRE_TOKENIZERS:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_merges(merges_of(tokenizer))
        writer.add_bos_token_id(tokenizer.token_to_id(BOS))
        writer.add_eos_token_id(tokenizer.token_to_id(EOS))
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(i) for i in range(len(tokens))])
        writer.add_add_space_prefix(name != "gemma3")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    set_keys(writer, keys or {})
    return finish(writer, path)
