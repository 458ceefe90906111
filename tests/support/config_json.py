"""A tiny model's config.json, as transformers wrote it before version 5 or since."""

from support.delta_net import delta_net_keys
from support.experts import config_keys
from support.forward_pass import FATRELU_THRESHOLD

ACTIVATION_NAMES = {"gelu_tanh": "gelu_new", "drelu": "relu", "clamped_silu": "silu"}


def activation(config):
    return ACTIVATION_NAMES.get(config.activation, config.activation)


def sizes(config):
    return {
        "num_hidden_layers": config.layers,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.context,
    }


def rope(config, v5):
    partial = {} if config.rotary_share == 1 else {"partial_rotary_factor": config.rotary_share}
    plain, scaling = {"rope_theta": config.rope_base, **partial}, dict(config.rope_scaling or {})
    if v5:
        return {"rope_parameters": {"rope_type": "default", **plain, **scaling}}
    if scaling and scaling["rope_type"] != "llama3":  # The others are older than that key.
        scaling["type"] = scaling.pop("rope_type")
    return plain | {"rope_scaling": scaling or None}


def layer_types(config):
    kinds = ["sliding" if config.window_of(layer) else "full" for layer in range(config.layers)]
    return {"layer_types": [f"{kind}_attention" for kind in kinds]}


def llama(config, v5):
    keys = sizes(config) | rope(config, v5)
    if config.heads * config.head_width != config.width or config.family != "phi3":
        keys["head_dim"] = config.head_width
    return keys | {
        "intermediate_size": config.neurons,
        "num_key_value_heads": config.kv_heads,
        "hidden_act": activation(config),
        "rms_norm_eps": config.norm_epsilon,
        "attention_bias": config.attention_bias,
    }


def sparsellama(config, v5):
    return llama(config, v5) | {"hidden_act_param": FATRELU_THRESHOLD}


def granite(config, v5):
    return llama(config, v5) | {
        "embedding_multiplier": config.embedding_scale,
        "residual_multiplier": config.branch_scale,
        "logits_scaling": config.logit_divisor,
        "attention_multiplier": config.query_scalar**-0.5,
    }


def mistral(config, v5):
    return llama(config, v5) | {"sliding_window": config.window}


def qwen(config, v5):
    window = {
        "use_sliding_window": config.window is not None,
        "sliding_window": config.window or 7,  # Real ones name a window that they do not use.
        "max_window_layers": len(config.global_layers),
    }
    return llama(config, v5) | window | (layer_types(config) if v5 else {})


def phi3(config, v5):
    keys, original = mistral(config, v5), "original_max_position_embeddings"
    keys[original] = (config.rope_scaling or {}).get(original, config.context)
    if keys.get("rope_scaling"):
        del keys["rope_scaling"][original]
    return keys | {"pad_token_id": None}


def gemma3(config, v5):
    keys = mistral(config, v5) | {
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": config.query_scalar or config.head_width,
    }
    del keys["hidden_act"]
    if not v5:
        pattern = config.global_layers[0] + 1
        keys["rope_local_base_freq"] = config.local_rope_base
        if config.rope_scaling:
            keys["rope_scaling"] = config.rope_scaling
        return keys | ({} if pattern == 6 else {"sliding_window_pattern": pattern})
    local = {"rope_type": "default", "rope_theta": config.local_rope_base}
    ropes = {"full_attention": keys["rope_parameters"], "sliding_attention": local}
    return keys | layer_types(config) | {"rope_parameters": ropes}


def gemma4(config, _):
    kv_heads, head_width = config.global_heads
    keys = gemma3(config, v5=True) | {
        "global_head_dim": head_width,
        "attention_k_eq_v": config.keys_as_values,
        "final_logit_softcapping": config.logit_cap,
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
    }
    del keys["query_pre_attn_scalar"]
    return keys | ({"num_global_key_value_heads": kv_heads} if config.keys_as_values else {})


def qwen_hybrid(config, v5):
    return llama(config, v5) | delta_net_keys(config)


def gpt_oss(config, v5):
    return mistral(config, v5) | layer_types(config) | {"swiglu_limit": 7.0}


def ministral3(config, _):
    keys = mistral(config, v5=True)
    keys["rope_parameters"]["llama_4_scaling_beta"] = config.query_growth
    return keys


def smollm3(config, v5):
    keys = {"no_rope_layer_interval": config.unrotated_every, "pad_token_id": None}
    return llama(config, v5) | keys


def falcon(config, v5):
    keys = sizes(config) | {
        "layer_norm_epsilon": config.norm_epsilon,
        "new_decoder_architecture": config.two_norms,
        "multi_query": True,
        "parallel_attn": True,
        "alibi": False,
        "bias": False,
    }
    if config.two_norms:
        keys["num_kv_heads"] = config.kv_heads
    if not v5:
        return keys
    # Under multi_query, transformers saves a count of KV heads that it does not use.
    newer = {"num_kv_heads": config.heads, "ffn_hidden_size": config.neurons, "activation": "gelu"}
    return newer | keys | rope(config, v5)


def gpt2(config, _):
    return {
        "n_layer": config.layers,
        "n_embd": config.width,
        "n_inner": config.neurons,
        "n_head": config.heads,
        "n_positions": config.context,
        "activation_function": activation(config),
        "layer_norm_epsilon": config.norm_epsilon,
    }


def opt(config, _):
    return sizes(config) | {
        "ffn_dim": config.neurons,
        "activation_function": activation(config),
        "word_embed_proj_dim": config.embedding_width or config.width,
        "do_layer_norm_before": not config.post_norm,
    }


FAMILIES = {
    "llama": llama,
    "sparsellama": sparsellama,
    "mistral": mistral,
    "bamboo": mistral,
    "granite": granite,
    "qwen2": qwen,
    "qwen3": qwen,
    "granitemoe": granite,
    "mixtral": mistral,
    "qwen2_moe": llama,
    "qwen3_moe": llama,
    "glm4_moe": llama,
    "phi3": phi3,
    "gemma3_text": gemma3,
    "gemma4_text": gemma4,
    "qwen3_next": qwen_hybrid,
    "qwen3_5_text": qwen_hybrid,
    "qwen3_5_moe_text": qwen_hybrid,
    "gpt_oss": gpt_oss,
    "ministral3": ministral3,
    "smollm3": smollm3,
    "falcon": falcon,
    "gpt2": gpt2,
    "opt": opt,
}


def config_json(config, v5=False):
    keys = FAMILIES[config.family](config, v5) | (config_keys(config) if config.experts else {})
    return keys | {
        "model_type": config.family,
        "vocab_size": config.vocabulary,
        "tie_word_embeddings": config.tied,
        "eos_token_id": config.end_token,
    }
