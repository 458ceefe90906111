"""convert_tiny.py LLAMA_CPP_SOURCE FOLDER...: has llama.cpp's converter write each FOLDER.gguf.

After `--`, the arguments are the converter's own, and it keeps an MTP head.

A process of its own, since the converter needs the version of `gguf` that lies beside it.
"""

import importlib
import sys


def main(source, *folders):
    sys.path[:0] = [source, f"{source}/gguf-py"]
    converter = importlib.import_module("convert_hf_to_gguf")
    # It knows a pre-tokenizer by a hash of the ids of a text, which fits no made-up vocabulary.
    text_model = importlib.import_module("conversion.base").TextModel
    text_model.get_vocab_base_pre = lambda *_: "gpt-2"
    text_model._set_vocab_glm = text_model._set_vocab_gpt2  # Nor has that GLM's special tokens.
    importlib.import_module("conversion.gemma").Gemma4Model.set_vocab = text_model._set_vocab_gpt2
    if folders[0] == "--":
        sys.argv[1:] = [*folders[1:], "--outtype", "f32"]
        converter.main()
        return
    importlib.import_module("conversion.qwen")._QwenMtpMixin.no_mtp = True
    for folder in folders:
        sys.argv[1:] = [folder, "--outtype", "f32", "--outfile", f"{folder}.gguf"]
        converter.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
