"""Llama, GPT-2 and OPT from their definitions: float64, with no cache and no tiles."""

from typing import NamedTuple

import numpy as np

ACTIVATIONS = {
    "silu": lambda x: x / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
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


def norm(x, model, name):
    if model.config.family != "llama":
        x = x - x.mean(axis=-1, keepdims=True)
    x = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + model.config.norm_epsilon)
    return plus(x * model.weights[f"{name}.weight"], model.weights.get(f"{name}.bias"))


def rotate(heads, base):
    """RoPE on [head, position, element]: elements i and i + half form a complex number."""
    half = heads.shape[2] // 2
    angles = np.outer(np.arange(heads.shape[1]), base ** (-np.arange(half) / half))
    turned = (heads[..., :half] + 1j * heads[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def attend(query, key, value, config):
    positions = len(query)

    def by_head(x):
        heads = x.reshape(positions, -1, config.head_width).swapaxes(0, 1)
        return heads.repeat(config.heads // len(heads), axis=0)  # Neighbours share a KV head.

    query, key = by_head(query), by_head(key)
    if config.family == "llama":
        query, key = rotate(query, config.rope_base), rotate(key, config.rope_base)
    scores = query @ key.swapaxes(1, 2) / np.sqrt(config.head_width)
    shares = np.exp(log_softmax(np.where(np.tri(positions, dtype=bool), scores, -np.inf)))
    return (shares @ by_head(value)).swapaxes(0, 1).reshape(positions, -1)


class Ffn(NamedTuple):
    """Without the bias of `down`, which belongs to no neuron."""

    gate: np.ndarray | None
    up: np.ndarray
    down: np.ndarray
    activation: str
    up_bias: np.ndarray | None = None

    def only(self, neurons):
        gate, bias = (None if x is None else x[neurons] for x in (self.gate, self.up_bias))
        return Ffn(gate, self.up[neurons], self.down[:, neurons], self.activation, bias)

    def factors(self, x, multiply=linear):
        """The activation and what it is multiplied by, each [token, neuron]."""
        activate, up = ACTIVATIONS[self.activation], plus(multiply(x, self.up), self.up_bias)
        return (activate(up), 1) if self.gate is None else (activate(multiply(x, self.gate)), up)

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


def run_layer(x, model, layer, multiply, select):
    prefix = f"model.layers.{layer}"

    def project(inputs, name):
        name = f"{prefix}.self_attn.{name}_proj"
        product = multiply(inputs, model.weights[f"{name}.weight"])
        return plus(product, model.weights.get(f"{name}.bias"))

    normed = norm(x, model, f"{prefix}.input_layernorm")
    x = x + project(attend(*(project(normed, name) for name in "qkv"), model.config), "o")
    normed = norm(x, model, f"{prefix}.post_attention_layernorm")
    x = x + model.ffn(layer).output(normed, select(layer, normed) if select else True, multiply)
    return plus(x, model.weights.get(f"{prefix}.mlp.down_proj.bias"))


def reference_logits(model, tokens, multiply=linear, select=None):
    """[position, vocabulary]. `select` maps a layer and its FFN's input to a mask of neurons."""
    config, weights = model.config, model.weights
    embedding = weights["model.embed_tokens.weight"]
    x = embedding[list(tokens)].astype(np.float64)
    if config.family != "llama":
        x += weights["model.embed_positions.weight"][: len(x)]
    for layer in range(config.layers):
        x = run_layer(x, model, layer, multiply, select)
    head = weights.get("lm_head.weight", embedding)
    return multiply(norm(x, model, "model.norm"), head)


def greedy_tokens(model, prompt, count, select=None):
    """Takes no notice of end tokens."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference_logits(model, tokens, select=select)[-1].argmax()))
    return tokens[len(prompt) :]
