"""Small random models, all under the tensor names and conventions of Hugging Face's llama."""

from dataclasses import dataclass, replace

import gguf
import numpy as np

from support.delta_net import DeltaNet, is_recurrent, random_delta_net
from support.experts import Experts, has_experts, is_router, random_experts
from support.forward_pass import Ffn
from support.tiny_tokenizer import END_OF_TEXT, VOCABULARY

# The logits' standard deviation. Flat distributions would hide errors from a KL bound.
LOGIT_SPREAD = 4


@dataclass(frozen=True)
class Config:
    layers: int = 2
    width: int = 96
    neurons: int = 288
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 24
    vocabulary: int = VOCABULARY
    tied: bool = False
    activation: str = "silu"
    context: int = 1 << 16
    # Neither is a format's default, so a reader that overlooks one gives other logits.
    rope_base: float = 5000.0
    norm_epsilon: float = 0.02
    end_token: int = END_OF_TEXT
    family: str = "llama"  # config.json's model_type.
    rope_scaling: dict | None = None  # As in config.json.
    rotary_share: float = 1.0
    window: int | None = None  # The positions that a query sees, its own included,
    global_layers: tuple = ()  # except in these layers.
    local_rope_base: float | None = None  # Gemma's, with no scaling, for layers with a window.
    query_scalar: int | None = None  # Gemma's, for the head's width in the scale of the scores.
    attention_bias: bool = False
    two_norms: bool = False  # Falcon-40B's attention and FFN have a norm each.
    parallel: bool = True  # Falcon's FFN runs beside attention, unless this is off.
    logit_cap: float | None = None
    embedding_scale: float = 1.0  # These three are Granite's.
    branch_scale: float = 1.0
    logit_divisor: float = 1.0
    post_norm: bool = False  # OPT-350m normalizes after each sum,
    embedding_width: int | None = None  # and projects its embedding in and out.
    experts: Experts | None = None
    head_norms: bool = False  # The larger GLMs have Qwen3's.
    delta_net: DeltaNet | None = None
    global_heads: tuple = ()  # Gemma 4's KV heads and head width, for layers with no window.
    keys_as_values: bool = False  # In those layers.
    unrotated_every: int | None = None  # SmolLM3's layers with no RoPE.
    query_growth: float = 0.0  # Mistral 3's queries grow with the position.

    @property
    def is_gemma(self):
        return self.family.startswith("gemma")

    def of_layer(self, layer):
        if not self.global_heads or self.window_of(layer):
            return self
        return replace(self, kv_heads=self.global_heads[0], head_width=self.global_heads[1])

    @property
    def llama_like(self):
        """With RMS norms and a gate. The others have layer norms and none."""
        return self.family not in ("gpt2", "opt", "falcon")

    @property
    def learned_positions(self):
        return self.family in ("gpt2", "opt")

    @property
    def rotary_width(self):
        return int(self.head_width * self.rotary_share)

    def window_of(self, layer):
        return None if layer in self.global_layers else self.window


# These have learned positions, layer norms, biases and no gate. OPT's epsilon is fixed.
GPT2 = Config(family="gpt2", kv_heads=4, tied=True, activation="gelu_tanh", context=320)
OPT = replace(GPT2, family="opt", activation="relu", norm_epsilon=1e-5)


@dataclass(frozen=True)
class Model:
    config: Config
    weights: dict
    predictors: tuple = ()  # PowerInfer's two matrices for each layer.

    def with_weights(self, changes):
        return replace(self, weights=self.weights | changes)

    def without(self, part):
        """Less the tensors that have `part` in their names."""
        return replace(self, weights={n: x for n, x in self.weights.items() if part not in n})

    def with_config(self, **changes):
        return replace(self, config=replace(self.config, **changes))

    def ffn(self, layer, expert=""):
        def part(name):
            return self.weights.get(f"model.layers.{layer}.mlp.{expert}{name}")

        matrices = (part(f"{name}_proj.weight") for name in ("gate", "up", "down"))
        return Ffn(*matrices, self.config.activation, part("up_proj.bias"), part("gate_proj.bias"))

    def stored_as(self, weight_type):
        """The model that a file with matrices of this type really holds."""
        kind = gguf.GGMLQuantizationType[weight_type]
        return self.with_weights(
            {
                name: gguf.dequantize(gguf.quantize(values, kind), kind)
                for name, values in self.weights.items()
                if values.ndim == 2 and not is_router(name)
            }
        )


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def matrix(self, rows, columns, gain=1.0):
        return self.random.standard_normal((rows, columns), np.float32) * (gain / columns**0.5)

    def norm(self, width):
        return self.random.uniform(0.5, 1.5, width).astype(np.float32)


def random_layer(config, draw):
    width, neurons = config.width, config.neurons
    query_width, kv_width = config.heads * config.head_width, config.kv_heads * config.head_width
    parts = {
        "input_layernorm": draw.norm(width),
        "self_attn.q_proj": draw.matrix(query_width, width, 2),  # Attention must not be uniform.
        "self_attn.k_proj": draw.matrix(kv_width, width),
        "self_attn.v_proj": draw.matrix(kv_width, width),
        "self_attn.o_proj": draw.matrix(width, query_width),
        "post_attention_layernorm": draw.norm(width),
        "mlp.gate_proj": draw.matrix(neurons, width),
        "mlp.up_proj": draw.matrix(neurons, width),
        "mlp.down_proj": draw.matrix(width, neurons),
    }
    if config.delta_net:  # Each head's gate follows its query.
        parts["self_attn.q_proj"] = draw.matrix(2 * query_width, width, 2)
    if config.family.startswith(("qwen3", "gemma")) or config.head_norms:
        parts["self_attn.q_norm"] = 2 * draw.norm(config.head_width)
        parts["self_attn.k_norm"] = draw.norm(config.head_width)
    if config.family == "gemma4_text":  # It does not scale its scores.
        parts["self_attn.q_norm"] /= config.head_width**0.5
    if config.is_gemma:
        parts |= {f"{part}_output_norm": draw.norm(width) / 2 for part in ("attention", "ffn")}
    if config.family == "falcon" and not config.two_norms:
        del parts["post_attention_layernorm"]
    if not config.llama_like:
        del parts["mlp.gate_proj"]
    return parts


def random_layer_weights(config, layer, draw):
    parts = {f"{n}.weight": x for n, x in random_layer(config.of_layer(layer), draw).items()}
    if has_experts(config, layer):
        parts = {n: x for n, x in parts.items() if "mlp" not in n} | random_experts(config, draw)
    if is_recurrent(config, layer):
        parts = {n: x for n, x in parts.items() if "attn" not in n} | random_delta_net(config, draw)
    if config.keys_as_values and not config.window_of(layer):
        del parts["self_attn.v_proj.weight"]
    if config.family == "gemma4_text":
        parts["layer_scalar"] = draw.norm(1) / 2
    if config.family == "gpt_oss":
        parts["self_attn.sinks"] = 3 * draw.norm(config.heads)
    return parts


def has_bias(config, name):
    if config.family == "gpt_oss":
        return name.endswith(("_proj.weight", "gate.weight"))
    if config.family == "falcon":
        return "layernorm" in name
    if config.family in ("qwen2", "qwen2_moe", "glm4_moe"):
        return any(f".{part}_proj" in name for part in "qkv")
    return not config.llama_like or (config.attention_bias and "self_attn" in name)


def random_model(config, seed=0):
    draw, width = Draws(seed), config.width
    outer = config.embedding_width or width
    weights = {"model.embed_tokens.weight": draw.matrix(config.vocabulary, outer, outer**0.5)}
    for layer in range(config.layers):
        parts = random_layer_weights(config, layer, draw)
        weights |= {f"model.layers.{layer}.{name}": part for name, part in parts.items()}
    # Without random signs, a tied model would always predict its own input.
    signs = draw.random.choice(np.float32([-1, 1]), width)
    weights["model.norm.weight"] = draw.norm(width) * signs * (LOGIT_SPREAD / width**0.5)
    if not config.tied:
        weights["lm_head.weight"] = draw.matrix(config.vocabulary, outer, outer**0.5)
    for name in [n for n in weights if n.startswith("model.layers.") and has_bias(config, n)]:
        bias = draw.matrix(len(weights[name]), 1, 1.5 if "q_proj" in name else 0.5)
        weights[name.replace(".weight", ".bias")] = bias[:, 0]
    if not config.llama_like:
        weights["model.norm.bias"] = draw.matrix(1, width, 2)[0]
    if config.learned_positions:
        weights["model.embed_positions.weight"] = draw.matrix(config.context, width, width**0.5 / 2)
    if config.embedding_width:
        weights["model.project_in.weight"] = draw.matrix(width, outer)
        weights["model.project_out.weight"] = draw.matrix(outer, width, LOGIT_SPREAD / outer**0.5)
    if config.is_gemma:  # It multiplies the embedding by the root of the width.
        weights["model.embed_tokens.weight"] /= width**0.5
        weights["model.norm.weight"] *= width**0.5
    weights["model.norm.weight"] *= config.logit_divisor
    model = Model(config, weights)
    return model.without("model.norm.") if config.post_norm else model


def predictable(model, rank=16):
    """As in a trained ReLU model, a few directions decide what fires, and with biases few do."""
    config, random, changes = model.config, np.random.default_rng(rank), {}
    for layer in range(config.layers):
        prefix = f"model.layers.{layer}.mlp.{'gate' if config.family == 'llama' else 'up'}_proj"
        matrix = model.weights[f"{prefix}.weight"]
        basis = np.linalg.qr(random.standard_normal((config.width, rank), np.float32)).Q
        strong = matrix @ basis @ basis.T * (config.width / rank) ** 0.5
        changes[f"{prefix}.weight"] = strong + matrix / 10
        if config.family != "llama":
            changes[f"{prefix}.bias"] = model.weights[f"{prefix}.bias"] - 1.5
    return model.with_weights(changes)


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, count).tolist()


def random_text(words, seed=0):
    """A word is about four tokens."""
    random = np.random.default_rng(seed)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    return " ".join("".join(random.choice(letters, random.integers(1, 8))) for _ in range(words))
