"""Writes a tiny model as GGUF, with the `gguf` package."""

import gguf

from support.model_folder import family_weights
from support.tiny_tokenizer import CHAT_TEMPLATE, CONTROL_TOKENS, MERGES, TOKENS

# GGUF has no key for the activation.
ACTIVATIONS = {"llama": "silu", "gpt2": "gelu_tanh"}


def pair_adjacent_rows(matrix, head_width):
    """GGUF's llama rotates neighbouring rows where Hugging Face rotates a head's two halves."""
    halves = matrix.reshape(-1, 2, head_width // 2, matrix.shape[1])
    return halves.swapaxes(1, 2).reshape(matrix.shape)


def add_config(writer, config):
    assert config.activation == ACTIVATIONS[config.family]
    writer.add_block_count(config.layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.neurons)
    writer.add_head_count(config.heads)
    if config.family == "gpt2":
        writer.add_layer_norm_eps(config.norm_epsilon)
        return
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_width)
    writer.add_value_length(config.head_width)
    writer.add_rope_freq_base(config.rope_base)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)


def add_tokenizer(writer, end_token):
    kind = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([kind.CONTROL if t in CONTROL_TOKENS else kind.NORMAL for t in TOKENS])
    writer.add_token_merges([" ".join(pair) for pair in MERGES])
    writer.add_eos_token_id(end_token)
    writer.add_chat_template(CHAT_TEMPLATE)


def finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_gguf(path, model, weight_type="F32", *, types=None, architecture=None, amend=None):
    """`types` gives some matrices, by GGUF name, another type. `amend` gets the writer last."""
    config = model.config
    writer = gguf.GGUFWriter(path, architecture or config.family)
    add_config(writer, config)
    add_tokenizer(writer, config.end_token)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.family.upper()], config.layers)
    for source_name, source in family_weights(model).items():
        name = names.get_name(source_name, try_suffixes=[".weight", ".bias"])
        rotated = name.endswith(("attn_q.weight", "attn_k.weight"))
        values = pair_adjacent_rows(source, config.head_width) if rotated else source
        type_name = (types or {}).get(name, weight_type) if values.ndim == 2 else "F32"
        kind = gguf.GGMLQuantizationType[type_name]
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    if amend:
        amend(writer)
    return finish(writer, path)
