"""A tiny Hugging Face folder of each family, and of each feature that enters the fingerprint."""

import json
from dataclasses import dataclass, field

from compat import formats, tokenizer, weights

LAYERS, WIDTH, NEURONS, HEADS, KV_HEADS, CONTEXT = 2, 64, 256, 4, 2, 256
KV_WIDTH, TABLE = KV_HEADS * WIDTH // HEADS, (len(tokenizer.TOKENS), WIDTH)
NORM, SQUARE, UP, DOWN = (WIDTH,), (WIDTH, WIDTH), (NEURONS, WIDTH), (WIDTH, NEURONS)
SIZES = {
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "max_position_embeddings": CONTEXT,
}


@dataclass(frozen=True)
class Folder:
    config: dict
    shapes: dict  # {} in a name stands for each layer's number.
    type: str = "F32"
    given: dict = field(default_factory=dict)  # Tensors in place of those that would be drawn.

    def write(self, folder):
        shapes = {name.format(i): s for name, s in self.shapes.items() for i in range(LAYERS)}
        tensors = {name: weights.draw(name, shape, self.type) for name, shape in shapes.items()}
        config = {"vocab_size": TABLE[0], "eos_token_id": tokenizer.END} | self.config
        path = folder / "model"
        path.mkdir()
        (path / "model.safetensors").write_bytes(formats.safetensors(tensors | self.given))
        for name, content in {"config.json": config, **tokenizer.FOLDER_FILES}.items():
            (path / name).write_text(json.dumps(content))
        return path


def named(prefix, parts, biased=(), bias_axis=0):
    shapes = {f"{prefix}{part}.weight": shape for part, shape in parts.items()}
    return shapes | {f"{prefix}{part}.bias": (parts[part][bias_axis],) for part in biased}


def llama(family, kind="F32", **keys):
    layer = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), NORM)
    layer |= {"self_attn.o_proj": SQUARE, "mlp.down_proj": DOWN}
    qkv = {f"self_attn.{x}_proj": (WIDTH if x == "q" else KV_WIDTH, WIDTH) for x in "qkv"}
    if family == "phi3":
        layer["self_attn.qkv_proj"] = (WIDTH + 2 * KV_WIDTH, WIDTH)
        layer["mlp.gate_up_proj"] = (2 * NEURONS, WIDTH)
    else:
        layer |= qkv | {"mlp.gate_proj": UP, "mlp.up_proj": UP}
    if family in ("qwen3", "gemma3_text"):
        layer["self_attn.q_norm"] = layer["self_attn.k_norm"] = (WIDTH // HEADS,)
    if family == "gemma3_text":
        layer["pre_feedforward_layernorm"] = layer["post_feedforward_layernorm"] = NORM
    biased = [*qkv, "self_attn.o_proj"] if keys.get("attention_bias") else []
    shapes = named("model.layers.{}.", layer, qkv if family == "qwen2" else biased)
    shapes |= named("model.", {"embed_tokens": TABLE, "norm": NORM})
    config = SIZES | {
        "model_type": family,
        "intermediate_size": NEURONS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": WIDTH // HEADS,
        "tie_word_embeddings": False,
        **keys,
    }
    head = {} if config["tie_word_embeddings"] else {"lm_head.weight": TABLE}
    return Folder(config, shapes | head, kind)


def with_vision(text):
    shapes = {f"language_model.{name}": shape for name, shape in text.shapes.items()}
    config = {"model_type": "gemma3", "text_config": text.config | {"vocab_size": TABLE[0]}}
    return Folder(config, shapes | {"vision_tower.vision_model.post_layernorm.weight": NORM})


def falcon(*norms, kv_heads, **keys):
    layer = dict.fromkeys(norms, NORM) | {
        "self_attention.query_key_value": (WIDTH + 2 * kv_heads * WIDTH // HEADS, WIDTH),
        "self_attention.dense": SQUARE,
        "mlp.dense_h_to_4h": UP,
        "mlp.dense_4h_to_h": DOWN,
    }
    outer = named("transformer.", {"word_embeddings": TABLE, "ln_f": NORM}, ["ln_f"])
    config = SIZES | {"model_type": "falcon", "num_kv_heads": kv_heads, **keys}
    return Folder(config, outer | named("transformer.h.{}.", layer, norms))


def gpt2():
    layer = {"ln_1": NORM, "ln_2": NORM, "attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": SQUARE}
    layer |= {"mlp.c_fc": UP[::-1], "mlp.c_proj": DOWN[::-1]}
    outer = named("", {"wte": TABLE, "wpe": (CONTEXT, WIDTH), "ln_f": NORM}, ["ln_f"])
    sizes = {"n_layer": LAYERS, "n_embd": WIDTH, "n_head": HEADS, "n_positions": CONTEXT}
    return Folder({"model_type": "gpt2", **sizes}, outer | named("h.{}.", layer, layer, -1))


def opt(narrow=None):
    """With a narrow embedding it also normalizes after each sum, as OPT-350m does."""
    layer = {"self_attn_layer_norm": NORM, "final_layer_norm": NORM, "fc1": UP, "fc2": DOWN}
    layer |= {f"self_attn.{part}_proj": SQUARE for part in ("q", "k", "v", "out")}
    outer = {"embed_tokens": (TABLE[0], narrow or WIDTH), "embed_positions": (CONTEXT + 2, WIDTH)}
    config = SIZES | {"model_type": "opt", "ffn_dim": NEURONS}
    if narrow:
        config |= {"word_embed_proj_dim": narrow, "do_layer_norm_before": False}
        outer |= {"project_in": (WIDTH, narrow), "project_out": (narrow, WIDTH)}
    else:
        outer["final_layer_norm"] = NORM
    shapes = named("model.decoder.", outer, [] if narrow else ["final_layer_norm"])
    return Folder(config, shapes | named("model.decoder.layers.{}.", layer, layer))


ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"type": "longrope", "short_factor": [1.5] * 6, "long_factor": [4.0] * 6}
WINDOW = {"sliding_window": 8}
GEMMA = llama(
    "gemma3_text",
    **WINDOW,
    sliding_window_pattern=2,
    query_pre_attn_scalar=24,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
    tie_word_embeddings=True,
)
FOLDERS = {
    "llama": llama("llama", "BF16", rope_theta=5e5, rope_scaling=LLAMA3 | ORIGINAL),
    "llama, biases": llama("llama", "F16", attention_bias=True, rms_norm_eps=1e-5),
    "mistral": llama("mistral", **WINDOW),
    "ministral": llama("ministral", **WINDOW, layer_types=["full_attention", "sliding_attention"]),
    "sparsellama": llama("sparsellama", hidden_act="fatrelu", hidden_act_param=0.01),
    "bamboo": llama("bamboo", hidden_act="relu"),
    "qwen2": llama("qwen2", tie_word_embeddings=True),
    "qwen3": llama("qwen3", rope_parameters={"rope_type": "yarn", "factor": 4.0, **ORIGINAL}),
    "phi3": llama("phi3", partial_rotary_factor=0.75, rope_scaling=LONGROPE, **ORIGINAL),
    "gemma3_text": GEMMA,
    "gemma3": with_vision(GEMMA),
    "falcon": falcon("input_layernorm", kv_heads=1),
    "falcon, two norms": falcon("ln_attn", "ln_mlp", kv_heads=2, new_decoder_architecture=True),
    "gpt2": gpt2(),
    "opt": opt(),
    "opt, narrow": opt(32),
}

# A predictor suits its first layer, where a few directions decide what fires, but not its second.
GATE = "model.layers.0.mlp.gate_proj.weight"
RELU = llama("llama", hidden_act="relu")
PROFILED = Folder(RELU.config, RELU.shapes, given={GATE: weights.low_rank(GATE, UP, 4)})
