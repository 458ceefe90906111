"""A tiny model's tensors under its own family's names."""

import numpy as np

# What each family has in place of parts of llama's tensor names, applied in order.
RENAMINGS = {
    "gpt2": {
        "model.embed_tokens": "model.wte",
        "model.embed_positions": "model.wpe",
        "model.norm": "model.ln_f",
        "model.layers": "model.h",
        "input_layernorm": "ln_1",
        "self_attn.qkv_proj": "attn.c_attn",
        "self_attn.o_proj": "attn.c_proj",
        "post_attention_layernorm": "ln_2",
        "up_proj": "c_fc",
        "down_proj": "c_proj",
    },
    "opt": {
        "model.norm": "model.final_layer_norm",
        "model.": "model.decoder.",
        "input_layernorm": "self_attn_layer_norm",
        "o_proj": "out_proj",
        "post_attention_layernorm": "final_layer_norm",
        "mlp.up_proj": "fc1",
        "mlp.down_proj": "fc2",
    },
    "falcon": {
        "model.embed_tokens": "model.word_embeddings",
        "model.norm": "model.ln_f",
        "model.layers": "model.h",
        "self_attn.qkv_proj": "self_attention.query_key_value",
        "self_attn.o_proj": "self_attention.dense",
        "up_proj": "dense_h_to_4h",
        "down_proj": "dense_4h_to_h",
    },
    "gemma3_text": {
        "post_attention_layernorm": "pre_feedforward_layernorm",
        "attention_output_norm": "post_attention_layernorm",
        "ffn_output_norm": "post_feedforward_layernorm",
    },
}
RENAMINGS["gemma4_text"] = RENAMINGS["gemma3_text"]
TWO_NORMS = {"input_layernorm": "ln_attn", "post_attention_layernorm": "ln_mlp"}


def fuse(weights, parts, fused):
    for name in [name for name in weights if f".{parts[0]}_proj" in name]:
        rows = [weights.pop(name.replace(f"{parts[0]}_proj", f"{part}_proj")) for part in parts]
        weights[name.replace(f"{parts[0]}_proj", f"{fused}_proj")] = np.concatenate(rows)


def with_unused_positions(table):
    """OPT's table starts with two rows that are never used."""
    return np.pad(table, ((2, 0), (0, 0)), constant_values=7)


def family_weights(model, root=None):
    """Matrices still have a row for each output, and fused ones have their parts in turn."""
    config, weights = model.config, dict(model.weights)
    if config.family == "opt":
        table = "model.embed_positions.weight"
        weights[table] = with_unused_positions(weights[table])
    if config.family in ("gpt2", "falcon", "phi3"):
        fuse(weights, "qkv", "qkv")
    if config.family == "phi3":
        fuse(weights, ["gate", "up"], "gate_up")
    if root is None:
        root = "transformer." if config.family in ("gpt2", "falcon") else "model."
    renamings = RENAMINGS.get(config.family, {}) | (TWO_NORMS if config.two_norms else {})
    for old, new in [*renamings.items(), ("model.", root)]:
        weights = {name.replace(old, new): values for name, values in weights.items()}
    return weights
