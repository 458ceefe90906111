"""A tiny model that says what a test tells it to, in exact pieces.

It is a table from each token to the next. The last character of the prompt, the cue, chooses a
script, and the end token follows the script. After any other token come full stops without end.
"""

import gguf
import numpy as np

from support.gguf_file import write_gguf
from support.tiny_model import Config, random_model
from support.tiny_tokenizer import CONTROL_TOKENS, END_OF_TEXT, TOKENS, encode

# The last message ends the prompt, so its last character is the cue.
CUE_TEMPLATE = "{% for message in messages %}{{ '<|im_start|>' + message.content }}{% endfor %}"
CERTAINTY = 50  # The scripted token's logit. The others' are 0, so sampling says the same.

PRINTABLE = [byte for byte in range(33, 256) if not 127 <= byte <= 160 and byte != 173]
UNPRINTABLE = [byte for byte in range(256) if byte not in PRINTABLE]
SPELLING = {byte: chr(byte) for byte in PRINTABLE}
SPELLING |= {byte: chr(256 + index) for index, byte in enumerate(UNPRINTABLE)}


def spell(piece):
    """Text or bytes, as a byte-level vocabulary writes them."""
    return "".join(SPELLING[byte] for byte in (piece.encode() if isinstance(piece, str) else piece))


class Control(str):
    """A piece that becomes a control token."""


def write_with_pieces(path, model, pieces, template=CUE_TEMPLATE):
    """Puts `pieces` after the tiny vocabulary. No merge leads to them."""
    tokens = TOKENS + [piece if isinstance(piece, Control) else spell(piece) for piece in pieces]
    controls = {*CONTROL_TOKENS, *(piece for piece in pieces if isinstance(piece, Control))}
    kinds = [gguf.TokenType["CONTROL" if text in controls else "NORMAL"] for text in tokens]

    def amend(writer):
        for key in ("ggml.tokens", "ggml.token_type", "chat_template"):
            del writer.kv_data[0][f"tokenizer.{key}"]
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        writer.add_chat_template(template)

    return write_gguf(path, model, amend=amend)


def table_model(successors, vocabulary):
    """Each token of the table has a dimension to itself, and the layer adds nothing."""
    width = 32 * (1 + len(successors) // 32)
    config = Config(layers=1, width=width, neurons=64, heads=1, kv_heads=1, head_width=32)
    embedding, head = np.zeros((2, vocabulary, width), np.float32)
    dimensions = np.zeros(vocabulary, int)
    dimensions[list(successors)] = range(1, len(successors) + 1)
    embedding[range(vocabulary), dimensions] = width**0.5
    head[[*encode("."), *successors.values()], range(len(successors) + 1)] = CERTAINTY
    model = random_model(config).with_config(vocabulary=vocabulary)
    silent = {n: 0 * x for n, x in model.weights.items() if "o_proj" in n or "down_proj" in n}
    table = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    return model.with_weights(silent | table | {"model.norm.weight": np.ones(width, np.float32)})


class ScriptedModel:
    """`scripts` maps cues, such as capitals and digits, to lists of pieces in text or bytes.

    Each piece becomes a token of its own, even if another has the same text, and `tokens` has them
    by cue. In a prompt it takes the place of a tiny token with that text, so no piece may be a cue.
    """

    def __init__(self, path, scripts, template=CUE_TEMPLATE):
        pieces, successors, self.tokens = [], {}, {}
        for cue, script in scripts.items():
            (start,) = encode(cue)
            first = len(TOKENS) + len(pieces)
            self.tokens[cue] = own = list(range(first, first + len(script)))
            successors |= zip([start, *own], [*own, END_OF_TEXT], strict=True)
            pieces += script
        assert not set(map(spell, scripts)) & set(map(spell, pieces))
        model = table_model(successors, len(TOKENS) + len(pieces))
        self.path = write_with_pieces(path, model, pieces, template)
