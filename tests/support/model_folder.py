"""Writes a tiny model as a Hugging Face folder."""

import json

import gguf
import numpy as np
import safetensors.numpy

from support.tiny_tokenizer import CHAT_TEMPLATE, TOKENIZER

# safetensors' numpy interface has no bfloat16, so those travel as integers and are relabelled.
NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
ACTIVATION_NAMES = {"silu": "silu", "relu": "relu", "gelu_tanh": "gelu_new"}
ROOTS = {"llama": "model.", "gpt2": "transformer.", "opt": "model."}
# What each family has in place of parts of llama's tensor names.
RENAMINGS = {
    "llama": {},
    "gpt2": {
        "model.embed_tokens": "model.wte",
        "model.embed_positions": "model.wpe",
        "model.norm": "model.ln_f",
        "model.layers": "model.h",
        "input_layernorm": "ln_1",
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
}


def family_weights(model, root=None):
    """Under the family's own names. Matrices still have a row for each output."""
    config, weights = model.config, dict(model.weights)
    if config.family == "opt":  # Its table starts with two rows that are never used.
        table = "model.embed_positions.weight"
        weights[table] = np.pad(weights[table], ((2, 0), (0, 0)), constant_values=7)
    if config.family == "gpt2":
        for name in [name for name in weights if "q_proj" in name]:
            parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
            weights[name.replace("self_attn.q_proj", "attn.c_attn")] = np.concatenate(parts)
    root = ROOTS[config.family] if root is None else root
    for old, new in [*RENAMINGS[config.family].items(), ("model.", root)]:
        weights = {name.replace(old, new): values for name, values in weights.items()}
    return weights


def as_conv1d(weights, context, masks):
    """GPT-2 stores its layers' matrices transposed, and older files hold attention masks too."""
    stored = {name: x.T.copy() if ".c_" in name else x for name, x in weights.items()}
    for name in [name for name in weights if masks and name.endswith("c_attn.bias")]:
        stored[name.replace("c_attn.", "")] = np.tri(context, dtype=np.float32)[None, None]
        stored[name.replace("c_attn.", "masked_")] = np.array(-1e4, np.float32)
    return stored


def write_safetensors(path, weights, weight_type):
    def convert(values):
        if values.ndim != 2:
            return values
        kind = gguf.GGMLQuantizationType[weight_type]
        return gguf.quantize(values, kind).view(NUMPY_TYPES[weight_type])

    tensors = {name: convert(values) for name, values in weights.items()}
    data = safetensors.numpy.save(tensors, metadata={"format": "pt"})
    header_end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:header_end].replace(b'"U16"', b'"BF16"')
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[header_end:])


def write_shards(folder, weights, weight_type, shards):
    weight_map = {}
    for shard in range(shards):
        file_name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(weights)[shard::shards]  # Even one FFN's matrices are in different files.
        write_safetensors(folder / file_name, {name: weights[name] for name in names}, weight_type)
        weight_map |= dict.fromkeys(names, file_name)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def config_json(config):
    activation = ACTIVATION_NAMES[config.activation]
    sizes = {
        "num_hidden_layers": config.layers,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.context,
    }
    by_family = {
        "llama": {
            **sizes,
            "intermediate_size": config.neurons,
            "num_key_value_heads": config.kv_heads,
            "head_dim": config.head_width,
            "hidden_act": activation,
            "rope_theta": config.rope_base,
            "rms_norm_eps": config.norm_epsilon,
        },
        "gpt2": {
            "n_layer": config.layers,
            "n_embd": config.width,
            "n_inner": config.neurons,
            "n_head": config.heads,
            "n_positions": config.context,
            "activation_function": activation,
            "layer_norm_epsilon": config.norm_epsilon,
        },
        "opt": {**sizes, "ffn_dim": config.neurons, "activation_function": activation},
    }
    return by_family[config.family] | {
        "model_type": config.family,
        "vocab_size": config.vocabulary,
        "tie_word_embeddings": config.tied,
        "eos_token_id": config.end_token,
    }


def write_folder(folder, model, weight_type="F32", *, shards=1, root=None, masks=False, **keys):
    """`root` replaces the usual start of the tensors' names. `keys` go into config.json."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config_json(model.config) | keys))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    TOKENIZER.save(str(folder / "tokenizer.json"))
    weights = family_weights(model, root)
    if model.config.family == "gpt2":
        weights = as_conv1d(weights, model.config.context, masks)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", weights, weight_type)
    else:
        write_shards(folder, weights, weight_type, shards)
    return folder
