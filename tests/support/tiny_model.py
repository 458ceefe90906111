"""Small random models, all under the tensor names and conventions of Hugging Face's llama."""

from dataclasses import dataclass, replace

import gguf
import numpy as np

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
    family: str = "llama"


# These have learned positions, layer norms, biases and no gate. OPT's epsilon is fixed.
GPT2 = Config(family="gpt2", kv_heads=4, tied=True, activation="gelu_tanh", context=320)
OPT = replace(GPT2, family="opt", activation="relu", norm_epsilon=1e-5)


@dataclass(frozen=True)
class Model:
    config: Config
    weights: dict

    def with_weights(self, changes):
        return replace(self, weights=self.weights | changes)

    def with_config(self, **changes):
        return replace(self, config=replace(self.config, **changes))

    def ffn(self, layer):
        def part(name):
            return self.weights.get(f"model.layers.{layer}.mlp.{name}")

        matrices = (part(f"{name}_proj.weight") for name in ("gate", "up", "down"))
        return Ffn(*matrices, self.config.activation, part("up_proj.bias"))

    def stored_as(self, weight_type):
        """The model that a file with matrices of this type really holds."""
        kind = gguf.GGMLQuantizationType[weight_type]
        return self.with_weights(
            {
                name: gguf.dequantize(gguf.quantize(values, kind), kind)
                for name, values in self.weights.items()
                if values.ndim == 2
            }
        )


def random_model(config, seed=0):
    random = np.random.default_rng(seed)

    def matrix(rows, columns, gain=1.0):
        return random.standard_normal((rows, columns), np.float32) * (gain / columns**0.5)

    def norm():
        return random.uniform(0.5, 1.5, config.width).astype(np.float32)

    width, neurons = config.width, config.neurons
    query_width, kv_width = config.heads * config.head_width, config.kv_heads * config.head_width
    weights = {"model.embed_tokens.weight": matrix(config.vocabulary, width, width**0.5)}
    for layer in range(config.layers):
        parts = {
            "input_layernorm": norm(),
            "self_attn.q_proj": matrix(query_width, width, 2),  # Attention must not be uniform.
            "self_attn.k_proj": matrix(kv_width, width),
            "self_attn.v_proj": matrix(kv_width, width),
            "self_attn.o_proj": matrix(width, query_width),
            "post_attention_layernorm": norm(),
            "mlp.gate_proj": matrix(neurons, width),
            "mlp.up_proj": matrix(neurons, width),
            "mlp.down_proj": matrix(width, neurons),
        }
        weights |= {f"model.layers.{layer}.{name}.weight": part for name, part in parts.items()}
    # Without random signs, a tied model would always predict its own input.
    signs = random.choice(np.float32([-1, 1]), width)
    weights["model.norm.weight"] = norm() * signs * (LOGIT_SPREAD / width**0.5)
    if not config.tied:
        weights["lm_head.weight"] = matrix(config.vocabulary, width, width**0.5)
    if config.family != "llama":
        weights = {name: values for name, values in weights.items() if "gate_proj" not in name}
        for name in [name for name in weights if name.startswith("model.layers.")]:
            bias = matrix(len(weights[name]), 1, 1.5 if "q_proj" in name else 0.5)
            weights[name.replace(".weight", ".bias")] = bias[:, 0]
        weights["model.norm.bias"] = matrix(1, width, 2)[0]
        weights["model.embed_positions.weight"] = matrix(config.context, width, width**0.5 / 2)
    return Model(config, weights)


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
