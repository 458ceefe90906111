"""A byte-level BPE with a few merges and ChatML's tokens, as a GGUF and a folder hold it."""

VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
MERGES = ["t h", "th e", "i n", "e r", "a n", "o n", "Ġ a", "Ġ the"]
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ORDINARY = [*map(chr, [*VISIBLE, *range(256, 324)]), *(pair.replace(" ", "") for pair in MERGES)]
TOKENS = ORDINARY + CONTROL
END = TOKENS.index("<|im_end|>")
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>{{ speaker or 'assistant' }}:"
)

GGUF_KEYS = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [1] * len(ORDINARY) + [3] * len(CONTROL),
    "tokenizer.ggml.merges": MERGES,
    "tokenizer.ggml.eos_token_id": END,
    "tokenizer.chat_template": TEMPLATE,
}

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
UNTRIMMED = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
FOLDER_FILES = {
    "tokenizer_config.json": {"chat_template": TEMPLATE},
    "tokenizer.json": {
        "version": "1.0",
        "added_tokens": [
            {"id": TOKENS.index(text), "content": text, "special": True, **UNTRIMMED}
            for text in CONTROL
        ],
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(TOKENS)}, "merges": MERGES},
    },
}
