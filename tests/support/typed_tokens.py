"""A tiny model that says a fixed text, whose vocabulary has more tokens of chosen types."""

import json

from gguf import TokenType
from tokenizers import AddedToken, Tokenizer

from support.gguf_file import write_gguf
from support.model_folder import write_folder
from support.scripted_model import CUE_TEMPLATE, table_model
from support.tiny_tokenizer import CONTROL_TOKENS, END_OF_TEXT, TOKENIZER, TOKENS
from support.tokenizer_files import set_keys

CUE = "Q"


class TypedTokens:
    """`types` maps the further tokens to their GGUF types. After CUE come the tokens of `script`,
    none of them twice, and then the end of the text.
    """

    def __init__(self, types, script, template=CUE_TEMPLATE):
        self.types = dict.fromkeys(TOKENS, TokenType.NORMAL)
        self.types |= dict.fromkeys(CONTROL_TOKENS, TokenType.CONTROL) | types
        self.ids = {token: i for i, token in enumerate(self.types)}
        said = [self.ids[token] for token in (CUE, *script)]
        successors = dict(zip(said, [*said[1:], END_OF_TEXT], strict=True))
        self.model, self.template = table_model(successors, len(self.ids)), template

    def gguf(self, path, **keys):
        """`keys` go under tokenizer.ggml."""

        def amend(writer):
            lists = {"tokens": list(self.types), "token_type": list(map(int, self.types.values()))}
            set_keys(writer, lists | keys)
            writer.kv_data[0]["tokenizer.chat_template"].value = self.template

        return write_gguf(path, self.model, amend=amend)

    def folder(self, path, **settings):
        """`settings` go into tokenizer_config.json."""
        tokenizer = Tokenizer.from_str(TOKENIZER.to_str())
        for token, kind in list(self.types.items())[len(TOKENS) :]:
            tokenizer.add_tokens([AddedToken(token, special=kind == TokenType.CONTROL)])
        tokenizer.save(str(write_folder(path, self.model) / "tokenizer.json"))
        settings = {"chat_template": self.template} | settings
        (path / "tokenizer_config.json").write_text(json.dumps(settings))
        return path
