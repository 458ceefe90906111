"""Writes a tiny model as GGUF, with the `gguf` package."""

import gguf
import numpy as np

from support.delta_net import add_delta_net_keys, take_gguf_tensors
from support.experts import add_gguf_keys, gguf_name, is_router, stacked
from support.family_weights import family_weights
from support.rope import rotation
from support.tiny_tokenizer import CHAT_TEMPLATE, CONTROL_TOKENS, MERGES, TOKENS

# GGUF has no key for the activation. Other architectures have SiLU.
ACTIVATIONS = {
    "gpt2": "gelu_tanh",
    "gemma3": "gelu_tanh",
    "gemma4": "gelu_tanh",
    "falcon": "gelu",
    "gpt-oss": "clamped_silu",
}
PAIR_NEIGHBOURS = ("llama", "granite", "granitemoe", "mistral3", "smollm3")
OTHER_NAMES = {"mixtral": "llama", "gptoss": "gpt-oss", "ministral3": "mistral3"}


def pair_adjacent_rows(values, head_width):
    """GGUF's llama rotates neighbouring rows where Hugging Face rotates a head's two halves."""
    halves = values.reshape(-1, 2, head_width // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def architecture_of(config):
    name = config.family.removesuffix("_text").replace("_", "")
    return OTHER_NAMES.get(name, name)


def add_sizes(writer, config):
    writer.add_block_count(config.layers)
    writer.add_embedding_length(config.width)
    one_size = config.family in ("mixtral", "granitemoe", "gpt_oss")
    writer.add_feed_forward_length(config.experts.neurons if one_size else config.neurons)
    writer.add_head_count(config.heads)
    if not config.learned_positions:
        writer.add_head_count_kv(config.kv_heads)
    if config.llama_like:
        writer.add_layer_norm_rms_eps(config.norm_epsilon)
        writer.add_rope_freq_base(config.rope_base)
    elif config.family != "opt":
        writer.add_layer_norm_eps(config.norm_epsilon)
    if (
        architecture_of(config) in (*PAIR_NEIGHBOURS, "bamboo", "phi3", "glm4moe")
        or config.delta_net
    ):
        writer.add_rope_dimension_count(config.rotary_width)


def add_rope_scaling(writer, config):
    scaling = config.rope_scaling
    kind, original = scaling["rope_type"], scaling.get("original_max_position_embeddings")
    frequencies, gain = rotation(config, 1)
    if kind == "llama3":
        unscaled = config.rope_base ** -np.linspace(0, 1, len(frequencies), endpoint=False)
        writer.add_tensor("rope_freqs.weight", np.float32(unscaled / frequencies))
    elif kind == "proportional":
        turning = rotation(config.of_layer(config.layers - 1), 1)[0] > 0
        writer.add_tensor("rope_freqs.weight", np.float32(np.where(turning, 1, 1e30)))
    elif kind == "longrope":
        writer.add_rope_scaling_orig_ctx_len(original)
        writer.add_rope_scaling_attn_factors(float(gain))
        for span in ("long", "short"):
            writer.add_tensor(f"rope_factors_{span}.weight", np.float32(scaling[f"{span}_factor"]))
    else:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
        if original:
            writer.add_rope_scaling_orig_ctx_len(original)


def add_gemma4_keys(writer, config):
    layers = [config.of_layer(layer) for layer in range(config.layers)]
    writer.add_sliding_window_pattern([bool(config.window_of(i)) for i in range(config.layers)])
    if config.keys_as_values:
        writer.add_head_count_kv([layer.kv_heads for layer in layers])
    for suffix, layer in {"": layers[-1], "_swa": config}.items():
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            writer.add_uint32(f"gemma4.{key}{suffix}", layer.head_width)
    writer.add_final_logit_softcapping(config.logit_cap)


def add_config(writer, config):
    assert config.activation == ACTIVATIONS.get(architecture_of(config), "silu")
    add_sizes(writer, config)
    writer.add_context_length(config.context)
    if config.experts:
        add_gguf_keys(writer, config)
    if config.delta_net:
        add_delta_net_keys(writer, config)
    if config.family == "gemma4_text":
        add_gemma4_keys(writer, config)
    if config.query_growth:
        writer.add_attn_temperature_scale(config.query_growth)
        writer.add_rope_scaling_yarn_log_mul(config.rope_scaling["mscale_all_dim"])
    if architecture_of(config).startswith(("llama", "qwen3", "gemma3", "glm", "gpt-", "mistral")):
        writer.add_key_length(config.head_width)
        writer.add_value_length(config.head_width)
    if config.family.startswith("granite"):
        writer.add_embedding_scale(config.embedding_scale)
        writer.add_residual_scale(config.branch_scale)
        writer.add_logit_scale(config.logit_divisor)
        writer.add_attention_scale(config.query_scalar**-0.5)
    if config.rope_scaling:
        add_rope_scaling(writer, config)
    if config.family in ("phi3", "gpt_oss") or config.is_gemma:
        writer.add_sliding_window(config.window or 0)
    if config.local_rope_base:
        writer.add_rope_freq_base_swa(config.local_rope_base)


def add_tokenizer(writer, end_token, pre="gpt-2"):
    kind = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    if pre:
        writer.add_tokenizer_pre(pre)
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


def gguf_tensors(model):
    """Under GGUF's names, with the rows in its order."""
    config = model.config
    by_name = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(by_name[architecture_of(config)], config.layers)
    weights = family_weights(model)
    tensors = take_gguf_tensors(weights, config)
    for source, values in (
        stacked(weights, config.experts.fused) if config.experts else weights
    ).items():
        name = gguf_name(source, config) or names.get_name(source, [".weight", ".bias"])
        paired = architecture_of(config) in PAIR_NEIGHBOURS and name.split(".")[-2] in (
            "attn_q",
            "attn_k",
        )
        tensors[name] = pair_adjacent_rows(values, config.head_width) if paired else values
    return tensors


def add_tensor(writer, name, values, type_name):
    """Only large matrices get the type. A matrix of bytes already holds blocks of that type."""
    is_small = values.ndim == 1 or is_router(name) or name.endswith(("bias", "conv1d.weight"))
    kind = gguf.GGMLQuantizationType["F32" if is_small else type_name]
    blocks = values if values.dtype == np.uint8 else gguf.quantize(values, kind)
    writer.add_tensor(name, blocks, raw_dtype=kind)


def write_gguf(path, model, weight_type="F32", *, types=None, architecture=None, amend=None, **how):
    """`types` gives some matrices, by GGUF name, another type. `amend` gets the writer last.

    `how` holds the writer's options for splitting, and then the result is the first part.
    """
    config = model.config
    writer = gguf.GGUFWriter(path, architecture or architecture_of(config), **how)
    add_config(writer, config)
    add_tokenizer(writer, config.end_token)
    for name, values in gguf_tensors(model).items():
        add_tensor(writer, name, values, (types or {}).get(name, weight_type))
    if amend:
        amend(writer)
    return finish(writer, writer.format_shard_names(path)[0])
