"""The architectures from their definitions: float64, with no cache and no tiles."""

import math
from typing import NamedTuple

import numpy as np

from support.delta_net import delta_net_output, is_recurrent
from support.experts import gemma_mixture_output, has_experts, mixture_output, sigmoid
from support.rope import rotate

# High enough that overlooking it shows, and low enough that rounding across it does not.
FATRELU_THRESHOLD = 0.2

ACTIVATIONS = {
    "silu": lambda x: x / (1 + np.exp(-x)),
    "clamped_silu": lambda x: np.minimum(x, 7) * sigmoid(1.702 * np.minimum(x, 7)),
    "relu": lambda x: np.maximum(x, 0),
    "drelu": lambda x: np.maximum(x, 0),  # Of `up` as well as of the gate.
    "fatrelu": lambda x: np.where(x >= FATRELU_THRESHOLD, x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / np.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
}


def log_softmax(values):
    shifted = values - values.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def linear(inputs, matrix):
    return inputs @ matrix.astype(np.float64).T


def linear_with_8_bit_inputs(inputs, matrix):
    """As with quantized weights: each 32 inputs become integers up to 127, under one scale."""
    blocks = inputs.reshape(len(inputs), -1, 32)
    steps = np.maximum(np.abs(blocks).max(axis=-1, keepdims=True) / 127, 1e-300)
    return linear((np.round(blocks / steps) * steps).reshape(inputs.shape), matrix)


def plus(x, bias):
    return x if bias is None else x + bias


def unit(x, config):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + config.norm_epsilon)


def norm(x, model, name):
    """Changes nothing if the model has no such norm."""
    weight = model.weights.get(f"{name}.weight")
    if weight is None:
        return x
    if not model.config.llama_like:
        x = x - x.mean(axis=-1, keepdims=True)
    return plus(unit(x, model.config) * weight, model.weights.get(f"{name}.bias"))


def attend(query, key, value, model, layer, first):
    """For the positions from `first` on."""
    config, positions = model.config.of_layer(layer), np.arange(len(query))

    def by_head(x):
        heads = x.reshape(len(x), -1, config.head_width).swapaxes(0, 1)
        return heads.repeat(config.heads // len(heads), axis=0)  # Neighbours share a KV head.

    gate = 1
    if config.delta_net:
        both = query.reshape(len(query), config.heads, 2, -1)
        query, gate = both[:, :, 0], sigmoid(both[first:, :, 1]).reshape(len(query) - first, -1)
    value = unit(by_head(value), config) if config.family == "gemma4_text" else by_head(value)
    query = norm(by_head(query), model, f"model.layers.{layer}.self_attn.q_norm")
    key = norm(by_head(key), model, f"model.layers.{layer}.self_attn.k_norm")
    if not config.learned_positions and (layer + 1) % (config.unrotated_every or np.inf):
        query, key = rotate(query, config, layer), rotate(key, config, layer)
    if config.query_growth:
        spans = positions // config.rope_scaling["original_max_position_embeddings"]
        query = query * (1 + config.query_growth * np.log1p(spans))[:, None]
    scores = query[:, first:] @ key.swapaxes(1, 2)
    scores /= np.sqrt(config.query_scalar or config.head_width)
    ages = positions[first:, None] - positions
    seen = (ages >= 0) & (ages < (config.window_of(layer) or np.inf))
    sinks = model.weights.get(f"model.layers.{layer}.self_attn.sinks", -np.inf)
    sinks = np.broadcast_to(np.reshape(sinks, (-1, 1, 1)), (*scores.shape[:2], 1))
    shares = np.exp(log_softmax(np.dstack([np.where(seen, scores, -np.inf), sinks])))[..., :-1]
    return gate * (shares @ value).swapaxes(0, 1).reshape(len(ages), -1)


class Ffn(NamedTuple):
    """Without the bias of `down`, which belongs to no neuron."""

    gate: np.ndarray | None
    up: np.ndarray
    down: np.ndarray
    activation: str
    up_bias: np.ndarray | None = None
    gate_bias: np.ndarray | None = None  # Only experts have one.

    def only(self, neurons):
        gate, bias = (None if x is None else x[neurons] for x in (self.gate, self.up_bias))
        return Ffn(gate, self.up[neurons], self.down[:, neurons], self.activation, bias)

    def factors(self, x, multiply=linear):
        """The activation and what it is multiplied by, each [token, neuron]."""
        activate, up = ACTIVATIONS[self.activation], plus(multiply(x, self.up), self.up_bias)
        if self.activation == "drelu":
            up = activate(up)
        if self.activation == "clamped_silu":
            up = np.clip(up, -7, 7) + 1
        if self.gate is None:
            return activate(up), 1
        return activate(plus(multiply(x, self.gate), self.gate_bias)), up

    def values(self, x, multiply=linear):
        return np.multiply(*self.factors(x, multiply))

    def output(self, x, selected=True, multiply=linear):
        return multiply(self.values(x, multiply) * selected, self.down)

    def weighted_sizes(self, x, up_leads, lead_weights, down_weights):
        """The lesser of the two numbers that must reach a threshold."""
        sizes = np.abs(self.values(x)) * down_weights
        if self.gate is None:
            return sizes
        return np.minimum(sizes, np.abs(self.factors(x)[int(up_leads)]) * lead_weights)


def run_layer(x, model, layer, multiply, select, first):
    config, prefix = model.config, f"model.layers.{layer}"

    def project(inputs, name):
        name = f"{prefix}.self_attn.{name}_proj"
        product = multiply(inputs, model.weights[f"{name}.weight"])
        return plus(product, model.weights.get(f"{name}.bias"))

    def attention(inputs):
        if is_recurrent(config, layer):
            return delta_net_output(model, layer, inputs, multiply)[first:]
        names = "qkv" if f"{prefix}.self_attn.v_proj.weight" in model.weights else "qkk"
        heads = attend(*(project(inputs, name) for name in names), model, layer, first)
        output = config.branch_scale * project(heads, "o")
        return norm(output, model, f"{prefix}.attention_output_norm")

    def ffn(residual, inputs):
        if has_experts(config, layer) and config.is_gemma:
            output = gemma_mixture_output(model, layer, residual, inputs, multiply, norm)
            return norm(output, model, f"{prefix}.ffn_output_norm")
        if has_experts(config, layer):
            return config.branch_scale * mixture_output(model, layer, inputs, multiply)
        selected = select(layer, residual if model.predictors else inputs) if select else True
        output = model.ffn(layer).output(inputs, selected, multiply)
        output = plus(output, model.weights.get(f"{prefix}.mlp.down_proj.bias"))
        return norm(config.branch_scale * output, model, f"{prefix}.ffn_output_norm")

    first_norm, second_norm = f"{prefix}.input_layernorm", f"{prefix}.post_attention_layernorm"
    if config.post_norm:
        x = norm(x[first:] + attention(x), model, first_norm)
        return norm(x + ffn(x, x), model, second_norm)
    attended = x[first:] + attention(norm(x, model, first_norm))
    if config.family == "falcon" and config.parallel:  # Its FFN may share attention's norm.
        own = second_norm if f"{second_norm}.weight" in model.weights else first_norm
        return attended + ffn(x[first:], norm(x[first:], model, own))
    output = attended + ffn(attended, norm(attended, model, second_norm))
    return output * model.weights.get(f"{prefix}.layer_scalar", 1)


def reference_logits(model, tokens, multiply=linear, select=None, first=0):
    """[position, vocabulary], from position `first` on.

    `select` maps a layer and its FFN's input to a mask of neurons. For a model with PowerInfer's
    predictors, it gets that input before the norm.
    """
    config, weights = model.config, model.weights

    def project(x, name):
        return multiply(x, weights[name]) if name in weights else x

    embedding = weights["model.embed_tokens.weight"]
    x = project(embedding[list(tokens)].astype(np.float64), "model.project_in.weight")
    x *= np.sqrt(config.width) if config.is_gemma else config.embedding_scale
    if config.learned_positions:
        x += weights["model.embed_positions.weight"][: len(x)]
    for layer in range(config.layers):
        x = run_layer(x, model, layer, multiply, select, first if layer == config.layers - 1 else 0)
    x = project(norm(x, model, "model.norm"), "model.project_out.weight")
    x = plus(multiply(x, weights.get("lm_head.weight", embedding)), weights.get("lm_head.bias"))
    x /= config.logit_divisor
    return config.logit_cap * np.tanh(x / config.logit_cap) if config.logit_cap else x


def greedy_tokens(model, prompt, count, select=None):
    """Takes no notice of end tokens."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference_logits(model, tokens, select=select)[-1].argmax()))
    return tokens[len(prompt) :]
